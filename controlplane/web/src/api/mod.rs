//! The routes beneath `/v1`, one file for each subject. The comment above a handler is its text in the OpenAPI document.

mod abuse;
mod domains;
mod fleet;
mod imports;
mod keys;
mod links;
mod stats;
mod webhooks;

use axum::http::{HeaderMap, HeaderValue};
use carom_model::limits::PENDING_NAMES;
use carom_service::feed::Receipt;
use utoipa::openapi::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa_axum::router::OpenApiRouter;

use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    let subjects = [
        links::router,
        stats::router,
        keys::router,
        domains::router,
        abuse::router,
        imports::router,
        webhooks::router,
        fleet::router,
    ];
    subjects.into_iter().fold(OpenApiRouter::new(), |all, subject| all.merge(subject()))
}

pub fn operations(document: &mut OpenApi) -> impl Iterator<Item = &mut Operation> {
    let paths = document.paths.paths.values_mut();
    paths.flat_map(|path| [&mut path.get, &mut path.post, &mut path.patch, &mut path.delete]).flatten()
}

/// The headers that say which edges have confirmed a change.
fn receipt_headers(Receipt { edges, pending }: Receipt) -> HeaderMap {
    let (confirmed, mut headers) = (format!("{}/{edges}", edges - pending.len()), HeaderMap::new());
    let pending = pending[..pending.len().min(PENDING_NAMES)].join(",");
    for (name, text) in [("carom-edges-confirmed", confirmed), ("carom-edges-pending", pending)] {
        if let Some(value) = HeaderValue::try_from(text).ok().filter(|value| !value.is_empty()) {
            headers.insert(name, value);
        }
    }
    headers
}
