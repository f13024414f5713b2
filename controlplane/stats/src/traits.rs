//! What every engine of the stats offers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use carom_engines::{Progress, Result};
use carom_model::link::Link;
use tokio::sync::mpsc;

use crate::dedup::{BatchOutcome, Boot, Checkpoint, LogSegment};
use crate::enrich::EnrichedBatch;
use crate::question::{Question, Report};
use crate::rollup::entries::Total;
use crate::rollup::{AggregateRow, Retention};
use crate::subject::{OwnerId, StatsKey};

#[async_trait]
pub trait Stats: Send + Sync {
    /// Counts the batches that are new, and records in the same commit that they have been counted. Returns one outcome
    /// for each batch.
    async fn apply(&self, batches: Arc<[EnrichedBatch]>, now_ms: i64) -> Result<Vec<BatchOutcome>>;

    /// The same for the numbered clicks of a log. Returns how many of them were new.
    async fn apply_log(&self, segments: Vec<LogSegment>, now_ms: i64) -> Result<u64>;

    /// How long small deliveries should gather between two commits. See [`DeliveryQueue`](crate::DeliveryQueue).
    fn linger(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns each link's clicks by people since it was made, in the order of `links`. Retention does not lower them.
    async fn totals(&self, links: Vec<StatsKey>) -> Result<Vec<u64>>;

    async fn total(&self, link: &Link) -> Result<u64> {
        Ok(self.totals(vec![StatsKey::of(link)]).await?.into_iter().sum())
    }

    /// Returns the day, counted from 1970, on which each link was last clicked by a person or a bot.
    async fn last_days(&self, links: Vec<StatsKey>) -> Result<Vec<Option<i64>>>;

    async fn report(&self, question: Question) -> Result<Report>;

    /// Sends pages of links' keys, those with the most recent clicks first, until there are no more or nobody listens.
    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()>;

    /// Returns the latest boots that have delivered anything, newest first.
    async fn boots(&self) -> Result<Vec<Boot>>;

    /// Does one step of the rolling up and deleting that is due.
    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<Progress>;

    /// Deletes all that is known of the owner's links, and takes it out of the sums over all owners.
    async fn erase(&self, owner: OwnerId) -> Result<()>;
}

/// Stats that many control planes share, and that the embedded ones can be copied into.
#[async_trait]
pub trait SharedStats: Stats {
    /// Deletes what an earlier copy has left. It fails if these stats have counted clicks themselves.
    async fn clear(&self) -> Result<()>;

    async fn import(&self, part: Import<'_>, now_ms: i64) -> Result<()>;
}

/// One part of the embedded stats, on its way into shared ones.
pub enum Import<'a> {
    Aggregates(&'a [AggregateRow]),
    Totals(&'a [Total]),
    Checkpoints(&'a [Checkpoint]),
}
