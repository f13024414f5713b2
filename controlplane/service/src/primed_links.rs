//! Hands the links that were looked up for an edge to the sink, which is about to count a click on each.

use carom_model::feed::Position;
use carom_model::limits::PRIMED_LINKS;
use carom_model::link::Link;
use hashbrown::HashMap;
use parking_lot::Mutex;

/// By their keys. Each has the head of the log from before it was read.
pub type Primed = HashMap<Vec<u8>, (Link, Position)>;

#[derive(Default)]
pub struct PrimedLinks(Mutex<Primed>);

impl PrimedLinks {
    pub(crate) fn add(&self, link: Link, read_after: Position) {
        let mut all = self.0.lock();
        if all.len() < PRIMED_LINKS {
            all.insert(link.key().into_bytes(), (link, read_after));
        }
    }

    pub(crate) fn take(&self) -> Primed {
        std::mem::take(&mut self.0.lock())
    }
}
