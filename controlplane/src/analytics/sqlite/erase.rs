//! Deletes an owner's cells, and sums the cells of all owners again without them, since visitors cannot be subtracted.

use hashbrown::HashMap;
use rusqlite::Connection;

use super::table::{self, Adder, key};
use super::{marks, roll};
use crate::analytics::OwnerId;
use crate::analytics::rollup::scope::{GROUP_SHARDS, LINK_SHARDS, name_in};
use crate::analytics::rollup::{Cell, Resolution, Scope};
use crate::error::Result;

/// A resolution and a minute. Finer ones come first, so that nothing is rolled up behind the eraser.
pub type Place = (Resolution, i64);

pub const START: Place = (Resolution::Minute, 0);

/// The buckets and rows that one transaction gets through.
const STEP: usize = 2000;

/// Gives the place to go on from, unless it is done.
pub fn step(db: &Connection, owner: OwnerId, (resolution, mut minute): Place) -> Result<Option<Place>> {
    // In a bucket that is half rolled up, the sum over all owners and its parts do not agree.
    let marks = marks::read(db)?;
    if let Some(rolling) = Resolution::ALL.into_iter().find(|&rolling| !marks[rolling].rolled_scope.is_empty()) {
        roll::step(db, rolling, &marks[rolling])?;
        return Ok(Some((resolution, minute)));
    }
    let mut work = 0;
    while work < STEP {
        let Some(bucket) = table::next_bucket(db, resolution, minute)? else {
            return Ok(resolution.coarser().map(|coarser| (coarser, 0)));
        };
        work += 1 + erase_bucket(db, owner, (resolution, bucket))?;
        minute = bucket + resolution.minutes();
    }
    Ok(Some((resolution, minute)))
}

pub fn totals(db: &Connection, owner: OwnerId, shard: u8) -> Result<()> {
    let scopes = Scope::all_of(owner, shard);
    db.prepare_cached("DELETE FROM totals WHERE scope >= ? AND scope < ?")?
        .execute([&scopes.start.0[..], &scopes.end.0[..]])?;
    Ok(())
}

/// Overwrites the pages that have been freed. Doing that each time would double what the inbox writes.
pub fn free_pages(db: &Connection) -> Result<()> {
    let mut fillers = Vec::new();
    while db.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 0 {
        db.execute("INSERT INTO large_cells (cell) VALUES (zeroblob(1 << 20))", [])?;
        fillers.push(db.last_insert_rowid());
    }
    fillers.into_iter().try_for_each(|id| db.execute("DELETE FROM large_cells WHERE id = ?", [id]).map(drop))?;
    Ok(())
}

/// Gives the number of rows that it went through.
fn erase_bucket(db: &Connection, owner: OwnerId, (resolution, minute): Place) -> Result<usize> {
    let at = |scope: &[u8]| key(resolution, minute, scope);
    let keys_of = |owner, shard| {
        let scopes = Scope::all_of(owner, shard);
        at(&scopes.start.0)..at(&scopes.end.0)
    };
    let mut rows = 0;
    for shard in GROUP_SHARDS {
        let mut sums: HashMap<Vec<u8>, Cell> = HashMap::new();
        table::scan(db, keys_of(owner, shard), |row| {
            sums.insert(name_in(row.scope).to_vec(), Cell::default());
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
                Adder::new(db)?.add(&key, sum)?;
            }
        }
    }
    // Each click on a link is also in a group of its owner's.
    for shard in LINK_SHARDS.filter(move |_| rows > 0) {
        rows += table::delete(db, keys_of(owner, shard))?;
    }
    Ok(rows)
}
