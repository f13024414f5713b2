//! Generated codes of the length and the alphabet that a domain has asked for.

use std::hash::Hasher;

use carom_link::{Code, GENERATED_CODE_CHARS};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;
use utoipa::ToSchema;

use crate::codes::DIGITS;

/// The halves of a short code are small, and so need more rounds than those of a standard one.
const ROUNDS: u64 = 16;

/// The names are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Alphabet {
    #[default]
    Base62,
    /// Digits and small letters.
    Lowercase,
    /// Those without `0`, `o`, `1`, `l` and `i`, so that no two look alike in either case.
    Unambiguous,
}

impl Alphabet {
    pub const ALL: [Self; 3] = [Self::Base62, Self::Lowercase, Self::Unambiguous];

    pub fn name(self) -> &'static str {
        match self {
            Self::Base62 => "base62",
            Self::Lowercase => "lowercase",
            Self::Unambiguous => "unambiguous",
        }
    }

    pub fn ignores_case(self) -> bool {
        self != Self::Base62
    }

    fn digits(self) -> &'static [u8] {
        match self {
            Self::Base62 => DIGITS,
            Self::Lowercase => b"0123456789abcdefghijklmnopqrstuvwxyz",
            Self::Unambiguous => b"23456789abcdefghjkmnpqrstuvwxyz",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeStyle {
    pub alphabet: Alphabet,
    pub length: u32,
}

impl CodeStyle {
    /// The codes that come from a region's leased ids.
    pub const STANDARD: Self = Self { alphabet: Alphabet::Base62, length: GENERATED_CODE_CHARS as u32 };

    pub fn of(domain: &carom_wire::Domain) -> Self {
        let is_named = |alphabet: &Alphabet| Some(alphabet.name()) == domain.code_alphabet.as_deref();
        let alphabet = Alphabet::ALL.into_iter().find(is_named).unwrap_or_default();
        Self { alphabet, length: domain.code_length.unwrap_or(Self::STANDARD.length) }
    }

    /// How many codes there are.
    pub fn capacity(self) -> u128 {
        (self.alphabet.digits().len() as u128).pow(self.length)
    }

    pub fn longer(self) -> Self {
        Self { length: self.length + 1, ..self }
    }

    /// Maps the numbers below [`capacity`](Self::capacity) to the codes one to one, so that no code can be guessed from
    /// others without the key. It is a Feistel network, and changing anything here would issue codes a second time.
    pub fn code(self, key: &[u8; 16], number: u64) -> Code {
        let (capacity, keyed) = (self.capacity(), SipHasher24::new_with_key(key));
        let half_bits = ((capacity - 1).ilog2() + 1).div_ceil(2);
        let mask = (1_u64 << half_bits) - 1;
        let permute = |value: u128| {
            let (mut left, mut right) = ((value >> half_bits) as u64, value as u64 & mask);
            for round in 0..ROUNDS {
                let mut hasher = keyed;
                hasher.write_u64((round << 56 | right).to_le());
                (left, right) = (right, left ^ hasher.finish() & mask);
            }
            u128::from(left) << half_bits | u128::from(right)
        };
        // Following the cycle until it is back in range keeps the mapping one to one.
        let mut value = permute(number.into());
        while value >= capacity {
            value = permute(value);
        }
        let (digits, mut text) = (self.alphabet.digits(), String::new());
        for _ in 0..self.length {
            text.push(digits[(value % digits.len() as u128) as usize].into());
            value /= digits.len() as u128;
        }
        Code::parse(&text).expect("letters and digits are a code")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_code_of_a_style_comes_exactly_once() {
        for alphabet in Alphabet::ALL {
            let style = CodeStyle { alphabet, length: 2 };
            let codes: HashSet<_> = (0..style.capacity() as u64).map(|number| style.code(&[1; 16], number)).collect();
            assert_eq!(codes.len() as u128, style.capacity());
            assert_eq!(CodeStyle { alphabet, length: 16 }.code(&[1; 16], 7).as_str().len(), 16);
        }
    }

    #[test]
    fn neighbouring_numbers_give_unrelated_codes_that_depend_on_the_key() {
        let style = CodeStyle { alphabet: Alphabet::Unambiguous, length: 5 };
        let alike = |a: Code, b: Code| a.as_str().bytes().zip(b.as_str().bytes()).filter(|(a, b)| a == b).count();
        for (other_key, step) in [([1; 16], 1), ([2; 16], 0)] {
            let same: usize = (0..3100).map(|n| alike(style.code(&[1; 16], n), style.code(&other_key, n + step))).sum();
            assert!((420..580).contains(&same), "by chance, 500 of the characters would be the same, and {same} are");
        }
    }
}
