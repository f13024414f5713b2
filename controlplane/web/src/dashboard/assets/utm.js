// Keeps a link's address and the inputs for its UTM parameters alike. The rest of the address keeps its bytes.

import { all, on } from "./dom.js";

/** @param {Element} within Any part of the form. */
function partsOf(within) {
  const form = within.closest("form") ?? within;
  const [address] = /** @type {HTMLInputElement[]} */ (all("[name=url]", form));
  return { address, inputs: /** @type {HTMLInputElement[]} */ (all("[data-utm]", form)) };
}

/** Gives what comes before the query, its parameters, and the fragment. @param {string} url */
function split(url) {
  const [, start = "", query = "", fragment = ""] = /^([^?#]*)(?:\?([^#]*))?(.*)$/s.exec(url.trim()) ?? [];
  return { start, query, fragment };
}

/** @param {HTMLInputElement | undefined} address @param {HTMLInputElement[]} inputs */
function write(address, inputs) {
  if (!address?.value.trim()) return;
  const { start, query, fragment } = split(address.value);
  let pairs = query.split("&").filter(Boolean);
  for (const { dataset, value } of inputs) {
    const isIt = (/** @type {string} */ pair) => pair.split("=")[0] === dataset.utm;
    const [at, own] = [pairs.findIndex(isIt), `${dataset.utm}=${encodeURIComponent(value.trim())}`];
    pairs = pairs.filter((pair) => !isIt(pair));
    if (value.trim()) pairs.splice(at < 0 ? pairs.length : at, 0, own);
  }
  address.value = `${start}${pairs.length > 0 ? "?" : ""}${pairs.join("&")}${fragment}`;
}

/** @param {Element} within */
function read(within) {
  const { address, inputs } = partsOf(within);
  const given = new URLSearchParams(split(address?.value ?? "").query);
  for (const input of inputs) {
    const value = given.get(input.dataset.utm ?? "") ?? "";
    if (input.value.trim() !== value) input.value = value;
  }
}

export function buildCampaigns() {
  /** The forms in which parameters were given before there was an address. */
  const waiting = new WeakSet();
  /** @param {HTMLElement} part @param {HTMLInputElement[]} changed */
  const apply = (part, changed) => {
    const { address } = partsOf(part);
    if (address && !address.value.trim()) waiting.add(address);
    write(address, changed);
  };
  on("input", "[data-utm]", (/** @type {HTMLInputElement} */ input) => apply(input, [input]));
  on("change", "[data-utm-template]", (/** @type {HTMLSelectElement} */ chooser) => {
    const template = JSON.parse(chooser.value);
    const given = partsOf(chooser).inputs.filter((input) => template[input.dataset.utm ?? ""]);
    for (const input of given) input.value = template[input.dataset.utm ?? ""];
    apply(chooser, given);
  });
  on("change", "[name=url]:not([data-row] *)", (/** @type {HTMLInputElement} */ address) => {
    const given = partsOf(address).inputs.filter((input) => input.value.trim());
    if (waiting.delete(address)) write(address, given);
    read(address);
  });
  on("reset", "form", (form) => {
    for (const chooser of /** @type {HTMLSelectElement[]} */ (all("[data-utm-template]", form)))
      chooser.selectedIndex = 0;
    read(form);
  });
  const readAll = () =>
    all("[data-utm-builder]")
      .filter((builder) => partsOf(builder).address?.value)
      .forEach(read);
  document.addEventListener("refreshed", readAll);
  readAll();
}
