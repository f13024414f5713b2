//! Aggregates and rows in the shared store, for control planes that have no ClickHouse.
//!
//! Control planes write them in turns, which no change to a link waits for.

mod aggregates;
mod inbox;
mod segments;

use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db, Part, Postgres, in_one_view};
use carom_engines::{Address, Progress, Result};
use carom_model::limits::{CDN_MARK_DAYS, LISTED_BOOTS, RANKED_LINKS, SCAN_LINKS, SHARED_FILE_ROWS};
use hashbrown::HashMap;
use tokio::sync::mpsc;
use tokio_postgres::Row;

use crate::dedup::{self, Applied, Boot, Checkpoint, Checkpoints, Input};
use crate::question::{LinkTotal, OwnerId, Question, Report, StatsKey};
use crate::rollup::entries::{parse, summarize};
use crate::rollup::{DAY_MS, Extents, KeptFrom, MINUTE_MS, ReportBuilder, Resolution, Retention, SHARDS, Scope, scope};
use crate::rows::{ClickPage, PageQuery, RowStore, Staged, Staging};
use crate::selection::Selection;
use crate::traits::{Import, SharedStats, Stats};

const PART: Part = Part { name: "stats", migrations: &[include_str!("1-initial.sql"), include_str!("2-rows.sql")] };
const CHECKPOINTS: &str = "SELECT name, kind, age, value FROM stats_marks";

pub struct PostgresStats {
    database: Arc<Postgres>,
    rows: RowStore,
    staging: Staging,
}

impl PostgresStats {
    pub async fn open(address: &Address, staging: Staging) -> Result<Self> {
        let database = Arc::new(Postgres::open(address, &PART).await?);
        Ok(Self { rows: RowStore::new(segments::Segments(database.clone()), SHARED_FILE_ROWS), database, staging })
    }

    async fn flush_inbox(&self) -> Result<()> {
        for shard in self.database.quick(inbox::shards).await? {
            self.database.in_turn(async |db: Db| inbox::fold(&db, shard as u8).await).await?;
        }
        Ok(())
    }
}

async fn count(db: Db, input: &Input, staging: Staging, now_ms: i64) -> Result<Applied> {
    let known = db.rows(&format!("{CHECKPOINTS} WHERE name = ANY($1::TEXT[])"), &[&input.names()]).await?;
    let mut history = Checkpoints::new(read_checkpoints(&known)?);
    let unseen = input.deduplicate(&mut history, now_ms)?;
    save_checkpoints(&db, &history.changed()).await?;
    inbox::append(&db, &summarize(&unseen.clicks, &unseen.unknown_codes), now_ms).await?;
    let applied = unseen.numbered(staging.first_id(segments::head(&db).await?));
    let Staged { segment, head, gone } = staging.stage(&applied.rows, now_ms);
    segments::add(&db, segment.as_ref(), head, gone).await.map(|()| applied)
}

fn read_checkpoints(rows: &[Row]) -> Result<Vec<Checkpoint>> {
    let read = |row: &Row| {
        Ok(Checkpoint { name: row.try_get(0)?, kind: row.try_get(1)?, age: row.try_get(2)?, value: row.try_get(3)? })
    };
    rows.iter().map(read).collect()
}

async fn save_checkpoints(db: &Db, all: &[Checkpoint]) -> Result<()> {
    let columns = [
        Column::texts(all, |checkpoint| checkpoint.name.clone()),
        Column::numbers(all, |checkpoint| checkpoint.kind),
        Column::numbers(all, |checkpoint| checkpoint.age),
        Column::texts(all, |checkpoint| checkpoint.value.clone()),
    ];
    db.insert("stats_marks", &columns, "ON CONFLICT (name) DO UPDATE SET age = excluded.age, value = excluded.value")
        .await
}

async fn kept_from(db: &Db) -> Result<KeptFrom> {
    let rows = db.rows(&format!("{CHECKPOINTS} WHERE name = $1"), &[&dedup::RETENTION]).await?;
    Ok(Checkpoint::read(read_checkpoints(&rows)?.first()))
}

async fn link_totals(db: &Db, scopes: &[Scope]) -> Result<Vec<LinkTotal>> {
    let mut totals: HashMap<_, _> = scopes.iter().map(|scope| (&scope.0[..], LinkTotal::default())).collect();
    let names = totals.keys().copied().collect();
    let (folded, waiting) = tokio::try_join!(aggregates::totals(db, names), inbox::read(db, scopes, false))?;
    for (scope, total) in &mut totals {
        if let Some(folded) = folded.get(*scope) {
            total.add(folded.clicks.cast_unsigned(), folded.day);
        }
    }
    for entry in waiting.iter().flat_map(|(heads, _)| parse(heads, None)) {
        entry?.add_to(&mut totals);
    }
    Ok(scopes.iter().map(|scope| totals[&scope.0[..]]).collect())
}

async fn report(db: &Db, question: &Question) -> Result<Report> {
    let mut builder = ReportBuilder::new(question, Extents::rolled_up(kept_from(db).await?));
    let scopes: Vec<Scope> = question.subjects.iter().map(Scope::of).collect();
    for Scope(scope) in &scopes {
        for (resolution, part) in builder.parts(scope) {
            for row in aggregates::read(db, scope, resolution, part, true).await? {
                builder.add(resolution, row.minute, &row.aggregate)?;
            }
        }
        if let Some(minutes) = builder.by_minute.clone() {
            let rows = aggregates::read(db, scope, Resolution::Minute, minutes, false).await?;
            builder.points.extend(rows.into_iter().map(|row| (row.minute, row.clicks)));
        }
    }
    for (heads, aggregates) in inbox::read(db, &scopes, true).await? {
        parse(&heads, Some(&aggregates)).try_for_each(|entry| builder.add_waiting(&scopes, &entry?))?;
    }
    Ok(builder.finish())
}

