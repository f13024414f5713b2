//! Where counted clicks wait, so that a link's rows are not rewritten for every delivery.
//!
//! To *fold* a shard is to move its entries into the aggregates and the totals.

use carom_engines::Result;
use carom_engines::postgres::{Column, Db};
use carom_engines::random::random_id;
use carom_model::limits::{INBOX_AGE, INBOX_SHARD_BYTES};

use super::{aggregates, kept_from};
use crate::rollup::entries::{self, Entries};
use crate::rollup::scope::{LINK_SHARDS, shards_of};
use crate::rollup::{Extents, Resolution, Scope};

/// A shard is folded at this size, so that all shards together hold less than the embedded inbox may.
const SHARD_BYTES: i64 = INBOX_SHARD_BYTES / 4;

/// Stores the entries, and folds a shard that is over its limit.
pub async fn append(db: &Db, entries: &Entries, now_ms: i64) -> Result<()> {
    let (shards, id) = (entries.shards().collect::<Vec<_>>(), random_id().cast_signed());
    let numbers = || Column::numbers(&shards, |shard| shard.0.into());
    let rows = [
        numbers(),
        Column::numbers(&shards, |_| id),
        Column::bytes(&shards, |shard| shard.1.clone()),
        Column::bytes(&shards, |shard| shard.2.clone()),
    ];
    let sizes = [
        numbers(),
        Column::numbers(&shards, |shard| (shard.1.len() + shard.2.len()) as i64),
        Column::numbers(&shards, |_| now_ms),
    ];
    let grow = "ON CONFLICT (shard) DO UPDATE SET size_bytes = stats_shards.size_bytes + excluded.size_bytes";
    tokio::try_join!(db.insert("stats_inbox", &rows, ""), db.insert("stats_shards", &sizes, grow))?;
    let fullest = "SELECT shard FROM stats_shards WHERE size_bytes > $1 ORDER BY size_bytes DESC LIMIT 8";
    for shard in db.all::<i64>(fullest, &[&SHARD_BYTES]).await? {
        fold(db, shard as u8).await?;
    }
    Ok(())
}

/// Returns the heads and aggregates of the shards that hold `scopes`. Without `with_aggregates`, the aggregates are empty.
pub async fn read(db: &Db, scopes: &[Scope], with_aggregates: bool) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let shards: Vec<i64> = shards_of(scopes).into_iter().map(i64::from).collect();
    let column = if with_aggregates { "cells" } else { "''::BYTEA" };
    let sql = format!("SELECT heads, {column} FROM stats_inbox WHERE shard = ANY($1::INT8[])");
    db.rows(&sql, &[&shards]).await?.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

/// Returns the shards that hold anything.
pub async fn shards(db: Db) -> Result<Vec<i64>> {
    db.all("SELECT shard FROM stats_shards", &[]).await
}

/// Returns a shard that has waited for too long.
pub async fn overdue(db: Db, now_ms: i64) -> Result<Option<i64>> {
    let sql = "SELECT shard FROM stats_shards WHERE abs($1::INT8 - since_ms) >= $2 ORDER BY since_ms LIMIT 1";
    db.one(sql, &[&now_ms, &(INBOX_AGE.as_millis() as i64)]).await
}

/// Moves a shard's entries into the aggregates and the totals.
pub async fn fold(db: &Db, shard: u8) -> Result<()> {
    if db.run("DELETE FROM stats_shards WHERE shard = $1", &[&i64::from(shard)]).await? == 0 {
        return Ok(());
    }
    let rows = db.rows("DELETE FROM stats_inbox WHERE shard = $1 RETURNING heads, cells", &[&i64::from(shard)]).await?;
    let rows: Vec<_> = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_>>()?;
    let entries = entries::sorted(&rows)?;
    let extents = Extents::rolled_up(kept_from(db).await?);
    for resolution in Resolution::ALL {
        let mut sums = Vec::new();
        for alike in entries::buckets(&entries, resolution, &extents[resolution]) {
            let bucket = aggregates::bucket(resolution, resolution.floor(alike[0].minute));
            sums.push((alike[0].scope, bucket, entries::sum(alike, resolution)?));
        }
        aggregates::add(db, sums).await?;
    }
    if LINK_SHARDS.contains(&shard) {
        let totals: Vec<_> = entries::totals(&entries).collect();
        aggregates::add_totals(db, &totals).await?;
    }
    Ok(())
}
