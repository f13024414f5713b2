//! Transactions that read, decide and write, one at a time. The stats use them. Links do without, since a control plane
//! that is far away or frozen holds up all others here.
//!
//! Each first takes its part's *write lock*, by updating one row of the table `turns`. That gives it the same meaning at
//! every level of isolation.
//!
//! Each also notes its own number in `commits`. A writer that has lost the answer to a commit takes the lock again, and
//! reads there whether the commit happened. If it did, the writer commits once more, for the reason that `standby.rs` gives.

use carom_model::limits::{QUEUE_TIMEOUT, STATEMENT_TIMEOUT};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::connection::Db;
use super::connector::Product;
use super::{NOW_MS, Postgres};
use crate::{EngineError, Result};

impl Postgres {
    /// Runs `work` atomically and alone, and returns once it is durable. It may be rolled back and run again first.
    pub async fn in_turn<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        // What the last run of `work` returned, from when its commit is sent until the outcome is known.
        let unsure = Mutex::new(None);
        self.unless_down(self.transact(&work, &unsure), || unsure.lock().is_some()).await?;
        unsure.into_inner().ok_or(EngineError::Busy)
    }

    /// Leaves what `work` returned in `unsure`. That has been committed if this succeeds, and may have been if it fails.
    async fn transact<T, F>(&self, work: &impl Fn(Db) -> F, unsure: &Mutex<Option<T>>) -> Result<()>
    where
        F: Future<Output = Result<T>>,
    {
        let mut last_turn = timeout(QUEUE_TIMEOUT, self.last_turn.lock()).await.map_err(|_| EngineError::Busy)?;
        *last_turn += 1;
        let (writer, attempt) = (self.turn_writer, *last_turn);
        // A control plane that freezes in its turn must not hold up the others for long.
        let limit = match self.product {
            Product::PostgreSql => "SET LOCAL idle_in_transaction_session_timeout = 5000;",
            Product::CockroachDb => "",
        };
        let (durability, part) = (self.product.durability(), self.part);
        let begin =
            &format!("BEGIN; {limit} SELECT {durability}; UPDATE turns SET taken = taken + 1 WHERE part = '{part}'");
        let transaction = |db: Db| async move {
            db.script(begin).await?;
            let is_unsure = unsure.lock().is_some();
            if is_unsure && db.one("SELECT attempt FROM commits WHERE writer = $1", &[&writer]).await? == Some(attempt)
            {
                // Taking the lock was a write, so this waits until the standby has the earlier commit, too.
                return db.script("COMMIT").await;
            }
            *unsure.lock() = None;
            let value = work(db.clone()).await?;
            *unsure.lock() = Some(value);
            db.script(&format!(
                "INSERT INTO commits VALUES ({writer}, {attempt}, {NOW_MS})
                ON CONFLICT (writer) DO UPDATE SET attempt = excluded.attempt, at_ms = excluded.at_ms; COMMIT"
            ))
            .await
        };
        self.writers.run(STATEMENT_TIMEOUT, transaction).await
    }
}
