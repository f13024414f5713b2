//! What a new process must know about the old one during an upgrade, while both serve under one name.

use carom_wire::Sequence;
use parking_lot::Mutex;

/// A place in the feed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub epoch: u64,
    pub sequence: u64,
}

/// How far the process that this one replaces has applied the feed, for as long as it still answers requests.
///
/// Only the new process acknowledges changes, and only those that both processes serve. So when the control plane
/// reports that this edge has confirmed a revocation, that is true throughout an upgrade.
#[derive(Default)]
pub struct Predecessor(Mutex<Option<Position>>);

impl Predecessor {
    /// Records the old process's position, or `None` once it has exited.
    pub fn set(&self, position: Option<Position>) {
        *self.0.lock() = position;
    }

    pub fn is_serving(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Returns how far this process may acknowledge, given that it has itself reached `own`.
    pub(crate) fn limit(&self, own: Position) -> Sequence {
        match *self.0.lock() {
            None => Sequence(own.sequence),
            Some(old) if old.epoch == own.epoch => Sequence(old.sequence.min(own.sequence)),
            Some(_) => Sequence::default(),
        }
    }
}
