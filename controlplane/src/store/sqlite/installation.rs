//! The rows that there is one of: the installation's secrets and epoch, and each region's ledger of ids.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::{SCHEMA, log, registry, unsigned};
use crate::codes::{Ledger, REGIONS};
use crate::database::open_reader;
use crate::secrets::{random_id, random_u64};
use crate::store::{Installation, Result};

pub fn initialise(db: &Connection) -> Result<()> {
    let code_key = [random_u64().to_le_bytes(), random_u64().to_le_bytes()].concat();
    let is_new = db.execute(
        "INSERT OR IGNORE INTO installation (only, origin, code_key, epoch) VALUES (1, ?, ?, ?)",
        params![random_id().cast_signed(), code_key, random_id().cast_signed()],
    )? == 1;
    let ledger = Ledger::new(Timestamp::now().as_millisecond());
    (0..REGIONS).filter(|_| is_new).try_for_each(|region| save_ledger(db, region, ledger))
}

pub fn read(db: &Connection) -> Result<Installation> {
    let read = |row: &rusqlite::Row<'_>| Ok(Installation { origin: unsigned(row, 0)?, code_key: row.get(1)? });
    Ok(db.prepare_cached("SELECT origin, code_key FROM installation")?.query_row([], read)?)
}

pub fn leave_epoch(db: &Connection, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
    let sql = "UPDATE installation SET epoch = ? WHERE epoch = ?";
    let has_left = db.execute(sql, [random_id().cast_signed(), epoch.cast_signed()])? == 1;
    let Some(now_ms) = rewound_at_ms.filter(|_| has_left) else { return Ok(()) };
    (0..REGIONS).try_for_each(|region| save_ledger(db, region, ledger(db, region)?.after_restore(now_ms)))
}

pub fn ledger(db: &Connection, region: u8) -> Result<Ledger> {
    Ok(db.query_row("SELECT next, allowance, at_ms FROM id_ledgers WHERE region = ?", [region], |row| {
        Ok(Ledger { next: unsigned(row, 0)?, allowance: unsigned(row, 1)?, at_ms: row.get(2)? })
    })?)
}

pub fn save_ledger(db: &Connection, region: u8, ledger: Ledger) -> Result<()> {
    let values = params![region, ledger.next.cast_signed(), ledger.allowance.cast_signed(), ledger.at_ms];
    db.execute("REPLACE INTO id_ledgers (region, next, allowance, at_ms) VALUES (?, ?, ?, ?)", values)?;
    Ok(())
}

/// Makes the copy of a store at `path` fit to serve: a new epoch, and no id that may have been issued since.
///
/// If the store that it replaces can still be read, its edges stay known and its ids stay used.
pub fn prepare_restored(path: &Path, replaced: &Path, now_ms: i64) -> Result<()> {
    let mut connection = SCHEMA.open(path)?;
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
    if let Some(edges) = replaced.and_then(|old| registry::edges(&old).ok()) {
        db.execute("DELETE FROM edges", [])?;
        edges.iter().try_for_each(|edge| registry::save_edge(&db, edge))?;
    }
    Ok(db.commit()?)
}
