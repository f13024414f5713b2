//! Publishes snapshots when they are due, and trims the files and changes that they make unnecessary.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use carom_snapshot::{Snapshot, Summary};
use carom_wire::SnapshotOffer;
use jiff::Timestamp;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Shelf;
use super::selection::{BuildError, Sources};
use super::sharing::{Place, Sharing};
use crate::analytics::Stats;
use crate::archive::Archive;
use crate::background::Lease;
use crate::limits::{
    CHANGES_WHILE_HELD, IDEMPOTENCY_TTL, OVERLAY_FRACTION, SLOW_EDGE_CHANGES, SLOW_EDGE_SILENCE, SNAPSHOT_AGE,
};
use crate::metrics::Metrics;
use crate::store::{Log, Store, StoreError};

const CHECK_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A build that has not touched its folder for this long belonged to a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 3600);

pub struct PublisherSettings {
    pub directory: PathBuf,
    pub budget_bytes: u64,
    /// However small the last snapshot, fewer changes than this never make a new one due.
    pub min_changes: u64,
    /// How often the hot set is chosen again, and the file on offer is checked.
    pub interval: Duration,
}

pub struct Publisher {
    settings: PublisherSettings,
    sources: Sources,
    current: watch::Sender<Option<Summary>>,
    /// Held for a build, so there is one at a time.
    state: Arc<Mutex<State>>,
    exporting: Arc<Mutex<()>>,
    wake: Notify,
    holds: Arc<()>,
    sharing: Option<Arc<Sharing>>,
    /// Its holder trims the log, and builds for all while there is an object store.
    lease: Lease,
    metrics: Arc<Metrics>,
}

struct State {
    reviewed: Instant,
    clicks_at_build: u64,
    /// The sequence of the snapshot before the current one. An edge that is still fetching that can follow on from it.
    trim_through: u64,
}

impl Publisher {
    pub fn new(
        settings: PublisherSettings,
        store: Arc<dyn Store>,
        stats: Arc<dyn Stats>,
        archive: Arc<Archive>,
        shelf: Option<Shelf>,
        origin: u64,
        metrics: Arc<Metrics>,
    ) -> Self {
        let stop = CancellationToken::new();
        Self {
            settings,
            sharing: shelf.map(|shelf| Arc::new(Sharing::new(shelf))),
            lease: Lease::seek(&store, "publishing snapshots", &stop),
            sources: Sources { store, stats, archive, origin, stop },
            current: watch::Sender::new(None),
            state: Arc::new(Mutex::new(State { reviewed: Instant::now(), clicks_at_build: 0, trim_through: 0 })),
            exporting: Arc::default(),
            wake: Notify::new(),
            holds: Arc::default(),
            metrics,
        }
    }

    pub fn current(&self) -> Option<Summary> {
        *self.current.borrow()
    }

    pub fn offers(&self) -> watch::Receiver<Option<Summary>> {
        self.current.subscribe()
    }

    /// The current snapshot, if the log follows on from it. Another control plane may have trimmed the changes that do.
    pub fn usable(&self, log: Log) -> Option<Summary> {
        self.current().filter(|ours| ours.lineage.epoch == log.head.epoch && ours.lineage.sequence >= log.trimmed)
    }

    /// With its address in the object store. Only an edge that `needs` one is offered it before it is there.
    pub fn offer(&self, log: Log, needs: bool) -> Option<(SnapshotOffer, Option<String>)> {
        let summary = self.usable(log)?;
        let url = match self.sharing.as_ref().map(|sharing| sharing.place_of(summary.id)) {
            Some(Place::At(url)) => Some(url),
            Some(Place::Soon) if !needs => return None,
            _ => None,
        };
        Some((
            SnapshotOffer { id: summary.id, sequence: summary.lineage.sequence, size_bytes: summary.size_bytes },
            url,
        ))
    }

    pub fn note_failure(&self) {
        self.metrics.publish_errors.inc();
    }

    /// Offers the snapshot that `fetch` writes to a path, and gives its id. This blocks.
    pub fn adopt(&self, fetch: impl FnOnce(&Path) -> Result<Summary, StoreError>) -> Result<u64, StoreError> {
        let (mut state, failed) =
            (self.state.blocking_lock(), |error: std::io::Error| StoreError::Failed(error.to_string()));
        let workshop = self.workshop().map_err(failed)?;
        let path = workshop.path().join("snapshot");
        let summary = fetch(&path)?;
        self.put_on_offer(&mut state, &path, summary).map(|()| summary.id).map_err(failed)
    }

