//! The queue of reports and flags.

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::link::LinkId;

use super::Removal;

#[async_trait]
pub trait Complaints: Send + Sync {
    /// The link's entry of that kind, even if it is a flag that has been dismissed.
    async fn complaint(&self, link: LinkId, kind: ComplaintKind) -> Result<Option<Complaint>>;
    /// Stores the entry if its count is one more than the stored one. An entry with the count 1 is new, and needs a queue
    /// that has fewer than `capacity` entries.
    async fn save_complaint(&self, complaint: Complaint, capacity: i64) -> Result<Filed>;
    /// Those that have not been dismissed, newest first.
    async fn complaints(&self, before_id: i64, limit: u32) -> Result<Vec<Complaint>>;
    /// Deletes a report. A flag is only hidden, so that the same burst of clicks does not raise it again.
    async fn dismiss(&self, id: i64) -> Result<Removal>;
    /// Deletes the dismissed flags that were raised before that second.
    async fn forget_dismissed(&self, before: i64) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filed {
    Stored,
    /// The entry has changed since it was read.
    Outdated,
    QueueFull,
}
