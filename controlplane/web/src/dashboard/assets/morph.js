// Makes a part of the page like its fresh copy, in place. What someone has typed, opened or focused stays.

import { isChanged, savedState, setState, state } from "./fields.js";

/** The attributes that scripts and people set, which the server knows nothing of. */
const OWN = ["open", "aria-busy", "aria-invalid", "data-conflict", "data-attempt", "data-connected"];

/** Two nodes with the same key stand for the same thing. @param {Node} node */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const names = ["id", "data-key", "data-api", "data-link", "name", "type", "role"];
  const within = node.matches("label") ? "[name]" : node.matches("tr") ? "[data-api]" : "";
  const own = (within && node.querySelector(within)) || node;
  return [node.nodeName, ...names.map((name) => own.getAttribute(name))].join();
}

/** @param {Node} node @param {Node} fresh */
export function morph(node, fresh) {
  if (!(node instanceof Element && fresh instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
  } else if (node.matches("[data-rows]")) {
    morphRows(node, fresh);
  } else if (node.matches("[type=file]")) {
    // It holds what someone has chosen, which no script can put back.
  } else if (
    node instanceof HTMLInputElement ||
    node instanceof HTMLSelectElement ||
    node instanceof HTMLTextAreaElement
  ) {
    const [typed, saved] = [isChanged(node) ? state(node) : null, savedState(node)];
    copy(node, fresh);
    setState(node, typed ?? savedState(node));
    if (isChanged(node) && saved !== savedState(node)) node.dataset.conflict = "";
  } else if (!node.matches("[data-keep], form[data-api] [role=alert]")) {
    copy(node, fresh);
  }
}

/** Rows that are being edited stay as they are. @param {Element} set @param {Element} fresh */
function morphRows(set, fresh) {
  const saved = fresh.getAttribute("data-saved") ?? "";
  if (set.getAttribute("data-saved") === saved) return;
  set.setAttribute("data-saved", saved);
  if (set.hasAttribute("data-changed")) return set.setAttribute("data-conflict", "");
  const inputs = () => [...set.querySelectorAll("input")];
  const focused = inputs().findIndex((input) => input.matches(":focus"));
  set.replaceChildren(...fresh.childNodes);
  inputs()[focused]?.focus();
}

/** @param {Element} node @param {Element} fresh */
function copy(node, fresh) {
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN.includes(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  for (const child of node.childNodes) unused.set(keyOf(child), [...(unused.get(keyOf(child)) ?? []), child]);
  const pairs = [...fresh.childNodes].map((wanted) => ({ wanted, kept: unused.get(keyOf(wanted))?.shift() }));
  for (const child of [...unused.values()].flat()) child.remove();
  let next = node.firstChild;
  for (const { wanted, kept } of pairs) {
    if (kept) morph(kept, wanted);
    if (kept && kept === next) next = next.nextSibling;
    else node.insertBefore(kept ?? wanted, next);
  }
}
