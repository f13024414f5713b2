//! The rows of API keys, of known edges, and of what edges need beside the links.

use carom_wire::{EdgeReport, EntryKind, Message, Site};
use jiff::Timestamp;
use tokio_postgres::Row;

use super::{counters, damaged, log, unsigned};
use crate::engines::{Db, in_one_view};
use crate::keys::{ApiKey, Role};
use crate::secrets::TokenHash;
use crate::store::{KnownEdge, Position, Result, SiteChange};

pub const KEYS: &str = "SELECT id, owner, role, created_at FROM api_keys";
pub const EDGES: &str = "SELECT report, epoch, seen_at_ms, current_at_ms FROM edges";

pub async fn add_key(db: Db, key: &ApiKey, hash: &TokenHash) -> Result<()> {
    let position = counters::add(&db, counters::POSITION, 1).await?;
    let sql = "INSERT INTO api_keys (id, hash, owner, role, created_at, position) VALUES ($1, $2, $3, $4, $5, $6)";
    db.run(sql, &[&key.id, &&hash[..], &key.owner, &key.role.name(), &key.created_at.as_second(), &position])
        .await
        .map(drop)
}

pub fn key(row: &Row) -> Result<ApiKey> {
    let role: &str = row.try_get(2)?;
    Ok(ApiKey {
        id: row.try_get(0)?,
        owner: row.try_get(1)?,
        role: Role::named(role).ok_or_else(damaged)?,
        created_at: Timestamp::from_second(row.try_get(3)?).map_err(|_| damaged())?,
    })
}

/// Unless it `is_new`, only the instance that has the name is stored. False if it was not.
pub async fn save_edge(db: Db, edge: &KnownEdge, is_new: bool) -> Result<bool> {
    let sql = match is_new {
        true => {
            "INSERT INTO edges VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (name) DO UPDATE
            SET instance = $2, report = $3, epoch = $4, seen_at_ms = $5, current_at_ms = $6"
        }
        false => {
            "UPDATE edges SET report = $3, epoch = $4, seen_at_ms = $5, current_at_ms = $6 WHERE name = $1 AND instance = $2"
        }
    };
    let KnownEdge { report, epoch, seen_at_ms, current_at_ms } = edge;
    let (instance, epoch) = (report.instance.cast_signed(), epoch.cast_signed());
    Ok(db.run(sql, &[&report.name, &instance, &report.encode_to_vec(), &epoch, seen_at_ms, current_at_ms]).await? == 1)
}

pub fn edge(row: &Row) -> Result<KnownEdge> {
    let report = EdgeReport::decode(row.try_get::<_, &[u8]>(0)?).map_err(|_| damaged())?;
    Ok(KnownEdge { report, epoch: unsigned(row, 1)?, seen_at_ms: row.try_get(2)?, current_at_ms: row.try_get(3)? })
}

pub async fn site(db: Db) -> Result<Site> {
    let read =
        async { tokio::try_join!(log::state(&db), db.all::<Vec<u8>>("SELECT value FROM site ORDER BY position", &[])) };
    let (log, items) = in_one_view(&db, read).await?;
    let site = Site::decode(&items.concat()[..]).map_err(|_| damaged())?;
    Ok(Site { sequence: log.site, ..site })
}

pub async fn change_site(db: Db, change: &SiteChange) -> Result<Position> {
    match change.item() {
        (name, Some(item)) => {
            let sql = "INSERT INTO site VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
            let position = counters::add(&db, counters::POSITION, 1).await?;
            db.run(sql, &[&name, &item.encode_to_vec(), &position]).await?
        }
        (name, None) => db.run("DELETE FROM site WHERE name = $1", &[&name]).await?,
    };
    let head = log::append_entries(&db, EntryKind::Site, vec![Vec::new()], vec![Vec::new()]).await?;
    db.run("UPDATE installation SET site = head WHERE id = 1", &[]).await.map(|_| head)
}
