//! Ledgers, notes, job leases and peers. One process uses an embedded store, so the last two stay in its memory.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use async_trait::async_trait;
use carom_engines::Result;
use carom_engines::sqlite::open_reader;
use carom_model::codes::Ledger;
use rusqlite::Connection;

use super::SqliteStore;
use super::statements::Statements;
use crate::intents::Home;
use crate::sql::rows;
use crate::traits::{CatchUpNumber, JobLeases, Ledgers, Notes, Peers, Put};

const READ_NOTE: &str = "SELECT value FROM notes WHERE name = ?";

/// Reads the home of the links from the store at `path`, which a server may be using.
pub fn home_in(path: &Path) -> Result<Option<Home>> {
    open_reader(path)?.one(READ_NOTE, [Home::NOTE], |row| row.string(0))?.as_deref().map(Home::parse).transpose()
}

#[derive(Default)]
pub struct Coordination {
    jobs: HashMap<String, JobLease>,
    last_catch_up: CatchUpNumber,
    peers: BTreeMap<u64, Acknowledgement>,
}

struct JobLease {
    holder: u64,
    until_ms: i64,
}

struct Acknowledgement {
    caught_up: CatchUpNumber,
    until_ms: i64,
}

#[async_trait]
impl Ledgers for SqliteStore {
    async fn ledger(&self, region: u8) -> Result<Ledger> {
        self.database.quick.read(move |db| ledger(db, region)).await
    }

    async fn swap_ledger(&self, region: u8, old: Ledger, new: Ledger) -> Result<Put> {
        let swap = move |db: &Connection| {
            let is_unchanged = ledger(db, region)? == old;
            if is_unchanged { save_ledger(db, region, new).map(|()| Put::Stored) } else { Ok(Put::Rejected) }
        };
        self.database.write(swap).await
    }
}

#[async_trait]
impl Notes for SqliteStore {
    async fn note(&self, name: &str) -> Result<Option<String>> {
        self.one(READ_NOTE, [name.to_owned()], |row| row.string(0)).await
    }

    async fn save_note(&self, name: &str, value: &str) -> Result<()> {
        self.run("REPLACE INTO notes VALUES (?, ?)", [name.to_owned(), value.to_owned()]).await.map(drop)
    }
}

#[async_trait]
impl JobLeases for SqliteStore {
    async fn take_job(&self, job: &str, holder: u64, now_ms: i64, until_ms: i64) -> Result<Put> {
        let jobs = &mut self.coordination.lock().jobs;
        if jobs.get(job).is_some_and(|lease| lease.holder != holder && lease.until_ms > now_ms) {
            return Ok(Put::Rejected);
        }
        jobs.insert(job.into(), JobLease { holder, until_ms });
        Ok(Put::Stored)
    }

    async fn release_job(&self, job: &str, holder: u64) -> Result<()> {
        self.coordination.lock().jobs.retain(|name, lease| name != job || lease.holder != holder);
        Ok(())
    }
}

#[async_trait]
impl Peers for SqliteStore {
    async fn request_catch_up(&self) -> Result<CatchUpNumber> {
        let last = &mut self.coordination.lock().last_catch_up;
        last.0 += 1;
        Ok(*last)
    }

    async fn last_catch_up(&self) -> Result<CatchUpNumber> {
        Ok(self.coordination.lock().last_catch_up)
    }

    async fn acknowledge(&self, peer: u64, caught_up: CatchUpNumber, until_ms: i64) -> Result<()> {
        self.coordination.lock().peers.insert(peer, Acknowledgement { caught_up, until_ms });
        Ok(())
    }

    async fn peers_behind(&self, request: CatchUpNumber, now_ms: i64) -> Result<Vec<u64>> {
        let peers = &self.coordination.lock().peers;
        let behind = peers.iter().filter(|(_, last)| last.caught_up < request && last.until_ms > now_ms);
        Ok(behind.map(|(&peer, _)| peer).collect())
    }
}

pub fn ledger(db: &Connection, region: u8) -> Result<Ledger> {
    db.only(&format!("{} WHERE region = ?", rows::LEDGERS), [region], rows::ledger)
}

pub fn save_ledger(db: &Connection, region: u8, ledger: Ledger) -> Result<()> {
    let values = (region, ledger.next.cast_signed(), ledger.allowance.cast_signed(), ledger.at_ms);
    db.run("REPLACE INTO id_ledgers (region, next, allowance, at_ms) VALUES (?, ?, ?, ?)", values).map(drop)
}
