//! The tables that make a click count once: a watermark for each boot, and ranges of numbers for click logs.

use std::ops::Range;

use carom_engines::{Progress, Result};
use carom_model::limits::CDN_MARK_DAYS;
use carom_wire::BatchId;
use rusqlite::{Connection, OptionalExtension, Row};
use serde_json::json;

use crate::dedup::{Boot, History, LAST_CDN_BOOT};

const BOOT_COLUMNS: &str = "edge, boot, watermark, counted, dropped, ended_cleanly, delivered_at_ms, gaps";

impl History for &Connection {
    fn boot(&self, batch: &BatchId) -> Result<Option<Boot>> {
        let sql = format!("SELECT {BOOT_COLUMNS} FROM boots WHERE edge = ? AND boot = ?");
        Ok(self.prepare_cached(&sql)?.query_row((&batch.edge, batch.boot.cast_signed()), read_boot).optional()?)
    }

    fn save_boot(&mut self, boot: &Boot) -> Result<()> {
        let [id, watermark, counted, dropped] =
            [boot.boot, boot.watermark, boot.counted, boot.dropped].map(u64::cast_signed);
        self.prepare_cached(&format!("REPLACE INTO boots ({BOOT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"))?.execute(
            (
                &boot.edge,
                id,
                watermark,
                counted,
                dropped,
                boot.ended_cleanly,
                boot.delivered_at_ms,
                json!(boot.gaps).to_string(),
            ),
        )?;
        Ok(())
    }

    fn cover(&mut self, boot: u64, numbers: Range<u64>) -> Result<Vec<Range<u64>>> {
        let mut take_touching = self.prepare_cached(
            "DELETE FROM logged_ranges WHERE boot = ?1 AND last >= ?2 - 1 AND first <= ?3 + 1
             AND first >= coalesce((SELECT max(first) FROM logged_ranges WHERE boot = ?1 AND first < ?2), 0)
             RETURNING first, last",
        )?;
        let [boot, mut first, mut last] = [boot, numbers.start, numbers.end - 1].map(u64::cast_signed);
        let mut old = Vec::new();
        for range in take_touching.query_map([boot, first, last], |row| <(i64, i64)>::try_from(row))? {
            let (from, to) = range?;
            (first, last) = (first.min(from), last.max(to));
            old.push(from.cast_unsigned()..to.cast_unsigned() + 1);
        }
        self.prepare_cached("INSERT INTO logged_ranges (boot, first, last) VALUES (?, ?, ?)")?
            .execute([boot, first, last])?;
        Ok(old)
    }
}

/// Deletes some of the old numbers of a CDN's clicks. They are hashes and never merge, so each takes a row.
pub fn forget_old_cdn_ranges(db: &Connection) -> Result<Progress> {
    let sql = "DELETE FROM logged_ranges WHERE (boot, first) IN (SELECT boot, first FROM logged_ranges
        WHERE boot > 0 AND boot < (SELECT max(boot) FROM logged_ranges WHERE boot <= ?1) - ?2 LIMIT 10000)";
    Ok(Progress::more_if(db.prepare_cached(sql)?.execute([LAST_CDN_BOOT, CDN_MARK_DAYS])? > 0))
}

/// Returns the latest boots, or all of them if `limit` is negative.
pub fn boots(db: &Connection, limit: i64) -> Result<Vec<Boot>> {
    let sql = format!("SELECT {BOOT_COLUMNS} FROM boots ORDER BY delivered_at_ms DESC LIMIT ?");
    Ok(db.prepare_cached(&sql)?.query_map([limit], read_boot)?.collect::<rusqlite::Result<_>>()?)
}

fn read_boot(row: &Row<'_>) -> rusqlite::Result<Boot> {
    let (edge, id, watermark, counted, dropped, ended_cleanly, delivered_at_ms, gaps) = row.try_into()?;
    let gaps = serde_json::from_str(String::as_str(&gaps)).unwrap_or_default();
    let [boot, watermark, counted, dropped] = [id, watermark, counted, dropped].map(i64::cast_unsigned);
    Ok(Boot { edge, boot, watermark, counted, dropped, ended_cleanly, delivered_at_ms, gaps })
}
