//! Lets requests go at a fixed rate, whatever has become of the earlier ones.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::Result;

#[derive(Clone, Copy)]
pub enum Pace {
    /// Requests a second, timed to the nearest millisecond. The load generator sleeps between them.
    Roughly(f64),
    /// Requests a second, timed to a few microseconds. The load generator never sleeps.
    Exactly(f64),
}

/// Spreads requests over connections at a fixed rate. Tick number `n` belongs to connection `n % connections`.
pub struct Pacer {
    pace: Pace,
    began: Instant,
    waiting: RefCell<Vec<Option<Waker>>>,
}

impl Pacer {
    pub fn start(pace: Pace, connections: usize, began: Instant) -> Result<Rc<Self>> {
        let pacer = Rc::new(Self { pace, began, waiting: RefCell::new(vec![None; connections]) });
        if let Pace::Exactly(_) = pace {
            monoio::spawn(pacer.clone().spin(monoio::net::UnixStream::pair()?));
        }
        Ok(pacer)
    }

    /// Waits for a tick, and returns the time at which it was due, which may be long past.
    pub async fn wait(&self, tick: usize) -> Instant {
        let due = self.due(tick);
        if let Pace::Roughly(_) = self.pace {
            monoio::time::sleep_until(due.into()).await;
        }
        poll_fn(|context| {
            if Instant::now() >= due {
                return Poll::Ready(due);
            }
            let mut waiting = self.waiting.borrow_mut();
            let connection = tick % waiting.len();
            waiting[connection] = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    fn due(&self, tick: usize) -> Instant {
        let (Pace::Roughly(rate) | Pace::Exactly(rate)) = self.pace;
        self.began + Duration::from_secs_f64(tick as f64 / rate)
    }

    /// A wait that ends at once makes the runtime collect the replies, and keeps it from sleeping.
    async fn spin(self: Rc<Self>, (socket, _other_end): (monoio::net::UnixStream, monoio::net::UnixStream)) {
        let mut tick = 0;
        while socket.writable(false).await.is_ok() {
            let (now, mut waiting) = (Instant::now(), self.waiting.borrow_mut());
            while self.due(tick) <= now {
                let connection = tick % waiting.len();
                waiting[connection].take().into_iter().for_each(Waker::wake);
                tick += 1;
            }
        }
    }
}
