//! Makes a restored copy of a store harmless to the installation that it was copied from.

use carom_engines::Result;
use carom_service::feed::TicketKeys;
use carom_store::{Home, Store};

use crate::settings::Settings;

const NOTE: &str = "staging";

/// Deletes the store's webhooks, edges and shared keys, and marks it for good.
pub async fn make_staging(store: &dyn Store) -> Result<()> {
    store.save_note(NOTE, "yes").await?;
    if let Some(home) = Home::of(store).await? {
        Home { is_foreign: true, ..home }.save(store).await?;
    }
    for webhook in store.webhooks().await? {
        store.remove_webhook(webhook.id).await?;
    }
    for edge in store.edges().await? {
        store.remove_edge(edge.report.name).await?;
    }
    TicketKeys::discard(store).await
}

/// If the store is such a copy, drops the settings that would reach production's CDN, Worker and certificate authority.
pub async fn restrain(store: &dyn Store, settings: &mut Settings) -> Result<()> {
    if is_staging(store).await? {
        tracing::warn!(
            "this store was restored with --staging, so it purges no CDN, fills no Worker and orders no certificate"
        );
        settings.webhooks.purge.clear();
        (settings.acme, settings.engines.worker) = (None, None);
    }
    Ok(())
}

pub async fn is_staging(store: &dyn Store) -> Result<bool> {
    Ok(store.note(NOTE).await?.is_some())
}
