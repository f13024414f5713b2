//! The rows that every store has from its start: the installation's secrets and epoch, and each region's ledger of ids.

use std::path::Path;

use carom_engines::Result;
use carom_engines::random::random_id;
use carom_engines::sqlite::open_reader;
use carom_model::codes::{Ledger, REGIONS};
use jiff::Timestamp;
use rusqlite::Connection;

use super::statements::Statements;
use super::{SQLITE_SCHEMA, feed, log};
use crate::sql::{new_installation, rows};
use crate::traits::Installation;

pub fn initialise(db: &Connection, now: Timestamp) -> Result<()> {
    let Installation { origin, code_key } = new_installation();
    let sql = "INSERT OR IGNORE INTO installation (only, origin, code_key, epoch) VALUES (1, ?, ?, ?)";
    if db.run(sql, (origin.cast_signed(), code_key, random_id().cast_signed()))? == 1 {
        (0..REGIONS).try_for_each(|region| save_ledger(db, region, Ledger::new(now.as_millisecond())))?;
    }
    Ok(())
}

pub fn read(db: &Connection) -> Result<Installation> {
    db.only(rows::INSTALLATION, (), rows::installation)
}

pub fn leave_epoch(db: &Connection, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
    let has_left =
        db.run("UPDATE installation SET epoch = ? WHERE epoch = ?", [random_id(), epoch].map(u64::cast_signed))? == 1;
    let Some(now_ms) = rewound_at_ms.filter(|_| has_left) else { return Ok(()) };
    (0..REGIONS).try_for_each(|region| save_ledger(db, region, ledger(db, region)?.after_restore(now_ms)))
}

pub fn ledger(db: &Connection, region: u8) -> Result<Ledger> {
    db.only(&format!("{} WHERE region = ?", rows::LEDGERS), [region], rows::ledger)
}

pub fn save_ledger(db: &Connection, region: u8, ledger: Ledger) -> Result<()> {
    let values = (region, ledger.next.cast_signed(), ledger.allowance.cast_signed(), ledger.at_ms);
    db.run("REPLACE INTO id_ledgers (region, next, allowance, at_ms) VALUES (?, ?, ?, ?)", values).map(drop)
}

/// Makes the copy of a store at `path` fit to serve: it gets a new epoch, and skips every id that may have been issued since.
///
/// If the store that it replaces can still be read, its edges stay known and its ids stay used.
pub fn prepare_restored(path: &Path, replaced: &Path, now_ms: i64) -> Result<()> {
    let mut connection = SQLITE_SCHEMA.open(path)?;
    let db = connection.transaction()?;
    let origin = read(&db)?.origin;
    let replaced = open_reader(replaced).ok().filter(|old| read(old).is_ok_and(|old| old.origin == origin));
    leave_epoch(&db, log::state(&db)?.head.epoch, Some(now_ms))?;
    for region in 0..REGIONS {
        let mut restored = ledger(&db, region)?;
        let used = replaced.as_ref().and_then(|old| ledger(old, region).ok());
        restored.next = restored.next.max(used.map_or(0, |used| used.next));
        save_ledger(&db, region, restored)?;
    }
    if let Some(edges) = replaced.and_then(|old| old.all(rows::EDGES, (), rows::edge).ok()) {
        db.run("DELETE FROM edges", ())?;
        edges.iter().try_for_each(|edge| feed::save_edge(&db, edge))?;
    }
    Ok(db.commit()?)
}
