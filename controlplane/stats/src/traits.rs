//! What every engine of the stats offers.

use std::time::Duration;

use async_trait::async_trait;
use carom_engines::{EngineError, Progress, Result};
use carom_model::click::ClickId;
use tokio::sync::mpsc;

use crate::dedup::{Applied, Boot, Checkpoint, Input};
use crate::question::{LinkTotal, OwnerId, Question, Report, StatsKey};
use crate::rollup::entries::Total;
use crate::rollup::{AggregateRow, Retention};
use crate::rows::{ClickPage, Gone, PageQuery, Rows};
use crate::selection::Selection;

#[async_trait]
pub trait Stats: Send + Sync {
    /// Counts what is new of the input, and records in the same commit that it has been counted.
    async fn count(&self, input: Input, now_ms: i64) -> Result<Applied>;

    /// How long small deliveries should gather between two commits. See [`DeliveryQueue`](crate::DeliveryQueue).
    fn linger(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns one total for each link, in the order of `links`. Retention does not lower them.
    async fn link_totals(&self, links: Vec<StatsKey>) -> Result<Vec<LinkTotal>>;

    /// Returns each link's [`LinkTotal::clicks`].
    async fn totals(&self, links: Vec<StatsKey>) -> Result<Vec<u64>> {
        Ok(self.link_totals(links).await?.iter().map(|total| total.clicks).collect())
    }

    /// Returns each link's [`LinkTotal::last_day`].
    async fn last_days(&self, links: Vec<StatsKey>) -> Result<Vec<Option<i64>>> {
        Ok(self.link_totals(links).await?.iter().map(|total| total.last_day).collect())
    }

    async fn report(&self, question: Question) -> Result<Report>;

    /// Sums the rows that the selection takes. The report's range is left for the caller to fill in.
    async fn filtered_report(&self, selection: &Selection, by_minute: bool) -> Result<Report>;

    /// A page of the click log. `None` if clicks that follow the query's cursor have lost their rows.
    async fn clicks(&self, selection: &Selection, query: PageQuery) -> Result<Option<ClickPage>>;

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
    /// Their ids follow those of the rows before them.
    Rows(&'a Rows),
    Log {
        head: ClickId,
        gone: Gone,
    },
}

/// Stands in for stats that cannot be opened, since that is no reason to stop links and revocations.
pub struct Unavailable(pub EngineError);

#[async_trait]
impl Stats for Unavailable {
    async fn count(&self, _: Input, _: i64) -> Result<Applied> {
        Err(self.0.clone())
    }

    async fn link_totals(&self, _: Vec<StatsKey>) -> Result<Vec<LinkTotal>> {
        Err(self.0.clone())
    }

    async fn report(&self, _: Question) -> Result<Report> {
        Err(self.0.clone())
    }

    async fn filtered_report(&self, _: &Selection, _: bool) -> Result<Report> {
        Err(self.0.clone())
    }

    async fn clicks(&self, _: &Selection, _: PageQuery) -> Result<Option<ClickPage>> {
        Err(self.0.clone())
    }

    async fn rank(&self, _: i64, _: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        Err(self.0.clone())
    }

    async fn boots(&self) -> Result<Vec<Boot>> {
        Err(self.0.clone())
    }

    async fn tend(&self, _: i64, _: Retention) -> Result<Progress> {
        Ok(Progress::Done)
    }

    async fn erase(&self, _: OwnerId) -> Result<()> {
        Err(self.0.clone())
    }
}
