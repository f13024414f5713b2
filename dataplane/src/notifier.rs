//! How other threads wake a core, and how its tasks wait for that.
//!
//! The core keeps a read pending on a socket pair. That costs nothing until a byte arrives, whereas monoio's
//! cross-thread wakers and timers cost something each time that the runtime goes idle.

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
    /// Returns the notifier, and the socket from which the core reads the notifications.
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

    /// The core calls this before it looks for new work, so that work which arrives afterwards causes a new
    /// notification.
    pub fn acknowledge(&self) {
        self.is_pending.swap(false, Ordering::AcqRel);
    }
}

/// The tasks of one core that wait until it is next notified.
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
