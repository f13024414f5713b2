// Signing in through `oidc-provider`, a certified implementation of OpenID Connect.

import assert from "node:assert/strict";
import Provider from "oidc-provider";
import { api, browse, press, SERVER, see } from "./support.js";

const { ISSUER } = process.env;
const provider = new Provider(ISSUER, {
  clients: [{ client_id: "carom", client_secret: "a secret+", redirect_uris: [`${SERVER}/oidc/callback`] }],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({
      sub,
      email: sub,
      email_verified: !sub.startsWith("unverified"),
      groups: sub.split("@")[0].split("+"),
    }),
  }),
});
// Its sample pages would load a font.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import[^;]*;/g, "");
});
const server = provider.listen(new URL(ISSUER).port, "127.0.0.1");

await browse(async (page) => {
  const signIn = async (email) => {
    await page.context().clearCookies();
    await page.goto("/");
    await press(page, "Continue with single sign-on");
    await page.fill("[name=login]", email);
    await page.fill("[name=password]", "any");
    await press(page, "Sign-in");
    await press(page, "Continue");
  };
  await signIn("eve@evil-team.example");
  await see(page, "eve@evil-team.example may not sign in here");
  await signIn("unverified@team.example");
  await see(page, "is verified");
  await signIn("boss@team.example");
  await page.getByRole("link", { name: "Fleet" }).waitFor();

  await signIn("agency+leads+unknown@elsewhere.example");
  await see(page, "manager in client");
  await api("POST /v1/invitations", { owner: "guests", email: "guest@elsewhere.example", role: "viewer" });
  await signIn("guest@elsewhere.example");
  await see(page, "viewer in guests");

  const callback = page.waitForRequest(/oidc\/callback/);
  await signIn("Ann@team.example");
  await page.fill("#paste", "example.org");
  await press(page, "Shorten");
  await see(page, "Your short link is ready");
  assert.equal((await api("GET /v1/links")).links[0].owner, "ann@team.example");
  assert.equal(await page.getByRole("link", { name: "Fleet" }).count(), 0);
  await page.goto((await callback).url());
  await see(page, "did not begin in this browser");
});
server.close();