    fn put_on_offer(&self, state: &mut State, path: &Path, summary: Summary) -> std::io::Result<()> {
        fs::rename(path, self.path_of(summary.id))?;
        let previous =
            self.current.send_replace(Some(summary)).filter(|previous| previous.lineage.epoch == summary.lineage.epoch);
        state.trim_through = previous.map_or(0, |previous| previous.lineage.sequence.min(summary.lineage.sequence));
        self.remove_all_but(&[summary.id, previous.map_or(0, |previous| previous.id)].map(|id| self.path_of(id)));
        Ok(())
    }

    pub fn path_of(&self, id: u64) -> PathBuf {
        self.settings.directory.join(format!("{id:016x}.snapshot"))
    }

    /// While this is held, links are pouring in, and a snapshot would be out of date before it was built.
    pub fn hold_back(&self) -> Arc<()> {
        self.holds.clone()
    }

    pub fn is_held_back(&self) -> bool {
        Arc::strong_count(&self.holds) > 1
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub fn stop(&self) {
        self.sources.stop.cancel();
    }

    pub async fn run(self: Arc<Self>) {
        let work = async {
            self.adopt_existing().await;
            if let Some(sharing) = self.sharing.clone() {
                tokio::spawn(
                    self.sources
                        .stop
                        .clone()
                        .run_until_cancelled_owned(sharing.run(self.clone(), self.sources.store.clone())),
                );
            }
            loop {
                if let Err(error) = self.tend().await {
                    self.metrics.publish_errors.inc();
                    tracing::error!("no new snapshot: {error}");
                    sleep(RETRY_AFTER).await;
                }
                let _ = timeout(CHECK_EVERY, self.wake.notified()).await;
            }
        };
        self.sources.stop.run_until_cancelled(work).await;
    }

    /// Goes on offering the last run's snapshot, so that a restart does not make every edge fetch a new one.
    async fn adopt_existing(&self) {
        let _state = self.state.lock().await;
        let Ok(log) = self.sources.store.log().await else { return };
        let (directory, budget_bytes) = (self.settings.directory.clone(), self.settings.budget_bytes);
        let newest = spawn_blocking(move || {
            let files =
                fs::read_dir(directory).ok()?.flatten().map(|entry| entry.path()).filter(|path| is_snapshot(path));
            let opened = files.filter_map(|path| Some((*Snapshot::open(&path).ok()?.summary(), path)));
            let (_, path) = opened.max_by_key(|(summary, _)| summary.created_at_ms)?;
            Snapshot::verify_file(&path).ok()
        });
        let follows_on = |summary: &Summary| (log.trimmed..=log.head.sequence).contains(&summary.lineage.sequence);
        // A hot set that is far below the budget was chosen under a smaller one.
        let suits = |summary: &Summary| {
            summary.size_bytes <= budget_bytes && (summary.complete || summary.unpacked_bytes > budget_bytes / 10 * 9)
        };
        self.current.send_replace(newest.await.ok().flatten().filter(follows_on).filter(suits));
    }

    async fn tend(self: &Arc<Self>) -> Result<(), BuildError> {
        let log = self.sources.store.log().await?;
        let (is_due, is_review) = {
            let mut state = self.state.lock().await;
            let is_review = state.reviewed.elapsed() >= self.settings.interval;
            if is_review {
                state.reviewed = Instant::now();
            }
            (self.is_due(log, is_review, &state).await, is_review)
        };
        if is_due {
            self.publish().await?;
        }
        let through = self.state.lock().await.trim_through;
        let through = if through > log.trimmed { through.min(self.needed_by_slow_edges(log).await?) } else { through };
        let expired_before = Timestamp::now().as_second() - IDEMPOTENCY_TTL.as_secs() as i64;
        while (is_review || through > log.trimmed)
            && self.lease.is_held()
            && self.sources.store.trim(through, expired_before).await?
        {}
        Ok(())
    }

    /// The sequence after which edges on slow connections still need the log. Without it, such an edge could find each
    /// snapshot out of date by the time that it had fetched it.
    async fn needed_by_slow_edges(&self, log: Log) -> Result<u64, StoreError> {
        let heard_since_ms = Timestamp::now().as_millisecond() - SLOW_EDGE_SILENCE.as_millis() as i64;
        let edges = self.sources.store.edges().await?.into_iter().filter(|edge| edge.seen_at_ms >= heard_since_ms);
        let oldest = log.trimmed.max(log.head.sequence.saturating_sub(SLOW_EDGE_CHANGES));
        Ok(edges
            .filter_map(|edge| edge.report.needs_log_after)
            .filter(|&after| after >= oldest)
            .min()
            .unwrap_or(u64::MAX))
    }

    async fn is_due(&self, log @ Log { head, trimmed, .. }: Log, is_review: bool, state: &State) -> bool {
        if self.sharing.as_ref().is_some_and(|sharing| sharing.is_working()) && !self.lease.is_held() {
            return false;
        }
        let Some(last) = self.usable(log) else { return true };
        let changes = head.sequence.saturating_sub(last.lineage.sequence);
        let path = self.path_of(last.id);
        if self.is_held_back() {
            return changes >= CHANGES_WHILE_HELD.max(last.links);
        } else if changes >= self.settings.min_changes.max(last.links / OVERLAY_FRACTION) || !path.exists() {
            return true;
        }
        let is_old = Timestamp::now().as_millisecond() - last.created_at_ms > SNAPSHOT_AGE.as_millis() as i64;
        // Once writes have slowed, a smaller overlay is worth folding in, too.
        is_review
            && (changes > last.links / 100
                || is_old && trimmed < head.sequence
                || !last.complete && self.metrics.clicks_counted.get() > state.clicks_at_build
                || !matches!(spawn_blocking(move || Snapshot::verify_file(&path)).await, Ok(Ok(_))))
    }

    /// Builds a snapshot and offers it. The build is finished even if the caller goes away.
    pub async fn publish(self: &Arc<Self>) -> Result<Summary, BuildError> {
        let (mut state, this) = (self.state.clone().lock_owned().await, self.clone());
        let build = move || {
            let (previous, budget_bytes) = (this.current(), this.settings.budget_bytes);
            state.clicks_at_build = this.metrics.clicks_counted.get();
            let workshop = this.workshop()?;
            let path = workshop.path().join("snapshot");
            let complete = match previous {
                Some(previous) if !previous.complete => None,
                _ => this.sources.build_complete(&path, budget_bytes, false)?,
            };
            let summary = complete.map_or_else(|| this.sources.build_hot_set(&path, budget_bytes), Ok)?;
            if this.sources.stop.is_cancelled() {
                return Err(BuildError::Stopped);
            }
            this.put_on_offer(&mut state, &path, summary)?;
            this.metrics.snapshots_published.inc();
            tracing::debug!("published snapshot {:016x} of {} links", summary.id, summary.links);
            Ok(summary)
        };
        spawn_blocking(build).await.map_err(std::io::Error::other)?
    }

    /// A snapshot of every link, in a file that has no name.
    pub async fn export(self: &Arc<Self>) -> Result<File, BuildError> {
        let (turn, this) = (self.exporting.clone().lock_owned().await, self.clone());
        let build = move || {
            let (_turn, workshop) = (turn, this.workshop()?);
            let path = workshop.path().join("snapshot");
            this.sources.build_complete(&path, u64::MAX, true)?;
            Ok(File::open(path)?)
        };
        spawn_blocking(build).await.map_err(std::io::Error::other)?
    }

    fn workshop(&self) -> std::io::Result<tempfile::TempDir> {
        fs::create_dir_all(&self.settings.directory)?;
        tempfile::Builder::new().prefix("building-").tempdir_in(&self.settings.directory)
    }

    /// A download that is under way keeps its open file.
    fn remove_all_but(&self, keep: &[PathBuf]) {
        for entry in fs::read_dir(&self.settings.directory).into_iter().flatten().flatten() {
            let path = entry.path();
            let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if is_snapshot(&path) && !keep.contains(&path) {
                let _ = fs::remove_file(path);
            } else if path.is_dir() && age.is_some_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_dir_all(path);
            }
        }
    }
}

fn is_snapshot(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "snapshot")
}
