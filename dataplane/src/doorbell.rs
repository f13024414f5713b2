//! How other threads wake a core, and how its tasks wait for that.
//!
//! monoio's own wakes across threads and its timers each cost something at every park. A pending read costs nothing.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

pub struct Doorbell {
    button: UnixStream,
    rung: AtomicBool,
}

impl Doorbell {
    /// The bell, and the end that the core reads.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let (button, chime) = UnixStream::pair()?;
        button.set_nonblocking(true)?;
        Ok((Self { button, rung: AtomicBool::new(false) }, chime))
    }

    pub fn ring(&self) {
        if !self.rung.swap(true, Ordering::AcqRel) && (&self.button).write(&[0]).is_err() {
            self.rung.store(false, Ordering::Release);
        }
    }

    /// Called by the core before it looks at why it was rung, so that no later reason goes unnoticed.
    pub fn answered(&self) {
        self.rung.swap(false, Ordering::AcqRel);
    }
}

/// The tasks of one core that wait for its next ring.
pub struct Sleepers {
    rings: Cell<u64>,
    wakers: RefCell<Vec<Waker>>,
}

impl Default for Sleepers {
    fn default() -> Self {
        Self { rings: Cell::new(0), wakers: RefCell::new(Vec::with_capacity(256)) }
    }
}

impl Sleepers {
    pub async fn next_ring(&self) {
        let seen = self.rings.get();
        poll_fn(|context| {
            if self.rings.get() != seen {
                return Poll::Ready(());
            }
            self.wakers.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub fn wake_all(&self) {
        self.rings.set(self.rings.get() + 1);
        self.wakers.borrow_mut().drain(..).for_each(Waker::wake);
    }
}
