//! How other threads wake a core, and how its tasks wait for that.
//!
//! monoio's own wakes across threads and its timers each cost something at every park. A pending read costs nothing.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

pub struct Notifier {
    sender: UnixStream,
    is_pending: AtomicBool,
}

impl Notifier {
    /// The bell, and the end that the core reads.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let (sender, notifications) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        Ok((Self { sender, is_pending: AtomicBool::new(false) }, notifications))
    }

    pub fn notify(&self) {
        if !self.is_pending.swap(true, Ordering::AcqRel) && (&self.sender).write(&[0]).is_err() {
            self.is_pending.store(false, Ordering::Release);
        }
    }

    /// Called by the core before it looks at why it was rung, so that no later reason goes unnoticed.
    pub fn acknowledge(&self) {
        self.is_pending.swap(false, Ordering::AcqRel);
    }
}

/// The tasks of one core that wait for its next ring.
pub struct Waiters {
    wakeups: Cell<u64>,
    wakers: RefCell<Vec<Waker>>,
}

impl Default for Waiters {
    fn default() -> Self {
        Self { wakeups: Cell::new(0), wakers: RefCell::new(Vec::with_capacity(256)) }
    }
}

impl Waiters {
    pub async fn next_wakeup(&self) {
        let seen = self.wakeups.get();
        poll_fn(|context| {
            if self.wakeups.get() != seen {
                return Poll::Ready(());
            }
            self.wakers.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub fn wake_all(&self) {
        self.wakeups.set(self.wakeups.get() + 1);
        self.wakers.borrow_mut().drain(..).for_each(Waker::wake);
    }
}
