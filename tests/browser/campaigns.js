// A marketing team's day: templates, cards, branding, and changes to all the links that match.

import assert from "node:assert/strict";
import { api, browse, EDGE, press, SIGN_IN_LINK, see, visit } from "./support.js";

const LOGO =
  '<svg xmlns="http://www.w3.org/2000/svg" width="80" height="80"><circle cx="40" cy="40" r="38" fill="#c40"/></svg>';

await browse(async (page) => {
  const field = (label) => page.getByLabel(label, { exact: true }).first();
  const shoot = (name) =>
    process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
  await page.goto(SIGN_IN_LINK);

  await page.goto("/domains");
  await field("Length").fill("5");
  await page.getByLabel("Characters").selectOption("unambiguous");
  await field("Name").fill("Acme");
  await field("Colour").fill("#cc4400");
  await page.setInputFiles("[data-logo]", { name: "logo.svg", mimeType: "image/svg+xml", buffer: Buffer.from(LOGO) });
  await page.waitForFunction(() => document.querySelector('[name="pages.logo"]').value);
  await press(page, "Add a language");
  await field("Language").fill("de");
  await field("not found title").fill("Nicht gefunden");
  await press(page, "Save");
  await see(page, "There are 28,629,151 codes of 5 characters");
  await shoot("domain");
  assert.match(
    await (await visit("nothing", { "Accept-Language": "de" })).text(),
    /data:image\/png.*Acme.*Nicht gefunden/,
  );

  await page.goto("/tags");
  await field("Name").fill("Newsletter");
  await field("Source").fill("news & more");
  await press(page, "Save the template");
  await see(page, "1 template");
  await field("Name").fill("Newsletter");
  await press(page, "Save the template");
  await see(page, "“Newsletter” exists already");
  await page.keyboard.press("Escape");
  await page.goto("/");
  await page.getByText("Choose the code, and more").click();
  await page.getByLabel("Template").selectOption("Newsletter");
  await page.fill("#paste", "https://old.example/a?x=%2f#top");
  await field("Campaign").fill("spring");
  await field("Headline").fill("Spring sale");
  await field("Visit limit").fill("1");
  await page.getByLabel("Ask before").check();
  await press(page, "Add a reference");
  await field("Name").fill("order");
  await field("Value").fill("1234");
  await shoot("maker");
  await press(page, "Shorten");
  await see(page, "Your short link is ready");
  const [link] = (await api("GET /v1/links?metadata=order:1234")).links;
  assert.equal(link.url, "https://old.example/a?x=%2f&utm_source=news%20%26%20more&utm_campaign=spring#top");
  assert.equal(await field("Campaign").inputValue(), "");

  await page.goto(`/link?code=${link.code}&tab=edit`);
  assert.equal(await field("Source").inputValue(), "news & more");
  await field("Description").fill("Half price");
  await press(page, "Save");
  await see(page, "Saved.");
  const { card } = await api(`GET /v1/links/${link.code}`);
  assert.deepEqual(card, { title: "Spring sale", description: "Half price", image_url: null });
  await page.getByText("Print the QR code in colour").click();
  await field("Colour of the code").fill("#ffee00");
  await page.keyboard.press("Tab");
  await see(page, "Colour of the code: #ffee00 on #ffffff would not scan");
  await field("Colour of the code").fill("#cc4400");
  await page.getByLabel("With the domain's logo").check();
  await page.locator('.qr img[src*="logo=true"]').waitFor();
  await shoot("qr");
  await page.goto(`${EDGE}/${link.code}`);
  assert.equal(await page.locator("img").evaluate((logo) => logo.naturalWidth), 512);
  await shoot("confirmation");

  const links = Array.from({ length: 60 }, (_, n) => ({ url: `old.example/${n}`, tags: ["sale"] }));
  const { results } = await api("POST /v1/batch", { links });
  await visit(results[0].link.code);
  await page.goto("/?tag=SALE");
  await page.getByLabel("Select all", { exact: true }).check();
  await press(page, "Select all 60 that match");
  await press(page, "Replace host");
  await field("old host").fill("https://old.example/");
  await field("new host").fill("new.example");
  await press(page, "Preview");
  await see(page, "This changes 60 of the 60 links that match.");
  await shoot("bulk");
  await page.keyboard.press("Enter");
  await see(page, "Changed 60 links. 1/1");
  assert.equal((await api("GET /v1/links?q=new.example&count=true")).total, 60);
  for (let tries = 0; (await api("GET /v1/stats?tag=sale")).clicks === 0; tries++) {
    assert.ok(tries < 200, "the click was not counted");
    await page.waitForTimeout(50);
  }
  await page.getByLabel("Order", { exact: true }).selectOption("clicks");
  await page.locator('.links li:first-child [aria-label="1 in the last 7 days"]').waitFor();
  await shoot("sorted");

  await api(`PATCH /v1/links/${link.code}`, { tags: ["shop"] });
  await page.goto("/tags");
  await field("New name for shop").fill("still typing");
  await field("New name for sale").fill("#spring");
  await page.keyboard.press("Enter");
  await see(page, "Links changed: 60 of 60.");
  assert.equal((await api("GET /v1/stats?tag=spring")).clicks, 1);
  assert.equal(await field("New name for shop").inputValue(), "still typing");
  await shoot("tags");

  assert.equal((await page.goto("/link")).status(), 404);
  await page.goto("/stats?tag=spring, shop");
  await see(page, "one tag at a time");
  await page.goto("/export");
  await field("Only with this tag").fill("#Spring");
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "CSV")]);
  assert.match(download.url(), /tag=spring&/);

  const pressTwiceAfterALostReply = async (list, button, sign) => {
    await page.route(`**/v1/${list}`, (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await press(page, button);
    await see(page, "may or may not have done this");
    const [reply] = await Promise.all([page.waitForResponse(`**/v1/${list}`), press(page, button)]);
    const made = (await api(`GET /v1/${list}`))[list];
    assert.deepEqual([reply.status(), made.length, (await reply.json())[sign].length > 0], [201, 1, true]);
    return made[0];
  };
  await page.goto("/stats?tag=Spring");
  assert.equal((await pressTwiceAfterALostReply("shares", "Share", "path")).tag, "spring");
  await page.goto("/keys");
  await field("Owner").fill("admin");
  await field("Only links with this tag").fill("#Spring");
  assert.equal((await pressTwiceAfterALostReply("keys", "Make a key", "key")).tag, "spring");
  await page.goto("/webhooks");
  await field("Address").fill("https://localhost/hook");
  await pressTwiceAfterALostReply("webhooks", "Add a webhook", "secret");
});
