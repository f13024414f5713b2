//! A lock that one request at a time holds, in all the control planes that share a store.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::Clock;
use carom_engines::random::random_id;
use carom_model::limits::QUEUE_TIMEOUT;
use carom_model::refusal::Refusal;
use carom_store::{JobLeases, Put};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep};

use crate::Result;

/// How long the lock is held at most. Screening a few addresses takes less.
const HELD_MS: i64 = 40_000;
const POLL: Duration = Duration::from_millis(50);

pub struct StoreLock {
    /// What its holder is doing. It is also its name in the store.
    job: &'static str,
    leases: Arc<dyn JobLeases>,
    clock: Clock,
    /// This process's own requests queue here for the lock in the store.
    queue: Arc<Mutex<()>>,
}

pub struct Held {
    job: &'static str,
    leases: Arc<dyn JobLeases>,
    holder: u64,
    /// It is given up once the store has freed the lock, so that the next in the queue gets that at its first try.
    place: Option<OwnedMutexGuard<()>>,
}

impl StoreLock {
    pub fn new(job: &'static str, leases: Arc<dyn JobLeases>, clock: Clock) -> Self {
        Self { job, leases, clock, queue: Arc::default() }
    }

    pub(crate) async fn take(&self) -> Result<Held> {
        let place = Some(self.queue.clone().lock_owned().await);
        let held = Held { job: self.job, leases: self.leases.clone(), holder: random_id(), place };
        let (began, now_ms) = (Instant::now(), || self.clock.millisecond());
        while self.leases.take_job(self.job, held.holder, now_ms(), now_ms() + HELD_MS).await? == Put::Rejected {
            if began.elapsed() > QUEUE_TIMEOUT {
                return Err(Refusal::unavailable(format_args!("another control plane is {}", self.job)).into());
            }
            sleep(POLL).await;
        }
        Ok(held)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (job, leases, holder, place) = (self.job, self.leases.clone(), self.holder, self.place.take());
        tokio::spawn(async move {
            let _place = place;
            leases.release_job(job, holder).await
        });
    }
}
