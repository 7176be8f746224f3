// Asks the router for its state every two seconds, while someone is looking.

import { faultOfKey, get, hasKey, setKey } from "./client.js";

/** @import { Diagnosis, Experiments, Overview, Requests, Verdict } from "../api.js" */
/** @import { Failure, Reply } from "./client.js" */

const intervalMs = 2000;
const recentRequests = 40;

/** The version of each route's JSON that this page reads. */
const version = 1;

/** @param {Failure | null} failure */
export const needsKey = (failure) => failure?.status === 401 || failure?.status === 403;

/** @param {Reply<unknown> | null} reply */
export const diagnosisIsOff = (reply) => reply?.failure?.code === "diagnosis_disabled";

export class Feed {
  windowSecs = 300;
  paused = false;

  /** Why the last overview did not come. The data is then older. @type {Failure | null} */
  failure = null;
  /** Why the last key did not work. */
  refusal = "";
  /** @type {Overview | null} */
  overview = null;
  /** @type {Reply<Diagnosis> | null} */
  diagnosis = null;
  /** @type {Reply<Verdict> | null} */
  verdict = null;
  /** @type {Reply<Requests> | null} */
  requests = null;
  /** @type {Reply<Experiments> | null} */
  experiments = null;

  #onChange;
  #timer = 0;
  // Replies to an earlier round are dropped: they may be for another key or window.
  #round = 0;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    document.addEventListener("visibilitychange", () => this.#schedule(0));
  }

  /** @param {boolean} paused */
  setPaused(paused) {
    this.paused = paused;
    this.#schedule(0);
    this.#onChange();
  }

  /** Tries a key, unless it cannot be one. @param {string} key */
  unlock(key) {
    this.refusal = faultOfKey(key);
    if (!this.refusal) {
      setKey(key);
      this.refresh();
    }
    this.#onChange();
  }

  /** Drops the data, and whatever is on its way. */
  clear() {
    this.#round++;
    this.overview = this.verdict = this.diagnosis = this.requests = this.experiments = null;
  }

  /** Asks now, even if paused. */
  async refresh() {
    clearTimeout(this.#timer);
    const round = ++this.#round;
    /** @type {Reply<Overview>} */
    const { data, failure } = await getVersioned(`overview?window_secs=${this.windowSecs}`);
    if (round !== this.#round) return;
    const sameProcess = !!data && !!this.overview && !this.failure && data.uptime_secs >= this.overview.uptime_secs;
    this.failure = failure ?? null;
    this.refusal = failure?.status === 403 ? failure.message : failure?.status === 401 && hasKey() ? "The router does not know that key." : "";
    if (needsKey(this.failure)) {
      setKey("");
      this.clear();
    }
    if (data) {
      this.overview = data;
      if (!this.diagnosis) this.#onChange();
      /** @type {Reply<any> | false | null} */
      const off = sameProcess && diagnosisIsOff(this.diagnosis) && this.diagnosis;
      const replies = await Promise.all([
        off || getVersioned("diagnosis"), off || getVersioned(`requests?limit=${recentRequests}`), getVersioned("experiments"),
      ]);
      // A diagnosis has the verdict in it.
      const verdict = replies[0].data ? { data: replies[0].data.verdict } : await get("verdict");
      if (round !== this.#round) return;
      [this.diagnosis, this.requests, this.experiments, this.verdict] = [...replies, verdict];
    }
    this.#schedule(intervalMs);
    this.#onChange();
  }

  /** @param {number} delayMs */
  #schedule(delayMs) {
    clearTimeout(this.#timer);
    if (!this.paused && !document.hidden && !needsKey(this.failure)) this.#timer = setTimeout(() => this.refresh(), delayMs);
  }
}

/** A tab can outlive an upgrade of the router. @param {string} path @returns {ReturnType<typeof get>} */
async function getVersioned(path) {
  const reply = await get(path);
  if (reply.failure || reply.data.version === version) return reply;
  return { failure: { status: 200, code: "", message: "The reply is of another version than this page. Reload the page." } };
}
