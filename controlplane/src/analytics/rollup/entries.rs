//! Cells on their way through an inbox. For each shard there are two blobs: the entries' heads, and their cells.

use carom_link::varint;

use super::{Cell, Resolution, SHARDS, Scope, damaged, quarter_of_day};
use crate::error::Result;

pub struct Entries(Vec<(Vec<u8>, Vec<u8>)>);

impl Default for Entries {
    fn default() -> Self {
        Self(vec![Default::default(); SHARDS.into()])
    }
}

impl Entries {
    /// Gives the cell as `encode` wrote it.
    #[inline]
    pub fn push(&mut self, scope: &Scope, minute: i64, clicks: u64, encode: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        let (heads, cells) = &mut self.0[usize::from(scope.shard())];
        let start = cells.len();
        encode(cells);
        varint::write_bytes(heads, &scope.0);
        [minute.cast_unsigned(), clicks, (cells.len() - start) as u64]
            .into_iter()
            .for_each(|number| varint::write(heads, number));
        &cells[start..]
    }

    /// Those that have any: each with its heads and its cells.
    pub fn shards(&self) -> impl Iterator<Item = (u8, &Vec<u8>, &Vec<u8>)> {
        (0..SHARDS)
            .zip(&self.0)
            .filter(|(_, (heads, _))| !heads.is_empty())
            .map(|(shard, (heads, cells))| (shard, heads, cells))
    }
}

pub struct Entry<'a> {
    pub scope: &'a [u8],
    pub minute: i64,
    pub clicks: u64,
    pub cell: &'a [u8],
}

/// Without `cells`, each entry's cell is empty.
pub fn parse<'a>(mut heads: &'a [u8], mut cells: Option<&'a [u8]>) -> impl Iterator<Item = Result<Entry<'a>>> {
    std::iter::from_fn(move || {
        let is_over = heads.is_empty();
        let mut read = || {
            let (scope, minute) = (varint::read_bytes(&mut heads)?, varint::read(&mut heads)?.cast_signed());
            let (clicks, size_bytes) = (varint::read(&mut heads)?, varint::read(&mut heads)? as usize);
            let cell = cells.as_mut().map_or(Some(&[][..]), |cells| cells.split_off(..size_bytes))?;
            Some(Entry { scope, minute, clicks, cell })
        };
        (!is_over).then(|| read().ok_or_else(damaged))
    })
}

/// All entries of some rows, by scope and minute.
pub fn sorted(rows: &[(Vec<u8>, Vec<u8>)]) -> Result<Vec<Entry<'_>>> {
    let mut entries: Vec<_> =
        rows.iter().flat_map(|(heads, cells)| parse(heads, Some(cells))).collect::<Result<_>>()?;
    entries.sort_unstable_by_key(|entry| (entry.scope, entry.minute));
    Ok(entries)
}

/// Takes entries of one scope and bucket.
pub fn sum(entries: &[Entry<'_>], resolution: Resolution) -> Result<Cell> {
    let mut cell = Cell::default();
    for entry in entries {
        cell.merge(entry.cell)?;
        if resolution == Resolution::Day {
            cell.count_quarter(quarter_of_day(entry.minute), entry.clicks);
        }
    }
    Ok(cell)
}

/// A link's clicks since it was made.
#[derive(Clone, Default)]
pub struct Total {
    pub scope: Vec<u8>,
    pub clicks: i64,
    /// Clicks and bots times 1024, halved for each day since `day`, which is that of the last. It chooses the hot set.
    pub heat: i64,
    pub day: i64,
}

/// What sorted entries add, for each scope and day.
pub fn totals<'a>(entries: &'a [Entry<'_>]) -> impl Iterator<Item = Total> + 'a {
    let day = |entry: &Entry<'_>| entry.minute / Resolution::Day.minutes();
    entries.chunk_by(move |a, b| a.scope == b.scope && day(a) == day(b)).map(move |alike| {
        let clicks: u64 = alike.iter().map(|entry| entry.clicks).sum();
        let heat = 1024 * (clicks + alike.iter().map(|entry| Cell::bots_in(entry.cell)).sum::<u64>());
        Total {
            scope: alike[0].scope.to_vec(),
            clicks: clicks.cast_signed(),
            heat: heat.cast_signed(),
            day: day(&alike[0]),
        }
    })
}
