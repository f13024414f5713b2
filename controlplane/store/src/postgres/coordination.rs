//! Ledgers, notes, job leases and peers.
//!
//! A peer's acknowledgement is a row of `jobs`. Its name is `peer` and the peer's id, and its `holder` is the number of
//! the request that the peer has acknowledged.

use async_trait::async_trait;
use carom_engines::postgres::{Column, Transaction};
use carom_engines::{Result, values};
use carom_model::codes::Ledger;
use carom_model::time::DAY_SECONDS;

use super::{PostgresStore, counters};
use crate::sql::{damaged, rows};
use crate::traits::{CatchUpNumber, JobLeases, Ledgers, Notes, Peers, Put};

/// How long the row of a peer that has stopped is kept. It is far more than the clocks of two peers differ by.
const STOPPED_PEER_MS: i64 = DAY_SECONDS * 1000;

#[async_trait]
impl Ledgers for PostgresStore {
    async fn ledger(&self, region: u8) -> Result<Ledger> {
        let sql = format!("{} WHERE region = $1", rows::LEDGERS);
        self.one(&sql, &[&i64::from(region)], rows::ledger).await?.ok_or_else(damaged)
    }

    async fn swap_ledger(&self, region: u8, old: Ledger, new: Ledger) -> Result<Put> {
        let sql = "UPDATE id_ledgers SET next = $2, allowance = $3, at_ms = $4
            WHERE region = $1 AND next = $5 AND allowance = $6 AND at_ms = $7";
        let [next, allowance, old_next, old_allowance] =
            [new.next, new.allowance, old.next, old.allowance].map(u64::cast_signed);
        self.put(sql, values![i64::from(region), next, allowance, new.at_ms, old_next, old_allowance, old.at_ms]).await
    }
}

#[async_trait]
impl Notes for PostgresStore {
    async fn note(&self, name: &str) -> Result<Option<String>> {
        self.one("SELECT value FROM notes WHERE name = $1", &[&name], |row| row.string(0)).await
    }

    async fn save_note(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO notes SELECT $1, $2 WHERE {gate} ON CONFLICT (name) DO UPDATE SET value = $2";
        self.run(sql, values![name.to_owned(), value.to_owned()]).await
    }
}

#[async_trait]
impl JobLeases for PostgresStore {
    async fn take_job(&self, job: &str, holder: u64, now_ms: i64, until_ms: i64) -> Result<Put> {
        let sql = "INSERT INTO jobs SELECT $1, $2, $3 WHERE {gate} ON CONFLICT (name) DO UPDATE SET holder = $2, until_ms = $3
            WHERE jobs.holder = $2 OR jobs.until_ms <= $4";
        self.put(sql, values![job.to_owned(), holder.cast_signed(), until_ms, now_ms]).await
    }

    async fn release_job(&self, job: &str, holder: u64) -> Result<()> {
        let sql = "DELETE FROM jobs WHERE name = $1 AND holder = $2";
        self.run(sql, values![job.to_owned(), holder.cast_signed()]).await
    }
}

#[async_trait]
impl Peers for PostgresStore {
    async fn request_catch_up(&self) -> Result<CatchUpNumber> {
        self.count_on(counters::CATCH_UPS).await.map(CatchUpNumber)
    }

    async fn last_catch_up(&self) -> Result<CatchUpNumber> {
        self.count(counters::CATCH_UPS).await.map(CatchUpNumber)
    }

    async fn acknowledge(&self, peer: u64, caught_up: CatchUpNumber, until_ms: i64) -> Result<()> {
        let (name, sql) = (format!("peer {peer}"), "UPDATE jobs SET holder = $2, until_ms = $3 WHERE name = $1");
        if self.put(sql, values![name.clone(), caught_up.0, until_ms]).await? == Put::Rejected {
            // Each peer that starts clears away those that stopped long ago.
            let sql = "DELETE FROM jobs WHERE name LIKE 'peer %' AND until_ms < $1";
            self.run(sql, values![until_ms.saturating_sub(STOPPED_PEER_MS)]).await?;
            let sql = "INSERT INTO jobs SELECT $1, $2, $3 WHERE {gate} ON CONFLICT DO NOTHING";
            self.run(sql, values![name, caught_up.0, until_ms]).await?;
        }
        Ok(())
    }

    async fn peers_behind(&self, request: CatchUpNumber, now_ms: i64) -> Result<Vec<u64>> {
        let sql = "SELECT substr(name, 6) FROM jobs WHERE name LIKE 'peer %' AND holder < $1 AND until_ms > $2";
        self.all(sql, &[&request.0, &now_ms], |row| row.text(0)?.parse().map_err(|_| damaged())).await
    }
}

/// Takes the ledgers in the order of their regions. Ids that have been leased since they were read stay used.
pub fn save_ledgers<'a>(transaction: &'a mut Transaction, ledgers: &[Ledger]) -> &'a mut Transaction {
    let columns = [
        Column::Numbers((0..ledgers.len() as i64).collect()),
        Column::numbers(ledgers, |ledger| ledger.next.cast_signed()),
        Column::numbers(ledgers, |ledger| ledger.allowance.cast_signed()),
        Column::numbers(ledgers, |ledger| ledger.at_ms),
    ];
    let rest = "ON CONFLICT (region) DO UPDATE
        SET next = greatest(id_ledgers.next, excluded.next), allowance = excluded.allowance, at_ms = excluded.at_ms";
    transaction.insert("id_ledgers", columns, rest)
}
