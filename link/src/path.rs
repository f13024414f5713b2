//! Turns a request's path into the keys that it may mean, in order of precedence.

use std::ops::ControlFlow;

use percent_encoding::percent_decode;
use unicode_normalization::UnicodeNormalization;

use crate::code::MAX_CODE_BYTES;
use crate::key::{DomainId, Key, push_chars, write_key};
use crate::old_address::push_query;
use crate::pasted::{is_invisible, is_trailing};

/// The most segments that the code of a `forward_path` link may have. It bounds the look-ups of one request.
pub const MAX_PREFIX_SEGMENTS: usize = 8;

/// Trailing characters come off one at a time, since a code may itself end in one: `wiki_(a).` finds `wiki_(a)`.
/// After this many, the rest comes off at once.
const MAX_TRIM_STEPS: usize = 3;

/// Room for the longest code when it arrives decomposed.
const MAX_DECODED_BYTES: usize = 3 * MAX_CODE_BYTES;

/// How a key relates to the path that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match<'p> {
    /// The whole path, either exactly or ignoring case.
    Whole,
    /// The path without what came along with it: trailing punctuation and spaces, invisible characters, or a [`stray_query`].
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
    visible: Vec<u8>,
    key: Vec<u8>,
}

impl Default for Matcher {
    fn default() -> Self {
        let buffer = || Vec::with_capacity(MAX_DECODED_BYTES + 8);
        Self { decoded: buffer(), composed: buffer(), visible: buffer(), key: buffer() }
    }
}

impl Matcher {
    /// Calls `visit` with each candidate key until it returns something. Each code is tried as it is, and then
    /// case-folded. `path` is still encoded, and has neither its leading `/` nor its query.
    #[inline]
    pub fn find<'p, T>(
        &mut self,
        domain: DomainId,
        path: &'p [u8],
        mut visit: impl FnMut(Key<'_>, Match<'p>) -> Option<T>,
    ) -> Option<T> {
        self.walk(domain, path, &mut visit).break_value()
    }

    /// As [`find`](Self::find), on a domain whose codes may be the addresses of a site that has moved. The path with its
    /// query comes first. Then comes the path alone, as it is and with its final slash added or taken off.
    pub fn find_old_address<'p, T>(
        &mut self,
        domain: DomainId,
        (path, query): (&'p [u8], &[u8]),
        mut visit: impl FnMut(Key<'_>, Match<'p>) -> Option<T>,
    ) -> Option<T> {
        let Self { decoded, composed, visible: other, key } = self;
        if let Some(code) = normalise(path, decoded, composed) {
            let (bare, mut offer) = (code.strip_suffix(b"/"), |code: &[u8]| {
                offer_code(key, domain, code, Match::Whole, &mut visit).break_value()
            });
            other.clear();
            other.extend_from_slice(bare.unwrap_or(code));
            let bare_bytes = other.len();
            let has_query = query.len() <= MAX_DECODED_BYTES && push_query(other, query);
            let found = has_query.then(|| offer(other)).flatten().or_else(|| offer(code)).or_else(|| {
                other.truncate(bare_bytes);
                other.extend(bare.is_none().then_some(b'/'));
                offer(other)
            });
            if found.is_some() {
                return found;
            }
        }
        self.find(domain, path, visit)
    }

    /// Returns the key that [`find`](Self::find) would try first, if `path` is a short one with nothing to decode.
    #[inline]
    pub fn first_key(&mut self, domain: DomainId, path: &[u8]) -> Key<'_> {
        write_key(&mut self.key, domain, path, false);
        self.key()
    }

    /// Returns the key that [`find`](Self::find) tried last.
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
        let Self { decoded, composed, visible, key } = self;
        let mut offer = |code: &[u8], how: Match<'p>| offer_code(key, domain, code, how, visit);

        if let Some(code) = normalise(path, decoded, composed) {
            offer(code, Match::Whole)?;
            offer_trimmed(code, visible, &mut offer)?;
        }
        if let Some(query) = stray_query(path)
            && let Some(code) = normalise(&path[..path.len() - query.len() - 1], decoded, composed)
        {
            offer(code, Match::Trimmed)?;
            offer_trimmed(code, visible, &mut offer)?;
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

/// Tries a code as it is, and then case-folded.
#[inline]
fn offer_code<'p, T>(
    key: &mut Vec<u8>,
    domain: DomainId,
    code: &[u8],
    how: Match<'p>,
    visit: &mut impl FnMut(Key<'_>, Match<'p>) -> Option<T>,
) -> ControlFlow<T> {
    if !code.is_empty() && code.len() <= MAX_CODE_BYTES {
        for ignore_case in [false, true] {
            write_key(key, domain, code, ignore_case);
            if let Some(found) = visit(Key::from_bytes(key), how) {
                return ControlFlow::Break(found);
            }
        }
    }
    ControlFlow::Continue(())
}

