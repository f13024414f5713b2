//! The routes about single clicks: the live stream, the loading of logs, and the account of what edges have delivered.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::limits::{CLICK_LOG_BYTES, LIVE_STREAMS, WORKER_REPORT_BYTES};
use carom_model::time::timestamp;
use carom_service::auth::Credentials;
use carom_service::clicks::{
    BootAccount, BootState, ClickLog, DeliveryAccounts, LiveClick, LiveStream, LiveStreams, LoadedLog, LogLoader,
    Narrowing,
};
use carom_service::worker::WorkerReports;
use futures_util::stream::{self, StreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::stats::filters::{Filtered, Filters};
use crate::authenticator::bearer_token;
use crate::extract::{given, read_body};
use crate::problem::{Problem, Result};
use crate::replies::Replies;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LiveQuery {
    /// Only this owner's links. An admin otherwise sees all.
    owner: Option<String>,
    /// Only this link's clicks.
    code: Option<String>,
    /// The code's domain. Without a code, only the links of this domain.
    domain: Option<String>,
    /// Only links with this tag.
    tag: Option<String>,
}

/// Follow clicks as they come
///
/// Server-sent events named `click`, at most 100 a second. Beyond that they are a sample, and `weight` says how many
/// clicks each stands for. A listener that falls behind misses some.
#[utoipa::path(get, path = "/v1/stats/live", tag = "stats", params(LiveQuery, Filters),
    responses((status = 200, description = "The stream.", content_type = "text/event-stream", body = LiveClick)))]
pub async fn live_clicks(
    streams: Arc<LiveStreams>,
    log: Arc<ClickLog>,
    caller: Caller,
    credentials: Credentials,
    Filtered(query, filters): Filtered<LiveQuery>,
) -> Result<impl IntoResponse> {
    let full = || Problem::new(StatusCode::TOO_MANY_REQUESTS, format!("{LIVE_STREAMS} live streams are open already"));
    let [code, domain, owner, tag] = [&query.code, &query.domain, &query.owner, &query.tag].map(given);
    let selection = log.select(&caller, Narrowing { code, domain, owner, tag, filters }).await?;
    let live = streams.open(credentials, &selection).ok_or_else(full)?;
    let clicks =
        stream::unfold(live, async |mut live: LiveStream| Some((stream::iter(live.next_clicks().await?), live)));
    let event = async |click: LiveClick| Event::default().event("click").json_data(click).ok();
    let events = stream::iter([Event::default().comment("listening")]).chain(clicks.flatten().filter_map(event));
    let events = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new());
    // nginx would otherwise hold the events back.
    Ok(([("x-accel-buffering", "no")], events))
}

#[derive(Serialize, ToSchema)]
pub struct Ingested {
    counted: u64,
    /// Clicks that had been counted before.
    repeated: u64,
    /// Requests in a CDN's log that its cache did not answer with a redirect.
    skipped: u64,
    /// Lines that are no clicks, or whose link is unknown.
    refused: u64,
    /// The first hundred of the refused lines.
    refusals: Vec<Refusal>,
}

#[derive(Serialize, ToSchema)]
struct Refusal {
    /// Counted from 1 within the body.
    line: usize,
    cause: String,
}

/// Load a click log (admin)
///
/// Takes up to 4 MiB of whole lines from an edge's `--click-log`, from Cloudflare's Logpush, or from a CloudFront log with
/// its `#Fields` line. A click counts once, however often it is sent.
#[utoipa::path(post, path = "/v1/clicks", tag = "stats", request_body(content = Option<String>, content_type = "application/x-ndjson"),
    responses((status = 200, description = "What became of the lines.", body = Ingested)))]
pub async fn ingest_clicks(
    loader: Arc<LogLoader>,
    replies: Arc<Replies>,
    caller: Caller,
    body: Body,
) -> Result<Json<Ingested>> {
    caller.require_admin()?;
    let _place = replies.place_for_a_batch(Some(CLICK_LOG_BYTES as u64)).await?;
    let body = read_body(body, CLICK_LOG_BYTES).await?;
    let LoadedLog { counted, repeated, skipped, refused, refusals } = loader.load(&body).await?;
    let refusals =
        refusals.into_iter().map(|line| Refusal { line: line.position, cause: line.cause.to_string() }).collect();
    Ok(Json(Ingested { counted, repeated, skipped, refused, refusals }))
}

/// Take a Worker's clicks
///
/// Only the Cloudflare Worker calls this, with a token from its KV namespace in place of a key. It takes up to 1 MiB of the
/// lines that an edge's `--click-log` has.
#[utoipa::path(post, path = "/v1/worker/clicks", tag = "stats", request_body(content = Option<String>, content_type = "application/x-ndjson"),
    responses((status = 204, description = "They are counted.")))]
pub async fn take_worker_clicks(
    reports: Arc<WorkerReports>,
    clock: Clock,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let token = bearer_token(&headers).and_then(|token| str::from_utf8(token).ok());
    if !token.is_some_and(|token| reports.tokens.admits(token, clock.millisecond())) {
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "Authorization: is no current token from the Worker's KV"));
    }
    reports.take(&read_body(body, WORKER_REPORT_BYTES).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub struct Delivery {
    /// The latest thousand, newest first.
    boots: Vec<BootView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Boot)]
struct BootView {
    edge: String,
    /// Names one start of the edge.
    boot: String,
    state: BootState,
    /// `null` if the edge has stopped reporting without a clean shutdown.
    served: Option<u64>,
    counted: u64,
    in_flight: Option<u64>,
    /// Clicks that found no room at the edge, or were lost with a damaged part of its spool.
    dropped: u64,
    /// `null` until its first batch.
    #[schema(value_type = Option<String>, format = DateTime)]
    delivered_at: Option<Timestamp>,
}

impl From<BootAccount> for BootView {
    fn from(account: BootAccount) -> Self {
        let in_flight = account.in_flight();
        let BootAccount { boot, state, served } = account;
        Self {
            boot: format!("{:016x}", boot.boot),
            state,
            served,
            counted: boot.counted,
            in_flight,
            dropped: boot.dropped,
            delivered_at: (boot.watermark > 0).then(|| timestamp(boot.delivered_at_ms / 1000)),
            edge: boot.edge,
        }
    }
}

/// Account for each edge's clicks (admin)
#[utoipa::path(get, path = "/v1/stats/delivery", tag = "stats",
    responses((status = 200, description = "One account for each start of each edge.", body = Delivery)))]
pub async fn click_delivery(accounts: Arc<DeliveryAccounts>, caller: Caller) -> Result<Json<Delivery>> {
    caller.require_admin()?;
    Ok(Json(Delivery { boots: accounts.list().await?.into_iter().map(BootView::from).collect() }))
}
