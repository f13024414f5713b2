//! Reads and writes the tables `stats_cells`, which has a row for each aggregate, and `stats_totals`.

use std::collections::HashMap;
use std::ops::Range;

use carom_engines::postgres::{Column, Db};
use carom_engines::{Progress, Result};

use crate::question::OwnerId;
use crate::rollup::entries::Total;
use crate::rollup::scope::{GROUP_SHARDS, LINK_SHARDS, name_in};
use crate::rollup::{Aggregate, AggregateRow, KeptFrom, Resolution, Scope};

/// The rows that one statement writes or deletes.
const STEP_ROWS: i64 = 2000;

/// Follows the scope in a key. No longer scope continues with this byte, so the keys of one scope sort together.
const END_OF_SCOPE: u8 = u8::MAX;

/// Packs a resolution and a first minute into one number.
pub fn bucket(resolution: Resolution, minute: i64) -> i64 {
    (resolution as i64) << 32 | minute.min(u32::MAX.into())
}

pub fn key(scope: &[u8], bucket: i64) -> Vec<u8> {
    [scope, &[END_OF_SCOPE], &bucket.to_be_bytes()[3..]].concat()
}

fn scope_in(key: &[u8]) -> &[u8] {
    &key[..key.len().saturating_sub(6)]
}

/// Returns a scope's rows within a range. Without `with_aggregates`, their aggregates are empty.
pub async fn read(
    db: &Db,
    scope: &[u8],
    resolution: Resolution,
    minutes: Range<i64>,
    with_aggregates: bool,
) -> Result<Vec<AggregateRow>> {
    let [start, end] = [minutes.start, minutes.end].map(|minute| key(scope, bucket(resolution, minute)));
    let column = if with_aggregates { "cell" } else { "''::BYTEA" };
    let sql = format!("SELECT bucket, clicks, {column} FROM stats_cells WHERE key >= $1 AND key < $2");
    let read = |row: &tokio_postgres::Row| {
        let (minute, clicks) =
            (row.try_get::<_, i64>(0)? & i64::from(u32::MAX), row.try_get::<_, i64>(1)?.cast_unsigned());
        Ok(AggregateRow { scope: scope.to_vec(), resolution, minute, clicks, aggregate: row.try_get(2)? })
    };
    db.rows(&sql, &[&start, &end]).await?.iter().map(read).collect()
}

/// Adds aggregates, each with its scope and bucket, to their rows.
pub async fn add(db: &Db, aggregates: Vec<(&[u8], i64, Aggregate)>) -> Result<()> {
    let mut aggregates = aggregates.into_iter();
    while aggregates.len() > 0 {
        let part: Vec<_> = aggregates.by_ref().take(STEP_ROWS as usize).collect();
        let keys: Vec<_> = part.iter().map(|(scope, bucket, _)| key(scope, *bucket)).collect();
        let rows = db.rows("SELECT key, cell FROM stats_cells WHERE key = ANY($1::BYTEA[])", &[&keys]).await?;
        let stored: HashMap<&[u8], &[u8]> =
            rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_>>()?;
        let mut sums = Vec::new();
        for (key, (_, bucket, mut aggregate)) in keys.into_iter().zip(part) {
            stored.get(&key[..]).map(|stored| aggregate.merge(stored)).transpose()?;
            let mut encoded = Vec::new();
            aggregate.trim();
            aggregate.encode(&mut encoded);
            sums.push((key, bucket, aggregate.clicks, encoded));
        }
        write(db, &sums).await?;
    }
    Ok(())
}

pub async fn import(db: Db, aggregates: &[AggregateRow]) -> Result<()> {
    let row = |one: &AggregateRow| {
        let bucket = bucket(one.resolution, one.minute);
        (key(&one.scope, bucket), bucket, one.clicks, one.aggregate.clone())
    };
    write(&db, &aggregates.iter().map(row).collect::<Vec<_>>()).await
}

async fn write(db: &Db, rows: &[(Vec<u8>, i64, u64, Vec<u8>)]) -> Result<()> {
    let columns = [
        Column::bytes(rows, |row| row.0.clone()),
        Column::numbers(rows, |row| row.1),
        Column::numbers(rows, |row| row.2.cast_signed()),
        Column::bytes(rows, |row| row.3.clone()),
    ];
    db.insert("stats_cells", &columns, "ON CONFLICT (key) DO UPDATE SET clicks = excluded.clicks, cell = excluded.cell")
        .await
}

