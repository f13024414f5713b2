// Shows an error at its field, in the page's own words.

import { all } from "./dom.js";
import { inputsOf, pathOf } from "./fields.js";
import { tell } from "./notices.js";

/** What the server says for the command line or the API, and what the page says in its place. */
const ADVICE = /** @type {const} */ ([
  [/give --date-order dmy or --date-order mdy|--date-order dmy or mdy says which are right/, "choose the --date-order"],
  [/--date-order is (dmy|mdy)/, "the --date-order says otherwise"],
  [/--domain HOST/, "--domain"],
  [/(--date-order|--ignore-case)[ =](dmy|mdy|false)\b/, "$1"],
  [/--column '?(\w+=[^,']+(?:,\w+=\w+)*)'?/, "$1 under --column"],
  [/`carom domains edit [^`]*`/, "the Domains page"],
  [/`carom shorten [^`]*`/, "the form for a new link"],
  [/with (a )?--(rule|split)\b/, "with a $2"],
  [/, which needs the operator's --webhook-allow/, ", which this server's operator has not allowed"],
  [/, with \/unblock/, ""],
  [/invalid type: \w+, expected a sequence.*/, "must be a list, in [ ]"],
  [/invalid type: \w+, expected a map.*/, "must be an object, in { }"],
  [/^host: has links/, "This domain has links"],
  [/an RFC 3339 time with a zone, like \S+,/, "a time"],
]);

/** @param {HTMLElement} field An input, or a set of them. */
export function labelOf(field) {
  const [set, row] = [field.closest("[data-rows]"), field.closest("[data-row]")];
  const own = field.ariaLabel ?? (field.querySelector("legend") ?? field.closest("label"))?.firstChild?.textContent;
  const name = own || field.closest("label")?.textContent || "";
  if (!set || !row) return name;
  const place = `${set.getAttribute("data-rows")} ${all("[data-row]", set).indexOf(/** @type {HTMLElement} */ (row)) + 1}`;
  return field === row ? place : `${place}, ${name}`;
}

/** Puts the form's labels in place of the names of its fields and options. @param {HTMLFormElement} form @param {string} text */
export function inOwnWords(form, text) {
  const advised = ADVICE.reduce((words, [theirs, ours]) => words.replace(theirs, ours), text);
  return advised.replace(/--[a-z-]+|\b[a-z]+_[a-z_]+\b/g, (word) => {
    const [input] = all(`[name="${word.replace(/^--/, "").replaceAll("-", "_")}"]`, form);
    return input ? `“${labelOf(input)}”` : word;
  });
}

/** @param {HTMLFormElement} form @param {string} path Like `tags[2]`, `rules[1].if` or `rules[1].if.country`. */
function fieldAt(form, path) {
  const [, name = "", index] = /^(pages\.texts|\w+)(?:\[(\d+)\])?/.exec(path) ?? [];
  const [named] = all(`[name="${name}"]`, form).filter((field) => !field.closest("[data-row]"));
  const row = named && index ? all("[data-row]", named)[Number(index)] : undefined;
  return inputsOf(form).find((input) => pathOf(input) === path) ?? row ?? named;
}

/** Opens whatever hides it. @param {Element} field */
export function unfold(field) {
  for (let fold = field.closest("details"); fold; fold = fold.parentElement?.closest("details") ?? null)
    fold.open = true;
}

/**
 * The API's errors begin with their field, which is then marked, and named by its label.
 * @param {HTMLFormElement} form
 * @param {string} message Empty for none.
 */
export function showError(form, message) {
  const [place] = all("[role=alert]", form);
  const [, path = "", cause = ""] = /^([\w.[\]-]+): (.*)/s.exec(message) ?? [];
  const field = path ? fieldAt(form, path) : undefined;
  const label = field && labelOf(field);
  const isApiName = /^(code|id|body|domain|owner|email|role)$/.test(path);
  const text = inOwnWords(
    form,
    label ? `${label}: ${cause}` : isApiName && /^(there|only|the) /.test(cause) ? cause : message,
  );
  for (const other of all("[aria-invalid]", form)) other.ariaInvalid = null;
  if (field) {
    unfold(field);
    field.ariaInvalid = "true";
    (field.querySelector("input") ?? field).focus();
  }
  if (place) {
    place.textContent = text;
    place.hidden = !message;
    if (message) place.scrollIntoView({ block: "nearest" });
  }
  if (message && !place?.checkVisibility()) tell(text, true);
}
