//! Tells others what has happened: webhooks as Standard Webhooks describes them, and a CDN that is to purge a link.
//!
//! A message about a link is queued in the transaction that changes the link, so none is lost and none is invented.

mod access;
mod delivery;
mod guard;
mod purge;
mod routes;
mod sender;

use async_trait::async_trait;
use carom_link::DomainId;

pub use self::access::{Scope, webhooks_of_keys};
pub use self::guard::Guard;
pub use self::routes::router;
pub use self::sender::start;
use crate::keys::Role;
use crate::links::{Event, Link, timestamp};
use crate::secrets::random_u64;
use crate::store::Result;

/// The id under which purges are queued. It is no one's webhook.
pub const PURGE: &str = "purge";

/// A message that is due sooner than this may be being read, so it takes no more clicks.
pub const SEALED_MS: i64 = 1000;

pub struct WebhookSettings {
    /// Private ranges that webhooks may be at all the same.
    pub allowed_ranges: Vec<ipnet::IpNet>,
    /// Empty without a CDN.
    pub purge: Vec<PurgeZone>,
}

/// Where a CDN takes the purges of one domain.
pub struct PurgeZone {
    /// `None` stands for every domain that has no zone of its own.
    pub host: Option<String>,
    pub url: String,
    /// Sent as a bearer token.
    pub token: String,
}

#[async_trait]
pub trait Outbox: Send + Sync {
    /// Adds it, unless there is one with its id.
    async fn save_webhook(&self, webhook: Webhook) -> Result<()>;
    /// Oldest first.
    async fn webhooks(&self) -> Result<Vec<Webhook>>;
    /// With its queue.
    async fn remove_webhook(&self, id: String) -> Result<()>;

    /// The roles of the owner's stored keys.
    async fn key_roles(&self, owner: String) -> Result<Vec<Role>>;

    /// Adds clicks, each as JSON, to each webhook's message that is still gathering them, or to new ones. An error is
    /// a number of clicks to count as dropped.
    async fn queue_clicks(&self, clicks: Vec<(String, QueuedClicks)>) -> Result<()>;

    /// The webhooks that have a message which is due.
    async fn due_webhooks(&self, now_ms: i64) -> Result<Vec<Webhook>>;
    /// In the order in which they fell due.
    async fn due_messages(&self, webhook: String, now_ms: i64, limit: u32) -> Result<Vec<Message>>;
    /// False once it is settled, its webhook is deleted, or its link's owner is erased.
    async fn is_queued(&self, message: i64) -> Result<bool>;
    async fn settle(&self, webhook: String, messages: Vec<i64>, outcome: Outcome) -> Result<()>;
}

pub type QueuedClicks = std::result::Result<Vec<String>, usize>;

#[derive(Clone, Default)]
pub struct Webhook {
    pub id: String,
    pub owner: String,
    /// An admin made it, so messages about every owner's links are queued for it. Its [`Scope`] says which are sent.
    pub for_everyone: bool,
    /// The id of the key that made it, or a name for the admin key or an OpenID account. Empty if that is not known.
    pub made_with: String,
    pub url: String,
    pub secret: String,
    pub events: Vec<Event>,
    pub created_at: i64,
    pub is_disabled: bool,
    /// Events and clicks.
    pub queued: u64,
    pub dropped: u64,
    pub last_error: Option<String>,
}

pub struct Message {
    pub id: i64,
    /// The same in every attempt.
    pub name: String,
    pub event: Event,
    /// Of the link that it is about. Empty for clicks.
    pub owner: String,
    pub domain: DomainId,
    /// A link as a JSON object, or clicks as such with commas between them.
    pub data: String,
    pub at_ms: i64,
    pub attempts: usize,
}

impl Message {
    fn clicks(&self) -> Vec<serde_json::Value> {
        serde_json::from_str(&format!("[{}]", self.data)).unwrap_or_default()
    }

    fn link(&self) -> serde_json::Value {
        serde_json::from_str(&self.data).unwrap_or_default()
    }
}

#[derive(Clone)]
pub enum Outcome {
    Delivered,
    /// Without a time to try again, the messages are dropped.
    Failed {
        cause: String,
        retry_at_ms: Option<i64>,
    },
    /// The receiver wants no more.
    Gone,
    /// They are not for this receiver, so they leave the queue and do not count as dropped.
    Withheld,
    /// No attempt was made, and none is used up.
    Postponed {
        until_ms: i64,
    },
}

pub fn message_name() -> String {
    format!("msg_{:016x}{:016x}", random_u64(), random_u64())
}

/// The [`Message::data`] about a link.
pub fn link_data(link: &Link, now: i64) -> String {
    let mut data = serde_json::json!({
        "code": link.code.as_str(), "owner": link.owner, "status": link.status(now),
        "ignore_case": link.ignore_case, "version": link.version, "created_at": timestamp(link.created_at),
    });
    data.as_object_mut().into_iter().for_each(|data| data.extend(link.settings()));
    data.to_string()
}
