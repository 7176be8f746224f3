// A line chart over time. It is drawn in a 100 by 100 box that is stretched to fit.

import { el, svg } from "./dom.js";
import { clock } from "./format.js";

/** @import { Span } from "../api.js" */

/**
 * @typedef {object} Line
 * @property {string} name
 * @property {string} ink A class that gives both a colour and a pattern of dashes.
 * @property {(span: Span) => number | null | undefined} value
 */

const shortestAxisMs = 60_000;

/** Leaves out a last span that has only just begun, whose few requests would draw a spike. @param {Span[]} series */
export function settled(series) {
  const [first, last] = [series[0], series.at(-1)];
  return first && last && last.secs < first.secs / 2 ? series.slice(0, -1) : series;
}

/** Returns where each span goes, from 0 to 100. @param {Span[]} series */
export function positions(series) {
  const { from, to } = timeAxis(series);
  return series.map((span) => (100 * (Date.parse(span.end) - from)) / (to - from));
}

/** @param {Span[]} series */
function timeAxis(series) {
  const times = series.map((span) => Date.parse(span.end));
  const to = Math.max(...times);
  return { from: Math.min(...times, to - shortestAxisMs), to };
}

/** The next round number up whose half is round too. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((multiple) => multiple * power >= value) ?? 10);
}

/** A gap in the figures is a gap in the line, and a figure on its own is a dot. @param {Line} line @param {Span[]} series @param {number} top */
function draw(line, series, top) {
  const xs = positions(series);
  const points = series.map(line.value).map((value, i) => value != null && `${xs[i]?.toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`);
  const joined = points.map((point, i) => (point ? `${points[i - 1] ? "L" : "M"}${point}` : ""));
  const alone = points.map((point, i) => (point && !points[i - 1] && !points[i + 1] ? `M${point}h0` : ""));
  return [svg("path", { class: `line ${line.ink}`, d: joined.join("") }), svg("path", { class: `dots ${line.ink}`, d: alone.join("") })];
}

/** @param {string} ink */
export const swatch = (ink) => svg("svg", { class: "swatch", "aria-hidden": "true" }, svg("path", { class: `line ${ink}`, d: "M1 5h16" }));

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {Line[]} chart.lines
 * @param {Span[]} chart.series
 * @param {(value: number) => string} chart.tick
 * @param {string} chart.blank Said when there is nothing to draw.
 * @param {string} chart.reading The figures shown with the chart, for a screen reader.
 * @param {number} chart.pointed The index of the span under the pointer, or -1.
 * @param {number} [chart.top]
 */
export function chart({ title, lines, series, tick, blank, reading, pointed, top }) {
  const values = lines.flatMap((line) => series.flatMap((span) => line.value(span) ?? []));
  const highest = Math.max(0, ...values);
  top ??= highest && roundUp(highest);
  if (!values.length || !top) return el("p", { class: "chart blank" }, blank);
  const { from, to } = timeAxis(series);
  const scale = top;
  const x = positions(series)[pointed];
  const slider = {
    role: "slider", tabindex: 0, "aria-label": `${title} over time`, "aria-valuetext": reading,
    "aria-valuemin": 0, "aria-valuemax": series.length, "aria-valuenow": pointed < 0 ? series.length : pointed,
  };
  return el("div", { class: "chart" },
    el("div", { class: "ticks", "aria-hidden": "true" }, ...[top, top / 2].map((value) => el("span", {}, tick(value))), el("span", {}, "0")),
    el("div", { class: "plot", ...slider },
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        svg("path", { class: "grid", d: "M0 0h100M0 50h100M0 100h100" }),
        ...lines.flatMap((line) => draw(line, series, scale)),
        x !== undefined && svg("path", { class: "pointer", d: `M${x.toFixed(2)} 0v100` }))),
    el("div", { class: "times", "aria-hidden": "true" }, el("span", {}, clock(from)), el("span", {}, clock(to))));
}
