//! Makes each click count once, however often it is delivered.
//!
//! A *boot* is one start of an edge. Its batches arrive in order, so the number of the last one that was counted, its
//! *watermark*, tells which are new. The clicks of a log arrive in any order, so the ranges of their numbers are kept.
//! Shared stats store both as named *checkpoints*, in the commit that stores the clicks: one for each boot, and one for
//! each page of a log's numbers. The embedded stats have a table for each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::enrich::{EnrichedBatch, EnrichedClick};
use crate::rollup::KeptFrom;

/// How many consecutive numbers of a log share a checkpoint. It is part of the stored names, so it never changes.
pub const PAGE_NUMBERS: u64 = 1 << 16;

/// In a CDN's log, the day takes the place of the boot. Edges choose their boots at random, and so above this.
pub const LAST_CDN_BOOT: i64 = 1 << 20;

/// The stored values of [`Checkpoint::kind`].
pub const BOOT: i64 = 0;
const LOG: i64 = 1;
pub const CDN: i64 = 2;
const OTHER: i64 = 3;

/// The name of the checkpoint that holds a [`KeptFrom`].
pub const RETENTION: &str = "retention";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchOutcome {
    Counted,
    /// It had been counted before, and has changed nothing.
    Repeated,
}

impl BatchOutcome {
    /// Picks the batches that were counted. `outcomes` has one item for each batch.
    pub fn counted<'a>(outcomes: &[Self], batches: &'a [EnrichedBatch]) -> Vec<&'a EnrichedBatch> {
        batches.iter().zip(outcomes).filter(|(_, outcome)| **outcome == Self::Counted).map(|(batch, _)| batch).collect()
    }
}

/// Clicks of a log that have consecutive numbers.
pub struct LogSegment<Clicks = EnrichedBatch> {
    pub boot: u64,
    pub first_number: u64,
    pub clicks: Clicks,
}

/// What one start of an edge has delivered. Shared stats keep this as JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct Boot {
    pub edge: String,
    pub boot: u64,
    /// The last batch that was counted. Number zero is the empty batch with which an edge announces its start.
    pub watermark: u64,
    pub counted: u64,
    /// The clicks that the edge has dropped, and those that it served in batches that never arrived.
    pub dropped: u64,
    pub ended_cleanly: bool,
    pub delivered_at_ms: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub name: String,
    pub kind: i64,
    /// Orders those of one kind: the time of a boot's last delivery, or the day of a CDN's clicks.
    pub age: i64,
    /// JSON.
    pub value: String,
}

impl Checkpoint {
    pub fn of_boot(boot: &Boot) -> Self {
        Self {
            name: boot_name(&boot.edge, boot.boot),
            kind: BOOT,
            age: boot.delivered_at_ms,
            value: json!(boot).to_string(),
        }
    }

    pub fn of_retention(kept_from: KeptFrom) -> Self {
        Self { name: RETENTION.into(), kind: OTHER, age: 0, value: json!(kept_from).to_string() }
    }

    /// Returns the value, or the default if there is no checkpoint or it cannot be read.
    pub fn read<T: DeserializeOwned + Default>(checkpoint: Option<&Self>) -> T {
        checkpoint.and_then(|checkpoint| serde_json::from_str(&checkpoint.value).ok()).unwrap_or_default()
    }
}

fn boot_name(edge: &str, boot: u64) -> String {
    format!("{boot:x} {:.64}", edge.escape_default().to_string())
}

/// Splits the numbers into pages, and returns each page's name with its part of them.
fn pages(boot: u64, numbers: Range<u64>) -> impl Iterator<Item = (String, Range<u64>)> {
    (numbers.start / PAGE_NUMBERS..numbers.end.div_ceil(PAGE_NUMBERS)).map(move |page| {
        (
            format!("{boot:x}/{page:x}"),
            numbers.start.max(page * PAGE_NUMBERS)..numbers.end.min((page + 1).saturating_mul(PAGE_NUMBERS)),
        )
    })
}

fn numbers(segment: &LogSegment) -> Range<u64> {
    segment.first_number..segment.first_number + segment.clicks.batch.len() as u64
}

#[derive(Default)]
pub struct Checkpoints {
    known: BTreeMap<String, Checkpoint>,
    changed: BTreeSet<String>,
}

