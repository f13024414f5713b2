// Acts on the links that are selected.

import { call, messageOf } from "./api.js";
import { all, count } from "./dom.js";
import { ask, tell, tellReceipt } from "./notices.js";
import { refresh } from "./page.js";

/** @typedef {(path: string, answer: string) => Promise<import("./api.js").Reply>} Change */

/** @param {(tags: string[], tag: string) => string[]} edit @returns {Change} */
const retag = (edit) => async (path, tag) => {
  const { body } = await call(`GET ${path}`);
  return call(`PATCH ${path}`, { tags: edit(body.tags, tag) }, String(body.version));
};

/** @type {Record<string, { verb: string, done: string, field?: string, change: Change }>} */
const ACTIONS = {
  tag: { verb: "Tag", done: "Tagged", field: "tag", change: retag((tags, tag) => [...tags, tag]) },
  untag: {
    verb: "Untag",
    done: "Untagged",
    field: "tag",
    change: retag((tags, tag) => tags.filter((other) => other !== tag)),
  },
  revoke: { verb: "Revoke", done: "Revoked", change: (path) => call(`DELETE ${path}`) },
  restore: { verb: "Restore", done: "Restored", change: (path) => call(`POST ${path.replace("?", "/restore?")}`) },
  block: {
    verb: "Block",
    done: "Blocked",
    field: "reason",
    change: (path, reason) => call(`POST ${path.replace("?", "/block?")}`, { reason }),
  },
};

/** @returns {HTMLInputElement[]} */
const boxes = () => all("[data-link]");

/** @param {HTMLInputElement} changed */
export function select(changed) {
  if ("selectAll" in changed.dataset) for (const box of boxes()) box.checked = changed.checked;
  const selected = boxes().filter((box) => box.checked).length;
  const state = { checked: selected === boxes().length, indeterminate: selected > 0 && selected < boxes().length };
  for (const box of all("[data-select-all]")) Object.assign(box, state);
  for (const label of all("[data-selected]")) label.textContent = selected ? `${selected} selected` : "Select all";
  for (const bar of all("[data-bulk-actions]")) bar.hidden = selected === 0;
}

/** @param {HTMLElement} button */
export async function act(button) {
  const action = ACTIONS[button.dataset.bulk ?? ""];
  const paths = boxes().flatMap((box) => (box.checked ? [box.dataset.link ?? ""] : []));
  const answer = action && (await ask(`${action.verb} ${count(paths.length, "link")}?`, action.verb, action.field));
  if (!action || typeof answer !== "string") return;
  button.ariaBusy = "true";
  const outcomes = await Promise.allSettled(paths.map((path) => action.change(path, answer)));
  const receipts = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value.receipt] : []));
  const failures = outcomes.flatMap((outcome) => (outcome.status === "rejected" ? [messageOf(outcome.reason)] : []));
  await refresh();
  button.ariaBusy = null;
  const worst = receipts.find((receipt) => receipt?.pending) ?? receipts[0];
  if (worst) tellReceipt(`${action.done} ${count(receipts.length, "link")}.`, worst);
  if (failures.length > 0) tell(`${count(failures.length, "link")} could not be changed: ${failures[0]}`, true);
}
