//! The bytes under which snapshots, the feed and click records name a link.
//!
//! A key is the varint of `domain << 2 | kind`, then the code. A link has exactly one key: its code as written
//! (kind 0) or, with `ignore_case`, its folded code (kind 1). Kinds 2 and 3 are free.

use std::fmt;

use crate::code::{Code, folded_chars};
use crate::varint;

const FOLDED: u64 = 1;

/// A namespace of codes. Links hold the number, so the default domain's links follow a change of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DomainId(pub u32);

impl DomainId {
    pub const DEFAULT: Self = Self(0);
}

/// A borrowed key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key<'a>(&'a [u8]);

impl<'a> Key<'a> {
    /// Treats bytes as a key without checking them. Bytes that are not a valid key simply match no link.
    #[inline]
    pub const fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether this is the key of a link with `ignore_case`.
    #[inline]
    pub fn is_folded(self) -> bool {
        self.0.first().is_some_and(|&head| u64::from(head & 3) == FOLDED)
    }

    /// Returns the key that a link with this code would have with `ignore_case`.
    pub fn folded(self) -> KeyBuf {
        self.parts().map_or(KeyBuf(Vec::new()), |(domain, code, _)| KeyBuf::folded(domain, code))
    }

    /// Returns the domain, the code, and whether the link ignores case. If it does, the code is case-folded.
    pub fn parts(self) -> Option<(DomainId, &'a str, bool)> {
        let mut rest = self.0;
        let head = varint::read(&mut rest).filter(|head| head & 3 <= FOLDED)?;
        Some((DomainId(u32::try_from(head >> 2).ok()?), str::from_utf8(rest).ok()?, head & 3 == FOLDED))
    }
}

impl fmt::Debug for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.0.escape_ascii())
    }
}

/// An owned key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyBuf(Vec<u8>);

impl KeyBuf {
    /// Returns the key that `text` would have as a code with `ignore_case`.
    pub fn folded(domain: DomainId, text: &str) -> Self {
        let mut bytes = Vec::with_capacity(text.len() + 1);
        write_key(&mut bytes, domain, text.as_bytes(), true);
        Self(bytes)
    }

    pub fn new(domain: DomainId, code: &Code, ignore_case: bool) -> Self {
        let mut bytes = Vec::with_capacity(code.as_str().len() + 1);
        write_key(&mut bytes, domain, code.as_str().as_bytes(), ignore_case);
        Self(bytes)
    }

    /// The key that has these [`parts`](Key::parts). `code` is not folded again.
    pub fn from_parts(domain: DomainId, code: &[u8], ignore_case: bool) -> Self {
        let mut bytes = Vec::with_capacity(code.len() + 1);
        write_key(&mut bytes, domain, &[], ignore_case);
        bytes.extend_from_slice(code);
        Self(bytes)
    }

    pub fn as_key(&self) -> Key<'_> {
        Key(&self.0)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

/// Replaces `out` with the key of `code`, which is UTF-8 in NFC.
#[inline]
pub(crate) fn write_key(out: &mut Vec<u8>, domain: DomainId, code: &[u8], ignore_case: bool) {
    out.clear();
    varint::write(out, u64::from(domain.0) << 2 | u64::from(ignore_case));
    if !ignore_case {
        out.extend_from_slice(code);
    } else if code.is_ascii() {
        out.extend(code.iter().map(u8::to_ascii_lowercase));
    } else {
        push_chars(out, folded_chars(&String::from_utf8_lossy(code)));
    }
}

pub(crate) fn push_chars(out: &mut Vec<u8>, chars: impl Iterator<Item = char>) {
    for c in chars {
        out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_pinned() {
        let code = Code::parse("Ab3").unwrap();
        assert_eq!(KeyBuf::new(DomainId::DEFAULT, &code, false).into_bytes(), b"\x00Ab3");
        assert_eq!(KeyBuf::new(DomainId::DEFAULT, &code, true).into_bytes(), b"\x01ab3");
        let key = KeyBuf::new(DomainId(40), &code, true);
        assert_eq!(key.as_key().as_bytes(), b"\xa1\x01ab3");
        assert_eq!(key.as_key().parts(), Some((DomainId(40), "ab3", true)));
        assert_eq!(Key::from_bytes(b"\x02x").parts(), None);
    }
}
