// The causes of misses, the findings and the bottleneck.

import { el } from "./dom.js";
import { compact, count, percent, plural, roughly } from "./format.js";
import { advice, badge, empty, isolated, metered, quiet, table } from "./widgets.js";

/** @import { Bottleneck, Cause, Diagnosis, Finding, Model } from "../api.js" */
/** @import { Tone } from "./widgets.js" */

/** @type {Record<Cause, {name: string, meaning: string}>} */
export const causes = {
  volatile_prefix: { name: "Volatile prefix", meaning: "repeated text after a part that changes" },
  reordered: { name: "Reordered", meaning: "the same pieces, in another order" },
  dropped_turns: { name: "Dropped turns", meaning: "a chat that left out its oldest turns" },
  rewritten_history: { name: "Rewritten history", meaning: "a chat whose earlier turns changed" },
  lost_worker: { name: "Lost worker", meaning: "held by a worker that failed or left" },
  evicted: { name: "Evicted", meaning: "seen before, but no longer cached" },
  routed_away: { name: "Routed away", meaning: "held by another worker than the one chosen" },
  stale_index: { name: "Stale index", meaning: "expected on the worker, but gone" },
  first_seen: { name: "First seen", meaning: "new text, which no cache could have" },
};

export const allCauses = /** @type {Cause[]} */ (Object.keys(causes));

/** @type {Record<Bottleneck["kind"], string>} */
const limits = {
  unknown: "Cannot tell",
  none: "No bottleneck",
  prefill: "Prefill",
  cache_misses: "Cache misses",
  decode_contention: "Decode contention",
  kv_headroom: "KV headroom",
  slow_worker: "One slow worker",
  holding: "Held in the router",
  admission: "Waiting for admission",
};

/** @param {Diagnosis} diagnosis @param {number} uptimeSecs */
export function missesView(diagnosis, uptimeSecs) {
  const { requests, prompt_tokens: prompt, uncached_tokens: uncached } = diagnosis;
  if (!prompt) return [empty("No prompt has been served lately. Each token that misses the cache will be counted here, under one cause.")];
  return [
    el("p", {},
      el("strong", {}, compact(uncached)), ` of ${compact(prompt)} prompt tokens were not cached, over ${plural(requests, "request")}`,
      ` in the last ${roughly(Math.min(diagnosis.window_secs, uptimeSecs))}.`),
    table("Causes of misses", [
      { title: "Cause", cell: (cause) => el("span", {}, causes[cause].name, el("small", {}, causes[cause].meaning)) },
      { title: "Tokens", class: "number", cell: (cause) => compact(diagnosis.causes[cause]) },
      { title: "Of the misses", class: "bar", cell: (cause) => shareOfMisses(cause, diagnosis.causes[cause] / (uncached || 1)) },
    ], allCauses.filter((cause) => diagnosis.causes[cause] > 0)),
    diagnosis.basis !== "reported" && quiet("Where a worker reports no cached tokens, these are the index's predictions."),
  ];
}

/** @param {Cause} cause @param {number} share */
const shareOfMisses = (cause, share) => metered(percent(share), share, cause === "first_seen" ? "third" : "first");

/** @param {Model} model @param {boolean} named */
function cacheSizes({ model, cache_sizes: sizes }, named) {
  return sizes.length > 0 && el("div", { class: "sizes" },
    el("h3", {}, "Estimated hit rate with another size of cache", named && " for ", named && isolated(model)),
    el("dl", {}, ...sizes.map(({ scale, tokens, hit_rate: rate }) =>
      el("div", { class: scale === 1 && "current", title: `${count(tokens)} tokens` },
        el("dt", {}, scale === 1 ? "as now" : scale === 0.5 ? "half" : scale === 2 ? "twice" : `${scale} times`), el("dd", {}, percent(rate))))));
}

const firstFindings = 3;

/** @param {Diagnosis} diagnosis @param {boolean} all Whether to show every finding. */
export function adviceView({ verdict, findings, bottleneck, models, requests }, all) {
  if (!requests && bottleneck.kind === "unknown") return [empty("Findings and the bottleneck appear once there is traffic.")];
  const others = models.map((model) => model.bottleneck).filter((other) => other.model !== bottleneck.model && isLimit(other));
  const named = models.length > 1;
  // Only the verdict gives an all-clear.
  const calm = verdict.level === "fine" ? "good" : "idle";
  return [
    verdict.troubles.length > 0 && el("div", { class: "finding" }, badge("bad", "First, the trouble at the top of the page")),
    findings.length === 0 && el("div", { class: "finding" }, badge(calm, "No fixable cause of misses is both large and frequent")),
    ...findings.slice(0, all ? undefined : firstFindings).map((finding) => findingView(finding, named)),
    findings.length > firstFindings &&
      el("button", { type: "button", "data-action": "findings", "aria-expanded": String(all) }, all ? "Show the largest" : `Show all ${findings.length} findings`),
    ...models.map((model) => cacheSizes(model, named)),
    el("h3", {}, "What limits latency"),
    ...[bottleneck, ...others].map((limit) => bottleneckView(limit, named, calm)),
  ];
}

/** @param {Bottleneck} bottleneck */
const isLimit = ({ kind }) => kind !== "none" && kind !== "unknown";

/** @param {Finding} finding @param {boolean} named */
function findingView(finding, named) {
  return el("div", { class: "finding" },
    el("div", { class: "heading" },
      badge("warn", causes[finding.cause].name),
      el("span", { class: "quiet" }, `${percent(finding.share)} of prompt tokens`, named && " of ", named && isolated(finding.model))),
    el("p", {}, finding.summary),
    advice(finding.advice));
}

/** @param {Bottleneck} bottleneck @param {boolean} named @param {Tone} calm */
function bottleneckView(bottleneck, named, calm) {
  const { kind, model, summary, evidence } = bottleneck;
  return el("div", { class: "bottleneck" },
    el("div", { class: "heading" },
      badge(isLimit(bottleneck) ? "warn" : kind === "none" ? calm : "idle", limits[kind]),
      named && el("span", { class: "quiet" }, isolated(model))),
    el("p", {}, summary),
    evidence.length > 0 && el("ul", {}, ...evidence.map((line) => el("li", {}, line))),
    advice(bottleneck.advice));
}
