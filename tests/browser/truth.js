// Uses the dashboard hard: with slow and lost replies, double clicks, and others changing things meanwhile.

import assert from "node:assert/strict";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { api, browse, EDGE, KEY, press, SIGN_IN_LINK, see, visit } from "./support.js";

const make = (alias, more = {}) => api("POST /v1/links", { url: `example.org/${alias}`, alias, ...more });

await browse(async (page) => {
  const field = (label) => page.getByLabel(label, { exact: true }).first();
  const bulk = async (action, answer, outcome) => {
    await page.locator("[data-select-all]").check();
    await press(page, action);
    await page.keyboard.type(`${answer}\n`);
    await see(page, outcome);
  };
  await page.goto(SIGN_IN_LINK);

  // What was typed stays: through tabs, a restore, a save, and a visitor who spends the last visit.
  await make("draft", { max_visits: 1 });
  await api("DELETE /v1/links/draft");
  await page.goto("/link?code=draft&tab=edit");
  await field("Leads to").fill("example.org/mended");
  await page.getByRole("link", { name: "History" }).click();
  await see(page, "2 versions");
  await page.getByRole("link", { name: "Edit", exact: true }).click();
  await press(page, "Restore");
  await press(page.getByRole("dialog"), "Save and restore");
  await see(page, "Restored. It is active.");
  await see(page, "Open spends one of its visits");
  await field("Title").fill("Sent");
  assert.equal((await visit("draft")).headers.get("location"), "https://example.org/mended");
  await page.route("**/v1/links/draft?*", async (route) => {
    await field("Tags").fill("#late");
    await route.continue();
  });
  await press(page, "Save");
  await see(page, "Saved.");
  await page.unrouteAll();
  assert.deepEqual([(await api("GET /v1/links/draft")).title, await field("Tags").inputValue()], ["Sent", "#late"]);
  assert.equal(await page.evaluate(() => document.activeElement.name), "tags");

  // Errors are at their fields, in the page's words.
  await field("Password").fill("   ");
  await press(page, "Save");
  await see(page, "Password: cannot be only spaces");
  await field("Password").fill("");
  for (const country of ["DE", "Germany"]) {
    await press(page, "Add a rule");
    await page.getByLabel("Countries").last().fill(country);
    await page.getByLabel("Go to").last().fill("example.org/de");
  }
  await see(page, "does not know visitors' countries");
  await press(page, "Save");
  await see(page, "Rule 2, Countries: 'Germany' is not");
  assert.equal(await page.locator("[aria-invalid=true]").inputValue(), "Germany");
  await page.getByLabel("Remove", { exact: true }).last().click();
  await press(page, "Save");
  await see(page.locator("#summary"), "Visitors in DE:");
  await page.getByRole("link", { name: "History" }).click();
  await see(page, "Visitors in DE go to https://example.org/de");
  await page.getByRole("link", { name: "Edit", exact: true }).click();
  await field("Title").fill("Unsaved");
  await page.goto("/nonsense");
  await see(page, "No page has this address");
  assert.equal(page.warnings, 1);

  await api("POST /v1/domains", { host: "one.example" });
  await page.goto("/domains");
  for (const summary of await page.locator("summary").all()) await summary.click();
  await page.getByLabel("robots.txt").first().fill("kept");
  await page.getByLabel("robots.txt").last().fill("saved");
  await page.getByRole("button", { name: "Save" }).last().click();
  await see(page, "Saved.");
  assert.equal(await page.getByLabel("robots.txt").first().inputValue(), "kept");

  // Bulk changes say what they did, and the boxes take what people type.
  await make("Café", { title: "Crème", tags: ["big", "print"], expires_at: new Date(Date.now() + 1500).toISOString() });
  for (const query of ["q=creme", "q=https://s.example/Caf%25C3%25A9?qr", "tag=%23BIG", "tag=Print,+big"]) {
    await page.goto(`/?${query}`);
    assert.deepEqual(await page.locator(".links .short").allInnerTexts(), ["s.example/Café"], query);
  }
  await page.goto("/?q=cafe");
  await see(page, /^1 link$/);
  await bulk("Restore", "", "Nothing was changed. 1 link had not been revoked.");
  await bulk("Remove tag", "Big", "Untagged 1 link.");
  await bulk("Remove tag", "Big", "1 link did not have that tag");
  await bulk("Add tag", "PRINT, spring", "Tagged 1 link.");
  assert.deepEqual((await api("GET /v1/links/café")).tags, ["print", "spring"]);

  // A failed refresh shows nothing old, and a lost reply makes no second link.
  await page.goto("/");
  await page.getByText("Choose the code, and more").click();
  await field("Visit limit").fill("0");
  await page.getByText("Choose the code, and more").click();
  await page.fill("#paste", "example.org/once");
  await press(page, "Shorten");
  await field("Visit limit").fill("5");
  await page.route("**/v1/links", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await press(page, "Shorten");
  await see(page, "may or may not have done this");
  await press(page, "Shorten");
  await see(page, "Your short link is ready");
  assert.equal((await api("GET /v1/links?q=once")).links.length, 1);
  await page.route(/\/\?/, (route) => route.fulfill({ status: 502 }));
  await page.fill("#paste", "example.org/unseen");
  await press(page, "Shorten");
  await see(page, "Your short link is https://s.example/");
  await page.fill("#search", "anything");
  await see(page, "could not be brought up to date");
  assert.equal(await page.locator(".made, .links li").count(), 0);
  await page.unrouteAll();
  await page.goto("/fleet");
  await page.route("**/fleet", (route) => route.abort());
  await see(page, "could not be brought up to date");
  assert.equal(await page.locator("[data-status=connected]").count(), 0);
  await page.unrouteAll();
  await see(page, "1 of 1");

  for (const code of ["first", "second"]) {
    await make(code, { split: [{ url: `example.org/true-${code}`, weight: 1 }] });
    await fetch(`${EDGE}/.well-known/report?${code}`, { method: "POST", body: "reason=scam" });
  }
  await page.goto("/abuse");
  await see(page, "example.org/true-second");
  await page.getByRole("button", { name: "Dismiss" }).first().click();
  await see(page, "1 waiting report");
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await page.goto("/abuse?cursor=1");
  await see(page, "They are all on newer pages");
  assert.equal((await api("GET /v1/reports")).total, 1);

  // Only what was previewed is imported.
  const file = `${mkdtempSync(`${tmpdir()}/carom-`)}/links.csv`;
  const choose = async (code) => {
    writeFileSync(file, `code,url\n${code},example.org/${code}\n`);
    await page.setInputFiles("[type=file]", file);
    await see(page, `example.org/${code}`);
  };
  await page.goto("/import");
  await choose("before");
  await choose("mended");
  writeFileSync(file, "code,url\nnever-shown,example.org/never-shown\n");
  await press(page, "Import 1 link");
  await see(page, "has changed since you chose it");

  // A new sign-in in another tab does not spoil this one.
  await page.goto("/webhooks");
  const other = await page.context().newPage();
  await other.goto("/");
  await press(other, "Sign out");
  await other.getByLabel("Key").fill(KEY);
  await press(other, "Sign in");
  await see(other, "Shorten");
  await page.getByLabel("Address").fill("http://localhost:9/hook");
  await press(page, "Add a webhook");
  await press(page, "Done");
  await press(page, "Send a test");
  await see(page, "The test has failed");
  await page.getByRole("link", { name: "Deliveries" }).click();
  await see(page.locator("#calls"), "test");
});
