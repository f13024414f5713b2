//! `/yourls-api.php`, as YOURLS 1.10 answers it.

use std::convert::Infallible;

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use carom_model::limits::BODY_BYTES;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::native::{Native, Parameters, items, text};
use crate::extract::read_body;
use crate::problem::{Problem, Result};

const VERSION: &str = "1.10.0";
const DATABASE_VERSION: &str = "507";
const NOT_SIMPLE: &str = "Need either XML or JSON format for stats";

pub async fn answer(Extension(api): Extension<Router>, request: Request) -> Response {
    let ((parts, body), mut parameters) = (request.into_parts(), Parameters::default());
    parameters.add_encoded(parts.uri.query().unwrap_or_default().as_bytes());
    let outcome = async {
        let content_type = parts.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        add_form(&mut parameters, content_type.unwrap_or_default(), read_body(body, BODY_BYTES).await?).await?;
        if !parameters.get("timestamp").is_empty() {
            let cause = "A timed signature is not supported, since Carom keeps only a hash of each key; send the key itself as the signature";
            return Err(Problem::new(StatusCode::FORBIDDEN, cause));
        } else if parameters.get("format") == "jsonp" {
            return Err(Problem::bad_request("The format jsonp is not supported; use json, which any origin may read"));
        }
        let key = [parameters.get("signature"), parameters.get("password")].into_iter().find(|key| !key.is_empty());
        act(&Native::new(api, &parts.headers, key.unwrap_or_default()), &parameters).await
    };
    let reply = outcome.await.unwrap_or_else(failure);
    render(reply, parameters.get("format"))
}

async fn add_form(parameters: &mut Parameters, content_type: &str, body: bytes::Bytes) -> Result<()> {
    let Ok(boundary) = multer::parse_boundary(content_type) else {
        parameters.add_encoded(&body);
        return Ok(());
    };
    let mut form = multer::Multipart::new(futures_util::stream::iter([Ok::<_, Infallible>(body)]), boundary);
    while let Some(field) = form.next_field().await.map_err(Problem::bad_request)? {
        let name = field.name().unwrap_or_default().to_owned();
        parameters.0.push((name, field.text().await.map_err(Problem::bad_request)?));
    }
    Ok(())
}

