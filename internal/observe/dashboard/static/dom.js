// Builds elements, and brings the page up to date without replacing them.
// A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

/** @param {Element} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (child) element.append(child);
  }
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function el(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {HTMLElement} T
 * @param {string} id @param {new () => T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/** @param {Element} element */
export function holdsSelection(element) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(element, true);
}

/**
 * Gives parent these children. Nodes that it already has are changed in place, so that they keep
 * their focus and scroll position. They are matched by data-key, else by tag and order.
 * @param {Element} parent @param {Child[]} children
 */
export function update(parent, children) {
  const existing = new Map(identify([...parent.childNodes]));
  const wanted = children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));
  const nodes = identify(wanted).map(([identity, fresh]) => {
    const old = existing.get(identity);
    existing.delete(identity);
    return old ? copyInto(old, fresh) : fresh;
  });
  for (const old of existing.values()) parent.removeChild(old);

  let next = parent.firstChild;
  for (const node of nodes) {
    // A node that is moved loses the focus, so the others move around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node[]} nodes @returns {[string, Node][]} */
function identify(nodes) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  return nodes.map((node) => {
    const name = `${node.nodeName} ${(node instanceof Element && node.getAttribute("data-key")) || ""}`;
    const count = (counts.get(name) ?? 0) + 1;
    counts.set(name, count);
    return [`${count} ${name}`, node];
  });
}

/** @param {Node} old @param {Node} fresh */
function copyInto(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...fresh.childNodes]);
  return old;
}
