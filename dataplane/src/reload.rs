//! Notices that an operator has replaced a file.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::error::Error;
use crate::limits::TICK;
use crate::worker::Signal;

/// Keeps what one file holds in a slot, and reads the file again whenever it changes.
pub struct Reloader<T> {
    path: PathBuf,
    file: WatchedFiles,
    slot: Arc<ArcSwapOption<T>>,
    load: fn(&Path) -> io::Result<T>,
}

impl<T> Reloader<T> {
    pub fn new(path: &Path, slot: Arc<ArcSwapOption<T>>, load: fn(&Path) -> io::Result<T>) -> Result<Self, Error> {
        let file = WatchedFiles::new(vec![path.to_owned()]);
        slot.store(Some(Arc::new(load(path).map_err(Error::file(path))?)));
        Ok(Self { path: path.to_owned(), file, slot, load })
    }

    pub fn run(mut self, stop: &Signal) {
        while !stop.wait(TICK) {
            if self.file.has_changed() {
                match (self.load)(&self.path) {
                    Ok(content) => {
                        self.slot.store(Some(Arc::new(content)));
                        tracing::info!("now placing visitors with the new {}", self.path.display());
                    }
                    Err(cause) => tracing::error!("{}: {cause}; the last good one stays in use", self.path.display()),
                }
            }
        }
    }
}

type Stamp = Option<(u64, u64, i64, i64)>;

/// Files that belong together, such as a certificate and its key.
pub struct WatchedFiles {
    paths: Vec<PathBuf>,
    /// The files' metadata when they were last read, so that a bad file is reported only once.
    read: Vec<Stamp>,
    last_seen: Vec<Stamp>,
}

impl WatchedFiles {
    /// Call this before reading the files, so that no change falls between the two.
    pub fn new(paths: Vec<PathBuf>) -> Self {
        let read = stamps(&paths);
        Self { last_seen: read.clone(), read, paths }
    }

    /// Returns true once for each change. A file that is being overwritten in place is not reported until it has
    /// stopped changing.
    pub fn has_changed(&mut self) -> bool {
        let current = stamps(&self.paths);
        let has_settled = std::mem::replace(&mut self.last_seen, current.clone()) == current;
        has_settled && std::mem::replace(&mut self.read, current) != self.read
    }
}

fn stamps(paths: &[PathBuf]) -> Vec<Stamp> {
    let stamp = |file: Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    paths.iter().map(|path| fs::metadata(path).ok().map(stamp)).collect()
}
