// Asks the stats pages what a marketing team would.

import assert from "node:assert/strict";
import { api, browse, SIGN_IN_LINK, see, visit } from "./support.js";

const COUNTRIES = ["DE", "DE", "DE", "FR", "US", "US", "BR", "IN", "JP", "GB", "SE", "NG", "AU"];

await api("POST /v1/links", { url: "https://example.com/old?utm_campaign=spring", alias: "sale" });
for (const [number, country] of COUNTRIES.entries()) {
  const referrer = number % 2 ? `https://site${number}.example/` : "https://l.instagram.com/";
  await visit(number % 3 ? "sale" : "sale?qr&utm_source=poster", { "CF-IPCountry": country, Referer: referrer });
}

await browse(async (page) => {
  const clicks = (number) => page.locator(`.totals div:first-child dd:text-is("${number}")`).waitFor();
  const shoot = (name) =>
    process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
  await page.goto(SIGN_IN_LINK);
  await page.goto("/stats");
  await clicks(13);
  assert.equal(await page.locator("#latest tbody tr").count(), 10);
  await shoot("all");

  // Filters combine, and live in the address.
  await page.locator("#by-referrer").getByRole("link", { name: "instagram.com" }).click();
  await clicks(7);
  await page.locator(".map").getByRole("link", { name: "Germany" }).click();
  await clicks(2);
  assert.match(page.url(), /referrer=instagram\.com/);
  await page.reload();
  await clicks(2);
  await shoot("filtered");
  await page.locator("#filter-referrer").click();
  await clicks(3);
  await page.goBack();
  await clicks(2);
  await page.getByRole("link", { name: "Clear all" }).click();
  await clicks(13);

  const sweden = page.locator("#by-country").getByText("Sweden");
  assert.equal(await sweden.isVisible(), false);
  await page.locator("#show-country").click();
  await sweden.waitFor();

  // The chart's bars are the steps that it names, and those of its CSV.
  const steps = async () => {
    const csv = await (await page.request.get(await page.locator("#csv").getAttribute("href"))).text();
    return csv.split("\n").filter((line) => line.startsWith('"series"')).length;
  };
  await page.locator("#range-year").click();
  await see(page, "Per week, in Asia/");
  assert.equal(await page.locator(".chart .for-wide rect.hover").count(), await steps());
  await page.getByLabel("Step").selectOption("month");
  await see(page, "Per month");
  assert.equal(await page.locator(".chart .for-wide rect.hover").count(), await steps());

  await page.locator("#range-week").click();
  await see(page, "Per day");
  await page.getByLabel("Compare with").selectOption("previous");
  await see(page, "none before");
  await page.getByLabel("From").fill("2020-01-01");
  await page.getByLabel("To", { exact: true }).fill("2020-01-31");
  await see(page, "No clicks in this range");
  assert.match(page.url(), /from=2020-01-01.*to=2020-01-31/);

  // A click that comes while the tab is hidden shows on the return.
  const setHidden = (hidden) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, hidden);
  await page.goto("/stats");
  await page.locator("#by-links").getByRole("link").click();
  await page.locator("[data-live][data-connected]").waitFor();
  await setHidden(true);
  await api("PATCH /v1/links/sale", { url: "https://example.com/new" });
  await visit("sale");
  while ((await api("GET /v1/links/sale/stats")).clicks < 14);
  await setHidden(false);
  await clicks(14);
  assert.match(
    await page.locator("#by-destinations").innerText(),
    /old\?utm_campaign=spring\s+13\s+example.com\/new\s+1/,
  );
  await shoot("link");

  // Live comes back after a proxy's error.
  await page.route("**/v1/stats/live*", (route) => route.fulfill({ status: 502 }), { times: 1 });
  await page.reload();
  await page.locator("[data-live][data-connected]").waitFor();
  await visit("sale");
  await see(page.locator(".live"), "/sale");
  await clicks(15);
  await page.setViewportSize({ width: 390, height: 800 });
  await shoot("phone");
});
