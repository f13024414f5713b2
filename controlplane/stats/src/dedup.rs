//! Makes each click count once, however often it is delivered.
//!
//! A *boot* is one start of an edge. Its batches mostly arrive in order, so the highest number that was counted, its
//! *watermark*, and the few *gaps* below that tell which are new. The clicks of a log arrive in any order, so the ranges of their numbers are kept.
//! Shared stats store both as named *checkpoints*, in the commit that stores the clicks: one for each boot, and one for
//! each page of a log's numbers. The embedded stats have a table for each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use carom_engines::Result;
use carom_model::click::ClickId;
use carom_model::limits::BATCH_GAPS;
use carom_wire::{BatchId, ClickBatch, UnknownCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::enrich::{EnrichedBatch, EnrichedClick};
use crate::rollup::KeptFrom;
use crate::rows::Rows;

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
    /// The numbers below the watermark that have not arrived. They have been lost, or overtaken in a Kafka topic that has
    /// got more partitions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Range<u64>>,
}

impl Boot {
    /// Notes a batch that follows the watermark.
    fn advance(&mut self, batch: &ClickBatch) {
        self.gaps.extend(Some(self.watermark + 1..batch.id.number).filter(|gap| !gap.is_empty()));
        self.gaps.drain(..self.gaps.len().saturating_sub(BATCH_GAPS));
        (self.watermark, self.ended_cleanly) = (batch.id.number, batch.last);
        self.counted += batch.len() as u64;
        self.dropped = batch.dropped.max(batch.served.saturating_sub(self.counted));
    }

    /// Notes a batch that was overtaken. Returns false if it is in no gap.
    fn fill_gap(&mut self, batch: &ClickBatch) -> bool {
        let (number, clicks) = (batch.id.number, batch.len() as u64);
        let Some(place) = self.gaps.iter().position(|gap| gap.contains(&number)) else { return false };
        let rest = [self.gaps[place].start..number, number + 1..self.gaps[place].end];
        self.gaps.splice(place..=place, rest.into_iter().filter(|gap| !gap.is_empty()));
        (self.counted, self.dropped) = (self.counted + clicks, self.dropped.saturating_sub(clicks).max(batch.dropped));
        true
    }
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

/// The boot of the log that has a checkpoint of this name. `None` if that is not a page of a log's numbers.
pub fn log_of(checkpoint: &str) -> Option<u64> {
    u64::from_str_radix(checkpoint.split_once('/')?.0, 16).ok()
}

pub fn is_cdn(boot: u64) -> bool {
    (1..=LAST_CDN_BOOT.cast_unsigned()).contains(&boot)
}

/// Splits the numbers into pages, and returns each page's name with its part of them.
fn pages(boot: u64, numbers: Range<u64>) -> impl Iterator<Item = (String, Range<u64>)> {
    (numbers.start / PAGE_NUMBERS..numbers.end.div_ceil(PAGE_NUMBERS)).map(move |page| {
        let part = numbers.start.max(page * PAGE_NUMBERS)..numbers.end.min((page + 1).saturating_mul(PAGE_NUMBERS));
        (format!("{boot:x}/{page:x}"), part)
    })
}

fn numbers(segment: &LogSegment) -> Range<u64> {
    segment.first_number..segment.first_number + segment.clicks.batch.len() as u64
}

/// An engine's record of what has been counted.
pub trait History {
    fn boot(&self, batch: &BatchId) -> Result<Option<Boot>>;

    fn save_boot(&mut self, boot: &Boot) -> Result<()>;

    /// Records a log's numbers as counted. Returns the ranges that were counted before, and overlap or touch them.
    fn cover(&mut self, boot: u64, numbers: Range<u64>) -> Result<Vec<Range<u64>>>;
}

/// The part of the shared stats' history that one commit needs.
#[derive(Default)]
pub struct Checkpoints {
    known: BTreeMap<String, Checkpoint>,
    changed: BTreeSet<String>,
}

impl Checkpoints {
    pub fn new(known: Vec<Checkpoint>) -> Self {
        Self { known: known.into_iter().map(|one| (one.name.clone(), one)).collect(), changed: BTreeSet::new() }
    }

    /// Returns those that must be stored with the clicks. Without any, there is nothing to store.
    pub fn changed(&self) -> Vec<Checkpoint> {
        self.changed.iter().map(|name| self.known[name].clone()).collect()
    }

