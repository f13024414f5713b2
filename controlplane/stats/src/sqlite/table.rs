//! Reads and writes the table `cells`, which has a row for each aggregate, and the table `marks`, which says how far each
//! resolution has been rolled up and dropped.

use std::ops::Range;

use carom_engines::Result;
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, OptionalExtension};
use smallvec::SmallVec;

use crate::rollup::{Aggregate, Extent, Extents, Resolution, damaged};

/// With its key, a longer aggregate would not fit the part of a page that SQLite gives one row.
const SMALL_AGGREGATE_BYTES: usize = 3500;

/// An aggregate of this size has too few values to need trimming.
const VERBATIM_BYTES: usize = 500;

pub type RowKey = SmallVec<[u8; 32]>;

pub fn key(resolution: Resolution, minute: i64, scope: &[u8]) -> RowKey {
    let mut key = RowKey::from_slice(&[resolution as u8]);
    key.extend_from_slice(&(minute as u32).to_be_bytes());
    key.extend_from_slice(scope);
    key
}

/// Returns the first minute and the scope of a row's key.
fn split(key: &[u8]) -> Result<(i64, &[u8])> {
    let (&[_, minute @ ..], scope) = key.split_first_chunk::<5>().ok_or_else(damaged)?;
    Ok((u32::from_be_bytes(minute).into(), scope))
}

/// One row, while it is being visited.
pub struct Row<'a> {
    db: &'a Connection,
    pub minute: i64,
    pub scope: &'a [u8],
    pub clicks: u64,
    aggregate: ValueRef<'a>,
}

impl<'a> Row<'a> {
    fn of(db: &'a Connection, row: &'a rusqlite::Row<'_>) -> Result<Self> {
        let (minute, scope) = split(row.get_ref(0)?.as_blob().map_err(|_| damaged())?)?;
        Ok(Self { db, minute, scope, clicks: row.get::<_, i64>(1)?.cast_unsigned(), aggregate: row.get_ref(2)? })
    }

    /// Hands the encoded aggregate to `read`.
    pub fn open<T>(&self, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        open(self.db, self.aggregate, read)
    }
}

fn open<T>(db: &Connection, aggregate: ValueRef<'_>, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    match aggregate {
        ValueRef::Blob(aggregate) => read(aggregate),
        ValueRef::Integer(id) => {
            let mut statement = db.prepare_cached("SELECT cell FROM large_cells WHERE id = ?")?;
            statement.query_row([id], |row| Ok(read(row.get_ref(0)?.as_blob()?)))?
        }
        _ => Err(damaged()),
    }
}

const RANGE: &str = "SELECT key, clicks, cell FROM cells WHERE key >= ? AND key < ? ORDER BY key";

/// Visits the rows whose keys are in `keys`, in order.
pub fn scan(db: &Connection, keys: Range<RowKey>, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
    let mut statement = db.prepare_cached(RANGE)?;
    let mut rows = statement.query([&keys.start[..], &keys.end[..]])?;
    while let Some(row) = rows.next()? {
        visit(Row::of(db, row)?)?;
    }
    Ok(())
}

