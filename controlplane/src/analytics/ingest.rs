//! Loads the click logs of edges that have no control plane.
//!
//! Logs are rotated, copied and sent again in any order, so a watermark will not do: each click has a number, and the
//! stats remember the ranges of numbers that they have counted.

use std::collections::HashMap;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use bytes::Bytes;
use carom_link::{Code, DomainId, KeyBuf};
use carom_wire::{CLICK_LOG_VERSION, Click, ClickBatch, LoggedClick};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Run;
use crate::control::App;
use crate::http::{Problem, read_body};
use crate::keys::Caller;
use crate::limits::{CLICK_LOG_BYTES, LISTED_REFUSALS};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(ingest_clicks))
}

#[derive(Default, Serialize, ToSchema)]
struct Ingested {
    counted: u64,
    /// Clicks that had been counted before.
    repeated: u64,
    /// Lines that are no clicks.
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
    boot: u64,
    visitor: u64,
    key: KeyBuf,
    click: LoggedClick<'a>,
}

/// Load a click log (admin)
///
/// Takes up to 4 MiB of whole lines from an edge's `--click-log`. A click counts once, however often it is sent.
#[utoipa::path(post, path = "/v1/clicks", tag = "stats", request_body(content = String, content_type = "application/x-ndjson"),
    responses((status = 200, description = "What became of the lines.", body = Ingested)))]
async fn ingest_clicks(State(app): State<App>, caller: Caller, body: Body) -> Result<Json<Ingested>, Problem> {
    caller.require_admin()?;
    let _place = app.place_for_a_batch().await?;
    let body = read_body(body, CLICK_LOG_BYTES).await?;
    let (mut outcome, mut lines) = (Ingested::default(), Vec::new());
    for (line, text) in (1..).zip(body.split(|&byte| byte == b'\n')).filter(|(_, text)| !text.trim_ascii().is_empty()) {
        match parse(text) {
            Ok(parsed) => lines.push(parsed),
            Err(cause) => {
                outcome.refused += 1;
                outcome.refusals.extend((outcome.refusals.len() < LISTED_REFUSALS).then_some(Refusal { line, cause }));
            }
        }
    }
    follow_the_store(&app, &mut lines).await?;
    let total = lines.len() as u64;
    outcome.counted = app.stats.apply_runs(runs(lines)).await?;
    outcome.repeated = total - outcome.counted;
    app.metrics.clicks_counted.inc_by(outcome.counted);
    Ok(Json(outcome))
}

fn parse(text: &[u8]) -> Result<Line<'_>, String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let no_click = |error: serde_json::Error| {
        format!("is no click of a Carom log: {:.200}", error.to_string().replace(" line 1", ""))
    };
    let Versioned { version } = serde_json::from_slice(text).map_err(no_click)?;
    if version > CLICK_LOG_VERSION {
        return Err(format!("has version {version}, and this Carom reads up to {CLICK_LOG_VERSION}: upgrade Carom"));
    }
    let click: LoggedClick<'_> = serde_json::from_slice(text).map_err(no_click)?;
    let hexadecimal =
        |field: &str, text: &str| u64::from_str_radix(text, 16).map_err(|_| format!("{field}: is not hexadecimal"));
    let code = Code::parse(&click.code).map_err(|error| format!("code: {error}"))?;
    if !(1..1 << 62).contains(&click.number) {
        return Err("number: is out of range".into());
    }
    Ok(Line {
        boot: hexadecimal("boot", &click.boot)?,
        visitor: hexadecimal("visitor", &click.visitor)?,
        key: KeyBuf::new(DomainId(click.domain), &code, click.ignore_case),
        click,
    })
}

/// A snapshot built from a file may match a code exactly that the store has as an alias, which has another key.
async fn follow_the_store(app: &App, lines: &mut [Line<'_>]) -> Result<(), Problem> {
    let mut is_alias: HashMap<KeyBuf, bool> = lines.iter().map(|line| (line.key.clone(), false)).collect();
    let keys = is_alias.keys().map(|key| Bytes::copy_from_slice(key.as_key().as_bytes())).collect();
    let fills = app.store.changes(u64::MAX, keys).await?.fills;
    is_alias.values_mut().zip(fills).for_each(|(is_alias, fill)| *is_alias = fill.folded);
    for line in lines.iter_mut().filter(|line| is_alias[&line.key]) {
        line.key = line.key.as_key().folded();
    }
    Ok(())
}

fn runs(mut lines: Vec<Line<'_>>) -> Vec<Run> {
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
                country: [0; 2],
                prefetch: click.prefetch,
                destination: 0,
            });
        }
        Run { boot: lines[0].boot, first_number: lines[0].click.number, clicks }
    };
    lines.chunk_by(|a, b| a.boot == b.boot && a.click.number + 1 == b.click.number).map(run).collect()
}
