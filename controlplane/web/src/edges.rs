//! The routes that edges call: changes, snapshots, clicks and visit checks. All need the edge token.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::BytesMut;
use carom_service::clicks::Sink;
use carom_service::feed::{Feed, Fleet, Publisher};
use carom_service::links::VisitChecker;
use carom_service::metrics::Metrics;
use carom_wire::{
    CLICKS_PATH, CONTENT_TYPE, ClickBatch, ClickDelivery, FEED_PATH, FeedRequest, LEAVE_PATH, MAX_COMMITS,
    MAX_LOOKUP_KEYS, MAX_REQUEST_BYTES, MAX_VISIT_CHECKS, Message, PROTOCOL_HEADER, PROTOCOL_VERSION, REGION_HEADER,
    SNAPSHOTS_PATH, VISIT_CHECKS_PATH, Verdicts, VisitChecks,
};

use crate::authenticator::bearer;
use crate::extract::{PathText, next_part, too_long};
use crate::problem::{Problem, Result};
use crate::replies::send_file;
use crate::state::{EdgeAccess, Services};

pub fn edge_router(services: Services) -> Router {
    Router::new()
        .route(FEED_PATH, post(changes))
        .route(CLICKS_PATH, post(clicks))
        .route(LEAVE_PATH, post(leave))
        .route(VISIT_CHECKS_PATH, post(visit_checks))
        .route(&format!("{SNAPSHOTS_PATH}/{{id}}"), get(snapshot))
        .route_layer(middleware::from_fn_with_state(services.clone(), admit))
        .with_state(services)
}

async fn admit(access: EdgeAccess, request: Request, next: Next) -> Result<Response> {
    if !bearer(request.headers()).is_some_and(|token| token == access.token || Some(token) == access.old_token) {
        let cause = "the edge token is wrong or missing; it is in edge.token, in the control plane's data directory";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, cause));
    }
    let version = request.headers().get(PROTOCOL_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
    if !matches!(version, Some(1..=PROTOCOL_VERSION)) {
        let cause =
            format!("{PROTOCOL_HEADER}: this control plane speaks up to protocol {PROTOCOL_VERSION}; upgrade it first");
        return Err(Problem::bad_request(cause));
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(PROTOCOL_HEADER, PROTOCOL_VERSION.into());
    response.headers_mut().insert(REGION_HEADER, u16::from(access.region).into());
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn malformed(cause: impl std::fmt::Display) -> Problem {
    Problem::bad_request(format!("the message is malformed: {cause}"))
}

async fn changes(feed: Arc<Feed>, body: Body) -> Result<impl IntoResponse> {
    let request: FeedRequest = read_message(body).await?;
    if request.lookups.len() > MAX_LOOKUP_KEYS || request.commits.len() > MAX_COMMITS {
        return Err(malformed("it has too many look-ups or commits"));
    }
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], feed.answer(&request).await?.encode_to_vec()))
}

/// A request may take as long as it needs while its bytes keep coming, since an edge may be on a slow connection.
async fn read_message<M: Message + Default>(body: Body) -> Result<M> {
    let (mut parts, mut bytes) = (body.into_data_stream(), BytesMut::new());
    while let Some(part) = next_part(&mut parts).await? {
        bytes.extend_from_slice(&part.map_err(malformed)?);
        if bytes.len() > MAX_REQUEST_BYTES {
            return Err(too_long(MAX_REQUEST_BYTES));
        }
    }
    M::decode(bytes.freeze()).map_err(malformed)
}

async fn leave(fleet: Arc<Fleet>, body: Body) -> Result<StatusCode> {
    fleet.leave(&read_message(body).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn clicks(sink: Arc<Sink>, body: Body) -> Result<StatusCode> {
    let delivery: ClickDelivery = read_message(body).await?;
    let batches =
        delivery.batches.into_iter().map(ClickBatch::decode).collect::<Result<Vec<_>, _>>().map_err(malformed)?;
    // In the sink, a malformed click would also fail the deliveries of other edges that share its write.
    batches.iter().flat_map(ClickBatch::clicks).try_for_each(|click| click.map(drop)).map_err(malformed)?;
    sink.deliver(batches).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn visit_checks(checker: Arc<VisitChecker>, body: Body) -> Result<impl IntoResponse> {
    let VisitChecks { petitions: checks } = read_message(body).await?;
    if checks.len() > MAX_VISIT_CHECKS {
        return Err(malformed("it has too many visit checks"));
    }
    let verdicts = checker.decide(&checks).await?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], Verdicts { verdicts }.encode_to_vec()))
}

async fn snapshot(
    publisher: Arc<Publisher>,
    metrics: Arc<Metrics>,
    PathText(id): PathText,
    headers: HeaderMap,
) -> Result<Response> {
    let gone = || Problem::not_found("that snapshot has been replaced");
    let id = u64::from_str_radix(&id, 16).map_err(|_| gone())?;
    let file = tokio::fs::File::open(publisher.path_of(id)).await.map_err(|_| gone())?;
    let range = headers.get(header::RANGE).and_then(|value| value.to_str().ok());
    let offset = range.and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    metrics.snapshots_sent.inc();
    send_file(file, offset.unwrap_or(0)).await
}
