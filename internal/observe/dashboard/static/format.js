// Numbers and times as text. A figure that is not known is a dash, never a zero.

/** @typedef {number | null | undefined} Figure */

const unknown = "–";
const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const dayAndTime = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {Figure} value */
export const compact = (value) => (value == null ? unknown : short.format(value));

/** @param {Figure} share */
export const percent = (share) => (share == null ? unknown : `${(100 * share).toFixed(1)}%`);

/** A rate that is under one in ten seconds is given by the minute or the hour. @param {Figure} perSec */
export function rate(perSec) {
  if (perSec == null || perSec === 0 || perSec >= 1) return compact(perSec);
  if (perSec >= 0.1) return String(Number(perSec.toFixed(2)));
  return perSec >= 1 / 60 ? `${Number((60 * perSec).toFixed(1))}/min` : `${Number((3600 * perSec).toFixed(1))}/h`;
}

/** A share that is never rounded to none or all. @param {number} part @param {number} all */
export function portion(part, all) {
  if (!part) return "none";
  const share = part / all;
  return share < 0.001 ? "<0.1%" : share > 0.999 && part < all ? ">99.9%" : percent(share);
}

/** @param {Figure} secs */
export function duration(secs) {
  if (secs == null) return unknown;
  return Math.abs(secs) < 0.9995 ? `${Number((1000 * secs).toFixed(Math.abs(secs) < 0.01 ? 1 : 0))} ms` : `${Number(secs.toPrecision(3))} s`;
}

/** A setting, as it was given. @param {number} secs */
export const seconds = (secs) => `${Number(secs.toFixed(3))} s`;

/** A length of time, to the precision of speech. @param {number} secs */
export function roughly(secs) {
  if (secs < 90) return `${Math.round(secs)} s`;
  if (secs < 90 * 60) return `${Math.round(secs / 60)} min`;
  return secs < 48 * 3600 ? `${Math.round(secs / 3600)} h` : `${Math.round(secs / 86400)} days`;
}

/** @param {string | number} time */
export const clock = (time) => timeOfDay.format(new Date(time));

/** @param {string} time */
export const date = (time) => dayAndTime.format(new Date(time));

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} url */
export const host = (url) => url.replace(/^http:\/\//, "");

/** Makes a sentence of a reason. @param {string} text */
export const sentence = (text) => text.replace(/^[a-z](?![\w-]*[_/:])/, (first) => first.toUpperCase()).replace(/[^.]$/, "$&.");
