// Acts on the links that are selected: on those that are ticked one by one, and on all that match in one request.

import { call, messageOf } from "./api.js";
import { all, count } from "./dom.js";
import { isSameTag, knownTags, splitList, splitTags } from "./fields.js";
import { ask, askFor, tell, tellReceipt } from "./notices.js";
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

/** The filter of the list whose links were all selected, beyond those on its page. */
let chosenFilter = "";

const shownFilter = () => all("[data-matching]")[0]?.dataset.matching ?? "";

export function selectMatching() {
  chosenFilter = shownFilter();
  showSelection();
}

/** @param {HTMLInputElement} changed */
export function select(changed) {
  if ("selectAll" in changed.dataset) for (const box of boxes()) box.checked = changed.checked;
  showSelection();
}

export function showSelection() {
  const selected = boxes().filter((box) => box.checked).length;
  const state = { checked: selected === boxes().length, indeterminate: selected > 0 && selected < boxes().length };
  for (const box of all("[data-select-all]")) Object.assign(box, state);
  if (!state.checked || chosenFilter !== shownFilter()) chosenFilter = "";
  const [more] = all("[data-select-matching]");
  if (more) more.hidden = !state.checked || chosenFilter !== "";
  for (const label of all("[data-selected]"))
    label.textContent = chosenFilter ? "All that match are selected" : selected ? `${selected} selected` : "Select all";
  for (const bar of all("[data-bulk-actions]")) bar.hidden = selected === 0;
  for (const button of all("[data-bulk=move]")) button.hidden = more ? !chosenFilter : !state.checked;
  for (const button of all("[data-bulk=block]")) button.hidden = chosenFilter !== "";
}

/** Gives the body of a bulk change, or null for no. @param {string} name */
async function describe(name) {
  if (name === "revoke" || name === "restore") return { action: name };
  const isMove = name === "move";
  const question = isMove ? "Which host is to be replaced, in all the links that match?" : "Which tag?";
  const [first = "", second] = (await askFor([question], "Preview", isMove ? ["old host", "new host"] : ["tag"])) ?? [];
  if (!first) return null;
  const host = (/** @type {string} */ typed) => typed.replace(/^https?:\/\/|\/$/g, "");
  if (second) return { action: "edit", replace_host: { from: host(first), to: host(second) } };
  const tags = splitTags(first);
  if (name === "tag") return { action: "edit", add_tags: tags };
  const spellings = knownTags().filter((known) => tags.some((tag) => isSameTag(known, tag)));
  return { action: "edit", remove_tags: [...new Set([...tags, ...spellings])] };
}

/** Shows what would change before it changes anything. @param {HTMLElement} button */
async function actOnMatching(button) {
  const change = await describe(button.dataset.bulk ?? "");
  if (!change) return;
  const request = { ...change, filter: JSON.parse(shownFilter()), all: true };
  const refused = (/** @type {Link} */ { refused, refusals: [first] }) =>
    refused
      ? `${count(refused, "link")} cannot be changed, such as ${first.code}: ${first.cause.replace(/^\S*(url|to): /, "its address ")}.`
      : "";
  button.ariaBusy = "true";
  try {
    const { body: preview } = await call("POST /v1/bulk", { ...request, dry_run: true });
    const words = `This changes ${preview.changed.toLocaleString("en")} of the ${count(preview.matched, "link")} that match.`;
    if (preview.changed === 0) return tell(`Nothing would change. ${refused(preview)}`, preview.refused > 0);
    const example = preview.examples[0]?.changes.url;
    const paragraphs = [words, example ? `For example, ${example.from} becomes ${example.to}` : "", refused(preview)];
    if (!(await askFor(paragraphs.filter(Boolean), button.textContent ?? "Yes", []))) return;
    tell("Changing them. That goes on if you leave this page.");
    const { body, receipt } = await call("POST /v1/bulk", request);
    await refresh();
    const proviso = change.action === "restore" ? " Any that have expired or have no visits left stay dead." : "";
    tellReceipt(`Changed ${count(body.changed, "link")}.${proviso}`, receipt);
    if (body.refused) tell(refused(body), true);
  } catch (error) {
    tell(
      messageOf(error)
        .replace(/^replace_host\.(from|to):/, "A host")
        .replace(/^\w+_tags\S*/, "The tag"),
      true,
    );
  } finally {
    button.ariaBusy = null;
  }
}

/** @param {HTMLElement} button */
export async function act(button) {
  if (!button.ariaBusy && (chosenFilter || button.dataset.bulk === "move")) return actOnMatching(button);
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
