//! What edges are fed from, and what is known of them.

use async_trait::async_trait;
use carom_engines::postgres::{Db, in_one_view};
use carom_engines::{Progress, Result};
use carom_model::feed::{Changes, ChangesQuery, KnownEdge, Log, Position, SiteChange};
use carom_wire::{EntryKind, Message, Sequence, Site};
use tokio::sync::watch;

use super::{PostgresStore, counters, installation, log};
use crate::sql::{damaged, rows};
use crate::traits::{ChangeLog, Edges, Installation, Put, Removal, SiteItems};

#[async_trait]
impl ChangeLog for PostgresStore {
    async fn installation(&self) -> Result<Installation> {
        self.one(rows::INSTALLATION, &[], rows::installation).await?.ok_or_else(damaged)
    }

    async fn log(&self) -> Result<Log> {
        self.database.quick(async |db: Db| log::state(&db).await).await
    }

    async fn changes(&self, query: ChangesQuery) -> Result<Changes> {
        self.database.quick(|db| log::changes(db, &query)).await
    }

    fn hints(&self) -> watch::Receiver<()> {
        self.hints.subscribe()
    }

    async fn trim(&self, through: Sequence) -> Result<Progress> {
        self.write(|db| log::trim(db, through)).await
    }

    async fn leave_epoch(&self, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
        self.write(|db| installation::leave_epoch(db, epoch, rewound_at_ms)).await
    }
}

#[async_trait]
impl SiteItems for PostgresStore {
    async fn site(&self) -> Result<Site> {
        self.database.quick(site).await
    }

    async fn change_site(&self, change: SiteChange) -> Result<Position> {
        self.write(|db| change_site(db, &change)).await
    }

    async fn next_domain_id(&self) -> Result<u32> {
        self.write(async |db: Db| counters::add(&db, counters::DOMAINS, 1).await).await.map(|id| id as u32)
    }

    async fn acme_account(&self, name: String) -> Result<Option<String>> {
        self.one("SELECT credentials FROM acme_accounts WHERE directory = $1", &[&name], |row| row.string(0)).await
    }

    async fn save_acme_account(&self, name: String, credentials: String) -> Result<()> {
        let sql = "INSERT INTO acme_accounts VALUES ($1, $2) ON CONFLICT (directory) DO UPDATE SET credentials = $2";
        self.run_unlocked(sql, &[&name, &credentials]).await.map(drop)
    }
}

async fn site(db: Db) -> Result<Site> {
    let read =
        async { tokio::try_join!(log::state(&db), db.all::<Vec<u8>>("SELECT value FROM site ORDER BY position", &[])) };
    let (log, items) = in_one_view(&db, read).await?;
    rows::site(&items, log)
}

async fn change_site(db: Db, SiteChange { name, item }: &SiteChange) -> Result<Position> {
    if let Some(item) = item {
        let position = counters::add(&db, counters::POSITION, 1).await?;
        let sql = "INSERT INTO site VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        db.run(sql, &[name, &item.encode_to_vec(), &position]).await?;
    } else {
        db.run("DELETE FROM site WHERE name = $1", &[name]).await?;
    }
    let head = log::append_entries(&db, EntryKind::Site, vec![Vec::new()], vec![Vec::new()]).await?;
    db.run("UPDATE installation SET site = head WHERE id = 1", &[]).await.map(|_| head)
}

#[async_trait]
impl Edges for PostgresStore {
    async fn edges(&self) -> Result<Vec<KnownEdge>> {
        let mut edges = self.all(rows::EDGES, &[], rows::edge).await?;
        // The database's order would follow its locale.
        edges.sort_by(|a, b| a.report.name.cmp(&b.report.name));
        Ok(edges)
    }

    async fn register_edge(&self, edge: KnownEdge) -> Result<()> {
        let sql = "INSERT INTO edges VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (name) DO UPDATE
            SET instance = $2, report = $3, epoch = $4, seen_at_ms = $5, current_at_ms = $6";
        write_edge(self, sql, &edge).await.map(drop)
    }

    async fn update_edge(&self, edge: KnownEdge) -> Result<Put> {
        let sql = "UPDATE edges SET report = $3, epoch = $4, seen_at_ms = $5, current_at_ms = $6 WHERE name = $1 AND instance = $2";
        write_edge(self, sql, &edge).await
    }

    async fn remove_edge(&self, name: String) -> Result<Removal> {
        Ok(Removal::removed_if(self.run("DELETE FROM edges WHERE name = $1", &[&name]).await? > 0))
    }
}

/// The parameters of `sql` are the columns of `edges`, in their order.
async fn write_edge(store: &PostgresStore, sql: &str, edge: &KnownEdge) -> Result<Put> {
    let KnownEdge { report, epoch, seen_at_ms, current_at_ms } = edge;
    let (instance, encoded, epoch) = (report.instance.cast_signed(), report.encode_to_vec(), epoch.cast_signed());
    let changed =
        store.run_unlocked(sql, &[&report.name, &instance, &encoded, &epoch, seen_at_ms, current_at_ms]).await?;
    Ok(Put::stored_if(changed == 1))
}
