//! What edges are fed from, and what is known of them.

use async_trait::async_trait;
use carom_engines::{Progress, Result};
use carom_model::feed::{Changes, ChangesQuery, KnownEdge, Log, Position, SiteChange};
use carom_wire::{EntryKind, Message, Sequence, Site};
use rusqlite::Connection;
use tokio::sync::watch;

use super::statements::Statements;
use super::{SqliteStore, installation, log};
use crate::sql::rows;
use crate::traits::{ChangeLog, Edges, Installation, Put, Removal, SiteItems};

#[async_trait]
impl ChangeLog for SqliteStore {
    async fn installation(&self) -> Result<Installation> {
        self.database.quick.read(installation::read).await
    }

    async fn log(&self) -> Result<Log> {
        self.database.quick.read(log::state).await
    }

    async fn changes(&self, query: ChangesQuery) -> Result<Changes> {
        self.database.quick.read(move |db| log::changes(db, &query)).await
    }

    fn hints(&self) -> watch::Receiver<()> {
        self.database.commits()
    }

    async fn trim(&self, through: Sequence) -> Result<Progress> {
        let progress = self.database.write(move |db| log::trim(db, through)).await?;
        if progress == Progress::Done {
            // What has been dropped may be the last copy of an erased target.
            self.database.empty_log().await?;
        }
        Ok(progress)
    }

    async fn leave_epoch(&self, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
        self.database.write(move |db| installation::leave_epoch(db, epoch, rewound_at_ms)).await
    }
}

#[async_trait]
impl SiteItems for SqliteStore {
    async fn site(&self) -> Result<Site> {
        let read = |db: &Connection| {
            let items = db.all("SELECT value FROM site ORDER BY rowid", (), |row| Ok(row.bytes(0)?.to_vec()))?;
            rows::site(&items, log::state(db)?)
        };
        self.database.quick.read(read).await
    }

    async fn change_site(&self, change: SiteChange) -> Result<Position> {
        let write = move |db: &Connection| {
            let save = "INSERT INTO site (name, value) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2";
            match &change.item {
                Some(item) => db.run(save, (&change.name, item.encode_to_vec()))?,
                None => db.run("DELETE FROM site WHERE name = ?", [&change.name])?,
            };
            let head = log::append_entries(db, EntryKind::Site, [(Vec::new(), Vec::new())])?;
            db.run("UPDATE installation SET site = head", ()).map(|_| head)
        };
        self.database.write(write).await
    }

    async fn next_domain_id(&self) -> Result<u32> {
        let sql = "UPDATE installation SET last_domain = last_domain + 1 RETURNING last_domain";
        self.database.write(move |db| db.only(sql, (), |row| Ok(row.number(0)? as u32))).await
    }

    async fn acme_account(&self, name: String) -> Result<Option<String>> {
        self.one("SELECT credentials FROM acme_accounts WHERE directory = ?", [name], |row| row.string(0)).await
    }

    async fn save_acme_account(&self, name: String, credentials: String) -> Result<()> {
        self.run("REPLACE INTO acme_accounts (directory, credentials) VALUES (?, ?)", [name, credentials])
            .await
            .map(drop)
    }
}

#[async_trait]
impl Edges for SqliteStore {
    async fn edges(&self) -> Result<Vec<KnownEdge>> {
        self.all(format!("{} ORDER BY name", rows::EDGES), (), rows::edge).await
    }

    async fn register_edge(&self, edge: KnownEdge) -> Result<()> {
        self.database.write(move |db| save_edge(db, &edge)).await
    }

    async fn update_edge(&self, edge: KnownEdge) -> Result<Put> {
        let update = move |db: &Connection| match db.one(
            &format!("{} WHERE name = ?", rows::EDGES),
            [&edge.report.name],
            rows::edge,
        )? {
            Some(stored) if stored.report.instance == edge.report.instance => {
                save_edge(db, &edge).map(|()| Put::Stored)
            }
            _ => Ok(Put::Rejected),
        };
        self.database.write(update).await
    }

    async fn remove_edge(&self, name: String) -> Result<Removal> {
        Ok(Removal::removed_if(self.run("DELETE FROM edges WHERE name = ?", [name]).await? > 0))
    }
}

pub fn save_edge(db: &Connection, edge: &KnownEdge) -> Result<()> {
    let KnownEdge { report, epoch, seen_at_ms, current_at_ms } = edge;
    let sql = "REPLACE INTO edges (name, report, epoch, seen_at_ms, current_at_ms) VALUES (?, ?, ?, ?, ?)";
    db.run(sql, (&report.name, report.encode_to_vec(), epoch.cast_signed(), seen_at_ms, current_at_ms)).map(drop)
}
