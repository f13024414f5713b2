//! Makes a snapshot of a file's links, without a server.

use std::fs::File;
use std::path::Path;
use std::thread::Scope;

use carom_link::{DomainId, Key, TargetRules, varint};
use carom_snapshot::{Builder, Lineage, Summary};
use carom_wire::{Domain, Message, Site};

use super::convert::Converter;
use super::crew::{self, Crew};
use super::record::{Field, Record};
use super::survey::Survey;
use super::{Emit, Event, ImportError, ImportOptions, Tally, formats};
use crate::abuse::Blocklist;
use crate::links::{Link, Source};

/// Rows go to the threads that convert them in pieces of this size.
const PIECE_BYTES: usize = 512 << 10;
/// The rejects that the first pass over a file holds back. With more, it leaves the links to a second pass.
const HELD_REJECTS: usize = 100;

/// Nothing is written if there are rows and none is good.
///
/// What a row means can depend on the rest of the file. For most files it does not, so the pass that surveys the file also
/// converts its rows, and they are only read again if the survey has found something that changes them.
pub fn build_snapshot(
    file: &File,
    options: &ImportOptions,
    targets: TargetRules,
    blocklist: &Blocklist,
    output: &Path,
    emit: &mut Emit<'_>,
) -> Result<(Summary, Tally), ImportError> {
    let assumed = Converter::new(options, targets.clone())?;
    let convert = |records| Converted::of(records, &assumed, blocklist, |_| DomainId::DEFAULT);
    let (survey, converter, first) = std::thread::scope(|scope| {
        let mut filling = (!options.create_domains).then(|| Filling::new(scope, &convert, output)).transpose()?;
        let (survey, converter) = Survey::take(file, options, targets, emit, |record, _| {
            filling.take_if(|filling| filling.links.rejects.len() > HELD_REJECTS);
            filling.as_mut().map_or(Ok(()), |filling| filling.add(record))
        })?;
        let first = filling.filter(|_| converter.reads_like(&assumed)).map(Filling::close).transpose()?;
        Ok::<_, ImportError>((survey, converter, first))
    })?;
    let hosts = survey.settle_hosts(&[], options, emit)?;
    let domain_of = |record: &Record| {
        let host = &hosts.domains[record.get(Field::Domain).unwrap_or_default()];
        DomainId((1..).zip(&hosts.new).find(|(_, new)| *new == host).map_or(0, |domain| domain.0))
    };
    let convert = |records| Converted::of(records, &converter, blocklist, domain_of);
    let mut links = match first {
        Some(links) => links,
        None => std::thread::scope(|scope| {
            let mut filling = Filling::new(scope, &convert, output)?;
            let mut told = 0;
            formats::read(file, options, &mut |record| {
                filling.add(record)?;
                let done = filling.links.created + filling.links.rejected;
                if std::mem::replace(&mut told, done) != done {
                    emit(Event::Progress { done, total: Some(survey.rows) })?;
                }
                Ok(filling.links.rejects.drain(..).try_for_each(&mut *emit)?)
            })?;
            filling.close()
        })?,
    };
    links.rejects.drain(..).try_for_each(&mut *emit)?;
    if links.rejected > 0 && links.created == 0 {
        return Err(ImportError::Unreadable(format!("no row could be used, so {} was not written", output.display())));
    }
    let Links { mut builder, created, rejected, .. } = links;
    let mut tally = Tally { format: survey.format.into(), created, rejected, ..Tally::default() };
    let domains = (1..).zip(hosts.new.clone()).map(|(id, host)| Domain { id, host, ..Domain::default() }).collect();
    builder.domains = Site { domains, ..Site::default() }.encode_to_vec();
    // One more, as each waits for the disk at times.
    builder.threads = crew::size() + 1;
    let summary = builder.finish(Lineage::default(), true, |twice| {
        let record = Record::new(twice.label).with(Field::Code, twice.key.parts().map_or("", |(_, code, _)| code));
        let _ = emit(Event::reject(
            &record,
            format!("code: '{}' is on an earlier line, too, which stays", record.get(Field::Code).unwrap_or_default()),
        ));
        (tally.created, tally.rejected) = (tally.created - 1, tally.rejected + 1);
    });
    Ok((summary.map_err(|error| unwritable(output, error))?, tally))
}

