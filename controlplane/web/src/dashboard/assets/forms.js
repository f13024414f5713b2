// Sends a form to the route in its `data-api`, and then does what its other `data-` attributes ask for.

import { call, messageOf } from "./api.js";
import { all } from "./dom.js";
import { changes, clear } from "./fields.js";
import { ask, reveal, tell, tellReceipt } from "./notices.js";
import { refresh } from "./page.js";

/** @param {HTMLFormElement} form */
export async function submit(form) {
  const { api = "", confirm, ask: field, version } = form.dataset;
  if (form.ariaBusy) return;
  const answer = confirm ? await ask(confirm, all("button", form).at(-1)?.textContent ?? "Yes", field) : "";
  if (answer === null) return;
  form.ariaBusy = "true";
  showError(form, "");
  try {
    const body = { ...changes(form), ...(field ? { [field]: answer } : {}) };
    await conclude(form, await call(api, api.startsWith("DELETE") ? null : body, version));
  } catch (error) {
    showError(form, messageOf(error));
  } finally {
    form.ariaBusy = null;
  }
}

/** @param {HTMLFormElement} form @param {import("./api.js").Reply} reply */
async function conclude(form, { body, receipt }) {
  const { api = "", done, next, focus, reveal: secret, reload } = form.dataset;
  const filled = (/** @type {string} */ text) =>
    text.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(body[name]));
  if (body.go_to) return location.assign(body.go_to);
  if (reload !== undefined)
    return /^\/(sign-in|oidc)/.test(location.pathname) ? location.replace("/") : location.reload();
  if (api.startsWith("POST")) clear(form);
  for (const filters of /** @type {HTMLFormElement[]} */ (next ? all("[data-filter]") : [])) {
    for (const input of /** @type {HTMLInputElement[]} */ (all("[name]", filters))) input.value = "";
  }
  await refresh(next && filled(next));
  if (done) tellReceipt(filled(done), receipt);
  if (focus) all(focus)[0]?.focus();
  if (secret) reveal(secret, body[secret]);
}

/**
 * The API's errors begin with their field, which is then named by its label.
 * @param {HTMLFormElement} form
 * @param {string} message Empty for none.
 */
export function showError(form, message) {
  const [place] = all("[role=alert]", form);
  const [, name = "", cause] = /^(\w+): (.*)/s.exec(message) ?? [];
  const [input] = all(`[name="${name}"]`, form);
  const label = input?.ariaLabel ?? input?.closest("label")?.firstChild?.textContent;
  for (const other of all("[aria-invalid]", form)) other.ariaInvalid = null;
  if (input) {
    input.closest("details")?.setAttribute("open", "");
    input.ariaInvalid = "true";
    input.focus();
  }
  if (place) {
    place.textContent = label ? `${label}: ${cause}` : message;
    place.hidden = !message;
    if (message) place.scrollIntoView({ block: "nearest" });
  } else if (message) {
    tell(message, true);
  }
}
