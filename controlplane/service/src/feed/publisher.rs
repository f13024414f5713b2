//! Publishes snapshots when they are due, and trims the files and changes that they make unnecessary. Saved replies to
//! idempotency keys that have expired are dropped on the same occasions.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use carom_engines::{EngineError, Progress};
use carom_model::feed::Log;
use carom_model::limits::{
    CHANGES_WHILE_HELD, IDEMPOTENCY_TTL, OVERLAY_FRACTION, SLOW_EDGE_CHANGES, SLOW_EDGE_SILENCE, SNAPSHOT_AGE,
};
use carom_snapshot::{Snapshot, Summary};
use carom_wire::{Sequence, SnapshotOffer};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::bucket::{Latest, SnapshotBucket};
use super::selection::{BuildError, Sources};
use crate::jobs::Lease;
use crate::metrics::Metrics;

const CHECK_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A build that has not touched its folder for this long belonged to a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 3600);

const CHECK_BUCKET_EVERY: Duration = Duration::from_secs(2);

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
    pub(super) sources: Sources,
    current: watch::Sender<Option<Summary>>,
    /// Held for a build, so there is one at a time.
    state: Arc<Mutex<State>>,
    exporting: Arc<Mutex<()>>,
    wake: Notify,
    /// Each clone of this is a bulk change that holds the publisher back.
    holds: Arc<()>,
    bucket_state: parking_lot::Mutex<BucketState>,
    /// Its holder trims the log, and builds for all while the bucket works.
    lease: Lease,
    metrics: Arc<Metrics>,
}

/// What the last look at the bucket found.
#[derive(PartialEq)]
enum BucketState {
    /// It has a snapshot that the publisher has too, and edges can fetch that at `url`, if there is one.
    Has { id: u64, url: Option<String> },
    /// It works, and the two have no snapshot in common yet.
    Pending,
    /// It fails, nobody else reads it, or there is no bucket.
    Away,
}

struct State {
    /// When [`PublisherSettings::interval`] last ran out.
    reviewed: Instant,
    clicks_at_build: u64,
    /// The sequence of the snapshot before the current one. An edge that is still fetching that can follow on from it.
    trim_through: Sequence,
}

impl Publisher {
    /// Starts to publish, and goes on until the control plane stops.
    pub fn start(
        settings: PublisherSettings,
        sources: Sources,
        bucket: Option<SnapshotBucket>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let state = State { reviewed: Instant::now(), clicks_at_build: 0, trim_through: Sequence(0) };
        let bucket_state = if bucket.is_some() { BucketState::Pending } else { BucketState::Away };
        let publisher = Arc::new(Self {
            lease: sources.jobs.lease("publishing snapshots"),
            settings,
            sources,
            bucket_state: bucket_state.into(),
            current: watch::Sender::new(None),
            state: Arc::new(Mutex::new(state)),
            exporting: Arc::default(),
            wake: Notify::new(),
            holds: Arc::default(),
            metrics,
        });
        publisher.sources.jobs.spawn(publisher.clone().run(bucket));
        publisher
    }

    pub fn current(&self) -> Option<Summary> {
        *self.current.borrow()
    }

    pub(super) fn offers(&self) -> watch::Receiver<Option<Summary>> {
        self.current.subscribe()
    }

    /// The current snapshot, if the log follows on from it. Another control plane may have trimmed the changes that do.
    fn usable(&self, log: Log) -> Option<Summary> {
        self.current().filter(|ours| ours.lineage.epoch == log.head.epoch && ours.lineage.sequence >= log.trimmed.0)
    }

    /// The snapshot to offer to an edge, and its address if it is in the bucket. One that is on its way there is offered
    /// only to an edge that `needs` one.
    pub(super) fn offer(&self, log: Log, needs: bool) -> Option<(SnapshotOffer, Option<String>)> {
        let Summary { id, lineage, size_bytes, .. } = self.usable(log)?;
        let offer = SnapshotOffer { id, sequence: lineage.sequence, size_bytes };
        match &*self.bucket_state.lock() {
            BucketState::Has { id: in_bucket, url } if *in_bucket == id => Some((offer, url.clone())),
            state => (needs || *state == BucketState::Away).then_some((offer, None)),
        }
    }

    /// Fetches a snapshot that another control plane has built, offers it, and returns its id.
    async fn adopt(&self, bucket: &SnapshotBucket, latest: &Latest) -> Result<u64, EngineError> {
        let (mut state, scratch) = (self.state.lock().await, self.scratch_directory().map_err(EngineError::failed)?);
        let path = scratch.path().join("snapshot");
        let summary = bucket.fetch(latest, &path).await?;
        self.put_on_offer(&mut state, &path, summary).map(|()| summary.id).map_err(EngineError::failed)
    }

