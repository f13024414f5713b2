// Reports clicks to Carom, a second's worth at a time. Each has a number, so one that is sent again still counts once.

import type { Entry } from "./entry.js";

const GATHER_MS = 1000;
/** Cloudflare ends a request's background work after 30 s, and these pauses and timeouts stay within that. */
const RETRY_PAUSES_MS = [0, 1000, 3000, 6000];
const TIMEOUT_MS = 4000;
/** With the limits on their texts, this many lines stay below the 1 MiB that Carom takes at once. */
const REPORT_CLICKS = 200;
const TEXT_CHARS = 512;

const PREFETCH_HEADERS = ["purpose", "sec-purpose", "x-purpose", "x-moz"];
/** The rest of a query may be personal, and is not reported. */
const COUNTED_PARAMETER = /^(utm_source|utm_medium|utm_campaign|qr)(=|$)/i;

/** The clicks that later requests may still join. The request that began it sends it. */
let gathering: { lines: string[]; closesAt: number } | null = null;
/** Each instance counts on from a random number of its own. */
let lastNumber = 0;

export async function report(api: string, entry: Entry, request: Request, query: string): Promise<void> {
  const line = await describe(entry, request, query);
  if (gathering && Date.now() < gathering.closesAt && gathering.lines.length < REPORT_CLICKS) {
    gathering.lines.push(line);
    return;
  }
  const own = { lines: [line], closesAt: Date.now() + GATHER_MS };
  gathering = own;
  await scheduler.wait(GATHER_MS);
  own.closesAt = 0;
  for (const pause of RETRY_PAUSES_MS) {
    await scheduler.wait(pause);
    if (await send(api, entry.token, own.lines.join("\n"))) return;
  }
  console.error(`${own.lines.length} clicks are lost, since ${api} has not taken them`);
}

async function send(api: string, token: string, body: string): Promise<boolean> {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/x-ndjson" };
  const options: RequestInit = {
    method: "POST",
    headers,
    body,
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  };
  const reply = await fetch(`${api.replace(/\/$/, "")}/v1/worker/clicks`, options).catch(() => null);
  await reply?.body?.cancel();
  return reply?.ok ?? false;
}

/** Returns a line of an edge's click log. */
async function describe({ link, salt }: Entry, { headers, cf }: Request, query: string): Promise<string> {
  const [agent, referrer] = [headers.get("user-agent") ?? "", headers.get("referer") ?? ""];
  const visitor = await keyedHash(salt, `${headers.get("cf-connecting-ip")} ${agent}`);
  const country = String(cf?.country ?? "");
  const counted = query.split("&").filter((parameter) => COUNTED_PARAMETER.test(parameter));
  // Random numbers are not to be had before the first request.
  lastNumber ||= Number((crypto.getRandomValues(new BigUint64Array(1))[0] ?? 0n) >> 12n);
  lastNumber += 1;
  return JSON.stringify({
    version: 1,
    // As in a CDN's log, the day takes the place of an edge's boot.
    boot: Math.floor(Date.now() / 86_400_000).toString(16),
    number: lastNumber,
    time: new Date().toISOString(),
    domain: link.domain,
    code: link.code,
    ignore_case: link.ignore_case,
    visitor,
    user_agent: agent.slice(0, TEXT_CHARS),
    referrer: (URL.canParse(referrer) ? new URL(referrer).hostname : "").slice(0, TEXT_CHARS),
    prefetch: PREFETCH_HEADERS.some((name) => headers.has(name)),
    // Cloudflare has XX for an unknown country, and T1 for Tor.
    country: /^[A-Z]{2}$/.test(country) && country !== "XX" ? country : "",
    query: counted.join("&").slice(0, TEXT_CHARS),
  });
}

/** Returns 16 hexadecimal digits. */
async function keyedHash(secret: string, text: string): Promise<string> {
  const encoder = new TextEncoder();
  const key = await crypto.subtle.importKey("raw", encoder.encode(secret), { name: "HMAC", hash: "SHA-256" }, false, [
    "sign",
  ]);
  const signature = await crypto.subtle.sign("HMAC", key, encoder.encode(text));
  return new DataView(signature).getBigUint64(0).toString(16).padStart(16, "0");
}
