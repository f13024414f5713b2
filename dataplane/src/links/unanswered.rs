//! Visits that may have been spent without their visitor being told, because a reply was lost or the visitor had left.
//!
//! When that visitor tries again, the edge repeats the visit check under its old id, so no second visit is spent.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use carom_wire::{REPEAT_WINDOW, as_ipv6};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::clock::Uptime;
use crate::limits::{AGENT_BYTES, UNANSWERED_VISITS};

/// A hash that identifies one visitor of one link.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct VisitorOfLink(u64);

impl VisitorOfLink {
    pub fn new(key: &[u8], address: IpAddr, user_agent: &[u8]) -> Self {
        let parts = [key, &as_ipv6(address).octets(), &user_agent[..user_agent.len().min(AGENT_BYTES)]];
        Self(parts.iter().fold(0, |seed, part| xxh3_64_with_seed(part, seed)))
    }
}

#[derive(Default)]
pub struct UnansweredVisits {
    ids: Mutex<HashMap<VisitorOfLink, SentCheck>>,
    /// The latest `until` of any entry. After that time, the cores need not take the lock.
    until_ns: AtomicU64,
}

struct SentCheck {
    id: u64,
    /// Until then, the control plane recognises a check with this id as a repeat.
    until: Uptime,
}

impl UnansweredVisits {
    pub fn keep(&self, visitor: VisitorOfLink, id: u64, now: Uptime) {
        let (mut ids, until) = (self.ids.lock(), now.after(REPEAT_WINDOW));
        self.until_ns.store(until.0, Relaxed);
        if ids.len() < UNANSWERED_VISITS {
            ids.insert(visitor, SentCheck { id, until });
        }
    }

    /// Removes the entries that have expired.
    pub fn forget_old(&self, now: Uptime) {
        self.ids.lock().retain(|_, sent| now < sent.until);
    }

    pub fn has(&self, visitor: VisitorOfLink, now: Uptime) -> bool {
        now.0 < self.until_ns.load(Relaxed) && self.ids.lock().get(&visitor).is_some_and(|sent| now < sent.until)
    }

    pub fn take(&self, visitor: VisitorOfLink) -> Option<u64> {
        self.ids.lock().remove(&visitor).map(|sent| sent.id)
    }
}
