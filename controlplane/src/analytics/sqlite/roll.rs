//! Rolls minutes up into quarters, and quarters into days, once those are over; and drops what is past its retention.
//!
//! Adding each click to its day at once would rewrite a busy link's whole day again and again.

use std::collections::BTreeMap;

use rusqlite::Connection;

use super::marks;
use super::table::{self, Adder, key};
use crate::analytics::Retention;
use crate::analytics::rollup::scope::AFTER_ALL;
use crate::analytics::rollup::{Cell, Mark, Resolution, quarter_of_day};
use crate::error::Result;

/// The rows that one transaction reads or deletes, so that deliveries never wait long behind it.
const STEP_ROWS: i64 = 6000;

/// A quarter counts as over this many minutes after its end, when the inbox has passed its clicks on.
const GRACE_MINUTES: i64 = 2;

/// True if it did anything.
pub fn roll(db: &Connection, now: i64) -> Result<bool> {
    let marks = marks::read(db)?;
    let ends =
        [(Resolution::Quarter, now - GRACE_MINUTES), (Resolution::Day, marks[Resolution::Quarter].rolled_minute)];
    for (resolution, end) in ends {
        let (mark, end) = (&marks[resolution], resolution.floor(end));
        if mark.rolled_minute < end {
            let finer = resolution.finer().unwrap_or(resolution);
            let next =
                table::next_bucket(db, finer, mark.rolled_minute)?.map_or(end, |next| resolution.floor(next).min(end));
            if next > mark.rolled_minute {
                marks::save(db, resolution, Mark { rolled_minute: next, rolled_scope: Vec::new(), ..*mark })?;
            } else {
                step(db, resolution, mark)?;
            }
            return Ok(true);
        }
    }
    Ok(false)
}

/// Rolls up the next scopes of the bucket that `mark` is at.
pub fn step(db: &Connection, resolution: Resolution, mark: &Mark) -> Result<()> {
    let finer = resolution.finer().unwrap_or(resolution);
    let (first, count) = (mark.rolled_minute, resolution.minutes() / finer.minutes());
    let parts = || (0..count).map(|part| first + part * finer.minutes());
    let mut end = AFTER_ALL.to_vec();
    for minute in parts() {
        let keys = key(finer, minute, &mark.rolled_scope)..key(finer, minute, &end);
        end = table::nth(db, keys, STEP_ROWS / count)?.map_or(end, |(_, scope)| scope);
    }

    let mut cells: BTreeMap<Vec<u8>, Cell> = BTreeMap::new();
    for minute in parts() {
        table::scan(db, key(finer, minute, &mark.rolled_scope)..key(finer, minute, &end), |row| {
            let cell = cells.entry(row.scope.to_vec()).or_default();
            if resolution == Resolution::Day {
                cell.count_quarter(quarter_of_day(minute), row.clicks);
            }
            row.open(|encoded| cell.merge(encoded).map(drop))
        })?;
    }
    let mut adder = Adder::new(db)?;
    cells.into_iter().try_for_each(|(scope, cell)| adder.add(&key(resolution, first, &scope), cell))?;
    let (rolled_minute, rolled_scope) =
        if end == AFTER_ALL { (first + resolution.minutes(), Vec::new()) } else { (first, end) };
    marks::save(db, resolution, Mark { rolled_minute, rolled_scope, ..*mark })
}

/// True if more is left to drop.
pub fn expire(db: &Connection, now: i64, retention: Retention) -> Result<bool> {
    let (marks, mut has_more) = (marks::read(db)?, false);
    for (resolution, kept_from) in Resolution::ALL.into_iter().zip(marks.to_keep(now, retention)) {
        let mark = &marks[resolution];
        if kept_from != mark.kept_from {
            marks::save(db, resolution, Mark { kept_from, rolled_scope: mark.rolled_scope.clone(), ..*mark })?;
        }
        let (start, end) = (key(resolution, 0, &[]), key(resolution, kept_from, &[]));
        let stop = table::nth(db, start.clone()..end.clone(), STEP_ROWS)?;
        has_more |= stop.is_some();
        table::delete(db, start..stop.map_or(end, |(minute, scope)| key(resolution, minute, &scope)))?;
    }
    Ok(has_more)
}
