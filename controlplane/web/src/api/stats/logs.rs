//! The route that loads the click log of an edge or a CDN.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use carom_model::access::Caller;
use carom_model::limits::CLICK_LOG_BYTES;
use carom_service::clicks::{LoadedLog, LogLoader};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::read_body;
use crate::problem::Problem;
use crate::replies::Replies;
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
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

/// Load a click log (admin)
///
/// Takes up to 4 MiB of whole lines from an edge's `--click-log`, from Cloudflare's Logpush, or from a CloudFront log with
/// its `#Fields` line. A click counts once, however often it is sent.
#[utoipa::path(post, path = "/v1/clicks", tag = "stats", request_body(content = Option<String>, content_type = "application/x-ndjson"),
    responses((status = 200, description = "What became of the lines.", body = Ingested)))]
async fn ingest_clicks(
    State(loader): State<Arc<LogLoader>>,
    State(replies): State<Arc<Replies>>,
    caller: Caller,
    body: Body,
) -> Result<Json<Ingested>, Problem> {
    caller.require_admin()?;
    let _place = replies.place_for_a_batch(Some(CLICK_LOG_BYTES as u64)).await?;
    let body = read_body(body, CLICK_LOG_BYTES).await?;
    let LoadedLog { counted, repeated, skipped, refused, refusals } = loader.load(&body).await?;
    let refusals =
        refusals.into_iter().map(|line| Refusal { line: line.position, cause: line.cause.to_string() }).collect();
    Ok(Json(Ingested { counted, repeated, skipped, refused, refusals }))
}
