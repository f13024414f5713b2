//! What the feed reads from a store: where the change log stands, and which commits are in it.

use std::collections::HashMap;

use bytes::Bytes;
use carom_wire::{Commit, Entry, Fill};

use crate::limits::FEED_BYTES;

/// The end of one commit in the change log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub epoch: u64,
    pub sequence: u64,
    /// See [`Commit::stamp`].
    pub stamp: u64,
}

impl Position {
    pub fn commit(self) -> Commit {
        Commit { sequence: self.sequence, stamp: self.stamp }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Log {
    pub head: Position,
    /// The changes up to here are gone. Only the stamp of the last of them is kept.
    pub trimmed: u64,
    /// The last change to the [`carom_wire::Site`].
    pub site: u64,
}

#[derive(Clone)]
pub struct ChangesQuery {
    /// The entries that follow this sequence are wanted.
    pub after: u64,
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
        Self { after: u64::MAX, budget_bytes: FEED_BYTES, lookups: Vec::new(), commits: Vec::new() }
    }
}

impl ChangesQuery {
    /// The sequences whose stamps must be read from the log. That of the head is known already.
    pub(super) fn stamped_sequences(&self, log: Log) -> Vec<i64> {
        let sequences = self.commits.iter().map(|commit| commit.sequence);
        sequences.filter(|sequence| (log.trimmed..log.head.sequence).contains(sequence)).map(u64::cast_signed).collect()
    }
}

pub struct Changes {
    pub log: Log,
    /// Empty if some that follow `after` have been trimmed.
    pub entries: Vec<Entry>,
    pub fills: Vec<Fill>,
    /// By sequence.
    pub(super) stamps: HashMap<u64, u64>,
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
        let Log { head, trimmed, .. } = self.log;
        let stamp = match self.stamps.get(&commit.sequence) {
            _ if commit.sequence > head.sequence => return Membership::Lost,
            _ if commit.sequence == head.sequence => head.stamp,
            Some(&stamp) => stamp,
            // The empty log has no row, and version 0.1 kept none for the last change that it trimmed.
            None if commit.sequence == trimmed && commit.stamp == 0 => 0,
            None => return Membership::Trimmed,
        };
        if stamp == commit.stamp { Membership::Kept } else { Membership::Lost }
    }
}
