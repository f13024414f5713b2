//! Makes a snapshot of a file's links, without a server.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use carom_link::{DomainId, Key, TargetRules, is_old_address, varint};
use carom_model::link::{Link, Source};
use carom_snapshot::{Builder, Lineage, Summary};
use carom_wire::{Domain, Message, Site};
use jiff::Timestamp;

use super::parallel::{self, Item};
use super::survey::Survey;
use crate::blocklist::Blocklist;
use crate::convert::{Converter, RowError};
use crate::events::{Emit, ImportError, ImportEvent, ImportTally};
use crate::options::ImportOptions;
use crate::read;
use crate::row::{Field, Row};

/// The first pass over a file keeps its rejects in memory, since the survey may yet show that they are none. With more
/// than this many, it leaves the links to a second pass.
const HELD_REJECTS: usize = 100;

/// Writes the file's links to a snapshot at `output`. Nothing is written if there are rows and none is good.
///
/// What a row means can depend on the rest of the file. For most files it does not, so the pass that surveys the file also
/// converts its rows, and they are only read again if the survey has found something that changes them.
pub fn build_snapshot(
    file: &File,
    options: &ImportOptions,
    targets: TargetRules,
    blocklist: &Blocklist,
    output: &Path,
    now: Timestamp,
    emit: &mut Emit<'_>,
) -> Result<(Summary, ImportTally), ImportError> {
    let assumed = Converter::new(options, targets.clone(), now)?;
    // The ids of new domains are known only after the survey.
    let mut first_pass = (!options.create_domains).then(|| Output::new(output)).transpose()?;
    let wants_rows = AtomicBool::new(first_pass.is_some());
    let (survey, converter) = parallel::map_rows(
        |emit, each| {
            let if_wanted = |row, _| if wants_rows.load(Ordering::Relaxed) { each(row) } else { Ok(()) };
            Survey::take(file, options, targets, now, emit, if_wanted)
        },
        |batch| Converted::of(batch, &assumed, blocklist, |_| DomainId::DEFAULT),
        |item| match item {
            Item::Event(event) => Ok(emit(event)?),
            Item::Rows(converted) => {
                if first_pass.take_if(|links| links.rejects.len() > HELD_REJECTS).is_some() {
                    wants_rows.store(false, Ordering::Relaxed);
                }
                first_pass.as_mut().map_or(Ok(()), |links| links.add(converted))
            }
        },
    )?;
    let hosts = survey.settle_hosts(&[], options, emit)?;
    let new_domains: Vec<_> =
        (1..).zip(&hosts.new).map(|(id, host)| Domain { id, host: host.clone(), ..Domain::default() }).collect();
    let domain_of = |row: &Row| {
        let host = hosts.domain_of(row);
        new_domains.iter().find(|domain| domain.host == host).map_or(DomainId::DEFAULT, |domain| DomainId(domain.id))
    };

    let mut links = match first_pass.filter(|_| converter.reads_like(&assumed)) {
        Some(links) => links,
        None => {
            let mut links = Output::new(output)?;
            parallel::map_rows(
                |_, each| read::rows(file, options, each),
                |batch| Converted::of(batch, &converter, blocklist, domain_of),
                |item| {
                    let Item::Rows(converted) = item else { return Ok(()) };
                    links.add(converted)?;
                    emit(ImportEvent::Progress { done: links.tally.rows(), total: Some(survey.rows) })?;
                    Ok(links.rejects.drain(..).try_for_each(&mut *emit)?)
                },
            )?;
            links
        }
    };
    if options.site.is_some() {
        links.old_sites.extend(0..=new_domains.len() as u32);
    }
    let (summary, tally) = links.finish(new_domains, emit)?;
    Ok((summary, ImportTally { format: survey.format.into(), ..tally }))
}

/// What has become of a batch of rows.
#[derive(Default)]
struct Converted {
    /// The line, the key and the record of each link. Key and record follow their lengths.
    entries: Vec<u8>,
    rejects: Vec<ImportEvent>,
    /// The ids of the domains that need `old_addresses`.
    old_sites: BTreeSet<u32>,
}

