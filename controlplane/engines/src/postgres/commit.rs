//! Commits a [`Transaction`] exactly once, even if the answer to it is lost.
//!
//! Each transaction also writes the number of its attempt into its writer's row of `commits`. A writer that has had no
//! answer *fences* that attempt: it raises the number there, so that the attempt fails if it is still on its way. The
//! same statement tells whether the attempt has committed. It is a commit itself, for the reason that `standby.rs` gives.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use carom_model::limits::STATEMENT_TIMEOUT;
use tokio::time::sleep;
use tokio_postgres::error::SqlState;

use super::connection::Db;
use super::connector::Product;
use super::lanes::RETRY_FOR;
use super::standby::STANDBY;
use super::transaction::{Outcome, Transaction};
use super::{NOW_MS, Postgres};
use crate::random::random_id;
use crate::{EngineError, Result};

/// A row of `commits`, which one transaction uses at a time.
pub struct Writer {
    id: i64,
    /// It is even. The row holds this once the attempt has been fenced, and one more once it has committed.
    attempt: AtomicI64,
}

impl Postgres {
    pub fn transaction(&self) -> Transaction {
        Transaction::new(self.product)
    }

    /// Returns once the transaction is durable, or has been rejected.
    pub async fn commit(&self, transaction: &Transaction) -> Result<Outcome> {
        let is_unsure = AtomicBool::new(false);
        let commit = self.commit_with(transaction, self.product.durability(), &is_unsure);
        self.unless_down(commit, || is_unsure.load(SeqCst)).await
    }

    /// For a transaction that may be lost with PostgreSQL's primary, and that readers need: while the synchronous standby
    /// is absent, it is committed without it. `mark` is a part of its text that no other transaction has.
    pub async fn commit_even_without_standby(&self, transaction: &Transaction, mark: &str) -> Result<Outcome> {
        match self.commit(transaction).await {
            Err(EngineError::Down { engine: STANDBY, .. }) => {}
            outcome => return outcome,
        }
        // One that is waiting for the standby keeps its locks. Cancelling the wait completes its commit.
        let sql = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity
            WHERE wait_event = 'SyncRep' AND datname = current_database() AND strpos(query, $1) > 0";
        self.quick(async |db: Db| db.rows(sql, &[&mark]).await).await?;
        let (locally, is_unsure) = ("set_config('synchronous_commit', 'local', true)", AtomicBool::new(false));
        self.reads.guard(self.commit_with(transaction, locally, &is_unsure)).await
    }

    /// `is_unsure` is set while an attempt has been sent whose outcome is not known.
    async fn commit_with(&self, transaction: &Transaction, settings: &str, is_unsure: &AtomicBool) -> Result<Outcome> {
        let idle = self.idle_writers.lock().pop();
        let writer = idle.unwrap_or_else(|| Writer { id: random_id().cast_signed(), attempt: AtomicI64::new(0) });
        // A number that is not higher becomes NULL, which the column refuses.
        let note_attempt = format!(
            "INSERT INTO commits SELECT $1::INT8, $2::INT8 + 1, {NOW_MS} WHERE {{gate}} ON CONFLICT (writer) DO UPDATE
            SET attempt = CASE WHEN commits.attempt < excluded.attempt - 1 THEN excluded.attempt END, at_ms = excluded.at_ms"
        );
        let sql = transaction.statement(&note_attempt, settings);
        let attempt = async |db: Db| {
            if is_unsure.load(SeqCst) && fence(&db, &writer, settings).await? {
                return Ok(Outcome::Committed);
            }
            let attempt = writer.attempt.fetch_add(2, SeqCst) + 2;
            is_unsure.store(true, SeqCst);
            match db.query(&sql, &transaction.values(&[&writer.id, &attempt])).await {
                Ok(rows) if rows.first().is_some_and(|row| row.get::<_, i64>(1) == 1) => Ok(Outcome::Committed),
                Ok(_) => Ok(Outcome::Rejected),
                Err(error) if error.code().is_some_and(is_rejection) => Ok(Outcome::Rejected),
                Err(error) => {
                    let error = EngineError::from(error);
                    is_unsure.store(matches!(error, EngineError::Interrupted(_)), SeqCst);
                    Err(error)
                }
            }
        };
        let outcome = self.writers.run(STATEMENT_TIMEOUT, attempt).await?;
        self.idle_writers.lock().push(writer);
        Ok(outcome)
    }

    /// Runs a write, and gives it up if the database goes down. `is_unsure` tells whether a commit may have happened.
    pub(super) async fn unless_down<T>(
        &self,
        write: impl Future<Output = Result<T>>,
        is_unsure: impl Fn() -> bool,
    ) -> Result<T> {
        self.writes.fail_if_still_down().await?;
        let outage = async {
            let error = self.writes.outage().await;
            if !is_unsure() || matches!(error, EngineError::Down { engine: STANDBY, .. }) {
                return error;
            }
            // After a short restart or failover, the caller can still be told what became of the commit.
            sleep(RETRY_FOR).await;
            self.writes.outage().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = write => outcome,
            error = outage => Err(error),
        };
        outcome.map_err(|error| if is_unsure() { error.of_unsure_commit() } else { error })
    }
}

fn is_rejection(code: &SqlState) -> bool {
    [SqlState::UNIQUE_VIOLATION, SqlState::DIVISION_BY_ZERO].contains(code)
}

/// Returns whether the writer's last attempt has committed. If not, it never will.
async fn fence(db: &Db, writer: &Writer, settings: &str) -> Result<bool> {
    let sql = format!(
        "WITH fence AS (INSERT INTO commits VALUES ($1, $2, {NOW_MS}) ON CONFLICT (writer) DO UPDATE
            SET attempt = greatest(commits.attempt, excluded.attempt) RETURNING attempt)
        SELECT attempt, {settings} FROM fence"
    );
    let attempt = writer.attempt.load(SeqCst);
    Ok(db.one(&sql, &[&writer.id, &attempt]).await? == Some(attempt + 1))
}

impl Product {
    /// Expressions that make the transaction which evaluates them durable. They last for that transaction, so they also
    /// hold behind a pooler.
    ///
    /// A commit must be on the disks of the server and of its synchronous standby, which only `on` and `remote_apply` wait
    /// for. Warnings are needed, since one is all that tells of a commit whose wait was cancelled.
    pub(super) fn durability(self) -> &'static str {
        match self {
            Self::PostgreSql => {
                "set_config('client_min_messages', 'warning', true), set_config('synchronous_commit',
                CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true)"
            }
            Self::CockroachDb => "0",
        }
    }
}
