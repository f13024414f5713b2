//! Where counted clicks wait, so that a link's rows are rewritten twice a minute rather than for every delivery.
//!
//! Appending is cheap and makes the clicks durable. Reports also read the inbox, so they miss nothing. To *fold* a
//! shard is to move its entries into the aggregates and the totals.

use carom_engines::{Progress, Result};
use carom_model::limits::{INBOX_AGE, INBOX_BYTES, INBOX_SHARD_BYTES};
use rusqlite::{Connection, OptionalExtension};

use super::table::{self, AggregateWriter};
use crate::rollup::entries::{self, Entries, Entry, parse};
use crate::rollup::scope::{LINK_SHARDS, shards_of};
use crate::rollup::{Resolution, Scope, damaged};

/// Stores the entries, and folds the fullest shards while the inbox is over its limits.
pub fn append(db: &Connection, entries: &Entries, now_ms: i64) -> Result<()> {
    for (shard, heads, aggregates) in entries.shards() {
        db.prepare_cached("INSERT INTO inbox (shard, heads, cells) VALUES (?, ?, ?)")?
            .execute((shard, heads, aggregates))?;
        let sql = "INSERT INTO inbox_shards VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET size_bytes = size_bytes + ?2";
        db.prepare_cached(sql)?.execute((shard, (heads.len() + aggregates.len()) as i64, now_ms))?;
    }
    let sql = "SELECT shard FROM (SELECT shard, max(size_bytes) AS fullest, sum(size_bytes) AS total FROM inbox_shards)
            WHERE fullest > ? OR total > ?";
    while let Some(shard) =
        db.prepare_cached(sql)?.query_row([INBOX_SHARD_BYTES, INBOX_BYTES], |row| row.get(0)).optional()?
    {
        fold(db, shard)?;
    }
    Ok(())
}

/// Visits the entries of the shards that hold `scopes`. Reading them without their aggregates is several times quicker.
pub fn read(
    db: &Connection,
    scopes: &[Scope],
    with_aggregates: bool,
    mut visit: impl FnMut(Entry<'_>) -> Result<()>,
) -> Result<()> {
    let mut statement = db.prepare_cached("SELECT heads, iif(?, cells, NULL) FROM inbox WHERE shard = ?")?;
    for shard in shards_of(scopes) {
        let mut rows = statement.query((with_aggregates, shard))?;
        while let Some(row) = rows.next()? {
            let heads = row.get_ref(0)?.as_blob().map_err(|_| damaged())?;
            parse(heads, row.get_ref(1)?.as_blob().ok()).try_for_each(|entry| visit(entry?))?;
        }
    }
    Ok(())
}

/// Folds one shard that has waited for too long, if there is one.
pub fn fold_oldest(db: &Connection, now_ms: i64) -> Result<Progress> {
    let mut statement =
        db.prepare_cached("SELECT shard FROM inbox_shards WHERE abs(? - since_ms) >= ? ORDER BY since_ms")?;
    let shard = statement.query_row([now_ms, INBOX_AGE.as_millis() as i64], |row| row.get(0)).optional()?;
    shard.map_or(Ok(Progress::Done), |shard| fold(db, shard).map(|()| Progress::More))
}

/// Moves a shard's entries into the aggregates and the totals.
pub fn fold(db: &Connection, shard: u8) -> Result<()> {
    if db.prepare_cached("DELETE FROM inbox_shards WHERE shard = ?")?.execute([shard])? == 0 {
        return Ok(());
    }
    let mut statement = db.prepare_cached("SELECT heads, cells FROM inbox WHERE shard = ?")?;
    let rows: Vec<(Vec<u8>, Vec<u8>)> =
        statement.query_map([shard], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<rusqlite::Result<_>>()?;
    db.prepare_cached("DELETE FROM inbox WHERE shard = ?")?.execute([shard])?;
    let entries = entries::sorted(&rows)?;
    let (extents, mut writer) = (table::extents(db)?, AggregateWriter::new(db)?);
    // A click goes into its minute, and if it is late, into the quarter and day that were rolled up without it.
    for resolution in Resolution::ALL {
        for alike in entries::buckets(&entries, resolution, &extents[resolution]) {
            let key = table::key(resolution, resolution.floor(alike[0].minute), alike[0].scope);
            match alike {
                [only] if resolution != Resolution::Day => writer.add_encoded(&key, only.clicks, only.aggregate)?,
                _ => writer.add(&key, entries::sum(alike, resolution)?)?,
            }
        }
    }
    if LINK_SHARDS.contains(&shard) { add_to_totals(db, &entries) } else { Ok(()) }
}

fn add_to_totals(db: &Connection, entries: &[Entry<'_>]) -> Result<()> {
    let mut add = db.prepare_cached(
        "INSERT INTO totals (scope, clicks, heat, heat_day) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET
         clicks = clicks + ?2,
         heat = (heat >> max(0, ?4 - heat_day)) + (?3 >> max(0, heat_day - ?4)),
         heat_day = max(heat_day, ?4)",
    )?;
    for total in entries::totals(entries) {
        add.execute((total.scope, total.clicks, total.heat, total.day))?;
    }
    Ok(())
}
