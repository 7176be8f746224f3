// The workers: a count by state, a bar for each one's load, and a table.

import { el, svg } from "./dom.js";
import { clock, compact, count, duration, host, percent, plural, roughly, sentence } from "./format.js";
import { actionButton, advice, badge, code, empty, facts, isolated, metered, quiet, table } from "./widgets.js";

/** @import { Worker } from "../api.js" */
/** @import { Column, Tone } from "./widgets.js" */

const firstWorkers = 10;
// Each refresh draws every row that is shown. The filter and the order reach the rest.
const mostWorkers = 256;

/**
 * The first of these that holds is a worker's state. The worst come first.
 * @type {{name: string, tone: Tone, holds: (worker: Worker) => boolean}[]}
 */
const problemStates = [
  { name: "unhealthy", tone: "bad", holds: (w) => w.status === "unhealthy" },
  { name: "silent", tone: "bad", holds: (w) => w.silent },
  { name: "refusing", tone: "bad", holds: (w) => w.refusing },
  { name: "breaker open", tone: "bad", holds: (w) => w.breaker === "open" },
  { name: "recovering", tone: "warn", holds: (w) => w.breaker === "half_open" },
  { name: "recent faults", tone: "warn", holds: (w) => w.last_minute.faults > 0 },
  { name: "paused", tone: "idle", holds: (w) => w.paused },
  { name: "pending", tone: "idle", holds: (w) => w.status === "pending" },
  { name: "cordoned", tone: "idle", holds: (w) => w.status === "cordoned" },
  { name: "draining", tone: "idle", holds: (w) => w.status === "draining" },
  { name: "has a warning", tone: "warn", holds: (w) => warnings(w).length > 0 },
];

/** @type {{name: string, tone: Tone}} */
const healthy = { name: "healthy", tone: "good" };
const states = [...problemStates, healthy];

/** @param {Worker} w */
function warnings(w) {
  return [
    w.reason && sentence(w.reason),
    w.index.renders_otherwise && `Its token ids differ from the router's. ${sentence(w.index.renders_otherwise)}`,
  ].filter(Boolean);
}

/** Both times are the router's, whose clock may differ from the browser's. @param {string} from @param {string} to */
const secsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

/** @param {Worker} w @param {string} now */
export function lastError({ last_error: error }, now) {
  return error && el("span", {}, `at ${clock(error.at)}, ${roughly(Math.max(0, secsBetween(error.at, now)))} ago: `, isolated(error.text));
}

/** @param {Worker} w @param {string} now */
export function nextTry({ retry_at: at, status, refusing }, now) {
  if (!at) return refusing && status === "healthy" && "It still gets requests; those that it refuses go to another worker.";
  const secs = secsBetween(now, at);
  return secs > 0 ? `It is tried again in ${roughly(Math.ceil(secs))}, at ${clock(at)}.` : "It is being probed now, and is used again when it answers.";
}

/** @param {Worker} w */
const stateOf = (w) => problemStates.find((state) => state.holds(w)) ?? healthy;
/** @param {Worker} w */
const load = (w) => w.open + w.others_open;
/** A request or two must not look like a full worker. @param {Worker} w @param {number} busiest */
const loadShare = (w, busiest) => load(w) / Math.max(busiest, 4);
/** @param {Worker} w */
const fullness = (w) => (w.capacity_tokens ? w.cached_tokens / w.capacity_tokens : null);
/** @param {Worker} w */
const hitRate = ({ last_minute: { hit_rate: rate } }) => rate.reported ?? rate.predicted;
/** @param {Worker} w */
const isPredicted = (w) => hitRate(w) !== w.last_minute.hit_rate.reported;
/** @param {Worker} w */
const indexKind = (w) => (w.index.from_events ? "events" : "estimates");

/**
 * Each gives a number to sort by, lowest first. Ties go by URL.
 * @type {Record<string, (worker: Worker) => number>}
 */
