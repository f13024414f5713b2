//! Maps the edge's own snapshot files, and keeps their pages in memory.

use std::fs::File;
use std::path::Path;
use std::sync::Once;

use carom_snapshot::{ImmutableFile, Snapshot};

/// The name of the snapshot in service, in the edge's data directory.
pub const SNAPSHOT_FILE: &str = "snapshot";

/// Maps the snapshot that an earlier run installed in the edge's data directory. It has yet to be verified.
#[allow(unsafe_code)]
pub fn map_installed(directory: &Path) -> Result<Snapshot, carom_snapshot::Error> {
    let file = File::open(directory.join(SNAPSHOT_FILE))?;
    // SAFETY: the directory belongs to this edge, which never opens a file under this name for writing. A new snapshot
    // is written under another name, synced, verified, and then renamed over this one.
    Snapshot::map(&unsafe { ImmutableFile::new(file) })
}

/// Locks a snapshot in memory, because a page fault would stall a whole core. A failure is logged only once.
pub fn lock_in_memory(snapshot: &Snapshot) {
    static ADVISED: Once = Once::new();
    if let Err(error) = snapshot.lock_in_memory() {
        ADVISED.call_once(|| {
            tracing::info!(
                "the snapshot is not locked in memory ({error}), so the kernel may evict it when memory is short; \
                 raise the limit with `ulimit -l` or LimitMEMLOCK= to prevent that"
            );
        });
    }
}
