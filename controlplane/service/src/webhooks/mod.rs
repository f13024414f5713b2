//! Tells others what has happened: webhooks as Standard Webhooks describes them, and a CDN that is to purge a link.

mod admin;
mod call;
mod deliveries;
mod purge;
mod sender;

pub use self::admin::{ScopedWebhook, WebhookAdmin};
pub use self::call::{Dialer, Guard};
pub use self::deliveries::Deliveries;
pub use self::purge::{PurgeZone, Purger};
pub use self::sender::Sender;
