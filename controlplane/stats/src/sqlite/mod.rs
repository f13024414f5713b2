//! The embedded stats. They have a file of their own, so that counting clicks never holds up a create.
//!
//! A delivery's aggregates are appended to the `inbox`, and moved from there into the `table` one shard at a time.
//! `roll` sums minutes into quarters and days once those are over. A report reads the coarsest aggregates that fit, and
//! the inbox. The same commit stages the clicks' rows, which later go into the Parquet files that `segments` lists.

mod dedup;
mod erase;
mod export;
mod inbox;
mod roll;
mod segments;
mod table;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::sqlite::{Database, Schema, open_reader};
use carom_engines::{Progress, Result};
use carom_model::limits::{FILE_ROWS, LISTED_BOOTS, SCAN_LINKS, SINK_NICENESS};
use hashbrown::HashMap;
use rusqlite::{Connection, OptionalExtension};
use tokio::sync::mpsc;

use self::segments::Segments;
pub use self::segments::{CLICKS_FOLDER, forget_oldest_files, listed_files};
use crate::dedup::{Applied, Boot, Input};
use crate::question::{LinkTotal, OwnerId, Question, Report, StatsKey};
use crate::rollup::{DAY_MS, MINUTE_MS, ReportBuilder, Resolution, Retention, SHARDS, Scope, entries, scope};
use crate::rows::{ClickPage, PageQuery, RowStore, Staged, Staging};
use crate::selection::Selection;
use crate::traits::Stats;

pub const SQLITE_SCHEMA: Schema = Schema {
    file_name: "stats.db",
    application_id: i32::from_be_bytes(*b"CRMc"),
    // Large pages take fewer calls to the kernel for the inbox and for sketches.
    tuning: "PRAGMA page_size = 16384; PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 3072;
        PRAGMA secure_delete = FAST;",
    niceness: SINK_NICENESS,
    migrations: &[include_str!("1-initial.sql"), include_str!("2-rows.sql")],
};

pub struct SqliteStats {
    database: Arc<Database>,
    path: PathBuf,
    rows: RowStore,
    staging: Staging,
}

impl SqliteStats {
    pub fn open(directory: &Path, staging: Staging) -> Result<Self> {
        let (database, path) =
            (Arc::new(Database::open(&SQLITE_SCHEMA, directory)?), directory.join(SQLITE_SCHEMA.file_name));
        let rows =
            RowStore::new(Segments { database: database.clone(), folder: directory.join(CLICKS_FOLDER) }, FILE_ROWS);
        Ok(Self { database, path, rows, staging })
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
    async fn count(&self, input: Input, now_ms: i64) -> Result<Applied> {
        let staging = self.staging;
        let count = move |mut db: &Connection| {
            let unseen = input.deduplicate(&mut db, now_ms)?;
            inbox::append(db, &entries::summarize(&unseen.clicks, &unseen.unknown_codes), now_ms)?;
            let applied = unseen.numbered(staging.first_id(segments::head(db)?));
            let Staged { segment, head, gone } = staging.stage(&applied.rows, now_ms);
            segment.iter().try_for_each(|(segment, bytes)| segments::insert(db, segment, Some(bytes)))?;
            segments::advance(db, head, gone).map(|()| applied)
        };
        self.database.write(count).await
    }

    async fn link_totals(&self, links: Vec<StatsKey>) -> Result<Vec<LinkTotal>> {
        self.database.quick.read(move |db| link_totals(db, &Scope::of_links(&links))).await
    }

    /// Only the archive's sweep asks this, so it stays out of the way of the quick readers.
    async fn last_days(&self, links: Vec<StatsKey>) -> Result<Vec<Option<i64>>> {
        let totals = self.database.slow.read(move |db| link_totals(db, &Scope::of_links(&links))).await?;
        Ok(totals.iter().map(|total| total.last_day).collect())
    }

    async fn report(&self, question: Question) -> Result<Report> {
        self.database.slow.read(move |db| report(db, &question)).await
    }

    async fn filtered_report(&self, selection: &Selection, by_minute: bool) -> Result<Report> {
        self.rows.report(selection, by_minute).await
    }

    async fn clicks(&self, selection: &Selection, query: PageQuery) -> Result<Option<ClickPage>> {
        self.rows.page(selection, query).await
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
        let step = move |db: &Connection| {
            let (folded, rolled) = (inbox::fold_oldest(db, now_ms)?, roll::roll(db, now)?);
            let (expired, forgotten) = (roll::expire(db, now, retention)?, dedup::forget_old_cdn_ranges(db)?);
            Ok(Progress::more_if([folded, rolled, expired, forgotten].contains(&Progress::More)))
        };
        let (sums, rows) = tokio::try_join!(self.database.write(step), self.rows.tend(now_ms, retention.rows))?;
        Ok(Progress::more_if([sums, rows].contains(&Progress::More)))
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
        self.rows.erase(owner).await?;
        self.database.write(erase::free_pages).await?;
        self.database.empty_log().await
    }
}

fn link_totals(db: &Connection, scopes: &[Scope]) -> Result<Vec<LinkTotal>> {
    let mut statement = db.prepare_cached("SELECT clicks, heat_day FROM totals WHERE scope = ?")?;
    let mut totals: HashMap<_, _> = scopes.iter().map(|scope| (&scope.0[..], LinkTotal::default())).collect();
    for (scope, total) in &mut totals {
        if let Some((clicks, day)) = statement.query_row([scope], |row| <(i64, i64)>::try_from(row)).optional()? {
            total.add(clicks.cast_unsigned(), day);
        }
    }
    inbox::read(db, scopes, false, |entry| {
        entry.add_to(&mut totals);
        Ok(())
    })?;
    Ok(scopes.iter().map(|scope| totals[&scope.0[..]]).collect())
}

/// Answers from the fewest aggregates that cover the range, and from the inbox. The cost follows the range, not the clicks.
fn report(db: &Connection, question: &Question) -> Result<Report> {
    let mut builder = ReportBuilder::new(question, table::extents(db)?);
    let scopes: Vec<Scope> = question.subjects.iter().map(Scope::of).collect();
    for scope in scopes.iter().map(|scope| &scope.0[..]) {
        for (resolution, part) in builder.parts(scope) {
            table::walk(db, resolution, part, scope, |row| {
                row.open(|encoded| builder.add(resolution, row.minute, encoded))
            })?;
        }
        if let Some(minutes) = builder.by_minute.clone() {
            table::walk(db, Resolution::Minute, minutes, scope, |row| {
                builder.points.push((row.minute, row.clicks));
                Ok(())
            })?;
        }
    }
    inbox::read(db, &scopes, true, |entry| builder.add_waiting(&scopes, &entry))?;
    Ok(builder.finish())
}
