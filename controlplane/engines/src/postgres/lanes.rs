//! The connections to one database, in lanes, and the retries and probes that run on them.
//!
//! A lane is a pool for one kind of work, so that scans, say, cannot take the connections that the feed needs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use carom_model::limits::{ENGINE_CONNECT_TIMEOUT, QUEUE_TIMEOUT};
use deadpool::managed::{Manager, Metrics, Object, Pool, RecycleError, RecycleResult};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::connection::Db;
use super::connector::{Connector, Product};
use crate::{Address, EngineError, Result, pool};

/// How long statements are tried again after an interruption.
pub const RETRY_FOR: Duration = Duration::from_secs(QUEUE_TIMEOUT.as_secs() / 2);
const RETRY_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(1))
    .with_factor(3.0)
    .with_max_delay(Duration::from_millis(250))
    .with_jitter()
    .without_max_times();

/// What the lanes of one database share.
pub struct Server {
    pub product: Product,
    connector: Connector,
    /// How often a connection has gone silent. Those that were opened before lead to the same host, and are dropped.
    silences: AtomicU64,
    /// Kept open for probes alone. Signing in can take a busy server seconds, which would pass for an outage.
    probing: Mutex<Option<Db>>,
}

impl Server {
    /// Fails unless it can connect.
    pub async fn open(address: &Address) -> Result<Arc<Self>> {
        let connector = Connector::new(address)?;
        let (db, product) = connector.connect().await?;
        Ok(Arc::new(Self { product, connector, silences: AtomicU64::new(0), probing: Mutex::new(Some(db)) }))
    }

    pub fn lane(self: &Arc<Self>, connections: usize) -> Lane {
        Lane(pool::new(Opener(self.clone()), connections))
    }

    /// Runs a statement that takes no time and returns a number, to learn whether the database is there.
    pub async fn probe(&self, sql: &str) -> Result<i64> {
        let ask = async |db: Db| Ok::<i64, EngineError>(db.one(sql, &[]).await?.unwrap_or_default());
        let kept = self.probing.lock().clone();
        if let Some(db) = kept {
            match timeout(ENGINE_CONNECT_TIMEOUT, ask(db)).await {
                // Only this connection may have ended, or another host may answer.
                Ok(Err(EngineError::Interrupted(_))) => {}
                Ok(outcome) => return outcome,
                Err(_) => return Err(self.note_silence()),
            }
        }
        let (db, _) = self.connector.connect().await.map_err(|error| self.outage_if_interrupted(error))?;
        *self.probing.lock() = Some(db.clone());
        let outcome = timeout(ENGINE_CONNECT_TIMEOUT, ask(db)).await.map_err(|_| self.note_silence())?;
        outcome.map_err(|error| self.outage_if_interrupted(error))
    }

    fn note_silence(&self) -> EngineError {
        self.silences.fetch_add(1, SeqCst);
        *self.probing.lock() = None;
        EngineError::silent(self.product.engine())
    }

    /// For an error that is not tried again.
    fn outage_if_interrupted(&self, error: EngineError) -> EngineError {
        match error {
            EngineError::Interrupted(cause) => EngineError::down(self.product.engine(), cause),
            other => other,
        }
    }
}

pub struct Lane(Pool<Opener>);

impl Lane {
    /// Runs `work`, and runs it again after an interruption. Each try may take `patience`.
    pub async fn run<T, F: Future<Output = Result<T>>>(&self, patience: Duration, work: impl Fn(Db) -> F) -> Result<T> {
        let mut interrupted_at = None;
        let may_retry = |error: &EngineError| {
            matches!(error, EngineError::Interrupted(_))
                && interrupted_at.get_or_insert_with(Instant::now).elapsed() < RETRY_FOR
        };
        let outcome = (|| self.run_once(patience, &work)).retry(RETRY_PAUSES).when(may_retry).await;
        outcome.map_err(|error| self.0.manager().0.outage_if_interrupted(error))
    }

    pub async fn run_once<T, F: Future<Output = Result<T>>>(
        &self,
        patience: Duration,
        work: impl FnOnce(Db) -> F,
    ) -> Result<T> {
        let connection = self.0.get().await?;
        let (db, mut borrowed) = (connection.db.clone(), CloseOnDrop(Some(connection)));
        let value = timeout(patience, work(db.clone())).await.map_err(|_| self.0.manager().0.note_silence())??;
        if db.has_unconfirmed_commit() {
            return Err(EngineError::Interrupted("a wait for its synchronous standby was cancelled".into()));
        }
        drop(borrowed.0.take());
        Ok(value)
    }
}

/// A connection goes back to its pool only after a success, so that none is left there in a transaction.
struct CloseOnDrop(Option<Object<Opener>>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

struct Opener(Arc<Server>);

struct Pooled {
    db: Db,
    /// [`Server::silences`] when it was opened.
    silences: u64,
}

impl Manager for Opener {
    type Type = Pooled;
    type Error = EngineError;

    async fn create(&self) -> Result<Pooled> {
        Ok(Pooled { db: self.0.connector.connect().await?.0, silences: self.0.silences.load(SeqCst) })
    }

    async fn recycle(&self, pooled: &mut Pooled, _: &Metrics) -> RecycleResult<EngineError> {
        let is_usable = !pooled.db.is_closed() && pooled.silences == self.0.silences.load(SeqCst);
        is_usable.then_some(()).ok_or(RecycleError::message("it is closed, or its host has gone silent"))
    }
}
