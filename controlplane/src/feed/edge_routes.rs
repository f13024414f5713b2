//! The routes that edges call: changes, snapshots, clicks and petitions. All need the edge token.

use std::io::SeekFrom;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use carom_wire::{
    CLICKS_PATH, CONTENT_TYPE, ClickBatch, ClickDelivery, FEED_PATH, FeedReply, FeedRequest, MAX_LOOKUP_KEYS,
    MAX_PETITIONS, MAX_REQUEST_BYTES, MAX_WAIT_MS, Message, PETITIONS_PATH, PROTOCOL_HEADER, PROTOCOL_VERSION,
    Petitions, REGION_HEADER, SNAPSHOTS_PATH, Verdicts,
};
use tokio::io::AsyncSeekExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::io::ReaderStream;

use crate::control::App;
use crate::http::{PathText, Problem, read_body};
use crate::keys::bearer;
use crate::limits::FEED_ENTRIES;
use crate::store::Changes;

/// In a burst of creates, a reply for each commit would cost every edge a sync for each. New links need no hurry, as a
/// barrier fetches them, so they are gathered for a moment, unless a receipt is waiting.
const BURST_ENTRIES: usize = 8;
const BURST_WAIT: Duration = Duration::from_millis(50);

pub fn edge_router(app: App) -> Router {
    Router::new()
        .route(FEED_PATH, post(changes))
        .route(CLICKS_PATH, post(clicks))
        .route(PETITIONS_PATH, post(petitions))
        .route(&format!("{SNAPSHOTS_PATH}/{{id}}"), get(snapshot))
        .route_layer(middleware::from_fn_with_state(app.clone(), admit))
        .with_state(app)
}

async fn admit(State(app): State<App>, request: Request, next: Next) -> Result<Response, Problem> {
    if bearer(request.headers()) != Some(app.edge_token) {
        let cause = "the edge token is wrong or missing; it is in edge.token, in the control plane's data directory";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, cause));
    }
    let version = request.headers().get(PROTOCOL_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
    if !matches!(version, Some(1..=PROTOCOL_VERSION)) {
        let cause =
            format!("{PROTOCOL_HEADER}: this control plane speaks up to protocol {PROTOCOL_VERSION}; upgrade it first");
        return Err(Problem::new(StatusCode::BAD_REQUEST, cause));
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(PROTOCOL_HEADER, PROTOCOL_VERSION.into());
    response.headers_mut().insert(REGION_HEADER, u16::from(app.region).into());
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn malformed(cause: impl std::fmt::Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, format!("the message is malformed: {cause}"))
}

async fn changes(State(app): State<App>, body: Body) -> Result<impl IntoResponse, Problem> {
    let request = FeedRequest::decode(read_body(body, MAX_REQUEST_BYTES).await?).map_err(malformed)?;
    if request.lookups.len() > MAX_LOOKUP_KEYS {
        return Err(malformed("it has too many look-ups"));
    }
    let arrived = Instant::now();
    let deadline = arrived + Duration::from_millis(request.wait_ms.min(MAX_WAIT_MS).into());
    let (mut hints, mut offers) = (app.store.hints(), app.publisher.offers());
    // An edge is registered before the head is read, so a receipt either waits for it or covers a change that it gets.
    if let Some(report) = &request.report {
        app.fleet.hear(report, request.epoch).await?;
    }
    let (mut is_last_look, mut may_recall) = (request.wait_ms == 0, true);
    let reply = loop {
        // An edge of another epoch has no use for entries.
        let after = if request.epoch == 0 { u64::MAX } else { request.applied };
        let Changes { log, mut entries, fills } = app.store.changes(after, request.lookups.clone()).await?;
        let withheld =
            || request.lookups.iter().zip(&fills).filter(|(_, fill)| fill.is_withheld).map(|(key, _)| key.to_vec());
        if withheld().next().is_some() && std::mem::take(&mut may_recall) {
            app.archive.recall_for_visitors(withheld().collect()).await;
            continue;
        }
        let (epoch, head) = (log.head.epoch, log.head.sequence);
        if request.epoch == epoch && request.applied > head {
            tracing::error!(
                "an edge is ahead of the store, whose file was replaced without `carom restore`: a new epoch starts"
            );
            app.store.leave_epoch(epoch).await?;
            app.publisher.wake();
            continue;
        }
        let needs_snapshot = request.epoch != epoch || request.applied < log.trimmed;
        if needs_snapshot {
            entries.clear();
        }
        if !is_last_look && (BURST_ENTRIES..FEED_ENTRIES).contains(&entries.len()) {
            is_last_look = true;
            let _ = timeout_at(arrived + BURST_WAIT, app.fleet.wanted_beyond(request.applied)).await;
            continue;
        } else if is_last_look || needs_snapshot || !entries.is_empty() {
            let (snapshot, snapshot_url) = app.publisher.offer(log, needs_snapshot).unzip();
            let snapshot_url = snapshot_url.flatten().filter(|_| {
                request.report.as_ref().zip(snapshot).is_some_and(|(report, offer)| report.snapshot_id != offer.id)
            });
            let lacks_site = !needs_snapshot && request.site != Some(log.site);
            let site = if lacks_site { Some(app.store.site().await?) } else { None };
            break FeedReply {
                epoch,
                head,
                entries,
                needs_snapshot,
                snapshot,
                snapshot_url,
                fills,
                origin: app.origin,
                site,
            };
        }
        is_last_look = tokio::select! {
            hint = timeout_at(deadline, hints.changed()) => !matches!(hint, Ok(Ok(()))),
            _ = offers.changed() => true,
        };
    };
    if let Some(report) = &request.report {
        app.fleet.note_head_sent(&report.name, reply.head);
    }
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], reply.encode_to_vec()))
}

