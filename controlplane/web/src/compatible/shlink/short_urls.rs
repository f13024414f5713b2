//! Shlink's short URLs, which are Carom's links.

use axum::http::Method;
use carom_model::limits::SEARCH_CHARS;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Call, date, paged, visits_summary};
use crate::compatible::native::{items, text};
use crate::own_api::link_route;
use crate::problem::{Problem, Result};

/// Shlink's name for each field, and Carom's. The last two are only for a new link.
pub const FIELDS: [(&str, &str); 9] = [
    ("longUrl", "url"),
    ("title", "title"),
    ("tags", "tags"),
    ("validSince", "starts_at"),
    ("validUntil", "expires_at"),
    ("maxVisits", "max_visits"),
    ("forwardQuery", "forward_query"),
    ("customSlug", "alias"),
    ("domain", "domain"),
];

/// Forms send an empty text for no value, and a number as a text.
fn translated(given: &Value, fields: &[(&str, &str)]) -> Value {
    let field = |&(theirs, ours): &(&str, &str)| {
        let value = match given.get(theirs)? {
            Value::String(text) if text.is_empty() && ours != "url" => Value::Null,
            Value::String(text)
                if ours == "max_visits"
                    && let Ok(number) = text.parse::<i64>() =>
            {
                number.into()
            }
            value => value.clone(),
        };
        Some((ours.to_owned(), value))
    };
    Value::Object(fields.iter().filter_map(field).collect())
}

fn presented(link: &Value, default_host: &str) -> Value {
    json!({
        "shortCode": link["code"], "shortUrl": link["short_url"], "longUrl": link["url"], "dateCreated": date(&link["created_at"]),
        "visitsSummary": visits_summary([link["clicks"].as_u64().unwrap_or(0), 0]), "visitsCount": link["clicks"], "tags": link["tags"],
        "meta": { "validSince": date(&link["starts_at"]), "validUntil": date(&link["expires_at"]), "maxVisits": link["max_visits"] },
        "domain": Some(&link["domain"]).filter(|host| *host != default_host), "title": link["title"], "crawlable": true,
        "forwardQuery": link["forward_query"], "hasRedirectRules": !items(&link["rules"]).is_empty(),
    })
}

impl Call {
    pub(super) async fn show(&self, link: &Value) -> Result<Value> {
        Ok(presented(link, &self.default_host().await?))
    }

    pub(super) async fn create(&self, given: &Value) -> Result<Value> {
        let mut body = translated(given, &FIELDS);
        match (text(&given["pathPrefix"]), text(&given["customSlug"])) {
            ("", _) => {}
            (_, "") => {
                return Err(Problem::invalid("pathPrefix", "needs a customSlug, since a generated code has no prefix"));
            }
            (prefix, slug) => body["alias"] = format!("{prefix}{slug}").into(),
        }
        if given["findIfExists"] == true
            && let Some(link) = self.existing(&body).await?
        {
            return self.show(&link).await;
        }
        (body["forward_query"], body["replace_query"], body["reuse"]) =
            ((given["forwardQuery"] != false).into(), true.into(), false.into());
        self.show(&self.native.call(Method::POST, "/v1/links", &body).await?).await
    }

    /// The newest link that has the target, and all else that is given of its code, dates, limit and tags.
    async fn existing(&self, wanted: &Value) -> Result<Option<Value>> {
        let words: String =
            wanted["alias"].as_str().unwrap_or(text(&wanted["url"])).chars().take(SEARCH_CHARS).collect();
        let domain =
            if wanted["domain"].is_null() { self.default_host().await? } else { text(&wanted["domain"]).into() };
        let is_it = |link: &Value| {
            let has = |field: &str, own: &str| wanted[field].is_null() || wanted[field] == link[own];
            let has_time = |field: &str| wanted[field].is_null() || time(&wanted[field]) == time(&link[field]);
            has("url", "url")
                && has("alias", "code")
                && has("max_visits", "max_visits")
                && has_time("starts_at")
                && has_time("expires_at")
                && items(&wanted["tags"]).iter().all(|tag| items(&link["tags"]).contains(tag))
        };
        Ok(self
            .native
            .links(&[("q", &words), ("domain", &domain)], 1, is_it)
            .await?
            .pop()
            .filter(|_| !wanted["url"].is_null()))
    }

