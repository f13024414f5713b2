//! The marks that make a click count once in shared stats, which store them with the clicks as names and values.
//!
//! There is one for each start of an edge, and one for each page of a click log's numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cdn::LAST_DAY;
use super::describe::{Described, Visit};
use super::{Boot, Run};

/// Stored, so never change these.
pub const PAGE_NUMBERS: u64 = 1 << 16;
pub const BOOT: i64 = 0;
const LOG: i64 = 1;
pub const CDN: i64 = 2;
const OTHER: i64 = 3;
pub const RETENTION: &str = "retention";

#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    pub name: String,
    pub kind: i64,
    /// Orders those of one kind: the time of a boot's last delivery, or the day of a CDN's clicks.
    pub age: i64,
    /// JSON.
    pub value: String,
}

impl Mark {
    pub fn of_boot(boot: &Boot) -> Self {
        Self {
            name: boot_name(&boot.edge, boot.boot),
            kind: BOOT,
            age: boot.delivered_at_ms,
            value: json!(boot).to_string(),
        }
    }

    /// From which minute each resolution is kept.
    pub fn of_retention(kept_from: [i64; 3]) -> Self {
        Self { name: RETENTION.into(), kind: OTHER, age: 0, value: json!(kept_from).to_string() }
    }

    pub fn read<T: DeserializeOwned + Default>(mark: Option<&Self>) -> T {
        mark.and_then(|mark| serde_json::from_str(&mark.value).ok()).unwrap_or_default()
    }
}

fn boot_name(edge: &str, boot: u64) -> String {
    format!("{boot:x} {:.64}", edge.escape_default().to_string())
}

/// Each page's name, and its part of the numbers.
fn pages(boot: u64, numbers: Range<u64>) -> impl Iterator<Item = (String, Range<u64>)> {
    (numbers.start / PAGE_NUMBERS..numbers.end.div_ceil(PAGE_NUMBERS)).map(move |page| {
        (
            format!("{boot:x}/{page:x}"),
            numbers.start.max(page * PAGE_NUMBERS)..numbers.end.min((page + 1).saturating_mul(PAGE_NUMBERS)),
        )
    })
}

fn numbers(run: &Run) -> Range<u64> {
    run.first_number..run.first_number + run.clicks.batch.len() as u64
}

#[derive(Default)]
pub struct Marks {
    known: BTreeMap<String, Mark>,
    changed: BTreeSet<String>,
}

impl Marks {
    /// Marks the numbers as counted, and gives those of them that already were.
    pub fn cover(&mut self, boot: u64, numbers: Range<u64>) -> Vec<Range<u64>> {
        let mut old = Vec::new();
        for (name, mut part) in pages(boot, numbers) {
            let mut ranges: Vec<(u64, u64)> = Mark::read(self.known.get(&name));
            let wanted = part.clone();
            for (start, end) in ranges.extract_if(.., |range| range.0 <= wanted.end && wanted.start <= range.1) {
                old.push(start.max(wanted.start)..end.min(wanted.end));
                part = start.min(part.start)..end.max(part.end);
            }
            ranges.push((part.start, part.end));
            let (kind, age) =
                if (1..=LAST_DAY.cast_unsigned()).contains(&boot) { (CDN, boot.cast_signed()) } else { (LOG, 0) };
            self.set(Mark { name, kind, age, value: json!(ranges).to_string() });
        }
        old
    }

    pub fn changed(&self) -> impl Iterator<Item = Mark> {
        self.changed.iter().map(|name| self.known[name].clone())
    }

    /// False if the batch has been counted before.
    fn advance(&mut self, Described { batch, .. }: &Described, now_ms: i64) -> bool {
        let old: Boot = Mark::read(self.known.get(&boot_name(&batch.id.edge, batch.id.boot)));
        let is_new = old.delivered_at_ms == 0 || old.watermark < batch.id.number;
        if is_new {
            let counted = old.counted + batch.len() as u64;
            self.set(Mark::of_boot(&Boot {
                edge: batch.id.edge.clone(),
                boot: batch.id.boot,
                watermark: batch.id.number,
                counted,
                dropped: batch.dropped.max(batch.served.saturating_sub(counted)),
                ended_cleanly: batch.last,
                delivered_at_ms: now_ms,
            }));
        }
        is_new
    }

    fn set(&mut self, mark: Mark) {
        self.changed.insert(mark.name.clone());
        self.known.insert(mark.name.clone(), mark);
    }
}

/// What is to be stored in one commit.
#[derive(Clone, Copy)]
pub enum Arrival<'a> {
    Batches(&'a [Described]),
    Runs(&'a [Run]),
    Marks(&'a [Mark]),
}

/// The part of an [`Arrival`] that is new.
#[derive(Default)]
pub struct Fresh<'a> {
    /// One for each batch.
    pub are_new: Vec<bool>,
    pub batches: Vec<&'a Described>,
    pub visits: Vec<Visit<'a>>,
    pub marks: Vec<Mark>,
}

impl<'a> Arrival<'a> {
    /// Of the marks that decide what is new.
    pub fn names(self) -> Vec<String> {
        let names: BTreeSet<_> = match self {
            Self::Batches(all) => all.iter().map(|one| boot_name(&one.batch.id.edge, one.batch.id.boot)).collect(),
            Self::Runs(all) => all.iter().flat_map(|run| pages(run.boot, numbers(run))).map(|page| page.0).collect(),
            Self::Marks(_) => BTreeSet::new(),
        };
        names.into_iter().collect()
    }

    pub fn sift(self, known: Vec<Mark>, now_ms: i64) -> Fresh<'a> {
        let mut marks =
            Marks { known: known.into_iter().map(|mark| (mark.name.clone(), mark)).collect(), ..Marks::default() };
        let mut fresh = Fresh::default();
        match self {
            Self::Batches(all) => {
                fresh.are_new = all.iter().map(|batch| marks.advance(batch, now_ms)).collect();
                fresh.batches =
                    all.iter().zip(&fresh.are_new).filter_map(|(batch, is_new)| is_new.then_some(batch)).collect();
                fresh.visits = fresh.batches.iter().flat_map(|batch| batch.visits()).flatten().collect();
            }
            Self::Runs(all) => {
                for run in all {
                    let old = marks.cover(run.boot, numbers(run));
                    let new = numbers(run)
                        .zip(run.clicks.visits())
                        .filter(|(number, _)| !old.iter().any(|old| old.contains(number)));
                    fresh.visits.extend(new.filter_map(|(_, visit)| visit));
                }
            }
            Self::Marks(all) => all.iter().for_each(|mark| marks.set(mark.clone())),
        }
        Fresh { marks: marks.changed().collect(), ..fresh }
    }
}