async fn clicks(State(app): State<App>, body: Body) -> Result<StatusCode, Problem> {
    let delivery = ClickDelivery::decode(read_body(body, MAX_REQUEST_BYTES).await?).map_err(malformed)?;
    let batches =
        delivery.batches.into_iter().map(ClickBatch::decode).collect::<Result<Vec<_>, _>>().map_err(malformed)?;
    // Checked here, since in the sink it would fail the other edges' deliveries, too.
    batches.iter().flat_map(ClickBatch::clicks).try_for_each(|click| click.map(drop)).map_err(malformed)?;
    match &app.topic {
        Some(topic) => topic.produce(batches).await?,
        None => app.sink.deliver(batches).await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn petitions(State(app): State<App>, body: Body) -> Result<impl IntoResponse, Problem> {
    let Petitions { petitions } = Petitions::decode(read_body(body, MAX_REQUEST_BYTES).await?).map_err(malformed)?;
    if petitions.len() > MAX_PETITIONS {
        return Err(malformed("it has too many petitions"));
    }
    let verdicts = crate::links::decide_petitions(&app, &petitions).await?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], Verdicts { verdicts }.encode_to_vec()))
}

async fn snapshot(State(app): State<App>, PathText(id): PathText, headers: HeaderMap) -> Result<Response, Problem> {
    let gone = || Problem::not_found("that snapshot has been replaced");
    let id = u64::from_str_radix(&id, 16).map_err(|_| gone())?;
    let file = tokio::fs::File::open(app.publisher.path_of(id)).await.map_err(|_| gone())?;
    let range = headers.get(header::RANGE).and_then(|value| value.to_str().ok());
    let offset = range.and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    app.metrics.snapshots_sent.inc();
    send_file(file, offset.unwrap_or(0)).await
}

/// Streams a file from `offset`, or whole if it is not that long.
pub(super) async fn send_file(mut file: tokio::fs::File, offset: u64) -> Result<Response, Problem> {
    let size_bytes = file.metadata().await.map_err(Problem::unavailable)?.len();
    let offset = if offset < size_bytes { offset } else { 0 };
    file.seek(SeekFrom::Start(offset)).await.map_err(Problem::unavailable)?;
    let mut response = Response::builder()
        .header(header::CONTENT_TYPE, "application/octet-stream")
        .header(header::CONTENT_LENGTH, size_bytes - offset);
    if offset > 0 {
        let range = format!("bytes {offset}-{}/{size_bytes}", size_bytes - 1);
        response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, range);
    }
    response.body(Body::from_stream(ReaderStream::with_capacity(file, 256 << 10))).map_err(Problem::unavailable)
}
