//! Work that goes on by itself until the control plane stops, and the leases that give it to one control plane.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use carom_engines::random::random_id;
use carom_engines::{Clock, EngineError, Progress};
use carom_model::limits::JOB_LEASE;
use carom_store::{JobLeases, Put};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

const RETRY_PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(10)).without_max_times();

#[derive(Clone)]
pub struct Jobs {
    pub leases: Arc<dyn JobLeases>,
    pub clock: Clock,
    /// Cancelled when the control plane begins to stop.
    pub stop: CancellationToken,
}

impl Jobs {
    /// Runs `work` until it ends, or the control plane stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// Runs `step` on `subject` again and again: at once while it has more to do, and otherwise after `pause`.
    pub(crate) fn repeat<T, F>(&self, name: impl Into<String>, pause: Duration, subject: T, step: fn(T) -> F)
    where
        T: Clone + Send + 'static,
        F: Future<Output = Result<Progress>> + Send + 'static,
    {
        let name = name.into();
        self.spawn(async move {
            // `Some` while the steps fail.
            let mut retry_pauses = None;
            loop {
                let outcome = step(subject.clone()).await;
                let Err(error) = outcome else {
                    retry_pauses = None;
                    if matches!(outcome, Ok(Progress::Done)) {
                        sleep(pause).await;
                    }
                    continue;
                };
                match error {
                    // The job is not at fault, and may have had nothing to do. One line for each outage is enough.
                    Error::Engine(EngineError::Down { .. }) if retry_pauses.is_some() => {}
                    Error::Engine(EngineError::Down { .. }) => tracing::error!("{error}"),
                    _ => tracing::error!("{name} failed, and will be tried again: {error}"),
                }
                sleep(retry_pauses.get_or_insert_with(|| RETRY_PAUSES.build()).next().unwrap_or(pause)).await;
            }
        });
    }

    /// Like [`repeat`](Self::repeat), in only one of the control planes that share a store.
    pub(crate) fn repeat_alone<T, F>(&self, name: impl Into<String>, pause: Duration, subject: T, step: fn(T) -> F)
    where
        T: Clone + Send + 'static,
        F: Future<Output = Result<Progress>> + Send + 'static,
    {
        let name = name.into();
        self.repeat(name.clone(), pause, (self.lease(name), subject, step), |(lease, subject, step)| async move {
            lease.until_held().await;
            step(subject).await
        });
    }

    /// Asks for the job until the control plane stops, and then frees it.
    pub fn lease(&self, job: impl Into<String>) -> Lease {
        let (Self { leases, clock, stop }, holder, job) = (self.clone(), random_id(), job.into());
        let lease = Lease { held_until_ms: watch::Sender::new(0), clock: clock.clone() };
        let held_until_ms = lease.held_until_ms.clone();
        tokio::spawn(async move {
            while !stop.is_cancelled() {
                let now_ms = clock.millisecond();
                let until_ms = now_ms + JOB_LEASE.as_millis() as i64;
                if let Ok(outcome) = leases.take_job(&job, holder, now_ms, until_ms).await {
                    held_until_ms.send_replace(if outcome == Put::Stored { until_ms } else { 0 });
                }
                stop.run_until_cancelled(sleep(JOB_LEASE / 4)).await;
            }
            if held_until_ms.send_replace(0) > 0 {
                let _ = leases.release_job(&job, holder).await;
            }
        });
        lease
    }
}

/// The right to do a job that one control plane at a time is to do. A step that has begun may outlast the lease, so two
/// steps at once must do no harm.
#[derive(Clone)]
pub struct Lease {
    held_until_ms: watch::Sender<i64>,
    clock: Clock,
}

impl Lease {
    pub fn is_held(&self) -> bool {
        self.clock.millisecond() < *self.held_until_ms.borrow()
    }

    pub async fn until_held(&self) {
        let _ = self.held_until_ms.subscribe().wait_for(|&until_ms| self.clock.millisecond() < until_ms).await;
    }
}
