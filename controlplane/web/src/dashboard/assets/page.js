// Fetches the page again, and brings its regions up to date.

import { beneathBase, PATIENCE_MS, teamHeader } from "./api.js";
import { all, countryName, make } from "./dom.js";
import { morph } from "./morph.js";

/** The refresh that was begun last. It answers for the earlier ones, too. */
let latest = Promise.resolve(true);

/** Where the page is, or is on its way to. */
let wanted = "";

/** @param {ParentNode} within */
export function decorate(within = document) {
  for (const element of all("[data-country]", within))
    element.textContent = countryName(element.dataset.country ?? "") + (element.dataset.after ?? "");
}

/**
 * False if that has failed, which the page then says.
 * @param {string} address It takes the place of the present one.
 * @returns {Promise<boolean>}
 */
export function refresh(address = wanted || location.href, patienceMs = PATIENCE_MS) {
  address = beneathBase(address);
  wanted = address;
  /** @type {Promise<boolean>} */
  const turn = fetchPage(address, patienceMs).then((fresh) => {
    if (turn !== latest) return latest;
    wanted = "";
    history.replaceState(null, "", address);
    return typeof fresh === "string" ? showFailure(fresh) : show(fresh);
  });
  latest = turn;
  return turn;
}

/** Gives the page, or why there is none. @param {string} address @param {number} patienceMs */
async function fetchPage(address, patienceMs) {
  try {
    const reply = await fetch(address, { headers: teamHeader(), signal: AbortSignal.timeout(patienceMs) });
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    const failure = fresh.getElementById("failure")?.textContent;
    if (fresh.getElementById("sign-in"))
      return failure ?? "Your session has ended. Sign in again in another tab, or load this one again.";
    return reply.ok ? fresh : (failure ?? "The server cannot be reached.");
  } catch {
    return "The server cannot be reached.";
  }
}

/** @param {Document} fresh */
function show(fresh) {
  decorate(fresh);
  document.getElementById("outdated")?.remove();
  const focused = document.activeElement;
  for (const region of all("[data-region]").filter((one) => !one.parentElement?.closest("[data-region]"))) {
    const replacement = fresh.getElementById(region.id);
    if (replacement) morph(region, replacement);
  }
  if (focused && !focused.isConnected) all("main")[0]?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("refreshed"));
  return true;
}

/** What would now be a false claim goes, and the rest is marked as old. @param {string} cause */
function showFailure(cause) {
  for (const region of all("[data-perishable]")) region.replaceChildren();
  document.getElementById("outdated")?.remove();
  const again = make("button", { onclick: () => refresh() }, "Try again");
  const words = make("span", {}, `This page could not be brought up to date. ${cause}`);
  all("main")[0]?.prepend(make("p", { id: "outdated", className: "alert between", role: "alert" }, words, again));
  return false;
}

/** Refreshes unless that would get in someone's way, and returns whether it does. */
export function refreshQuietly(patienceMs = PATIENCE_MS) {
  const isFree = !document.hidden && !wanted && all("dialog, [aria-busy]").length === 0;
  if (isFree) refresh(location.href, patienceMs);
  return isFree;
}

/** For the server to render with. False if it was so already. @param {string} name @param {string} value */
export function remember(name, value) {
  const pair = `carom-${name}=${value}`;
  const isNew = !document.cookie.split("; ").includes(pair);
  // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API needs HTTPS.
  document.cookie = `${pair}; path=/; max-age=31536000; samesite=lax`;
  return isNew;
}

/** Follows a link that has been passed to another of one's own teams. @param {string} owner */
export function switchTeam(owner) {
  const [chooser] = /** @type {HTMLSelectElement[]} */ (all("[data-switch-team]"));
  if (!chooser || ![...chooser.options].some((option) => option.value === owner)) return;
  chooser.value = owner;
  chooser.closest("[data-team]")?.setAttribute("data-team", encodeURIComponent(owner));
  remember("team", encodeURIComponent(owner));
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
