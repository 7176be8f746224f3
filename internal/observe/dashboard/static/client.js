// Calls the router's data routes, and keeps the key for as long as the tab lives.

const timeoutMs = 8000;
const maxKeyLength = 4096;

// Routers behind one proxy share an origin, and must not get each other's keys.
const storedAs = `warmpath key ${location.pathname}`;

let key = "";
try {
  key = sessionStorage.getItem(storedAs) ?? "";
} catch {
  // Storage is switched off, so the key lasts until the page is reloaded.
}

export const hasKey = () => key !== "";

/** Says why no request could carry this key, if none could. @param {string} value */
export function faultOfKey(value) {
  if (/\p{Cc}/u.test(value)) return "That has a control character, which no key has. Copy the key again, or type it.";
  return value.length > maxKeyLength ? `That is longer than ${maxKeyLength} characters. Enter only the key.` : "";
}

/** @param {string} value The empty string forgets the key. */
export function setKey(value) {
  key = value;
  try {
    if (value) sessionStorage.setItem(storedAs, value);
    else sessionStorage.removeItem(storedAs);
  } catch {
    // As above.
  }
}

/**
 * @typedef {object} Failure
 * @property {number} status Zero if no reply came.
 * @property {string} code
 * @property {string} message
 */

/**
 * @template Data
 * @typedef {{data: Data, failure?: undefined} | {data?: undefined, failure: Failure}} Reply
 */

/**
 * @param {string} path Relative to the page.
 * @returns {Promise<Reply<any>>}
 */
export async function get(path) {
  let response;
  try {
    // A header's value is bytes, one to a character.
    const headers = new Headers(key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {});
    response = await fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(timeoutMs) });
  } catch (error) {
    const late = error instanceof DOMException && error.name === "TimeoutError";
    return { failure: { status: 0, code: "", message: late ? `No reply came in ${timeoutMs / 1000} s.` : "The connection failed." } };
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return { data: body };
  const message = body?.error?.message ?? (response.ok ? "The reply was not JSON." : `The reply had status ${response.status}.`);
  return { failure: { status: response.status, code: String(body?.error?.code ?? ""), message: String(message) } };
}
