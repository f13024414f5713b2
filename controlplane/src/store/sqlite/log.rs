//! The change log, from which the edges are fed.

use carom_wire::{Entry, EntryKind};
use rusqlite::{Connection, OptionalExtension};

use super::codes::Codes;
use super::rows::{Cell, number};
use super::{rows, unsigned};
use crate::limits::{FEED_ENTRIES, TRIM_STEP};
use crate::links::Link;
use crate::secrets::random_id;
use crate::store::{Changes, ChangesQuery, Log, Position, Result};

pub fn state(db: &Connection) -> Result<Log> {
    let sql = "SELECT epoch, head, trimmed, site, coalesce((SELECT stamp FROM changes WHERE sequence = head), 0) FROM installation";
    Ok(db.prepare_cached(sql)?.query_row([], |row| {
        Ok(Log {
            head: Position { epoch: unsigned(row, 0)?, sequence: unsigned(row, 1)?, stamp: unsigned(row, 4)? },
            trimmed: unsigned(row, 2)?,
            site: unsigned(row, 3)?,
        })
    })?)
}

/// Gives the new head.
pub fn append<'a>(db: &Connection, links: impl IntoIterator<Item = &'a Link>) -> Result<Position> {
    append_entries(db, links.into_iter().map(|link| (EntryKind::Link, link.key().into_bytes(), link.record())))
}

/// Takes each entry's kind, key and value.
pub fn append_entries(
    db: &Connection,
    entries: impl IntoIterator<Item = (EntryKind, Vec<u8>, Vec<u8>)>,
) -> Result<Position> {
    let before = state(db)?.head;
    let row = |(sequence, (kind, key, value)): (u64, (EntryKind, _, _))| {
        [number(sequence.cast_signed()), number(kind as i64), number(0), Cell::Blob(key), Cell::Blob(value), number(0)]
    };
    let mut added: Vec<_> = (before.sequence + 1..).zip(entries).map(row).collect();
    let head = Position { sequence: before.sequence + added.len() as u64, stamp: random_id(), ..before };
    let Some([.., stamp]) = added.last_mut() else { return Ok(before) };
    *stamp = number(head.stamp.cast_signed());
    rows::insert(db, "changes (sequence, kind, skippable, key, value, stamp)", &added)?;
    db.prepare_cached("UPDATE installation SET head = ?")?.execute([head.sequence.cast_signed()])?;
    Ok(head)
}

pub fn changes(db: &Connection, query: &ChangesQuery) -> Result<Changes> {
    let (log, after) = (state(db)?, query.after);
    let mut entries = Vec::new();
    if (log.trimmed..log.head.sequence).contains(&after) {
        let sql = "SELECT sequence, kind, skippable, key, value FROM changes WHERE sequence > ? ORDER BY sequence";
        let mut statement = db.prepare_cached(sql)?;
        let (mut rows, mut size_bytes) = (statement.query([after.cast_signed()])?, 0);
        while entries.len() < FEED_ENTRIES
            && size_bytes < query.budget_bytes
            && let Some(row) = rows.next()?
        {
            let (key, value): (Vec<u8>, Vec<u8>) = (row.get(3)?, row.get(4)?);
            size_bytes += key.len() + value.len();
            let (sequence, kind, skippable) = (unsigned(row, 0)?, row.get(1)?, row.get(2)?);
            entries.push(Entry { sequence, kind, skippable, key: key.into(), value: value.into() });
        }
    }
    let codes = Codes::of(db)?;
    let fills = query.lookups.iter().map(|key| Ok(codes.find_by_key(key)?.map(|link| link.fill()).unwrap_or_default()));
    let mut stamps = std::collections::HashMap::new();
    for sequence in query.stamped_sequences(log) {
        let mut statement = db.prepare_cached("SELECT stamp FROM changes WHERE sequence = ?")?;
        let stamp = statement.query_row([sequence], |row| unsigned(row, 0)).optional()?;
        stamps.extend(stamp.map(|stamp| (sequence.cast_unsigned(), stamp)));
    }
    Ok(Changes { log, entries, stamps, fills: fills.collect::<Result<_>>()? })
}

/// True if more is left to trim.
pub fn trim(db: &Connection, through: u64) -> Result<bool> {
    let log = state(db)?;
    let through = through.min(log.head.sequence);
    let step = through.min(log.trimmed + TRIM_STEP);
    if step > log.trimmed {
        db.execute("DELETE FROM changes WHERE sequence < ?", [step.cast_signed()])?;
        db.execute("UPDATE changes SET kind = 0, key = x'', value = x'' WHERE sequence = ?", [step.cast_signed()])?;
        db.execute("UPDATE installation SET trimmed = ?", [step.cast_signed()])?;
    }
    Ok(step < through)
}
