// Importing, and the pages of keys, domains, webhooks, abuse and the fleet.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { api, browse, EDGE, KEY, press, SERVER, see, visit } from "./support.js";

await browse(async (page) => {
  const signIn = async (key) => {
    await page.getByLabel("Key").fill(key);
    await press(page, "Sign in");
  };
  await page.goto("/import");
  await signIn("wrong");
  await see(page, "Key: this key is not known");
  await signIn(KEY);
  await see(page, "Drop a file here");

  const dataTransfer = await page.evaluateHandle(() => {
    const dragged = new DataTransfer();
    dragged.items.add(new File(["code;url;created\nmenu;example.org/m;3/4/2026\n=x;nonsense;\n"], "old.csv"));
    return dragged;
  });
  await page.dispatchEvent(".drop", "drop", { dataTransfer });
  await see(page, /old.csv”: line 2: .* day or the month first/);
  await page.getByLabel("Date order").selectOption("dmy");
  await see(page, "https://example.org/m");
  await see(page, "3 Apr 2026, 00:00");
  assert.equal((await visit("menu")).status, 404);
  await press(page, "Import 1 link");
  await see(page, "The import is done");
  assert.equal((await api("GET /v1/links/menu")).created_at, "2026-04-02T18:30:00Z");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download 1 row").click()]);
  assert.match(readFileSync(await download.path(), "utf8"), /^"line","cause","code".*\r\n"3",.*"'=x","nonsense"/);

  await page.goto("/domains");
  await page.getByLabel("Host").fill("go.example");
  await press(page, "Add a domain");
  await page.locator('[id="domain-go.example"][open]').waitFor();
  await page.getByLabel("The bare domain").last().fill("example.org/home");
  await page.getByLabel("assetlinks").last().fill("[]");
  await page.getByRole("button", { name: "Save" }).last().click();
  await see(page, "Saved. 1/1");
  const domain = await api("GET /v1/domains/go.example");
  assert.deepEqual([domain.root_url, domain.assetlinks], ["https://example.org/home", []]);

  await fetch(`${EDGE}/.well-known/report?menu`, { method: "POST", body: "reason=scam" });
  await page.goto("/abuse");
  await see(page, "scam");
  await press(page, "Block");
  await page.keyboard.type("phishing\n");
  await see(page, "Nothing is waiting");
  assert.equal((await visit("menu")).status, 403);

  await page.goto("/webhooks");
  await page.getByLabel("Address").fill("http://localhost:9/hook");
  await page.getByLabel("clicks").check();
  await press(page, "Add a webhook");
  await see(page.getByRole("dialog"), "whsec_");
  assert.equal((await api("GET /v1/webhooks")).webhooks[0].events.length, 9);

  await page.goto("/fleet");
  await see(page, "1 of 1");
  const leaked = await api("POST /v1/keys", { owner: "bob" });
  const hook = JSON.stringify({ url: "http://localhost:9/bob" });
  await fetch(`${SERVER}/v1/webhooks`, {
    method: "POST",
    body: hook,
    headers: { Authorization: `Bearer ${leaked.key}` },
  });
  await page.goto("/keys");
  await press(page, "Delete");
  await see(page.getByRole("dialog"), "Its webhook will stay");
  await press(page.getByRole("dialog"), "Delete");
  await see(page, "Only the admin key");
  await page.goto("/webhooks");
  await see(page, "Hears nothing until this owner has a key again");
  await api("POST /v1/keys", { owner: "bob" });
  await page.goto("/keys");
  await press(page, "Delete with its webhook");
  await press(page.getByRole("dialog"), "Delete with its webhook");
  await see(page, "Only the admin key");
  assert.deepEqual(
    (await api("GET /v1/webhooks")).webhooks.map(({ owner }) => owner),
    ["admin"],
  );

  await page.getByLabel("Owner").fill("ann");
  await page.getByLabel("Role").selectOption("viewer");
  await press(page, "Make a key");
  const key = await page.innerText(".secret");
  await press(page, "Done");
  await press(page, "Sign out");
  await signIn(key);
  await see(page, "needs an admin key");
  await page.goto("/");
  await see(page, "No links yet");
  assert.deepEqual(await page.locator(".side nav a").allInnerTexts(), [
    "Links",
    "Stats",
    "Tags",
    "Export",
    "People",
    "API",
  ]);
});