pub async fn totals(db: &Db, scopes: Vec<&[u8]>) -> Result<HashMap<Vec<u8>, Total>> {
    let sql = "SELECT scope, clicks, heat, heat_day FROM stats_totals WHERE scope = ANY($1::BYTEA[])";
    let read = |row: &tokio_postgres::Row| {
        let total =
            Total { scope: row.try_get(0)?, clicks: row.try_get(1)?, heat: row.try_get(2)?, day: row.try_get(3)? };
        Ok((total.scope.clone(), total))
    };
    db.rows(sql, &[&scopes]).await?.iter().map(read).collect()
}

pub async fn add_totals(db: &Db, more: &[Total]) -> Result<()> {
    let mut sums = totals(db, more.iter().map(|total| &total.scope[..]).collect()).await?;
    for total in more {
        let sum = sums.entry(total.scope.clone()).or_default();
        let day = sum.day.max(total.day);
        let heat = [&*sum, total].map(|part| part.heat >> (day - part.day).min(63)).iter().sum();
        *sum = Total { scope: total.scope.clone(), clicks: sum.clicks + total.clicks, heat, day };
    }
    let rows: Vec<_> = sums.into_values().collect();
    let columns = [
        Column::bytes(&rows, |total| total.scope.clone()),
        Column::numbers(&rows, |total| total.clicks),
        Column::numbers(&rows, |total| total.heat),
        Column::numbers(&rows, |total| total.day),
    ];
    let rest = "ON CONFLICT (scope) DO UPDATE SET clicks = excluded.clicks, heat = excluded.heat, heat_day = excluded.heat_day";
    db.insert("stats_totals", &columns, rest).await
}

/// Returns some of the keys that are past their retention.
pub async fn expired(db: &Db, kept_from: KeptFrom) -> Result<Vec<Vec<u8>>> {
    let mut keys = Vec::new();
    for (resolution, minute) in Resolution::ALL.into_iter().zip(kept_from).filter(|kept| kept.1 > 0) {
        let sql = "SELECT key FROM stats_cells WHERE bucket >= $1 AND bucket < $2 LIMIT $3";
        keys.extend(db.all::<Vec<u8>>(sql, &[&bucket(resolution, 0), &bucket(resolution, minute), &STEP_ROWS]).await?);
    }
    Ok(keys)
}

pub async fn delete(db: &Db, keys: &[Vec<u8>]) -> Result<()> {
    db.run("DELETE FROM stats_cells WHERE key = ANY($1::BYTEA[])", &[&keys]).await.map(drop)
}

/// Deletes some of an owner's rows in a shard.
///
/// Visitors cannot be subtracted, so the sums over all owners are then made anew.
pub async fn erase(db: &Db, owner: OwnerId, shard: u8) -> Result<Progress> {
    let scopes = Scope::all_of(owner, shard);
    let (start, end, is_of_groups) = (&scopes.start.0[..], &scopes.end.0[..], GROUP_SHARDS.contains(&shard));
    let sql = "SELECT key, bucket FROM stats_cells WHERE key >= $1 AND key < $2 LIMIT $3";
    let rows = db.rows(sql, &[&start, &end, &if is_of_groups { STEP_ROWS / 100 } else { STEP_ROWS }]).await?;
    let keys: Vec<Vec<u8>> = rows.iter().map(|row| Ok(row.try_get(0)?)).collect::<Result<_>>()?;
    if keys.is_empty() {
        if LINK_SHARDS.contains(&shard) {
            db.run("DELETE FROM stats_totals WHERE scope >= $1 AND scope < $2", &[&start, &end]).await?;
        }
        return Ok(Progress::Done);
    }
    delete(db, &keys).await?;
    for (gone, row) in keys.iter().zip(rows).filter(|_| is_of_groups) {
        let (name, bucket, mut sum) = (name_in(scope_in(gone)), row.try_get::<_, i64>(1)?, Aggregate::default());
        let owners = Scope::all_of(OwnerId::EVERYONE, shard).end;
        let sql = "SELECT key FROM stats_cells WHERE bucket = $1 AND key > $2 AND key < $3";
        let mut parts: Vec<Vec<u8>> = db.all(sql, &[&bucket, &&owners.0[..], &&[shard + 1][..]]).await?;
        parts.retain(|key| name_in(scope_in(key)) == name);
        for keys in parts.chunks(STEP_ROWS as usize) {
            let sql = "SELECT cell FROM stats_cells WHERE key = ANY($1::BYTEA[])";
            for aggregate in db.all::<Vec<u8>>(sql, &[&keys]).await? {
                sum.merge(&aggregate)?;
            }
        }
        let everyone = Scope::new(shard, OwnerId::EVERYONE, name);
        delete(db, &[key(&everyone.0, bucket)]).await?;
        if sum.clicks + sum.bots > 0 {
            add(db, vec![(&everyone.0, bucket, sum)]).await?;
        }
    }
    Ok(Progress::More)
}
