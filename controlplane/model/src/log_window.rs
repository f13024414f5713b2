//! The last entries of the change log, in memory.
//!
//! A window answers only an edge that it can show to have followed the store's history. Whether any other edge has lost
//! that history is for the store to say, since the window may be out of date.

use std::collections::{BTreeMap, VecDeque};

use carom_wire::{Entry, Sequence};

use crate::cached_fill::{CachedFill, Edits};
use crate::feed::{Changes, ChangesQuery, Log, Membership, Position};
use crate::limits::{WINDOW_BYTES, WINDOW_ENTRIES};

pub struct LogWindow {
    log: Log,
    /// They have no gap, and end at the head.
    entries: VecDeque<Entry>,
    size_bytes: usize,
    /// The stamps of the commits that end in the window, or just before it.
    stamps: BTreeMap<Sequence, u64>,
    /// They reach further back than the entries. `None` if no cache needs them.
    edits: Option<Edits>,
}

impl LogWindow {
    pub fn head(&self) -> Position {
        self.log.head
    }

    /// Asks for what follows the window, and whether the store still has the commit that it ends with.
    pub fn next_query(&self) -> ChangesQuery {
        ChangesQuery { after: self.head().sequence, commits: vec![self.head().commit()], ..ChangesQuery::default() }
    }

    /// Adds the answer to [`next_query`](Self::next_query). If that does not continue the window up to the store's head,
    /// the result is an empty window at that head.
    pub fn extended(window: Option<Self>, changes: Changes) -> Self {
        let head = changes.log.head;
        let is_continued = |window: &Self| {
            window.head().epoch == head.epoch
                && changes.membership(window.head().commit()) == Membership::Kept
                && head.sequence.changes_since(window.head().sequence) == changes.entries.len() as u64
        };
        let Some(mut window) = window.filter(is_continued) else {
            let stamps = BTreeMap::from([(head.sequence, head.stamp)]);
            return Self { log: changes.log, entries: VecDeque::new(), size_bytes: 0, stamps, edits: None };
        };
        window.log = changes.log;
        window.size_bytes += changes.entries.iter().map(size_bytes).sum::<usize>();
        window.edits.iter_mut().for_each(|edits| changes.entries.iter().for_each(|entry| edits.note(entry)));
        window.entries.extend(changes.entries);
        window.stamps.extend(changes.stamps.into_iter().chain([(head.sequence, head.stamp)]));
        window.drop_the_oldest();
        window
    }

    /// Keeps track of the changed links from its head on, unless it does so already.
    pub fn noting_edits(mut self) -> Self {
        self.edits.get_or_insert_with(|| Edits::starting_at(self.log.head.sequence));
        self
    }

    /// Whether the answer is what the store had for the key at the window's head, and that is no earlier than `head`.
    pub fn vouches_for(&self, key: &[u8], cached: &CachedFill, head: Position) -> bool {
        self.head().epoch == head.epoch
            && self.head().sequence >= head.sequence
            && self.edits.as_ref().is_some_and(|edits| edits.vouch_for(key, cached, self.head()))
    }

    /// Keeps to the limits, and to what the store keeps: an entry that it has trimmed may hold an erased target.
    fn drop_the_oldest(&mut self) {
        while (self.entries.len() > WINDOW_ENTRIES || self.size_bytes > WINDOW_BYTES || self.start() < self.log.trimmed)
            && let Some(entry) = self.entries.pop_front()
        {
            self.size_bytes -= size_bytes(&entry);
            self.stamps.remove(&Sequence(entry.sequence - 1));
        }
    }

    /// The sequence that the first entry follows.
    fn start(&self) -> Sequence {
        Sequence(self.head().sequence.0 - self.entries.len() as u64)
    }

    /// What the store would have answered when it was last read. `None` unless the window has the place in the log that
    /// the query starts from, and all its commits.
    pub fn answer(&self, epoch: u64, query: &ChangesQuery) -> Option<Changes> {
        let has_place = epoch == self.head().epoch && (self.start()..=self.head().sequence).contains(&query.after);
        if !has_place || !query.lookups.is_empty() {
            return None;
        }
        let stamp_of = |sequence| Some((sequence, *self.stamps.get(&sequence)?));
        let stamps = query.stamped_sequences(self.log).into_iter().map(stamp_of).collect::<Option<_>>()?;
        let mut changes = Changes { log: self.log, entries: Vec::new(), fills: Vec::new(), stamps };
        if query.commits.iter().any(|&commit| changes.membership(commit) != Membership::Kept) {
            return None;
        }
        let mut reply_bytes = 0;
        for entry in self.entries.range(query.after.changes_since(self.start()) as usize..) {
            if !query.has_room(changes.entries.len(), reply_bytes) {
                break;
            }
            reply_bytes += size_bytes(entry);
            changes.entries.push(entry.clone());
        }
        Some(changes)
    }
}

