//! Lets a standalone edge fetch the snapshots that a control plane publishes to an object store.

use std::path::Path;
use std::sync::Arc;
use std::{panic, thread};

use carom_engines::objects::Objects;
use carom_engines::{Address, EngineError};
use carom_service::feed::SnapshotBucket;

/// The snapshots in an object store, for a caller that blocks.
pub struct Shelf(SnapshotBucket);

impl Shelf {
    pub fn new(address: &Address) -> Result<Self, String> {
        let objects = Objects::new(address).map_err(|error| error.to_string())?;
        Ok(Self(SnapshotBucket(Arc::new(objects))))
    }

    /// Fetches the newest snapshot to `path`, unless that holds it already. Returns whether the file has changed.
    pub fn mirror(&self, path: &Path) -> Result<bool, String> {
        let fetch = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(EngineError::other)?.block_on(self.0.mirror(path))
        };
        // The caller's thread may be in a runtime already, and tokio allows no second one there.
        let fetched =
            thread::scope(|scope| scope.spawn(fetch).join()).unwrap_or_else(|cause| panic::resume_unwind(cause));
        fetched.map(|summary| summary.is_some()).map_err(|error| error.to_string())
    }
}
