//! The route that accounts for the clicks of each start of an edge.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use carom_model::access::Caller;
use carom_model::time::timestamp;
use carom_service::clicks::{BootAccount, BootState, DeliveryAccounts};
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::problem::Problem;
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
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
    responses((status = 200, description = "Each run of each edge.", body = Delivery)))]
async fn click_delivery(
    State(accounts): State<Arc<DeliveryAccounts>>,
    caller: Caller,
) -> Result<Json<Delivery>, Problem> {
    caller.require_admin()?;
    Ok(Json(Delivery { boots: accounts.list().await?.into_iter().map(BootView::from).collect() }))
}
