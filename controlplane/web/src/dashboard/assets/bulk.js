// Acts on the links that are selected.

import { call, messageOf } from "./api.js";
import { all, count } from "./dom.js";
import { isSameTag, splitList, splitTags } from "./fields.js";
import { ask, tell, tellReceipt } from "./notices.js";
import { refresh } from "./page.js";

/** @typedef {Record<string, any>} Link */
/** @typedef {(path: string, link: Link, answer: string) => Promise<import("./api.js").Reply> | null} Change Null if there is nothing to do. */

/** @param {(tags: string[], typed: string) => string[]} edit @returns {Change} */
const retag = (edit) => (path, link, typed) => {
  const tags = edit(link.tags, typed);
  return tags.length === link.tags.length
    ? null
    : call(`PATCH ${path}`, { tags }, { "If-Match": String(link.version) });
};

/** @type {Record<string, { verb: string, done: string, idle: string, field?: string, change: Change }>} */
const ACTIONS = {
  tag: {
    verb: "Tag",
    done: "Tagged",
    idle: "had that already",
    field: "tag",
    change: retag((tags, typed) => [...new Set([...tags, ...splitTags(typed, tags)])]),
  },
  untag: {
    verb: "Untag",
    done: "Untagged",
    idle: "did not have that tag",
    field: "tag",
    change: retag((tags, typed) =>
      tags.filter((tag) => ![typed, ...splitList(typed)].some((one) => isSameTag(tag, one))),
    ),
  },
  revoke: {
    verb: "Revoke",
    done: "Revoked",
    idle: "had been revoked already",
    change: (path, link) => (link.status === "revoked" ? null : call(`DELETE ${path}`)),
  },
  restore: {
    verb: "Restore",
    done: "Restored",
    idle: "had not been revoked",
    change: (path, link) =>
      ["revoked", "blocked"].includes(link.status) ? call(`POST ${path.replace("?", "/restore?")}`) : null,
  },
  block: {
    verb: "Block",
    done: "Blocked",
    idle: "had been blocked already",
    field: "reason",
    change: (path, link, reason) =>
      link.status === "blocked" ? null : call(`POST ${path.replace("?", "/block?")}`, { reason }),
  },
};

/** @returns {HTMLInputElement[]} */
const boxes = () => all("[data-link]");

/** @param {HTMLInputElement} changed */
export function select(changed) {
  if ("selectAll" in changed.dataset) for (const box of boxes()) box.checked = changed.checked;
  showSelection();
}

export function showSelection() {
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
  if (!action || button.ariaBusy) return;
  const answer = await ask(`${action.verb} ${count(paths.length, "link")}?`, action.verb, action.field);
  if (answer === null) return;
  button.ariaBusy = "true";
  const change = async (/** @type {string} */ path) => {
    const { body: link } = await call(`GET ${path}`);
    const reply = await action.change(path, link, answer);
    return reply?.body.version === link.version ? null : reply;
  };
  const outcomes = await Promise.allSettled(paths.map(change));
  const replies = outcomes.flatMap((outcome) =>
    outcome.status === "fulfilled" && outcome.value ? [outcome.value] : [],
  );
  const failures = outcomes.flatMap((outcome) => (outcome.status === "rejected" ? [messageOf(outcome.reason)] : []));
  await refresh();
  button.ariaBusy = null;
  const idle = paths.length - replies.length - failures.length;
  const dead = action.verb === "Restore" ? replies.filter((reply) => reply.body.status !== "active").length : 0;
  const sentences = [
    replies.length > 0 ? `${action.done} ${count(replies.length, "link")}.` : "Nothing was changed.",
    idle > 0 && `${count(idle, "link")} ${action.idle}.`,
    dead > 0 && `${count(dead, "link")} will still not redirect, for the start, the expiry or the visit limit.`,
  ];
  const receipts = replies.map((reply) => reply.receipt);
  tellReceipt(sentences.filter(Boolean).join(" "), receipts.find((receipt) => receipt?.pending) ?? receipts[0] ?? null);
  const cause = failures[0]?.replace(/^If-Match.*/, "someone else was changing it").replace(/^[\w[\]]+: /, "");
  if (cause) tell(`${count(failures.length, "link")} could not be changed: ${cause}`, true);
}
