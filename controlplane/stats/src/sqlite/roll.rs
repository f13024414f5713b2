//! Rolls minutes up into quarters, and quarters into days, once those are over; and drops what is past its retention.
//!
//! Adding each click to its day at once would rewrite a busy link's whole day again and again.

use std::collections::BTreeMap;

use carom_engines::{Progress, Result};
use rusqlite::Connection;

use super::table::{self, AggregateWriter, key};
use crate::rollup::scope::AFTER_ALL;
use crate::rollup::{Aggregate, Extent, Resolution, Retention, quarter_of_day};

/// The rows that one transaction reads or deletes, so that deliveries never wait long behind it.
const STEP_ROWS: i64 = 6000;

/// A quarter counts as over this many minutes after its end, when the inbox has passed its clicks on.
const GRACE_MINUTES: i64 = 2;

/// Does one step of rolling up. `now` is a minute.
pub fn roll(db: &Connection, now: i64) -> Result<Progress> {
    let extents = table::extents(db)?;
    let ends =
        [(Resolution::Quarter, now - GRACE_MINUTES), (Resolution::Day, extents[Resolution::Quarter].rolled_minute)];
    for (resolution, end) in ends {
        let (extent, end) = (&extents[resolution], resolution.floor(end));
        if extent.rolled_minute < end {
            let finer = resolution.finer().unwrap_or(resolution);
            let next = table::next_bucket(db, finer, extent.rolled_minute)?
                .map_or(end, |next| resolution.floor(next).min(end));
            if next > extent.rolled_minute {
                table::save_extent(
                    db,
                    resolution,
                    Extent { rolled_minute: next, rolled_scope: Vec::new(), ..*extent },
                )?;
            } else {
                step(db, resolution, extent)?;
            }
            return Ok(Progress::More);
        }
    }
    Ok(Progress::Done)
}

/// Rolls up the next scopes of the bucket that `extent` is at.
pub fn step(db: &Connection, resolution: Resolution, extent: &Extent) -> Result<()> {
    let finer = resolution.finer().unwrap_or(resolution);
    let (first, count) = (extent.rolled_minute, resolution.minutes() / finer.minutes());
    let parts = || (0..count).map(|part| first + part * finer.minutes());
    let mut end = AFTER_ALL.to_vec();
    for minute in parts() {
        let keys = key(finer, minute, &extent.rolled_scope)..key(finer, minute, &end);
        end = table::nth(db, keys, STEP_ROWS / count)?.map_or(end, |(_, scope)| scope);
    }

    let mut aggregates: BTreeMap<Vec<u8>, Aggregate> = BTreeMap::new();
    for minute in parts() {
        table::scan(db, key(finer, minute, &extent.rolled_scope)..key(finer, minute, &end), |row| {
            let aggregate = aggregates.entry(row.scope.to_vec()).or_default();
            if resolution == Resolution::Day {
                aggregate.count_quarter(quarter_of_day(minute), row.clicks);
            }
            row.open(|encoded| aggregate.merge(encoded).map(drop))
        })?;
    }
    let mut writer = AggregateWriter::new(db)?;
    aggregates.into_iter().try_for_each(|(scope, aggregate)| writer.add(&key(resolution, first, &scope), aggregate))?;
    let (rolled_minute, rolled_scope) =
        if end == AFTER_ALL { (first + resolution.minutes(), Vec::new()) } else { (first, end) };
    table::save_extent(db, resolution, Extent { rolled_minute, rolled_scope, ..*extent })
}

/// Deletes some of the aggregates that are past their retention.
pub fn expire(db: &Connection, now: i64, retention: Retention) -> Result<Progress> {
    let (extents, mut has_more) = (table::extents(db)?, false);
    for (resolution, kept_from) in Resolution::ALL.into_iter().zip(extents.to_keep(now, retention)) {
        let extent = &extents[resolution];
        if kept_from != extent.kept_from {
            table::save_extent(
                db,
                resolution,
                Extent { kept_from, rolled_scope: extent.rolled_scope.clone(), ..*extent },
            )?;
        }
        let (start, end) = (key(resolution, 0, &[]), key(resolution, kept_from, &[]));
        let stop = table::nth(db, start.clone()..end.clone(), STEP_ROWS)?;
        has_more |= stop.is_some();
        table::delete(db, start..stop.map_or(end, |(minute, scope)| key(resolution, minute, &scope)))?;
    }
    Ok(Progress::more_if(has_more))
}
