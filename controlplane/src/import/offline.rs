//! What needs no server: a dry run, and a snapshot.

use std::fs::File;
use std::path::Path;

use carom_link::{DomainId, Key, TargetRules, varint};
use carom_snapshot::{Builder, Lineage, Summary};
use carom_wire::{Domain, Message, Site};

use super::crew::{self, Crew};
use super::export::portable;
use super::record::{Field, Record};
use super::staging::{Rejects, Staging};
use super::survey::Survey;
use super::{Emit, Event, ImportError, ImportOptions, Tally, formats};
use crate::abuse::Blocklist;
use crate::links::{Link, Source};

/// Rows go to the threads that convert them in pieces of this size.
const PIECE_BYTES: usize = 512 << 10;

struct Converted {
    records: Vec<Record>,
    faults: Vec<Option<String>>,
    /// The key and the record of each row without a fault, behind their lengths.
    entries: Vec<u8>,
}

/// Tells what an import into a server without links or domains would do.
pub fn try_import(
    file: &File,
    options: &ImportOptions,
    targets: TargetRules,
    emit: &mut Emit<'_>,
) -> Result<Tally, ImportError> {
    let (mut staging, mut rejects) = (Staging::new(&std::env::temp_dir(), true), Rejects::new(&std::env::temp_dir()));
    let (survey, converter) =
        Survey::take(file, options, targets, emit, |record, created| staging.add(record, created))?;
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

/// Nothing is written if there are rows and none is good.
pub fn build_snapshot(
    file: &File,
    options: &ImportOptions,
    targets: TargetRules,
    blocklist: &Blocklist,
    output: &Path,
    emit: &mut Emit<'_>,
) -> Result<(Summary, Tally), ImportError> {
    let (survey, converter) = Survey::take(file, options, targets, emit, |_, _| Ok(()))?;
    let hosts = survey.settle_hosts(&[], options, emit)?;
    let unwritable = |error| ImportError::Failed(format!("cannot write {}: {error}", output.display()));
    let (mut builder, mut tally) =
        (Builder::new(output).map_err(unwritable)?, Tally { format: survey.format.into(), ..Tally::default() });
    let link_of = |record: &Record| {
        let host = &hosts.domains[record.get(Field::Domain).unwrap_or_default()];
        let link = converter
            .link(record, DomainId((1..).zip(&hosts.new).find(|(_, new)| *new == host).map_or(0, |domain| domain.0)))?;
        match link.source {
            Source::List => Err("code: is missing, and only a server can make one".to_owned()),
            _ if link.urls().any(|url| blocklist.lists(url)) => Err("url: is on the blocklist".into()),
            _ => Ok(link),
        }
    };
    let convert = |records: Vec<Record>| {
        let mut entries = Vec::new();
        let mut write = |link: Link| {
            varint::write_bytes(&mut entries, link.key().as_key().as_bytes());
            varint::write_bytes(&mut entries, &link.record());
        };
        let faults = records.iter().map(|record| link_of(record).map(&mut write).err()).collect();
        Converted { records, faults, entries }
    };
    let mut add = |Converted { records, faults, entries }| {
        emit(Event::Progress { done: tally.created + tally.rejected, total: Some(survey.rows) })?;
        let mut rest = &entries[..];
        let mut next = || varint::read_bytes(&mut rest).unwrap_or_default();
        records.iter().zip(faults).try_for_each(|(record, fault)| match fault {
            None => builder
                .add(Key::from_bytes(next()), next(), record.line)
                .map(|()| tally.created += 1)
                .map_err(unwritable),
            Some(cause) => Ok(emit(Event::reject(record, cause)).map(|()| tally.rejected += 1)?),
        })
    };
    std::thread::scope(|scope| {
        let (mut crew, mut piece, mut piece_bytes) = (Crew::new(scope, &convert), Vec::new(), 0);
        formats::read(file, options, &mut |record| {
            piece_bytes += record.size_bytes();
            piece.push(record);
            if piece_bytes < PIECE_BYTES {
                return Ok(());
            }
            let next = Vec::with_capacity(piece.len() + 100);
            piece_bytes = 0;
            crew.give(std::mem::replace(&mut piece, next)).map_or(Ok(()), &mut add)
        })?;
        crew.give(piece).into_iter().chain(std::iter::from_fn(|| crew.take())).try_for_each(&mut add)
    })?;
    if tally.rejected > 0 && tally.created == 0 {
        return Err(ImportError::Unreadable(format!("no row could be used, so {} was not written", output.display())));
    }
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
    Ok((summary.map_err(unwritable)?, tally))
}
