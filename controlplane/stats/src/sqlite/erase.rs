//! Deletes an owner's aggregates. Visitors cannot be subtracted, so the sums over all owners are then made anew.

use carom_engines::Result;
use hashbrown::HashMap;
use rusqlite::Connection;

use super::roll;
use super::table::{self, AggregateWriter, key};
use crate::question::OwnerId;
use crate::rollup::scope::{GROUP_SHARDS, LINK_SHARDS, name_in};
use crate::rollup::{Aggregate, Resolution, Scope};

/// How far an erasure has got. Finer resolutions come first, so that nothing is rolled up into what has been erased.
#[derive(Clone, Copy)]
pub struct Cursor {
    resolution: Resolution,
    minute: i64,
}

impl Cursor {
    pub const START: Self = Self { resolution: Resolution::Minute, minute: 0 };
}

/// The buckets and rows that one transaction gets through.
const STEP: usize = 2000;

/// Erases some buckets. Returns where to go on, or `None` if it is done.
pub fn step(db: &Connection, owner: OwnerId, Cursor { resolution, mut minute }: Cursor) -> Result<Option<Cursor>> {
    // In a bucket that is half rolled up, the sum over all owners and its parts do not agree.
    let extents = table::extents(db)?;
    if let Some(rolling) = Resolution::ALL.into_iter().find(|&rolling| !extents[rolling].rolled_scope.is_empty()) {
        roll::step(db, rolling, &extents[rolling])?;
        return Ok(Some(Cursor { resolution, minute }));
    }
    let mut work = 0;
    while work < STEP {
        let Some(bucket) = table::next_bucket(db, resolution, minute)? else {
            return Ok(resolution.coarser().map(|resolution| Cursor { resolution, minute: 0 }));
        };
        work += 1 + erase_bucket(db, owner, resolution, bucket)?;
        minute = bucket + resolution.minutes();
    }
    Ok(Some(Cursor { resolution, minute }))
}

pub fn totals(db: &Connection, owner: OwnerId, shard: u8) -> Result<()> {
    let scopes = Scope::all_of(owner, shard);
    db.prepare_cached("DELETE FROM totals WHERE scope >= ? AND scope < ?")?
        .execute([&scopes.start.0[..], &scopes.end.0[..]])?;
    Ok(())
}

/// Overwrites the pages that have been freed. Having SQLite do that for every deletion would double what the inbox writes.
pub fn free_pages(db: &Connection) -> Result<()> {
    let mut fillers = Vec::new();
    while db.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 0 {
        db.execute("INSERT INTO large_cells (cell) VALUES (zeroblob(1 << 20))", [])?;
        fillers.push(db.last_insert_rowid());
    }
    fillers.into_iter().try_for_each(|id| db.execute("DELETE FROM large_cells WHERE id = ?", [id]).map(drop))?;
    Ok(())
}

/// Returns the number of rows that it went through.
fn erase_bucket(db: &Connection, owner: OwnerId, resolution: Resolution, minute: i64) -> Result<usize> {
    let at = |scope: &[u8]| key(resolution, minute, scope);
    let keys_of = |owner, shard| {
        let scopes = Scope::all_of(owner, shard);
        at(&scopes.start.0)..at(&scopes.end.0)
    };
    let mut rows = 0;
    for shard in GROUP_SHARDS {
        let mut sums: HashMap<Vec<u8>, Aggregate> = HashMap::new();
        table::scan(db, keys_of(owner, shard), |row| {
            sums.insert(name_in(row.scope).to_vec(), Aggregate::default());
            Ok(())
        })?;
        if sums.is_empty() {
            continue;
        }
        rows += table::delete(db, keys_of(owner, shard))?;
        table::scan(db, keys_of(OwnerId::EVERYONE, shard).end..at(&[shard + 1]), |row| {
            rows += 1;
            sums.get_mut(name_in(row.scope)).map_or(Ok(()), |sum| row.open(|encoded| sum.merge(encoded).map(drop)))
        })?;
        for (name, sum) in sums {
            let key = at(&Scope::new(shard, OwnerId::EVERYONE, &name).0);
            table::delete(db, key.clone()..key.iter().copied().chain([0]).collect())?;
            if sum.clicks + sum.bots > 0 {
                AggregateWriter::new(db)?.add(&key, sum)?;
            }
        }
    }
    // Each click on a link is also in one of its owner's groups, so a bucket without those has none of the links.
    for shard in LINK_SHARDS.filter(move |_| rows > 0) {
        rows += table::delete(db, keys_of(owner, shard))?;
    }
    Ok(rows)
}