/// Returns the query that a mailer has joined to `path` with `&` where it should have used `?`, as in
/// `sale&utm_source=mail`.
pub fn stray_query(path: &[u8]) -> Option<&[u8]> {
    let first_name_end = memchr::memchr(b'=', path)?;
    Some(&path[memchr::memrchr(b'&', &path[..first_name_end])? + 1..])
}

/// Offers `code` without its trailing characters, and then the same without its invisible ones and leading spaces.
#[inline(never)]
fn offer_trimmed<'p, T>(
    code: &[u8],
    visible: &mut Vec<u8>,
    offer: &mut impl FnMut(&[u8], Match<'p>) -> ControlFlow<T>,
) -> ControlFlow<T> {
    let Ok(code) = str::from_utf8(code) else { return ControlFlow::Continue(()) };
    let bare = offer_shorter(code, offer)?;
    if bare.len() <= MAX_DECODED_BYTES && (bare.starts_with(char::is_whitespace) || bare.contains(is_invisible)) {
        visible.clear();
        push_chars(visible, code.chars().filter(|&c| !is_invisible(c)).skip_while(|c| c.is_whitespace()).nfc());
        offer(visible, Match::Trimmed)?;
        offer_shorter(str::from_utf8(visible).unwrap_or_default(), offer)?;
    }
    ControlFlow::Continue(())
}

/// Takes trailing characters off `code`, and offers each shorter form. If none is found, returns what is left of the
/// code.
fn offer_shorter<'c, 'p, T>(
    code: &'c str,
    offer: &mut impl FnMut(&[u8], Match<'p>) -> ControlFlow<T>,
) -> ControlFlow<T, &'c str> {
    let bare = code.trim_end_matches(is_trailing);
    for (step, (kept_bytes, _)) in code[bare.len()..].char_indices().rev().enumerate() {
        if step < MAX_TRIM_STEPS || kept_bytes == 0 {
            offer(&code.as_bytes()[..bare.len() + kept_bytes], Match::Trimmed)?;
        }
    }
    if let Some(previewed) = bare.strip_suffix('+') {
        offer(previewed.as_bytes(), Match::Preview)?;
    }
    ControlFlow::Continue(bare)
}

/// Percent-decodes `raw` and normalises it to NFC. Returns `None` if the result cannot be a code.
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
    fn what_came_along_with_a_paste_comes_off_after_the_whole_path_has_been_tried() {
        let exact = |path: &str| candidates(path).into_iter().step_by(2).collect::<Vec<_>>();
        assert_eq!(exact("a%E3%80%8D%E3%80%82"), ["a」。 Whole", "a」 Trimmed", "a Trimmed"]);
        assert_eq!(exact("%20a%C2%ADb."), [" a\u{ad}b. Whole", " a\u{ad}b Trimmed", "ab. Trimmed", "ab Trimmed"]);
        assert_eq!(exact("r&d.&a=%ff&b=2"), ["r&d. Trimmed", "r&d Trimmed"]);
        assert_eq!(exact("r&d-"), ["r&d- Whole"]);
    }

    #[test]
    fn one_request_offers_a_bounded_number_of_keys() {
        assert_eq!(candidates(&format!("a{}", ".".repeat(300))).len(), 2 * (1 + MAX_TRIM_STEPS + 1));
        assert_eq!(candidates(&("a/".repeat(4000) + "b")).len(), 2 * MAX_PREFIX_SEGMENTS);
    }
}