/// Visits one scope's rows. It takes one search for each bucket in which any scope has clicks.
pub fn walk(
    db: &Connection,
    resolution: Resolution,
    minutes: Range<i64>,
    scope: &[u8],
    mut visit: impl FnMut(Row<'_>) -> Result<()>,
) -> Result<()> {
    let (mut statement, end) = (db.prepare_cached(RANGE)?, key(resolution, minutes.end, &[]));
    let mut minute = minutes.start;
    while let Some(row) = statement.query([&key(resolution, minute, scope)[..], &end[..]])?.next()? {
        let row = Row::of(db, row)?;
        minute = row.minute + if row.scope < scope { 0 } else { resolution.minutes() };
        if row.scope == scope {
            visit(row)?;
        }
    }
    Ok(())
}

/// Returns the minute and scope of the row that follows `skipped` others in `keys`.
pub fn nth(db: &Connection, keys: Range<RowKey>, skipped: i64) -> Result<Option<(i64, Vec<u8>)>> {
    let mut statement =
        db.prepare_cached("SELECT key FROM cells WHERE key >= ? AND key < ? ORDER BY key LIMIT 1 OFFSET ?")?;
    let found: Option<Vec<u8>> =
        statement.query_row((&keys.start[..], &keys.end[..], skipped), |row| row.get(0)).optional()?;
    found.map(|key| split(&key).map(|(minute, scope)| (minute, scope.to_vec()))).transpose()
}

/// Returns the first bucket from `minute` on that has any row.
pub fn next_bucket(db: &Connection, resolution: Resolution, minute: i64) -> Result<Option<i64>> {
    Ok(nth(db, key(resolution, minute, &[])..key(resolution, u32::MAX.into(), &[]), 0)?.map(|row| row.0))
}

pub fn delete(db: &Connection, keys: Range<RowKey>) -> Result<usize> {
    Ok(db.prepare_cached("DELETE FROM cells WHERE key >= ? AND key < ?")?.execute([&keys.start[..], &keys.end[..]])?)
}

/// Adds aggregates to what their rows hold.
pub struct AggregateWriter<'a> {
    db: &'a Connection,
    read: CachedStatement<'a>,
    write: CachedStatement<'a>,
    insert: CachedStatement<'a>,
    encoded: Vec<u8>,
}

impl<'a> AggregateWriter<'a> {
    pub fn new(db: &'a Connection) -> Result<Self> {
        Ok(Self {
            db,
            read: db.prepare_cached("SELECT cell FROM cells WHERE key = ?")?,
            write: db.prepare_cached("INSERT INTO cells (key, clicks, cell) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET clicks = ?2, cell = ?3")?,
            insert: db.prepare_cached("INSERT OR IGNORE INTO cells (key, clicks, cell) VALUES (?, ?, ?)")?,
            encoded: Vec::new(),
        })
    }

    /// A small aggregate whose row is new is stored as it is, which saves decoding it.
    pub fn add_encoded(&mut self, key: &[u8], clicks: u64, encoded: &[u8]) -> Result<()> {
        if encoded.len() <= VERBATIM_BYTES && self.insert.execute((key, clicks.cast_signed(), encoded))? == 1 {
            return Ok(());
        }
        let mut aggregate = Aggregate::default();
        aggregate.merge(encoded)?;
        self.add(key, aggregate)
    }

    pub fn add(&mut self, key: &[u8], mut aggregate: Aggregate) -> Result<()> {
        let mut large_id = None;
        if let Some(row) = self.read.query([key])?.next()? {
            large_id = row.get_ref(0)?.as_i64().ok();
            open(self.db, row.get_ref(0)?, |stored| aggregate.merge(stored))?;
        }
        self.encoded.clear();
        aggregate.trim();
        aggregate.encode(&mut self.encoded);
        let clicks = aggregate.clicks.cast_signed();
        if large_id.is_none() && self.encoded.len() <= SMALL_AGGREGATE_BYTES {
            self.write.execute((key, clicks, &self.encoded))?;
        } else {
            let sql = "INSERT INTO large_cells (id, cell) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET cell = ?2";
            self.db.prepare_cached(sql)?.execute((large_id, &self.encoded))?;
            self.write.execute((key, clicks, large_id.unwrap_or(self.db.last_insert_rowid())))?;
        }
        Ok(())
    }
}

pub fn extents(db: &Connection) -> Result<Extents> {
    let mut statement =
        db.prepare_cached("SELECT kept_from, rolled_minute, rolled_scope FROM marks ORDER BY resolution")?;
    let extents = statement.query_map([], |row| {
        Ok(Extent { kept_from: row.get(0)?, rolled_minute: row.get(1)?, rolled_scope: row.get(2)? })
    })?;
    Ok(Extents(extents.collect::<rusqlite::Result<Vec<_>>>()?.try_into().map_err(|_| damaged())?))
}

pub fn save_extent(db: &Connection, resolution: Resolution, extent: Extent) -> Result<()> {
    db.prepare_cached("UPDATE marks SET kept_from = ?, rolled_minute = ?, rolled_scope = ? WHERE resolution = ?")?
        .execute((extent.kept_from, extent.rolled_minute, &extent.rolled_scope, resolution as u8))?;
    Ok(())
}
