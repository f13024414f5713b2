//! The source of links for an edge without a control plane: one snapshot file, which is reloaded when it is replaced.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use carom_snapshot::{Snapshot, Summary};

use carom_wire::{Message, Site};

use super::mapping::lock_in_memory;
use crate::error::Error;
use crate::limits::TICK;
use crate::links::{Generation, Links};
use crate::metrics::Metrics;
use crate::reload::WatchedFiles;
use crate::worker::Signal;

pub struct FileWatch {
    path: PathBuf,
    allow_rollback: bool,
    links: Arc<Links>,
    metrics: Arc<Metrics>,
    /// The last snapshot in service that a control plane had built.
    newest: Option<Summary>,
    file: WatchedFiles,
}

/// Why a file that has replaced the one in service is refused.
#[derive(Debug, thiserror::Error)]
enum ReloadError {
    #[error(transparent)]
    Snapshot(#[from] carom_snapshot::Error),
    #[error("it is older than one that was served, which needs --allow-rollback")]
    Rollback,
}

impl FileWatch {
    /// Loads the file. A bad one is an error here, since there is no earlier snapshot to keep serving.
    pub fn new(path: &Path, allow_rollback: bool, links: Arc<Links>, metrics: Arc<Metrics>) -> Result<Self, Error> {
        let file = WatchedFiles::new(vec![path.to_owned()]);
        let mut watch = Self { path: path.to_owned(), allow_rollback, links, metrics, newest: None, file };
        let snapshot = watch.load().map_err(|cause| Error::Snapshot { path: path.to_owned(), cause })?;
        watch.publish(snapshot);
        Ok(watch)
    }

    pub fn run(mut self, stop: &Signal) {
        while !stop.wait(TICK / 2) {
            if !self.file.has_changed() {
                continue;
            }
            match self.load().map_err(ReloadError::from).and_then(|new| self.refuse_rollback(new)) {
                Ok(snapshot) => {
                    tracing::info!("now serving {} links from {}", snapshot.summary().links, self.path.display());
                    self.publish(snapshot);
                }
                Err(cause) => {
                    self.metrics.snapshot_errors.fetch_add(1, Relaxed);
                    tracing::error!("{}: {cause}; the last good snapshot stays in service", self.path.display());
                }
            }
        }
    }

    fn load(&self) -> Result<Snapshot, carom_snapshot::Error> {
        Snapshot::load(&File::open(&self.path)?)
    }

    /// Refuses an older snapshot from the same installation, which would bring revoked links back.
    fn refuse_rollback(&self, snapshot: Snapshot) -> Result<Snapshot, ReloadError> {
        let is_older = |old: Summary, new: &Summary| match (old.lineage, new.lineage) {
            (was, is) if was.origin != is.origin => false,
            (was, is) if was.epoch == is.epoch => is.sequence < was.sequence,
            _ => new.created_at_ms < old.created_at_ms,
        };
        if !self.allow_rollback && self.newest.is_some_and(|old| is_older(old, snapshot.summary())) {
            return Err(ReloadError::Rollback);
        }
        Ok(snapshot)
    }

    fn publish(&mut self, snapshot: Snapshot) {
        self.newest = Some(*snapshot.summary()).filter(|new| new.lineage.origin != 0).or(self.newest);
        let snapshot = Arc::new(snapshot);
        self.links.publish_site(Arc::new(Site::decode(snapshot.domains()).unwrap_or_default()));
        self.links.publish(Some(Arc::new(Generation::new(snapshot.clone(), None))));
        self.metrics.snapshot_swaps.increment();
        lock_in_memory(&snapshot);
    }
}
