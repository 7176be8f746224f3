// Recent requests, and why each went where it did.

import { allCauses, causes } from "./diagnosis.js";
import { el } from "./dom.js";
import { clock, count, duration, host, percent } from "./format.js";
import { holdReasons } from "./traffic.js";
import { actionButton, badge, empty, facts, isolated, metered, quiet, table } from "./widgets.js";

/** @import { Attempt, Candidate, Exclusion, Explanation } from "../api.js" */
/** @import { Reply } from "./client.js" */
/** @import { Column } from "./widgets.js" */

const firstDecisions = 8;

/** Clients choose the ids, and may use one twice. @param {Explanation} request */
const keyOf = (request) => `${request.arrived} ${request.id}`;

/** @param {Explanation} r */
const hitRate = (r) => (r.prompt_tokens ? r.cached_tokens / r.prompt_tokens : null);

/** @param {Explanation} r */
const isPredicted = (r) => r.prompt_tokens > 0 && r.basis !== "reported";

/** As in the chart of requests, a client that changes its mind is no failure. @param {Explanation} r */
function outcome({ failure, status, cause, prompt_tokens: prompt, cached_tokens: cached }) {
  if (failure === "client_gone") return badge("idle", "client left");
  if (failure === "request_aborted") return badge("idle", "aborted");
  if (failure === "rate_limit_exceeded") return badge("warn", "over its limit");
  if (failure) return badge("bad", status < 400 ? "cut off" : `failed, ${status}`);
  if (!prompt) return "–";
  // A worker always computes a prompt's last token.
  return cause && prompt - cached > 1 ? causes[cause].name : "none";
}

/** @type {Column<Explanation>[]} */
const columns = [
  { title: "Request", class: "name", cell: (r) => isolated(r.id) },
  { title: "Arrived", class: "time from-wide", cell: (r) => clock(r.arrived) },
  { title: "Client", class: "from-medium", cell: (r) => isolated(r.client) },
  { title: "Worker", class: "from-wide", cell: (r) => el("span", {}, isolated(host(r.worker) || "–"), r.attempts > 1 && ", retried") },
  { title: "Prompt", class: "number from-wide", cell: (r) => (r.prompt_tokens ? count(r.prompt_tokens) : "–") },
  { title: "Cached", class: "bar load", cell: (r) => metered(`${isPredicted(r) ? "~" : ""}${percent(hitRate(r))}`, hitRate(r) ?? 0, "first") },
  { title: "First token", class: "number from-medium", cell: (r) => duration(r.ttft_secs) },
  { title: "Cause of miss", class: "state", cell: outcome },
];

/**
 * @param {Explanation[]} requests
 * @param {object} view
 * @param {boolean} view.all
 * @param {Set<string>} view.open
 * @param {boolean} view.held Whether newer requests are being kept back.
 */
export function decisionsView(requests, { all, open, held }) {
  if (!requests.length) return [empty("No request has finished yet.")];
  const shown = requests.slice(0, all ? undefined : firstDecisions);
  return [
    table("Recent decisions", columns, shown, { action: "decision", key: keyOf, open, details }),
    el("div", { class: "heading footer" },
      quiet(
        held ? "The list stands still while you use it." : "Open a request to see each candidate's match and cost.",
        shown.some(isPredicted) && " A share with ~ is predicted, as the worker gave no count."),
      requests.length > firstDecisions && actionButton("all-decisions", all ? "Show fewer" : "Show more")),
  ];
}

/** @param {string} id @param {Reply<Explanation> | null} reply Null while it is on its way. */
export function lookupView(id, reply) {
  return el("div", { class: "found" },
    el("div", { class: "heading" }, el("h3", {}, isolated(id)), actionButton("close-lookup", "Close")),
    ...(!reply ? [quiet("Looking…")] : reply.data ? details(reply.data) : [el("p", {}, reply.failure.message)]));
}

