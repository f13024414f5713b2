//! The rows of the change log, from which the edges are fed.

use std::collections::HashMap;

use carom_engines::random::random_id;
use carom_engines::{Progress, Result};
use carom_model::feed::{Changes, ChangesQuery, Log, Position};
use carom_model::link::Link;
use carom_wire::{Entry, EntryKind, Sequence};
use rusqlite::Connection;

use super::codes::Codes;
use super::statements::{Cell, Statements, number};
use crate::sql::rows;

pub fn state(db: &Connection) -> Result<Log> {
    db.only(rows::LOG, (), rows::log)
}

/// Returns the new head.
pub fn append(db: &Connection, links: &[&Link]) -> Result<Position> {
    append_entries(db, EntryKind::Link, links.iter().map(|link| (link.key().into_bytes(), link.record())))
}

/// Takes the key and the value of each entry, and returns the new head.
pub fn append_entries(
    db: &Connection,
    kind: EntryKind,
    entries: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>,
) -> Result<Position> {
    let before = state(db)?.head;
    let row = |(sequence, (key, value))| {
        [number(sequence), number(kind as i64), number(0), Cell::Blob(key), Cell::Blob(value), number(0)]
    };
    let mut added: Vec<_> = (before.sequence.0.cast_signed() + 1..).zip(entries).map(row).collect();
    let head = Position { sequence: Sequence(before.sequence.0 + added.len() as u64), stamp: random_id(), ..before };
    let Some([.., stamp]) = added.last_mut() else { return Ok(before) };
    *stamp = number(head.stamp.cast_signed());
    db.insert("changes (sequence, kind, skippable, key, value, stamp)", &added)?;
    db.run("UPDATE installation SET head = ?", [head.sequence.0.cast_signed()])?;
    Ok(head)
}

pub fn changes(db: &Connection, query: &ChangesQuery) -> Result<Changes> {
    let (log, mut stamps) = (state(db)?, HashMap::new());
    for sequence in query.stamped_sequences(log) {
        let stamp =
            db.one("SELECT stamp FROM changes WHERE sequence = ?", [sequence.0.cast_signed()], |row| row.unsigned(0))?;
        stamps.extend(stamp.map(|stamp| (sequence, stamp)));
    }
    let entries = if log.continues(query.after) { entries(db, query)? } else { Vec::new() };
    let found = Codes::of(db)?.by_keys(&query.lookups)?;
    let fills = found.iter().map(|link| link.as_ref().map(Link::fill).unwrap_or_default()).collect();
    Ok(Changes { log, entries, stamps, fills })
}

fn entries(db: &Connection, query: &ChangesQuery) -> Result<Vec<Entry>> {
    let mut statement = db.prepare_cached(&format!("{} WHERE sequence > ? ORDER BY sequence", rows::ENTRIES))?;
    let (mut found, mut entries, mut size_bytes) = (statement.query([query.after.0.cast_signed()])?, Vec::new(), 0);
    while query.has_room(entries.len(), size_bytes)
        && let Some(row) = found.next()?
    {
        let entry = rows::entry(row)?;
        size_bytes += entry.key.len() + entry.value.len();
        entries.push(entry);
    }
    Ok(entries)
}

pub fn trim(db: &Connection, through: Sequence) -> Result<Progress> {
    let log = state(db)?;
    let Some(trimmed) = log.next_trim(through) else { return Ok(Progress::Done) };
    let last = [trimmed.0.cast_signed()];
    db.run("DELETE FROM changes WHERE sequence < ?", last)?;
    // The last one keeps its row, for the sake of its stamp.
    db.run("UPDATE changes SET kind = 0, key = x'', value = x'' WHERE sequence = ?", last)?;
    db.run("UPDATE installation SET trimmed = ?", last)?;
    Ok(Progress::more_if(Log { trimmed, ..log }.next_trim(through).is_some()))
}
