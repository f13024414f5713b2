//! Copies all that the embedded stats hold into shared ones.

use carom_engines::sqlite::open_reader;
use carom_engines::{Progress, Result};
use carom_model::limits::SHARED_FILE_ROWS;
use rusqlite::Connection;

use super::{SqliteStats, dedup, table};
use crate::dedup::{Checkpoint, Checkpoints, History, PAGE_NUMBERS};
use crate::rollup::entries::Total;
use crate::rollup::{AggregateRow, DAY_MS, Resolution, Retention, damaged};
use crate::rows::{Listing, Rows};
use crate::traits::{Import, SharedStats, Stats};

/// One part of the copy has at most this many rows, or this many bytes of aggregates.
const PART_ROWS: usize = 5000;
const PART_BYTES: usize = 8 << 20;

impl SqliteStats {
    /// Replaces whatever an earlier copy has left in `target`. Nothing else may use either of them meanwhile.
    pub async fn copy_to(&self, target: &dyn SharedStats, now_ms: i64) -> Result<()> {
        target.clear().await?;
        let file = &open_reader(&self.path)?;
        // Shared stats have every click in all three resolutions, so even the buckets that are not over are rolled up. A
        // click that these stats count afterwards goes into all three, as any late click does.
        self.flush_inbox().await?;
        while self.tend(now_ms + 2 * DAY_MS, Retention::default()).await? == Progress::More {}
        for resolution in Resolution::ALL {
            let mut from = table::key(resolution, 0, &[]);
            while let aggregates @ [.., last] = &aggregates(file, resolution, from.clone())?[..] {
                from = table::key(resolution, last.minute, &[&last.scope[..], &[0]].concat());
                target.import(Import::Aggregates(aggregates), now_ms).await?;
            }
        }
        let mut statement = file.prepare("SELECT scope, clicks, heat, heat_day FROM totals")?;
        let mut totals = statement.query_map([], |row| {
            Ok(Total { scope: row.get(0)?, clicks: row.get(1)?, heat: row.get(2)?, day: row.get(3)? })
        })?;
        while let part @ [_, ..] = &totals.by_ref().take(PART_ROWS).collect::<rusqlite::Result<Vec<_>>>()?[..] {
            target.import(Import::Totals(part), now_ms).await?;
        }
        self.copy_rows(target, now_ms).await?;
        copy_checkpoints(file, target, now_ms).await
    }

    async fn copy_rows(&self, target: &dyn SharedStats, now_ms: i64) -> Result<()> {
        let Listing { segments, gone, head } = self.rows.catalog().list().await?;
        for segment in segments.chunks(1) {
            let mut all = self.rows.read_all(segment).await?.ok_or_else(damaged)?;
            all.rows.sort_unstable_by_key(|row| row.id);
            for some in all.rows.chunks(SHARED_FILE_ROWS as usize) {
                let mut part = Rows::default();
                some.iter().for_each(|row| part.push_from(&all, row));
                target.import(Import::Rows(&part), now_ms).await?;
            }
        }
        target.import(Import::Log { head, gone }, now_ms).await
    }
}

fn aggregates(file: &Connection, resolution: Resolution, from: table::RowKey) -> Result<Vec<AggregateRow>> {
    let (end, mut aggregates) = (table::key(resolution, u32::MAX.into(), &[]), Vec::new());
    let stop = table::nth(file, from.clone()..end.clone(), PART_ROWS as i64)?;
    let mut size_bytes = 0;
    table::scan(file, from..stop.map_or(end, |(minute, scope)| table::key(resolution, minute, &scope)), |row| {
        if size_bytes < PART_BYTES {
            let aggregate = row.open(|encoded| Ok(encoded.to_vec()))?;
            size_bytes += aggregate.len();
            let (scope, minute, clicks) = (row.scope.to_vec(), row.minute, row.clicks);
            aggregates.push(AggregateRow { scope, resolution, minute, clicks, aggregate });
        }
        Ok(())
    })?;
    Ok(aggregates)
}

async fn copy_checkpoints(file: &Connection, target: &dyn SharedStats, now_ms: i64) -> Result<()> {
    let (mut ranges, mut count, mut reached) = (Checkpoints::default(), 0, None);
    let mut statement = file.prepare("SELECT boot, first, last FROM logged_ranges ORDER BY boot, first")?;
    for range in statement.query_map([], |row| <(i64, i64, i64)>::try_from(row))? {
        let [boot, first, last] = <[i64; 3]>::from(range?).map(i64::cast_unsigned);
        // The ranges of one page share a checkpoint, so they must stay in one part.
        if count >= PART_ROWS && reached != Some((boot, first / PAGE_NUMBERS)) {
            target.import(Import::Checkpoints(&std::mem::take(&mut ranges).changed()), now_ms).await?;
            count = 0;
        }
        ranges.cover(boot, first..last + 1)?;
        (count, reached) = (count + 1, Some((boot, last / PAGE_NUMBERS)));
    }
    let kept = Checkpoint::of_retention(table::extents(file)?.0.map(|extent| extent.kept_from));
    let rest: Vec<_> =
        dedup::boots(file, -1)?.iter().map(Checkpoint::of_boot).chain(ranges.changed()).chain([kept]).collect();
    target.import(Import::Checkpoints(&rest), now_ms).await
}
