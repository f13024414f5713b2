//! Stands in for stats that cannot be opened, since that is no reason to stop links and revocations.

use std::sync::Arc;

use async_trait::async_trait;
use carom_link::KeyBuf;
use tokio::sync::mpsc;

use super::{Boot, Described, OwnerId, Question, Report, Retention, Run, Stats};
use crate::error::{Result, StoreError};

pub struct Unavailable(pub StoreError);

#[async_trait]
impl Stats for Unavailable {
    async fn apply(&self, _: Arc<[Described]>) -> Result<Vec<bool>> {
        Err(self.0.clone())
    }

    async fn apply_runs(&self, _: Vec<Run>) -> Result<u64> {
        Err(self.0.clone())
    }

    async fn totals(&self, _: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<u64>> {
        Err(self.0.clone())
    }

    async fn last_days(&self, _: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<Option<i64>>> {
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

    async fn tend(&self, _: i64, _: Retention) -> Result<bool> {
        Ok(false)
    }

    async fn erase(&self, _: OwnerId) -> Result<()> {
        Err(self.0.clone())
    }
}
