//! The pool that every kind of database connection is kept in.

use carom_model::limits::QUEUE_TIMEOUT;
use deadpool::Runtime;
use deadpool::managed::{Manager, Pool, PoolError, QueueMode};

use crate::EngineError;

/// Opens up to `size` connections as they are needed. The one that was used last is used next, as its caches are warm.
pub fn new<M: Manager>(manager: M, size: usize) -> Pool<M> {
    let builder = Pool::builder(manager).max_size(size).queue_mode(QueueMode::Lifo);
    builder.wait_timeout(Some(QUEUE_TIMEOUT)).runtime(Runtime::Tokio1).build().expect("its timeout has a runtime")
}

impl From<PoolError<Self>> for EngineError {
    fn from(error: PoolError<Self>) -> Self {
        if let PoolError::Backend(error) = error { error } else { Self::Busy }
    }
}
