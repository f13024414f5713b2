//! `/rest/v1` to `/rest/v3`, as Shlink answers them: its routes, its errors and its paging.

mod labels;
mod rules;
mod short_urls;
mod visits;

use std::ops::Range;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use carom_engines::HEALTH_TIMEOUT;
use carom_model::limits::BODY_BYTES;
use carom_service::feed::Fleet;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::native::{Native, Parameters, text};
use crate::extract::{parse_json, read_body};
use crate::problem::{Problem, Result};

/// Clients choose by it what to offer. Later versions have filters and conditions that Carom lacks.
const VERSION: &str = "4.4.0";

/// One request of a client.
struct Call {
    native: Native,
    query: Parameters,
    body: Value,
}

pub async fn answer(Extension(api): Extension<Router>, fleet: Arc<Fleet>, request: Request) -> Response {
    let ((parts, body), mut query) = (request.into_parts(), Parameters::default());
    query.add_encoded(parts.uri.query().unwrap_or_default().as_bytes());
    let path: Vec<_> =
        parts.uri.path().split('/').skip(2).map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
    let path: Vec<&str> = path.iter().map(|part| &**part).collect();
    let route = if let ["v1" | "v2" | "v3", route @ ..] = &path[..] { route } else { &path };
    let field = |name| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_one_step = route == ["short-urls", "shorten"] && parts.method == Method::GET;
    let key = if is_one_step { query.get("apiKey") } else { field("x-api-key") }.to_owned();
    let wants_text = match query.get("format") {
        "" => field("accept").starts_with("text/plain"),
        format => format.eq_ignore_ascii_case("txt"),
    };
    let native = Native::new(api, &parts.headers, &key);
    if route == ["health"] {
        return health(matches!(timeout(HEALTH_TIMEOUT, fleet.head()).await, Ok(Ok(_))));
    }
    let outcome = async {
        let body = read_body(body, BODY_BYTES).await?;
        let body = if body.is_empty() { json!({}) } else { parse_json(&body)? };
        Call { native, query, body }.route(parts.method.as_str(), route).await
    };
    match outcome.await {
        Ok(Value::Null) => StatusCode::NO_CONTENT.into_response(),
        Ok(link) if wants_text && (is_one_step || route == ["short-urls"] && parts.method == Method::POST) => {
            text(&link["shortUrl"]).to_owned().into_response()
        }
        Ok(reply) => Json(reply).into_response(),
        Err(problem) => failure(&problem, route, key.is_empty()),
    }
}

impl Call {
    /// A null reply is none. A code may have slashes.
    async fn route(&self, method: &str, route: &[&str]) -> Result<Value> {
        let lacking = |cause| Err(Problem::new(StatusCode::NOT_IMPLEMENTED, cause));
        let domain = self.query.get("domain");
        match (method, route) {
            ("GET", ["short-urls"]) => self.list().await,
            ("POST", ["short-urls"]) => self.create(&self.body).await,
            ("GET", ["short-urls", "shorten"]) => self.create(&json!({ "longUrl": self.query.get("longUrl") })).await,
            ("GET", ["short-urls", code @ .., "visits"]) if !code.is_empty() => {
                self.visits(&[("code", &code.join("/")), ("domain", domain)]).await
            }
            ("DELETE", ["short-urls", _, .., "visits"] | ["visits", "orphan"]) => {
                lacking("Carom does not delete single visits")
            }
            ("GET", ["short-urls", code @ .., "redirect-rules"]) if !code.is_empty() => {
                self.rules(&code.join("/")).await
            }
            ("POST", ["short-urls", code @ .., "redirect-rules"]) => self.set_rules(&code.join("/")).await,
            ("GET", ["short-urls", code @ ..]) => self.show(&self.native.link(&code.join("/"), domain).await?).await,
            ("PATCH", ["short-urls", code @ ..]) => self.edit(&code.join("/")).await,
            ("DELETE", ["short-urls", code @ ..]) => self.delete(&code.join("/")).await,
            ("GET", ["tags"]) => self.tags(false).await,
            ("GET", ["tags", "stats"]) => self.tags(true).await,
            ("PUT", ["tags"]) => self.rename_tag().await,
            ("DELETE", ["tags"]) => self.delete_tags().await,
            ("GET", ["tags", tag @ .., "visits"]) => {
                self.visits(&[("tag", &self.known_tag(&tag.join("/")).await?)]).await
            }
            ("GET", ["domains"]) => self.domains().await,
            ("PATCH", ["domains", "redirects"]) => self.set_redirects().await,
            ("GET", ["domains", "DEFAULT", "visits"]) => self.visits(&[("domain", &self.default_host().await?)]).await,
            ("GET", ["domains", host, "visits"]) => self.visits(&[("domain", host)]).await,
            ("GET", ["visits"]) => self.overview().await,
            ("GET", ["visits", "non-orphan"]) => self.visits(&[]).await,
            ("GET", ["visits", "orphan"]) => lacking("Carom keeps only counts of unknown codes, at /v1/stats/unknown"),
            ("GET", ["mercure-info"]) => lacking("Carom has no Mercure hub; its live stream is at /v1/stats/live"),
            _ => Err(Problem::not_found("route: is none of Shlink's that Carom has")),
        }
    }