const orders = {
  trouble: (w) => states.indexOf(stateOf(w)),
  load: (w) => -load(w),
  firstToken: (w) => -(w.last_minute.mean_ttft_secs ?? 0),
  hitRate: (w) => hitRate(w) ?? 2,
  cache: (w) => -(fullness(w) ?? 0),
};

const byNumbers = new Intl.Collator("en", { numeric: true });

/**
 * @param {Worker[]} workers
 * @param {object} view
 * @param {string} view.now
 * @param {string} view.filter
 * @param {string} view.order
 * @param {boolean} view.more
 * @param {Set<string>} view.open
 * @param {string} view.focused The URL of the row that has the focus.
 */
export function workersView(workers, { now, filter, order, more, open, focused }) {
  if (!workers.length) {
    return [empty("The router has no workers. Name them with ", code("--worker-urls"), ", or add one with ", code("POST /workers"), ".")];
  }
  const byURL = [...workers].sort((a, b) => byNumbers.compare(a.url, b.url));
  const words = filter.toLowerCase().split(/\s+/);
  const matching = byURL.filter((w) => {
    if (!filter) return true;
    const text = `${w.url} ${w.model} ${w.group} ${w.role} ${stateOf(w).name} ${indexKind(w)}`.toLowerCase();
    // "healthy" must not find "unhealthy".
    return words.every((word) => (word === healthy.name ? stateOf(w) === healthy : text.includes(word)));
  });
  const rank = orders[order];
  if (rank) {
    const ranks = new Map(matching.map((w) => [w, rank(w)]));
    matching.sort((a, b) => Number(ranks.get(a)) - Number(ranks.get(b)));
  }
  const shown = matching.filter((w, i) => i < (more ? mostWorkers : firstWorkers) || open.has(w.url) || w.url === focused);
  const busiest = workers.reduce((most, w) => Math.max(most, load(w)), 0);
  return [
    summary(workers),
    workers.length > firstWorkers && loadBars(byURL, busiest),
    shown.length === 0
      ? empty("No worker matches the filter.")
      : table("Workers", columns(workers, busiest), shown, { action: "worker", key: (w) => w.url, open, details: (w) => details(w, now) }),
    el("div", { class: "heading footer" },
      quiet(
        shown.length < workers.length && `${count(shown.length)} of ${count(workers.length)} shown. `,
        more && shown.length < matching.length && "Filter or reorder them to see the rest. ",
        "Requests, hit rate and mean time to first token cover the last minute.",
        shown.some(isPredicted) && " A hit rate with ~ is predicted, as the worker reports none."),
      matching.length > firstWorkers && actionButton("more-workers", more ? "Show fewer" : "Show more")),
  ];
}

/** @param {Worker[]} workers */
function summary(workers) {
  const found = workers.map(stateOf);
  const fromEvents = workers.filter((w) => w.index.from_events).length;
  return el("p", { class: "summary" },
    ...states.map((state) => found.includes(state) && badge(state.tone, `${count(found.filter((s) => s === state).length)} ${state.name}`)),
    el("span", { class: "quiet" }, `${plural(workers.reduce((sum, w) => sum + load(w), 0), "request")} open`),
    el("span", { class: "quiet" }, `${count(fromEvents)} of ${count(workers.length)} indexed by events`));
}

