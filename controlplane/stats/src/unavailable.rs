//! Stands in for stats that cannot be opened, since that is no reason to stop links and revocations.

use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::{EngineError, Progress, Result};
use tokio::sync::mpsc;

use crate::dedup::{BatchOutcome, Boot, LogSegment};
use crate::enrich::EnrichedBatch;
use crate::question::{Question, Report};
use crate::rollup::Retention;
use crate::subject::{OwnerId, StatsKey};
use crate::traits::Stats;

pub struct Unavailable(pub EngineError);

#[async_trait]
impl Stats for Unavailable {
    async fn apply(&self, _: Arc<[EnrichedBatch]>, _: i64) -> Result<Vec<BatchOutcome>> {
        Err(self.0.clone())
    }

    async fn apply_log(&self, _: Vec<LogSegment>, _: i64) -> Result<u64> {
        Err(self.0.clone())
    }

    async fn totals(&self, _: Vec<StatsKey>) -> Result<Vec<u64>> {
        Err(self.0.clone())
    }

    async fn last_days(&self, _: Vec<StatsKey>) -> Result<Vec<Option<i64>>> {
        Err(self.0.clone())
    }

    async fn report(&self, _: Question) -> Result<Report> {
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
