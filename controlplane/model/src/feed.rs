//! The change log that edges follow: where it stands, which commits are in it, and what is known of each edge.

use std::collections::HashMap;

use bytes::Bytes;
use carom_wire::{Certificate, Challenge, Commit, Domain, EdgeReport, Entry, Fill, Sequence, Site};

use crate::limits::{EDGE_SILENCE, FEED_BYTES, FEED_ENTRIES, TRIM_STEP};

/// The end of one commit in the change log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// A random number for the store's history. A restore starts a new one.
    pub epoch: u64,
    pub sequence: Sequence,
    /// See [`Commit::stamp`].
    pub stamp: u64,
}

impl Position {
    pub fn commit(self) -> Commit {
        Commit { sequence: self.sequence.0, stamp: self.stamp }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Log {
    pub head: Position,
    /// The changes up to here are gone. Only the stamp of the last of them is kept.
    pub trimmed: Sequence,
    /// The last change to the [`Site`].
    pub site: Sequence,
}

impl Log {
    /// Whether the log has entries that follow `sequence`, with none missing in between.
    pub fn continues(self, sequence: Sequence) -> bool {
        (self.trimmed..self.head.sequence).contains(&sequence)
    }

    /// How far one commit trims the log on the way to `through`. `None` once it is trimmed that far.
    pub fn next_trim(self, through: Sequence) -> Option<Sequence> {
        Some(through.min(self.head.sequence).min(Sequence(self.trimmed.0 + TRIM_STEP)))
            .filter(|&step| step > self.trimmed)
    }
}

#[derive(Clone)]
pub struct ChangesQuery {
    /// The entries that follow this sequence are wanted.
    pub after: Sequence,
    /// The entry that reaches this size is the last.
    pub budget_bytes: usize,
    /// Keys to look up.
    pub lookups: Vec<Bytes>,
    /// Those that [`Changes::membership`] will be asked about.
    pub commits: Vec<Commit>,
}

impl Default for ChangesQuery {
    /// Asks for nothing but the head.
    fn default() -> Self {
        Self { after: Sequence::MAX, budget_bytes: FEED_BYTES, lookups: Vec::new(), commits: Vec::new() }
    }
}

impl ChangesQuery {
    /// The sequences whose stamps must be read from the log. That of the head is known already.
    pub fn stamped_sequences(&self, log: Log) -> Vec<Sequence> {
        let sequences = self.commits.iter().map(|commit| Sequence(commit.sequence));
        sequences.filter(|&sequence| log.continues(sequence)).collect()
    }

    /// Whether a reply with this many entries, whose keys and values have this size, takes another.
    pub fn has_room(&self, entries: usize, size_bytes: usize) -> bool {
        entries < FEED_ENTRIES && size_bytes < self.budget_bytes
    }
}

pub struct Changes {
    pub log: Log,
    /// Empty if some that follow `after` have been trimmed.
    pub entries: Vec<Entry>,
    /// One for each look-up.
    pub fills: Vec<Fill>,
    /// Those of the query's commits, and of the commits that end within `entries`.
    pub stamps: HashMap<Sequence, u64>,
}

/// Whether a commit is part of the store's history. A later variant is worse news.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Membership {
    Kept,
    /// It is too old for the log to tell.
    Trimmed,
    /// The store has been put back to a time before it.
    Lost,
}

impl Changes {
    /// `commit` must have been in the query.
    pub fn membership(&self, commit: Commit) -> Membership {
        let (Log { head, trimmed, .. }, sequence) = (self.log, Sequence(commit.sequence));
        let stamp = match self.stamps.get(&sequence) {
            _ if sequence > head.sequence => return Membership::Lost,
            _ if sequence == head.sequence => head.stamp,
            Some(&stamp) => stamp,
            // The empty log has no row, and version 0.1 kept none for the last change that it trimmed.
            None if sequence == trimmed && commit.stamp == 0 => 0,
            None => return Membership::Trimmed,
        };
        if stamp == commit.stamp { Membership::Kept } else { Membership::Lost }
    }

    /// Says why the epoch must end, if it must. An edge has applied this epoch's log up to `applied`, and has seen the
    /// commits `seen`. `offered` is the last commit in a snapshot that it is about to be offered.
    pub fn divergence(&self, applied: Sequence, seen: &[Commit], offered: Option<Commit>) -> Option<Divergence> {
        let head = self.log.head.sequence;
        let lost = seen.iter().copied().chain(offered).filter(|&commit| self.membership(commit) == Membership::Lost);
        let missing = lost.map(|commit| Sequence(commit.sequence)).chain((applied > head).then_some(applied));
        // An edge that is further behind than the log reaches drops all that it holds anyway.
        let is_unproven =
            applied >= self.log.trimmed && seen.iter().any(|&commit| self.membership(commit) == Membership::Trimmed);
        match missing.min() {
            Some(sequence) if sequence > head => Some(Divergence::Unreached(sequence)),
            Some(_) => Some(Divergence::Rewritten),
            None => is_unproven.then_some(Divergence::Unproven),
        }
    }
}

/// How an edge's history differs from the store's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divergence {
    /// The head is short of this sequence. Either the store has gone back in time, or the head was read from a copy that
    /// lags. Only a write can tell which, since it always meets the newest row.
    Unreached(Sequence),
    /// The log has another commit in the place of one that the edge has seen.
    Rewritten,
    /// The log is too short to show that the edge has followed it.
    Unproven,
}

impl Divergence {
    /// The epoch ends only if the head is below this at the moment of the write.
    pub fn holds_below(self) -> Sequence {
        if let Self::Unreached(sequence) = self { sequence } else { Sequence::MAX }
    }
}

/// Sets or removes one item of the [`Site`], which is all that edges need beside the links.
pub struct SiteChange {
    /// What the item is stored under.
    pub name: String,
    /// A site that holds nothing but the item, so that all of them together are one. `None` removes the item.
    pub item: Option<Site>,
}

impl SiteChange {
    pub fn domain(id: u32, domain: Option<Domain>) -> Self {
        Self { name: format!("domain {id}"), item: domain.map(|one| Site { domains: vec![one], ..Site::default() }) }
    }

    pub fn certificate(host: &str, certificate: Option<Certificate>) -> Self {
        let item = certificate.map(|one| Site { certificates: vec![one], ..Site::default() });
        Self { name: format!("certificate {host}"), item }
    }

    pub fn challenge(host: &str, challenge: Option<Challenge>) -> Self {
        let item = challenge.map(|one| Site { challenges: vec![one], ..Site::default() });
        Self { name: format!("challenge {host}"), item }
    }
}

/// An edge as it last described itself.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownEdge {
    pub report: EdgeReport,
    /// The epoch that its report has been checked against. Zero if it has not been.
    pub epoch: u64,
    pub seen_at_ms: i64,
    /// When it was last known to have confirmed everything.
    pub current_at_ms: i64,
}

impl KnownEdge {
    pub fn is_connected(&self, now_ms: i64) -> bool {
        now_ms - self.seen_at_ms < EDGE_SILENCE.as_millis() as i64
    }

    pub fn has_confirmed(&self, position: Position) -> bool {
        self.epoch == position.epoch && Sequence(self.report.confirmed) >= position.sequence
    }
}

/// Whether an edge may have this name. Names go into a header, a path and a metric's label, so they are kept plain.
pub fn is_edge_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain && name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric())
}
