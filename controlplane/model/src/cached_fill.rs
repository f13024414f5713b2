//! An answer to a look-up that control planes share, and the rule for when it is still true.
//!
//! Nothing relies on the cache to drop an answer. Each says how far the log had got when it was read, and a control plane
//! uses it only if it has itself followed the log from there to the head, and has seen no change to that link.

use bytes::Bytes;
use carom_link::{Key, Record};
use carom_wire::{Entry, Fill, Sequence};
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::feed::Position;
use crate::limits::REMEMBERED_EDITS;

/// It is stored as Protocol Buffers.
#[derive(Clone, PartialEq, prost::Message)]
pub struct CachedFill {
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    /// The head before the link was read.
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(bytes = "bytes", tag = "3")]
    record: Bytes,
    #[prost(bool, tag = "4")]
    folded: bool,
}

impl CachedFill {
    /// `None` unless it has a link. That a key has none may change with any new link, which [`Edits`] does not follow.
    pub fn new(fill: &Fill, read_after: Position) -> Option<Self> {
        let (epoch, sequence) = (read_after.epoch, read_after.sequence.0);
        Some(Self { epoch, sequence, record: fill.record.clone()?, folded: fill.folded })
    }

    pub fn into_fill(self) -> Fill {
        Fill { record: Some(self.record), folded: self.folded, is_withheld: false }
    }
}

/// When each link was last changed, as far as one control plane has followed the log without a gap.
pub struct Edits {
    /// Every change after this one is among `last`.
    known_after: Sequence,
    /// By a hash of the folded key. Two links with one hash only outdate each other's answers.
    last: HashMap<u64, Sequence>,
}

impl Edits {
    pub fn starting_at(head: Sequence) -> Self {
        Self { known_after: head, last: HashMap::new() }
    }

    /// New links are left out, since a link that a key has is its link for ever.
    pub fn note(&mut self, entry: &Entry) {
        if entry.key.is_empty() || Record::parse(&entry.value).is_some_and(|record| record.version() == 1) {
            return;
        }
        if self.last.len() >= REMEMBERED_EDITS {
            self.known_after = Sequence(self.known_after.0.midpoint(entry.sequence));
            self.last.retain(|_, sequence| *sequence > self.known_after);
        }
        self.last.insert(hash(&entry.key), Sequence(entry.sequence));
    }

    /// Whether the answer is what the store had for the key at `head`, up to which every entry has been noted.
    pub fn vouch_for(&self, key: &[u8], cached: &CachedFill, head: Position) -> bool {
        let read_after = Sequence(cached.sequence);
        cached.epoch == head.epoch
            && (self.known_after..=head.sequence).contains(&read_after)
            && self.last.get(&hash(key)).is_none_or(|&changed| changed <= read_after)
    }
}

fn hash(key: &[u8]) -> u64 {
    xxh3_64(Key::from_bytes(key).folded().as_key().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Link;
    use crate::testing::{alias, exact};

    fn at(sequence: u64) -> Position {
        Position { epoch: 7, sequence: Sequence(sequence), stamp: 0 }
    }

    fn entry(sequence: u64, link: &Link) -> Entry {
        Entry::link(sequence, link.key().into_bytes(), link.record())
    }

    #[test]
    fn an_answer_holds_only_if_the_log_was_followed_since_and_has_no_change_to_its_link_in_any_case() {
        let (link, mut edits) = (alias("Sale", "ann"), Edits::starting_at(Sequence(10)));
        edits.note(&entry(12, &Link { version: 2, ..link.clone() }));
        edits.note(&entry(13, &Link { version: 2, ..alias("other", "ann") }));
        let holds = |key: &Link, read_after| {
            edits.vouch_for(&key.key().into_bytes(), &CachedFill::new(&link.fill(), read_after).unwrap(), at(13))
        };
        assert_eq!([11, 12, 13, 14].map(|read| holds(&exact("SALE", ""), at(read))), [false, true, true, false]);
        assert_eq!([9, 10].map(|read| holds(&exact("quiet", ""), at(read))), [false, true]);
        assert!(!holds(&link, Position { epoch: 8, ..at(13) }) && CachedFill::new(&Fill::default(), at(13)).is_none());
    }

    #[test]
    fn once_old_changes_are_forgotten_no_answer_from_before_them_holds() {
        let (link, mut edits) = (Link { version: 2, ..alias("a", "ann") }, Edits::starting_at(Sequence(0)));
        edits.note(&entry(2, &link));
        edits.last.extend((3..=REMEMBERED_EDITS as u64 + 1).map(|sequence| (sequence, Sequence(sequence))));
        let head = at(REMEMBERED_EDITS as u64 + 2);
        edits.note(&entry(head.sequence.0, &Link { version: 2, ..alias("b", "ann") }));
        assert!(edits.last.len() <= REMEMBERED_EDITS / 2 + 1);
        let holds =
            |read| edits.vouch_for(&link.key().into_bytes(), &CachedFill::new(&link.fill(), read).unwrap(), head);
        assert!(!holds(at(1)) && holds(head));
    }
}
