// What the page says about its link to the router, and about the router as a whole.

import { el } from "./dom.js";
import { needsKey } from "./feed.js";
import { clock, plural, roughly } from "./format.js";
import { badge } from "./widgets.js";

/** @import { Feed } from "./feed.js" */
/** @import { Tone } from "./widgets.js" */

/** @param {Feed} feed @param {boolean} selecting Whether a section stands still for the sake of selected text. */
export function linkView({ overview, failure, paused }, selecting) {
  if (needsKey(failure)) return [badge("idle", "Locked")];
  if (failure) return [badge("bad", "Not connected")];
  if (!overview) return ["Loading…"];
  const { replicas, queued, time, uptime_secs: uptime } = overview;
  const notes = [
    `up ${roughly(uptime)}`,
    replicas?.connected && `this replica's traffic, ${plural(replicas.peers, "peer")}`,
    queued > 0 && `${plural(queued, "request")} waiting for admission`,
  ];
  const state = paused ? badge("idle", `Paused at ${clock(time)}`) : selecting ? badge("idle", "Held where text is selected") : badge("good", "Live");
  return [state, el("span", { class: "quiet" }, notes.filter(Boolean).join(" · "))];
}

/** @param {Tone} tone @param {string} title @param {string} text */
const notice = (tone, title, text) => el("p", { class: `notice ${tone}` }, badge(tone, title), " ", text);

/** These are read aloud when they change, so they hold no figure that moves. @param {Feed} feed */
export function noticesView({ overview, verdict, failure, paused }) {
  if (needsKey(failure)) return [];
  if (failure) {
    const shown = overview ? ` What is shown is from ${clock(overview.time)}.` : "";
    return [notice("bad", "Cannot reach the router.", `${failure.message}${shown}${paused ? "" : " The page keeps trying."}`)];
  }
  if (!overview) return [];
  const { workers, replicas, token_exact: tokenExact } = overview;
  const serving = workers.some((worker) => worker.status === "healthy");
  return [
    verdict?.data?.level === "trouble" && el("p", { class: "unseen" }, "The fleet is in trouble. The verdict follows."),
    replicas?.connected === false && notice("warn", "The link to NATS is down.", "This replica routes on its own until it is back."),
    serving && !tokenExact && notice("warn", "A model has no tokenizer.", "Its prompts are matched as text, and counts of tokens are estimates. --tokenizer-path names one."),
  ];
}
