// Shows clicks as they happen, and keeps the figures above them current.

import { beneathBase } from "./api.js";
import { all, countryName, make } from "./dom.js";
import { refreshQuietly } from "./page.js";

/** @typedef {{ code: string, time: string, bot: boolean, country: string, referrer: string, browser: string, weight: number }} Click */

const SHOWN_CLICKS = 12;
const REFRESH_MS = 2000;

export function follow() {
  const list = () => all("[data-live] ol")[0];
  const showConnected = (/** @type {boolean} */ isOn) => all("[data-live]")[0]?.toggleAttribute("data-connected", isOn);
  /** @type {EventSource | undefined} */
  let source;
  let address = "";
  let isStale = false;

  /** @param {MessageEvent<string>} event */
  function show(event) {
    /** @type {Click} */
    const click = JSON.parse(event.data);
    const from = [click.bot ? "A bot" : click.browser, countryName(click.country), click.referrer].filter(
      (part) => part !== "unknown",
    );
    const time = make("time", {}, new Date(click.time).toLocaleTimeString("en-GB"));
    const weight = click.weight > 1 ? ` ×${click.weight}` : "";
    list()?.prepend(make("li", {}, time, make("b", {}, `/${click.code}${weight}`), make("span", {}, from.join(" · "))));
    list()?.children[SHOWN_CLICKS]?.remove();
    isStale = true;
  }

  // A browser has only six connections for all its tabs, and does not connect again after an error such as 502.
  function listenIfVisible() {
    const wanted = all("[data-stream]")[0]?.dataset.stream ?? "";
    if (!document.hidden && wanted === address && source && source.readyState !== EventSource.CLOSED) return;
    source?.close();
    showConnected(false);
    if (wanted !== address) list()?.replaceChildren();
    address = wanted;
    if (document.hidden || !address) return;
    source = new EventSource(beneathBase(address));
    source.addEventListener("click", show);
    source.onerror = () => showConnected(false);
    source.onopen = () => {
      showConnected(true);
      // Clicks may have come while nobody listened.
      refreshQuietly();
    };
  }

  document.addEventListener("visibilitychange", listenIfVisible);
  document.addEventListener(
    "refreshed",
    () => (all("[data-stream]")[0]?.dataset.stream ?? "") !== address && listenIfVisible(),
  );
  listenIfVisible();
  setInterval(() => {
    listenIfVisible();
    if (isStale) isStale = !refreshQuietly();
  }, REFRESH_MS);
}
