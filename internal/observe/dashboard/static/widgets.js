// The small parts that several sections share.

import { el, svg } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "idle"} Tone */

/** Each tone has a shape as well as a colour. @param {Tone} tone @param {string} text */
export const badge = (tone, text) => el("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} children */
export const empty = (...children) => el("p", { class: "empty" }, ...children);

/** @param {Child[]} children */
export const quiet = (...children) => el("p", { class: "quiet" }, ...children);

/** @param {string} text */
export const code = (text) => el("code", {}, text);

/** What to do. Its flags are set as code, which is not broken at a hyphen. @param {string} text */
export const advice = (text) => text && el("p", { class: "advice" }, ...text.split(/(--[a-z][\w-]*)/).map((piece, i) => (i % 2 ? code(piece) : piece)));

/** Text from a client or a worker, which must not turn the direction of what is around it. @param {string} text */
export const isolated = (text) => el("bdi", {}, text);

/** @param {number} share */
export const width = (share) => `${(100 * Math.min(1, Math.max(0, share || 0))).toFixed(2)}%`;

/** A bar to go beside a figure. @param {number} share @param {string} [ink] */
export function meter(share, ink = "") {
  return svg("svg", { class: `meter ${ink}`, "aria-hidden": "true" }, svg("rect", { width: width(share), height: "100%" }));
}

/** @param {string} text @param {number} share @param {string} [ink] */
export const metered = (text, share, ink) => el("span", { class: "metered" }, el("span", {}, text), meter(share, ink));

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return el("dl", { class: "facts" }, ...known.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
}

/** @param {string} action @param {string} text */
export const actionButton = (action, text) => el("button", { type: "button", "data-action": action, "data-key": action }, text);

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: Item) => Child} cell
 * @property {string} [class] "number" aligns it right; "from-medium" and "from-wide" drop it from narrower screens.
 * @property {boolean} [drawn] It only draws what another column says, so a narrow screen can do without it.
 */

/**
 * @template Item
 * @typedef {object} Opening
 * @property {string} action What a click on a row does.
 * @property {(item: Item) => string} key
 * @property {Set<string>} open
 * @property {(item: Item) => Child[]} details They repeat whatever a narrow screen drops.
 */

/**
 * A table whose first column names the row. With an opening, each row opens to show details.
 * Without one, the columns that a narrow screen drops become a line under the row.
 * @template Item
 * @param {string} label @param {Column<Item>[]} columns @param {Item[]} items @param {Opening<Item>} [opening]
 */
export function table(label, columns, items, opening) {
  const head = el("thead", {}, el("tr", {}, ...columns.map((column) => el("th", { scope: "col", class: column.class }, column.title))));
  /** @param {Item} item @param {(name: Child) => Child} wrap */
  const cells = (item, wrap) =>
    columns.map(({ cell, class: kind }, i) => (i ? el("td", { class: kind }, cell(item)) : el("th", { scope: "row", class: kind }, wrap(cell(item)))));
  // A cell that spanned dropped columns would bring them back.
  const colspan = columns.filter((column) => !isDropped(column)).length;
  if (!opening) {
    const dropped = columns.filter((column) => isDropped(column) && !column.drawn);
    /** @param {Item} item */
    const rest = (item) => dropped.map(({ title, cell }) => el("span", {}, `${title} `, el("strong", {}, cell(item))));
    return el("table", { "aria-label": label }, head, el("tbody", {}, ...items.flatMap((item) => [
      el("tr", {}, ...cells(item, (name) => name)),
      dropped.length > 0 && el("tr", { class: "dropped" }, el("td", { colspan }, el("div", {}, ...rest(item)))),
    ])));
  }
  const rows = items.map((item) => {
    const key = opening.key(item);
    const open = opening.open.has(key);
    return el("tbody", { "data-key": key, class: open && "open" },
      el("tr", { "data-action": opening.action, "data-value": key },
        ...cells(item, (name) => el("button", { type: "button", class: "opener", "aria-expanded": String(open) }, name))),
      open && el("tr", { class: "details" }, el("td", { colspan }, ...opening.details(item))));
  });
  return el("table", { "aria-label": label, class: "rows" }, head, ...rows);
}

// These are the widths in base.css.
export const screens = { "from-medium": matchMedia("(min-width: 640px)"), "from-wide": matchMedia("(min-width: 1100px)") };

/** @param {{class?: string}} column */
const isDropped = (column) => Object.entries(screens).some(([name, screen]) => !screen.matches && column.class?.includes(name));
