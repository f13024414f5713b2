// Runs the Worker on workerd, Cloudflare's own runtime, beside a stand-in for the KV routes of Cloudflare's API.
//
//   node cloudflare.js SCRIPTS PORT EDGE API
//
// Visitors come to PORT, and what the Worker passes on goes to the address EDGE. The stand-in is at the next port, under any
// path. It follows Cloudflare's description of `PUT /bulk` and `POST /bulk/delete`, and takes the token `kv-token`.
// `POST /faults` sets what goes wrong from then on: `{ "deletes": "fail", "reports": "lose-reply" }`.

import { readdirSync } from "node:fs";
import { createServer, request as httpRequest } from "node:http";
import { buffer, json } from "node:stream/consumers";
import { Miniflare, Response } from "miniflare";

const [scripts, port, edge, api] = process.argv.slice(2);
let faults = {};
/** The bodies of the Worker's reports. */
const reports = [];

/** Stands for Cloudflare's network, which takes a request for the zone to its origin. */
async function outbound(request) {
  const url = new URL(request.url);
  const isReport = url.origin === api;
  const body = Buffer.from(await request.arrayBuffer());
  const options = { method: request.method, headers: { ...Object.fromEntries(request.headers), host: url.host } };
  const reply = await new Promise((resolve, reject) => {
    httpRequest((isReport ? api : edge) + url.pathname + url.search, options, resolve)
      .on("error", reject)
      .end(body);
  });
  const content = await buffer(reply);
  if (isReport) reports.push(body.toString());
  if (isReport && faults.reports === "lose-reply") {
    faults.reports = null;
    return new Response(null, { status: 502 });
  }
  const headers = { ...reply.headers, "x-answered-by": "edge" };
  return new Response(content.length ? content : null, { status: reply.statusCode, headers });
}

const names = ["worker.js", ...readdirSync(scripts).filter((name) => name.endsWith(".js") && name !== "worker.js")];
const miniflare = new Miniflare({
  modules: names.map((name) => ({ type: "ESModule", path: `${scripts}/${name}` })),
  modulesRoot: scripts,
  compatibilityDate: "2026-04-01",
  host: "127.0.0.1",
  port: Number(port),
  cf: false,
  kvNamespaces: ["LINKS"],
  bindings: { CAROM_API: api },
  outboundService: outbound,
});
const links = await miniflare.getKVNamespace("LINKS");

async function answer(request) {
  const route = `${request.method} ${request.url.match(/\/(bulk|bulk\/delete|faults|reports|keys)$/)?.[1] ?? ""}`;
  if (route === "GET reports") return [200, reports];
  if (route === "GET keys") return [200, (await links.list()).keys.map((key) => key.name)];
  if (route === "POST faults") {
    faults = await json(request);
    return [200, faults];
  }
  const refusal = (status, message) => [status, { success: false, errors: [{ code: 10000, message }], result: null }];
  const success = (result) => [200, { success: true, errors: [], messages: [], result }];
  if (request.headers.authorization !== "Bearer kv-token") return refusal(403, "Authentication error");
  if (route === "GET ") return success({ id: "1", title: "carom" });
  const items = await json(request);
  if (!Array.isArray(items) || items.length > 10_000) return refusal(400, "Send a list of up to 10,000 items");
  if (route === "PUT bulk") {
    // These fail for a key or a time to live that Cloudflare would refuse.
    for (const { key, value, expiration_ttl } of items) await links.put(key, value, { expirationTtl: expiration_ttl });
  } else if (route !== "POST bulk/delete") {
    return refusal(404, "No route for that URI");
  } else if (faults.deletes === "fail") {
    return success({ successful_key_count: 0, unsuccessful_keys: items });
  } else {
    for (const key of items) await links.delete(key);
  }
  return success({ successful_key_count: items.length, unsuccessful_keys: [] });
}

createServer(async (request, response) => {
  const [status, body] = await answer(request).catch((error) => [
    400,
    { success: false, errors: [{ message: `${error}` }] },
  ]);
  response.statusCode = status;
  response.setHeader("content-type", "application/json").end(JSON.stringify(body));
}).listen(Number(port) + 1, "127.0.0.1");
