// Sends every form of every page as a browser does whose scripts are off, or have failed to load.

import assert from "node:assert/strict";
import { api, browse, EDGE, KEY, press, see } from "./support.js";

const PAGES = [
  "/",
  "/link?code=menu&tab=edit",
  "/link?code=gone",
  "/stats",
  "/import",
  "/domains",
  "/webhooks",
  "/keys",
  "/abuse",
  "/fleet",
];

await api("POST /v1/links", { alias: "menu", url: "example.org" });
await api("POST /v1/links", { alias: "gone", url: "example.org" });
await api("DELETE /v1/links/gone");
await api("POST /v1/domains", { host: "go.example" });
await api("POST /v1/keys", { owner: "ann" });
await api("POST /v1/webhooks", { url: "http://localhost:9/hook", events: ["link.blocked"] });
await fetch(`${EDGE}/.well-known/report?menu`, { method: "POST", body: "reason=scam" });

async function signInWithTheKey(page) {
  await page.goto("/");
  await page.getByLabel("Key").fill(KEY);
  const [request] = await Promise.all([
    page.waitForRequest((made) => made.isNavigationRequest()),
    press(page, "Sign in"),
  ]);
  assert.ok(!request.url().includes(KEY), request.url());
  await see(page, "Nothing was done");
}

/** The calls of the forms that have been sent. One that stands on several pages is sent once. */
const sent = new Set();

/** Only the forms that search and filter may use the address. */
async function sendEach(page, path) {
  await page.goto(path);
  const forms = page.locator("form:not([data-filter])");
  const calls = await forms.evaluateAll((all) => all.map((form) => form.dataset.api ?? form.outerHTML));
  for (const [index, call] of calls.entries()) {
    if (sent.has(call)) continue;
    sent.add(call);
    await page.goto(path);
    const [reply] = await Promise.all([
      page.waitForResponse((got) => got.request().isNavigationRequest()),
      forms.nth(index).evaluate((form) => form.submit()),
    ]);
    assert.deepEqual([reply.request().method(), new URL(reply.url()).search], ["POST", ""], call);
    await see(page, "Nothing was done");
  }
}

await browse(signInWithTheKey, { javaScriptEnabled: false });
await browse(async (page) => {
  await page.route("**/*.js", (route) => route.abort());
  await signInWithTheKey(page);
  await sendEach(page, "/");

  await page.goto((await api("POST /v1/sign-in-links")).path);
  for (const path of PAGES) await sendEach(page, path);
  assert.ok(sent.size >= 21, [...sent].join("\n"));
});
