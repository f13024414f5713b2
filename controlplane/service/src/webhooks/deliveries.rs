//! The latest calls of each webhook.

use std::sync::Arc;

use carom_engines::Records;
use carom_model::limits::LISTED_DELIVERIES;
use carom_model::webhooks::Delivery;
use carom_store::Outbox;

use crate::Result;
use crate::stored_list::StoredList;

pub struct Deliveries {
    /// By the webhook's id, newest first.
    latest: StoredList<Vec<Delivery>>,
    outbox: Arc<dyn Outbox>,
}

impl Deliveries {
    pub fn new(records: Arc<dyn Records>, outbox: Arc<dyn Outbox>) -> Self {
        Self { latest: StoredList::new(records, "webhook deliveries"), outbox }
    }

    pub(super) async fn of(&self, webhook: &str) -> Result<Vec<Delivery>> {
        Ok(self.latest.get(webhook).await?.unwrap_or_default())
    }

    /// Takes them oldest first. No message depends on this, so a failure only leaves a gap.
    pub(super) async fn note(&self, webhook: &str, deliveries: Vec<Delivery>) {
        let add = |earlier: Option<Vec<Delivery>>| {
            let all = deliveries.iter().rev().cloned().chain(earlier.into_iter().flatten());
            Ok(Some(all.take(LISTED_DELIVERIES).collect()))
        };
        if !deliveries.is_empty() && matches!(self.latest.change(webhook, add).await, Ok(None)) {
            let _ = self.forget_deleted_webhooks().await;
        }
    }

    /// It is done whenever a webhook gets its first entry, so the list does not outgrow the webhooks.
    async fn forget_deleted_webhooks(&self) -> Result<()> {
        let mut left = self.latest.all().await?;
        self.outbox.webhooks().await?.iter().for_each(|webhook| _ = left.remove(&webhook.id));
        self.latest.remove(left.into_keys()).await
    }
}
