//! Turns new clicks into *entries*, which are aggregates as they wait in an inbox, and reads those back.
//!
//! Each shard has two blobs. One holds the entries' *heads*, which are their scopes, minutes, clicks and sizes, and the
//! other their aggregates. Totals need only the first.

use std::cmp::Reverse;

use carom_engines::Result;
use carom_link::{DomainId, Key, varint};
use carom_model::limits::KEPT_VALUES;
use carom_wire::UnknownCode;
use hashbrown::{HashMap, hash_map};

use super::{Aggregate, Extent, MINUTE_MS, Resolution, SHARDS, Scope, damaged, quarter_of_day};
use crate::enrich::EnrichedClick;
use crate::question::{Dimension, LinkTotal, OwnerId, Subject};

#[derive(Default)]
struct Group<'a> {
    aggregate: Aggregate,
    links: Vec<(Reverse<u64>, Key<'a>)>,
}

/// Sums new clicks by minute: for each link, for each group that the link is in, and for the unknown codes.
pub fn summarize(clicks: &[EnrichedClick<'_>], unknown_codes: &[UnknownCode]) -> Entries {
    // Sorting by a hash is quicker than by the key, and a collision only costs an entry more.
    let place = |click: &EnrichedClick<'_>| {
        (xxhash_rust::xxh3::xxh3_64(click.key.as_bytes()) as u32, (click.time_ms / MINUTE_MS) as u32)
    };
    let mut order: Vec<_> = clicks.iter().map(|click| (place(click), click)).collect();
    order.sort_unstable_by_key(|(place, _)| *place);

    let mut entries = Entries(vec![Default::default(); SHARDS.into()]);
    let mut groups: HashMap<(OwnerId, DomainId, &str, i64), Group<'_>> = HashMap::new();
    for alike in order.chunk_by(|a, b| a.0 == b.0 && a.1.key == b.1.key) {
        let (minute, first @ EnrichedClick { key, attribution, .. }) = (i64::from(alike[0].0.1), alike[0].1);
        let clicks = alike.iter().filter(|(_, click)| !click.agent.is_bot).count() as u64;
        let encoded = entries.push(&Scope::of_link(attribution.owner, *key), minute, clicks, |out| {
            if alike.len() == 1 && clicks == 1 && first.destination == 0 && !first.is_marked() {
                return Aggregate::encode_one(first, out);
            }
            let mut aggregate = Aggregate::default();
            alike.iter().for_each(|(_, click)| aggregate.add(click));
            aggregate.encode(out);
        });
        for tag in attribution.tags.iter().map(String::as_str).chain([""]) {
            let group = groups.entry((attribution.owner, attribution.domain, tag, minute)).or_default();
            group.aggregate.merge(encoded).expect("it has just been encoded");
            group.links.push((Reverse(clicks), *key));
        }
    }

    let mut of_everyone: HashMap<_, Aggregate> = HashMap::new();
    for ((owner, domain, tag, minute), Group { mut aggregate, mut links }) in groups {
        if links.len() > KEPT_VALUES {
            links.select_nth_unstable_by_key(KEPT_VALUES, |link| link.0);
        }
        links.truncate(KEPT_VALUES);
        links.iter().for_each(|(clicks, key)| aggregate.count(Dimension::Link, key.as_bytes(), clicks.0));
        aggregate.trim();
        let encoded = entries.push_aggregate(&Scope::of_group(owner, domain, tag), minute, &mut aggregate);
        match of_everyone.entry((domain, tag, minute)) {
            hash_map::Entry::Occupied(mut sum) => _ = sum.get_mut().merge(encoded).expect("it has just been encoded"),
            hash_map::Entry::Vacant(sum) => _ = sum.insert(aggregate),
        }
    }
    for ((domain, tag, minute), mut aggregate) in of_everyone {
        aggregate.trim();
        entries.push_aggregate(&Scope::of_group(OwnerId::EVERYONE, domain, tag), minute, &mut aggregate);
    }

    let mut of_unknown_codes: HashMap<i64, Aggregate> = HashMap::new();
    for unknown in unknown_codes {
        let aggregate = of_unknown_codes.entry(unknown.time_ms / MINUTE_MS).or_default();
        aggregate.clicks += unknown.requests;
        if !unknown.path.is_empty() {
            aggregate.count(Dimension::Path, &unknown.path, unknown.requests);
        }
    }
    for (minute, mut aggregate) in of_unknown_codes {
        entries.push_aggregate(&Scope::of(&Subject::UnknownCodes), minute, &mut aggregate);
    }
    entries
}

/// The heads and the aggregates of each shard.
pub struct Entries(Vec<(Vec<u8>, Vec<u8>)>);

impl Entries {
    /// Adds an entry, and returns its aggregate as `encode` wrote it.
    #[inline]
    fn push(&mut self, scope: &Scope, minute: i64, clicks: u64, encode: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        let (heads, aggregates) = &mut self.0[usize::from(scope.shard())];
        let start = aggregates.len();
        encode(aggregates);
        varint::write_bytes(heads, &scope.0);
        for number in [minute.cast_unsigned(), clicks, (aggregates.len() - start) as u64] {
            varint::write(heads, number);
        }
        &aggregates[start..]
    }

    fn push_aggregate(&mut self, scope: &Scope, minute: i64, aggregate: &mut Aggregate) -> &[u8] {
        self.push(scope, minute, aggregate.clicks, |out| aggregate.encode(out))
    }

    /// Returns each shard that has entries, with its heads and its aggregates.
    pub fn shards(&self) -> impl Iterator<Item = (u8, &Vec<u8>, &Vec<u8>)> {
        let all = (0..SHARDS).zip(&self.0).map(|(shard, (heads, aggregates))| (shard, heads, aggregates));
        all.filter(|(_, heads, _)| !heads.is_empty())
    }
}

pub struct Entry<'a> {
    pub scope: &'a [u8],
    pub minute: i64,
    pub clicks: u64,
    pub aggregate: &'a [u8],
}

impl Entry<'_> {
    fn day(&self) -> i64 {
        self.minute / Resolution::Day.minutes()
    }

    /// Adds it to its link's total, if that link is among `totals`.
    pub fn add_to(&self, totals: &mut HashMap<&[u8], LinkTotal>) {
        if let Some(total) = totals.get_mut(self.scope) {
            total.add(self.clicks, self.day());
        }
    }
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

/// Groups sorted entries by scope and bucket. It leaves out the buckets that have been dropped, and those that are yet
/// to be rolled up from finer ones.
pub fn buckets<'a>(entries: &'a [Entry<'a>], resolution: Resolution, extent: &Extent) -> Vec<&'a [Entry<'a>]> {
    let is_stored =
        |entry: &Entry<'_>| (extent.kept_from..extent.rolled_until(resolution, entry.scope)).contains(&entry.minute);
    let all = entries.chunk_by(|a, b| a.scope == b.scope && resolution.floor(a.minute) == resolution.floor(b.minute));
    all.filter(|alike| is_stored(&alike[0])).collect()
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

/// A link's row in a table of totals.
#[derive(Default)]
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
    entries.chunk_by(|a, b| a.scope == b.scope && a.day() == b.day()).map(|alike| {
        let clicks = alike.iter().map(|entry| entry.clicks).sum::<u64>().cast_signed();
        let bots = alike.iter().map(|entry| Aggregate::bots_in(entry.aggregate)).sum::<u64>().cast_signed();
        Total { scope: alike[0].scope.to_vec(), clicks, heat: 1024 * (clicks + bots), day: alike[0].day() }
    })
}
