// The router's verdict on its fleet, at the top of the page. The page adds no judgement of its own.

import { el } from "./dom.js";
import { count, host } from "./format.js";
import { advice, badge, isolated, quiet } from "./widgets.js";
import { lastError, nextTry } from "./workers.js";

/** @import { Overview, Trouble, Verdict, Worker } from "../api.js" */
/** @import { Tone } from "./widgets.js" */

/** @type {Record<Verdict["level"], Tone>} */
const tones = { trouble: "bad", improvable: "warn", unknown: "idle", fine: "good" };

// More would push the next trouble off a phone's screen.
const workersShown = 3;

/** @param {Verdict} verdict @param {Overview} overview */
export function verdictView({ level, title, summary, troubles }, overview) {
  if (!troubles.length) return [el("p", { class: `notice ${tones[level]}` }, badge(tones[level], title), " ", el("span", {}, summary))];
  const workers = new Map(overview.workers.map((w) => [w.url, w]));
  return troubles.map((trouble) => troubleView(trouble, trouble.workers.flatMap((url) => workers.get(url) ?? []), overview.time));
}

/** @param {Trouble} trouble @param {Worker[]} workers @param {string} now */
function troubleView({ kind, model, title, summary, advice: next }, workers, now) {
  const failing = workers.filter((w) => w.last_error);
  return el("div", { class: "notice bad trouble", "data-key": `${kind} ${model}` },
    el("div", {}, el("h2", {}, badge("bad", title)), el("p", {}, summary), advice(next)),
    failing.length > 0 && el("div", { class: "errors" },
      ...failing.slice(0, workersShown).map((w) =>
        el("p", { "data-key": w.url }, el("strong", {}, isolated(host(w.url))), el("span", {}, "Last error ", lastError(w, now)), el("span", {}, nextTry(w, now)))),
      failing.length > workersShown && quiet(`${count(failing.length - workersShown)} more are listed under Workers.`)));
}
