// The dashboard at /admin of a site that has nothing else: no request may leave that path.

import assert from "node:assert/strict";
import { api, browse, press, SERVER, SIGN_IN_LINK, see } from "./support.js";

await browse(async (page) => {
  const strays = [];
  page.on("request", (request) => {
    if (request.url().startsWith("http") && !request.url().startsWith(`${SERVER}/`)) strays.push(request.url());
  });
  await api("POST /v1/domains", { host: "bücher.example" });
  await api("POST /v1/links", { url: "https://example.org", alias: "buch", domain: "bücher.example" });
  await page.goto(SIGN_IN_LINK);
  await see(page, "bücher.example/buch");
  await page.locator("#paste").fill("https://example.com/pricing");
  await press(page, "Shorten");
  await see(page.locator("#made"), "example.com/s/");
  await page.locator(".links li a[href*='/link?']").first().click();
  await page.getByRole("link", { name: "History" }).click();
  await page.getByRole("link", { name: "Try a visit" }).click();
  await see(page, "to https://example.com/pricing");
  const pages = await page.locator(".side nav a").evaluateAll((links) => links.map((link) => link.href));
  for (const address of pages) assert.equal((await page.goto(address)).status(), 200, address);
  assert.ok((await page.context().cookies()).some(({ name, path }) => name.includes("session") && path === "/admin"));
  await press(page, "Sign out");
  await page.locator("#sign-in").waitFor();
  assert.deepEqual(strays, []);
});