fn unwritable(output: &Path, error: carom_snapshot::Error) -> ImportError {
    ImportError::Failed(format!("cannot write {}: {error}", output.display()))
}

/// A piece of the file, with what has become of each row.
struct Converted {
    records: Vec<Record>,
    faults: Vec<Option<String>>,
    /// The key and the record of each row without a fault, behind their lengths.
    entries: Vec<u8>,
}

impl Converted {
    fn of(
        records: Vec<Record>,
        converter: &Converter,
        blocklist: &Blocklist,
        domain_of: impl Fn(&Record) -> DomainId,
    ) -> Self {
        let mut entries = Vec::with_capacity(PIECE_BYTES / 4);
        let mut write = |record: &Record| {
            let link: Link = converter.link(record, domain_of(record))?;
            if link.source == Source::List {
                return Err("code: is missing, and only a server can make one".to_owned());
            } else if link.urls().any(|url| blocklist.lists(url)) {
                return Err("url: is on the blocklist".into());
            }
            varint::write_bytes(&mut entries, link.key().as_key().as_bytes());
            varint::write_bytes(&mut entries, &link.record());
            Ok(())
        };
        let faults = records.iter().map(|record| write(record).err()).collect();
        Self { records, faults, entries }
    }
}

/// The rows that have been converted so far.
struct Links<'a> {
    output: &'a Path,
    builder: Builder,
    created: u64,
    rejected: u64,
    /// Those that have not been told yet.
    rejects: Vec<Event>,
}

impl Links<'_> {
    fn add(&mut self, Converted { records, faults, entries }: Converted) -> Result<(), ImportError> {
        let mut rest = &entries[..];
        let mut next = || varint::read_bytes(&mut rest).unwrap_or_default();
        for (record, fault) in records.iter().zip(faults) {
            if let Some(cause) = fault {
                self.rejects.push(Event::reject(record, cause));
                self.rejected += 1;
            } else {
                let added = self.builder.add(Key::from_bytes(next()), next(), record.line);
                added.map_err(|error| unwritable(self.output, error))?;
                self.created += 1;
            }
        }
        Ok(())
    }
}

/// Takes rows in their order, and has other threads convert them.
struct Filling<'a> {
    crew: Crew<Vec<Record>, Converted>,
    piece: Vec<Record>,
    piece_bytes: usize,
    links: Links<'a>,
}

impl<'a> Filling<'a> {
    fn new<'scope>(
        scope: &'scope Scope<'scope, '_>,
        convert: &'scope (impl Fn(Vec<Record>) -> Converted + Sync),
        output: &'a Path,
    ) -> Result<Self, ImportError> {
        let builder = Builder::new(output).map_err(|error| unwritable(output, error))?;
        let links = Links { output, builder, created: 0, rejected: 0, rejects: Vec::new() };
        Ok(Self { crew: Crew::new(scope, convert), piece: Vec::new(), piece_bytes: 0, links })
    }

    fn add(&mut self, record: Record) -> Result<(), ImportError> {
        self.piece_bytes += record.size_bytes();
        self.piece.push(record);
        if self.piece_bytes < PIECE_BYTES {
            return Ok(());
        }
        let next = Vec::with_capacity(self.piece.len() + 100);
        self.piece_bytes = 0;
        self.crew.give(std::mem::replace(&mut self.piece, next)).map_or(Ok(()), |piece| self.links.add(piece))
    }

    fn close(mut self) -> Result<Links<'a>, ImportError> {
        let oldest = self.crew.give(self.piece);
        oldest
            .into_iter()
            .chain(std::iter::from_fn(|| self.crew.take()))
            .try_for_each(|piece| self.links.add(piece))?;
        Ok(self.links)
    }
}
