//! What is done around every route of the API.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use carom_engines::postgres::Standby;
use carom_service::metrics::Metrics;

use crate::authenticator::Authenticator;
use crate::problem::Problem;
use crate::replies::{Replies, WhenFull};

/// The routes at which a `GET` may scan a database or give megabytes. An export queues for each of its pages instead.
const COSTLY_READS: [&str; 8] = [
    "/v1/links",
    "/v1/links/{code}/history",
    "/v1/links/{code}/stats",
    "/v1/stats",
    "/v1/stats/unknown",
    "/v1/stats/delivery",
    "/v1/domains",
    "/v1/reports",
];

/// Stands for the owner of a reply that is made without asking whose it is. No owner has an empty name.
const ANY_OWNER: &str = "";

/// These routes decide within a transaction of their own, even to repeat a reply, and its commit waits for the standby.
const CREATES: [&str; 2] = ["/v1/links", "/v1/batch"];

/// Counts and times the request, and sets the headers that every reply has.
pub async fn observe(
    State(metrics): State<Arc<Metrics>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    // Anyone can invent a method, and each would be a new series.
    let method =
        ["GET", "POST", "PATCH", "DELETE"].into_iter().find(|&known| request.method() == known).unwrap_or("other");
    let started = Instant::now();
    let mut response = next.run(request).await;
    metrics.request_seconds.with_label_values(&[method, route.as_str()]).observe(started.elapsed().as_secs_f64());
    metrics.requests.with_label_values(&[method, route.as_str(), response.status().as_str()]).inc();
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // A browser that is signed in must take nothing here for a page.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Queues costly reads, and moves large replies into buffers.
pub async fn bound_reply(
    State(replies): State<Arc<Replies>>,
    State(authenticator): State<Arc<Authenticator>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let route = route.as_str();
    if !route.starts_with("/v1/") {
        return Ok(next.run(request).await);
    } else if request.method().is_safe() && COSTLY_READS.contains(&route) {
        let (parts, body) = request.into_parts();
        let caller = authenticator.caller(&parts).await?;
        return replies.queued(&replies.reads, &caller.owner, next.run(Request::from_parts(parts, body))).await;
    } else if route == "/v1/imports" {
        replies.room.check(ANY_OWNER)?;
    }
    replies.buffered(next.run(request).await, ANY_OWNER, WhenFull::Keep).await
}

/// Holds the answer to a change back until PostgreSQL's synchronous standby has what that answer rests on.
///
/// A change that finds nothing left to do, such as a repeated `DELETE`, answers from what it has read. That may be an
/// earlier attempt which the standby never got.
pub async fn wait_for_standby(State(standby): State<Arc<Standby>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_change = !request.method().is_safe() && path.starts_with("/v1/") && !CREATES.contains(&path);
    let response = next.run(request).await;
    let may_say_done = match response.status() {
        // What has been made has had its own commit.
        StatusCode::CREATED => false,
        // To a client that repeats a request, these say that the first one went through.
        StatusCode::NOT_FOUND | StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => true,
        status => status.is_success(),
    };
    if is_change
        && may_say_done
        && let Err(error) = standby.catch_up().await
    {
        return Problem::from(error.of_unsure_commit()).into_response();
    }
    response
}
