//! Numbers that rise in the order of the commits, which those of a database's sequence do not.

use carom_engines::Result;
use carom_engines::postgres::Db;

use crate::sql::damaged;

pub const LINKS: &str = "links";
pub const DOMAINS: &str = "domains";
pub const MESSAGES: &str = "messages";
pub const COMPLAINTS: &str = "complaints";
/// Keeps keys, webhooks and the site's items in the order in which they were made.
pub const POSITION: &str = "position";
pub const WORD_BLOCKS: &str = "word_blocks";
/// The requests that all peers catch up. It alone is written without the write lock.
pub const CATCH_UPS: &str = "catch_ups";

pub async fn read(db: &Db, name: &str) -> Result<i64> {
    Ok(db.one("SELECT value FROM counters WHERE name = $1", &[&name]).await?.unwrap_or(0))
}

/// Returns its new value.
pub async fn add(db: &Db, name: &str, more: i64) -> Result<i64> {
    let sql = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = counters.value + excluded.value RETURNING value";
    db.one(sql, &[&name, &more]).await?.ok_or_else(damaged)
}
