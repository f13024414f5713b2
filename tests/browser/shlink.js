// Shlink's own SDK, on which its web client is built.

import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { ShlinkApiClient } from "@shlinkio/shlink-js-sdk";
import { FetchHttpClient } from "@shlinkio/shlink-js-sdk/fetch";
import { KEY, SERVER, visit } from "./support.js";

const withKey = (apiKey) => new ShlinkApiClient(new FetchHttpClient(), { baseUrl: SERVER, apiKey });
const shlink = withKey(KEY);
const fails = (call, kind) => assert.rejects(call, { type: `https://shlink.io/api/error/${kind}` });
const codes = async (query) => (await shlink.listShortUrls(query)).data.map((link) => link.shortCode).join(" ");

assert.equal((await shlink.health()).status, "pass");
await fails(withKey("wrong").listTags(), "invalid-api-key");
const validUntil = "2099-01-01T00:00:00+00:00";
const made = await shlink.createShortUrl({
  longUrl: "https://example.com/a",
  customSlug: "a/b",
  tags: ["red"],
  validUntil,
});
assert.deepEqual([made.shortUrl, made.domain, made.meta.validUntil], ["https://s.example/a/b", null, validUntil]);
assert.equal((await shlink.createShortUrl({ longUrl: made.longUrl, findIfExists: true })).shortCode, "a/b");
await fails(shlink.createShortUrl({ longUrl: "https://example.org", customSlug: "a/b" }), "non-unique-slug");
await assert.rejects(shlink.createShortUrl({ longUrl: "no address" }), { status: 400, invalidElements: ["longUrl"] });
for (const customSlug of ["zed", "gone", "mid"])
  await shlink.createShortUrl({ longUrl: "https://example.com/z", customSlug, tags: [customSlug] });
await shlink.deleteShortUrl({ shortCode: "gone" });
await fails(shlink.getShortUrl({ shortCode: "gone" }), "short-url-not-found");
assert.equal((await visit("gone")).status, 410);

const page = await shlink.listShortUrls({ page: "2", itemsPerPage: 2 });
assert.deepEqual(page.pagination, {
  currentPage: 2,
  pagesCount: 2,
  itemsPerPage: 2,
  itemsInCurrentPage: 1,
  totalItems: 3,
});
assert.equal(await codes({}), "mid zed a/b");
assert.equal(await codes({ orderBy: { field: "shortCode", dir: "DESC" } }), "zed mid a/b");
assert.equal(await codes({ tags: ["red", "zed"] }), "zed a/b");
assert.equal(await codes({ searchTerm: "zed" }), "zed");
const edited = await shlink.updateShortUrl(made, { title: "Title", validUntil: null });
assert.deepEqual([edited.title, edited.meta.validUntil, edited.tags], ["Title", null, ["red"]]);

const conditions = [
  { type: "language", matchKey: null, matchValue: "de" },
  { type: "query-param", matchKey: "x", matchValue: "1" },
];
await shlink.setShortUrlRedirectRules(made, { redirectRules: [{ longUrl: "https://example.com/de", conditions }] });
assert.deepEqual((await shlink.getShortUrlRedirectRules(made)).redirectRules[0].conditions, conditions);
const byCity = [{ longUrl: made.longUrl, conditions: [{ type: "geolocation-city-name", matchValue: "Bonn" }] }];
await fails(shlink.setShortUrlRedirectRules(made, { redirectRules: byCity }), "invalid-data");
const reply = await visit("a/b?x=1", { "Accept-Language": "de", Referer: "https://news.example/" });
assert.equal(reply.headers.get("location"), "https://example.com/de?x=1");

for (let tries = 0; (await shlink.getVisitsOverview()).nonOrphanVisits.total === 0; tries++) {
  assert.ok(tries < 200, "the click was not counted");
  await setTimeout(50);
}
const startDate = "2020-01-01T00:00:00+01:00";
for (const visits of [
  await shlink.getShortUrlVisits(made, { page: 1, itemsPerPage: 5000, startDate, excludeBots: true }),
  await shlink.getTagVisits("red"),
  await shlink.getDomainVisits("DEFAULT"),
  await shlink.getNonOrphanVisits(),
])
  assert.deepEqual([visits.pagination.totalItems, visits.data[0].referer], [1, "https://news.example/"]);

await fails(shlink.editTag({ oldName: "red", newName: "zed" }), "tag-conflict");
await fails(shlink.getTagVisits("none"), "tag-not-found");
await shlink.editTag({ oldName: "red", newName: "blue" });
await shlink.deleteTags(["zed", "mid", "gone"]);
assert.deepEqual((await shlink.listTags()).data, ["blue"]);
assert.equal((await shlink.tagsStats()).data[0].visitsSummary.total, 1);

await shlink.editDomainRedirects({
  domain: "s.example",
  invalidShortUrlRedirect: "https://example.com{ORIGINAL_PATH}",
});
assert.equal((await visit("other")).headers.get("location"), "https://example.com/other");
assert.equal((await shlink.listDomains()).data[0].isDefault, true);
await fails(shlink.mercureInfo(), "mercure-not-configured");
