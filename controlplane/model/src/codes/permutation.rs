//! Turns consecutive ids into codes that cannot be guessed from each other, one to one.

use carom_link::{Code, GENERATED_CODE_CHARS};
use siphasher::sip::SipHasher24;

const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
pub const CODES: u64 = 62_u64.pow(GENERATED_CODE_CHARS as u32);

const HALF_BITS: u32 = 21;
const HALF_MASK: u64 = (1 << HALF_BITS) - 1;
const ROUNDS: u64 = 10;

/// A Feistel network over 42 bits. Changing anything here would issue codes a second time.
pub struct Permutation(SipHasher24);

impl Permutation {
    pub fn new(key: &[u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(key))
    }

    /// `id` is below [`CODES`].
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

    fn unpermute(&self, value: u64) -> u64 {
        let (mut left, mut right) = (value >> HALF_BITS, value & HALF_MASK);
        for round in (0..ROUNDS).rev() {
            (left, right) = (right ^ (self.0.hash(&(round << 32 | left).to_le_bytes()) & HALF_MASK), left);
        }
        left << HALF_BITS | right
    }

    fn permute(&self, value: u64) -> u64 {
        let (mut left, mut right) = (value >> HALF_BITS, value & HALF_MASK);
        for round in 0..ROUNDS {
            (left, right) = (right, left ^ (self.0.hash(&(round << 32 | right).to_le_bytes()) & HALF_MASK));
        }
        left << HALF_BITS | right
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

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
}
