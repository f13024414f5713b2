//! What can be done with a file of links when there is no server. Dates are judged by the system's clock.

use std::fs::File;
use std::path::Path;

use carom_engines::Clock;
use carom_formats::blocklist::Blocklist;
use carom_formats::{Emit, ImportError, ImportOptions, ImportTally};
use carom_link::TargetRules;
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