    async fn default_host(&self) -> Result<String> {
        Ok(text(&self.native.get("/v1/domains").await?["domains"][0]["host"]).into())
    }

    /// The places of the items on the page that is asked for. `None` as the default size, or -1, puts all on one.
    fn page(&self, default_size: Option<i64>) -> Result<Range<usize>> {
        let (page, size) =
            (self.query.number("page")?.unwrap_or(1), self.query.number("itemsPerPage")?.or(default_size));
        match (page, size) {
            (..=0, _) => Err(Problem::invalid("page", "must be at least 1")),
            (_, None | Some(-1)) => Ok(0..usize::MAX),
            (_, Some(..=0)) => Err(Problem::invalid("itemsPerPage", "must be at least 1, or -1 for all")),
            (_, Some(size)) => {
                let start = (page - 1).saturating_mul(size) as usize;
                Ok(start..start + size as usize)
            }
        }
    }
}

fn paged(data: Vec<Value>, page: Range<usize>, total: usize) -> Value {
    let size = if page.end == usize::MAX { total } else { page.len() };
    let pagination = json!({
        "currentPage": page.start / page.len() + 1, "pagesCount": total.div_ceil(size.max(1)).max(1), "itemsPerPage": size,
        "itemsInCurrentPage": data.len(), "totalItems": total,
    });
    json!({ "data": data, "pagination": pagination })
}

fn visits_summary([people, bots]: [u64; 2]) -> Value {
    json!({ "total": people + bots, "nonBots": people, "bots": bots })
}

/// Shlink writes an offset, where Carom has `Z`.
fn date(time: &Value) -> Value {
    time.as_str().map(|time| time.replace('Z', "+00:00")).into()
}

fn health(is_up: bool) -> Response {
    let links = json!({ "about": "https://shlink.io", "project": "https://github.com/shlinkio/shlink" });
    let reply = json!({ "status": if is_up { "pass" } else { "fail" }, "version": VERSION, "links": links });
    let status = if is_up { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, [(header::CONTENT_TYPE, "application/health+json")], reply.to_string()).into_response()
}

fn failure(problem: &Problem, route: &[&str], lacks_key: bool) -> Response {
    let (field, cause) = problem.detail.split_once(": ").unwrap_or_default();
    let field = field.split(['[', '.']).next().unwrap_or_default();
    let (status, kind, title) = match (problem.status, field, route.first().copied()) {
        (401, ..) if lacks_key => (401, "missing-authentication", "Invalid authorization"),
        (401, ..) => (401, "invalid-api-key", "Invalid API key"),
        (400, ..) => (400, "malformed-request-body", "Malformed request body"),
        (409, "alias", _) => (400, "non-unique-slug", "Invalid custom slug"),
        (409, _, Some("tags")) => (409, "tag-conflict", "Tag conflict"),
        (403, _, Some("tags")) => (403, "forbidden-tag-operation", "Forbidden tag operation"),
        (404, "tag", _) => (404, "tag-not-found", "Tag not found"),
        (404 | 422, "host" | "domain", Some("domains")) => (404, "domain-not-found", "Domain not found"),
        (404, "code", _) => (404, "short-url-not-found", "Short URL not found"),
        (422, "domain", Some("short-urls")) if route.len() > 1 => (404, "short-url-not-found", "Short URL not found"),
        (422, ..) => (400, "invalid-data", "Invalid data"),
        (501, _, Some("mercure-info")) => (501, "mercure-not-configured", "Mercure integration not configured"),
        (status, ..) => (status, "", problem.status_code().canonical_reason().unwrap_or_default()),
    };
    let field = short_urls::FIELDS.iter().find(|pair| pair.1 == field).map_or(field, |pair| pair.0);
    let detail = match kind {
        "missing-authentication" | "invalid-api-key" => "Give a key of Carom in the header X-Api-Key.".into(),
        "invalid-data" | "non-unique-slug" => format!("{field}: {cause}"),
        _ => problem.detail.clone(),
    };
    let kind = if kind.is_empty() { "about:blank".into() } else { format!("https://shlink.io/api/error/{kind}") };
    let mut reply = json!({ "type": kind, "title": title, "detail": detail, "status": status });
    if title == "Invalid data" {
        reply["invalidElements"] = json!([field]);
    }
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(header::CONTENT_TYPE, "application/problem+json")], reply.to_string()).into_response()
}
