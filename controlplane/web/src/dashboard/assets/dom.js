// Finding and making elements. Text only ever becomes text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[NoInfer<Tag>]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @template {Element} [Found=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {Found[]}
 */
export function all(selector, within = document) {
  return /** @type {Found[]} */ ([...within.querySelectorAll(selector)]);
}

/**
 * Listens on the document, so that it also serves the elements that a refresh brings.
 * @template {keyof DocumentEventMap} Type
 * @template {HTMLElement} [Found=HTMLElement]
 * @param {Type} type
 * @param {string} selector
 * @param {(element: Found, event: DocumentEventMap[Type]) => unknown} listener
 */
export function on(type, selector, listener) {
  document.addEventListener(type, (event) => {
    const element = event.target instanceof Element ? event.target.closest(selector) : null;
    if (element) listener(/** @type {Found} */ (element), event);
  });
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

const regions = new Intl.DisplayNames("en", { type: "region" });

/** @param {string} code */
export function countryName(code) {
  return /^[A-Z]{2}$/.test(code) ? (regions.of(code) ?? code) : code;
}
