// Follows a link twice, with a pause in which the edge closes the connection: returning.js LINK FLAG...

import { chromium } from "playwright-core";
import { executablePath, QUIET } from "./support.js";

const [link, ...flags] = process.argv.slice(2);
const resolver = "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
const browser = await chromium.launch({ executablePath, args: [...QUIET, "--no-proxy-server", resolver, ...flags] });
const page = await browser.newPage();
await page.goto(`${link}?first`);
await page.waitForTimeout(4000);
await page.goto(`${link}?again`);
await browser.close();
