//! Ledgers, notes, job leases and peers.
//!
//! A peer's acknowledgement is a row of `jobs`. Its name is `peer` and the peer's id, and its `holder` is the number of
//! the request that the peer has acknowledged.

use async_trait::async_trait;
use carom_engines::Result;
use carom_engines::postgres::Db;
use carom_model::codes::Ledger;
use carom_model::time::DAY_SECONDS;

use super::{PostgresStore, counters, only};
use crate::sql::{damaged, rows};
use crate::traits::{CatchUpNumber, JobLeases, Ledgers, Notes, Peers, Put};

/// How long the row of a peer that has stopped is kept. It is far more than the clocks of two peers differ by.
const STOPPED_PEER_MS: i64 = DAY_SECONDS * 1000;

#[async_trait]
impl Ledgers for PostgresStore {
    async fn ledger(&self, region: u8) -> Result<Ledger> {
        self.database.quick(async |db: Db| ledger(&db, region).await).await
    }

    async fn swap_ledger(&self, region: u8, old: Ledger, new: Ledger) -> Result<Put> {
        let swap = async |db: Db| {
            let is_unchanged = ledger(&db, region).await? == old;
            if is_unchanged { save_ledger(&db, region, new).await.map(|()| Put::Stored) } else { Ok(Put::Rejected) }
        };
        self.write(swap).await
    }
}

#[async_trait]
impl Notes for PostgresStore {
    async fn note(&self, name: &str) -> Result<Option<String>> {
        self.one("SELECT value FROM notes WHERE name = $1", &[&name], |row| row.string(0)).await
    }

    async fn save_note(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO notes VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        self.run_unlocked(sql, &[&name, &value]).await.map(drop)
    }
}

#[async_trait]
impl JobLeases for PostgresStore {
    async fn take_job(&self, job: &str, holder: u64, now_ms: i64, until_ms: i64) -> Result<Put> {
        let sql = "INSERT INTO jobs VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET holder = $2, until_ms = $3
            WHERE jobs.holder = $2 OR jobs.until_ms <= $4";
        Ok(Put::stored_if(self.run_unlocked(sql, &[&job, &holder.cast_signed(), &until_ms, &now_ms]).await? > 0))
    }

    async fn release_job(&self, job: &str, holder: u64) -> Result<()> {
        let sql = "DELETE FROM jobs WHERE name = $1 AND holder = $2";
        self.run_unlocked(sql, &[&job, &holder.cast_signed()]).await.map(drop)
    }
}

#[async_trait]
impl Peers for PostgresStore {
    async fn request_catch_up(&self) -> Result<CatchUpNumber> {
        // If the statement is repeated, a number is skipped, which does no harm.
        let count = async |db: Db| counters::add(&db, counters::CATCH_UPS, 1).await;
        self.database.write_row(count).await.map(CatchUpNumber)
    }

    async fn last_catch_up(&self) -> Result<CatchUpNumber> {
        self.database.quick(async |db: Db| counters::read(&db, counters::CATCH_UPS).await).await.map(CatchUpNumber)
    }

    async fn acknowledge(&self, peer: u64, caught_up: CatchUpNumber, until_ms: i64) -> Result<()> {
        let (name, sql) = (format!("peer {peer}"), "UPDATE jobs SET holder = $2, until_ms = $3 WHERE name = $1");
        if self.run_unlocked(sql, &[&name, &caught_up.0, &until_ms]).await? == 0 {
            // Each peer that starts clears away those that stopped long ago.
            let sql = "DELETE FROM jobs WHERE name LIKE 'peer %' AND until_ms < $1";
            self.run_unlocked(sql, &[&until_ms.saturating_sub(STOPPED_PEER_MS)]).await?;
            let sql = "INSERT INTO jobs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            self.run_unlocked(sql, &[&name, &caught_up.0, &until_ms]).await?;
        }
        Ok(())
    }

    async fn peers_behind(&self, request: CatchUpNumber, now_ms: i64) -> Result<Vec<u64>> {
        let sql = "SELECT substr(name, 6) FROM jobs WHERE name LIKE 'peer %' AND holder < $1 AND until_ms > $2";
        self.all(sql, &[&request.0, &now_ms], |row| row.text(0)?.parse().map_err(|_| damaged())).await
    }
}

pub async fn ledger(db: &Db, region: u8) -> Result<Ledger> {
    only(db, &format!("{} WHERE region = $1", rows::LEDGERS), &[&i64::from(region)], rows::ledger).await
}

pub async fn save_ledger(db: &Db, region: u8, ledger: Ledger) -> Result<()> {
    let sql = "INSERT INTO id_ledgers VALUES ($1, $2, $3, $4) ON CONFLICT (region) DO UPDATE SET next = $2, allowance = $3, at_ms = $4";
    let (next, allowance) = (ledger.next.cast_signed(), ledger.allowance.cast_signed());
    db.run(sql, &[&i64::from(region), &next, &allowance, &ledger.at_ms]).await.map(drop)
}
