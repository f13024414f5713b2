// Sends a form to the route in its `data-api`, and then does what its other `data-` attributes ask for.

import { beneathBase, call, here, messageOf, Refusal } from "./api.js";
import { all } from "./dom.js";
import { labelOf, showError } from "./errors.js";
import { changes, hasChanges, inputsOf, noteSent, reset } from "./fields.js";
import { ask, reveal, tell, tellReceipt } from "./notices.js";
import { refresh, switchTeam } from "./page.js";

/** How often an edit is sent again because the link has changed in other ways. */
const REBASES = 3;

const DOUBLE_CLICK_MS = 500;

/** @type {MouseEvent | undefined} */
let lastClick;

/** For each form, the last request that has had no answer. The same again keeps its key, and so is done once. */
const unanswered = /** @type {WeakMap<HTMLFormElement, { json: string, key: string }>} */ (new WeakMap());

/** The second click of a double click may land on whatever has moved under it. @param {MouseEvent} click */
export function ignoreSecondClick(click) {
  const { target, detail, timeStamp, clientX, clientY } = click;
  const buttons = "[data-api] button:not([type=button]), [data-bulk], dialog button";
  if (!(target instanceof Element && target.closest(buttons)) || detail === 0) return;
  // Not every browser counts on when the button is another.
  const hasMovedUnder =
    lastClick &&
    lastClick.target !== target &&
    timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MS &&
    Math.hypot(clientX - lastClick.clientX, clientY - lastClick.clientY) < 5;
  lastClick = click;
  if (detail === 1 && !hasMovedUnder) return;
  click.preventDefault();
  click.stopPropagation();
}

/** Returns whether it has been done. @param {HTMLFormElement} form @returns {Promise<boolean>} */
export async function submit(form) {
  const { confirm = replacing(form), ask: field, savesFirst } = form.dataset;
  if (form.ariaBusy) return false;
  form.ariaBusy = "true";
  try {
    const verb = all("button", form).at(-1)?.textContent ?? "Yes";
    const answer = confirm ? await ask(confirm, verb, field) : "";
    if (answer === null || !(await saveFirst(savesFirst, verb))) return false;
    showError(form, "");
    const settle = noteSent(form);
    const reply = await request(form, { ...changes(form), ...(field ? { [field]: answer } : {}) });
    await conclude(form, reply, settle);
    return true;
  } catch (error) {
    showError(form, messageOf(error));
    // It may have been done all the same.
    if (!(error instanceof Refusal) && unanswered.has(form)) refresh();
    return false;
  } finally {
    form.ariaBusy = null;
  }
}

/** The question for a form whose name is among those that its `data-replaces` selects. @param {HTMLFormElement} form */
function replacing(form) {
  const name = inputsOf(form)[0]?.value.trim();
  const isTaken = form.dataset.replaces && all(form.dataset.replaces).some((known) => known.textContent === name);
  return isTaken ? `“${name}” exists already. Replace it?` : "";
}

/** A link must not come back with a target that someone has just typed over. @param {string | undefined} selector @param {string} verb */
async function saveFirst(selector, verb) {
  const [editor] = /** @type {HTMLFormElement[]} */ (selector ? all(selector) : []);
  if (!editor || !hasChanges(editor)) return true;
  const answer = await ask(
    "You have changes that are not saved. They will be saved first.",
    `Save and ${verb.toLowerCase()}`,
  );
  return answer !== null && submit(editor);
}

/** @param {HTMLFormElement} form @param {object} body */
async function request(form, body) {
  const [api, json] = [form.dataset.api ?? "", JSON.stringify(body)];
  const earlier = unanswered.get(form);
  const key = earlier?.json === json ? earlier.key : crypto.getRandomValues(new BigUint64Array(2)).join("-");
  for (let attempt = 0; ; attempt++) {
    refuseConflicts(form);
    const { version } = form.dataset;
    unanswered.set(form, { json, key });
    try {
      const headers = { "Idempotency-Key": key, ...(version ? { "If-Match": version } : {}) };
      const reply = await call(api, api.startsWith("DELETE") ? null : body, headers);
      unanswered.delete(form);
      return reply;
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 412)) throw error;
      if (attempt === REBASES || !(await refresh())) throw new Refusal(412, "The link keeps changing. Try again.");
    }
  }
}

/** Once, for the fields that both someone else and this form have changed. @param {HTMLFormElement} form */
function refuseConflicts(form) {
  const fields = all("[data-conflict]", form);
  for (const field of fields) delete field.dataset.conflict;
  if (fields.length === 0 || !form.dataset.api?.startsWith("PATCH")) return;
  const theirs = (/** @type {HTMLElement} */ field) => {
    const value = field.matches("input:not([type=checkbox])") && field.getAttribute("value");
    return value ? `${labelOf(field)} is now “${value}”` : labelOf(field);
  };
  const what = form.dataset.version ? "this link" : "this";
  throw new Refusal(
    412,
    `Someone else has changed ${what}: ${fields.map(theirs).join(", ")}. Save again to put yours in its place.`,
  );
}

/** @param {HTMLFormElement} form @param {import("./api.js").Reply} reply @param {ReturnType<typeof noteSent>} settle */
async function conclude(form, { body, receipt }, settle) {
  const { api = "", done, doneUnseen, failed, next, focus, open, go, reveal: secret, revealAs, reload } = form.dataset;
  const filled = (/** @type {string} */ text, encode = (/** @type {string} */ value) => value) =>
    text.replace(/\{(\w+)\}/g, (_, name) => encode(body[name]));
  if (body[go ?? "go_to"]) return location.assign(beneathBase(body[go ?? "go_to"]));
  if (reload !== undefined)
    return /^\/(sign-in|oidc|join)/.test(here()) ? location.replace(beneathBase("/")) : location.reload();
  if (secret) reveal(revealAs ?? secret, body[secret]);
  if (api.startsWith("POST")) clear(form, settle());
  for (const filters of next ? all("[data-filter]") : []) for (const input of inputsOf(filters)) input.value = "";
  const saved = settle();
  const states = saved.map((input) => input.value);
  if (form.id === "editor") switchTeam(body.owner);
  const isShown = await refresh(next && filled(next, encodeURIComponent));
  for (const field of all("[data-conflict]", form)) delete field.dataset.conflict;
  if (isShown) reset(saved.filter((input, place) => input.value === states[place]));
  form.dispatchEvent(new Event("reset", { bubbles: true }));
  if (failed && body.error) tell(filled(failed), true);
  else if (done) tellReceipt(filled(done), receipt);
  if (doneUnseen && !isShown) tell(filled(doneUnseen), true);
  if (focus && isShown && !hasChanges(form)) all(focus)[0]?.focus();
  if (open)
    for (const fold of all("[data-region] > details"))
      fold.toggleAttribute("open", fold.id === filled(open) || hasChanges(fold));
}

/** @param {HTMLFormElement} form @param {import("./fields.js").Input[]} sent */
function clear(form, sent) {
  reset(sent);
  for (const row of all("[data-rows]:not([data-changed]) [data-row]", form)) row.remove();
  for (const fold of all("details", form)) if (!hasChanges(fold)) fold.removeAttribute("open");
}
