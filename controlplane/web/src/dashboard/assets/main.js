// Gives the pages' `data-` attributes their behaviour.

import { beneathBase, here } from "./api.js";
import { act, select, selectMatching, showSelection } from "./bulk.js";
import { all, on } from "./dom.js";
import { unfold } from "./errors.js";
import { changeRows, hasChanges, inputsOf, spelledTag } from "./fields.js";
import { ignoreSecondClick, submit } from "./forms.js";
import { attach } from "./importer.js";
import { follow } from "./live.js";
import { chooseLogo } from "./logo.js";
import { copy } from "./notices.js";
import { decorate, filter, refresh, refreshQuietly, remember, switchTeam } from "./page.js";
import { restyle } from "./qr.js";
import { buildCampaigns } from "./utm.js";

const TYPING_PAUSE_MS = 200;
const POLL_MS = 3000;

/** @type {Record<string, string>} */
const SHORTCUTS = { "/": "#search", n: "#paste" };

let typing = 0;

/** @param {HTMLFormElement} form @param {Event} event */
function filterSoon(form, event) {
  event.preventDefault();
  clearTimeout(typing);
  typing = setTimeout(() => filter(form), TYPING_PAUSE_MS);
}

on("submit", "[data-api]", (/** @type {HTMLFormElement} */ form, event) => {
  event.preventDefault();
  submit(form);
});
document.addEventListener("click", ignoreSecondClick, true);
document.addEventListener("invalid", (event) => event.target instanceof Element && unfold(event.target), true);
addEventListener("beforeunload", (event) => {
  const isUnsaved = all('[data-api^="PATCH"], .maker').some(hasChanges);
  if (isUnsaved || all("[data-importer][inert]").length > 0) event.preventDefault();
});
on("click", "a[data-tab]", (/** @type {HTMLAnchorElement} */ tab, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  refresh(tab.href);
});
on("change", "[data-switch-team]", (/** @type {HTMLSelectElement} */ chooser) => {
  switchTeam(chooser.value);
  location.assign(here() === "/link" ? beneathBase("/") : location.pathname);
});
document.addEventListener("refreshed", showSelection);
on("input", "[data-filter]", filterSoon);
on("submit", "[data-filter]", filterSoon);
on("input", "[data-rows]", (set) => set.setAttribute("data-changed", ""));
on("click", "[data-row-action]", changeRows);
on("click", "[data-copy]", copy);
on("click", "[data-bulk]", act);
on("click", "[data-select-matching]", selectMatching);
on("submit", "[data-export]", (form) => {
  for (const input of inputsOf(form)) if (input.dataset.kind === "tag") input.value = spelledTag(input.value.trim());
});
on("change", "[data-logo]", chooseLogo);
on("change", "[data-qr-style]", restyle);
on("submit", "[data-qr-style]", (_, event) => event.preventDefault());
on("change", "[data-link], [data-select-all]", select);
on("click", "[data-switch-theme]", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  remember("theme", dataset.theme);
});
on("keydown", "body", (_, event) => {
  const isTyping = document.activeElement?.matches("input:not([type=checkbox]), textarea, select");
  const selector = isTyping || event.ctrlKey || event.metaKey || event.altKey ? undefined : SHORTCUTS[event.key];
  for (const input of selector ? all(selector) : []) {
    event.preventDefault();
    input.focus();
  }
});

// What was shown may be out of date when someone comes back through the history.
addEventListener("pageshow", (event) => event.persisted && all("#results[data-region]").length > 0 && refreshQuietly());

decorate();
follow();
buildCampaigns();
/** @type {HTMLFormElement[]} */ (all("[data-importer]")).forEach(attach);
for (const here of all(".side [aria-current]")) here.parentElement?.scrollTo(here.offsetLeft - 100, 0);
if (all("[data-poll]").length > 0) setInterval(() => refreshQuietly(2 * POLL_MS), POLL_MS);
if (remember("zone", Intl.DateTimeFormat().resolvedOptions().timeZone) && all("[data-region]").length > 0) refresh();
