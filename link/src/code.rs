//! The part of a short link after the host, and what "the same but for case" means.

use std::fmt;

use unicode_normalization::UnicodeNormalization;

/// The longest code: 128 characters of four bytes each.
pub const MAX_CODE_BYTES: usize = 512;

/// The length of every generated code.
pub const GENERATED_CODE_CHARS: usize = 7;

/// Any code that a link may have: generated, imported or an [`Alias`](crate::Alias). Always in NFC.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Code(String);

/// Why some text cannot be a code.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodeError {
    #[error("is empty")]
    Empty,
    #[error("is longer than {MAX_CODE_BYTES} bytes")]
    TooLong,
    #[error("contains a control character")]
    Control,
    #[error("has a part that is only '.' or '..', which browsers remove before they ask")]
    DotSegment,
}

impl Code {
    /// Returns the code that a link has until it is given a real one.
    pub fn placeholder() -> Self {
        Self("-".into())
    }

    /// Accepts any code that a request can name, so that links imported from other shorteners keep working.
    pub fn parse(text: &str) -> Result<Self, CodeError> {
        // Composing shrinks text by a factor of three at most, so longer input need not be normalised.
        if text.len() > 3 * MAX_CODE_BYTES {
            return Err(CodeError::TooLong);
        }
        let code: String = if text.is_ascii() { text.to_owned() } else { text.nfc().collect() };
        if code.is_empty() {
            Err(CodeError::Empty)
        } else if code.len() > MAX_CODE_BYTES {
            Err(CodeError::TooLong)
        } else if code.chars().any(char::is_control) {
            Err(CodeError::Control)
        } else if code.split('/').any(|segment| segment == "." || segment == "..") {
            Err(CodeError::DotSegment)
        } else {
            Ok(Self(code))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Returns the case-folded form of `text`, which all its letter cases share. This form is stored in keys and in the
/// database, so it must never change.
pub fn fold(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { folded_chars(text).collect() }
}

/// `cafe` for `café`. Marks that other scripts spell with stay.
pub fn without_accents(text: &str) -> String {
    text.nfd().filter(|c| !matches!(c, '\u{300}'..='\u{36f}')).nfc().collect()
}

/// Converts to lower case, to upper case and to lower case again. That joins `ς` with `σ`, and `ẞ` with `ß` and `ss`,
/// which lower-casing alone does not.
pub(crate) fn folded_chars(text: &str) -> impl Iterator<Item = char> {
    text.nfd().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_that_differ_only_in_case_fold_alike() {
        for (a, b) in [("Launch", "LAUNCH"), ("Straße", "STRASSE"), ("ẞ", "ß"), ("ΟΔΟΣ", "οδος"), ("CAFÉ", "café")]
        {
            assert_eq!(fold(a), fold(b), "{a} and {b}");
        }
        assert_ne!(fold("café"), fold("cafe"));
    }

    #[test]
    fn a_code_is_composed_and_must_be_requestable() {
        assert_eq!(Code::parse("cafe\u{301}").unwrap().as_str(), "café");
        assert_eq!(Code::parse("two words?").unwrap().as_str(), "two words?");
        assert_eq!(Code::parse(""), Err(CodeError::Empty));
        assert_eq!(Code::parse("a\nb"), Err(CodeError::Control));
        assert_eq!(Code::parse("a/../b"), Err(CodeError::DotSegment));
        assert!(Code::parse(&"a".repeat(MAX_CODE_BYTES)).is_ok());
        assert_eq!(Code::parse(&"a".repeat(MAX_CODE_BYTES + 1)), Err(CodeError::TooLong));
    }
}
