//! Shlink's tags and domains.

use axum::http::Method;
use carom_model::refusal::Refusal;
use serde_json::{Map, Value, json};

use super::{Call, paged, visits_summary};
use crate::compatible::native::{items, text};
use crate::own_api::path_segment;
use crate::problem::{Problem, Result};

/// The stats are asked about each tag by itself.
const COUNTED_TAGS: usize = 1000;

/// Shlink's name for each of a domain's redirects, and Carom's. Carom does not tell the last two apart.
const REDIRECTS: [(&str, &str); 3] = [
    ("baseUrlRedirect", "root_url"),
    ("regular404Redirect", "not_found_url"),
    ("invalidShortUrlRedirect", "not_found_url"),
];

impl Call {
    pub(super) async fn tags(&self, with_stats: bool) -> Result<Value> {
        let (all, page, words) =
            (self.native.get("/v1/tags").await?, self.page(None)?, self.query.get("searchTerm").to_lowercase());
        let found = items(&all["tags"]).iter().filter(|tag| text(&tag["name"]).to_lowercase().contains(&words));
        let mut tags: Vec<_> = found.map(|tag| json!({ "tag": tag["name"], "shortUrlsCount": tag["links"] })).collect();
        let (order, direction) = self.query.get("orderBy").split_once('-').unwrap_or_default();
        let sort = |tags: &mut Vec<Value>, number: &str| {
            tags.sort_by_key(|tag| tag.pointer(number).and_then(Value::as_u64));
            if direction == "DESC" {
                tags.reverse();
            }
        };
        let (total, is_by_visits) = (tags.len(), with_stats && order.to_lowercase().ends_with("visits"));
        let on_page = |tags: Vec<Value>| tags.into_iter().skip(page.start).take(page.len()).collect::<Vec<_>>();
        if !is_by_visits {
            sort(&mut tags, &format!("/{order}"));
            tags = on_page(tags);
        }
        if !with_stats {
            tags = tags.into_iter().map(|mut tag| tag["tag"].take()).collect();
        } else if tags.len() > COUNTED_TAGS {
            return Err(Problem::invalid(
                "itemsPerPage",
                format_args!("the visits of only {COUNTED_TAGS} tags are counted at once"),
            ));
        }
        for tag in tags.iter_mut().filter(|_| with_stats) {
            tag["visitsSummary"] = visits_summary(self.native.clicks("/v1/stats", text(&tag["tag"])).await?);
        }
        if is_by_visits {
            sort(&mut tags, if order == "visits" { "/visitsSummary/total" } else { "/visitsSummary/nonBots" });
            tags = on_page(tags);
        }
        Ok(json!({ "tags": paged(tags, page, total) }))
    }

    async fn is_in_use(&self, tag: &str) -> Result<bool> {
        let route = crate::own_api::address("/v1/links", [("tag", tag), ("limit", "1")]);
        Ok(!items(&self.native.get(&route).await?["links"]).is_empty() && !tag.is_empty())
    }

    pub(super) async fn known_tag(&self, tag: &str) -> Result<String> {
        if self.is_in_use(tag).await? { Ok(tag.into()) } else { Err(Problem::not_found("tag: no link has it")) }
    }

    pub(super) async fn rename_tag(&self) -> Result<Value> {
        let (old, new) = (self.known_tag(text(&self.body["oldName"])).await?, text(&self.body["newName"]));
        if old != new && self.is_in_use(new).await? {
            return Err(Refusal::conflict("newName: another tag has it").into());
        } else if old != new {
            self.native
                .call(Method::PATCH, &format!("/v1/tags/{}", path_segment(&old)), &json!({ "name": new }))
                .await?;
        }
        Ok(Value::Null)
    }

    pub(super) async fn delete_tags(&self) -> Result<Value> {
        for tag in self.query.all("tags[]") {
            let change = json!({ "filter": { "tag": tag }, "action": "edit", "remove_tags": [tag] });
            let outcome = self.native.call(Method::POST, "/v1/bulk", &change).await?;
            if outcome["matched"].as_u64() > Some(0) && outcome["skipped"] == outcome["matched"] {
                return Err(Refusal::forbidden("tags: this key cannot take the tag off its links").into());
            }
        }
        Ok(Value::Null)
    }

    pub(super) async fn domains(&self) -> Result<Value> {
        let all = self.native.get("/v1/domains").await?;
        let listed = |domain: &Value| json!({ "domain": domain["host"], "isDefault": domain["default"], "redirects": redirects(domain) });
        let data: Vec<_> = items(&all["domains"]).iter().map(listed).collect();
        Ok(json!({ "domains": { "data": data, "defaultRedirects": redirects(&Value::Null) } }))
    }

    pub(super) async fn set_redirects(&self) -> Result<Value> {
        let mut change = Map::new();
        for (value, ours) in REDIRECTS.iter().filter_map(|(theirs, ours)| Some((self.body.get(theirs)?, *ours))) {
            let url = Some(text(value))
                .filter(|url| !url.is_empty())
                .map(|url| url.replace("/{ORIGINAL_PATH}", "/{path}").replace("{ORIGINAL_PATH}", "/{path}"));
            if url.is_some() || !change.contains_key(ours) {
                change.insert(ours.into(), url.into());
            }
        }
        let host = self.body["domain"]
            .as_str()
            .filter(|host| !host.is_empty())
            .ok_or_else(|| Problem::invalid("body", "needs a domain"))?;
        Ok(redirects(
            &self.native.call(Method::PATCH, &format!("/v1/domains/{}", path_segment(host)), &change.into()).await?,
        ))
    }
}

fn redirects(domain: &Value) -> Value {
    Value::Object(REDIRECTS.iter().map(|(theirs, ours)| ((*theirs).into(), domain[ours].clone())).collect())
}
