//! Takes an intent from open to finished, and clears away those whose control plane has died or frozen.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use carom_engines::random::{random_id, random_u64};
use carom_engines::{EngineError, Result};
use carom_model::limits::{INTENT_SILENCE, QUEUE_TIMEOUT};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep};

use super::index::{SLOT_BITS, Traffic};
use super::plan::Plan;
use super::table::Table;
use crate::intents::{Intent, IntentCommit, IntentKey, IntentState, SqlStore};
use crate::sql::damaged;
use crate::traits::Put;

/// How often the intents are looked at. A writer's own get a beat each time.
const WATCH_EVERY: Duration = Duration::from_millis(300);
/// The longest pause before a name that is locked is tried again, or an intent that is awaited is looked at.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Intents {
    pub sql: Arc<dyn SqlStore>,
    pub table: Table,
    pub traffic: Mutex<Traffic>,
    /// The intents that this process is working on.
    own: Mutex<HashSet<IntentKey>>,
}

/// What a writer has decided, while it held its locks.
pub struct Decision<T> {
    pub outcome: T,
    /// `None` if there is nothing to write.
    pub write: Option<(Plan, IntentCommit)>,
}

/// Keeps an intent among this process's own, until it is dropped.
struct Working<'a>(&'a Intents, IntentKey);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.own.lock().remove(&self.1);
    }
}

impl Intents {
    pub fn new(sql: Arc<dyn SqlStore>, table: Table) -> Self {
        Self { sql, table, traffic: Mutex::new(Traffic::new()), own: Mutex::default() }
    }

    /// Locks the names, lets `decide` read and decide, and makes its write. It starts again if `decide` returns `None`,
    /// or if it has been so slow that its locks were taken away.
    pub async fn write<T, F>(&self, mut names: Vec<i64>, decide: impl Fn(IntentKey) -> F) -> Result<T>
    where
        F: Future<Output = Result<Option<Decision<T>>>>,
    {
        names.sort_unstable();
        names.dedup();
        let started = Instant::now();
        while started.elapsed() < QUEUE_TIMEOUT {
            let key =
                IntentKey { slot: (random_u64() >> (64 - SLOT_BITS)).cast_signed(), id: random_id().cast_signed() };
            let (intent, _working) = (Intent { key, names: names.clone() }, self.work_on(key));
            if self.sql.open_intent(&intent).await? == Put::Rejected {
                sleep(RETRY_PAUSE.mul_f64(f64::from(random_u64() as u16) / 65_536.0)).await;
                continue;
            }
            match decide(key).await {
                Ok(Some(Decision { outcome, write: Some((plan, commit)) })) => {
                    let commit = IntentCommit { plan: plan.encode_to_vec(), ..commit };
                    if self.sql.commit_intent(key, commit).await? == Put::Stored {
                        return self
                            .finish(&intent, plan)
                            .await
                            .map(|()| outcome)
                            .map_err(EngineError::of_unsure_commit);
                    }
                }
                unwritten => {
                    let cancelled = self.sql.cancel_intent(&intent).await;
                    if let (Some(decision), Put::Stored) = (unwritten?, cancelled?) {
                        return Ok(decision.outcome);
                    }
                }
            }
        }
        Err(EngineError::Busy)
    }

    fn work_on(&self, key: IntentKey) -> Working<'_> {
        self.own.lock().insert(key);
        Working(self, key)
    }

    /// The log gets the changes only once the table has them. So no snapshot and no look-up is older than its head.
    async fn finish(&self, intent: &Intent, plan: Plan) -> Result<()> {
        let effects = plan.carry_out(&self.table, &self.traffic).await?;
        self.sql.finish_intent(intent, effects).await.map(drop)
    }

    /// Returns once those of the committed intents that `is_awaited` picks by their id are finished.
    pub async fn settle(&self, is_awaited: impl Fn(i64) -> bool) -> Result<()> {
        let committed = async || {
            let all = self.sql.intents().await?.into_iter();
            Ok::<HashSet<_>, EngineError>(all.filter(|state| state.is_committed).map(|state| state.key.id).collect())
        };
        let (mut awaited, started) = (committed().await?, Instant::now());
        awaited.retain(|&id| is_awaited(id));
        while !awaited.is_empty() {
            if started.elapsed() >= QUEUE_TIMEOUT {
                return Err(EngineError::Busy);
            }
            self.table.health.fail_if_still_down().await?;
            sleep(RETRY_PAUSE).await;
            awaited = &awaited & &committed().await?;
        }
        Ok(())
    }

    /// Finishes the intent if it is committed, and otherwise cancels it.
    pub async fn take_over(&self, key: IntentKey) -> Result<()> {
        let _working = self.work_on(key);
        match self.sql.intent(key).await? {
            None => Ok(()),
            Some((intent, plan)) if plan.is_empty() => self.sql.cancel_intent(&intent).await.map(drop),
            Some((intent, plan)) => self.finish(&intent, Plan::decode(&plan[..]).map_err(|_| damaged())?).await,
        }
    }
}

/// Runs until the store is dropped. Silence is timed by this process alone, so no two clocks need to agree.
pub async fn watch(intents: Weak<Intents>) {
    let mut first_seen: HashMap<IntentState, Instant> = HashMap::new();
    while let Some(intents) = intents.upgrade() {
        if let Ok(states) = intents.sql.intents().await {
            let (own, earlier) = (intents.own.lock().clone(), std::mem::take(&mut first_seen));
            let was_seen = |key: &IntentKey| earlier.keys().any(|state| state.key == *key);
            let slow: Vec<_> = own.iter().copied().filter(was_seen).collect();
            if !slow.is_empty() {
                let _ = intents.sql.beat(slow).await;
            }
            for state in states {
                let mut since = earlier.get(&state).copied().unwrap_or_else(Instant::now);
                if since.elapsed() >= INTENT_SILENCE
                    && !own.contains(&state.key)
                    && intents.table.is_checked.load(SeqCst)
                {
                    since = Instant::now();
                    tokio::spawn(take_over(intents.clone(), state.key));
                }
                first_seen.insert(state, since);
            }
        }
        drop(intents);
        sleep(WATCH_EVERY).await;
    }
}

async fn take_over(intents: Arc<Intents>, key: IntentKey) {
    if let Err(error) = intents.take_over(key).await {
        tracing::warn!("a write that was cut short cannot be finished yet: {error}");
    }
}
