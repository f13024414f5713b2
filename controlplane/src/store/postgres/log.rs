//! The change log, from which the edges are fed.

use std::collections::HashMap;

use carom_wire::{Entry, EntryKind, Fill};
use futures_util::future::try_join_all;

use super::{damaged, links, unsigned};
use crate::engines::{Column, Db, in_one_view};
use crate::limits::{FEED_ENTRIES, TRIM_STEP};
use crate::links::Link;
use crate::secrets::random_id;
use crate::store::{Changes, ChangesQuery, Log, Position, Result};

/// Entries that are read at a time, until a reply is full.
const READ_STEP: usize = 1000;

pub async fn state(db: &Db) -> Result<Log> {
    let sql =
        "SELECT epoch, head, trimmed, site, coalesce((SELECT stamp FROM changes ORDER BY sequence DESC LIMIT 1), 0)
        FROM installation WHERE id = 1";
    let row = db.rows(sql, &[]).await?.pop().ok_or_else(damaged)?;
    let head = Position { epoch: unsigned(&row, 0)?, sequence: unsigned(&row, 1)?, stamp: unsigned(&row, 4)? };
    Ok(Log { head, trimmed: unsigned(&row, 2)?, site: unsigned(&row, 3)? })
}

/// Gives the new head.
pub async fn append(db: &Db, links: &[Link]) -> Result<Position> {
    let (keys, values) = links.iter().map(|link| (link.key().into_bytes(), link.record())).unzip();
    append_entries(db, EntryKind::Link, keys, values).await
}

pub async fn append_entries(db: &Db, kind: EntryKind, keys: Vec<Vec<u8>>, values: Vec<Vec<u8>>) -> Result<Position> {
    if keys.is_empty() {
        return Ok(state(db).await?.head);
    }
    let (count, sql) =
        (keys.len() as i64, "UPDATE installation SET head = head + $1 WHERE id = 1 RETURNING epoch, head");
    let row = db.rows(sql, &[&count]).await?.pop().ok_or_else(damaged)?;
    let (head, stamp): (i64, u64) = (row.try_get(1)?, random_id());
    let sequences: Vec<_> = (head - count + 1..=head).collect();
    let columns = [
        Column::numbers(&sequences, |_| kind as i64),
        Column::numbers(&sequences, |&sequence| if sequence == head { stamp.cast_signed() } else { 0 }),
        Column::Numbers(sequences),
        Column::Bytes(keys),
        Column::Bytes(values),
    ];
    db.insert("changes (kind, stamp, sequence, key, value)", &columns, "").await?;
    Ok(Position { epoch: unsigned(&row, 0)?, sequence: head.cast_unsigned(), stamp })
}

pub async fn changes(db: Db, query: &ChangesQuery) -> Result<Changes> {
    let read = async {
        let (log, found) = tokio::try_join!(state(&db), links::by_keys(&db, &query.lookups))?;
        let (entries, stamps) = tokio::try_join!(entries(&db, log, query), stamps(&db, query.stamped_sequences(log)))?;
        let fill = |link: Option<Link>| link.map_or_else(Fill::default, |link| link.fill());
        Ok(Changes { log, entries, stamps, fills: found.into_iter().map(fill).collect() })
    };
    // Entries up to a head never change, so only look-ups need one view.
    if query.lookups.is_empty() { read.await } else { in_one_view(&db, read).await }
}

async fn stamps(db: &Db, sequences: Vec<i64>) -> Result<HashMap<u64, u64>> {
    let sql = "SELECT sequence, stamp FROM changes WHERE sequence = $1";
    let reads = sequences.iter().map(|sequence| async move { db.rows(sql, &[sequence]).await });
    try_join_all(reads).await?.iter().flatten().map(|row| Ok((unsigned(row, 0)?, unsigned(row, 1)?))).collect()
}

async fn entries(db: &Db, log: Log, query: &ChangesQuery) -> Result<Vec<Entry>> {
    let mut after = query.after;
    let (mut entries, mut size_bytes) = (Vec::new(), 0);
    while (log.trimmed..log.head.sequence).contains(&after) {
        let range = [after, log.head.sequence.min(after + READ_STEP as u64)].map(u64::cast_signed);
        let sql = "SELECT sequence, kind, skippable, key, value FROM changes WHERE sequence > $1 AND sequence <= $2 AND kind <> 0 ORDER BY sequence";
        let rows = db.rows(sql, &[&range[0], &range[1]]).await?;
        if rows.len() as i64 != range[1] - range[0] {
            // They have been trimmed since the head was read.
            break;
        }
        for row in rows {
            let (key, value): (Vec<u8>, Vec<u8>) = (row.try_get(3)?, row.try_get(4)?);
            (after, size_bytes) = (after + 1, size_bytes + key.len() + value.len());
            let (kind, skippable) = (unsigned(&row, 1)? as i32, unsigned(&row, 2)? == 1);
            entries.push(Entry { sequence: unsigned(&row, 0)?, kind, skippable, key: key.into(), value: value.into() });
            if entries.len() >= FEED_ENTRIES || size_bytes >= query.budget_bytes {
                return Ok(entries);
            }
        }
    }
    Ok(entries)
}

/// True if more is left to trim.
pub async fn trim(db: &Db, through: u64) -> Result<bool> {
    let log = state(db).await?;
    let through = through.min(log.head.sequence);
    let [from, step] = [log.trimmed, through.min(log.trimmed + TRIM_STEP)].map(u64::cast_signed);
    if step > from {
        db.run("DELETE FROM changes WHERE sequence >= $1 AND sequence < $2", &[&from, &step]).await?;
        db.run("UPDATE changes SET kind = 0, key = '', value = '' WHERE sequence = $1", &[&step]).await?;
        db.run("UPDATE installation SET trimmed = $1 WHERE id = 1", &[&step]).await?;
    }
    Ok(step.cast_unsigned() < through)
}
