//! Work that goes on by itself until the control plane stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::control::App;
use crate::limits::JOB_LEASE;
use crate::secrets::random_id;
use crate::store::{Result, Store, StoreError};

/// The first and the longest pause after a failure.
const RETRY_AFTER: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));

/// Where control planes agree on who does a job, and note how far it has got.
#[async_trait]
pub trait Board: Send + Sync {
    /// Whether control planes on other machines may use this store.
    fn is_shared(&self) -> bool;

    /// Gives the job to `holder` until then, if it has it already or nobody has it at `now_ms`.
    async fn take_job(&self, job: &str, holder: u64, now_ms: i64, until_ms: i64) -> Result<bool>;

    async fn note(&self, name: &str) -> Result<Option<String>>;
    async fn save_note(&self, name: &str, value: &str) -> Result<()>;
}

/// A job that one control plane at a time is to do. A step that has begun may outlast it, so that must do no harm.
#[derive(Clone)]
pub struct Lease(Arc<AtomicI64>);

impl Lease {
    /// Asks for the job until `stop`, and then hands it back.
    pub fn seek(store: &Arc<dyn Store>, job: &'static str, stop: &CancellationToken) -> Self {
        let lease = Self(Arc::new(AtomicI64::new(if store.is_shared() { 0 } else { i64::MAX })));
        let (store, stop, held_until, holder) = (store.clone(), stop.clone(), lease.0.clone(), random_id());
        let seek = async move {
            while !stop.is_cancelled() {
                let now_ms = Timestamp::now().as_millisecond();
                let until_ms = now_ms + JOB_LEASE.as_millis() as i64;
                if let Ok(is_held) = store.take_job(job, holder, now_ms, until_ms).await {
                    held_until.store(if is_held { until_ms } else { 0 }, SeqCst);
                }
                stop.run_until_cancelled(sleep(JOB_LEASE / 4)).await;
            }
            if held_until.swap(0, SeqCst) > 0 {
                let _ = store.take_job(job, holder, 0, 0).await;
            }
        };
        if !lease.is_held() {
            tokio::spawn(seek);
        }
        lease
    }

    pub fn is_held(&self) -> bool {
        Timestamp::now().as_millisecond() < self.0.load(SeqCst)
    }

    pub async fn until_held(&self) {
        while !self.is_held() {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Like [`repeat`], in one of the control planes that share a store.
pub fn repeat_alone<F>(app: &App, name: &'static str, pause: Duration, work: impl Fn(App) -> F + Send + 'static)
where
    F: Future<Output = Result<bool>> + Send,
{
    let lease = Lease::seek(&app.store, name, &app.stop);
    repeat(app, name, pause, move |app| {
        let (lease, step) = (lease.clone(), work(app));
        async move {
            lease.until_held().await;
            step.await
        }
    });
}

/// Runs `work` again at once while it says that there is more, and otherwise after `pause`.
pub fn repeat<F>(app: &App, name: &'static str, pause: Duration, work: impl Fn(App) -> F + Send + 'static)
where
    F: Future<Output = Result<bool>> + Send,
{
    let (app, stop) = (app.clone(), app.stop.clone());
    tokio::spawn(stop.run_until_cancelled_owned(async move {
        let mut retry_after = RETRY_AFTER.0;
        loop {
            match work(app.clone()).await {
                Ok(has_more) => {
                    retry_after = RETRY_AFTER.0;
                    if !has_more {
                        sleep(pause).await;
                    }
                }
                Err(error) => {
                    match error {
                        // The job is not at fault, and may have had nothing to do. One line for each outage is enough.
                        StoreError::Down { .. } if retry_after > RETRY_AFTER.0 => {}
                        StoreError::Down { .. } => tracing::error!("{error}"),
                        _ => tracing::error!("{name} failed, and will be tried again: {error}"),
                    }
                    sleep(retry_after).await;
                    retry_after = (retry_after * 2).min(RETRY_AFTER.1);
                }
            }
        }
    }));
}
