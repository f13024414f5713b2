//! Keeps a publisher and the bucket in step: whichever has the newer snapshot gives it to the other.
//!
//! So one control plane builds for all, and an edge that fails over is offered the file that it has already. If the
//! object store is away, edges fetch snapshots from the control planes.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::Result;
use carom_model::feed::Log;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::bucket::SnapshotBucket;
use super::publisher::Publisher;

const CHECK_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Sharing {
    pub bucket: SnapshotBucket,
    state: Mutex<BucketState>,
}

/// What the last look at the bucket found.
#[derive(Clone, Copy, PartialEq)]
pub enum BucketState {
    /// It has the snapshot with this id, which the publisher has too.
    Has(u64),
    /// It works, and the two have no snapshot in common yet.
    Pending,
    Failing,
}

impl Sharing {
    pub fn new(bucket: SnapshotBucket) -> Self {
        Self { bucket, state: Mutex::new(BucketState::Pending) }
    }

    pub fn state(&self) -> BucketState {
        *self.state.lock()
    }

    pub async fn run(self: Arc<Self>, publisher: Arc<Publisher>) {
        let mut offers = publisher.offers();
        loop {
            let Ok(log) = publisher.sources.log.log().await else {
                sleep(CHECK_EVERY).await;
                continue;
            };
            match self.exchange(&publisher, log).await {
                Ok(state) => *self.state.lock() = state,
                Err(error) => {
                    publisher.metrics.publish_errors.inc();
                    if std::mem::replace(&mut *self.state.lock(), BucketState::Failing) != BucketState::Failing {
                        tracing::error!("edges fetch snapshots from the control planes for now: {error}");
                    }
                    sleep(RETRY_AFTER).await;
                }
            }
            let _ = timeout(CHECK_EVERY, offers.changed()).await;
        }
    }

    async fn exchange(&self, publisher: &Publisher, log: Log) -> Result<BucketState> {
        let (ours, latest) = (publisher.usable(log), self.bucket.latest().await?);
        let theirs =
            latest.as_ref().filter(|theirs| theirs.is_of_epoch(log.head.epoch) && theirs.sequence >= log.trimmed.0);
        let in_common = match (ours, theirs) {
            (Some(ours), Some(theirs)) if theirs.is(ours.id) => Some(ours.id),
            (_, Some(theirs)) if ours.is_none_or(|ours| theirs.is_newer_than(&ours)) => {
                Some(publisher.adopt(&self.bucket, theirs).await?)
            }
            (Some(ours), _) => self.bucket.publish(&ours, &publisher.path_of(ours.id), latest).await?,
            (None, _) => None,
        };
        Ok(in_common.map_or(BucketState::Pending, BucketState::Has))
    }
}