impl Converted {
    fn of(batch: &[Row], converter: &Converter, blocklist: &Blocklist, domain_of: impl Fn(&Row) -> DomainId) -> Self {
        let mut converted = Self::default();
        for row in batch {
            match converter.link(row, domain_of(row)).and_then(|link| check(link, blocklist)) {
                Ok(link) => {
                    if is_old_address(link.code.as_str()) || link.code.as_str().ends_with('/') {
                        converted.old_sites.insert(link.domain.0);
                    }
                    varint::write(&mut converted.entries, row.line);
                    varint::write_bytes(&mut converted.entries, link.key().as_key().as_bytes());
                    varint::write_bytes(&mut converted.entries, &link.record());
                }
                Err(cause) => converted.rejects.push(ImportEvent::reject(row, cause)),
            }
        }
        converted
    }
}

/// Returns the link if it may go into a snapshot.
fn check(link: Link, blocklist: &Blocklist) -> Result<Link, RowError> {
    if link.source == Source::List {
        Err(RowError::invalid("code", "is missing, and only a server can make one"))
    } else if link.urls().any(|url| blocklist.lists(url)) {
        Err(RowError::invalid("url", "is on the blocklist"))
    } else {
        Ok(link)
    }
}

/// The snapshot that is being built.
struct Output<'a> {
    path: &'a Path,
    builder: Builder,
    tally: ImportTally,
    /// The rejects that have not been emitted yet.
    rejects: Vec<ImportEvent>,
    old_sites: BTreeSet<u32>,
}

impl<'a> Output<'a> {
    fn new(path: &'a Path) -> Result<Self, ImportError> {
        let builder = Builder::new(path).map_err(|error| unwritable(path, error))?;
        Ok(Self { path, builder, tally: ImportTally::default(), rejects: Vec::new(), old_sites: BTreeSet::new() })
    }

    fn add(&mut self, Converted { entries, rejects, old_sites }: Converted) -> Result<(), ImportError> {
        self.old_sites.extend(old_sites);
        let mut rest = &entries[..];
        while let Some(line) = varint::read(&mut rest) {
            let mut next = || varint::read_bytes(&mut rest).unwrap_or_default();
            self.builder.add(Key::from_bytes(next()), next(), line).map_err(|error| unwritable(self.path, error))?;
            self.tally.created += 1;
        }
        self.tally.rejected += rejects.len() as u64;
        self.rejects.extend(rejects);
        Ok(())
    }

    fn finish(self, mut domains: Vec<Domain>, emit: &mut Emit<'_>) -> Result<(Summary, ImportTally), ImportError> {
        let Self { path, mut builder, mut tally, rejects, old_sites } = self;
        domains.extend(old_sites.contains(&DomainId::DEFAULT.0).then(Domain::default));
        domains.iter_mut().for_each(|domain| domain.old_addresses = old_sites.contains(&domain.id));
        rejects.into_iter().try_for_each(&mut *emit)?;
        if tally.rejected > 0 && tally.created == 0 {
            let cause = format!("no row could be used, so {} was not written", path.display());
            return Err(ImportError::Unreadable(cause));
        }
        builder.domains = Site { domains, ..Site::default() }.encode_to_vec();
        // One more than there are cores, since each thread waits for the disk at times.
        builder.threads = parallel::threads() + 1;
        let summary = builder.finish(Lineage::default(), true, |duplicate| {
            let code = duplicate.key.parts().map_or("", |(_, code, _)| code);
            let cause = format!("code: '{code}' is on an earlier line, too, which stays");
            let _ = emit(ImportEvent::reject(&Row::new(duplicate.label).with(Field::Code, code), cause));
            (tally.created, tally.rejected) = (tally.created - 1, tally.rejected + 1);
        });
        Ok((summary.map_err(|error| unwritable(path, error))?, tally))
    }
}

fn unwritable(path: &Path, error: carom_snapshot::Error) -> ImportError {
    ImportError::Failed(format!("cannot write {}: {error}", path.display()))
}
