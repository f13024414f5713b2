//! The rows of the change log, from which the edges are fed.

use std::borrow::Borrow;
use std::collections::HashMap;

use carom_engines::postgres::{Column, Db, in_one_view};
use carom_engines::random::random_id;
use carom_engines::{Progress, Result};
use carom_model::feed::{Changes, ChangesQuery, Log, Position};
use carom_model::link::Link;
use carom_wire::{Entry, EntryKind, Sequence};
use futures_util::future::try_join_all;

use super::links;
use super::statements::{only, select};
use crate::sql::rows;

/// Entries that are read at a time, until a reply is full.
const READ_STEP: u64 = 1000;

pub async fn state(db: &Db) -> Result<Log> {
    only(db, &format!("{} WHERE id = 1", rows::LOG), &[], rows::log).await
}

/// Returns the new head.
pub async fn append(db: &Db, links: &[impl Borrow<Link>]) -> Result<Position> {
    let (keys, values) = links.iter().map(Borrow::borrow).map(|link| (link.key().into_bytes(), link.record())).unzip();
    append_entries(db, EntryKind::Link, keys, values).await
}

pub async fn append_entries(db: &Db, kind: EntryKind, keys: Vec<Vec<u8>>, values: Vec<Vec<u8>>) -> Result<Position> {
    if keys.is_empty() {
        return Ok(state(db).await?.head);
    }
    let (sql, count) =
        ("UPDATE installation SET head = head + $1 WHERE id = 1 RETURNING epoch, head", keys.len() as i64);
    let (epoch, head) = only(db, sql, &[&count], |row| Ok((row.unsigned(0)?, row.number(1)?))).await?;
    let (sequences, stamp): (Vec<_>, _) = ((head - count + 1..=head).collect(), random_id());
    let columns = [
        Column::numbers(&sequences, |_| kind as i64),
        Column::numbers(&sequences, |&sequence| if sequence == head { stamp.cast_signed() } else { 0 }),
        Column::Numbers(sequences),
        Column::Bytes(keys),
        Column::Bytes(values),
    ];
    db.insert("changes (kind, stamp, sequence, key, value)", &columns, "").await?;
    Ok(Position { epoch, sequence: Sequence(head.cast_unsigned()), stamp })
}

pub async fn changes(db: Db, query: &ChangesQuery) -> Result<Changes> {
    let read = async {
        let (log, found) = tokio::try_join!(state(&db), links::by_keys(&db, &query.lookups))?;
        let (entries, stamps) = tokio::try_join!(entries(&db, log, query), stamps(&db, query.stamped_sequences(log)))?;
        let fills = found.iter().map(|link| link.as_ref().map(Link::fill).unwrap_or_default()).collect();
        Ok(Changes { log, entries, stamps, fills })
    };
    // Entries up to a head never change, so only look-ups need one view.
    if query.lookups.is_empty() { read.await } else { in_one_view(&db, read).await }
}

async fn stamps(db: &Db, sequences: Vec<Sequence>) -> Result<HashMap<Sequence, u64>> {
    let read = |sequence: Sequence| async move {
        let stamp = db.one::<i64>("SELECT stamp FROM changes WHERE sequence = $1", &[&sequence.0.cast_signed()]).await;
        stamp.map(|stamp| Some((sequence, stamp?.cast_unsigned())))
    };
    Ok(try_join_all(sequences.into_iter().map(read)).await?.into_iter().flatten().collect())
}

async fn entries(db: &Db, log: Log, query: &ChangesQuery) -> Result<Vec<Entry>> {
    let sql = format!("{} WHERE sequence > $1 AND sequence <= $2 AND kind <> 0 ORDER BY sequence", rows::ENTRIES);
    let (mut after, mut entries, mut size_bytes) = (query.after, Vec::new(), 0);
    while log.continues(after) && query.has_room(entries.len(), size_bytes) {
        let through = log.head.sequence.min(Sequence(after.0 + READ_STEP));
        let step = select(db, &sql, &[&after.0.cast_signed(), &through.0.cast_signed()], rows::entry).await?;
        if step.len() as u64 != through.changes_since(after) {
            // They have been trimmed since the head was read.
            break;
        }
        for entry in step {
            if query.has_room(entries.len(), size_bytes) {
                size_bytes += entry.key.len() + entry.value.len();
                entries.push(entry);
            }
        }
        after = through;
    }
    Ok(entries)
}

pub async fn trim(db: Db, through: Sequence) -> Result<Progress> {
    let log = state(&db).await?;
    let Some(trimmed) = log.next_trim(through) else { return Ok(Progress::Done) };
    let (first, last) = (log.trimmed.0.cast_signed(), trimmed.0.cast_signed());
    db.run("DELETE FROM changes WHERE sequence >= $1 AND sequence < $2", &[&first, &last]).await?;
    // The last one keeps its row, for the sake of its stamp.
    db.run("UPDATE changes SET kind = 0, key = '', value = '' WHERE sequence = $1", &[&last]).await?;
    db.run("UPDATE installation SET trimmed = $1 WHERE id = 1", &[&last]).await?;
    Ok(Progress::more_if(Log { trimmed, ..log }.next_trim(through).is_some()))
}
