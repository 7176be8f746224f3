// Joins the feed, the operator's choices and the sections.

import { positions, settled } from "./chart.js";
import { get, hasKey, setKey } from "./client.js";
import { decisionsView, lookupView } from "./decisions.js";
import { adviceView, missesView } from "./diagnosis.js";
import { byId, holdsSelection, update } from "./dom.js";
import { experimentsView } from "./experiments.js";
import { diagnosisIsOff, Feed, needsKey } from "./feed.js";
import { sharesView } from "./shares.js";
import { linkView, noticesView } from "./status.js";
import { trafficView } from "./traffic.js";
import { verdictView } from "./verdict.js";
import { badge, code, empty, screens } from "./widgets.js";
import { workersView } from "./workers.js";

/** @import { Explanation, Requests } from "../api.js" */
/** @import { Reply } from "./client.js" */
/** @import { Child } from "./dom.js" */

/** @param {string} id */
const part = (id) => byId(id, HTMLElement);
const keyInput = byId("key", HTMLInputElement);
const windowSelect = byId("window", HTMLSelectElement);
const workerFilter = byId("worker-filter", HTMLInputElement);
const workerOrder = byId("worker-order", HTMLSelectElement);
const requestID = byId("request-id", HTMLInputElement);

const feed = new Feed(() => paint({ keepSelection: true }));

const view = {
  /** Where the pointer is on the charts, as an index into the series, or -1. */
  pointed: -1,
  allFindings: false,
  allDecisions: false,
  allTenants: false,
  moreWorkers: false,
  /** @type {Record<"share" | "worker" | "decision" | "experiment", Set<string>>} */
  open: { share: new Set(), worker: new Set(), decision: new Set(), experiment: new Set() },
  newestExperiment: "",
  /** The list on the screen, which lags the feed's while it is in use. @type {Reply<Requests> | null} */
  requests: null,
  /** @type {{id: string, reply: Reply<Explanation> | null} | null} */
  lookup: null,
};

/**
 * @template Data
 * @param {Reply<Data> | null} reply @param {(data: Data) => Child[]} show
 */
function whenLoaded(reply, show) {
  if (!reply) return [empty("Loading…")];
  if (diagnosisIsOff(reply)) return [empty("Diagnosis is off. Start the router without ", code("--disable-diagnosis"), " to see this.")];
  return reply.failure ? [empty(badge("bad", "Could not be loaded."), " ", reply.failure.message)] : show(reply.data);
}

function decisions() {
  const list = part("decisions");
  const inUse = list.querySelector(".open, .opener:focus-visible") || (matchMedia("(hover: hover)").matches && list.querySelector("tbody:hover"));
  const held = Boolean(inUse);
  if (!held) view.requests = feed.requests;
  return whenLoaded(view.requests, ({ requests }) => decisionsView(requests, { all: view.allDecisions, open: view.open.decision, held }));
}

function experiments() {
  const newest = feed.experiments?.data?.experiments[0]?.id;
  if (newest && newest !== view.newestExperiment) {
    view.newestExperiment = newest;
    view.open.experiment.add(newest);
  }
  return whenLoaded(feed.experiments, (list) => experimentsView(list, view.open.experiment));
}

/** @type {Record<string, (overview: NonNullable<Feed["overview"]>) => Child[]>} */
const sections = {
  // An old all-clear must not stand while the router cannot be reached.
  verdict: (overview) => (feed.failure ? [] : whenLoaded(feed.verdict, (verdict) => verdictView(verdict, overview))),
  traffic: (overview) => trafficView(overview, feed.diagnosis?.data, view.pointed),
  shares: (overview) => sharesView(overview, { allTenants: view.allTenants, open: view.open.share }),
  misses: ({ uptime_secs: uptime }) => whenLoaded(feed.diagnosis, (diagnosis) => missesView(diagnosis, uptime)),
  advice: () => whenLoaded(feed.diagnosis, (diagnosis) => adviceView(diagnosis, view.allFindings)),
  workers: ({ workers, time }) => workersView(workers, {
    now: time, filter: workerFilter.value, order: workerOrder.value, more: view.moreWorkers, open: view.open.worker,
    focused: part("workers").querySelector("tbody:has(:focus-visible)")?.getAttribute("data-key") ?? "",
  }),
  found: () => [view.lookup && lookupView(view.lookup.id, view.lookup.reply)],
  decisions,
  experiments,
};

/** @typedef {{keepSelection?: boolean, only?: string}} Painting */

let painting = false;

/** Removing an element that has the focus fires events at once, and their handlers paint too. @param {Painting} [options] */
function paint(options = {}) {
  if (painting) return queueMicrotask(() => paint(options));
  painting = true;
  try {
    paintNow(options);
  } finally {
    painting = false;
  }
}

