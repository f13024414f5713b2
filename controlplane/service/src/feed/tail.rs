//! Follows the end of the change log, so that one read of the store serves all of this process's edges.
//!
//! One task reads on from where it stopped, whenever the store hints at a change or a request needs a newer head. A
//! question that its [`LogWindow`] cannot answer goes to the store.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::{EngineError, Result};
use carom_model::cached_fill::CachedFill;
use carom_model::feed::{Changes, ChangesQuery, Position};
use carom_model::limits::{BURST_ENTRIES, BURST_WAIT, SHARED_READ_TIMEOUT};
use carom_model::log_window::LogWindow;
use carom_store::ChangeLog;
use carom_wire::Sequence;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::fleet::Fleet;
use super::look_ups::LookUps;
use crate::metrics::Metrics;

/// The log is no longer followed once no edge has asked or waited for this long.
const UNUSED_AFTER: Duration = Duration::from_secs(10);

pub struct Tail {
    source: Source,
    /// Without them, a request that has look-ups is answered by one read of the store.
    look_ups: Option<LookUps>,
    last_read: watch::Receiver<LastRead>,
    /// Asks the task for a read. It has room for one request, since a read serves all who have asked before it.
    ask: mpsc::Sender<()>,
}

pub(super) struct Reading {
    pub changes: Changes,
    /// The head covers every change that was committed before this.
    pub began: Instant,
}

struct LastRead {
    began: Instant,
    /// `None` while the log is not being followed.
    window: Option<Result<LogWindow>>,
}

impl Tail {
    pub fn start(log: Arc<dyn ChangeLog>, fleet: Arc<Fleet>, look_ups: Option<LookUps>, metrics: Arc<Metrics>) -> Self {
        let notes_edits = look_ups.as_ref().is_some_and(|look_ups| look_ups.cache.is_some());
        let (source, (ask, asked)) = (Source { log, metrics }, mpsc::channel(1));
        let (reads, last_read) = watch::channel(LastRead { began: Instant::now(), window: None });
        // It is no job, since edges are still answered while the control plane stops. It ends when the tail is dropped.
        tokio::spawn(Follower { source: source.clone(), fleet, reads, asked, notes_edits }.run());
        Self { source, look_ups, last_read, ask }
    }

    /// Answers the query of an edge that follows `epoch`. With `since`, the answer is from a read that began no earlier.
    pub(super) async fn changes(&self, epoch: u64, mut query: ChangesQuery, since: Option<Instant>) -> Result<Reading> {
        let Some(look_ups) = self.look_ups.as_ref().filter(|_| !query.lookups.is_empty()) else {
            return self.read(epoch, query, since).await;
        };
        let keys = std::mem::take(&mut query.lookups);
        let mut reading = self.read(epoch, query, since).await?;
        let head = reading.changes.log.head;
        let vouch = |key: &[u8], cached: &CachedFill| match &self.last_read.borrow().window {
            Some(Ok(window)) => window.vouches_for(key, cached, head),
            _ => false,
        };
        reading.changes.fills = look_ups.fills(&keys, head, vouch).await?;
        Ok(reading)
    }

    async fn read(&self, epoch: u64, query: ChangesQuery, since: Option<Instant>) -> Result<Reading> {
        if query.lookups.is_empty() && epoch != 0 {
            let deadline = Instant::now() + SHARED_READ_TIMEOUT;
            // The edge may be ahead of the last read, so a new one is tried before the edge gets a read of its own.
            for since in [since, Some(Instant::now())] {
                if let Some(reading) =
                    timeout_at(deadline, self.ask_window(epoch, &query, since)).await.unwrap_or(Ok(None))?
                {
                    return Ok(reading);
                }
            }
        }
        let began = Instant::now();
        Ok(Reading { changes: self.source.read(query).await?, began })
    }

    async fn ask_window(&self, epoch: u64, query: &ChangesQuery, since: Option<Instant>) -> Result<Option<Reading>> {
        let mut last_read = self.last_read.clone();
        let will_do = |read: &LastRead| read.window.is_some() && since.is_none_or(|since| read.began >= since);
        if since.is_some() && !will_do(&last_read.borrow()) {
            let _ = self.ask.try_send(());
            last_read.wait_for(will_do).await.map_err(|_| EngineError::failed("its log is no longer read"))?;
        }
        match &*last_read.borrow() {
            LastRead { began, window: Some(Ok(window)) } => {
                Ok(window.answer(epoch, query).map(|changes| Reading { changes, began: *began }))
            }
            LastRead { window: Some(Err(error)), .. } if since.is_some() => Err(error.clone()),
            _ => Ok(None),
        }
    }

    /// Returns once a read that began after `instant` has failed, or has found another head. It does not ask for one.
    pub(super) async fn moved_after(&self, instant: Instant, head: Position) {
        let has_stayed = |read: &LastRead| matches!(&read.window, Some(Ok(window)) if window.head() == head);
        let _ = self.last_read.clone().wait_for(|read| read.began > instant && !has_stayed(read)).await;
    }
}

#[derive(Clone)]
struct Source {
    log: Arc<dyn ChangeLog>,
    metrics: Arc<Metrics>,
}

impl Source {
    async fn read(&self, query: ChangesQuery) -> Result<Changes> {
        self.metrics.feed_reads.inc();
        self.metrics.look_ups.with_label_values(&["store"]).inc_by(query.lookups.len() as u64);
        self.log.changes(query).await
    }
}

struct Follower {
    source: Source,
    fleet: Arc<Fleet>,
    reads: watch::Sender<LastRead>,
    asked: mpsc::Receiver<()>,
    notes_edits: bool,
}

impl Follower {
    async fn run(mut self) {
        while self.asked.recv().await.is_some() {
            self.follow_while_used().await;
            self.reads.send_modify(|read| read.window = None);
        }
    }

    async fn follow_while_used(&mut self) {
        let (mut hints, mut used_at) = (self.source.log.hints(), Instant::now());
        while used_at.elapsed() < UNUSED_AFTER {
            hints.mark_unchanged();
            let _ = self.asked.try_recv();
            let began = Instant::now();
            let head_in_a_burst = self.read_on(began).await;
            let hinted = async {
                if let Some(head) = head_in_a_burst {
                    let _ = timeout_at(began + BURST_WAIT, self.fleet.wanted_beyond(head)).await;
                }
                hints.changed().await
            };
            let is_asked = tokio::select! {
                Some(()) = self.asked.recv() => true,
                Ok(()) = hinted => false,
                () = sleep(UNUSED_AFTER) => false,
            };
            // The tail has one receiver of its own. Any other is a request that waits.
            if is_asked || self.reads.receiver_count() > 1 {
                used_at = Instant::now();
            }
        }
    }

    /// Returns the new head if it has moved as far as it does in a burst.
    async fn read_on(&self, began: Instant) -> Option<Sequence> {
        let query = match &self.reads.borrow().window {
            Some(Ok(window)) => window.next_query(),
            _ => ChangesQuery::default(),
        };
        let (before, outcome) = (query.after, self.source.read(query).await);
        let head = outcome.as_ref().ok().map(|changes| changes.log.head.sequence);
        self.reads.send_modify(|read| {
            let window = read.window.take().and_then(Result::ok);
            let window = outcome.map(|changes| LogWindow::extended(window, changes));
            let window = if self.notes_edits { window.map(LogWindow::noting_edits) } else { window };
            *read = LastRead { began, window: Some(window) };
        });
        head.filter(|head| head.changes_since(before) >= BURST_ENTRIES as u64)
    }
}
