// From the first account to a colleague who leaves.

import assert from "node:assert/strict";
import { api, browse, press, SIGN_IN_LINK, see, visit } from "./support.js";

const PASSWORD = "correct horse";

await browse(async (page) => {
  const shoot = (name) =>
    process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
  const invite = async (owner) => {
    await page.goto(`/people?owner=${owner}`);
    await page.getByLabel("Email address").fill("ann@example.com");
    await press(page, "Invite");
    return page.innerText(".secret");
  };
  await page.goto(SIGN_IN_LINK);
  await page.getByText("Make the first account").click();
  await page.getByLabel("Your email address").fill("boss@example.com");
  await press(page, "Choose a password");
  await see(page, "Join admin");
  await page.getByLabel("Password").fill(PASSWORD);
  await shoot("join");
  await press(page, "Join");
  await see(page.locator(".who"), "boss@example.com");
  const links = [await invite("marketing"), await invite("sales")];

  await browse(async (ann) => {
    for (const link of links) {
      await ann.goto(link);
      await ann.getByLabel("assword").fill(PASSWORD);
      await press(ann, "Join");
      await see(ann, "No links yet");
    }
    await press(ann, "Sign out");
    await ann.getByLabel("Email address").fill("ann@example.com");
    await ann.getByLabel("Password").fill(PASSWORD);
    await press(ann, "Sign in");
    await ann.locator("[data-switch-team]").selectOption("marketing");
    await see(ann, "member in marketing");
    await ann.fill("#paste", "example.org/hidden");
    await press(ann, "Shorten");
    await ann.getByText("Edit and see clicks").click();
    await ann.getByRole("link", { name: "Edit", exact: true }).click();
    await ann.locator("#editor").getByLabel("Team").fill("sales");
    await press(ann, "Save");
    await see(ann.locator("#summary"), "Of sales");
    await ann.getByRole("link", { name: "Clicks" }).click();
    await press(ann, "Share");
    const path = await ann.locator("#sharing a").getAttribute("href");
    await visit((await api("GET /v1/links")).links[0].code);

    await page.goto("/people?owner=sales");
    await shoot("people");
    await press(page, "Remove");
    await press(page.getByRole("dialog"), "Remove");
    await see(page, "Nobody has joined yet");
    await ann.reload();
    await see(ann, "There is no such link in this team");

    await page.goto("/audit");
    await see(page, "removed");
    await shoot("audit");
    await page.context().clearCookies();
    await page.goto(path);
    await see(page, "Firefox");
    assert.doesNotMatch(await page.content(), /example\.org/);
    await shoot("shared");
  });
});