/** @param {Painting} options */
function paintNow({ keepSelection = false, only }) {
  const { overview, failure } = feed;
  // A router that has restarted has fewer spans.
  if (view.pointed >= drawnSpans().length) view.pointed = -1;
  const frozen = Object.keys(sections).filter((id) => keepSelection && overview && holdsSelection(part(id)));
  for (const [id, section] of Object.entries(sections)) {
    if (!frozen.includes(id) && id === (only ?? id)) update(part(id), overview ? section(overview) : []);
  }
  if (only) return;
  part("board").hidden = part("controls").hidden = !overview;
  part("board").classList.toggle("stale", failure !== null);
  part("lookup").hidden = diagnosisIsOff(feed.diagnosis);
  part("pause").textContent = feed.paused ? "Resume" : "Pause";
  const verdict = failure ? undefined : feed.verdict?.data;
  document.title = verdict?.level === "trouble" ? `${verdict.title} · warmpath` : "warmpath";
  paintLock();
  update(part("link"), linkView(feed, frozen.length > 0));
  update(part("notices"), noticesView(feed));
}

function paintLock() {
  const locked = needsKey(feed.failure);
  if (locked) view.lookup = null;
  update(part("refusal"), [feed.refusal && badge("bad", feed.refusal)]);
  part("forget").hidden = !hasKey();
  const wasLocked = !part("unlock").hidden;
  part("unlock").hidden = !locked;
  if (locked && !wasLocked) keyInput.focus();
}

/** @param {keyof typeof view.open} kind @returns {(key: string) => void} */
const toggle = (kind) => (key) => view.open[kind].delete(key) || view.open[kind].add(key);

/** @type {Record<string, (value: string) => void>} */
const actions = {
  share: toggle("share"),
  worker: toggle("worker"),
  decision: toggle("decision"),
  experiment: toggle("experiment"),
  findings: () => (view.allFindings = !view.allFindings),
  "all-decisions": () => (view.allDecisions = !view.allDecisions),
  "all-tenants": () => (view.allTenants = !view.allTenants),
  "more-workers": () => (view.moreWorkers = !view.moreWorkers),
  "close-lookup": () => {
    view.lookup = null;
    requestID.focus();
  },
};

part("board").addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  const source = target.closest("[data-action]");
  // A drag that selects a row's text ends in a click.
  if (!source || (!target.closest("button") && holdsSelection(source))) return;
  actions[source.getAttribute("data-action") ?? ""]?.(source.getAttribute("data-value") ?? "");
  paint();
});

/** @param {number} index */
function point(index) {
  if (index === view.pointed) return;
  view.pointed = index;
  paint({ only: "traffic", keepSelection: true });
}

const drawnSpans = () => settled(feed.overview?.series ?? []);

/** @param {Event} event */
const plotOf = ({ target }) => (target instanceof Element ? target.closest(".plot") : null);

part("traffic").addEventListener("pointermove", (event) => {
  const box = plotOf(event)?.getBoundingClientRect();
  if (!box) return point(-1);
  const distances = positions(drawnSpans()).map((x) => Math.abs(box.left + (box.width * x) / 100 - event.clientX));
  point(distances.indexOf(Math.min(...distances)));
});
part("traffic").addEventListener("pointerleave", () => point(-1));
part("traffic").addEventListener("focusout", () => point(-1));
part("traffic").addEventListener("keydown", (event) => {
  // The place after the last span stands for the total.
  const total = drawnSpans().length;
  const at = view.pointed < 0 ? total : view.pointed;
  const to = { ArrowLeft: Math.max(0, at - 1), ArrowRight: at + 1, Home: 0, End: total, Escape: total }[event.key];
  if (!plotOf(event) || to === undefined) return;
  event.preventDefault();
  point(to < total ? to : -1);
});

part("lookup").addEventListener("submit", async (event) => {
  event.preventDefault();
  const id = requestID.value.trim();
  /** @type {typeof view.lookup} */
  const lookup = id ? { id, reply: null } : null;
  view.lookup = lookup;
  paint({ only: "found" });
  if (!lookup) return;
  // A browser reads these two as folders, however they are escaped.
  const notInURL = { failure: { status: 0, code: "", message: "A URL cannot hold this id. Look for the request in the list." } };
  lookup.reply = /^\.\.?$/.test(id) ? notInURL : await get(`requests/${encodeURIComponent(id.toWellFormed())}`);
  paint({ only: "found" });
});

part("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  feed.unlock(keyInput.value.trim());
  keyInput.value = "";
});
part("forget").addEventListener("click", () => {
  setKey("");
  feed.clear();
  paint();
  feed.refresh();
});
part("pause").addEventListener("click", () => feed.setPaused(!feed.paused));
windowSelect.addEventListener("change", () => {
  feed.windowSecs = Number(windowSelect.value);
  feed.refresh();
});
for (const control of [workerFilter, workerOrder]) control.addEventListener("input", () => paint({ only: "workers" }));
for (const screen of Object.values(screens)) screen.addEventListener("change", () => paint());

feed.refresh();
