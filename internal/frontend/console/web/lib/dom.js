// All of the page is built here, from text nodes. No string is ever parsed as markup.

const svgTags = new Set(["svg", "path"]);
const handlers = new WeakMap();
// Controls, and characters that hide or reorder text. The joiners stay: scripts and emoji need them.
const unseen = /(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

function spell(character) {
  const code = character.codePointAt(0);
  return code < 0x100 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u{${code.toString(16)}}`;
}

/** Spells out what would otherwise let a text pass for another. */
export const visible = (text) => text.replaceAll("\r\n", "\n").replace(unseen, spell);

function toNodes(children) {
  return children
    .flat(Number.POSITIVE_INFINITY)
    .filter((child) => child !== null && child !== undefined && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(visible(String(child)))));
}

/** Makes an element from "tag.class.class", optional attributes, and children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length > 0) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element[name] = value;
      handlers.set(element, [...(handlers.get(element) ?? []), name]);
    } else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : visible(String(value)));
  }
  for (const node of toNodes(children)) element.append(node);
  return element;
}

const keyOf = (node) => node.dataset?.key;

/** Gives parent these children, keeping the nodes that it can, and with them the focus and the selection. */
export function update(parent, ...children) {
  reconcile(parent, toNodes(children));
}

function reconcile(parent, wanted) {
  const keyed = new Map();
  const plain = [];
  for (const node of parent.childNodes) {
    if (keyOf(node) === undefined) plain.push(node);
    else keyed.set(keyOf(node), node);
  }
  const nodes = wanted.map((next) => {
    const old = keyOf(next) === undefined ? plain.shift() : keyed.get(keyOf(next));
    keyed.delete(keyOf(next));
    return old?.nodeName === next.nodeName ? morph(old, next) : next;
  });
  arrange(parent, nodes);
}

/** Makes these very nodes the children of parent, moving none that is in its place. */
export function arrange(parent, nodes) {
  const staying = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function morph(old, next) {
  if (old instanceof Text) {
    if (old.data !== next.data) old.data = next.data;
    return old;
  }
  for (const { name } of [...old.attributes]) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The policy forbids setting a style as an attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of [...(handlers.get(old) ?? []), ...(handlers.get(next) ?? [])]) old[name] = next[name];
  handlers.set(old, handlers.get(next));
  reconcile(old, [...next.childNodes]);
  return old;
}
