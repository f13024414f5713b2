//! Reads all that the embedded stats hold, for stats that are shared.

use jiff::Timestamp;
use rusqlite::Connection;

use super::{SqliteStats, marks, once, table};
use crate::analytics::once::{self as shared, Mark, PAGE_NUMBERS};
use crate::analytics::rollup::entries::Total;
use crate::analytics::rollup::{DAY_MS, Resolution};
use crate::analytics::{Carried, CarriedCell, Retention, SharedStats, Stats};
use crate::error::Result;

/// One part has this many rows, or this many bytes of cells.
const PART_ROWS: usize = 5000;
const PART_BYTES: usize = 8 << 20;

impl SqliteStats {
    /// Nothing else may use either meanwhile. `file` is a reader of these stats.
    pub async fn copy_to(&self, file: &Connection, target: &dyn SharedStats) -> Result<()> {
        // Then each resolution holds every click. Later ones would go into all three, as late ones do.
        self.empty_the_inbox().await?;
        while self.tend(Timestamp::now().as_millisecond() + 2 * DAY_MS, Retention::default()).await? {}
        for resolution in Resolution::ALL {
            let mut from = table::key(resolution, 0, &[]);
            while let cells @ [.., last] = &cells(file, resolution, from.clone())?[..] {
                from = table::key(resolution, last.minute, &[&last.scope[..], &[0]].concat());
                target.take_in(Carried::Cells(cells)).await?;
            }
        }
        let mut statement = file.prepare("SELECT scope, clicks, heat, heat_day FROM totals")?;
        let mut totals = statement.query_map([], |row| {
            Ok(Total { scope: row.get(0)?, clicks: row.get(1)?, heat: row.get(2)?, day: row.get(3)? })
        })?;
        while let part @ [_, ..] = &totals.by_ref().take(PART_ROWS).collect::<rusqlite::Result<Vec<_>>>()?[..] {
            target.take_in(Carried::Totals(part)).await?;
        }
        copy_marks(file, target).await
    }
}

fn cells(file: &Connection, resolution: Resolution, from: table::RowKey) -> Result<Vec<CarriedCell>> {
    let (end, mut cells) = (table::key(resolution, u32::MAX.into(), &[]), Vec::new());
    let stop = table::nth(file, from.clone()..end.clone(), PART_ROWS as i64)?;
    let mut size_bytes = 0;
    table::scan(file, from..stop.map_or(end, |(minute, scope)| table::key(resolution, minute, &scope)), |row| {
        if size_bytes < PART_BYTES {
            let cell = row.open(|encoded| Ok(encoded.to_vec()))?;
            size_bytes += cell.len();
            cells.push(CarriedCell {
                scope: row.scope.to_vec(),
                resolution,
                minute: row.minute,
                clicks: row.clicks,
                cell,
            });
        }
        Ok(())
    })?;
    Ok(cells)
}

async fn copy_marks(file: &Connection, target: &dyn SharedStats) -> Result<()> {
    let (mut ranges, mut count, mut reached) = (shared::Marks::default(), 0, None);
    let mut statement = file.prepare("SELECT boot, first, last FROM logged_ranges ORDER BY boot, first")?;
    for range in statement.query_map([], |row| <(i64, i64, i64)>::try_from(row))? {
        let [boot, first, last] = <[i64; 3]>::from(range?).map(i64::cast_unsigned);
        // A page goes in one piece.
        if count >= PART_ROWS && reached != Some((boot, first / PAGE_NUMBERS)) {
            target.take_in(Carried::Marks(&std::mem::take(&mut ranges).changed().collect::<Vec<_>>())).await?;
            count = 0;
        }
        ranges.cover(boot, first..last + 1);
        (count, reached) = (count + 1, Some((boot, last / PAGE_NUMBERS)));
    }
    let kept = Mark::of_retention(marks::read(file)?.0.map(|mark| mark.kept_from));
    let rest: Vec<_> = once::boots(file, -1)?.iter().map(Mark::of_boot).chain(ranges.changed()).chain([kept]).collect();
    target.take_in(Carried::Marks(&rest)).await
}