fn size_bytes(entry: &Entry) -> usize {
    entry.key.len() + entry.value.len()
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use carom_wire::Commit;

    use super::*;

    const EPOCH: u64 = 7;

    /// What a store answers in which every change is a commit, whose stamp is its sequence plus `history`.
    fn read(history: u64, entries: RangeInclusive<u64>, head: u64) -> Changes {
        let head = Position { epoch: EPOCH, sequence: Sequence(head), stamp: history + head };
        let stamps = (entries.start() - 1..=*entries.end()).map(|sequence| (Sequence(sequence), history + sequence));
        Changes {
            log: Log { head, trimmed: Sequence(0), site: Sequence(0) },
            stamps: stamps.collect(),
            entries: entries.map(|sequence| Entry::link(sequence, "key", "value")).collect(),
            fills: Vec::new(),
        }
    }

    /// It has the entries 11 to 15.
    fn window() -> LogWindow {
        LogWindow::extended(Some(LogWindow::extended(None, read(100, 10..=10, 10))), read(100, 11..=15, 15))
    }

    fn edge_at(sequence: u64, history: u64) -> ChangesQuery {
        let commits = vec![Commit { sequence, stamp: history + sequence }];
        ChangesQuery { after: Sequence(sequence), commits, ..ChangesQuery::default() }
    }

    fn sequences(window: &LogWindow, query: &ChangesQuery) -> Option<Vec<u64>> {
        Some(window.answer(EPOCH, query)?.entries.iter().map(|entry| entry.sequence).collect())
    }

    #[test]
    fn an_edge_anywhere_in_the_window_gets_what_follows_within_its_budget() {
        assert_eq!(sequences(&window(), &edge_at(10, 100)), Some(vec![11, 12, 13, 14, 15]));
        assert_eq!(sequences(&window(), &edge_at(13, 100)), Some(vec![14, 15]));
        assert_eq!(sequences(&window(), &edge_at(15, 100)), Some(vec![]));
        assert_eq!(sequences(&window(), &ChangesQuery { budget_bytes: 9, ..edge_at(10, 100) }), Some(vec![11, 12]));
    }

    #[test]
    fn an_edge_outside_the_window_or_of_another_history_is_left_to_the_store() {
        let with_look_up = ChangesQuery { lookups: vec!["key".into()], ..edge_at(13, 100) };
        let with_old_commit = ChangesQuery { after: Sequence(13), ..edge_at(9, 100) };
        for query in
            [edge_at(9, 100), edge_at(16, 100), edge_at(13, 200), edge_at(15, 200), with_look_up, with_old_commit]
        {
            assert_eq!(sequences(&window(), &query), None);
        }
        assert!(window().answer(EPOCH + 1, &edge_at(13, 100)).is_none());
    }

    #[test]
    fn a_window_starts_afresh_after_a_rewind_a_new_epoch_or_a_read_that_stops_short_of_the_head() {
        let mut restored = read(100, 16..=17, 17);
        restored.log.head.epoch += 1;
        for changes in [read(200, 16..=17, 17), restored, read(100, 16..=16, 17)] {
            let window = LogWindow::extended(Some(window()), changes);
            assert_eq!((window.start(), window.head().sequence), (Sequence(17), Sequence(17)));
        }
    }

    #[test]
    fn a_window_drops_what_the_store_has_trimmed_and_what_is_beyond_its_limit() {
        let mut trimmed = read(100, 16..=16, 16);
        trimmed.log.trimmed = Sequence(13);
        let window = LogWindow::extended(Some(window()), trimmed);
        assert_eq!((sequences(&window, &edge_at(12, 100)), window.start()), (None, Sequence(13)));

        let head = 16 + WINDOW_ENTRIES as u64;
        let window = LogWindow::extended(Some(window), read(100, 17..=head, head));
        assert_eq!((window.start(), window.stamps.len()), (Sequence(16), WINDOW_ENTRIES + 1));
        assert_eq!(window.size_bytes, WINDOW_ENTRIES * "keyvalue".len());
    }
}
