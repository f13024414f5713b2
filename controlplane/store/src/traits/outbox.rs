//! Webhooks, and the messages that wait for them.

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::outbox::{Clicks, Message, Settlement};
use carom_model::webhooks::Webhook;
use jiff::Timestamp;

/// Messages about links are queued by [`LinkWrites`](super::LinkWrites), in the commit that changes the link.
#[async_trait]
pub trait Outbox: Send + Sync {
    /// Adds the webhook, unless there is one with its id.
    async fn add_webhook(&self, webhook: Webhook) -> Result<()>;
    /// Oldest first.
    async fn webhooks(&self) -> Result<Vec<Webhook>>;
    /// Deletes the webhook and its messages.
    async fn remove_webhook(&self, id: String) -> Result<()>;
    /// Takes the ids of webhooks, each with its clicks, and queues what `Addition::of_clicks` makes of them.
    async fn queue_clicks(&self, clicks: Vec<(String, Clicks)>, now: Timestamp) -> Result<()>;
    /// The webhooks that have a message which is due.
    async fn due_webhooks(&self, now_ms: i64) -> Result<Vec<Webhook>>;
    /// In the order in which they fell due.
    async fn due_messages(&self, webhook: String, now_ms: i64, limit: u32) -> Result<Vec<Message>>;
    /// A message leaves the queue when it is settled, its webhook is deleted, or its link's owner is erased.
    async fn is_queued(&self, message: i64) -> Result<bool>;
    async fn settle(&self, webhook: String, messages: Vec<i64>, settlement: Settlement) -> Result<()>;
}
