// Making, finding, editing and revoking links, and watching their clicks.

import assert from "node:assert/strict";
import { api, browse, press, SIGN_IN_LINK, see, visit } from "./support.js";

await browse(async (page) => {
  await page.goto(SIGN_IN_LINK);
  await see(page, "No links yet");
  await page.keyboard.type("javascript:1\n");
  await see(page, /Long address: has the scheme/);
  await page.fill("#paste", "example.org/first");
  await page.keyboard.press("Enter");
  await see(page, "Your short link is ready");
  await page.keyboard.press("Enter");
  await see(page, "Copied.");
  const [first] = (await api("GET /v1/links")).links;
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), first.short_url);
  await page.waitForFunction(() => document.querySelector(".qr img").naturalWidth > 0);

  await page.keyboard.press("n");
  await page.keyboard.type("example.org/menu");
  await page.getByText("Choose the code, and more").click();
  await page.getByLabel("Code", { exact: true }).fill("café/menu");
  await page.getByLabel("Tags").fill('print, "a,b"');
  await press(page, "Shorten with these");
  await page.locator("#made", { hasText: "café/menu" }).getByText("Edit and see clicks").click();

  const route = "/v1/links/caf%C3%A9%1Fmenu";
  await page.locator("[data-live][data-connected]").waitFor();
  await visit("café/menu", { Referer: "https://news.example/" });
  await see(page.locator(".live"), "Firefox · news.example");
  await see(page.locator(".shares"), "news.example");
  await see(page, /Asia\/(Kolkata|Calcutta) time/);
  assert.equal(await page.locator(".for-wide rect:not(.hover)").count(), 1);

  await page.getByRole("link", { name: "Edit", exact: true }).click();
  await page.locator("#editor").waitFor();
  const typed = {
    "Leads to": "example.org/new",
    Title: "Menu",
    Starts: "2020-01-01T05:30",
    Expires: "2999-01-01T05:30",
    Password: "open",
    "Visit limit": "5",
    "Seconds that": "9",
  };
  for (const [label, value] of Object.entries(typed)) await page.getByLabel(label).first().fill(value);
  await page.getByLabel("Redirect").selectOption("308");
  for (const box of await page.getByRole("checkbox").all()) await box.check();
  for (const language of ["de", "es, pt"]) {
    await press(page, "Add a rule");
    await page.getByLabel("Languages").last().fill(language);
    await page.getByLabel("Go to").last().fill("example.org/other");
  }
  await page.getByLabel("Move up").last().click();
  await press(page, "Add a destination");
  await page.keyboard.type("example.org/b");
  await press(page, "Save");
  await see(page, "Saved. 1/1 edges have confirmed.");
  const edited = await api(`GET ${route}`);
  const rule = (...language) => ({ if: { language }, url: "https://example.org/other" });
  assert.deepEqual(edited, {
    ...edited,
    url: "https://example.org/new",
    title: "Menu",
    tags: ["print", "a,b"],
    starts_at: "2020-01-01T00:00:00Z",
    expires_at: "2999-01-01T00:00:00Z",
    has_password: true,
    max_visits: 5,
    cache_seconds: 9,
    redirect_status: 308,
    forward_query: true,
    forward_path: true,
    strict: true,
    pinned: true,
    rules: [rule("es", "pt"), rule("de")],
    split: [{ url: "https://example.org/b", weight: 50 }],
  });
  await page.getByLabel("Remove the password").check();
  await page.getByLabel("Expires").fill("");
  await press(page, "Save");
  await page.locator('[data-version="3"]').waitFor();
  assert.deepEqual(await api(`GET ${route}`), { ...edited, version: 3, has_password: false, expires_at: null });
  await api(`PATCH ${route}`, { title: "Theirs" });
  await page.getByLabel("Title").fill("Mine");
  await press(page, "Save");
  await see(page, "Someone else has changed this link");

  await press(page, "Revoke");
  await press(page.getByRole("dialog"), "Revoke");
  await see(page, "Revoked. 1/1 edges have confirmed.");
  assert.equal((await visit("café/menu")).status, 410);

  await api("POST /v1/batch", {
    links: Array.from({ length: 60 }, (_, n) => ({ url: `example.org/${n < 3 ? "winter" : "summer"}/${n}` })),
  });
  await page.goto("/");
  await page.getByRole("link", { name: "Older" }).click();
  await see(page, "Theirs");
  await page.keyboard.type("/wint");
  await page.waitForFunction(() => document.querySelectorAll(".links li").length === 3);
  for (const [action, answer, done] of [
    ["Add tag", "cold", "Tagged 3 links."],
    ["Revoke", "", "Revoked 3 links. 1/1"],
  ]) {
    await page.getByLabel("Select all").check();
    await press(page, action);
    await page.keyboard.type(`${answer}\n`);
    await see(page, done);
  }
  assert.equal((await api("GET /v1/links?tag=cold&status=revoked")).links.length, 3);
  await page.getByLabel("Status").selectOption("blocked");
  await see(page, "No link matches");
});
