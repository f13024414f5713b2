// Turns a form's inputs into JSON, each as its `data-kind` says.

import { all } from "./dom.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Input */

const INPUTS = "input[name], select[name], textarea[name]";

/** @param {Input} input @returns {unknown} */
function read(input) {
  const { kind } = input.dataset;
  if (input instanceof HTMLInputElement && input.type === "checkbox") return kind === "remove" ? null : input.checked;
  if (input.value.trim() === "") return null;
  if (kind === "number") return Number(input.value);
  if (kind === "time") return new Date(input.value).toISOString();
  if (kind === "list") {
    const items = [...input.value.matchAll(/\s*"((?:[^"]|"")*)"|[^,]+/g)];
    return items.map(([plain, quoted]) => quoted?.replaceAll('""', '"') ?? plain.trim()).filter(Boolean);
  }
  try {
    return kind === "json" ? JSON.parse(input.value) : input.value;
  } catch (error) {
    throw new Error(`${input.name}: is not JSON (${error})`);
  }
}

/** @param {Input} input */
function isChanged(input) {
  if (input instanceof HTMLSelectElement) return !input.selectedOptions[0]?.defaultSelected;
  if (input instanceof HTMLInputElement && input.type === "checkbox") return input.checked !== input.defaultChecked;
  return input.value !== input.defaultValue;
}

/** A name like `if.country` stands within `if`. @param {HTMLElement} row */
function readRow(row) {
  /** @type {Record<string, any>} */
  const object = {};
  for (const input of /** @type {Input[]} */ (all(INPUTS, row))) {
    const [outer = "", inner] = input.name.split(".");
    object[outer] = inner ? { ...object[outer], [inner]: read(input) ?? undefined } : read(input);
  }
  return object;
}

/** Only what has been changed. @param {HTMLFormElement} form */
export function changes(form) {
  /** @type {Record<string, unknown>} */
  const body = {};
  for (const input of /** @type {Input[]} */ (all(INPUTS, form))) {
    if (!input.closest("[data-rows]") && isChanged(input)) body[input.name] = read(input);
  }
  for (const set of /** @type {HTMLFieldSetElement[]} */ (all("fieldset[name]", form))) {
    if ("changed" in set.dataset) body[set.name] = all("[data-row]", set).map(readRow);
    if ("choices" in set.dataset) body[set.name] = all(":checked", set).map((box) => box.getAttribute("value"));
  }
  return body;
}

/** @param {HTMLFormElement} form */
export function clear(form) {
  form.reset();
  for (const row of all("[data-row]", form)) row.remove();
  for (const set of all("[data-rows]", form)) delete set.dataset.changed;
  for (const fold of all("details", form)) fold.removeAttribute("open");
}

/** @param {HTMLElement} button */
export function changeRows(button) {
  const set = button.closest("fieldset");
  const row = button.closest("[data-row]");
  const template = set?.querySelector("template");
  if (!set || !template) return;
  set.dataset.changed = "";
  if (button.dataset.rowAction === "add") {
    template.before(template.content.cloneNode(true));
    template.previousElementSibling?.querySelector("input")?.focus();
  } else if (button.dataset.rowAction === "remove") {
    row?.remove();
    all("[data-row-action=add]", set)[0]?.focus();
  } else if (row?.previousElementSibling?.matches("[data-row]")) {
    row.after(row.previousElementSibling);
  }
}
