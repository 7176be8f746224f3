// The charts: hit rate, time to first token, latency, request rate and, while requests are held, their wait.

import { chart, settled, swatch } from "./chart.js";
import { el } from "./dom.js";
import { clock, count, duration, percent, plural, portion, rate, roughly } from "./format.js";

/** @import { Diagnosis, HoldReason, Overview, Span } from "../api.js" */
/** @import { Line } from "./chart.js" */

/**
 * @typedef {object} Panel
 * @property {string} id
 * @property {string} title
 * @property {Line[]} lines The first that has a figure is the headline.
 * @property {(value: number | null | undefined) => string} format
 * @property {(value: number) => string} [tick]
 * @property {number} [top]
 * @property {string} blank
 * @property {string} [note]
 */

/** @type {Record<HoldReason, string>} */
export const holdReasons = { paused: "a trainer's pause", memory: "room in the cache", running_answers: "running answers", prefill_queue: "other prefills", higher_class: "higher classes" };

/** @param {"ttft_secs" | "latency_secs" | "hold_secs"} field @returns {Line[]} */
const percentiles = (field) => [
  { name: "p50", ink: "first", value: (span) => span[field]?.p50 },
  { name: "p95", ink: "second", value: (span) => span[field]?.p95 },
  { name: "p99", ink: "third", value: (span) => span[field]?.p99 },
];

/** @param {string} title @param {Span} total */
const timed = (title, total) => (total.bulk ? `${title}, not bulk` : title);

/**
 * It is one figure for all of diagnosis's window, so it has no line: a good span's hit rate would cross that.
 * @param {Overview} overview @param {Diagnosis | undefined} diagnosis @returns {Line}
 */
function attainable({ total }, diagnosis) {
  const secs = diagnosis?.window_secs ?? Infinity;
  return {
    name: total.secs > secs ? `attainable, ${roughly(secs)}` : "attainable",
    ink: "",
    value: (span) => (span === total ? diagnosis?.hit_rate.attainable : null),
  };
}

/** Bulk is meant to wait, and the table of classes shows it. @param {Overview} overview @returns {Panel[]} */
function holdPanel({ held, total, classes }) {
  const reasons = /** @type {HoldReason[]} */ (Object.keys(holdReasons)).filter((reason) => held[reason] > 0);
  const bulkWaits = classes.some((c) => c.name === "bulk" && c.waiting > 0);
  const others = classes.reduce((sum, c) => sum + (c.name === "bulk" ? 0 : c.waiting), 0);
  if (!(bulkWaits ? others : reasons.length) && !total.held && !total.late) return [];
  // The reasons cover every class.
  const now = bulkWaits
    ? `Held or queued now: ${others ? count(others) : "none"}`
    : `Held now: ${reasons.map((reason) => `${count(held[reason])} for ${holdReasons[reason]}`).join(", ") || "none"}`;
  const past = `${count(total.held)} of ${plural(total.requests - total.bulk, "finished request")}, ${count(total.forced)} until their time was up`;
  const note = `${now}. Held earlier: ${past}.${total.late ? ` Refused as late: ${count(total.late)}.` : ""}`;
  return [{ id: "hold", title: timed("Time held in the router", total), format: duration, lines: percentiles("hold_secs"), blank: "A hold is drawn once its request has ended.", note }];
}

/** @param {Overview} overview @param {Diagnosis | undefined} diagnosis @returns {Panel[]} */
function panels(overview, diagnosis) {
  const { series, total } = overview;
  const drawn = settled(series).some((span) => span.requests > 0);
  /** @param {"requests" | "failed" | "limited"} field @returns {Line["value"]} */
  const perSec = (field) => (span) => (span.secs > 0 ? span[field] / span.secs : null);
  /** @param {"failed" | "limited"} field @returns {Pick<Line, "value" | "text">} */
  const unserved = (field) => ({ value: perSec(field), text: (span) => portion(span[field], span.requests) });
  /** @param {string} lacking */
  const blank = (lacking) => (!total.requests ? "No requests in this time." : drawn ? lacking : "The first requests have just ended.");
  /** @param {string} lacking */
  const untimed = (lacking) => blank(total.bulk === total.requests ? "All requests were bulk." : lacking);
  return [
    {
      id: "hit-rate", title: "Cache hit rate", format: percent, tick: (share) => `${100 * share}%`, top: 1,
      blank: blank("No prompt was served."),
      lines: [
        { name: "reported", ink: "first", value: (span) => span.hit_rate.reported },
        { name: "predicted", ink: "second", value: (span) => span.hit_rate.predicted },
        attainable(overview, diagnosis),
      ],
    },
    { id: "first-token", title: timed(total.bulk ? "First token" : "Time to first token", total), format: duration, lines: percentiles("ttft_secs"), blank: untimed("Only streamed replies have one.") },
    { id: "latency", title: timed("Latency", total), format: duration, lines: percentiles("latency_secs"), blank: untimed("No request ended well.") },
    {
      id: "rate", title: "Requests a second", format: rate, blank: blank(""),
      lines: [
        { name: "all", ink: "first", value: perSec("requests") },
        { name: "failed", ink: "alarm", ...unserved("failed") },
        ...(total.limited ? [{ name: "over limit", ink: "third", ...unserved("limited") }] : []),
      ],
    },
    ...holdPanel(overview),
  ];
}

/**
 * @param {Overview} overview
 * @param {Diagnosis | undefined} diagnosis
 * @param {number} pointed The index of the span whose figures are shown, or -1 for the total.
 */
export function trafficView(overview, diagnosis, pointed) {
  const { total } = overview;
  const series = settled(overview.series);
  const span = series[pointed] ?? total;
  const when = span === total ? `last ${roughly(total.secs)}` : `at ${clock(span.end)}`;
  return panels(overview, diagnosis).map(({ id, title, lines, format, tick = format, top, blank, note }) => {
    const headline = lines.find((line) => line.value(total) != null);
    /** @param {Line} line */
    const figure = (line) => line.text?.(span) ?? format(line.value(span));
    const reading = `${when}: ${lines.map((line) => `${line.name} ${figure(line)}`).join(", ")}`;
    return el("section", { id, class: "card", "aria-label": title },
      el("div", { class: "heading" }, el("h2", {}, title), el("span", { class: "quiet" }, when)),
      note !== undefined && el("p", {}, note),
      el("dl", { class: "legend" }, ...lines.map((line) =>
        el("div", { class: line === (headline ?? lines[0]) && "headline" },
          el("dt", {}, line.ink && swatch(line.ink), line.name), el("dd", {}, figure(line))))),
      chart({ title, lines, series, tick, top, blank, reading, pointed, spiky: format === duration }));
  });
}
