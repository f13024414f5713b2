//! Limits each address's 404s per second, in a table of fixed size that all cores share. A request that finds its link
//! never touches the table.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::Uptime;
use crate::hasher::KeyHasher;
use crate::limits::LIMITED_ADDRESSES;

const COUNT_BITS: u32 = 24;
const COUNT_MAX: u64 = (1 << COUNT_BITS) - 1;

pub struct MissLimit {
    per_second: u64,
    /// Each slot holds a hash of the address and the second in its high bits, and a count in its low bits. Two
    /// addresses in one slot reset each other's count, so a collision can let a request through but never refuses one
    /// wrongly.
    slots: Box<[AtomicU64]>,
    hasher: KeyHasher,
}

impl MissLimit {
    pub fn new(per_second: u32) -> Option<Self> {
        (per_second > 0).then(|| Self {
            per_second: per_second.into(),
            slots: (0..LIMITED_ADDRESSES).map(|_| AtomicU64::new(0)).collect(),
            hasher: KeyHasher::default(),
        })
    }

    pub fn allows(&self, client: IpAddr, now: Uptime) -> bool {
        let hash = match client {
            _ if client.is_loopback() => return true,
            IpAddr::V4(address) => self.hasher.hash(&address.octets()),
            // One subscriber has a whole /64.
            IpAddr::V6(address) => self.hasher.hash(&address.octets()[..8]),
        };
        let owner = (hash >> COUNT_BITS).wrapping_add(now.0 / 1_000_000_000) << COUNT_BITS;
        let count_of = |slot: u64| if slot & !COUNT_MAX == owner { slot & COUNT_MAX } else { 0 };
        self.slots[hash as usize % LIMITED_ADDRESSES]
            .fetch_update(Relaxed, Relaxed, |slot| {
                (count_of(slot) < self.per_second).then(|| owner | (count_of(slot) + 1).min(COUNT_MAX))
            })
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_or_64_has_its_own_allowance_each_second() {
        let limit = MissLimit::new(3).unwrap();
        let allowed = |address: &str, second: u64| {
            (0..10).filter(|_| limit.allows(address.parse().unwrap(), Uptime(second * 1_000_000_000))).count()
        };
        assert_eq!([allowed("192.0.2.1", 5), allowed("192.0.2.1", 5), allowed("192.0.2.1", 6)], [3, 0, 3]);
        assert_eq!(allowed("192.0.2.2", 6), 3);
        assert_eq!([allowed("2001:db8::1", 6), allowed("2001:db8::2", 6), allowed("2001:db8:0:1::1", 6)], [3, 0, 3]);
        assert_eq!([allowed("127.0.0.1", 6), allowed("::1", 6)], [10, 10]);
    }
}