    pub(super) async fn edit(&self, code: &str) -> Result<Value> {
        self.show(&self.change(Method::PATCH, code, &translated(&self.body, &FIELDS[..FIELDS.len() - 2])).await?).await
    }

    pub(super) async fn delete(&self, code: &str) -> Result<Value> {
        self.change(Method::DELETE, code, &Value::Null).await
    }

    pub(super) async fn change(&self, method: Method, code: &str, body: &Value) -> Result<Value> {
        self.native.link(code, self.query.get("domain")).await?;
        self.native.call(method, &link_route(code, self.query.get("domain"), ""), body).await
    }

    pub(super) async fn list(&self) -> Result<Value> {
        let (query, page, default_host) = (&self.query, self.page(Some(10))?, self.default_host().await?);
        let bound = |name| {
            let time = Some(query.get(name)).filter(|time| !time.is_empty()).map(str::parse::<Timestamp>);
            time.transpose().map_err(|_| Problem::invalid(name, "must be a time like 2030-01-31T09:00:00+00:00"))
        };
        let (start, end) = (bound("startDate")?, bound("endDate")?);
        let (tags, excluded): (Vec<_>, Vec<_>) = (query.all("tags[]").collect(), query.all("excludeTags[]").collect());
        let hidden = [("excludeMaxVisitsReached", "exhausted"), ("excludePastValidUntil", "expired")];
        let hidden: Vec<_> =
            hidden.into_iter().filter(|(name, _)| query.get(name) == "true").map(|pair| pair.1).collect();
        let has_tags = |link: &Value, tags: &[&str], mode| {
            let has = |tag: &&str| items(&link["tags"]).iter().any(|own| own == tag);
            if query.get(mode) == "all" { tags.iter().all(has) } else { tags.iter().any(has) }
        };
        let keep = |link: &Value| {
            let made_at = time(&link["created_at"]);
            (tags.is_empty() || has_tags(link, &tags, "tagsMode"))
                && (excluded.is_empty() || !has_tags(link, &excluded, "excludeTagsMode"))
                && made_at >= start
                && (end.is_none() || made_at <= end)
                && !hidden.contains(&text(&link["status"]))
        };
        let tag =
            tags.first().filter(|_| tags.len() == 1 || query.get("tagsMode") == "all").copied().unwrap_or_default();
        let domain = Some(query.get("domain")).filter(|domain| *domain != "DEFAULT").unwrap_or(&default_host);
        let filter = [("q", query.get("searchTerm")), ("tag", tag), ("domain", domain)];
        let (order, direction) = query.get("orderBy").split_once('-').unwrap_or((query.get("orderBy"), "ASC"));
        let field = match order {
            "" | "dateCreated" => "created_at",
            "visits" | "nonBotVisits" => "clicks",
            "shortCode" => "code",
            "longUrl" => "url",
            "title" => "title",
            _ => {
                return Err(Problem::invalid(
                    "orderBy",
                    "must be longUrl, shortCode, dateCreated, title or visits, and -ASC or -DESC",
                ));
            }
        };
        let is_descending = order.is_empty() || direction == "DESC";
        let is_native = is_descending
            && ["created_at", "clicks"].contains(&field)
            && tags.len() <= 1
            && excluded.is_empty()
            && hidden.is_empty()
            && start.or(end).is_none();
        let (links, total) = if is_native {
            let sorted = [&filter[..], &[("sort", if field == "clicks" { "clicks" } else { "newest" })]].concat();
            (self.native.links(&sorted, page.end, keep).await?, self.native.count(&filter).await?)
        } else {
            let mut links = self.native.links(&filter, usize::MAX, keep).await?;
            links.reverse();
            links.sort_by_cached_key(|link| (link[field].as_u64(), text(&link[field]).to_lowercase()));
            if is_descending {
                links.reverse();
            }
            let total = links.len();
            (links, total)
        };
        let data = links.iter().skip(page.start).take(page.len()).map(|link| presented(link, &default_host)).collect();
        Ok(json!({ "shortUrls": paged(data, page, total) }))
    }
}

fn time(value: &Value) -> Option<Timestamp> {
    text(value).parse().ok()
}
