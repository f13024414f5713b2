//! The edge's background threads.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::error::Error;

/// A background thread that is told to stop, and then waited for.
#[derive(Default)]
pub struct Worker {
    pub stop: Arc<Signal>,
    pub done: Arc<Signal>,
}

impl Worker {
    pub fn spawn(name: &str, stop: Arc<Signal>, work: impl FnOnce(&Signal) + Send + 'static) -> Result<Self, Error> {
        let worker = Self { stop: stop.clone(), done: Arc::default() };
        let done = worker.done.clone();
        let run = move || {
            // Abort on a panic. An edge that had lost one of these threads would look healthy while it ignored
            // revocations or lost clicks.
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&stop))).is_err() {
                std::process::abort();
            }
            done.raise();
        };
        thread::Builder::new().name(format!("carom-{name}")).spawn(run).map_err(Error::Thread)?;
        Ok(worker)
    }
}

/// A flag that threads can sleep on.
#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_all();
    }

    pub fn lower(&self) {
        *self.raised.lock() = false;
    }

    pub fn is_raised(&self) -> bool {
        *self.raised.lock()
    }

    /// Sleeps until the flag is raised or `timeout` has passed, and returns whether it is raised.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut raised = self.raised.lock();
        self.changed.wait_while_for(&mut raised, |raised| !*raised, timeout);
        *raised
    }
}