/** @param {Explanation} r */
function details(r) {
  const missed = allCauses.filter((cause) => r.causes[cause] > 0).map((cause) => `${count(r.causes[cause])} ${causes[cause].name.toLowerCase()}`);
  return [
    el("p", {}, r.summary),
    facts([
      ["Id", isolated(r.id)],
      ["Arrived", clock(r.arrived)],
      ["Client", r.client && isolated(r.client)],
      ["Route", r.route],
      ["Model", r.model && isolated(r.model)],
      ["Class", r.class !== "default" && r.class],
      ["Group", r.group && isolated(r.group)],
      ["Policy", r.policy],
      ["Status", [r.status, r.failure_text].filter(Boolean).join(": ")],
      ["Attempts", r.attempts > 1 && count(r.attempts)],
      ["Prompt tokens", r.prompt_tokens > 0 && count(r.prompt_tokens)],
      ["Cached", r.prompt_tokens > 0 && `${isPredicted(r) ? "not" : count(r.cached_tokens)} reported, ${count(r.predicted_tokens)} predicted`],
      ["Not cached", missed.join(", ")],
      ["Held", r.hold_reason !== undefined && `${duration(r.hold_secs)} for ${holdReasons[r.hold_reason]}`],
      ["First token", r.ttft_secs !== null && duration(r.ttft_secs)],
      ["Latency", duration(r.duration_secs)],
    ]),
    r.attempt_log.length > 0 && table("Attempts", attemptColumns, r.attempt_log),
    r.candidates.length > 0 && table("Candidates", candidateColumns(r), r.candidates),
    r.candidates.length > 0 && quiet(
      r.candidates.length < r.eligible && `These are ${r.candidates.length} of the ${count(r.eligible)} eligible workers. `,
      "Match is the prompt tokens that a worker was expected to hold. ",
      r.candidates.some((c) => c.cost_secs !== null)
        ? "Cost is the policy's price for load and lost cache, not a forecast of latency."
        : "No costs were worked out for this request."),
    r.exclusions.length > 0 && table("Left out", exclusionColumns, r.exclusions),
    r.exclusions.length < r.left_out && quiet(`These are ${r.exclusions.length} of the ${count(r.left_out)} workers that were left out.`),
  ];
}

/** @type {Column<Attempt>[]} */
const attemptColumns = [
  { title: "Attempt", cell: (a) => el("span", {}, `${a.number}. `, isolated(host(a.worker)), a.role !== "regular" && el("small", {}, a.role)) },
  { title: "Outcome", class: "words", cell: (a) => (a.failed ? badge("bad", a.outcome) : a.outcome) },
  { title: "Began", class: "number from-medium", cell: (a) => duration(a.began_secs) },
  { title: "Took", class: "number from-medium", cell: (a) => duration(a.duration_secs) },
];

/** @type {Column<Exclusion>[]} */
const exclusionColumns = [
  { title: "Left out", cell: (x) => isolated(host(x.worker)) },
  { title: "Why", class: "words", cell: (x) => x.reason_text },
  { title: "Match", class: "number from-medium", cell: (x) => count(x.matched_tokens) },
];

/** @param {Explanation} request @returns {Column<Candidate>[]} */
function candidateColumns({ candidates, prompt_tokens: prompt }) {
  const longest = Math.max(prompt, ...candidates.map((c) => c.matched_tokens));
  const dearest = Math.max(...candidates.map((c) => c.cost_secs ?? 0));
  return [
    { title: "Candidate", cell: (c) => el("span", { class: "candidate" }, isolated(host(c.worker)), c.chosen && badge("good", "chosen")) },
    { title: "Match", class: "bar load", cell: (c) => metered(count(c.matched_tokens), c.matched_tokens / longest, "first") },
    { title: "Cost", class: "bar load", cell: (c) => metered(duration(c.cost_secs), (c.cost_secs ?? 0) / dearest, "second") },
    { title: "Open", class: "number from-medium", cell: (c) => count(c.open) },
    { title: "Tokens queued", class: "number from-medium", cell: (c) => count(c.queued_tokens) },
    { title: "Pool in use", class: "number from-wide", cell: (c) => percent(c.capacity_tokens ? c.running_tokens / c.capacity_tokens : null) },
  ];
}
