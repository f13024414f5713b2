// Answers the links that Carom has put into KV as an edge would, and passes every other request on to the edges.

import { type Entry, findEntry, type Link } from "./entry.js";
import { report } from "./report.js";

export interface Env {
  /** The namespace that the control plane's --worker-kv names. */
  LINKS: KVNamespace;
  /** Where Carom's API is, such as https://admin.example.com. */
  CAROM_API: string;
}

const CORS_HEADERS = ["access-control-allow-origin", "access-control-allow-headers", "access-control-allow-methods"];

export default {
  async fetch(request: Request, env: Env, context: ExecutionContext): Promise<Response> {
    // A fault here leaves the request to the edges, and so stops no redirect.
    context.passThroughOnException();
    const url = new URL(request.url);
    const isRead = request.method === "GET" || request.method === "HEAD";
    const entry: Entry | null = isRead ? await findEntry(env.LINKS, url) : null;
    const query = url.search.slice(1);
    if (!entry || (query && entry.link.query === "pass")) return fetch(request);
    if (request.method === "GET") context.waitUntil(report(env.CAROM_API, entry, request, query));
    return redirect(entry.link, entry.link.query === "forward" ? query : "");
  },
} satisfies ExportedHandler<Env>;

function redirect(link: Link, query: string): Response {
  const secondsLeft = link.expires_at === null ? Infinity : Math.floor(link.expires_at - Date.now() / 1000);
  const headers = new Headers({
    location: withQuery(link.url, query),
    "cache-control": `private, max-age=${Math.max(0, Math.min(secondsLeft, link.cache_seconds))}`,
  });
  for (const name of link.cors ? CORS_HEADERS : []) headers.set(name, "*");
  return new Response(null, { status: link.status, headers });
}

/** Appends the query to the target's own, before any fragment. */
function withQuery(target: string, query: string): string {
  if (!query) return target;
  const end = target.includes("#") ? target.indexOf("#") : target.length;
  const start = target.slice(0, end);
  const mark = start.indexOf("?");
  const separator = mark < 0 ? "?" : mark === end - 1 || start.endsWith("&") ? "" : "&";
  return start + separator + query + target.slice(end);
}
