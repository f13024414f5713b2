// Every page, on a desktop and a phone, with markup in every text. With SCREENSHOTS=DIR it saves a picture of each.

import assert from "node:assert/strict";
import { api, browse, EDGE, MARKUP, press, SERVER, visit } from "./support.js";

const long = `https://example.org/${"long".repeat(60)}?${MARKUP}`;
const { key } = await api("POST /v1/keys", { owner: MARKUP, role: "admin" });
const rules = [{ if: { query: [MARKUP] }, url: long }];
await api("POST /v1/links", {
  alias: "a",
  url: long,
  title: MARKUP,
  tags: [MARKUP],
  rules,
  split: [{ url: long, weight: 1 }],
});
await api("POST /v1/links", { alias: "b", url: long });
await api("POST /v1/links/b/block", { reason: MARKUP });
await api("PATCH /v1/domains/s.example", { robots_txt: `</textarea>${MARKUP}` });
await api("POST /v1/webhooks", { url: `http://localhost:9/${MARKUP}` });
await fetch(`${EDGE}/.well-known/report?a`, { method: "POST", body: new URLSearchParams({ reason: MARKUP }) });
await visit("a", { Referer: "https://news.example/" });

const pages =
  `/ /?made=a /?q=${encodeURIComponent(MARKUP)} /link?code=a /link?code=a&tab=edit /link?code=b&tab=history /link?code=none
  /stats /stats?range=hour /stats?range=all /import /export /people /audit /domains /webhooks /keys /abuse /fleet /reference /tags`.split(
    /\s+/,
  );

for (const [name, width, colorScheme] of [
  ["desktop", 1280, "light"],
  ["phone", 360, "dark"],
]) {
  const work = async (page) => {
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const made = await fetch(`${SERVER}/v1/sign-in-links`, {
      method: "POST",
      headers: { Authorization: `Bearer ${key}` },
    });
    await page.goto((await made.json()).path);
    for (const [index, address] of pages.entries()) {
      assert.equal((await page.goto(address)).status(), address.endsWith("none") ? 404 : 200, address);
      const flaws = await page.evaluate(() => ({
        overflow: document.documentElement.scrollWidth - innerWidth > 0,
        injected: document.querySelectorAll('img[src="x"]').length,
        unlabelled: [...document.querySelectorAll("input:not([hidden]), select, textarea")].filter(
          (input) => input.labels?.length === 0 && !input.ariaLabel,
        ).length,
      }));
      assert.deepEqual(flaws, { overflow: false, injected: 0, unlabelled: 0 }, `${name} ${address}`);
      if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${index}.png` });
    }
    const before = await background();
    assert.equal(before, colorScheme === "dark" ? "rgb(16, 20, 19)" : "rgb(245, 246, 244)");
    await press(page, "Switch between light and dark");
    await page.reload();
    assert.notEqual(await background(), before);
  };
  await browse(work, { viewport: { width, height: 800 }, colorScheme });
}
