//! The routes of links.

mod change;
mod create;
mod history;
mod qr;
mod read;
mod view;

use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;

pub use self::view::LinkView;
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    create::router().merge(read::router()).merge(change::router()).merge(history::router()).merge(qr::router())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DomainQuery {
    /// A domain other than the default one.
    domain: Option<String>,
}
