//! Generated codes. Each comes from an id that is used only once, through a keyed permutation, in Base62.

mod ledger;
mod permutation;

pub use self::ledger::{BLOCK_IDS, Ledger, REGION_IDS, REGIONS};
pub use self::permutation::Permutation;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offensive_and_reserved_codes_are_skipped_in_any_disguise() {
        assert!(["xxFuCkx", "a5h1tbb", "Metrics"].into_iter().all(is_unwanted));
        assert!(!is_unwanted("Ab3xK9q"));
    }
}