/** A worker in trouble hangs below the line. @param {Worker[]} workers @param {number} busiest */
function loadBars(workers, busiest) {
  const baseline = 32;
  /** @param {(worker: Worker) => number} height */
  const bars = (height) => workers.map((w, i) => (height(w) ? `M${i}.1 ${baseline}v${-height(w).toFixed(1)}h.8V${baseline}z` : "")).join("");
  /** @param {Tone} tone */
  const marks = (tone) => svg("path", { class: tone, d: bars((w) => (stateOf(w).tone === tone ? -8 : 0)) });
  const caption = `Open requests on each worker, in order of URL; the most is ${count(busiest)}. Marks below the line are workers that are not healthy.`;
  return el("figure", { class: "loads" },
    svg("svg", { viewBox: `0 0 ${workers.length} 40`, preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("path", { class: "second", d: bars((w) => baseline * loadShare(w, busiest)) }),
      marks("idle"), marks("warn"), marks("bad"),
      svg("line", { class: "grid", x2: "100%", y1: baseline, y2: baseline })),
    el("figcaption", { class: "quiet" }, caption));
}

/** @param {Worker[]} workers @param {number} busiest @returns {Column<Worker>[]} */
function columns(workers, busiest) {
  const pools = new Set(workers.filter((w) => w.model).map((w) => `${w.model} ${w.role}`));
  /** @param {Worker} w */
  const pool = (w) => [pools.size > 1 && w.model, w.role !== "regular" && w.role, w.group && `group ${w.group}`].filter(Boolean).join(", ");
  return [
    { title: "Worker", class: "name wrap", cell: (w) => el("span", {}, isolated(host(w.url)), pool(w) && el("small", {}, isolated(pool(w)))) },
    { title: "State", class: "state", cell: (w) => badge(stateOf(w).tone, stateOf(w).name) },
    { title: "Open", class: "bar load", cell: (w) => metered(count(load(w)), loadShare(w, busiest), "second") },
    { title: "Cache held", class: "bar from-medium", cell: (w) => metered(percent(fullness(w)), fullness(w) ?? 0, "third") },
    { title: "Requests", class: "number from-wide", cell: (w) => count(w.last_minute.requests) },
    { title: "Hit rate", class: "number from-medium", cell: (w) => `${isPredicted(w) ? "~" : ""}${percent(hitRate(w))}` },
    { title: "First token", class: "number from-wide", cell: (w) => duration(w.last_minute.mean_ttft_secs) },
    { title: "Index", class: "note from-wide", cell: (w) => el("span", {}, indexKind(w), el("span", { class: "quiet" }, w.index.reason && `: ${w.index.reason}`)) },
  ];
}

/** @param {Worker} w @param {string} now */
function details(w, now) {
  const { index, last_minute: recent } = w;
  return [
    ...warnings(w).map(advice),
    w.last_error && el("p", {}, "Last error ", lastError(w, now)),
    nextTry(w, now) && el("p", {}, nextTry(w, now)),
    w.status === "cordoned" && el("p", {}, "It is cordoned: it gets no new requests, and keeps its index."),
    el("p", {}, index.from_events
      ? "Its index follows the worker's own cache events."
      : `Its index is estimated from the requests sent to it. ${sentence(index.reason)}`),
    w.load_unreadable && el("p", {}, "Its own report of its load cannot be read, so the router goes by the requests it knows of."),
    facts([
      ["URL", isolated(w.url)],
      ["Model", w.model && isolated(w.model)],
      ["Group", w.group && isolated(w.group)],
      ["Role", w.role],
      ["SGLang", w.sglang_version && isolated(w.sglang_version)],
      ["Breaker", w.breaker.replace("_", " ")],
      ["Open requests", `${count(w.open)} ours, ${count(w.others_open)} of other routers`],
      ["Cache held", `${compact(w.cached_tokens)} of ${compact(w.capacity_tokens || null)} tokens`],
      ["Kept for idle sessions", w.reserved_tokens > 0 && `${compact(w.reserved_tokens)} tokens`],
      ["Last minute", `${plural(recent.requests, "request")}, ${plural(recent.faults, "fault")}`],
      ["Hit rate", hitRate(w) !== null && `${percent(recent.hit_rate.reported)} reported, ${percent(recent.hit_rate.predicted)} predicted`],
      ["Mean first token", recent.mean_ttft_secs !== null && duration(recent.mean_ttft_secs)],
      ["Batches of events", index.batches > 0 && `${count(index.batches)} applied, ${count(index.replayed)} replayed, ${count(index.corrupt)} corrupt`],
      ["Gaps in events", index.batches > 0 && count(index.gaps)],
      ["Corrections by reports", count(index.expiries)],
    ]),
  ];
}
