//! The keys that a request's path may mean, in the order in which they win.

use std::ops::ControlFlow;

use percent_encoding::percent_decode;
use unicode_normalization::UnicodeNormalization;

use crate::code::MAX_CODE_BYTES;
use crate::key::{DomainId, Key, push_chars, write_key};

/// The most segments that the code of a `forward_path` link may have. It bounds the look-ups of one request.
pub const MAX_PREFIX_SEGMENTS: usize = 8;

/// Trailing characters come off one at a time, since a code may itself end in one: `wiki_(a).` finds `wiki_(a)`.
/// After this many, the rest comes off at once.
const MAX_TRIM_STEPS: usize = 3;

/// What sentences and chat programs leave at the end of an address.
const TRAILING: &[u8] = b"/.,;:!)]>\"'";

/// Room for the longest code when it arrives decomposed.
const MAX_DECODED_BYTES: usize = 3 * MAX_CODE_BYTES;

/// How a key relates to the path that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match<'p> {
    /// The whole path, exactly or but for case.
    Whole,
    /// The path without trailing punctuation.
    Trimmed,
    /// The path without a final `+`.
    Preview,
    /// A leading part. `rest` begins with `/` and is still encoded. Only a `forward_path` link may match.
    Prefix { rest: &'p [u8] },
}

/// Reusable buffers for turning paths into keys without allocating.
pub struct Matcher {
    decoded: Vec<u8>,
    composed: Vec<u8>,
    key: Vec<u8>,
}

impl Default for Matcher {
    fn default() -> Self {
        let buffer = || Vec::with_capacity(MAX_DECODED_BYTES + 8);
        Self { decoded: buffer(), composed: buffer(), key: buffer() }
    }
}

impl Matcher {
    /// Offers `visit` each candidate key until it finds something: each code as it is, and straight after that folded.
    /// `path` is raw, without its leading `/` and its query.
    #[inline]
    pub fn find<'p, T>(
        &mut self,
        domain: DomainId,
        path: &'p [u8],
        mut visit: impl FnMut(Key<'_>, Match<'p>) -> Option<T>,
    ) -> Option<T> {
        self.walk(domain, path, &mut visit).break_value()
    }

    /// The key that [`find`](Self::find) would offer first, if `path` is a short one with nothing to decode.
    #[inline]
    pub fn first_key(&mut self, domain: DomainId, path: &[u8]) -> Key<'_> {
        write_key(&mut self.key, domain, path, false);
        self.key()
    }

    /// The key that [`find`](Self::find) offered last.
    #[inline]
    pub fn key(&self) -> Key<'_> {
        Key::from_bytes(&self.key)
    }

    #[inline]
    fn walk<'p, T>(
        &mut self,
        domain: DomainId,
        path: &'p [u8],
        visit: &mut impl FnMut(Key<'_>, Match<'p>) -> Option<T>,
    ) -> ControlFlow<T> {
        let Self { decoded, composed, key } = self;
        let mut offer = |code: &[u8], how: Match<'p>| {
            if !code.is_empty() && code.len() <= MAX_CODE_BYTES {
                for ignore_case in [false, true] {
                    write_key(key, domain, code, ignore_case);
                    if let Some(found) = visit(Key::from_bytes(key), how) {
                        return ControlFlow::Break(found);
                    }
                }
            }
            ControlFlow::Continue(())
        };

        if let Some(code) = normalise(path, decoded, composed) {
            offer(code, Match::Whole)?;
            let trailing = code.iter().rev().take_while(|byte| TRAILING.contains(byte)).count();
            for cut in (1..=trailing).filter(|&cut| cut <= MAX_TRIM_STEPS || cut == trailing) {
                offer(&code[..code.len() - cut], Match::Trimmed)?;
            }
            if let Some(previewed) = code[..code.len() - trailing].strip_suffix(b"+") {
                offer(previewed, Match::Preview)?;
            }
        }

        let mut end = memchr::memchr_iter(b'/', path).take(MAX_PREFIX_SEGMENTS).last();
        while let Some(slash) = end {
            let (prefix, rest) = path.split_at(slash);
            if let Some(code) = normalise(prefix, decoded, composed) {
                offer(code, Match::Prefix { rest })?;
            }
            end = memchr::memrchr(b'/', prefix);
        }
        ControlFlow::Continue(())
    }
}

/// Percent-decodes and composes `raw`. `None` if the result could be no code.
#[inline]
fn normalise<'a>(raw: &'a [u8], decoded: &'a mut Vec<u8>, composed: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    if raw.iter().all(|&byte| byte != b'%' && byte.is_ascii()) {
        return Some(raw);
    }
    decoded.clear();
    decoded.extend(percent_decode(raw).take(MAX_DECODED_BYTES + 1));
    if decoded.len() > MAX_DECODED_BYTES {
        return None;
    }
    composed.clear();
    push_chars(composed, str::from_utf8(decoded).ok()?.nfc());
    Some(composed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidates(path: &str) -> Vec<String> {
        let mut seen = Vec::new();
        Matcher::default().find(DomainId::DEFAULT, path.as_bytes(), |key, how| {
            let (_, code, folded) = key.parts().unwrap();
            let how = match how {
                Match::Prefix { rest } => format!("Prefix {}", rest.escape_ascii()),
                other => format!("{other:?}"),
            };
            seen.push(format!("{}{code} {how}", if folded { "~" } else { "" }));
            None::<()>
        });
        seen
    }

    #[test]
    fn candidates_come_in_the_order_in_which_they_win() {
        assert_eq!(
            candidates("A/B+."),
            [
                "A/B+. Whole",
                "~a/b+. Whole",
                "A/B+ Trimmed",
                "~a/b+ Trimmed",
                "A/B Preview",
                "~a/b Preview",
                "A Prefix /B+.",
                "~a Prefix /B+."
            ]
        );
    }

    #[test]
    fn the_longest_prefix_comes_first_and_the_rest_stays_encoded() {
        let found = candidates("a/%62/c%20d");
        assert_eq!(
            found[2..],
            ["a/b Prefix /c%20d", "~a/b Prefix /c%20d", "a Prefix /%62/c%20d", "~a Prefix /%62/c%20d"]
        );
    }

    #[test]
    fn paths_are_decoded_and_composed() {
        assert_eq!(candidates("Cafe%CC%81"), ["Café Whole", "~café Whole"]);
        assert_eq!(candidates("서울")[0], "서울 Whole");
        assert_eq!(candidates("100%")[0], "100% Whole");
        assert!(candidates("%ff").is_empty());
        assert!(candidates("").is_empty());
    }

    #[test]
    fn one_request_offers_a_bounded_number_of_keys() {
        assert_eq!(candidates(&format!("a{}", ".".repeat(300))).len(), 2 * (1 + MAX_TRIM_STEPS + 1));
        assert_eq!(candidates(&("a/".repeat(4000) + "b")).len(), 2 * MAX_PREFIX_SEGMENTS);
    }
}
