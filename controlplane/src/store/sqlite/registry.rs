//! The rows of API keys and of known edges.

use carom_wire::{EdgeReport, Message};
use jiff::Timestamp;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::unsigned;
use crate::keys::{ApiKey, Role};
use crate::secrets::TokenHash;
use crate::store::{KnownEdge, Result};

pub fn add_key(db: &Connection, key: &ApiKey, hash: &TokenHash) -> Result<()> {
    let values = params![key.id, hash, key.owner, key.role.name(), key.created_at.as_second()];
    db.execute("INSERT INTO api_keys (id, hash, owner, role, created_at) VALUES (?, ?, ?, ?, ?)", values)?;
    Ok(())
}

pub fn key(db: &Connection, hash: &TokenHash) -> Result<Option<ApiKey>> {
    let mut statement = db.prepare_cached("SELECT id, owner, role, created_at FROM api_keys WHERE hash = ?")?;
    Ok(statement.query_row([hash], key_from_row).optional()?)
}

pub fn keys(db: &Connection) -> Result<Vec<ApiKey>> {
    let mut statement = db.prepare("SELECT id, owner, role, created_at FROM api_keys ORDER BY rowid")?;
    Ok(statement.query_map([], key_from_row)?.collect::<rusqlite::Result<_>>()?)
}

fn key_from_row(row: &Row<'_>) -> rusqlite::Result<ApiKey> {
    let role = row.get_ref(2)?.as_str()?;
    Ok(ApiKey {
        id: row.get(0)?,
        owner: row.get(1)?,
        role: Role::named(role).ok_or(FromSqlError::InvalidType)?,
        created_at: Timestamp::from_second(row.get(3)?).map_err(|_| FromSqlError::InvalidType)?,
    })
}

pub fn save_edge(db: &Connection, edge: &KnownEdge) -> Result<()> {
    let KnownEdge { report, epoch, seen_at_ms, current_at_ms } = edge;
    db.prepare_cached("REPLACE INTO edges (name, report, epoch, seen_at_ms, current_at_ms) VALUES (?, ?, ?, ?, ?)")?
        .execute(params![report.name, report.encode_to_vec(), epoch.cast_signed(), seen_at_ms, current_at_ms])?;
    Ok(())
}

pub fn instance(db: &Connection, name: &str) -> Result<Option<u64>> {
    let report: Option<Vec<u8>> =
        db.prepare_cached("SELECT report FROM edges WHERE name = ?")?.query_row([name], |row| row.get(0)).optional()?;
    Ok(report.and_then(|report| Some(EdgeReport::decode(&report[..]).ok()?.instance)))
}

pub fn edges(db: &Connection) -> Result<Vec<KnownEdge>> {
    let mut statement =
        db.prepare_cached("SELECT report, epoch, seen_at_ms, current_at_ms FROM edges ORDER BY name")?;
    let edges = statement.query_map([], |row| {
        let report = EdgeReport::decode(row.get_ref(0)?.as_blob()?).map_err(|_| FromSqlError::InvalidType)?;
        Ok(KnownEdge { report, epoch: unsigned(row, 1)?, seen_at_ms: row.get(2)?, current_at_ms: row.get(3)? })
    })?;
    Ok(edges.collect::<rusqlite::Result<_>>()?)
}
