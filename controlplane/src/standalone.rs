//! What works without a running control plane: trying out a file of links, making a snapshot of one, and fetching the
//! snapshots that were published to an object store. Dates are judged by the system's clock.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::{panic, thread};

use carom_engines::objects::Objects;
use carom_engines::{Address, Clock, EngineError};
use carom_formats::blocklist::Blocklist;
use carom_formats::{Emit, ImportError, ImportOptions, ImportTally};
use carom_link::TargetRules;
use carom_service::feed::SnapshotBucket;
use carom_snapshot::Summary;

/// Reports what an import into a server without links or domains would do.
pub fn try_import(
    file: &File,
    options: &ImportOptions,
    targets: TargetRules,
    emit: &mut Emit<'_>,
) -> Result<ImportTally, ImportError> {
    carom_formats::try_import(file, options, targets, Clock::system().now(), emit)
}

/// Writes the file's links to `output`, as a snapshot that a standalone edge can serve.
pub fn build_snapshot(
    file: &File,
    options: &ImportOptions,
    targets: TargetRules,
    blocklist: &Blocklist,
    output: &Path,
    emit: &mut Emit<'_>,
) -> Result<(Summary, ImportTally), ImportError> {
    carom_formats::build_snapshot(file, options, targets, blocklist, output, Clock::system().now(), emit)
}

/// The snapshots in an object store, for a caller that blocks.
pub struct SnapshotMirror(SnapshotBucket);

#[doc(hidden)]
#[deprecated = "use `SnapshotMirror`"]
pub type Shelf = SnapshotMirror;

impl SnapshotMirror {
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
