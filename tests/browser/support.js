// Opens Chromium on the server that `tests/e2e/dashboard.rs` has started.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export const { SERVER, EDGE, KEY, SIGN_IN_LINK } = process.env;
export const MARKUP = '"><img src=x onerror=alert(1)>';

export const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
export const QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"];

/** Fails on any script error, dialog, broken policy, or request to another host. */
export async function browse(work, options = {}) {
  const browser = await chromium.launch({ executablePath, args: [...QUIET, "--disable-quic"] });
  const context = await browser.newContext({
    baseURL: SERVER,
    timezoneId: "Asia/Kolkata",
    permissions: ["clipboard-read", "clipboard-write"],
    ...options,
  });
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.warnings = 0;
  page.on("dialog", (dialog) => {
    if (dialog.type() === "beforeunload") page.warnings++;
    else faults.push(`a dialog: ${dialog.message()}`);
    return dialog.accept();
  });
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => /^(blob:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || faults.push(request.url()));
  try {
    await work(page);
  } catch (error) {
    console.error(page.url(), await page.innerText("body"));
    throw error;
  } finally {
    await browser.close();
    assert.deepEqual(faults, []);
  }
}

export async function api(line, body) {
  const [method, path] = line.split(" ");
  const reply = await fetch(SERVER + path, {
    method,
    body: JSON.stringify(body),
    headers: { Authorization: `Bearer ${KEY}` },
  });
  assert.ok(reply.ok, `${line}: ${reply.status}`);
  return reply.status === 204 ? null : reply.json();
}

export function visit(code, headers = {}) {
  const agent = "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0";
  return fetch(`${EDGE}/${code}`, { redirect: "manual", headers: { "User-Agent": agent, ...headers } });
}

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const see = (within, text) => within.getByText(text).first().waitFor();
