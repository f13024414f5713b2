//! What edges are fed from, and what is known of each edge. `log.rs` has the rows of the change log.

use async_trait::async_trait;
use carom_engines::postgres::{Db, NOW_MICROS, in_one_view};
use carom_engines::random::random_id;
use carom_engines::{Progress, Result, values};
use carom_model::feed::{Changes, ChangesQuery, KnownEdge, Log, Position, SiteChange};
use carom_wire::{Entry, EntryKind, Message, Sequence, Site};
use tokio::sync::watch;

use super::coordination::save_ledgers;
use super::writes::leave;
use super::{PostgresStore, counters, log};
use crate::shared::Contents;
use crate::sql::{damaged, rows};
use crate::traits::{ChangeLog, Edges, Installation, Put, Removal, SiteItems};

#[async_trait]
impl ChangeLog for PostgresStore {
    async fn installation(&self) -> Result<Installation> {
        self.one("SELECT origin, code_key FROM store_state WHERE id = 1", &[], rows::installation)
            .await?
            .ok_or_else(damaged)
    }

    async fn log(&self) -> Result<Log> {
        Ok(self.changes(ChangesQuery::default()).await?.log)
    }

    async fn changes(&self, query: ChangesQuery) -> Result<Changes> {
        self.writer.numberer.changes(&query).await
    }

    fn hints(&self) -> watch::Receiver<()> {
        self.writer.numberer.hints.subscribe()
    }

    async fn trim(&self, through: Sequence) -> Result<Progress> {
        self.trim_step(through).await
    }

    async fn leave_epoch(&self, epoch: u64, head_below: Sequence, rewound_at_ms: Option<i64>) -> Result<Put> {
        let ledgers = self.all(&format!("{} ORDER BY region", rows::LEDGERS), &[], rows::ledger).await?;
        let skipped: Vec<_> = ledgers.iter().filter_map(|ledger| Some(ledger.after_restore(rewound_at_ms?))).collect();
        let sql = "UPDATE store_state SET epoch = $2 WHERE id = 1 AND epoch = $1 AND head < $3";
        let values =
            values![epoch.cast_signed(), random_id().cast_signed(), head_below.0.try_into().unwrap_or(i64::MAX)];
        self.commit(|transaction| save_ledgers(transaction.run(sql, values).expect(1), &skipped)).await
    }
}

#[async_trait]
impl SiteItems for PostgresStore {
    async fn site(&self) -> Result<Site> {
        self.database.quick(site).await
    }

    async fn change_site(&self, SiteChange { name, item }: SiteChange) -> Result<Position> {
        let save = format!(
            "INSERT INTO site SELECT $1, $2, {NOW_MICROS} WHERE {{gate}} ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        );
        let entries = vec![Entry { kind: EntryKind::Site as i32, ..Entry::default() }];
        let (contents, numberer) = (Contents { entries, ..Contents::default() }, &self.writer.numberer);
        loop {
            let unnumbered = numberer.prepare(&contents).await?;
            let outcome = self.commit(|transaction| {
                match &item {
                    Some(item) => transaction.run(&save, values![name.clone(), item.encode_to_vec()]),
                    None => transaction.run("DELETE FROM site WHERE name = $1", values![name.clone()]),
                };
                leave(transaction, unnumbered.as_ref())
            });
            // Only a slot that is taken rejects it, and the next try has another.
            if outcome.await? == Put::Stored {
                return Ok(numberer.number_all().await.map_err(|error| error.of_unsure_commit())?.head);
            }
        }
    }

    async fn next_domain_id(&self) -> Result<u32> {
        self.count_on(counters::DOMAINS).await.map(|id| id as u32)
    }

    async fn acme_account(&self, name: String) -> Result<Option<String>> {
        self.one("SELECT credentials FROM acme_accounts WHERE directory = $1", &[&name], |row| row.string(0)).await
    }

    async fn save_acme_account(&self, name: String, credentials: String) -> Result<()> {
        let sql = "INSERT INTO acme_accounts SELECT $1, $2 WHERE {gate} ON CONFLICT (directory) DO UPDATE SET credentials = $2";
        self.run(sql, values![name, credentials]).await
    }
}

/// The items may have a change that is still unnumbered. Its number then makes edges ask for them again.
async fn site(db: Db) -> Result<Site> {
    let items = db.all::<Vec<u8>>("SELECT value FROM site ORDER BY position", &[]);
    let (log, items) = in_one_view(&db, async { tokio::try_join!(log::state(&db), items) }).await?;
    rows::site(&items, log)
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
        let sql = "INSERT INTO edges SELECT $1, $2, $3, $4, $5, $6 WHERE {gate} ON CONFLICT (name) DO UPDATE
            SET instance = $2, report = $3, epoch = $4, seen_at_ms = $5, current_at_ms = $6";
        write_edge(self, sql, &edge).await.map(drop)
    }

    async fn update_edge(&self, edge: KnownEdge) -> Result<Put> {
        let sql = "UPDATE edges SET report = $3, epoch = $4, seen_at_ms = $5, current_at_ms = $6 WHERE name = $1 AND instance = $2";
        write_edge(self, sql, &edge).await
    }

    async fn remove_edge(&self, name: String) -> Result<Removal> {
        Ok(Removal::removed_if(self.put("DELETE FROM edges WHERE name = $1", values![name]).await? == Put::Stored))
    }
}

/// The parameters of `sql` are the columns of `edges`, in their order.
async fn write_edge(store: &PostgresStore, sql: &str, edge: &KnownEdge) -> Result<Put> {
    let KnownEdge { report, epoch, seen_at_ms, current_at_ms } = edge;
    let (instance, encoded, epoch) = (report.instance.cast_signed(), report.encode_to_vec(), epoch.cast_signed());
    store.put(sql, values![report.name.clone(), instance, encoded, epoch, *seen_at_ms, *current_at_ms]).await
}
