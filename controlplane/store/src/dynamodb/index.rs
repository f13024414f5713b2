//! The indexes of links. They are items of the table itself, since DynamoDB's own indexes lag behind their table.
//!
//! An index has a *root* partition. One partition takes 1,000 writes a second, so the entries of a busy index are
//! *spread*: over buckets of about an hour, and over 16 shards in each. The root has a *marker* for each such partition.
//!
//! An entry's key names the revision of its link from which it holds. So no key is stored again once it has been
//! deleted, and entries need no condition: a write that comes late can only bring back a stale one, which readers skip.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use carom_engines::Result;
use carom_model::limits::{COUNTED_LABELS, UNSPREAD_ENTRIES};
use carom_model::link::{Link, LinkId};
use carom_model::list::Index;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

use super::table::{Item, ItemKey, Query, Table, side_by_side};
use crate::shared::ids::FIRST_TICK;
use crate::sql::{damaged, labels};
use crate::traits::Expiry;

/// The lowest bits of a new link's id, which are the slot of its intent.
pub const SLOT_BITS: u32 = 11;
const SHARDS: usize = 16;
/// The markers that are read at a time. They cover at least one whole bucket.
const MARKERS: usize = 2 * SHARDS + 1;
const COUNTED_FOR: Duration = Duration::from_secs(3600);

/// The first letters of the sort keys.
const MARKER: char = 'b';
const ENTRY: char = 'e';

/// The name of an index, and of its root. That of an owner or a tag is a hash, which outlasts their erasure harmlessly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Label(String);

/// What an index is ordered by: a link's id, and in the index of expiries the second before that.
pub type Position = i128;

/// Where a link's entry in one index is.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The revision that has added it.
    pub since: u64,
    pub is_spread: bool,
}

pub struct Entry {
    pub position: Position,
    /// The link's domain and code.
    pub reference: String,
}

/// The part of an index that is yet to be read.
#[derive(Clone)]
pub struct Cursor {
    pub label: Label,
    pub range: RangeInclusive<Position>,
    pub is_rising: bool,
}

pub fn expiry_position((second, id): Expiry) -> Position {
    Position::from(second) << 64 | Position::from(id.0)
}

impl Label {
    pub fn expiries() -> Self {
        Self("expiries".into())
    }

    pub fn hashed(label: &[u8]) -> Self {
        Self(format!("index#{:032x}", xxh3_128(label)))
    }

    pub fn of_index(index: &Index) -> Self {
        match (index, labels::of_index(index)) {
            (_, Some(label)) => Self::hashed(&label),
            (Index::Owner(owner), _) => Self::hashed(&[b"o", owner.as_bytes()].concat()),
            _ => Self("all".into()),
        }
    }

    /// The indexes that have the link, and its position in each.
    pub fn all_of(link: &Link) -> Vec<(Self, Position)> {
        let owners = (!link.is_erased()).then(|| Index::Owner(link.owner.clone()));
        let own = owners.into_iter().chain([Index::All]).map(|index| Self::of_index(&index));
        let by_id = own.chain(labels::but_expiry(link).into_iter().map(|label| Self::hashed(&label)));
        let expiry = labels::listed_expiry(link).map(|second| (Self::expiries(), expiry_position((second, link.id))));
        by_id.map(|label| (label, link.id.0.into())).chain(expiry).collect()
    }

    pub fn entry_key(&self, position: Position, Place { since, is_spread }: Place) -> ItemKey {
        let partition = if is_spread { self.partition(&self.marker(position).sort) } else { self.0.clone() };
        ItemKey { partition, sort: format!("{}.{since:x}", sort_key(ENTRY, position)) }
    }

    /// The marker of the partition that a spread entry goes to.
    pub fn marker(&self, position: Position) -> ItemKey {
        // Ids that were counted differ in their lowest bits, and those that follow the clock above their slot's.
        let shard = (position ^ position >> SLOT_BITS) as usize % SHARDS;
        ItemKey { partition: self.0.clone(), sort: format!("{}.{shard:x}", sort_key(MARKER, self.bucket(position))) }
    }

    fn partition(&self, marker: &str) -> String {
        format!("{}#{marker}", self.0)
    }

    /// The first position in the bucket of this one.
    fn bucket(&self, position: Position) -> Position {
        let bits = match position {
            _ if *self == Self::expiries() => 64 + 12,
            counted if counted < FIRST_TICK.into() => 22,
            _ => 43,
        };
        position >> bits << bits
    }
}

/// They sort as their positions do.
fn sort_key(kind: char, position: Position) -> String {
    format!("{kind}{:032x}", (position ^ Position::MIN).cast_unsigned())
}

