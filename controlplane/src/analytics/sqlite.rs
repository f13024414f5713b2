//! The embedded stats. They have a file of their own, so that counting clicks never holds up a create.

use std::path::Path;

use async_trait::async_trait;
use carom_link::KeyBuf;
use carom_wire::ClickBatch;
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::mpsc;

use super::{Applied, Stats};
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
    let mut applied = Applied::default();
    let mut clicks = Vec::new();
    for batch in batches {
        if !advance_watermark(db, batch)? {
            applied.repeated_batches += 1;
            continue;
        }
        for click in batch.clicks() {
            let click = click.map_err(|error| StoreError::Failed(error.to_string()))?;
            clicks.push((click.key.as_bytes(), click.time_ms / DAY_MS));
        }
    }
    applied.clicks = clicks.len() as u64;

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
    Ok(applied)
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
    use carom_wire::{BatchId, Click};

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
