// A/B tests of policies and of groups of workers, each difference with its interval.

import { el, svg } from "./dom.js";
import { date, duration, percent, plural, seconds } from "./format.js";
import { badge, code, empty, facts, quiet, table, width } from "./widgets.js";

/** @import { Difference, Experiment, Experiments } from "../api.js" */
/** @import { Column } from "./widgets.js" */

/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {Difference | null} found
 * @property {(value: number) => string} format
 * @property {(size: number) => string} gap Formats the size of a difference.
 * @property {1 | 0 | -1} better The sign of a difference in the candidate's favour, if it has one.
 */

/** @param {number} share */
const points = (share) => `${(100 * share).toFixed(1)} pt`;

/** @param {number} value */
const hundredths = (value) => value.toFixed(2);

/** They are those of `warmpath experiment status`, to the digit. @param {Experiment} e @returns {Measure[]} */
function measures({ differences: d, ttft_slo_secs: limit, latency_of: latencyOf, candidate_share: share }) {
  return [
    { name: `Within ${seconds(limit)}`, found: d.within_limit, format: percent, gap: points, better: 1 },
    { name: latencyOf === "whole_reply" ? "p95 latency" : "p95 first token", found: d.p95_latency_change, format: duration, gap: percent, better: -1 },
    { name: "Hit rate", found: d.hit_rate, format: percent, gap: points, better: 1 },
    // A group's load follows from its share, and is neither good nor bad.
    { name: share ? "Requests a second a worker" : "Requests a second", found: d.throughput, format: hundredths, gap: hundredths, better: share ? 0 : 1 },
  ];
}

/** @param {Experiment} e */
function outcome(e) {
  if (e.status === "running") return badge("idle", "running");
  if (e.guardrail) return badge("bad", "rolled back");
  if (e.status === "stopped") return badge("idle", "stopped");
  return e.winner ? badge("good", `${e.winner} won`) : badge("idle", "no winner");
}

/** @type {Column<Experiment>[]} */
const columns = [
  { title: "Control and candidate", class: "name wrap", cell: (e) => `${e.control} against ${e.candidate}` },
  { title: "Outcome", cell: outcome },
  { title: "Pairs measured", class: "number from-medium", cell: (e) => `${e.pairs_measured} of ${e.pairs}` },
  { title: "Started", class: "number from-medium", cell: (e) => date(e.started_at) },
];

/** @param {Experiments} list @param {Set<string>} open */
export function experimentsView({ experiments, policy, configured_policy: configured, warnings }, open) {
  return [
    el("p", {}, "The policy in force is ", code(policy), ...(policy === configured ? ["."] : [", in place of the configured ", code(configured), "."])),
    ...warnings.map(warning),
    experiments.length === 0
      ? empty("None has been run. ", code("warmpath experiment start"), " compares two policies or groups on live traffic.")
      : table("Experiments", columns, experiments, { action: "experiment", key: (e) => e.id, open, details }),
  ];
}

/** @param {string} text */
const warning = (text) => el("p", {}, badge("warn", "Warning:"), " ", text);

/** @param {Experiment} e */
function progress({ current, pairs, ends_at: end }) {
  if (!current) return "";
  if (current.phase === "settling") return "The last period's requests are finishing.";
  const phase = current.phase === "washout" ? "washing out" : "measuring";
  const arms = current.arm ? `under ${current.policy}, the ${current.arm}` : "both groups";
  return `Pair ${current.pair} of ${pairs}: ${phase} ${arms}. The last pair ends on ${date(end)}.`;
}

/** @param {Experiment} e */
function details(e) {
  const measured = measures(e).filter((measure) => measure.found);
  return [
    el("p", {}, progress(e) || e.reason),
    ...e.warnings.map(warning),
    measured.length === 0 ? quiet("No pair has been measured.") : table("Differences", differenceColumns(e), measured),
    measured.length > 0 && quiet(
      "Each difference is the change from the control to the candidate, with its 95% interval. The upright line is zero. ",
      e.status !== "finished" && "Only an experiment that runs to its end names a winner."),
    facts([
      ["Id", e.id],
      ["Started", date(e.started_at)],
      ["Split", e.candidate_share ? `${percent(e.candidate_share)} of the sessions to ${e.candidate}, by ${e.label ?? e.alias}` : false],
      ["Period", `${seconds(e.period_secs)}, with a washout of ${seconds(e.washout_secs)}`],
      ["Measured", `${plural(e.pairs_measured, "pair")}, ${plural(e.requests, "request")}`],
      ["Promoted", e.promotion && `${e.promotion.policy}, ${date(e.promotion.at)}${e.promotion.ended ? " (since replaced)" : ""}`],
    ]),
  ];
}

/** @param {Experiment} e @returns {Column<Measure>[]} */
function differenceColumns(e) {
  /** @param {"control" | "candidate"} arm @returns {Column<Measure>} */
  const mean = (arm) => ({ title: e[arm], class: "number from-medium", cell: ({ found, format }) => found && format(found[arm]) });
  return [
    { title: "Measure", cell: ({ name }) => name },
    mean("control"),
    mean("candidate"),
    { title: "Difference", class: "number", cell: (measure) => differenceText(measure, e.status === "finished") },
    { title: "95% interval", class: "plotted from-medium", drawn: true, cell: ({ found }) => found && interval(found) },
  ];
}

/** @param {Measure} measure @param {boolean} final */
function differenceText({ found, gap, better }, final) {
  if (!found) return "";
  const { difference, low, high } = found;
  /** @param {number} value */
  const signed = (value) => `${value < 0 ? "−" : "+"}${gap(Math.abs(value))}`;
  if (low === null || high === null) return el("span", {}, signed(difference), el("small", {}, "too few pairs for an interval"));
  const verdict = final && better !== 0 && (low > 0 || high < 0) && (low * better > 0 ? "better, " : "worse, ");
  return el("span", {}, verdict, signed(difference), el("small", {}, `${signed(low)} to ${signed(high)}`));
}

/** Each has a scale of its own, with zero in the middle. @param {Difference} found */
function interval({ difference, low, high }) {
  const reach = Math.max(...[difference, low ?? 0, high ?? 0].map(Math.abs)) || 1;
  /** @param {number} value */
  const x = (value) => width(0.5 + (0.46 * value) / reach);
  return svg("svg", { class: "interval", "aria-hidden": "true" },
    svg("line", { class: "zero", x1: x(0), x2: x(0), y2: "100%" }),
    low !== null && high !== null && svg("line", { class: "range", x1: x(low), x2: x(high), y1: "50%", y2: "50%" }),
    svg("circle", { cx: x(difference), cy: "50%", r: 4.5 }));
}
