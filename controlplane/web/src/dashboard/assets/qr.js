// Redraws a link's QR code, and points its downloads at the new look.

import { beneathBase, messageOf, send } from "./api.js";
import { all } from "./dom.js";
import { showError } from "./errors.js";

/** The look that was last asked for. An earlier one may be answered later. */
let wanted = "";

/** @param {HTMLFormElement} form */
export async function restyle(form) {
  const given = [...new FormData(form)].filter(([, value]) => value).map(([name, value]) => [name, String(value)]);
  const address = beneathBase(`${form.dataset.qrStyle}&track=true&${new URLSearchParams(given)}`);
  wanted = address;
  // The click that has ended the typing may be on one of these.
  for (const link of all(".qr a")) link.setAttribute("href", `${address}&format=${link.textContent?.toLowerCase()}`);
  const failure = await send(`GET ${address}`, null).then(() => "", messageOf);
  if (address !== wanted) return;
  showError(form, failure);
  for (const figure of all(".qr")) {
    figure.hidden = failure !== "";
    // A refresh of the page would bring the plain code back.
    figure.toggleAttribute("data-keep", true);
  }
  if (failure) return;
  for (const picture of all(".qr img")) picture.setAttribute("src", address);
}
