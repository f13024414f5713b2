//! How far each region's ids have been leased, and how fast that may grow.
//!
//! Leasing is a token bucket. A backup therefore knows the most that can have been leased since it was made, and a
//! restore skips that far.

use super::permutation::CODES;

pub const REGIONS: u8 = 16;
pub const REGION_IDS: u64 = CODES / REGIONS as u64;
pub const BLOCK_IDS: u64 = 100_000;

/// Over twice the 1,160 a second of 100 million links a day. Restoring a backup of a year ago costs 36% of a region.
/// Stored ledgers and backups rely on both numbers, so neither may ever be raised or lowered.
const IDS_PER_SECOND: u64 = 2500;

/// Carries peaks of 5,000 a second for 11 hours, or 1,000 restarts. A restore costs 0.05% of a region for it.
const BURST_IDS: u64 = 100_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ledger {
    /// The first id of the region that nobody has leased.
    pub next: u64,
    /// How many ids could be leased at `at_ms`.
    pub allowance: u64,
    pub at_ms: i64,
}

impl Ledger {
    pub fn new(now_ms: i64) -> Self {
        Self { next: 0, allowance: BURST_IDS, at_ms: now_ms }
    }

    /// The ledger after one more lease: a whole block, or what the rate allows. `None` if that is nothing.
    pub fn lease(self, now_ms: i64) -> Option<Self> {
        let allowance = self.allowance_at(now_ms).min(BURST_IDS);
        let ids = BLOCK_IDS.min(allowance).min(REGION_IDS.saturating_sub(self.next));
        (ids > 0).then_some(Self { next: self.next + ids, allowance: allowance - ids, at_ms: now_ms.max(self.at_ms) })
    }

    /// Skips all that can have been leased by now. It leaves no allowance, so that the same backup can be restored again.
    pub fn after_restore(self, now_ms: i64) -> Self {
        Self { next: self.next + self.allowance_at(now_ms), allowance: 0, at_ms: now_ms.max(self.at_ms) }
    }

    fn allowance_at(self, now_ms: i64) -> u64 {
        self.allowance + (now_ms - self.at_ms).max(0) as u64 * IDS_PER_SECOND / 1000
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restore_lands_beyond_every_lease_since_the_backup_however_often_it_is_done() {
        let mut rng = fastrand::Rng::with_seed(6);
        let backup = Ledger::new(0).lease(5).unwrap();
        let (mut ledger, mut now_ms) = (backup, 5);
        for _ in 0..20 {
            for _ in 0..3000 {
                now_ms += rng.i64(0..500);
                ledger = ledger.lease(now_ms).unwrap_or(ledger);
            }
            assert!(ledger.allowance < BLOCK_IDS, "leasing ran at its full rate");
            let restored = backup.after_restore(now_ms);
            assert!(restored.next >= ledger.next);
            ledger = restored;
        }
    }

    #[test]
    fn a_lease_stops_at_the_end_of_its_region() {
        let last = Ledger { next: REGION_IDS - 5, ..Ledger::new(0) }.lease(0).unwrap();
        assert_eq!((last.next, last.lease(0)), (REGION_IDS, None));
    }
}
