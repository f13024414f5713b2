//! Generated codes. Each comes from an id that is used only once, through a keyed permutation, in Base62.

use std::hash::Hasher;

use carom_link::{Code, GENERATED_CODE_CHARS};
use siphasher::sip::SipHasher24;

pub(crate) const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const CODES: u64 = 62_u64.pow(GENERATED_CODE_CHARS as u32);

const HALF_BITS: u32 = 21;
const HALF_MASK: u64 = (1 << HALF_BITS) - 1;
const ROUNDS: u64 = 10;

/// Turns consecutive ids into codes that cannot be guessed from each other, one to one.
///
/// It is a Feistel network over 42 bits. Changing anything here would issue codes a second time.
pub struct Permutation(SipHasher24);

impl Permutation {
    pub fn new(key: &[u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(key))
    }

    /// `id` is below 62^7.
    pub fn code(&self, id: u64) -> Code {
        // 2^42 is more than 62^7. Following the cycle until it is back in range keeps the mapping one to one.
        let mut value = self.permute(id);
        while value >= CODES {
            value = self.permute(value);
        }
        let digit = |place: u32| char::from(DIGITS[(value / 62_u64.pow(place) % 62) as usize]);
        let text: String = (0..GENERATED_CODE_CHARS as u32).rev().map(digit).collect();
        Code::parse(&text).expect("letters and digits are a code")
    }

    /// The id from which `code` would come. `None` if it has not the shape of a generated one.
    pub fn id_of(&self, code: &str) -> Option<u64> {
        let digit = |byte: u8| match byte {
            b'0'..=b'9' => Some(byte - b'0'),
            b'A'..=b'Z' => Some(byte - b'A' + 10),
            b'a'..=b'z' => Some(byte - b'a' + 36),
            _ => None,
        };
        let code = Some(code).filter(|code| code.len() == GENERATED_CODE_CHARS)?;
        let value = code.bytes().try_fold(0, |value, byte| Some(value * 62 + u64::from(digit(byte)?)))?;
        std::iter::successors(Some(self.unpermute(value)), |&value| Some(self.unpermute(value))).find(|&id| id < CODES)
    }

    #[inline]
    fn round_function(&self, round: u64, half: u64) -> u64 {
        let mut hasher = self.0;
        hasher.write_u64((round << 32 | half).to_le());
        hasher.finish() & HALF_MASK
    }

    fn unpermute(&self, value: u64) -> u64 {
        let (mut left, mut right) = (value >> HALF_BITS, value & HALF_MASK);
        for round in (0..ROUNDS).rev() {
            (left, right) = (right ^ self.round_function(round, left), left);
        }
        left << HALF_BITS | right
    }

    fn permute(&self, value: u64) -> u64 {
        let (mut left, mut right) = (value >> HALF_BITS, value & HALF_MASK);
        for round in 0..ROUNDS {
            (left, right) = (right, left ^ self.round_function(round, right));
        }
        left << HALF_BITS | right
    }
}

/// Nobody should have to print these, and the last three are routes.
const UNWANTED: &str = "anal anus arse bitch boob chink clit cock coon cum cunt dick dildo dyke fag fck fuck fuk gook \
    hitler jizz kike kkk nazi nigg paki penis piss porn puss rape retard sex shit slut spic tits twat vagina wank whore \
    healthz metrics signout";

/// Whether a generated code is to be skipped. Digits that read as letters are turned into them before the search.
pub fn is_unwanted(code: &str) -> bool {
    let as_letter = |c: char| "01345789".find(c).map_or(c.to_ascii_lowercase(), |at| char::from(b"oieastbg"[at]));
    let read: String = code.chars().map(as_letter).collect();
    UNWANTED.split(' ').any(|word| read.contains(word))
}

pub const REGIONS: u8 = 16;
pub const REGION_IDS: u64 = CODES / REGIONS as u64;
pub const BLOCK_IDS: u64 = 100_000;

/// Over twice the 1,160 a second of 100 million links a day. Restoring a backup of a year ago costs 36% of a region.
/// Stored ledgers and backups rely on both numbers, so neither may ever be raised or lowered.
const IDS_PER_SECOND: u64 = 2500;

/// Carries peaks of 5,000 a second for 11 hours, or 1,000 restarts. A restore costs 0.05% of a region for it.
const BURST_IDS: u64 = 100_000_000;

/// How far a region's ids have been leased, and how fast that may grow.
///
/// Leasing is a token bucket. A backup therefore knows the most that can have been leased since it was made, and a
/// restore skips that far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
        self.lease_up_to(BLOCK_IDS, now_ms)
    }

    pub fn lease_up_to(self, ids: u64, now_ms: i64) -> Option<Self> {
        let allowance = self.allowance_at(now_ms).min(BURST_IDS);
        let ids = ids.min(allowance).min(REGION_IDS.saturating_sub(self.next));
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
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn offensive_and_reserved_codes_are_skipped_in_any_disguise() {
        assert!(["xxFuCkx", "a5h1tbb", "Metrics"].into_iter().all(is_unwanted));
        assert!(!is_unwanted("Ab3xK9q"));
    }

    #[test]
    fn ids_at_both_ends_get_distinct_codes_of_seven_characters() {
        let permutation = Permutation::new(&[1; 16]);
        let codes: HashSet<Code> = (0..10_000).chain(CODES - 10_000..CODES).map(|id| permutation.code(id)).collect();
        assert_eq!(codes.len(), 20_000);
        assert!(
            (0..1000).chain(CODES - 1000..CODES).all(|id| permutation.id_of(permutation.code(id).as_str()) == Some(id))
        );
        assert!(codes.iter().all(|code| code.as_str().len() == 7));
        assert_eq!(codes.iter().map(|code| code.as_str().as_bytes()[0]).collect::<HashSet<_>>().len(), 62);
    }

    #[test]
    fn the_mapping_is_pinned_and_depends_on_the_key() {
        assert_eq!(Permutation::new(&[1; 16]).code(0).as_str(), "4EhHCF7");
        assert_ne!(Permutation::new(&[2; 16]).code(0), Permutation::new(&[1; 16]).code(0));
    }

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
