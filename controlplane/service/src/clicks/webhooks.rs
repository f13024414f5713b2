//! Queues counted clicks for the webhooks that want them.

use std::sync::Arc;

use carom_engines::Result;
use carom_model::history::Event;
use carom_model::outbox::{Clicks, has_room};
use carom_model::webhooks::Webhook;
use carom_stats::{EnrichedBatch, OwnerId};
use carom_store::{LinkReads, Outbox};
use hashbrown::HashMap;
use jiff::Timestamp;

use super::live::{LiveClick, clicks_of_owners, with_addresses};
use crate::site::Site;

pub struct ClickWebhooks {
    pub outbox: Arc<dyn Outbox>,
    pub links: Arc<dyn LinkReads>,
    pub site: Arc<Site>,
}

impl ClickWebhooks {
    pub async fn queue(&self, batches: &[&EnrichedBatch], now: Timestamp) -> Result<()> {
        let mut hooks_by_owner: HashMap<OwnerId, Vec<Webhook>> = HashMap::new();
        for hook in self.outbox.webhooks().await?.into_iter().filter(|hook| hook.listens_to(Event::Clicks)) {
            let owner = if hook.for_everyone { OwnerId::EVERYONE } else { OwnerId::of(&hook.owner) };
            hooks_by_owner.entry(owner).or_default().push(hook);
        }
        let mut queued = Vec::new();
        for (owner, clicks) in clicks_of_owners(hooks_by_owner.keys().copied(), batches) {
            let (hooks, count) = (&hooks_by_owner[&owner], clicks.len() as u64);
            // Clicks that will only be counted as dropped are not worth looking up.
            let clicks = if hooks.iter().any(|hook| has_room(hook, count)) {
                let clicks = clicks.iter().map(|click| LiveClick::new(click, 1)).collect();
                let clicks = with_addresses(clicks, &*self.links, &self.site).await?;
                Clicks::Listed(clicks.iter().filter_map(|click| serde_json::to_string(click).ok()).collect())
            } else {
                Clicks::Dropped(count)
            };
            queued.extend(hooks.iter().map(|hook| (hook.id.clone(), clicks.clone())));
        }
        if queued.is_empty() { Ok(()) } else { self.outbox.queue_clicks(queued, now).await }
    }
}
