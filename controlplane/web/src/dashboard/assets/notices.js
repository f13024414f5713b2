// Messages, questions and the clipboard.

import { beneathBase } from "./api.js";
import { all, make } from "./dom.js";

const SHOWN_MS = 8000;

/**
 * Trouble stays until it is closed.
 * @param {string} text
 * @param {boolean} isTrouble
 */
export function tell(text, isTrouble = false) {
  const close = make("button", { className: "quiet", ariaLabel: "Close", onclick: () => notice.remove() }, "×");
  const notice = make("div", { className: isTrouble ? "notice trouble" : "notice" }, make("span", {}, text), close);
  for (const earlier of all("#notices .notice:not(.trouble)")) earlier.remove();
  document.getElementById("notices")?.append(notice);
  if (!isTrouble) setTimeout(() => notice.remove(), SHOWN_MS);
}

/** @param {string} done @param {import("./api.js").Receipt | null} receipt */
export function tellReceipt(done, receipt) {
  if (!receipt) return tell(done);
  const until = receipt.workerUntil && new Date(receipt.workerUntil).toLocaleTimeString();
  const worker = until ? ` The Worker may answer as before until ${until}.` : "";
  if (receipt.pending)
    tell(`${done} Only ${receipt.confirmed} edges have confirmed. Pending: ${receipt.pending}.${worker}`, true);
  else tell(`${done} ${receipt.confirmed} edges have confirmed.${worker}`);
}

/**
 * Gives the value of the button that closed it.
 * @param {Node[]} parts
 * @returns {Promise<string>}
 */
function show(...parts) {
  const dialog = make(
    "dialog",
    { className: "card" },
    make("form", { method: "dialog", className: "stack" }, ...parts),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

/**
 * Gives what was typed into `field`, or null for no.
 * @param {string} question
 * @param {string} yes The label of the button.
 * @param {string | undefined} field
 */
export async function ask(question, yes, field = undefined) {
  const answers = await askFor([question], yes, field ? [field] : []);
  return answers && (answers[0] ?? "");
}

/** Gives what was typed into each field, or null for no. @param {string[]} paragraphs @param {string} yes @param {string[]} fields */
export async function askFor(paragraphs, yes, fields) {
  const inputs = fields.map((field) => {
    const input = make("input", { required: true, pattern: ".*\\S.*", autocomplete: "off" });
    if (field === "tag") input.setAttribute("list", "tags");
    return input;
  });
  const buttons = [
    make("button", { className: "primary", value: "yes" }, yes),
    make("button", { formNoValidate: true }, "Cancel"),
  ];
  const labels = inputs.map((input, at) => make("label", { className: "capital" }, fields[at] ?? "", input));
  const words = paragraphs.map((text) => make("p", {}, text));
  const answer = await show(...words, ...labels, make("div", { className: "line" }, ...buttons));
  return answer === "yes" ? inputs.map((input) => input.value.trim()) : null;
}

/** A path stands for its address on this server. @param {string} text */
function whole(text) {
  return text.startsWith("/") ? location.origin + beneathBase(text) : text;
}

/** @param {string} name @param {string} given */
export function reveal(name, given) {
  const secret = whole(given);
  const button = make("button", { type: "button", className: "primary" }, "Copy");
  button.dataset.copy = secret;
  const advice = make("p", {}, `Copy this ${name} now. It is not shown again.`);
  return show(
    advice,
    make("pre", { className: "secret" }, secret),
    make("div", { className: "line" }, button, make("button", {}, "Done")),
  );
}

/** @param {HTMLElement} button */
export async function copy(button) {
  const text = whole(button.dataset.copy ?? "");
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Without HTTPS there is only the old way.
    const holder = make("input", { className: "unseen", value: text });
    button.after(holder);
    holder.select();
    const isCopied = document.execCommand("copy");
    holder.remove();
    button.focus();
    if (!isCopied) return tell(`Your browser does not let it be copied: ${text}`, true);
  }
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1500);
  tell("Copied.");
}