async fn act(native: &Native, parameters: &Parameters) -> Result<Value> {
    // This also checks the key, which clients try out with a request that has no action.
    let domains = native.get("/v1/domains").await?;
    let named_link = async || {
        let given = parameters.get("shorturl");
        let address = given.split_once("://").map_or(given, |parts| parts.1);
        let is_domain = |host: &str| items(&domains["domains"]).iter().any(|domain| domain["host"] == host);
        if !given.contains("://") && !address.split(['/', ':']).next().is_some_and(is_domain) {
            return native.link(&percent_decode_str(given).decode_utf8_lossy(), "").await;
        }
        let found = native.get(&crate::own_api::address("/v1/explain", [("url", given)])).await;
        let found = found.or_else(|problem| if problem.status == 422 { Ok(Value::Null) } else { Err(problem) })?;
        let code = found["code"].as_str().ok_or_else(|| Problem::not_found("url: is no link"))?;
        native.link(code, text(&found["domain"])).await
    };
    Ok(match parameters.get("action") {
        "shorturl" => return shorten(native, parameters).await,
        "expand" => {
            let link = named_link().await?;
            let (url, title) = (&link["url"], text(&link["title"]));
            success(
                url,
                json!({ "keyword": link["code"], "shorturl": link["short_url"], "longurl": url, "title": title }),
            )
        }
        "url-stats" => success(&NOT_SIMPLE.into(), json!({ "link": listed(&named_link().await?) })),
        "db-stats" => success(&NOT_SIMPLE.into(), json!({ "db-stats": totals(native).await? })),
        "stats" => {
            let (links, mut reply) = (ranked(native, parameters).await?, json!({}));
            if !links.is_empty() {
                reply["links"] =
                    Map::from_iter((1..).zip(&links).map(|(place, link)| (format!("link_{place}"), listed(link))))
                        .into();
            }
            reply["stats"] = totals(native).await?;
            success(&NOT_SIMPLE.into(), reply)
        }
        "version" if parameters.get("db") == "1" => {
            json!({ "version": VERSION, "db_version": DATABASE_VERSION, "simple": VERSION })
        }
        "version" => json!({ "version": VERSION, "simple": VERSION }),
        _ => return Err(Problem::bad_request(r#"Unknown or missing "action" parameter"#)),
    })
}

async fn shorten(native: &Native, parameters: &Parameters) -> Result<Value> {
    let mut body = json!({ "url": parameters.get("url") });
    for (field, name) in [("alias", "keyword"), ("title", "title")] {
        if !parameters.get(name).is_empty() {
            body[field] = parameters.get(name).into();
        }
    }
    let link = match native.call(Method::POST, "/v1/links", &body).await {
        Ok(link) => link,
        Err(problem) if matches!(problem.status, 409 | 422) => {
            let code = match problem.detail.split_once(": ") {
                Some(("alias", _)) => "error:keyword",
                Some(("url", cause)) if cause.contains("loop") => "error:noloop",
                _ => "error:nourl",
            };
            return Ok(
                json!({ "status": "fail", "code": code, "message": problem.detail, "errorCode": "400", "statusCode": "400", "simple": "" }),
            );
        }
        Err(problem) => return Err(problem),
    };
    let (url, title, short_url) = (text(&link["url"]), text(&link["title"]), &link["short_url"]);
    Ok(json!({
        "status": "success", "code": "", "message": format!("{url:.60} added to database"), "errorCode": "", "statusCode": "200",
        "url": { "keyword": link["code"], "url": url, "title": title, "date": time(&link), "ip": "" },
        "title": title, "shorturl": short_url, "simple": short_url,
    }))
}

async fn ranked(native: &Native, parameters: &Parameters) -> Result<Vec<Value>> {
    let count = |name| parameters.number(name).map(|number| number.unwrap_or(0).max(0) as usize);
    let (start, limit, filter) = (count("start")?, count("limit")?, parameters.get("filter"));
    let mut links = match filter {
        _ if limit == 0 => Vec::new(),
        "bottom" | "rand" | "random" => native.links(&[], usize::MAX, |_| true).await?,
        _ => {
            native
                .links(
                    &[("sort", if filter == "last" { "newest" } else { "clicks" })],
                    start.saturating_add(limit),
                    |_| true,
                )
                .await?
        }
    };
    match filter {
        "bottom" => links.sort_by_key(|link| link["clicks"].as_u64()),
        "rand" | "random" => links.sort_by_cached_key(|_| carom_engines::random::random_u64()),
        _ => {}
    }
    Ok(links.into_iter().skip(start).take(limit).collect())
}

async fn totals(native: &Native) -> Result<Value> {
    Ok(json!({ "total_links": native.count(&[]).await?, "total_clicks": native.clicks("/v1/stats", "").await?[0] }))
}

fn listed(link: &Value) -> Value {
    json!({ "shorturl": link["short_url"], "url": link["url"], "title": text(&link["title"]), "timestamp": time(link), "ip": "", "clicks": link["clicks"] })
}

fn time(link: &Value) -> String {
    text(&link["created_at"]).replace('T', " ").replace('Z', "")
}

fn success(simple: &Value, mut reply: Value) -> Value {
    (reply["simple"], reply["message"], reply["statusCode"]) = (simple.clone(), "success".into(), "200".into());
    reply
}

fn failure(problem: Problem) -> Value {
    let (status, message, simple) = match problem.status {
        401 => (403, "Invalid username or password; give a key of Carom as the signature", None),
        404 => (404, "Error: short URL not found", Some("not found")),
        422 => (400, &*problem.detail, None),
        other => (other, &*problem.detail, None),
    };
    let status = status.to_string();
    json!({ "status": "fail", "code": "", "message": message, "errorCode": status, "statusCode": status, "simple": simple.unwrap_or(message) })
}

fn render(mut reply: Value, format: &str) -> Response {
    let simple = reply.as_object_mut().and_then(|fields| fields.shift_remove("simple")).unwrap_or_default();
    let status = text(&reply["statusCode"]).parse().unwrap_or(StatusCode::OK);
    let (content_type, body) = match format {
        "json" | "jsonp" => ("application/json", reply.to_string()),
        "" | "xml" => (
            "application/xml; charset=utf-8",
            format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<root>{}</root>\n", xml(&reply)),
        ),
        _ => ("text/plain; charset=utf-8", text(&simple).into()),
    };
    (status, [(header::CONTENT_TYPE, content_type)], body).into_response()
}

fn xml(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| format!("<{name}>{}</{name}>", xml(value))).collect()
        }
        // XML has no way to write these.
        Value::String(text) => {
            maud::html! { (text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")) }
                .into_string()
        }
        other => other.to_string(),
    }
}
