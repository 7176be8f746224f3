// A line chart over time. It is drawn in a 100 by 100 box that is stretched to fit.

import { el, svg } from "./dom.js";
import { clock } from "./format.js";

/** @import { Span } from "../api.js" */

/**
 * @typedef {object} Line
 * @property {string} name
 * @property {string} ink A class that gives both a colour and a pattern of dashes. It is empty for a figure that has no line.
 * @property {(span: Span) => number | null | undefined} value
 * @property {(span: Span) => string} [text] Is shown in place of the value.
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

// A span that is this many times higher than any two in a row would flatten the rest.
const spikeRatio = 3;

/** Returns the highest figure that is no lone spike. @param {number[]} highs Each span's. */
function highestButSpikes(highs) {
  const sustained = Math.max(0, ...highs.slice(1).map((high, i) => Math.min(high, highs[i] ?? 0))) || Infinity;
  return Math.max(0, ...highs.filter((high) => high <= spikeRatio * sustained));
}

/** A gap in the figures is a gap in the line, and a figure on its own is a dot. @param {Line} line @param {Span[]} series @param {number} top */
function draw(line, series, top) {
  const xs = positions(series);
  const points = series.map(line.value).map((value, i) => value != null && `${xs[i]?.toFixed(2)} ${(100 - 100 * Math.min(1, value / top)).toFixed(2)}`);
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
 * @param {boolean} [chart.spiky] Whether one request can make a span's figure. Such a span may be off the scale.
 */
export function chart({ title, lines, series, tick, blank, reading, pointed, top, spiky }) {
  const highs = series.map((span) => Math.max(...lines.map((line) => line.value(span) ?? -1)));
  const values = highs.filter((high) => high >= 0);
  const peak = Math.max(0, ...values);
  const highest = spiky ? highestButSpikes(values) : peak;
  top ??= highest && roundUp(highest);
  if (!values.length || !top) return el("p", { class: "chart blank" }, blank);
  const { from, to } = timeAxis(series);
  const scale = top;
  const xs = positions(series);
  const x = xs[pointed];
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
        svg("path", { class: "dots spikes", d: xs.map((at, i) => ((highs[i] ?? 0) > scale ? `M${at.toFixed(2)} 0h0` : "")).join("") }),
        x !== undefined && svg("path", { class: "pointer", d: `M${x.toFixed(2)} 0v100` }))),
    el("div", { class: "times", "aria-hidden": "true" },
      el("span", {}, clock(from)), peak > scale && el("span", { class: "peak" }, `peak ${tick(peak)}`), el("span", {}, clock(to))));
}
