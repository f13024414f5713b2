// Turns a form's inputs into JSON, each as its `data-kind` says.

import { all } from "./dom.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Input */

const INPUTS = "input[name], select[name], textarea[name]";

/** An item in quotation marks may hold commas. @param {string} text */
export function splitList(text) {
  const items = [...text.matchAll(/\s*"((?:[^"]|"")*)"|[^,]+/g)];
  return items.map(([plain, quoted]) => quoted?.replaceAll('""', '"') ?? plain.trim()).filter(Boolean);
}

/** Whether people would take two tags for the same. @param {string} one @param {string} other */
export function isSameTag(one, other) {
  return one.replace(/^#/, "").localeCompare(other.replace(/^#/, ""), "en", { sensitivity: "accent" }) === 0;
}

export function knownTags() {
  return all("#tags option").map((option) => option.getAttribute("value") ?? "");
}

/** Spells a tag as it is in use already, if it is. @param {string} tag @param {string[]} known */
export function spelledTag(tag, known = knownTags()) {
  return known.includes(tag) ? tag : (known.find((other) => isSameTag(tag, other)) ?? tag.replace(/^#(?=.)/, ""));
}

/** @param {string} text @param {string[]} own The link's. */
export function splitTags(text, own = []) {
  const known = [...own, ...knownTags()];
  return splitList(text).map((tag) => spelledTag(tag, known));
}

/** @param {ParentNode} within @returns {Input[]} */
export function inputsOf(within) {
  return all(INPUTS, within);
}

/** The input as the API's errors name it, like `rules[1].if.country`. @param {Input} input */
export function pathOf(input) {
  const [set, row] = [input.closest("[data-rows]"), input.closest("[data-row]")];
  if (!set || !row) return input.name;
  return `${set.getAttribute("name")}[${all("[data-row]", set).indexOf(/** @type {HTMLElement} */ (row))}].${input.name}`;
}

/** @param {Input} input @returns {unknown} */
function read(input) {
  const { kind } = input.dataset;
  const wrong = (/** @type {string} */ cause) => new Error(`${pathOf(input)}: ${cause}`);
  if (input instanceof HTMLInputElement && input.type === "checkbox") return kind === "remove" ? null : input.checked;
  if (input.value.trim() === "") {
    if (input.type === "password" && input.value) throw wrong("cannot be only spaces");
    if (input.required) throw wrong("is needed");
    return null;
  }
  if (kind === "number") return Number(input.value);
  if (kind === "time") return new Date(input.value).toISOString();
  if (kind === "tag" || kind === "new-tag") return spelledTag(input.value.trim(), kind === "tag" ? knownTags() : []);
  if (kind === "list")
    return input.name === "tags"
      ? splitTags(input.value, splitList(String(savedState(input))))
      : splitList(input.value);
  try {
    return kind === "json" ? JSON.parse(input.value) : input.value;
  } catch {
    throw wrong("is not valid JSON");
  }
}

/** What an input holds. @param {Input} input */
export function state(input) {
  return input instanceof HTMLInputElement && input.type === "checkbox" ? input.checked : input.value;
}

/** What the server has put into it. @param {Input} input */
export function savedState(input) {
  if (input instanceof HTMLSelectElement)
    return ([...input.options].find((one) => one.defaultSelected) ?? input.options[0])?.value ?? "";
  return input instanceof HTMLInputElement && input.type === "checkbox" ? input.defaultChecked : input.defaultValue;
}

/** @param {Input} input @param {string | boolean} value */
export function setState(input, value) {
  if (state(input) !== value) Object.assign(input, typeof value === "boolean" ? { checked: value } : { value });
}

/** A browser drops the line breaks of an input's value, and tidies those of a text area. @param {Input} input */
export function isChanged(input) {
  const plain = (/** @type {string | boolean} */ value) => String(value).replaceAll("\r", "");
  return plain(state(input)) !== plain(savedState(input));
}

/** @param {ParentNode} within */
export function hasChanges(within) {
  return inputsOf(within).some(isChanged) || all("[data-changed]", within).length > 0;
}

/** A name like `if.country` stands within `if`. @param {Record<string, any>} object @param {string} name @param {unknown} value */
function place(object, name, value) {
  const [outer = "", inner] = name.split(".");
  object[outer] = inner ? { ...object[outer], [inner]: value } : value;
}

/** @param {HTMLElement} row */
function readRow(row) {
  /** @type {Record<string, any>} */
  const object = {};
  for (const input of inputsOf(row))
    place(object, input.name, read(input) ?? (input.name.includes(".") ? undefined : null));
  return object;
}

/** A list, or an object with each row's `value`, or else its other fields. @param {HTMLFieldSetElement} set */
function readRows(set) {
  const [rows, key] = [all("[data-row]", set).map(readRow), set.dataset.keyedBy];
  if (!key) return rows;
  const twice = rows.findIndex((row, at) => rows.findIndex((other) => other[key] === row[key]) < at);
  if (twice >= 0) throw new Error(`${set.name}[${twice}].${key}: is there twice`);
  return Object.fromEntries(
    rows.map(({ [key]: name, ...rest }) => [name, "value" in rest ? (rest.value ?? "") : rest]),
  );
}

/** Only what has been changed. @param {HTMLFormElement} form */
export function changes(form) {
  /** @type {Record<string, unknown>} */
  const body = {};
  for (const input of inputsOf(form).filter((one) => !one.closest("[data-rows]"))) {
    const whole = input.closest("[data-whole]");
    if (isChanged(input) || input.type === "hidden" || "always" in input.dataset || (whole && hasChanges(whole)))
      place(body, input.name, read(input));
  }
  for (const set of /** @type {HTMLFieldSetElement[]} */ (all("fieldset[name]", form))) {
    if ("changed" in set.dataset) place(body, set.name, readRows(set));
    if ("choices" in set.dataset) body[set.name] = all(":checked", set).map((box) => box.getAttribute("value"));
  }
  return body;
}

/**
 * Notes what a form holds as it is sent. The result marks that as saved, and leaves alone what has been typed since.
 * @param {HTMLFormElement} form
 * @returns {() => Input[]} It gives the inputs that are to get the server's values.
 */
export function noteSent(form) {
  const held = (/** @type {HTMLElement} */ set) => JSON.stringify(inputsOf(set).map(state));
  const inputs = new Map(inputsOf(form).map((input) => [input, state(input)]));
  const sets = new Map(all("[data-changed]", form).map((set) => [set, held(set)]));
  return () => {
    for (const [set, sent] of sets) {
      if (held(set) !== sent) continue;
      delete set.dataset.changed;
      delete set.dataset.saved;
    }
    return [...inputs].flatMap(([input, sent]) =>
      state(input) === sent && !input.closest("[data-changed]") ? [input] : [],
    );
  };
}

/** @param {Input[]} inputs */
export function reset(inputs) {
  for (const input of inputs) setState(input, savedState(input));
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
