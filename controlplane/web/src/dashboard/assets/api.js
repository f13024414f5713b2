// Calls the API with the session's cookie.

/** @typedef {{ confirmed: string, pending: string | null }} Receipt */
/** @typedef {{ body: Record<string, any>, receipt: Receipt | null }} Reply */

/**
 * Throws the server's own words for anything but a success.
 * @param {string} route A method and a path.
 * @param {BodyInit | null} body
 * @param {Record<string, string>} headers
 * @param {AbortSignal | null} signal
 */
export async function send(route, body, headers = {}, signal = null) {
  const [method = "", path = ""] = route.split(" ");
  const csrf = document.documentElement.dataset.csrf ?? "";
  const response = await fetch(path, { method, body, signal, headers: { "Carom-CSRF": csrf, ...headers } }).catch(
    () => {
      throw new Error("The server cannot be reached. Nothing that you have typed is lost, so try again.");
    },
  );
  if (response.ok) return response;
  if (response.status === 401 && path.startsWith("/v1/"))
    throw new Error("Your session has ended. Load the page again to sign in.");
  if (response.status === 412) throw new Error("Someone else has changed this link. Load the page again to see that.");
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${response.status}.`);
}

/**
 * @param {string} route
 * @param {object | null} body
 * @param {string | undefined} version The one that the change is based on.
 * @returns {Promise<Reply>}
 */
export async function call(route, body = null, version = undefined) {
  const response = await send(route, body && JSON.stringify(body), version ? { "If-Match": version } : {});
  const confirmed = response.headers.get("Carom-Edges-Confirmed");
  return {
    body: response.status === 204 ? {} : await response.json(),
    receipt: confirmed ? { confirmed, pending: response.headers.get("Carom-Edges-Pending") } : null,
  };
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
