// Who uses the fleet: a table each for classes, groups and tenants, once there are any.

import { el } from "./dom.js";
import { compact, count, duration, percent } from "./format.js";
import { actionButton, badge, facts, isolated, metered, quiet, table } from "./widgets.js";

/** @import { ClassShare, GroupShare, Overview, Share } from "../api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Column } from "./widgets.js" */

const firstTenants = 8;

/** @param {Share} s */
const hitRate = ({ hit_rate: { reported, predicted } }) => (reported === null && predicted !== null ? `~${percent(predicted)}` : percent(reported));

/** @param {Share} s */
const trouble = (s) => el("span", { class: "summary" },
  s.failed > 0 && badge("bad", `${count(s.failed)} failed`),
  s.limited > 0 && badge("warn", `${count(s.limited)} over limit`),
  s.failed + s.limited === 0 && "–");

/**
 * @template {Share} S
 * @param {object} kind
 * @param {string} kind.title
 * @param {string} kind.noun
 * @param {S[]} kind.shares
 * @param {Column<S>} kind.own The column that the other tables lack.
 * @param {number} [kind.limit]
 * @param {Set<string>} open
 * @param {Child[]} footer
 */
function card({ title, noun, shares, own, limit }, open, ...footer) {
  const all = shares.reduce((sum, s) => sum + s.requests, 0);
  /** @param {S} s */
  const name = (s) => (s.name ? isolated(s.name) : el("i", {}, `no ${noun.toLowerCase()}`));
  /** @type {Column<S>[]} */
  const columns = [
    { title: noun, class: "name", cell: name },
    { title: "Requests", class: "bar load", cell: (s) => metered(count(s.requests), s.requests / all, "second") },
    own,
    { title: "Prompt tokens", class: "number from-wide", cell: (s) => compact(s.prompt_tokens) },
    { title: "Output tokens", class: "number from-wide", cell: (s) => compact(s.output_tokens) },
    { title: "Hit rate", class: "number from-medium", cell: hitRate },
    { title: "First token, p95", class: "number", cell: (s) => duration(s.ttft_secs?.p95) },
    { title: "Not served", class: "state from-medium", cell: trouble },
  ];
  /** @param {S} s */
  const details = (s) => [facts([
    [noun, name(s)],
    ["Requests", `${count(s.requests)}, ${percent(all ? s.requests / all : null)} of all`],
    [own.title, own.cell(s)],
    ["Not served", trouble(s)],
    ["Tokens", `${count(s.prompt_tokens)} prompt, ${count(s.output_tokens)} output`],
    ["Hit rate", hitRate(s)],
    ["First token", s.ttft_secs && `${duration(s.ttft_secs.p50)} p50, ${duration(s.ttft_secs.p95)} p95, ${duration(s.ttft_secs.p99)} p99`],
  ])];
  return el("section", { id: title.toLowerCase(), class: "card", "data-key": title, "aria-label": title },
    el("div", { class: "heading" }, el("h2", {}, title), el("span", { class: "quiet" }, "last 5 min")),
    table(title, columns, shares.slice(0, limit), { action: "share", key: (s) => `${noun} ${s.name}`, open, details }),
    footer.some(Boolean) && el("div", { class: "heading footer" }, ...footer));
}

/** @type {Column<ClassShare>} */
const waiting = { title: "Waiting now", class: "number from-medium", cell: (c) => count(c.waiting) };

/** @type {Column<GroupShare>} */
const healthy = { title: "Healthy workers", class: "number from-medium", cell: (g) => `${count(g.healthy)} of ${count(g.workers)}` };

/** @param {Share[]} tenants @returns {Column<Share>} */
function tokenShare(tenants) {
  /** @param {Share} t */
  const tokens = (t) => t.prompt_tokens + t.output_tokens;
  const all = tenants.reduce((sum, t) => sum + tokens(t), 0);
  return { title: "Share of tokens", class: "number from-medium", cell: (t) => percent(all ? tokens(t) / all : null) };
}

/** @param {Overview} overview @param {{allTenants: boolean, open: Set<string>}} view */
export function sharesView({ classes, groups, tenants }, { allTenants, open }) {
  const hasBulk = classes.some((c) => c.name === "bulk");
  const many = tenants.length > firstTenants;
  const notes = [
    many && !allTenants && `The busiest ${firstTenants} of ${count(tenants.length)} are shown.`,
    tenants.some((t) => t.name === "other") && "“other” sums the tenants that are not counted apart.",
    hasBulk && "First tokens leave out bulk.",
  ].filter(Boolean).join(" ");
  return [
    classes.some((c) => c.name !== "default") && card({ title: "Classes", noun: "Class", shares: classes, own: waiting }, open),
    groups.length > 0 && card({ title: "Groups", noun: "Group", shares: groups, own: healthy }, open, hasBulk && quiet("First tokens leave out bulk.")),
    tenants.some((t) => t.name) && card(
      { title: "Tenants", noun: "Tenant", shares: tenants, own: tokenShare(tenants), limit: allTenants ? Infinity : firstTenants }, open,
      (notes || many) && quiet(notes), many && actionButton("all-tenants", allTenants ? "Show fewer" : "Show more")),
  ];
}
