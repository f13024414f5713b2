//! The routes beneath `/v1`, one file for each subject. The comment above a handler is its text in the OpenAPI document.

mod abuse;
mod bulk;
pub mod click_log;
mod clicks;
pub mod domains;
pub mod explain;
pub mod fleet;
mod imports;
mod keys;
pub mod links;
pub mod people;
mod repeatable;
pub mod shares;
pub mod stats;
pub mod tags;
pub mod templates;
pub mod webhooks;

use axum::http::{HeaderMap, HeaderValue};
use carom_model::limits::PENDING_NAMES;
use carom_service::feed::Receipt;
use utoipa::openapi::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    OpenApiRouter::new()
        .routes(routes!(links::create::create_link, links::list::list_links))
        .routes(routes!(links::create::create_batch))
        .routes(routes!(links::read::get_link))
        .routes(routes!(links::read::link_history))
        .routes(routes!(explain::explain))
        .routes(routes!(bulk::change_links))
        .routes(routes!(bulk::bulk_progress))
        .routes(routes!(tags::list_tags))
        .routes(routes!(tags::rename_tag))
        .routes(routes!(templates::save_template, templates::list_templates))
        .routes(routes!(templates::delete_template))
        .routes(routes!(links::qr::link_qr))
        .routes(routes!(stats::link_stats))
        .routes(routes!(stats::all_stats))
        .routes(routes!(stats::unknown_codes))
        .routes(routes!(clicks::live_clicks))
        .routes(routes!(click_log::list_clicks, clicks::ingest_clicks))
        .routes(routes!(clicks::take_worker_clicks))
        .routes(routes!(clicks::click_delivery))
        .routes(routes!(keys::create_key, keys::list_keys))
        .routes(routes!(keys::delete_key))
        .routes(routes!(keys::make_sign_in_link))
        .routes(routes!(keys::erase_owner))
        .routes(routes!(people::list_teams))
        .routes(routes!(people::list_members))
        .routes(routes!(people::change_role, people::remove_member))
        .routes(routes!(people::reset_password))
        .routes(routes!(people::invite, people::list_invitations))
        .routes(routes!(people::withdraw_invitation))
        .routes(routes!(people::read_audit_log))
        .routes(routes!(shares::add_share, shares::list_shares))
        .routes(routes!(shares::delete_share))
        .routes(routes!(domains::add_domain, domains::list_domains))
        .routes(routes!(domains::get_domain, domains::edit_domain, domains::delete_domain))
        .routes(routes!(abuse::block_links))
        .routes(routes!(abuse::list_reports))
        .routes(routes!(abuse::dismiss_report))
        .routes(routes!(imports::import_file))
        .routes(routes!(imports::export_links))
        .routes(routes!(webhooks::add_webhook, webhooks::list_webhooks))
        .routes(routes!(webhooks::delete_webhook))
        .routes(routes!(webhooks::list_deliveries))
        .routes(routes!(webhooks::test_webhook))
        .routes(routes!(fleet::list_edges))
        .routes(routes!(fleet::forget_edge))
        .routes(routes!(fleet::publish_snapshot))
        .routes(routes!(fleet::download_snapshot))
        .merge(links::change::router())
}

pub fn operations(document: &mut OpenApi) -> impl Iterator<Item = &mut Operation> {
    let paths = document.paths.paths.values_mut();
    paths.flat_map(|path| [&mut path.get, &mut path.post, &mut path.patch, &mut path.delete]).flatten()
}

/// The headers that say which edges have confirmed a change.
fn receipt_headers(Receipt { edges, pending, worker_until }: Receipt) -> HeaderMap {
    let (confirmed, mut headers) = (format!("{}/{edges}", edges - pending.len()), HeaderMap::new());
    let pending = pending[..pending.len().min(PENDING_NAMES)].join(",");
    let until = worker_until.map(|second| carom_model::time::timestamp(second).to_string()).unwrap_or_default();
    for (name, text) in
        [("carom-edges-confirmed", confirmed), ("carom-edges-pending", pending), ("carom-worker-until", until)]
    {
        if let Some(value) = HeaderValue::try_from(text).ok().filter(|value| !value.is_empty()) {
            headers.insert(name, value);
        }
    }
    headers
}
