//! The idle connections to a database, and the retries and probes that run on them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::connector::{Connector, Product};
use super::{Db, silent};
use crate::engines::Address;
use crate::error::{Result, StoreError};
use crate::limits::{ENGINE_CONNECT_TIMEOUT, QUEUE_TIMEOUT};
use crate::secrets::random_u64;

/// How long statements are tried again after an interruption.
pub const RETRY_FOR: Duration = Duration::from_secs(QUEUE_TIMEOUT.as_secs() / 2);

pub struct Pool {
    pub product: Product,
    connector: Connector,
    idle: Mutex<Vec<Db>>,
    /// Kept open for probes alone. Signing in can take a busy server seconds, which would pass for an outage.
    probing: Mutex<Option<Db>>,
}

impl Pool {
    /// Fails unless it can connect.
    pub async fn open(address: &Address) -> Result<Arc<Self>> {
        let connector = Connector::new(address).map_err(StoreError::Engine)?;
        let (db, product) = connector.connect().await?;
        let probing = Mutex::new(Some(connector.connect().await?.0));
        Ok(Arc::new(Self { product, connector, idle: Mutex::new(vec![db]), probing }))
    }

    /// Tries again after an interruption, and gives each try `patience`.
    pub async fn persist<T, F>(&self, patience: Duration, work: impl Fn(Db) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut interrupted_at, mut pause_ms) = (None, 2);
        loop {
            match timeout(patience, self.once(&work)).await {
                Ok(Err(StoreError::Interrupted(_)))
                    if interrupted_at.get_or_insert_with(Instant::now).elapsed() < RETRY_FOR => {}
                Ok(outcome) => return outcome.map_err(|error| self.named(error)),
                Err(_) => return Err(self.give_up()),
            }
            sleep(Duration::from_millis(random_u64() % pause_ms)).await;
            pause_ms = (pause_ms * 3).min(500);
        }
    }

    /// Runs a statement that takes no time, to learn whether the database is there. It gives a number.
    pub async fn probe(&self, sql: &str) -> Result<i64> {
        let ask = async |db: Db| Ok::<i64, StoreError>(db.one(sql, &[]).await?.unwrap_or_default());
        let kept = self.probing.lock().clone();
        if let Some(db) = kept {
            match timeout(ENGINE_CONNECT_TIMEOUT, ask(db)).await {
                // Only this connection may have ended, or another host may answer.
                Ok(Err(StoreError::Interrupted(_))) => {}
                Ok(outcome) => return outcome,
                Err(_) => return Err(self.give_up()),
            }
        }
        let (db, _) = self.connector.connect().await.map_err(|error| self.named(error))?;
        *self.probing.lock() = Some(db.clone());
        let outcome = timeout(ENGINE_CONNECT_TIMEOUT, ask(db)).await.map_err(|_| self.give_up())?;
        outcome.map_err(|error| self.named(error))
    }

    /// A connection is kept only after a success, so none is left in a transaction.
    pub async fn once<T, F: Future<Output = Result<T>>>(&self, work: impl FnOnce(Db) -> F) -> Result<T> {
        let db = match self.take_idle() {
            Some(db) => db,
            None => self.connector.connect().await?.0,
        };
        let value = work(db.clone()).await?;
        if db.has_unconfirmed_commit() {
            return Err(StoreError::Interrupted("a wait for its synchronous standby was cancelled".into()));
        }
        self.idle.lock().push(db);
        Ok(value)
    }

    fn take_idle(&self) -> Option<Db> {
        std::iter::from_fn(|| self.idle.lock().pop()).find(|db| !db.is_closed())
    }

    /// For a connection that does not answer. The others lead to the same silent host.
    fn give_up(&self) -> StoreError {
        self.idle.lock().clear();
        *self.probing.lock() = None;
        self.named(silent())
    }

    /// An interruption that is not tried again is an outage.
    fn named(&self, error: StoreError) -> StoreError {
        match error {
            StoreError::Interrupted(cause) => StoreError::down(self.product.engine(), cause),
            other => other,
        }
    }
}
