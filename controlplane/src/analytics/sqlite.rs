//! The embedded stats. They have a file of their own, so that counting clicks never holds up a create.

use std::path::Path;

use async_trait::async_trait;
use carom_link::KeyBuf;
use carom_wire::{Click, ClickBatch, MalformedBatch};
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::mpsc;

use super::{Applied, Run, Stats};
use crate::database::{Database, Result, Schema, StoreError};
use crate::limits::SCAN_LINKS;

pub const SCHEMA: Schema = Schema {
    file_name: "stats.db",
    application_id: i32::from_be_bytes(*b"CRMc"),
    // A delivery touches thousands of pages, the same ones as the delivery before.
    tuning: "PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 8192;",
    migrations: &[include_str!("1-initial.sql")],
};

const DAY_MS: i64 = 86_400_000;

pub struct SqliteStats(Database);

impl SqliteStats {
    pub fn open(directory: &Path) -> Result<Self> {
        Database::open(&SCHEMA, directory).map(Self)
    }
}

#[async_trait]
impl Stats for SqliteStats {
    async fn apply(&self, batches: Vec<ClickBatch>) -> Result<Applied> {
        self.0.write(move |db| apply(db, &batches)).await
    }

    async fn apply_runs(&self, runs: Vec<Run>) -> Result<u64> {
        self.0.write(move |db| apply_runs(db, &runs)).await
    }

    async fn totals(&self, keys: Vec<KeyBuf>) -> Result<Vec<u64>> {
        let read = move |db: &Connection| {
            let mut statement = db.prepare_cached("SELECT clicks FROM totals WHERE key = ?")?;
            let total = |key: &KeyBuf| statement.query_row([key.as_key().as_bytes()], |row| row.get(0)).optional();
            keys.iter().map(total).map(|clicks| Ok(clicks?.map_or(0, i64::cast_unsigned))).collect()
        };
        self.0.quick.read(read).await
    }

    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        let read = move |db: &Connection| {
            let mut statement =
                db.prepare("SELECT key FROM totals ORDER BY heat >> max(0, ? - heat_day) DESC, heat_day DESC")?;
            let mut keys = statement.query_map([now_ms / DAY_MS], |row| row.get(0))?;
            loop {
                let page: Vec<_> = keys.by_ref().take(SCAN_LINKS).collect::<rusqlite::Result<_>>()?;
                if page.is_empty() || pages.blocking_send(page).is_err() {
                    return Ok(());
                }
            }
        };
        self.0.slow.read(read).await
    }
}

fn apply(db: &Connection, batches: &[ClickBatch]) -> Result<Applied> {
    let mut new = Vec::new();
    for batch in batches {
        new.extend(advance_watermark(db, batch)?.then_some(batch));
    }
    let repeated_batches = (batches.len() - new.len()) as u64;
    Ok(Applied { clicks: count(db, new.into_iter().flat_map(ClickBatch::clicks))?, repeated_batches })
}

fn apply_runs(db: &Connection, runs: &[Run]) -> Result<u64> {
    let mut take_touching = db.prepare_cached(
        "DELETE FROM logged_ranges WHERE boot = ? AND last >= ? - 1 AND first <= ? + 1 RETURNING first, last",
    )?;
    let mut insert = db.prepare_cached("INSERT INTO logged_ranges (boot, first, last) VALUES (?, ?, ?)")?;
    let mut new = Vec::new();
    for run in runs {
        let (boot, first) = (run.boot.cast_signed(), run.first_number.cast_signed());
        let last = first + run.clicks.len() as i64 - 1;
        let (mut merged, mut is_new) = ((first, last), vec![true; run.clicks.len()]);
        for range in
            take_touching.query_map([boot, first, last], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)))?
        {
            let (from, to) = range?;
            merged = (merged.0.min(from), merged.1.max(to));
            (from.max(first)..=to.min(last)).for_each(|number| is_new[(number - first) as usize] = false);
        }
        insert.execute([boot, merged.0, merged.1])?;
        new.extend(run.clicks.clicks().zip(is_new).filter_map(|(click, is_new)| is_new.then_some(click)));
    }
    count(db, new.into_iter())
}

