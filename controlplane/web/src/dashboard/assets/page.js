// Fetches the page again, and swaps in its regions.

import { all, countryName } from "./dom.js";

let latest = 0;

/** @param {ParentNode} within */
export function decorate(within = document) {
  for (const element of all("[data-country]", within))
    element.textContent = countryName(element.dataset.country ?? "") + (element.dataset.after ?? "");
}

/**
 * False if the server could not be reached.
 * @param {string} address It takes the place of the present one.
 */
export async function refresh(address = location.href) {
  const turn = ++latest;
  const text = await fetch(address).then(
    (reply) => reply.text(),
    () => null,
  );
  if (text === null || turn !== latest) return text !== null;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  decorate(fresh);
  history.replaceState(null, "", address);
  if (fresh.getElementById("sign-in") && !document.getElementById("sign-in")) location.reload();

  const focused = document.activeElement;
  const folds = all("[data-region] details[id]").map((fold) => ({ id: fold.id, isOpen: fold.hasAttribute("open") }));
  for (const region of all("[data-region]")) {
    const replacement = fresh.getElementById(region.id);
    if (replacement && !replacement.isEqualNode(region)) region.replaceWith(replacement);
  }
  for (const { id, isOpen } of folds) document.getElementById(id)?.toggleAttribute("open", isOpen);
  if (focused && !focused.isConnected)
    (document.getElementById(focused.id) ?? all("main")[0])?.focus({ preventScroll: true });
  return true;
}

/** Refreshes unless that would get in someone's way, and returns whether it does. */
export function refreshQuietly() {
  const isFree = !document.hidden && all("dialog, [aria-busy]").length === 0;
  if (isFree) refresh();
  return isFree;
}

/** @param {HTMLFormElement} form */
export function filter(form) {
  const address = new URL(location.href);
  for (const name of ["cursor", "made", "in"]) address.searchParams.delete(name);
  for (const [name, value] of new FormData(form)) {
    if (value) address.searchParams.set(name, String(value));
    else address.searchParams.delete(name);
  }
  return refresh(address.href);
}
