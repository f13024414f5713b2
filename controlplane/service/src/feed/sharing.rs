//! Keeps a publisher and the bucket in step: whichever has the newer snapshot gives it to the other.
//!
//! So one control plane builds for all, and an edge that fails over is offered the file that it has already. If the
//! object store is away, edges fetch snapshots from the control planes.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::Result;
use carom_model::feed::Log;
use tokio::time::{sleep, timeout};

use super::bucket::SnapshotBucket;
use super::publisher::{BucketState, Publisher};

const CHECK_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(5);

impl Publisher {
    pub(super) async fn share_through(self: Arc<Self>, bucket: SnapshotBucket) {
        let mut offers = self.offers();
        loop {
            let Ok(log) = self.sources.log.log().await else {
                sleep(CHECK_EVERY).await;
                continue;
            };
            match self.exchange(&bucket, log).await {
                Ok(state) => *self.bucket_state.lock() = state,
                Err(error) => {
                    self.metrics.publish_errors.inc();
                    if std::mem::replace(&mut *self.bucket_state.lock(), BucketState::Away) != BucketState::Away {
                        tracing::error!("edges fetch snapshots from the control planes for now: {error}");
                    }
                    sleep(RETRY_AFTER).await;
                }
            }
            let _ = timeout(CHECK_EVERY, offers.changed()).await;
        }
    }

    async fn exchange(&self, bucket: &SnapshotBucket, log: Log) -> Result<BucketState> {
        let (ours, latest) = (self.usable(log), bucket.latest().await?);
        let theirs =
            latest.as_ref().filter(|theirs| theirs.is_of_epoch(log.head.epoch) && theirs.sequence >= log.trimmed.0);
        let in_common = match (ours, theirs) {
            (Some(ours), Some(theirs)) if theirs.is(ours.id) => Some(ours.id),
            (_, Some(theirs)) if ours.is_none_or(|ours| theirs.is_newer_than(&ours)) => {
                Some(self.adopt(bucket, theirs).await?)
            }
            (Some(ours), _) => bucket.publish(&ours, &self.path_of(ours.id), latest).await?,
            (None, _) => None,
        };
        let Some(id) = in_common else { return Ok(BucketState::Pending) };
        // Signing may have to fetch credentials, which a reply to an edge must not wait for. So it is done here.
        Ok(BucketState::Has { id, url: bucket.signed_url(id).await? })
    }
}
