//! The steps of an import that concern the whole file, and the two imports that need no server: a dry run, and the
//! building of a snapshot.

mod parallel;
mod snapshot;
mod sorter;
mod staging;
mod survey;
#[cfg(test)]
mod tests;

use std::fs::File;

use carom_link::{DomainId, TargetRules};
use jiff::Timestamp;

pub use self::snapshot::build_snapshot;
pub use self::staging::{Rejects, RowOrder, Staging};
pub use self::survey::{Hosts, Survey};
use crate::events::{Emit, ImportError, ImportEvent, ImportTally};
use crate::export;
use crate::options::ImportOptions;
pub use crate::read::check_unpacked_size;

/// Reports what an import into a server without links or domains would do.
pub fn try_import(
    file: &File,
    options: &ImportOptions,
    targets: TargetRules,
    now: Timestamp,
    emit: &mut Emit<'_>,
) -> Result<ImportTally, ImportError> {
    let directory = std::env::temp_dir();
    let (mut staging, mut rejects) = (Staging::new(&directory, RowOrder::File), Rejects::new(&directory));
    let (survey, converter) =
        Survey::take(file, options, targets, now, emit, |row, created| staging.add(&row, created))?;
    let hosts = survey.settle_hosts(&[], options, emit)?;
    let mut tally = ImportTally::new(survey.format, true);
    let try_row = |row| {
        let link = match converter.link(&row, DomainId::DEFAULT) {
            Ok(link) => link,
            Err(cause) => {
                tally.rejected += 1;
                return rejects.add(&row, cause);
            }
        };
        tally.created += 1;
        if tally.created <= options.list.unwrap_or(0) {
            let host = Some(hosts.domain_of(&row)).filter(|host| !host.is_empty());
            emit(ImportEvent::Link { link: export::listed(&link, host, now) })?;
        }
        Ok(())
    };
    staging.each_row(&converter, |row| hosts.domain_of(row), try_row)?;
    rejects.emit(emit).map(|()| tally)
}
