//! Finds out whether an engine answers, so that nothing waits long for one that is down.
//!
//! An engine is probed only when somebody needs to know: for a metric, or because a call is taking a while. Callers share
//! the probe that is under way, so a silent engine never has more than one waiting.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{EngineError, Result};

/// How long `/readyz` and `/metrics` wait for an engine. It leaves them time to answer within a second.
pub const HEALTH_TIMEOUT: Duration = Duration::from_millis(700);

/// A call that has taken this long has its engine probed, and again after each such pause.
const PROBE_AFTER: Duration = Duration::from_millis(250);

/// An engine that leaves a probe unanswered for this long is down. A busy one answers well before that.
const SILENCE: Duration = Duration::from_secs(2);

/// The same for an engine that was down at the last probe.
const SILENCE_WHILE_DOWN: Duration = Duration::from_millis(500);

pub struct Health {
    /// As errors name it.
    engine: &'static str,
    probe: Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    running: Option<Probe>,
    is_down: bool,
}

#[derive(Clone)]
struct Probe {
    silent_at: Instant,
    outcome: watch::Receiver<Option<Result<()>>>,
}

impl Health {
    /// `probe` is a small request that ends by itself. Only [`EngineError::Down`] from it stops other calls.
    pub fn new<T, F>(engine: &'static str, subject: Arc<T>, probe: impl Fn(Arc<T>) -> F + Send + Sync + 'static) -> Self
    where
        T: Send + Sync + ?Sized + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { engine, probe: Box::new(move || Box::pin(probe(subject.clone()))), state: Arc::default() }
    }

    /// What a probe finds now, within [`HEALTH_TIMEOUT`].
    pub async fn check(&self) -> Result<()> {
        let outcome = self.current_probe().outcome_by(Instant::now() + HEALTH_TIMEOUT).await;
        outcome.unwrap_or_else(|| Err(EngineError::silent(self.engine)))
    }

    /// Runs `work`, unless the engine is down, and gives it up if the engine goes down.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.fail_if_still_down().await?;
        tokio::select! {
            biased;
            outcome = work => outcome,
            error = self.outage() => Err(error),
        }
    }

    /// Costs nothing unless the last probe found the engine down.
    pub async fn fail_if_still_down(&self) -> Result<()> {
        let was_down = self.state.lock().is_down;
        if was_down { self.fail_if_down().await } else { Ok(()) }
    }

    /// Returns once the engine is down.
    pub async fn outage(&self) -> EngineError {
        loop {
            sleep(PROBE_AFTER).await;
            if let Err(error) = self.fail_if_down().await {
                return error;
            }
        }
    }

    async fn fail_if_down(&self) -> Result<()> {
        let probe = self.current_probe();
        let silent_at = probe.silent_at;
        match probe.outcome_by(silent_at).await {
            Some(Err(error @ EngineError::Down { .. })) => Err(error),
            Some(_) => Ok(()),
            None => {
                self.state.lock().is_down = true;
                Err(EngineError::silent(self.engine))
            }
        }
    }

    /// The probe that is under way, or else a new one.
    fn current_probe(&self) -> Probe {
        let mut state = self.state.lock();
        let silence = if state.is_down { SILENCE_WHILE_DOWN } else { SILENCE };
        let start = || {
            let ((report, outcome), probe, shared) = (watch::channel(None), (self.probe)(), self.state.clone());
            tokio::spawn(async move {
                let found = probe.await;
                *shared.lock() = State { running: None, is_down: matches!(found, Err(EngineError::Down { .. })) };
                report.send_replace(Some(found));
            });
            Probe { silent_at: Instant::now() + silence, outcome }
        };
        state.running.get_or_insert_with(start).clone()
    }
}

impl Probe {
    async fn outcome_by(mut self, deadline: Instant) -> Option<Result<()>> {
        timeout_at(deadline, self.outcome.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }
}