    fn put_on_offer(&self, state: &mut State, path: &Path, summary: Summary) -> std::io::Result<()> {
        fs::rename(path, self.path_of(summary.id))?;
        let previous =
            self.current.send_replace(Some(summary)).filter(|previous| previous.lineage.epoch == summary.lineage.epoch);
        state.trim_through =
            Sequence(previous.map_or(0, |previous| previous.lineage.sequence.min(summary.lineage.sequence)));
        self.remove_all_but(&[summary.id, previous.map_or(0, |previous| previous.id)].map(|id| self.path_of(id)));
        Ok(())
    }

    pub fn path_of(&self, id: u64) -> PathBuf {
        self.settings.directory.join(format!("{id:016x}.snapshot"))
    }

    /// While an import, a bulk block or an erasure changes many links, a snapshot would be out of date before it was built.
    /// The hold lasts until the returned value is dropped.
    pub(crate) fn hold_back(&self) -> Arc<()> {
        self.holds.clone()
    }

    pub(crate) fn is_held_back(&self) -> bool {
        Arc::strong_count(&self.holds) > 1
    }

    pub(super) fn wake(&self) {
        self.wake.notify_one();
    }

    async fn run(self: Arc<Self>, bucket: Option<SnapshotBucket>) {
        self.adopt_existing().await;
        if let Some(bucket) = bucket {
            self.sources.jobs.spawn(self.clone().share_through(bucket));
        }
        loop {
            if let Err(error) = self.publish_and_trim_if_due().await {
                self.metrics.publish_errors.inc();
                tracing::error!("no new snapshot: {error}");
                sleep(RETRY_AFTER).await;
            }
            let _ = timeout(CHECK_EVERY, self.wake.notified()).await;
        }
    }

    /// Goes on offering the last run's snapshot, so that a restart does not make every edge fetch a new one.
    async fn adopt_existing(&self) {
        let _state = self.state.lock().await;
        let Ok(log) = self.sources.log.log().await else { return };
        let (directory, budget_bytes) = (self.settings.directory.clone(), self.settings.budget_bytes);
        let newest = spawn_blocking(move || {
            let files =
                fs::read_dir(directory).ok()?.flatten().map(|entry| entry.path()).filter(|path| is_snapshot(path));
            let opened = files.filter_map(|path| Some((Summary::read(&path).ok()?, path)));
            let (_, path) = opened.max_by_key(|(summary, _)| summary.created_at_ms)?;
            Snapshot::verify_file(&path).ok()
        });
        let follows_on =
            |summary: &Summary| (log.trimmed..=log.head.sequence).contains(&Sequence(summary.lineage.sequence));
        // A hot set that is far below the budget was chosen under a smaller one.
        let suits = |summary: &Summary| {
            summary.size_bytes <= budget_bytes && (summary.complete || summary.unpacked_bytes > budget_bytes / 10 * 9)
        };
        self.current.send_replace(newest.await.ok().flatten().filter(follows_on).filter(suits));
    }

    async fn publish_and_trim_if_due(self: &Arc<Self>) -> Result<(), BuildError> {
        let log = self.sources.log.log().await?;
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
        let wanted = self.state.lock().await.trim_through;
        let through = self.trimming_limit(log, wanted).await?;
        if is_review || through > log.trimmed {
            let expired_before = self.sources.jobs.clock.second() - IDEMPOTENCY_TTL.as_secs() as i64;
            while self.lease.is_held() && self.sources.links.forget_replies(expired_before).await? == Progress::More {}
            while self.lease.is_held() && self.sources.log.trim(through).await? == Progress::More {}
        }
        Ok(())
    }

    /// How far the log can be trimmed on the way to `through`. An edge on a slow connection holds it back. Otherwise such
    /// an edge could find each snapshot out of date by the time that it had fetched it.
    async fn trimming_limit(&self, log: Log, through: Sequence) -> Result<Sequence, EngineError> {
        if through <= log.trimmed {
            return Ok(through);
        }
        let heard_since_ms = self.sources.jobs.clock.millisecond() - SLOW_EDGE_SILENCE.as_millis() as i64;
        let edges = self.sources.edges.edges().await?.into_iter().filter(|edge| edge.seen_at_ms >= heard_since_ms);
        let needs = edges.filter_map(|edge| edge.report.needs_log_after.map(Sequence));
        let can_be_met =
            |&after: &Sequence| after >= log.trimmed && log.head.sequence.changes_since(after) <= SLOW_EDGE_CHANGES;
        Ok(needs.filter(can_be_met).fold(through, Sequence::min))
    }

