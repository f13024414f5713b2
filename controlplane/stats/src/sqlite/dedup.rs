//! The tables that make a click count once: a watermark for each boot, and ranges of numbers for click logs.

use carom_engines::{Progress, Result};
use carom_model::limits::CDN_MARK_DAYS;
use carom_wire::ClickBatch;
use rusqlite::{Connection, params};

use crate::dedup::{BatchOutcome, Boot, LAST_CDN_BOOT, LogSegment};
use crate::enrich::EnrichedClick;

/// Moves the watermark of the batch's boot, if the batch is new.
pub fn advance_watermark(db: &Connection, batch: &ClickBatch, now_ms: i64) -> Result<BatchOutcome> {
    let mut statement = db.prepare_cached(
        "INSERT INTO boots (edge, boot, watermark, counted, dropped, ended_cleanly, delivered_at_ms)
         VALUES (?1, ?2, ?3, ?4, max(?5, ?8 - ?4), ?6, ?7) ON CONFLICT DO UPDATE
         SET watermark = ?3, counted = counted + ?4, dropped = max(?5, ?8 - counted - ?4),
             ended_cleanly = ?6, delivered_at_ms = ?7
         WHERE watermark < ?3",
    )?;
    let (id, dropped) = (&batch.id, batch.dropped.cast_signed());
    let values = params![
        id.edge,
        id.boot.cast_signed(),
        id.number.cast_signed(),
        batch.len() as i64,
        dropped,
        batch.last,
        now_ms,
        batch.served.cast_signed()
    ];
    Ok(if statement.execute(values)? == 1 { BatchOutcome::Counted } else { BatchOutcome::Repeated })
}

/// Records the segment's numbers as counted, and returns its clicks that were not before.
pub fn take_new_clicks<'a>(db: &Connection, segment: &'a LogSegment) -> Result<Vec<EnrichedClick<'a>>> {
    let mut take_touching = db.prepare_cached(
        "DELETE FROM logged_ranges WHERE boot = ?1 AND last >= ?2 - 1 AND first <= ?3 + 1
         AND first >= coalesce((SELECT max(first) FROM logged_ranges WHERE boot = ?1 AND first < ?2), 0)
         RETURNING first, last",
    )?;
    let (boot, first) = (segment.boot.cast_signed(), segment.first_number.cast_signed());
    let last = first + segment.clicks.batch.len() as i64 - 1;
    let (mut merged, mut is_new) = ((first, last), vec![true; segment.clicks.batch.len()]);
    for range in
        take_touching.query_map([boot, first, last], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)))?
    {
        let (from, to) = range?;
        merged = (merged.0.min(from), merged.1.max(to));
        (from.max(first)..=to.min(last)).for_each(|number| is_new[(number - first) as usize] = false);
    }
    db.prepare_cached("INSERT INTO logged_ranges (boot, first, last) VALUES (?, ?, ?)")?
        .execute([boot, merged.0, merged.1])?;
    Ok(segment.clicks.clicks().zip(is_new).filter_map(|(click, is_new)| click.filter(|_| is_new)).collect())
}

/// Deletes some of the old numbers of a CDN's clicks. They are hashes and never merge, so each takes a row.
pub fn forget_old_cdn_ranges(db: &Connection) -> Result<Progress> {
    let sql = "DELETE FROM logged_ranges WHERE (boot, first) IN (SELECT boot, first FROM logged_ranges
        WHERE boot > 0 AND boot < (SELECT max(boot) FROM logged_ranges WHERE boot <= ?1) - ?2 LIMIT 10000)";
    Ok(Progress::more_if(db.prepare_cached(sql)?.execute([LAST_CDN_BOOT, CDN_MARK_DAYS])? > 0))
}

/// Returns the latest boots, or all of them if `limit` is negative.
pub fn boots(db: &Connection, limit: i64) -> Result<Vec<Boot>> {
    let mut statement = db.prepare_cached(
        "SELECT edge, boot, counted, dropped, ended_cleanly, delivered_at_ms, watermark FROM boots ORDER BY delivered_at_ms DESC LIMIT ?",
    )?;
    let boots = statement.query_map([limit], |row| {
        let number = |column| row.get(column).map(i64::cast_unsigned);
        Ok(Boot {
            edge: row.get(0)?,
            boot: number(1)?,
            watermark: number(6)?,
            counted: number(2)?,
            dropped: number(3)?,
            ended_cleanly: row.get(4)?,
            delivered_at_ms: row.get(5)?,
        })
    })?;
    Ok(boots.collect::<rusqlite::Result<_>>()?)
}
