//! An edge without a control plane: it serves one file, and swaps when that file is replaced.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use carom_snapshot::{Snapshot, Summary};

use super::Signal;
use crate::Error;
use crate::limits::TICK;
use crate::links::{Generation, Links};
use crate::metrics::Metrics;

pub struct FileWatch {
    path: PathBuf,
    allow_rollback: bool,
    links: Arc<Links>,
    metrics: Arc<Metrics>,
    /// The last snapshot served that came from a server.
    newest: Option<Summary>,
    /// The state of the file when it was last read, so that a bad one is reported once.
    seen: Stamp,
}

type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(metadata: std::io::Result<Metadata>) -> Stamp {
    metadata.ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

impl FileWatch {
    /// Loads the file. A bad one is an error here, since there is no last good one to stay with.
    pub fn new(path: &Path, allow_rollback: bool, links: Arc<Links>, metrics: Arc<Metrics>) -> Result<Self, Error> {
        let mut watch = Self { path: path.to_owned(), allow_rollback, links, metrics, newest: None, seen: None };
        let snapshot = watch.load().map_err(|cause| Error::Snapshot { path: path.to_owned(), cause })?;
        watch.publish(snapshot);
        Ok(watch)
    }

    pub fn run(mut self, stop: &Signal) {
        let mut previous = self.seen;
        while !stop.wait(TICK / 2) {
            // A file that is being copied over in place is left until it has stopped changing.
            let current = stamp(fs::metadata(&self.path));
            if std::mem::replace(&mut previous, current) != current || current == self.seen {
                continue;
            }
            self.seen = current;
            match self.load().map_err(|error| error.to_string()).and_then(|new| self.refuse_rollback(new)) {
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

    fn load(&mut self) -> Result<Snapshot, carom_snapshot::Error> {
        let file = File::open(&self.path)?;
        self.seen = stamp(file.metadata());
        Snapshot::load(&file)
    }

    /// An older snapshot of the same server would bring revoked links back.
    fn refuse_rollback(&self, snapshot: Snapshot) -> Result<Snapshot, String> {
        let is_older = |old: Summary, new: &Summary| match (old.lineage, new.lineage) {
            (was, is) if was.origin != is.origin => false,
            (was, is) if was.epoch == is.epoch => is.sequence < was.sequence,
            _ => new.created_at_ms < old.created_at_ms,
        };
        if !self.allow_rollback && self.newest.is_some_and(|old| is_older(old, snapshot.summary())) {
            return Err("it is older than one that was served, which needs --allow-rollback".into());
        }
        Ok(snapshot)
    }

    fn publish(&mut self, snapshot: Snapshot) {
        self.newest = Some(*snapshot.summary()).filter(|new| new.lineage.origin != 0).or(self.newest);
        let snapshot = Arc::new(snapshot);
        self.links.publish(Some(Arc::new(Generation::new(snapshot.clone(), None))));
        self.metrics.snapshot_swaps.increment();
        super::lock_in_memory(&snapshot);
    }
}