    fn set(&mut self, checkpoint: Checkpoint) {
        self.changed.insert(checkpoint.name.clone());
        self.known.insert(checkpoint.name.clone(), checkpoint);
    }
}

impl History for Checkpoints {
    fn boot(&self, batch: &BatchId) -> Result<Option<Boot>> {
        Ok(Checkpoint::read(self.known.get(&boot_name(&batch.edge, batch.boot))))
    }

    fn save_boot(&mut self, boot: &Boot) -> Result<()> {
        self.set(Checkpoint::of_boot(boot));
        Ok(())
    }

    fn cover(&mut self, boot: u64, numbers: Range<u64>) -> Result<Vec<Range<u64>>> {
        let (kind, age) = if is_cdn(boot) { (CDN, boot.cast_signed()) } else { (LOG, 0) };
        let mut old = Vec::new();
        for (name, part) in pages(boot, numbers) {
            let mut ranges: Vec<(u64, u64)> = Checkpoint::read(self.known.get(&name));
            let mut merged = (part.start, part.end);
            for (start, end) in ranges.extract_if(.., |range| range.0 <= part.end && part.start <= range.1) {
                old.push(start..end);
                merged = (merged.0.min(start), merged.1.max(end));
            }
            ranges.push(merged);
            self.set(Checkpoint { name, kind, age, value: json!(ranges).to_string() });
        }
        Ok(old)
    }
}

/// What is to be counted in one commit.
pub enum Input {
    Batches(Arc<[EnrichedBatch]>),
    Segments(Vec<LogSegment>),
}

/// The part of an [`Input`] that is new.
#[derive(Default)]
pub struct Unseen<'a> {
    pub outcomes: Vec<BatchOutcome>,
    pub clicks: Vec<EnrichedClick<'a>>,
    pub unknown_codes: Vec<UnknownCode>,
}

/// What a commit has counted.
pub struct Applied {
    /// One for each batch.
    pub outcomes: Vec<BatchOutcome>,
    /// One for each click, whether or not they are kept.
    pub rows: Rows,
}

impl Unseen<'_> {
    pub fn numbered(self, first: ClickId) -> Applied {
        Applied { rows: Rows::new(&self.clicks, first), outcomes: self.outcomes }
    }
}

impl Input {
    /// Returns the names of the checkpoints that decide what is new.
    pub fn names(&self) -> Vec<String> {
        let names: BTreeSet<_> = match self {
            Self::Batches(all) => all.iter().map(|one| boot_name(&one.batch.id.edge, one.batch.id.boot)).collect(),
            Self::Segments(all) => {
                all.iter().flat_map(|one| pages(one.boot, numbers(one))).map(|page| page.0).collect()
            }
        };
        names.into_iter().collect()
    }

    /// Returns what is new, and records it in the history as counted.
    pub fn deduplicate(&self, history: &mut impl History, now_ms: i64) -> Result<Unseen<'_>> {
        let mut unseen = Unseen::default();
        match self {
            Self::Batches(all) => all.iter().try_for_each(|batch| unseen.add_batch(batch, history, now_ms))?,
            Self::Segments(all) => all.iter().try_for_each(|segment| unseen.add_segment(segment, history))?,
        }
        Ok(unseen)
    }
}

impl<'a> Unseen<'a> {
    fn add_batch(&mut self, enriched: &'a EnrichedBatch, history: &mut impl History, now_ms: i64) -> Result<()> {
        let batch = &enriched.batch;
        let old = history.boot(&batch.id)?;
        let follows = old.as_ref().is_none_or(|old| old.watermark < batch.id.number);
        let mut boot = Boot {
            edge: batch.id.edge.clone(),
            boot: batch.id.boot,
            delivered_at_ms: now_ms,
            ..old.unwrap_or_default()
        };
        if follows {
            boot.advance(batch);
        } else if !boot.fill_gap(batch) {
            self.outcomes.push(BatchOutcome::Repeated);
            return Ok(());
        }
        self.outcomes.push(BatchOutcome::Counted);
        self.clicks.extend(enriched.clicks().flatten());
        self.unknown_codes.extend(enriched.unknown_codes());
        history.save_boot(&boot)
    }

    fn add_segment(&mut self, segment: &'a LogSegment, history: &mut impl History) -> Result<()> {
        let (numbers, mut clicks) = (numbers(segment), Vec::from_iter(segment.clicks.clicks()));
        let index = |number: u64| (number.clamp(numbers.start, numbers.end) - numbers.start) as usize;
        for old in history.cover(segment.boot, numbers.clone())? {
            clicks[index(old.start)..index(old.end)].fill(None);
        }
        self.clicks.extend(clicks.into_iter().flatten());
        Ok(())
    }
}
