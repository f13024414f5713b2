//! Tries an import without a server.

use std::fs::File;

use carom_link::{DomainId, TargetRules};
use jiff::Timestamp;

use super::staging::{Rejects, RowOrder, Staging};
use super::survey::Survey;
use crate::error::ImportError;
use crate::events::{Emit, ImportEvent, ImportTally};
use crate::export;
use crate::options::ImportOptions;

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
    staging.each_row(
        &converter,
        |row| hosts.domain_of(row),
        |row| match converter.link(&row, DomainId::DEFAULT) {
            Ok(link) => {
                tally.created += 1;
                let host = Some(hosts.domain_of(&row)).filter(|host| !host.is_empty());
                if tally.created <= options.list.unwrap_or(0) {
                    emit(ImportEvent::Link { link: export::listed(&link, host, now) })?;
                }
                Ok(())
            }
            Err(cause) => {
                tally.rejected += 1;
                rejects.add(&row, cause)
            }
        },
    )?;
    rejects.emit(emit).map(|()| tally)
}
