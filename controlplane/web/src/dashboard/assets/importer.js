// Previews a file with a dry run, and then imports it.

import { beneathBase, messageOf, send } from "./api.js";
import { all, count, make } from "./dom.js";
import { inOwnWords, showError } from "./errors.js";

/** @typedef {{ line: number, cause: string, row: Record<string, string> }} Reject */
/** @typedef {{ code: string | null, url: string, status: string, clicks: number, created_at: string, expires_at: string | null }} Link */
/** @typedef {{ format: string, created: number, updated: number, unchanged: number, rejected: number }} Tally */
/** @typedef {{ notes: string[], links: Link[], rejects: Reject[], tally: Tally }} Outcome */

const SHOWN_ROWS = 8;
const KEPT_REJECTS = 100000;

/** A file up to this size is copied into memory, so that it cannot change between its preview and its import. */
const HELD_BYTES = 32 * 2 ** 20;

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const TIMES = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** @param {HTMLFormElement} form */
export function attach(form) {
  const [picker] = /** @type {HTMLInputElement[]} */ (all("[type=file]", form));
  const [progress] = /** @type {HTMLProgressElement[]} */ (all("progress", form));
  const [place] = all("[data-outcome]", form);
  if (!picker || !progress || !place) return;
  let attempt = new AbortController();
  /** @type {File | undefined} */
  let file;
  /** What was previewed, and so is to be imported. @type {Blob | undefined} */
  let content;
  for (const zone of /** @type {HTMLInputElement[]} */ (all("[data-own-zone]", form))) zone.value = ZONE;

  const run = async (/** @type {boolean} */ isDryRun) => {
    if (!file || form.inert) return;
    const { name } = file;
    attempt.abort();
    attempt = new AbortController();
    const { signal } = attempt;
    const query = new URLSearchParams({ dry_run: String(isDryRun), list: String(isDryRun ? SHOWN_ROWS : 0) });
    for (const [option, value] of new FormData(form)) if (value) query.set(option, String(value));
    for (const label of all("[data-file-name]", form)) label.textContent = name;
    showError(form, "");
    place.replaceChildren();
    progress.removeAttribute("value");
    progress.hidden = false;
    form.inert = !isDryRun;
    try {
      content = await read(file, content);
      const response = await send(`POST /v1/imports?${query}`, content, { Accept: "application/x-ndjson" }, signal);
      const outcome = await collect(response, progress);
      const rejects = outcome.rejects.map((reject) => ({ ...reject, cause: inOwnWords(form, reject.cause) }));
      const notes = outcome.notes.map((note) => inOwnWords(form, note));
      place.replaceChildren(...present({ ...outcome, notes, rejects }, isDryRun ? () => run(false) : null));
    } catch (error) {
      if (signal.aborted) return;
      const message = messageOf(error).replace(/^file: /, `“${name}”: `);
      showError(form, message.includes("--") ? `${message}. That is under “How to read it”.` : message);
      if (message.includes("--")) all("details", form)[0]?.setAttribute("open", "");
    }
    progress.hidden = true;
    form.inert = false;
  };

  const choose = (/** @type {File | undefined} */ chosen) => {
    if (chosen) [file, content] = [chosen, undefined];
    // A browser would say nothing when the same file is chosen again.
    picker.value = "";
    run(true);
  };

  form.addEventListener("change", () => choose(picker.files?.[0]));
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      form.classList.toggle("dragging", type === "dragover");
      if (type !== "drop" || !event.dataTransfer?.files.length || form.inert) return;
      choose(event.dataTransfer.files[0]);
    });
  }
}

/**
 * Fails if the file has been saved again since it was chosen.
 * @param {File} file
 * @param {Blob | undefined} earlier What this gave for the same file.
 */
async function read(file, earlier) {
  const changed = new Error("file: has changed since you chose it. Choose it again, to see what it holds now.");
  const bytes = await file
    .slice(0, HELD_BYTES)
    .arrayBuffer()
    .catch(() => null);
  const held = earlier && new Uint8Array(await earlier.slice(0, HELD_BYTES).arrayBuffer());
  if (
    !bytes ||
    (held && (held.length !== bytes.byteLength || new Uint8Array(bytes).some((byte, at) => byte !== held[at])))
  )
    throw changed;
  return earlier ?? (file.size <= HELD_BYTES ? new Blob([bytes]) : file);
}

