// Calls the API with the session's cookie.

/** @typedef {{ confirmed: string, pending: string | null, workerUntil: string | null }} Receipt */
/** @typedef {{ body: Record<string, any>, receipt: Receipt | null }} Reply */

/** Longer than the server's own longest wait. */
export const PATIENCE_MS = 130000;

/** The server has answered, and has not done it. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const BASE = document.documentElement.dataset.base ?? "";

/** Puts the dashboard's own path before a path that lacks it. @param {string} address */
export function beneathBase(address) {
  return address.startsWith("/") && !address.startsWith(`${BASE}/`) ? BASE + address : address;
}

/** The page's path, without the dashboard's own. */
export function here() {
  return beneathBase(`${location.pathname}/`).slice(BASE.length, -1);
}

/** The team whose page this is. Another tab may have switched the browser to another since. */
export function teamHeader() {
  return { "Carom-Team": document.querySelector("[data-team]")?.getAttribute("data-team") ?? "" };
}

/**
 * Throws for anything but a success.
 * @param {string} route A method and a path.
 * @param {BodyInit | null} body
 * @param {Record<string, string>} headers
 * @param {AbortSignal | null} signal
 */
export async function send(route, body, headers = {}, signal = null) {
  const [method = "", path = ""] = route.split(" ");
  const own = { "Carom-CSRF": document.documentElement.dataset.csrf ?? "", ...teamHeader() };
  const response = await fetch(beneathBase(path), { method, body, signal, headers: { ...own, ...headers } }).catch(
    () => null,
  );
  if (response?.ok) return response;
  const { detail } = (await response?.json().catch(() => null)) ?? {};
  if (response?.status === 413 && !detail)
    throw new Refusal(413, "That is more than the proxy before Carom lets through.");
  if (!response || !detail)
    throw new Error("The server cannot be reached, and may or may not have done this. Nothing that you typed is lost.");
  if (response.status === 401 && path.startsWith("/v1/"))
    throw new Refusal(401, "Your session has ended. Sign in again in another tab, and then try again here.");
  if (detail.startsWith("Carom-CSRF")) {
    if (await adoptSession()) return send(route, body, headers, signal);
    throw new Refusal(403, "Someone else has signed in since this page was opened. Load it again.");
  }
  throw new Refusal(response.status, detail);
}

/** After a new sign-in in another tab. False if that was someone else's, or there has been none. */
async function adoptSession() {
  const page = await fetch(location.href, { headers: teamHeader() }).then((reply) => reply.text());
  const fresh = new DOMParser().parseFromString(page, "text/html");
  const user = (/** @type {Document} */ of) => of.querySelector("[data-user]")?.getAttribute("data-user");
  const { csrf } = fresh.documentElement.dataset;
  if (!csrf || csrf === document.documentElement.dataset.csrf || user(fresh) !== user(document)) return false;
  document.documentElement.dataset.csrf = csrf;
  return true;
}

/**
 * @param {string} route
 * @param {object | null} body
 * @param {Record<string, string>} headers
 * @returns {Promise<Reply>}
 */
export async function call(route, body = null, headers = {}) {
  let response = await send(route, body && JSON.stringify(body), headers, AbortSignal.timeout(PATIENCE_MS));
  // A long change goes on by itself, and says where to ask for its outcome.
  while (response.status === 202 && response.headers.has("Location")) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    response = await send(`GET ${response.headers.get("Location")}`, null, {}, AbortSignal.timeout(PATIENCE_MS));
  }
  const confirmed = response.headers.get("Carom-Edges-Confirmed");
  const [pending, workerUntil] = [
    response.headers.get("Carom-Edges-Pending"),
    response.headers.get("Carom-Worker-Until"),
  ];
  return {
    body: response.status === 204 ? {} : await response.json(),
    receipt: confirmed ? { confirmed, pending, workerUntil } : null,
  };
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
