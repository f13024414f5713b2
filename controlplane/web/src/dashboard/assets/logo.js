// Turns any picture into the small PNG file that a domain takes as its logo.

import { all, make } from "./dom.js";
import { showError } from "./errors.js";

/** 32 KiB, as Base64. */
const LONGEST_ADDRESS = 43000;
const LARGEST_PIXELS = 512;

/** @param {File} file @returns {Promise<HTMLImageElement>} */
async function decode(file) {
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsDataURL(file);
  });
  const picture = make("img", { src: String(reader.result) });
  return picture.decode().then(() => picture);
}

/** @param {HTMLInputElement} picker */
export async function chooseLogo(picker) {
  const [[file] = [], form] = [picker.files ?? undefined, picker.form];
  const [input] = /** @type {HTMLInputElement[]} */ (all("[hidden]", picker.parentElement ?? picker));
  if (!form || !input) return;
  input.value = "";
  const picture = file && (await decode(file).catch(() => undefined));
  showError(form, file && !picture ? "pages.logo: is no picture that your browser can read" : "");
  if (!picture) return;
  const [width, height] = [picture.naturalWidth || LARGEST_PIXELS, picture.naturalHeight || LARGEST_PIXELS];
  for (let side = LARGEST_PIXELS; input.value === "" || input.value.length > LONGEST_ADDRESS; side *= 0.8) {
    const scale = Math.min(side / Math.max(width, height), file.type === "image/svg+xml" ? Infinity : 1);
    const canvas = make("canvas", { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
    canvas.getContext("2d")?.drawImage(picture, 0, 0, canvas.width, canvas.height);
    input.value = canvas.toDataURL("image/png");
  }
}
