//! The routes that change many links at once.

use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use carom_model::access::Caller;
use carom_model::bulk::{BulkRequest, Tally};
use carom_service::bulk::{BulkChanges, BulkProgress};
use carom_service::feed::Fleet;

use super::receipt_headers;
use crate::extract::{JsonBody, PathText};
use crate::problem::Result;

/// Change all the links that a filter takes
///
/// A link that cannot be changed, such as one whose new target is on a blocklist, is skipped. The change goes on after a restart.
#[utoipa::path(post, path = "/v1/bulk", tag = "links", request_body = BulkRequest,
    responses(
        (status = 200, description = "It is done. The reply has a receipt, unless it is a dry run.", body = Tally),
        (status = 202, description = "It takes longer than 20 seconds, and goes on. Ask at the reply's `Location`.", body = Tally)))]
pub async fn change_links(
    bulk: Arc<BulkChanges>,
    fleet: Arc<Fleet>,
    caller: Caller,
    body: Result<JsonBody<BulkRequest>>,
) -> Result<Response> {
    caller.require_writer()?;
    present(&fleet, bulk.change(&caller, body?.0).await?).await
}

/// How far a bulk change has come
#[utoipa::path(get, path = "/v1/bulk/{id}", tag = "links", params(("id" = String, Path)),
    responses(
        (status = 200, description = "It is done. The reply has a receipt, unless it is a dry run.", body = Tally),
        (status = 202, description = "It is under way.", body = Tally)))]
pub async fn bulk_progress(
    bulk: Arc<BulkChanges>,
    fleet: Arc<Fleet>,
    caller: Caller,
    PathText(id): PathText,
) -> Result<Response> {
    present(&fleet, bulk.progress(&caller, &id).await?).await
}

pub(super) async fn present(
    fleet: &Fleet,
    BulkProgress { id, tally, is_done, is_dry_run }: BulkProgress,
) -> Result<Response> {
    Ok(if !is_done {
        let headers = [(header::LOCATION, format!("/v1/bulk/{id}")), (header::RETRY_AFTER, "1".into())];
        (StatusCode::ACCEPTED, headers, Json(tally)).into_response()
    } else if is_dry_run {
        Json(tally).into_response()
    } else {
        (receipt_headers(fleet.receipt_for_head().await?), Json(tally)).into_response()
    })
}
