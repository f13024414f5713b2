//! The routes with which an admin goes through reports and flags, and blocks many links at once.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::limits::DEFAULT_PAGE_LINKS;
use carom_model::time::timestamp;
use carom_service::abuse::{Blocker, BulkBlock, ReportedLink, Reports};
use carom_service::feed::Fleet;
use carom_service::links::{CountedLink, LinkReader};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::links::LinkView;
use super::receipt_headers;
use crate::extract::{JsonBody, PathText, Query};
use crate::problem::Result;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The `next_cursor` of the page before.
    cursor: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub struct ReportPage {
    reports: Vec<ReportView>,
    /// On all pages.
    total: usize,
    /// `null` on the last page.
    next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Report)]
struct ReportView {
    id: String,
    kind: ComplaintKind,
    count: u64,
    /// The first ten. A report's reasons were written by visitors, and are not to be trusted.
    reasons: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
    link: LinkView,
}

/// List the reports and flags that wait (admin)
#[utoipa::path(get, path = "/v1/reports", tag = "abuse", params(PageQuery), responses((status = 200, description = "Newest first, 50 at a time.", body = ReportPage)))]
pub async fn list_reports(
    reader: Arc<LinkReader>,
    clock: Clock,
    reports: Arc<Reports>,
    caller: Caller,
    Query(query): Query<PageQuery>,
) -> Result<Json<ReportPage>> {
    caller.require_admin()?;
    let mut page = reports.list(query.cursor.unwrap_or(i64::MAX), DEFAULT_PAGE_LINKS + 1).await?;
    let has_more = page.len() > DEFAULT_PAGE_LINKS as usize;
    page.truncate(DEFAULT_PAGE_LINKS as usize);
    let (complaints, links): (Vec<_>, Vec<_>) =
        page.into_iter().map(|ReportedLink { complaint, link }| (complaint, link)).unzip();
    let (links, domains) = (reader.counted(links).await?, reader.site.domains());
    let view = |(Complaint { id, kind, count, reasons, updated_at, .. }, CountedLink { link, clicks })| {
        let link = LinkView::new(&link, clicks, &domains, clock.second());
        ReportView { id: id.to_string(), kind, count, reasons, updated_at: timestamp(updated_at), link }
    };
    let total = reports.count().await?;
    let reports: Vec<_> = complaints.into_iter().zip(links).map(view).collect();
    Ok(Json(ReportPage {
        next_cursor: reports.last().filter(|_| has_more).map(|last| last.id.clone()),
        reports,
        total,
    }))
}

/// Dismiss a report or a flag (admin)
#[utoipa::path(delete, path = "/v1/reports/{id}", tag = "abuse", params(("id" = String, Path)), responses((status = 204, description = "The link stays as it is.")))]
pub async fn dismiss_report(reports: Arc<Reports>, caller: Caller, PathText(id): PathText) -> Result<StatusCode> {
    caller.require_admin()?;
    reports.dismiss(id.parse().unwrap_or(0)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub struct Blocked {
    /// Links that were not blocked before.
    blocked: u64,
}

/// Block all links of an owner, or to a host (admin)
///
/// The reply has a receipt. It does not keep new links from being made: delete the owner's keys, or list the host.
#[utoipa::path(post, path = "/v1/blocks", tag = "abuse", request_body = BulkBlock, responses((status = 200, description = "They are blocked.", body = Blocked)))]
pub async fn block_links(
    blocker: Arc<Blocker>,
    fleet: Arc<Fleet>,
    caller: Caller,
    body: Result<JsonBody<BulkBlock>>,
) -> Result<impl IntoResponse> {
    caller.require_admin()?;
    let blocked = blocker.block_in_bulk(body?.0, caller.author().into()).await?;
    Ok((receipt_headers(fleet.receipt_for_head().await?), Json(Blocked { blocked })))
}
