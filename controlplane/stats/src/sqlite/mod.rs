//! The embedded stats. They have a file of their own, so that counting clicks never holds up a create.
//!
//! A delivery's aggregates are appended to the `inbox`, and moved from there into the `table` one shard at a time.
//! `roll` sums minutes into quarters and days once those are over. `report` reads the coarsest aggregates that fit, and
//! the inbox. All state is in the file, so a crash, a backup or a second process needs no special handling.

mod dedup;
mod erase;
mod export;
mod extents;
mod inbox;
mod report;
mod roll;
mod table;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::sqlite::{Database, Schema, open_reader};
use carom_engines::{Progress, Result};
use carom_model::limits::{LISTED_BOOTS, SCAN_LINKS, SINK_NICENESS};
use rusqlite::Connection;
use tokio::sync::mpsc;

use crate::dedup::{BatchOutcome, Boot, LogSegment};
use crate::enrich::EnrichedBatch;
use crate::question::{Question, Report};
use crate::rollup::{DAY_MS, MINUTE_MS, Retention, SHARDS, Scope, scope, summary};
use crate::subject::{OwnerId, StatsKey};
use crate::traits::Stats;

pub const SQLITE_SCHEMA: Schema = Schema {
    file_name: "stats.db",
    application_id: i32::from_be_bytes(*b"CRMc"),
    // Large pages take fewer calls to the kernel for the inbox and for sketches.
    tuning: "PRAGMA page_size = 16384; PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 3072;
        PRAGMA secure_delete = FAST;",
    niceness: SINK_NICENESS,
    migrations: &[include_str!("1-initial.sql")],
};

pub struct SqliteStats {
    database: Database,
    path: PathBuf,
}

impl SqliteStats {
    pub fn open(directory: &Path) -> Result<Self> {
        Ok(Self { database: Database::open(&SQLITE_SCHEMA, directory)?, path: directory.join(SQLITE_SCHEMA.file_name) })
    }

    /// Whether `directory` has stats that an edge has delivered to. It makes no file, and migrates none.
    pub fn holds_clicks(directory: &Path) -> bool {
        let has_boots = |db: Connection| Ok(db.query_row("SELECT count(*) > 0 FROM boots", [], |row| row.get(0))?);
        open_reader(&directory.join(SQLITE_SCHEMA.file_name)).and_then(has_boots).unwrap_or(false)
    }

    async fn flush_inbox(&self) -> Result<()> {
        for shard in 0..SHARDS {
            self.database.write(move |db| inbox::fold(db, shard)).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Stats for SqliteStats {
    async fn apply(&self, batches: Arc<[EnrichedBatch]>, now_ms: i64) -> Result<Vec<BatchOutcome>> {
        let apply = move |db: &Connection| {
            let outcomes: Vec<_> =
                batches.iter().map(|new| dedup::advance_watermark(db, &new.batch, now_ms)).collect::<Result<_>>()?;
            let new = BatchOutcome::counted(&outcomes, &batches);
            let mut entries =
                summary::of_clicks(&new.iter().flat_map(|batch| batch.clicks()).flatten().collect::<Vec<_>>());
            new.iter().for_each(|batch| summary::add_unknown_codes(&mut entries, batch));
            inbox::append(db, &entries, now_ms).map(|()| outcomes)
        };
        self.database.write(apply).await
    }

    async fn apply_log(&self, segments: Vec<LogSegment>, now_ms: i64) -> Result<u64> {
        let apply = move |db: &Connection| {
            let mut clicks = Vec::new();
            for segment in &segments {
                clicks.extend(dedup::take_new_clicks(db, segment)?);
            }
            inbox::append(db, &summary::of_clicks(&clicks), now_ms).map(|()| clicks.len() as u64)
        };
        self.database.write(apply).await
    }

    async fn totals(&self, links: Vec<StatsKey>) -> Result<Vec<u64>> {
        let scopes: Vec<_> = links.iter().map(|link| Scope::of_link(link.owner, link.key.as_key())).collect();
        self.database.quick.read(move |db| report::totals(db, &scopes)).await
    }

    async fn last_days(&self, links: Vec<StatsKey>) -> Result<Vec<Option<i64>>> {
        let scopes: Vec<_> = links.iter().map(|link| Scope::of_link(link.owner, link.key.as_key())).collect();
        self.database.slow.read(move |db| report::last_days(db, &scopes)).await
    }

    async fn report(&self, question: Question) -> Result<Report> {
        self.database.slow.read(move |db| report::report(db, &question)).await
    }

    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        self.flush_inbox().await?;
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
        self.database.slow.read(read).await
    }

    async fn boots(&self) -> Result<Vec<Boot>> {
        self.database.slow.read(|db| dedup::boots(db, LISTED_BOOTS)).await
    }

    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<Progress> {
        let now = now_ms / MINUTE_MS;
        self.database
            .write(move |db| {
                let steps = [
                    inbox::fold_oldest(db, now_ms)?,
                    roll::roll(db, now)?,
                    roll::expire(db, now, retention)?,
                    dedup::forget_old_cdn_ranges(db)?,
                ];
                Ok(Progress::more_if(steps.contains(&Progress::More)))
            })
            .await
    }

    async fn erase(&self, owner: OwnerId) -> Result<()> {
        self.flush_inbox().await?;
        let mut next = Some(erase::Cursor::START);
        while let Some(cursor) = next {
            next = self.database.write(move |db| erase::step(db, owner, cursor)).await?;
        }
        for shard in 0..SHARDS {
            self.database.write(move |db| erase::totals(db, owner, shard)).await?;
        }
        self.database.write(erase::free_pages).await?;
        self.database.empty_log().await
    }
}