impl Checkpoints {
    /// Records the numbers as counted, and returns those of them that already were.
    pub fn cover(&mut self, boot: u64, numbers: Range<u64>) -> Vec<Range<u64>> {
        let mut old = Vec::new();
        for (name, mut part) in pages(boot, numbers) {
            let mut ranges: Vec<(u64, u64)> = Checkpoint::read(self.known.get(&name));
            let wanted = part.clone();
            for (start, end) in ranges.extract_if(.., |range| range.0 <= wanted.end && wanted.start <= range.1) {
                old.push(start.max(wanted.start)..end.min(wanted.end));
                part = start.min(part.start)..end.max(part.end);
            }
            ranges.push((part.start, part.end));
            let (kind, age) =
                if (1..=LAST_CDN_BOOT.cast_unsigned()).contains(&boot) { (CDN, boot.cast_signed()) } else { (LOG, 0) };
            self.set(Checkpoint { name, kind, age, value: json!(ranges).to_string() });
        }
        old
    }

    pub fn changed(&self) -> impl Iterator<Item = Checkpoint> {
        self.changed.iter().map(|name| self.known[name].clone())
    }

    /// Moves the watermark of the batch's boot, if the batch is new.
    fn advance(&mut self, EnrichedBatch { batch, .. }: &EnrichedBatch, now_ms: i64) -> BatchOutcome {
        let old: Boot = Checkpoint::read(self.known.get(&boot_name(&batch.id.edge, batch.id.boot)));
        if old.delivered_at_ms != 0 && old.watermark >= batch.id.number {
            return BatchOutcome::Repeated;
        }
        let counted = old.counted + batch.len() as u64;
        self.set(Checkpoint::of_boot(&Boot {
            edge: batch.id.edge.clone(),
            boot: batch.id.boot,
            watermark: batch.id.number,
            counted,
            dropped: batch.dropped.max(batch.served.saturating_sub(counted)),
            ended_cleanly: batch.last,
            delivered_at_ms: now_ms,
        }));
        BatchOutcome::Counted
    }

    fn set(&mut self, checkpoint: Checkpoint) {
        self.changed.insert(checkpoint.name.clone());
        self.known.insert(checkpoint.name.clone(), checkpoint);
    }
}

/// What is to be stored in one commit.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Batches(&'a [EnrichedBatch]),
    Segments(&'a [LogSegment]),
    Checkpoints(&'a [Checkpoint]),
}

/// The part of an [`Input`] that is new.
#[derive(Default)]
pub struct Unseen<'a> {
    /// One for each batch.
    pub outcomes: Vec<BatchOutcome>,
    pub batches: Vec<&'a EnrichedBatch>,
    pub clicks: Vec<EnrichedClick<'a>>,
    /// Those that must be stored with the clicks. Without any, there is nothing to store.
    pub checkpoints: Vec<Checkpoint>,
}

/// What a commit has counted.
pub struct Applied {
    /// One for each batch.
    pub outcomes: Vec<BatchOutcome>,
    pub clicks: u64,
}

impl From<Unseen<'_>> for Applied {
    fn from(unseen: Unseen<'_>) -> Self {
        Self { outcomes: unseen.outcomes, clicks: unseen.clicks.len() as u64 }
    }
}

impl<'a> Input<'a> {
    /// Returns the names of the checkpoints that decide what is new.
    pub fn names(self) -> Vec<String> {
        let names: BTreeSet<_> = match self {
            Self::Batches(all) => all.iter().map(|one| boot_name(&one.batch.id.edge, one.batch.id.boot)).collect(),
            Self::Segments(all) => {
                all.iter().flat_map(|segment| pages(segment.boot, numbers(segment))).map(|page| page.0).collect()
            }
            Self::Checkpoints(_) => BTreeSet::new(),
        };
        names.into_iter().collect()
    }

    /// `known` are the stored checkpoints that have those names.
    pub fn deduplicate(self, known: Vec<Checkpoint>, now_ms: i64) -> Unseen<'a> {
        let mut checkpoints = Checkpoints {
            known: known.into_iter().map(|checkpoint| (checkpoint.name.clone(), checkpoint)).collect(),
            ..Checkpoints::default()
        };
        let mut unseen = Unseen::default();
        match self {
            Self::Batches(all) => {
                unseen.outcomes = all.iter().map(|batch| checkpoints.advance(batch, now_ms)).collect();
                unseen.batches = BatchOutcome::counted(&unseen.outcomes, all);
                unseen.clicks = unseen.batches.iter().flat_map(|batch| batch.clicks()).flatten().collect();
            }
            Self::Segments(all) => {
                for segment in all {
                    let old = checkpoints.cover(segment.boot, numbers(segment));
                    let new = numbers(segment)
                        .zip(segment.clicks.clicks())
                        .filter(|(number, _)| !old.iter().any(|old| old.contains(number)));
                    unseen.clicks.extend(new.filter_map(|(_, click)| click));
                }
            }
            Self::Checkpoints(all) => all.iter().for_each(|checkpoint| checkpoints.set(checkpoint.clone())),
        }
        Unseen { checkpoints: checkpoints.changed().collect(), ..unseen }
    }
}
