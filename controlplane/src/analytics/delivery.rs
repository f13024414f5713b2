//! Accounts for the clicks of each run of an edge: served = counted + in flight + dropped.

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Boot;
use crate::control::App;
use crate::http::Problem;
use crate::keys::Caller;
use crate::links::timestamp;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(click_delivery))
}

#[derive(Serialize, ToSchema)]
struct Delivery {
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
    /// `null` if the run has not ended cleanly and no longer reports.
    served: Option<u64>,
    counted: u64,
    in_flight: Option<u64>,
    /// Clicks that found no room at the edge, or were lost with a damaged part of its spool.
    dropped: u64,
    /// `null` until its first batch.
    #[schema(value_type = Option<String>, format = DateTime)]
    delivered_at: Option<Timestamp>,
}

/// A run with `unknown_loss` has gone silent without sending its last tally. It was killed, and lost its last moments;
/// or it is cut off or stopped, and the rest is in its spool.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum BootState {
    Running,
    Ended,
    UnknownLoss,
}

/// Account for each edge's clicks (admin)
#[utoipa::path(get, path = "/v1/stats/delivery", tag = "stats",
    responses((status = 200, description = "Each run of each edge.", body = Delivery)))]
async fn click_delivery(State(app): State<App>, caller: Caller) -> Result<Json<Delivery>, Problem> {
    caller.require_admin()?;
    let mut boots = app.stats.boots().await?;
    let standings = app.fleet.standings(app.store.log().await?.head).await?;
    // An edge of 0.1.0, or one whose deliveries fail, may have a run that is known only from its reports on the feed.
    for report in standings.iter().map(|standing| &standing.edge.report) {
        if !boots.iter().any(|boot| boot.boot == report.boot) {
            let edge = report.name.clone();
            boots.insert(0, Boot { edge, boot: report.boot, ..Boot::default() });
        }
    }
    let view = |boot: Boot| {
        let standing = standings.iter().find(|standing| standing.edge.report.boot == boot.boot && !boot.ended_cleanly);
        let report = standing.map(|standing| &standing.edge.report);
        let dropped = report.map_or(0, |report| report.clicks_dropped).max(boot.dropped);
        // A batch can be counted before the report that includes it arrives.
        let settled = boot.counted + dropped;
        let (state, served) = match report.filter(|_| standing.is_some_and(|standing| standing.connected)) {
            Some(report) => (BootState::Running, Some(report.clicks_served.max(settled))),
            None if boot.ended_cleanly => (BootState::Ended, Some(settled)),
            None => (BootState::UnknownLoss, None),
        };
        BootView {
            boot: format!("{:016x}", boot.boot),
            state,
            served,
            counted: boot.counted,
            in_flight: served.map(|served| served - settled),
            dropped,
            delivered_at: (boot.watermark > 0).then(|| timestamp(boot.delivered_at_ms / 1000)),
            edge: boot.edge,
        }
    };
    Ok(Json(Delivery { boots: boots.into_iter().map(view).collect() }))
}
