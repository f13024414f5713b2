//! The embedded stats. They have a file of their own, so that counting clicks never holds up a create.
//!
//! A delivery's cells are appended to the `inbox`, which is folded into the `table` of cells a shard at a time. Minutes
//! `roll` up into quarters and days once those are over. A `report` reads the coarsest cells that fit, and the inbox.
//! All state is in the file, so a crash, a backup or a second process needs no care.

mod erase;
mod inbox;
mod marks;
mod moving;
mod once;
mod report;
mod roll;
mod table;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use carom_link::KeyBuf;
use jiff::Timestamp;
use rusqlite::Connection;
use tokio::sync::mpsc;

use super::describe::Described;
use super::rollup::{DAY_MS, MINUTE_MS, SHARDS, Scope, scope, summary};
use super::{Boot, OwnerId, Question, Report, Retention, Run, Stats};
use crate::database::{Database, Schema};
use crate::error::Result;
use crate::limits::{LISTED_BOOTS, SCAN_LINKS, SINK_NICENESS};

pub const SCHEMA: Schema = Schema {
    file_name: "stats.db",
    application_id: i32::from_be_bytes(*b"CRMc"),
    // Large pages take fewer calls to the kernel for the inbox and for sketches.
    tuning: "PRAGMA page_size = 16384; PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 3072;
        PRAGMA secure_delete = FAST;",
    niceness: SINK_NICENESS,
    migrations: &[include_str!("1-initial.sql")],
};

pub struct SqliteStats(Database);

impl SqliteStats {
    pub fn open(directory: &Path) -> Result<Self> {
        Database::open(&SCHEMA, directory).map(Self)
    }

    async fn empty_the_inbox(&self) -> Result<()> {
        for shard in 0..SHARDS {
            self.0.write(move |db| inbox::fold(db, shard)).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Stats for SqliteStats {
    async fn apply(&self, batches: Arc<[Described]>) -> Result<Vec<bool>> {
        let apply = move |db: &Connection| {
            let now_ms = Timestamp::now().as_millisecond();
            let are_new: Vec<bool> =
                batches.iter().map(|new| once::advance_watermark(db, &new.batch, now_ms)).collect::<Result<_>>()?;
            let new = || batches.iter().zip(&are_new).filter_map(|(batch, is_new)| is_new.then_some(batch));
            let mut entries = summary::of_visits(&new().flat_map(Described::visits).flatten().collect::<Vec<_>>());
            new().for_each(|batch| summary::add_unknown_codes(&mut entries, batch));
            inbox::append(db, &entries, now_ms).map(|()| are_new)
        };
        self.0.write(apply).await
    }

    async fn apply_runs(&self, runs: Vec<Run>) -> Result<u64> {
        let apply = move |db: &Connection| {
            let mut visits = Vec::new();
            for run in &runs {
                let all = run.clicks.visits().zip(once::take_numbers(db, run)?);
                visits.extend(all.filter_map(|(visit, is_new)| visit.filter(|_| is_new)));
            }
            inbox::append(db, &summary::of_visits(&visits), Timestamp::now().as_millisecond())
                .map(|()| visits.len() as u64)
        };
        self.0.write(apply).await
    }

    async fn totals(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<u64>> {
        let scopes: Vec<_> = links.iter().map(|(owner, key)| Scope::of_link(*owner, key.as_key())).collect();
        self.0.quick.read(move |db| report::totals(db, &scopes)).await
    }

    async fn last_days(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<Option<i64>>> {
        let scopes: Vec<_> = links.iter().map(|(owner, key)| Scope::of_link(*owner, key.as_key())).collect();
        self.0.slow.read(move |db| report::last_days(db, &scopes)).await
    }

    async fn report(&self, question: Question) -> Result<Report> {
        self.0.slow.read(move |db| report::report(db, &question)).await
    }

    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        self.empty_the_inbox().await?;
        let read = move |db: &Connection| {
            let mut statement =
                db.prepare("SELECT scope FROM totals ORDER BY heat >> max(0, ? - heat_day) DESC, heat_day DESC")?;
            let mut keys = statement
                .query_map([now_ms / DAY_MS], |row| Ok(scope::name_in(row.get_ref(0)?.as_blob()?).to_vec()))?;
            loop {
                let page: Vec<_> = keys.by_ref().take(SCAN_LINKS).collect::<rusqlite::Result<_>>()?;
                if page.is_empty() || pages.blocking_send(page).is_err() {
                    return Ok(());
                }
            }
        };
        self.0.slow.read(read).await
    }

    async fn boots(&self) -> Result<Vec<Boot>> {
        self.0.slow.read(|db| once::boots(db, LISTED_BOOTS)).await
    }

    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<bool> {
        let now = now_ms / MINUTE_MS;
        self.0
            .write(move |db| {
                Ok(inbox::fold_oldest(db, now_ms)?
                    | roll::roll(db, now)?
                    | roll::expire(db, now, retention)?
                    | once::forget_old_marks(db)?)
            })
            .await
    }

    async fn erase(&self, owner: OwnerId) -> Result<()> {
        self.empty_the_inbox().await?;
        let mut next = Some(erase::START);
        while let Some(place) = next {
            next = self.0.write(move |db| erase::step(db, owner, place)).await?;
        }
        for shard in 0..SHARDS {
            self.0.write(move |db| erase::totals(db, owner, shard)).await?;
        }
        self.0.write(erase::free_pages).await?;
        self.0.empty_log().await
    }
}