    async fn is_due(&self, log @ Log { head, trimmed, .. }: Log, is_review: bool, state: &State) -> bool {
        if *self.bucket_state.lock() != BucketState::Away && !self.lease.is_held() {
            return false;
        }
        let Some(last) = self.usable(log) else { return true };
        let changes = head.sequence.changes_since(Sequence(last.lineage.sequence));
        let path = self.path_of(last.id);
        if self.is_held_back() {
            return changes >= CHANGES_WHILE_HELD.max(last.links);
        } else if changes >= self.settings.min_changes.max(last.links / OVERLAY_FRACTION) || !path.exists() {
            return true;
        }
        let is_old = self.sources.jobs.clock.millisecond() - last.created_at_ms > SNAPSHOT_AGE.as_millis() as i64;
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
            let scratch = this.scratch_directory()?;
            let path = scratch.path().join("snapshot");
            let complete = match previous {
                Some(previous) if !previous.complete => None,
                _ => this.sources.build_complete(&path, budget_bytes)?,
            };
            let summary = complete.map_or_else(|| this.sources.build_hot_set(&path, budget_bytes), Ok)?;
            if this.sources.jobs.stop.is_cancelled() {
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
        let (exporting, this) = (self.exporting.clone().lock_owned().await, self.clone());
        let build = move || {
            let (_exporting, scratch) = (exporting, this.scratch_directory()?);
            let path = scratch.path().join("snapshot");
            this.sources.build_with_archive(&path)?;
            Ok(File::open(path)?)
        };
        spawn_blocking(build).await.map_err(std::io::Error::other)?
    }

    fn scratch_directory(&self) -> std::io::Result<tempfile::TempDir> {
        fs::create_dir_all(&self.settings.directory)?;
        tempfile::Builder::new().prefix("building-").tempdir_in(&self.settings.directory)
    }

    /// Deletes old snapshots and abandoned builds. A download that is under way goes on from its open file.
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

impl Publisher {
    /// Keeps this publisher and the bucket in step: whichever has the newer snapshot gives it to the other.
    ///
    /// So one control plane builds for all, and an edge that fails over is offered the file that it has already. If the
    /// bucket is away, each control plane builds for its own edges.
    async fn share_through(self: Arc<Self>, bucket: SnapshotBucket) {
        let mut offers = self.offers();
        loop {
            let Ok(log) = self.sources.log.log().await else {
                sleep(CHECK_BUCKET_EVERY).await;
                continue;
            };
            match self.exchange(&bucket, log).await {
                Ok(state) => *self.bucket_state.lock() = state,
                Err(error) => {
                    self.metrics.publish_errors.inc();
                    if std::mem::replace(&mut *self.bucket_state.lock(), BucketState::Away) != BucketState::Away {
                        tracing::error!("edges fetch snapshots from the control planes for now: {error}");
                    }
                    sleep(RETRY_AFTER).await;
                }
            }
            let _ = timeout(CHECK_BUCKET_EVERY, offers.changed()).await;
        }
    }

    async fn exchange(&self, bucket: &SnapshotBucket, log: Log) -> Result<BucketState, EngineError> {
        let (ours, latest) = (self.usable(log), bucket.latest().await?);
        let theirs =
            latest.as_ref().filter(|theirs| theirs.is_of_epoch(log.head.epoch) && theirs.sequence >= log.trimmed.0);
        let in_common = match (ours, theirs) {
            (Some(ours), Some(theirs)) if theirs.is(ours.id) => Some(ours.id),
            (_, Some(theirs)) if ours.is_none_or(|ours| theirs.is_newer_than(&ours)) => {
                Some(self.adopt(bucket, theirs).await?)
            }
            _ if !bucket.0.has_readers(self.sources.jobs.clock.millisecond()).await? => return Ok(BucketState::Away),
            (Some(ours), _) => bucket.publish(&ours, &self.path_of(ours.id), latest).await?,
            (None, _) => None,
        };
        let Some(id) = in_common else { return Ok(BucketState::Pending) };
        // Signing may have to fetch credentials, which a reply to an edge must not wait for. So it is done here.
        Ok(BucketState::Has { id, url: bucket.signed_url(id).await? })
    }
}
