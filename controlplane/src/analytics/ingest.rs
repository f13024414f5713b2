//! Loads the click logs of edges that have no control plane, and of a CDN.
//!
//! Logs are rotated, copied and sent again in any order, so a watermark will not do: each click has a number, and the
//! stats remember the ranges of numbers that they have counted.

use std::collections::HashMap;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use carom_link::{Code, DomainId, KeyBuf};
use carom_wire::{CLICK_LOG_VERSION, Click, ClickBatch, LoggedClick};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::cdn;
use crate::control::App;
use crate::http::{Problem, read_body};
use crate::keys::Caller;
use crate::limits::{CLICK_LOG_BYTES, LISTED_REFUSALS};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(ingest_clicks))
}

#[derive(Serialize, ToSchema)]
struct Ingested {
    counted: u64,
    /// Clicks that had been counted before.
    repeated: u64,
    /// Requests in a CDN's log that its cache did not answer with a redirect.
    skipped: u64,
    /// Lines that are no clicks, or whose link is unknown.
    refused: u64,
    /// The first hundred of those.
    refusals: Vec<Refusal>,
}

#[derive(Serialize, ToSchema)]
struct Refusal {
    /// Counted from 1 within the body.
    line: usize,
    cause: String,
}

struct Line<'a> {
    position: usize,
    boot: u64,
    visitor: u64,
    key: KeyBuf,
    click: LoggedClick<'a>,
}

/// Load a click log (admin)
///
/// Takes up to 4 MiB of whole lines from an edge's `--click-log`, from Cloudflare's Logpush, or from a CloudFront log with
/// its `#Fields` line. A click counts once, however often it is sent.
#[utoipa::path(post, path = "/v1/clicks", tag = "stats", request_body(content = Option<String>, content_type = "application/x-ndjson"),
    responses((status = 200, description = "What became of the lines.", body = Ingested)))]
async fn ingest_clicks(State(app): State<App>, caller: Caller, body: Body) -> Result<Json<Ingested>, Problem> {
    caller.require_admin()?;
    let _place = app.place_for_a_batch(Some(CLICK_LOG_BYTES as u64)).await?;
    let body = read_body(body, CLICK_LOG_BYTES).await?;
    let (mut lines, mut refusals, mut columns) = (Vec::new(), Vec::new(), Vec::new());
    let (mut skipped, mut unlisted) = (0, 0);
    for (line, text) in (1..).zip(body.split(|&byte| byte == b'\n')).filter(|(_, text)| !text.trim_ascii().is_empty()) {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        if let Some(comment) = text.strip_prefix(b"#") {
            if let Some(names) = comment.strip_prefix(b"Fields:") {
                columns = String::from_utf8_lossy(names).split_whitespace().map(String::from).collect();
            }
            continue;
        }
        match parse(&app, &columns, text).and_then(|click| click.map(|click| Line::new(line, click)).transpose()) {
            Ok(Some(parsed)) => lines.push(parsed),
            Ok(None) => skipped += 1,
            Err(_) if refusals.len() == LISTED_REFUSALS => unlisted += 1,
            Err(cause) => refusals.push(Refusal { line, cause }),
        }
    }
    refusals.extend(follow_the_store(&app, &mut lines).await?);
    refusals.sort_by_key(|refusal| refusal.line);
    let (total, refused) = (lines.len() as u64, refusals.len() as u64 + unlisted);
    refusals.truncate(LISTED_REFUSALS);
    let counted = app.sink.ingest(runs(lines)).await?;
    Ok(Json(Ingested { counted, repeated: total - counted, skipped, refused, refusals }))
}

/// `columns` are those of the last `#Fields` line.
fn parse(app: &App, columns: &[String], text: &[u8]) -> cdn::Parsed {
    if !columns.is_empty() && !text.starts_with(b"{") {
        return cdn::cloudfront(app, columns, &String::from_utf8_lossy(text));
    }
    let no_click = |error: serde_json::Error| {
        format!(
            "is no click of a Carom, Cloudflare or CloudFront log: {:.200}",
            error.to_string().replace(" line 1", "")
        )
    };
    let line: serde_json::Value = serde_json::from_slice(text).map_err(no_click)?;
    match line["version"].as_u64() {
        None if cdn::is_cloudflare(&line) => cdn::cloudflare(app, &line),
        Some(version) if version > CLICK_LOG_VERSION.into() => {
            Err(format!("has version {version}, and this Carom reads up to {CLICK_LOG_VERSION}: upgrade Carom"))
        }
        _ => serde_json::from_value(line).map(Some).map_err(no_click),
    }
}

impl<'a> Line<'a> {
    fn new(position: usize, click: LoggedClick<'a>) -> Result<Self, String> {
        let hexadecimal =
            |field: &str, text: &str| u64::from_str_radix(text, 16).map_err(|_| format!("{field}: is not hexadecimal"));
        let code = Code::parse(&click.code).map_err(|error| format!("code: {error}"))?;
        if !(1..1 << 62).contains(&click.number) {
            return Err("number: is out of range".into());
        }
        Ok(Line {
            position,
            boot: hexadecimal("boot", &click.boot)?,
            visitor: hexadecimal("visitor", &click.visitor)?,
            key: KeyBuf::new(DomainId(click.domain), &code, click.ignore_case),
            click,
        })
    }
}

/// A snapshot built from a file may match a code exactly that the store has as an alias, which has another key.
/// Lines whose link the store lacks are taken out, so that they can be sent again once it has been imported.
async fn follow_the_store(app: &App, lines: &mut Vec<Line<'_>>) -> Result<Vec<Refusal>, Problem> {
    let mut stored: HashMap<KeyBuf, Option<KeyBuf>> = lines.iter().map(|line| (line.key.clone(), None)).collect();
    let links = app.store.links_by_key(stored.keys().map(|key| key.clone().into_bytes()).collect()).await?;
    for (key, link) in stored.values_mut().zip(links) {
        *key = link.filter(|link| !link.is_erased()).map(|link| link.key());
    }
    let unknown = lines.extract_if(.., |line| stored[&line.key].clone().map(|key| line.key = key).is_none());
    Ok(unknown.map(|line| Refusal { line: line.position, cause: "code: there is no such link".into() }).collect())
}

fn runs(mut lines: Vec<Line<'_>>) -> Vec<((u64, u64), ClickBatch)> {
    lines.sort_by_key(|line| (line.boot, line.click.number));
    lines.dedup_by_key(|line| (line.boot, line.click.number));
    let run = |lines: &[Line<'_>]| {
        let mut clicks = ClickBatch::default();
        for Line { visitor, key, click, .. } in lines {
            let agent = clicks.texts.len() as u32;
            clicks.texts.extend([&click.user_agent, &click.referrer].map(|text| text.as_bytes().to_vec()));
            clicks.push(&Click {
                key: key.as_key(),
                time_ms: click.time.as_millisecond(),
                visitor: *visitor,
                agent,
                referrer: agent + 1,
                country: click.country.as_bytes().try_into().unwrap_or_default(),
                bot_address: click.bot_address,
                prefetch: click.prefetch,
                destination: click.destination,
            });
        }
        ((lines[0].boot, lines[0].click.number), clicks)
    };
    lines.chunk_by(|a, b| a.boot == b.boot && a.click.number + 1 == b.click.number).map(run).collect()
}
