//! The index by which an owner's plain link to a target is found.
//!
//! Its keys are random, so each would dirty a page of its own. New ones therefore wait in the table `waiting`, in the
//! writer's memory, and a sweep goes round the keys and moves neighbours to disk together. The one row of `sweep` says
//! how far that has got. What was waiting at a crash is read from `links` again.
//!
//! For the same reason, an entry whose link is no longer plain is only *retired* at first. A look-up checks the link anyway.

use carom_engines::Result;
use carom_model::link::Link;
use rusqlite::Connection;

use super::links;
use super::statements::Statements;
use crate::sql::rows;

/// The entries that one write moves to disk. After a start there may be many more, which several writes share out.
const SWEPT_HASHES: i64 = 20_000;

/// Takes in the links that this connection has yet to see: those of its last write, of another process, or from before a start.
pub fn catch_up(db: &Connection) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO waiting SELECT reuse_hash, id FROM links
        WHERE id > max((SELECT seen FROM sweep), (SELECT reuse_through FROM installation)) AND reuse_hash IS NOT NULL";
    let added = db.run(sql, ())? as i64;
    db.run("UPDATE sweep SET seen = coalesce((SELECT max(id) FROM links), 0), size = size + ?", [added]).map(drop)
}

/// Moves entries to disk if more than `capacity` are waiting. It follows a [`catch_up`] in the same transaction.
pub fn sweep(db: &Connection, capacity: i64) -> Result<()> {
    let (size, from) = db.only("SELECT size, hash FROM sweep", (), |row| Ok((row.number(0)?, row.number(1)?)))?;
    if size <= capacity {
        return Ok(());
    }
    let sql = "SELECT hash FROM waiting WHERE hash >= ? ORDER BY hash LIMIT 1 OFFSET ?";
    let last = db.one(sql, [from, (size - capacity).min(SWEPT_HASHES) - 1], |row| row.number(0))?;
    let range = [from, last.unwrap_or(i64::MAX)];
    db.run("INSERT OR IGNORE INTO link_reuse SELECT hash, link_id FROM waiting WHERE hash BETWEEN ? AND ?", range)?;
    let moved = db.run("DELETE FROM waiting WHERE hash BETWEEN ? AND ?", range)? as i64;
    db.run("UPDATE sweep SET size = size - ?, hash = ?", [moved, last.unwrap_or(i64::MIN)])?;
    if last.is_none() {
        // All that were waiting as this lap began are on disk now.
        db.run("UPDATE installation SET reuse_through = max(reuse_through, (SELECT seen_at_lap FROM sweep))", ())?;
        db.run("UPDATE sweep SET seen_at_lap = seen", ())?;
    }
    Ok(())
}

pub fn change(db: &Connection, before: &Link, after: &Link) -> Result<()> {
    let (old, new, id) = (before.reuse_hash(), after.reuse_hash(), after.id.0);
    if let Some(hash) = old.filter(|_| old != new) {
        if db.run("DELETE FROM waiting WHERE hash = ? AND link_id = ?", [hash, id])? > 0 {
            db.run("UPDATE sweep SET size = size - 1", ())?;
        }
        db.run("INSERT INTO retired_hashes VALUES (?, ?)", [hash, id])?;
    }
    if let Some(hash) = new.filter(|_| old != new) {
        db.run("INSERT OR IGNORE INTO link_reuse VALUES (?, ?)", [hash, id])?;
    }
    Ok(())
}

/// Deletes the retired entries, if there are more than `kept`. A link may have become plain again meanwhile.
pub fn drop_retired(db: &Connection, kept: i64) -> Result<()> {
    if db.only("SELECT coalesce(max(rowid), 0) FROM retired_hashes", (), |row| row.number(0))? <= kept {
        return Ok(());
    }
    let sql = "DELETE FROM link_reuse WHERE (hash, link_id) IN
        (SELECT hash, link_id FROM retired_hashes CROSS JOIN links ON id = link_id WHERE reuse_hash IS NOT hash)";
    db.run(sql, ()).and_then(|_| db.run("DELETE FROM retired_hashes", ())).map(drop)
}

/// Returns the oldest link that has the same domain, owner, target and hash as `link`.
pub fn oldest(db: &Connection, link: &Link) -> Result<Option<Link>> {
    let oldest_in = |table: &str| {
        let sql = format!(
            "SELECT id FROM {table} CROSS JOIN links ON id = link_id
            WHERE hash = ?1 AND reuse_hash = ?1 AND owner = ?2 AND url = ?3 AND domain = ?4 ORDER BY link_id"
        );
        db.one(&sql, (link.reuse_hash(), &link.owner, &link.url, link.domain.0), rows::link_id)
    };
    let oldest = oldest_in("link_reuse")?.into_iter().chain(oldest_in("waiting")?).min();
    oldest.map_or(Ok(None), |id| links::by_id(db, id))
}