/// Returns the names of some checkpoints of a CDN's clicks that are too old to come again.
async fn old_checkpoints(db: &Db) -> Result<Vec<String>> {
    let sql = "SELECT age FROM stats_marks WHERE kind = $1 ORDER BY age DESC LIMIT 1";
    let Some(newest) = db.one::<i64>(sql, &[&dedup::CDN]).await? else { return Ok(Vec::new()) };
    let sql = "SELECT name FROM stats_marks WHERE kind = $1 AND age < $2 LIMIT 5000";
    db.all(sql, &[&dedup::CDN, &(newest - CDN_MARK_DAYS)]).await
}

#[async_trait]
impl Stats for PostgresStats {
    async fn count(&self, input: Input, now_ms: i64) -> Result<Applied> {
        self.database.in_turn(|db| count(db, &input, self.staging, now_ms)).await
    }

    async fn link_totals(&self, links: Vec<StatsKey>) -> Result<Vec<LinkTotal>> {
        let scopes = Scope::of_links(&links);
        self.database.quick(async |db: Db| in_one_view(&db, link_totals(&db, &scopes)).await).await
    }

    async fn report(&self, question: Question) -> Result<Report> {
        self.database.slow(async |db: Db| in_one_view(&db, report(&db, &question)).await).await
    }

    async fn filtered_report(&self, selection: &Selection, by_minute: bool) -> Result<Report> {
        self.rows.report(selection, by_minute).await
    }

    async fn clicks(&self, selection: &Selection, query: PageQuery) -> Result<Option<ClickPage>> {
        self.rows.page(selection, query).await
    }

    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        self.flush_inbox().await?;
        let sql = "SELECT scope FROM stats_totals
            ORDER BY heat::FLOAT8 * power(0.5::FLOAT8, least(99, greatest(0, $1::INT8 - heat_day))::FLOAT8) DESC, heat_day DESC LIMIT $2";
        let scopes: Vec<Vec<u8>> =
            self.database.slow(async |db: Db| db.all(sql, &[&(now_ms / DAY_MS), &RANKED_LINKS]).await).await?;
        for page in scopes.chunks(SCAN_LINKS) {
            let _ = pages.send(page.iter().map(|scope| scope::name_in(scope).to_vec()).collect()).await;
        }
        Ok(())
    }

    async fn boots(&self) -> Result<Vec<Boot>> {
        let sql = format!("{CHECKPOINTS} WHERE kind = $1 ORDER BY age DESC LIMIT $2");
        let rows = self.database.slow(async |db: Db| db.rows(&sql, &[&dedup::BOOT, &LISTED_BOOTS]).await).await?;
        Ok(read_checkpoints(&rows)?.iter().map(|checkpoint| Checkpoint::read(Some(checkpoint))).collect())
    }

    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<Progress> {
        let old = self.database.quick(async |db: Db| kept_from(&db).await).await?;
        let new = Extents::rolled_up(old).to_keep(now_ms / MINUTE_MS, retention);
        if new != old {
            self.import(Import::Checkpoints(&[Checkpoint::of_retention(new)]), now_ms).await?;
        }
        let shard = self.database.quick(|db| inbox::overdue(db, now_ms)).await?;
        let (keys, names) = self
            .database
            .slow(async |db: Db| Ok((aggregates::expired(&db, new).await?, old_checkpoints(&db).await?)))
            .await?;
        let is_due = shard.is_some() || !keys.is_empty() || !names.is_empty();
        let work = async |db: Db| {
            aggregates::delete(&db, &keys).await?;
            db.run("DELETE FROM stats_marks WHERE name = ANY($1::TEXT[])", &[&names]).await?;
            if let Some(shard) = shard { inbox::fold(&db, shard as u8).await } else { Ok(()) }
        };
        let of_rows = self.rows.tend(now_ms, retention.rows).await?;
        if is_due { self.database.in_turn(work).await.map(|()| Progress::More) } else { Ok(of_rows) }
    }

    async fn erase(&self, owner: OwnerId) -> Result<()> {
        self.flush_inbox().await?;
        for shard in 0..SHARDS {
            while self.database.in_turn(async |db: Db| aggregates::erase(&db, owner, shard).await).await?
                == Progress::More
            {}
        }
        self.rows.erase(owner).await
    }
}

#[async_trait]
impl SharedStats for PostgresStats {
    /// These stats can have counted clicks only if their store is in use, which the caller has ruled out.
    async fn clear(&self) -> Result<()> {
        for table in ["inbox", "shards", "cells", "totals", "marks", "segments", "segment_bytes"] {
            self.database
                .in_turn(async |db: Db| db.script(&format!("DELETE FROM stats_{table} WHERE true")).await)
                .await?;
        }
        Ok(())
    }

    async fn import(&self, part: Import<'_>, now_ms: i64) -> Result<()> {
        match part {
            Import::Aggregates(all) => self.database.in_turn(|db| aggregates::import(db, all)).await,
            Import::Totals(all) => self.database.in_turn(async |db: Db| aggregates::add_totals(&db, all).await).await,
            Import::Checkpoints(all) => self.database.in_turn(async |db: Db| save_checkpoints(&db, all).await).await,
            Import::Rows(all) => {
                let (file, (head, gone)) = (RowStore::file_of(all, now_ms)?, Default::default());
                self.database.in_turn(async |db: Db| segments::add(&db, file.as_ref(), head, gone).await).await
            }
            Import::Log { head, gone } => {
                self.database.in_turn(async |db: Db| segments::add(&db, None, head, gone).await).await
            }
        }
    }
}
