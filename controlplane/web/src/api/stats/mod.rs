//! The routes about clicks: reports, the live stream, loading logs, and the account of deliveries.

mod delivery;
mod live;
mod logs;
mod query;
mod reports;
mod view;

use utoipa_axum::router::OpenApiRouter;

use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    reports::router().merge(live::router()).merge(logs::router()).merge(delivery::router())
}