/** @param {Response} response @param {HTMLProgressElement} progress @returns {Promise<Outcome>} */
async function collect(response, progress) {
  /** @type {Omit<Outcome, "tally">} */
  const gathered = { notes: [], links: [], rejects: [] };
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader?.read(); part?.value !== undefined; part = await reader?.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop() ?? "";
    for (const event of lines.map((line) => JSON.parse(line))) {
      if (event.event === "progress" && event.total) progress.value = event.done / event.total;
      if (event.event === "note") gathered.notes.push(event.text);
      if (event.event === "link") gathered.links.push(event.link);
      if (event.event === "reject" && gathered.rejects.length < KEPT_REJECTS) gathered.rejects.push(event);
      if (event.event === "error") throw new Error(event.detail);
      if (event.event === "done") return { ...gathered, tally: event };
    }
  }
  throw new Error("The server went away. What has been imported stays, and it is safe to import the file again.");
}

/** @param {Outcome} outcome @param {(() => void) | null} proceed Only a preview has it. */
function present({ notes, links, rejects, tally }, proceed) {
  const figures = {
    [proceed ? "New" : "Imported"]: tally.created,
    Updated: tally.updated,
    Unchanged: tally.unchanged,
    "Left out": tally.rejected,
  };
  const totals = Object.entries(figures).map(([name, number]) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, number.toLocaleString("en"))),
  );
  const changed = tally.created + tally.updated;
  const next = proceed
    ? make(
        "button",
        { type: "button", className: "primary", onclick: proceed, disabled: changed === 0 },
        changed ? `Import ${count(changed, "link")}` : "Nothing to import",
      )
    : make("a", { href: beneathBase("/"), className: "button primary" }, "See the links");
  return [
    make("h2", {}, proceed ? `Preview: read as ${tally.format}` : "The import is done"),
    make("dl", { className: "totals" }, ...totals),
    ...notes.map((note) => make("p", { className: "note" }, note)),
    table(
      ["Code", "Leads to", "Status", "Made", "Expires", "Clicks"],
      links.map((link) => [
        link.code ?? "(a new one)",
        link.url,
        link.status,
        ...[link.created_at, link.expires_at].map((time) => (time ? TIMES.format(new Date(time)) : "")),
        link.clicks.toLocaleString("en"),
      ]),
    ),
    table(
      ["Line", "Code", "Why it is left out"],
      rejects.slice(0, SHOWN_ROWS).map((reject) => [String(reject.line), reject.row.code ?? "", reject.cause]),
    ),
    make("div", { className: "line" }, next, rejects.length > 0 ? download(rejects) : ""),
  ];
}

/** @param {string[]} headings @param {string[][]} rows */
function table(headings, rows) {
  const cell = (/** @type {string} */ text, /** @type {number} */ column) => {
    const element = make("td", {}, text);
    element.dataset.heading = headings[column];
    return element;
  };
  const head = make("thead", {}, make("tr", {}, ...headings.map((heading) => make("th", {}, heading))));
  const body = make("tbody", {}, ...rows.map((row) => make("tr", {}, ...row.map(cell))));
  return rows.length > 0 ? make("table", { className: "rows" }, head, body) : "";
}

/** As `carom import` writes them, with an apostrophe wherever a formula could begin. @param {Reject[]} rejects */
function download(rejects) {
  const cell = (/** @type {string} */ text) =>
    `"${text.replace(/((?:^|[;\t\r\n])[ "]*)(?='*[-=+@＝＋－＠\t\r])/g, "$1'").replaceAll('"', '""')}"`;
  const header = ["line", "cause", ...Object.keys(rejects[0]?.row ?? {})];
  const rows = [header, ...rejects.map((reject) => [String(reject.line), reject.cause, ...Object.values(reject.row)])];
  const file = new Blob(
    rows.map((row) => `${row.map(cell).join(",")}\r\n`),
    { type: "text/csv" },
  );
  return make(
    "a",
    { className: "button", href: URL.createObjectURL(file), download: "rejects.csv" },
    `Download ${count(rejects.length, "row")} to mend`,
  );
}
