//! Aggregates as they wait in an inbox.
//!
//! Each shard has two blobs. One holds the entries' *heads*, which are their scopes, minutes, clicks and sizes, and the
//! other their aggregates. Totals need only the first.

use carom_engines::Result;
use carom_link::varint;

use super::{Aggregate, Resolution, SHARDS, Scope, damaged, quarter_of_day};

pub struct Entries(Vec<(Vec<u8>, Vec<u8>)>);

impl Default for Entries {
    fn default() -> Self {
        Self(vec![Default::default(); SHARDS.into()])
    }
}

impl Entries {
    /// Adds an entry, and returns its aggregate as `encode` wrote it.
    #[inline]
    pub fn push(&mut self, scope: &Scope, minute: i64, clicks: u64, encode: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        let (heads, aggregates) = &mut self.0[usize::from(scope.shard())];
        let start = aggregates.len();
        encode(aggregates);
        varint::write_bytes(heads, &scope.0);
        [minute.cast_unsigned(), clicks, (aggregates.len() - start) as u64]
            .into_iter()
            .for_each(|number| varint::write(heads, number));
        &aggregates[start..]
    }

    /// Returns each shard that has entries, with its heads and its aggregates.
    pub fn shards(&self) -> impl Iterator<Item = (u8, &Vec<u8>, &Vec<u8>)> {
        (0..SHARDS)
            .zip(&self.0)
            .filter(|(_, (heads, _))| !heads.is_empty())
            .map(|(shard, (heads, aggregates))| (shard, heads, aggregates))
    }
}

pub struct Entry<'a> {
    pub scope: &'a [u8],
    pub minute: i64,
    pub clicks: u64,
    pub aggregate: &'a [u8],
}

/// Reads the entries of one row of an inbox. Without `aggregates`, each entry's aggregate is empty.
pub fn parse<'a>(mut heads: &'a [u8], mut aggregates: Option<&'a [u8]>) -> impl Iterator<Item = Result<Entry<'a>>> {
    std::iter::from_fn(move || {
        let is_over = heads.is_empty();
        let mut read = || {
            let (scope, minute) = (varint::read_bytes(&mut heads)?, varint::read(&mut heads)?.cast_signed());
            let (clicks, size_bytes) = (varint::read(&mut heads)?, varint::read(&mut heads)? as usize);
            let aggregate =
                aggregates.as_mut().map_or(Some(&[][..]), |aggregates| aggregates.split_off(..size_bytes))?;
            Some(Entry { scope, minute, clicks, aggregate })
        };
        (!is_over).then(|| read().ok_or_else(damaged))
    })
}

/// Returns all entries of some rows, sorted by scope and minute.
pub fn sorted(rows: &[(Vec<u8>, Vec<u8>)]) -> Result<Vec<Entry<'_>>> {
    let mut entries: Vec<_> =
        rows.iter().flat_map(|(heads, aggregates)| parse(heads, Some(aggregates))).collect::<Result<_>>()?;
    entries.sort_unstable_by_key(|entry| (entry.scope, entry.minute));
    Ok(entries)
}

/// Adds up entries that belong to one scope and bucket.
pub fn sum(entries: &[Entry<'_>], resolution: Resolution) -> Result<Aggregate> {
    let mut aggregate = Aggregate::default();
    for entry in entries {
        aggregate.merge(entry.aggregate)?;
        if resolution == Resolution::Day {
            aggregate.count_quarter(quarter_of_day(entry.minute), entry.clicks);
        }
    }
    Ok(aggregate)
}

/// A link's clicks since it was made.
#[derive(Clone, Default)]
pub struct Total {
    pub scope: Vec<u8>,
    pub clicks: i64,
    /// Ranks links for the hot set: each click or bot adds 1024, and is halved for each day from then until `day`.
    pub heat: i64,
    /// The day of the last click, counted from 1970.
    pub day: i64,
}

/// Returns what sorted entries add to the totals, for each scope and day.
pub fn totals<'a>(entries: &'a [Entry<'_>]) -> impl Iterator<Item = Total> + 'a {
    let day = |entry: &Entry<'_>| entry.minute / Resolution::Day.minutes();
    entries.chunk_by(move |a, b| a.scope == b.scope && day(a) == day(b)).map(move |alike| {
        let clicks: u64 = alike.iter().map(|entry| entry.clicks).sum();
        let heat = 1024 * (clicks + alike.iter().map(|entry| Aggregate::bots_in(entry.aggregate)).sum::<u64>());
        Total {
            scope: alike[0].scope.to_vec(),
            clicks: clicks.cast_signed(),
            heat: heat.cast_signed(),
            day: day(&alike[0]),
        }
    })
}