fn position_of(item: &Item) -> Result<Position> {
    let digits = item.key.sort.get(1..33).and_then(|digits| u128::from_str_radix(digits, 16).ok());
    Ok(digits.ok_or_else(damaged)?.cast_signed() ^ Position::MIN)
}

impl Cursor {
    /// The links between these two, which are left out.
    pub fn between(label: Label, after: LinkId, before: LinkId, is_rising: bool) -> Self {
        Self { label, range: Position::from(after.0) + 1..=Position::from(before.0) - 1, is_rising }
    }

    /// Whether the index has any entry or marker. It takes one request, and most indexes of claims have none.
    pub async fn is_worth_reading(&self, table: &Table) -> Result<bool> {
        let query = Query { partition: self.label.0.clone(), between: None, is_rising: true, limit: 1 };
        Ok(!table.query(query).await?.is_empty())
    }

    /// Returns the next entries, each position once. There are fewer than `limit` only at the end.
    pub async fn next(&mut self, table: &Table, limit: usize) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        while found.len() < limit && !self.range.is_empty() {
            let (entries, reached) = self.step(table, limit - found.len()).await?;
            found.extend(entries);
            found.truncate(limit);
            let reached = found.last().filter(|_| found.len() == limit).map_or(reached, |last| last.position);
            let (&first, &last) = (self.range.start(), self.range.end());
            self.range = if self.is_rising { reached + 1..=last } else { first..=reached - 1 };
        }
        Ok(found)
    }

    /// Reads a page of the root and of the next partitions. Returns the position up to which those pages are complete,
    /// and the entries up to there.
    async fn step(&self, table: &Table, wanted: usize) -> Result<(Vec<Entry>, Position)> {
        let (label, &first, &last) = (&self.label, self.range.start(), self.range.end());
        let read = |partition: String, kind, from, limit| {
            let between = Some([sort_key(kind, from), sort_key(kind, last) + "~"]);
            let page = table.query(Query { partition, between, is_rising: self.is_rising, limit });
            async move { Ok((page.await?, limit)) }
        };
        let (root, (mut markers, _)) = tokio::try_join!(
            read(label.0.clone(), ENTRY, first, wanted),
            read(label.0.clone(), MARKER, label.bucket(first), MARKERS)
        )?;
        let mut bounds = vec![if self.is_rising { last } else { first }];
        if let Some(cut) = markers.get(MARKERS - 1).map(position_of).transpose()? {
            // That bucket may have more partitions, so it is left for the next step.
            markers.retain(|marker| position_of(marker).is_ok_and(|bucket| bucket != cut));
            bounds.push(if self.is_rising { cut - 1 } else { markers.last().map_or(Ok(cut), position_of)? });
        }
        let each = wanted.min(2 * wanted / markers.len().clamp(1, SHARDS) + 2);
        let shards = markers.iter().map(|marker| read(label.partition(&marker.key.sort), ENTRY, first, each)).collect();
        let mut entries = Vec::new();
        for (page, limit) in side_by_side(shards).await?.into_iter().chain([root]) {
            bounds.extend(page.get(limit - 1).map(position_of).transpose()?);
            for item in page {
                entries.push(Entry { position: position_of(&item)?, reference: item.value });
            }
        }
        let distance = |position: Position| if self.is_rising { position } else { !position };
        let reached = bounds.into_iter().min_by_key(|&bound| distance(bound)).unwrap_or(last);
        entries.retain(|entry| distance(entry.position) <= distance(reached));
        entries.sort_unstable_by_key(|entry| distance(entry.position));
        entries.dedup_by_key(|entry| entry.position);
        Ok((entries, reached))
    }
}

/// What one control plane has lately added to each index, from which it tells the busy ones.
pub struct Traffic {
    since: Instant,
    entries: HashMap<Label, u32>,
    /// Markers that the table is known to have.
    marked: HashSet<ItemKey>,
}

impl Traffic {
    pub fn new() -> Self {
        Self { since: Instant::now(), entries: HashMap::new(), marked: HashSet::new() }
    }

    /// Counts a new entry, and returns whether it is to be spread.
    pub fn spreads(&mut self, label: &Label) -> bool {
        if self.since.elapsed() > COUNTED_FOR || self.marked.len() >= COUNTED_LABELS {
            *self = Self::new();
        }
        let mut least_kept = 1;
        while self.entries.len() >= COUNTED_LABELS {
            least_kept *= 2;
            self.entries.retain(|_, count| u64::from(*count) >= least_kept);
        }
        let count = self.entries.entry(label.clone()).or_default();
        *count = count.saturating_add(1);
        *count > UNSPREAD_ENTRIES
    }

    pub fn is_marked(&self, marker: &ItemKey) -> bool {
        self.marked.contains(marker)
    }

    pub fn note_marked(&mut self, markers: impl IntoIterator<Item = ItemKey>) {
        self.marked.extend(markers);
    }
}
