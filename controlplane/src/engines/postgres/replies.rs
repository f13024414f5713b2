//! Holds the answer to a change back until PostgreSQL's synchronous standby has what that answer rests on.
//!
//! A change that finds nothing left to do, such as a repeated `DELETE`, answers from what it has read. That may be an
//! earlier attempt which the standby never got.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};

use super::Standby;
use crate::http::Problem;

/// These decide within a transaction of their own, even to repeat a reply, and its commit has waited for the standby.
const CREATES: [&str; 2] = ["/v1/links", "/v1/batch"];

pub fn answer_when_replicated(router: Router, standby: Option<Arc<Standby>>) -> Router {
    match standby {
        Some(standby) => router.route_layer(middleware::from_fn_with_state(standby, hold_back)),
        None => router,
    }
}

async fn hold_back(State(standby): State<Arc<Standby>>, request: Request, next: Next) -> Response {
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
