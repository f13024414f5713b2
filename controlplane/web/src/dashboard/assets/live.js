// Shows clicks as they happen, and keeps the figures above them current.

import { countryName, make } from "./dom.js";
import { refreshQuietly } from "./page.js";

/** @typedef {{ code: string, domain: string, time: string, bot: boolean, country: string, referrer: string, browser: string, weight: number }} Click */

const SHOWN_CLICKS = 12;
const REFRESH_MS = 2000;

/** @param {HTMLElement} section */
export function follow(section) {
  const { code, domain } = section.dataset;
  const list = section.querySelector("ol");
  /** @type {EventSource | undefined} */
  let source;
  let isStale = false;

  /** @param {MessageEvent<string>} event */
  function show(event) {
    /** @type {Click} */
    const click = JSON.parse(event.data);
    if (code && (click.code !== code || click.domain !== domain)) return;
    const from = [click.bot ? "A bot" : click.browser, countryName(click.country), click.referrer].filter(
      (part) => part !== "unknown",
    );
    const time = make("time", {}, new Date(click.time).toLocaleTimeString("en-GB"));
    const weight = click.weight > 1 ? ` ×${click.weight}` : "";
    list?.prepend(make("li", {}, time, make("b", {}, `/${click.code}${weight}`), make("span", {}, from.join(" · "))));
    list?.children[SHOWN_CLICKS]?.remove();
    isStale = true;
  }

  // A browser has only six connections for all its tabs.
  function listenIfVisible() {
    source?.close();
    section.classList.remove("on");
    if (document.hidden) return;
    source = new EventSource("/v1/stats/live");
    source.addEventListener("click", show);
    source.onopen = source.onerror = (event) => section.classList.toggle("on", event.type === "open");
  }

  document.addEventListener("visibilitychange", listenIfVisible);
  listenIfVisible();
  setInterval(() => {
    if (isStale) refreshQuietly();
    isStale = false;
  }, REFRESH_MS);
}
