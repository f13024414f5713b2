//! The thread that follows the feed. It asks the control plane for changes, applies them, writes them to the journal
//! and acknowledges them. It also installs new snapshots.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use carom_snapshot::Snapshot;
use carom_wire::{EdgeReport, FeedReply, Sequence};
use parking_lot::Mutex;

use super::download::{Downloaded, download};
use super::journal::Journal;
use super::mapping::{SNAPSHOT_FILE, lock_in_memory, map_installed};
use super::replica::{Applied, FeedError};
use super::{FleetTicketKeys, Identity, Replica};
use crate::clock::{Clock, Uptime};
use crate::error::Error;
use crate::frames::rename_durably;
use crate::handover::Predecessor;
use crate::limits::{BACKOFF, CONTROL_TIMEOUT};
use crate::metrics::Metrics;
use crate::uplink::{Uplink, UplinkError, retry_pauses};
use crate::worker::Signal;

pub(super) const JOURNAL_FILE: &str = "journal";

/// How long the control plane may hold a request while the edge expects news from elsewhere: the end of a download, or
/// progress of the process that it replaces.
const SHORT_WAIT: Duration = Duration::from_millis(10);

/// The pause after a snapshot was refused, since fetching it again costs far more than a request.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);

/// Loads the snapshot and the journal that an earlier run left in `directory`. The snapshot that it returns has yet to
/// be verified.
pub fn restore(directory: &Path, replica: &mut Replica) -> Result<Option<Arc<Snapshot>>, Error> {
    use carom_snapshot::Error::{Io, NewerFormat, UnknownSection};
    let path = directory.join(SNAPSHOT_FILE);
    let snapshot = match map_installed(directory) {
        Ok(snapshot) => Arc::new(snapshot),
        Err(Io(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause @ (Io(_) | NewerFormat(_) | UnknownSection(_))) => return Err(Error::Snapshot { path, cause }),
        Err(damage) => {
            tracing::error!("{}: {damage}; the edge waits for a new one", path.display());
            return Ok(None);
        }
    };
    replica.install(snapshot.clone());
    let path = directory.join(JOURNAL_FILE);
    match Journal::replay(&path, replica) {
        Ok(()) => replica.start_serving(),
        Err(cause) if cause.kind() == io::ErrorKind::Unsupported => return Err(Error::File { path, cause }),
        Err(error) => tracing::warn!("{}: {error}; the edge catches up before it serves", path.display()),
    }
    Ok(Some(snapshot))
}

/// Deletes the links in `directory`, so that the next start there serves nothing before it has caught up.
pub fn discard(directory: &Path) -> io::Result<()> {
    for name in [SNAPSHOT_FILE, JOURNAL_FILE] {
        match std::fs::remove_file(directory.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    std::fs::File::open(directory)?.sync_all()
}

pub struct Follower {
    pub identity: Identity,
    /// The random id of this run of the edge, as in its click batches.
    pub boot: u64,
    pub lacks_countries: bool,
    pub directory: PathBuf,
    pub replica: Arc<Mutex<Replica>>,
    pub uplink: Arc<Uplink>,
    pub ticket_keys: FleetTicketKeys,
    pub metrics: Arc<Metrics>,
    pub predecessor: Arc<Predecessor>,
    /// Set during an upgrade, while the new process owns the files and the edge's name. This thread then only applies
    /// changes in memory.
    pub released: Arc<AtomicBool>,
    /// Locked while this thread works on the files or decides what to acknowledge. The value is true if the files have
    /// been released since the thread last looked. A new process that then failed may have replaced the journal.
    pub files: Arc<Mutex<bool>>,
    pub wait: Duration,
    /// Raised whenever the edge has caught up, or has failed to reach the control plane.
    pub attempt_ended: Arc<Signal>,
}

/// What the follower keeps from one request to the next.
struct State {
    journal: Journal,
    /// When to try again, while the journal cannot be written.
    journal_retry: Option<Uptime>,
    downloading: Option<Download>,
    is_slow: bool,
    next_download: Uptime,
    verifying: Option<JoinHandle<Result<(), DamagedSnapshot>>>,
}

/// A snapshot that is being fetched.
struct Download {
    thread: JoinHandle<io::Result<Downloaded>>,
    sequence: Sequence,
    began: Uptime,
}

struct DamagedSnapshot {
    id: u64,
}

/// Why one exchange with the control plane failed.
#[derive(Debug, thiserror::Error)]
enum ExchangeError {
    #[error(transparent)]
    Uplink(#[from] UplinkError),
    #[error(transparent)]
    Feed(#[from] FeedError),
}

impl Follower {
    pub fn run(mut self, unverified: Option<Arc<Snapshot>>, stop: &Signal) {
        let mut state = State {
            journal: Journal::new(&self.directory.join(JOURNAL_FILE)),
            journal_retry: None,
            downloading: None,
            is_slow: false,
            next_download: Uptime::default(),
            verifying: unverified.map(|snapshot| thread::spawn(move || verify(&snapshot))),
        };
        let mut pauses = retry_pauses();
        let mut last_failure = None;
        while !stop.is_raised() {
            // The first request after a start or a failure asks for an immediate reply, so that the edge is soon known
            // to be current.
            let may_wait = self.metrics.feed_connected.get() == 1;
            let outcome = self.exchange(&mut state, may_wait);
            self.metrics.feed_connected.set(outcome.is_ok().into());
            match outcome {
                Ok(()) => {
                    pauses = retry_pauses();
                    if last_failure.take().is_some() {
                        tracing::info!("following the feed again");
                    }
                }
                // In `carom serve` the control plane stops right after the edge, so this failure is expected.
                Err(_) if stop.is_raised() => {}
                Err(failure) => {
                    self.metrics.feed_errors.increment();
                    let failure = failure.to_string();
                    if last_failure.as_ref() != Some(&failure) {
                        tracing::warn!("cannot follow the feed, and keeps trying: {failure}");
                    }
                    last_failure = Some(failure);
                    self.attempt_ended.raise();
                    stop.wait(pauses.next().unwrap_or(BACKOFF.max));
                }
            }
        }
    }

    fn exchange(&mut self, state: &mut State, may_wait: bool) -> Result<(), ExchangeError> {
        let report = self.update_files(state);
        let mut request = self.replica.lock().request([], Uptime::default());
        let expects_more = state.downloading.is_some()
            || state.journal_retry.is_none()
                && report.as_ref().is_some_and(|report| report.confirmed < request.applied);
        let wait = if expects_more { SHORT_WAIT } else { self.wait };
        request.wait_ms = if may_wait { wait.as_millis() as u32 } else { 0 };
        (request.report, request.ticket_keys) = (report, Some(self.ticket_keys.id));

        self.uplink.seek_own_region();
        let asked_at = Uptime::read();
        let mut reply = self.uplink.follow(&mut request).inspect_err(|error| {
            if error.is_rejection() {
                self.replica.lock().set_rejected(true);
            }
        })?;
        if request.report.is_some() {
            self.replica.lock().set_rejected(false);
        }
        if let Some(list) = reply.ticket_keys.take() {
            let _files = self.files.lock();
            self.ticket_keys.take(list, !self.released.load(Ordering::SeqCst), Clock::synchronised().now());
        }
        let applied = self.replica.lock().apply(&request, &reply, asked_at);
        if applied != Err(FeedError::OtherInstallation) {
            self.consider_snapshot(state, &reply);
        }
        match applied {
            Ok(Applied::CaughtUp) => self.attempt_ended.raise(),
            Ok(Applied::Behind) => {}
            Err(FeedError::NeedsSnapshot) => {
                thread::sleep(if state.downloading.is_some() { SHORT_WAIT } else { 5 * SHORT_WAIT })
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Brings the files up to date, and returns the report that acknowledges what is now on disk. Returns `None` if a
    /// new process owns the files.
    fn update_files(&self, state: &mut State) -> Option<EdgeReport> {
        let mut were_released = self.files.lock();
        if std::mem::take(&mut *were_released) {
            state.journal.rewrite_next_time();
        }
        if self.released.load(Ordering::SeqCst) {
            self.replica.lock().take_unjournaled();
            return None;
        }
        if let Some(Ok(Err(damaged))) = state.verifying.take_if(|thread| thread.is_finished()).map(JoinHandle::join) {
            self.metrics.snapshot_errors.fetch_add(1, Ordering::Relaxed);
            let mut replica = self.replica.lock();
            if replica.generation().is_some_and(|generation| generation.snapshot.summary().id == damaged.id) {
                replica.discard();
                state.journal = Journal::new(&self.directory.join(JOURNAL_FILE));
                let _ = std::fs::remove_file(self.directory.join(SNAPSHOT_FILE));
            }
        }
        if let Some(finished) = state.downloading.take_if(|download| download.thread.is_finished())
            && let Ok(downloaded) = finished.thread.join()
            && let Err(error) = downloaded.and_then(|downloaded| self.install(state, downloaded))
        {
            self.metrics.snapshot_errors.fetch_add(1, Ordering::Relaxed);
            tracing::warn!("cannot take the new snapshot: {error}");
            let pause = if error.kind() == io::ErrorKind::Other { self.wait } else { REFUSAL_PAUSE };
            state.next_download = Uptime::read().after(pause);
        }

        self.sync_journal(state);
        Some(self.report(state))
    }

    fn sync_journal(&self, state: &mut State) {
        // After a failure the whole overlay is written anew, which is too much work to repeat for every change.
        if state.journal_retry.is_some_and(|retry| Uptime::read() < retry) {
            self.replica.lock().take_unjournaled();
            return;
        }
        let failure = state.journal.sync(&self.replica).err();
        if let Some(error) = &failure {
            self.metrics.journal_errors.increment();
            if state.journal_retry.is_none() {
                tracing::error!("changes are served but not confirmed, as the journal cannot be written: {error}");
            }
        }
        state.journal_retry = failure.map(|_| Uptime::read().after(BACKOFF.max));
    }

    fn install(&self, state: &mut State, downloaded: Downloaded) -> io::Result<()> {
        let summary = *downloaded.snapshot.summary();
        rename_durably(&downloaded.path, &self.directory.join(SNAPSHOT_FILE))?;
        self.replica.lock().install(Arc::new(downloaded.snapshot));
        state.journal.rewrite_next_time();
        self.metrics.snapshot_swaps.increment();
        tracing::debug!("took snapshot {:016x} of {} links", summary.id, summary.links);
        Ok(())
    }

    fn report(&self, state: &mut State) -> EdgeReport {
        let replica = self.replica.lock();
        let (position, synced) = (replica.position(), state.journal.synced());
        let is_durable = synced.epoch == position.epoch && replica.site.is_current;
        let Sequence(confirmed) = if is_durable { self.predecessor.limit(synced) } else { Sequence::default() };
        self.metrics.feed_applied.set(position.sequence);
        self.metrics.feed_confirmed.set(confirmed);
        let snapshot = replica.generation().map(|generation| generation.snapshot.summary());
        EdgeReport {
            name: self.identity.name.clone(),
            instance: self.identity.instance,
            version: env!("CARGO_PKG_VERSION").into(),
            confirmed,
            snapshot_id: snapshot.map_or(0, |snapshot| snapshot.id),
            snapshot_sequence: snapshot.map_or(0, |snapshot| snapshot.lineage.sequence),
            snapshot_links: snapshot.map_or(0, |snapshot| snapshot.links),
            snapshot_complete: snapshot.is_some_and(|snapshot| snapshot.complete),
            needs_log_after: needs_log_after(state, &replica, Uptime::read()).map(|sequence| sequence.0),
            checked_at: None,
            lacks_countries: self.lacks_countries,
            boot: self.boot,
            clicks_served: self.metrics.sum(|core| &core.clicks_served),
            clicks_dropped: self.metrics.clicks_dropped(),
        }
    }

    fn consider_snapshot(&self, state: &mut State, reply: &FeedReply) {
        let Some(offer) = reply.snapshot else { return };
        let replica = self.replica.lock();
        let is_new = replica.generation().is_none_or(|generation| generation.snapshot.summary().id != offer.id);
        let is_free = state.downloading.is_none() && !self.released.load(Ordering::SeqCst);
        let (sequence, now) = (Sequence(offer.sequence), Uptime::read());
        if is_new && is_free && replica.would_take(reply.epoch, sequence) && now >= state.next_download {
            let (uplink, directory, url) = (self.uplink.clone(), self.directory.clone(), reply.snapshot_url.clone());
            let thread = thread::Builder::new().name("carom-download".into());
            let thread = thread.spawn(move || download(&uplink, offer, url.as_deref(), &directory));
            state.downloading = thread.ok().map(|thread| Download { thread, sequence, began: now });
        }
    }
}

/// Returns the sequence after which the control plane should keep its log for this edge. It is set from when the edge
/// proves slow to fetch a snapshot or changes until it has caught up.
fn needs_log_after(state: &mut State, replica: &Replica, now: Uptime) -> Option<Sequence> {
    let (applied, download) = (Sequence(replica.position().sequence), state.downloading.as_ref());
    let delay = download.map_or(replica.lag(now), |download| now.since(download.began));
    let is_done = download.is_none() && delay.is_zero() && replica.site.is_current;
    state.is_slow = delay > CONTROL_TIMEOUT || state.is_slow && !is_done;
    state.is_slow.then(|| download.map_or(applied, |download| download.sequence.max(applied)))
}

/// Verifies the snapshot that the edge started from, and locks it in memory.
fn verify(snapshot: &Snapshot) -> Result<(), DamagedSnapshot> {
    snapshot.verify().map(|()| lock_in_memory(snapshot)).map_err(|damage| {
        tracing::error!("{damage}; the edge stops serving it, and waits for a new one");
        DamagedSnapshot { id: snapshot.summary().id }
    })
}