/// Adds clicks to the totals, and says how many they were.
fn count<'a>(
    db: &Connection,
    clicks: impl Iterator<Item = std::result::Result<Click<'a>, MalformedBatch>>,
) -> Result<u64> {
    let by_day = clicks.map(|click| click.map(|click| (click.key.as_bytes(), click.time_ms / DAY_MS)));
    let mut clicks =
        by_day.collect::<std::result::Result<Vec<_>, _>>().map_err(|error| StoreError::Failed(error.to_string()))?;

    // Sorted, each link is written once a day, and neighbours share their pages.
    clicks.sort_unstable();
    let mut add = db.prepare_cached(
        "INSERT INTO totals (key, clicks, heat, heat_day) VALUES (?1, ?2, ?2 * 1024, ?3) ON CONFLICT DO UPDATE SET
         clicks = clicks + ?2,
         heat = (heat >> max(0, ?3 - heat_day)) + (?2 * 1024 >> max(0, heat_day - ?3)),
         heat_day = max(heat_day, ?3)",
    )?;
    for same in clicks.chunk_by(|a, b| a == b) {
        add.execute((same[0].0, same.len() as i64, same[0].1))?;
    }
    Ok(clicks.len() as u64)
}

/// False if the batch has been counted before.
fn advance_watermark(db: &Connection, batch: &ClickBatch) -> Result<bool> {
    let mut statement = db.prepare_cached(
        "INSERT INTO boots (edge, boot, watermark, counted, dropped, ended_cleanly) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT DO UPDATE SET watermark = ?3, counted = counted + ?4, dropped = ?5, ended_cleanly = ?6
         WHERE watermark < ?3",
    )?;
    let (id, dropped) = (&batch.id, batch.dropped.cast_signed());
    let values =
        params![id.edge, id.boot.cast_signed(), id.number.cast_signed(), batch.len() as i64, dropped, batch.last];
    Ok(statement.execute(values)? == 1)
}

#[cfg(test)]
mod tests {
    use carom_link::{Code, DomainId};
    use carom_wire::BatchId;

    use super::*;

    fn key(code: &str) -> KeyBuf {
        KeyBuf::new(DomainId::DEFAULT, &Code::parse(code).unwrap(), false)
    }

    fn batch(boot: u64, number: u64, code: &str, clicks: usize, day: i64) -> ClickBatch {
        let mut batch = ClickBatch::default();
        (batch.id, batch.texts) = (BatchId { edge: "edge".into(), boot, number }, vec![Vec::new()]);
        let (key, time_ms) = (key(code), day * DAY_MS);
        let click = Click {
            key: key.as_key(),
            time_ms,
            visitor: 0,
            agent: 0,
            referrer: 0,
            country: [0; 2],
            prefetch: false,
            destination: 0,
        };
        (0..clicks).for_each(|_| batch.push(&click));
        batch
    }

    #[tokio::test]
    async fn a_batch_is_counted_once_however_often_it_arrives() {
        let directory = tempfile::tempdir().unwrap();
        let stats = SqliteStats::open(directory.path()).unwrap();
        stats.apply(vec![batch(1, 1, "a", 3, 0)]).await.unwrap();
        let again =
            vec![batch(1, 1, "a", 3, 0), batch(1, 2, "b", 5, 0), batch(1, 2, "b", 5, 0), batch(2, 1, "a", 1, 0)];
        assert_eq!(stats.apply(again).await.unwrap(), Applied { clicks: 6, repeated_batches: 2 });
        assert_eq!(stats.totals(vec![key("a"), key("none"), key("b")]).await.unwrap(), [4, 0, 5]);
    }

    #[tokio::test]
    async fn recent_clicks_outrank_many_old_ones() {
        let directory = tempfile::tempdir().unwrap();
        let stats = SqliteStats::open(directory.path()).unwrap();
        let batches = vec![batch(1, 1, "old", 100, 0), batch(1, 2, "new", 2, 10), batch(1, 3, "top", 30, 8)];
        stats.apply(batches).await.unwrap();
        let (pages, mut ranked) = mpsc::channel(4);
        stats.rank(10 * DAY_MS, pages).await.unwrap();
        assert_eq!(ranked.recv().await.unwrap(), ["top", "new", "old"].map(|code| key(code).into_bytes()));
    }
}
