//! The one thread that writes to a file. It commits all the writes that are waiting together.

use carom_model::limits::WRITES_PER_COMMIT;
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot, watch};

use super::connection::run;
use crate::{EngineError, Result};

/// A write of any type, as it waits for the writer.
pub trait Write: Send {
    fn run(&mut self, connection: &Connection) -> Result<()>;
    fn answer(self: Box<Self>, committed: Result<()>);
}

pub struct Pending<F, T> {
    pub work: F,
    pub value: Option<T>,
    pub reply: oneshot::Sender<Result<T>>,
}

impl<F: Fn(&Connection) -> Result<T> + Send, T: Send> Write for Pending<F, T> {
    fn run(&mut self, connection: &Connection) -> Result<()> {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (self.work)(connection)));
        self.value = Some(outcome.unwrap_or_else(|_| Err(EngineError::failed("a write panicked")))?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<()>) {
        let Self { value, reply, .. } = *self;
        if let Some(result) = committed.map(|()| value).transpose() {
            let _ = reply.send(result);
        }
    }
}

/// Whatever queues up during one commit's sync shares the next, so the cost of a sync is spread as the load grows.
pub fn write_in_groups(
    connection: &Connection,
    mut queue: mpsc::Receiver<Box<dyn Write>>,
    committed: &watch::Sender<()>,
) {
    let mut group = Vec::new();
    while queue.blocking_recv_many(&mut group, WRITES_PER_COMMIT) > 0 {
        match commit(connection, &mut group) {
            // A savepoint around each write would copy every page that it touches. Failures are rare, so they pay.
            Err(Failure::Write(_)) if group.len() > 1 => {
                for mut write in group.drain(..) {
                    let outcome = commit(connection, std::slice::from_mut(&mut write));
                    write.answer(outcome.map_err(Failure::into_cause));
                }
            }
            outcome => {
                let outcome = outcome.map_err(Failure::into_cause);
                group.drain(..).for_each(|write| write.answer(outcome.clone()));
            }
        }
        committed.send_replace(());
    }
}

enum Failure {
    /// The other writes of the group may be fine.
    Write(EngineError),
    Transaction(EngineError),
}

impl Failure {
    fn into_cause(self) -> EngineError {
        let (Self::Write(cause) | Self::Transaction(cause)) = self;
        cause
    }
}

fn commit(connection: &Connection, writes: &mut [Box<dyn Write>]) -> Result<(), Failure> {
    run(connection, "BEGIN IMMEDIATE").map_err(Failure::Transaction)?;
    let written = writes.iter_mut().try_for_each(|write| write.run(connection)).map_err(Failure::Write);
    let outcome = written.and_then(|()| run(connection, "COMMIT").map_err(Failure::Transaction));
    if !connection.is_autocommit() {
        let _ = run(connection, "ROLLBACK");
    }
    outcome
}
