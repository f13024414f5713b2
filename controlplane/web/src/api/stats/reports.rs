//! The routes that answer questions about clicks.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_service::clicks::{Group, Reports};
use carom_service::site::Site;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::query::{StatsQuery, given};
use super::view::{StatsView, UnknownCodes};
use crate::extract::{PathText, Query};
use crate::problem::Problem;
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    OpenApiRouter::new().routes(routes!(link_stats)).routes(routes!(all_stats)).routes(routes!(unknown_codes))
}

/// A link's clicks
#[utoipa::path(get, path = "/v1/links/{code}/stats", tag = "stats", params(("code" = String, Path), StatsQuery),
    responses((status = 200, description = "Its clicks within the range.", content((StatsView = "application/json"), (String = "text/csv")))))]
async fn link_stats(
    State(reports): State<Arc<Reports>>,
    State(clock): State<Clock>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<StatsQuery>,
) -> Result<Response, Problem> {
    let options = query.unfiltered()?.check(clock.now())?;
    let report = reports.of_link(&caller, query.domain.as_deref(), &code, &options.period).await?;
    Ok(StatsView::of_link(&report, &options)?.respond(&options))
}

/// The clicks of many links
///
/// Of all the links that the key sees, or of one owner, tag or domain.
#[utoipa::path(get, path = "/v1/stats", tag = "stats", params(StatsQuery),
    responses((status = 200, description = "Their clicks within the range.", content((StatsView = "application/json"), (String = "text/csv")))))]
async fn all_stats(
    State(site): State<Arc<Site>>,
    State(reports): State<Arc<Reports>>,
    State(clock): State<Clock>,
    caller: Caller,
    Query(query): Query<StatsQuery>,
) -> Result<Response, Problem> {
    let options = query.check(clock.now())?;
    let group = Group { owner: given(&query.owner), domain: given(&query.domain), tag: given(&query.tag) };
    let report = reports.of_group(&caller, group, &options.period, options.limit).await?;
    Ok(StatsView::of_group(report, &site.domains(), &options)?.respond(&options))
}

/// The unknown codes that are asked for most (admin)
///
/// They show misprinted links, and ones that a move to Carom has left behind.
#[utoipa::path(get, path = "/v1/stats/unknown", tag = "stats", params(StatsQuery),
    responses((status = 200, description = "The paths that got 404 within the range.", content((UnknownCodes = "application/json"), (String = "text/csv")))))]
async fn unknown_codes(
    State(reports): State<Arc<Reports>>,
    State(clock): State<Clock>,
    caller: Caller,
    Query(query): Query<StatsQuery>,
) -> Result<Response, Problem> {
    caller.require_admin()?;
    let options = query.unfiltered()?.check(clock.now())?;
    Ok(UnknownCodes::respond(&reports.of_unknown_codes(query.domain.as_deref(), &options.period).await?, &options))
}
