//! Tries an import without a server.

use std::fs::File;

use carom_link::{DomainId, TargetRules};

use super::export::portable;
use super::record::{Field, Record};
use super::staging::{Rejects, Staging};
use super::survey::Survey;
use super::{Emit, Event, ImportError, ImportOptions, Tally};

/// Tells what an import into a server without links or domains would do.
pub fn try_import(
    file: &File,
    options: &ImportOptions,
    targets: TargetRules,
    emit: &mut Emit<'_>,
) -> Result<Tally, ImportError> {
    let (mut staging, mut rejects) = (Staging::new(&std::env::temp_dir(), true), Rejects::new(&std::env::temp_dir()));
    let (survey, converter) =
        Survey::take(file, options, targets, emit, |record, created| staging.add(&record, created))?;
    let hosts = survey.settle_hosts(&[], options, emit)?;
    let domain_of = |record: &Record| hosts.domains[record.get(Field::Domain).unwrap_or_default()].as_str();
    let mut tally = Tally { format: survey.format.into(), dry_run: true, ..Tally::default() };
    staging.each_row(&converter, domain_of, |record| match converter.link(&record, DomainId::DEFAULT) {
        Ok(link) => {
            tally.created += 1;
            let host = Some(domain_of(&record)).filter(|host| !host.is_empty());
            if tally.created <= options.list.unwrap_or(0) {
                emit(Event::Link { link: portable(&link, host, link.imported_clicks) })?;
            }
            Ok(())
        }
        Err(cause) => {
            tally.rejected += 1;
            rejects.add(&record, &cause)
        }
    })?;
    rejects.tell(emit).map(|()| tally)
}
