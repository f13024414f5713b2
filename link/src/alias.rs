//! Codes that people choose: their characters, the reserved words, and what counts as a look-alike.

use std::sync::LazyLock;

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup};
use icu_properties::{CodePointMapData, CodePointSetData};
use unicode_security::skeleton;

use crate::code::{Code, CodeError, fold};

const MAX_ALIAS_CHARS: usize = 128;
const INSIDE: &str = "-_.+&~@/";

/// First segments that visitors would take for the service's own pages, or that programs fetch unasked.
const RESERVED: &str = "admin administrator api apple-app-site-association apple-touch-icon.png \
    apple-touch-icon-precomposed.png auth dashboard favicon.ico healthz login logout metrics oauth openapi.json \
    readyz robots.txt signin signout signup sitemap.xml v1";

/// A code that a person may choose for a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alias(Code);

/// Why an alias is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AliasError {
    #[error(transparent)]
    Code(#[from] CodeError),
    #[error("is longer than {MAX_ALIAS_CHARS} characters")]
    TooLong,
    #[error("contains {0:?}; use letters, digits and - _ . + & ~ @ /")]
    Character(char),
    #[error("must begin and end with a letter or a digit, not {0:?}")]
    Edge(char),
    #[error("contains '//', which proxies merge into one slash")]
    EmptySegment,
    #[error("is reserved, or looks like the reserved word '{0}'")]
    Reserved(&'static str),
}

impl Alias {
    pub fn parse(text: &str) -> Result<Self, AliasError> {
        let code = Code::parse(text).map_err(|error| match error {
            CodeError::TooLong => AliasError::TooLong,
            other => other.into(),
        })?;
        let text = code.as_str();
        if text.chars().count() > MAX_ALIAS_CHARS {
            return Err(AliasError::TooLong);
        }
        let first_segment = looks(text.split('/').next().unwrap_or_default());
        if let Some((word, _)) = reserved().iter().find(|(_, look)| first_segment.contains(look)) {
            return Err(AliasError::Reserved(word));
        }
        if let Some(bad) = text.chars().find(|&c| !is_allowed(c)) {
            return Err(AliasError::Character(bad));
        }
        let bad_first = text.chars().next().filter(|&c| INSIDE.contains(c) || is_in(GeneralCategoryGroup::Mark, c));
        if let Some(bad) = bad_first.or(text.chars().next_back().filter(|&c| INSIDE.contains(c))) {
            return Err(AliasError::Edge(bad));
        }
        if text.contains("//") {
            return Err(AliasError::EmptySegment);
        }
        Ok(Self(code))
    }

    pub fn into_code(self) -> Code {
        self.0
    }

    /// Lists every code of ASCII letters, digits and `-_./` that could look like `code`, and some that do not. With
    /// `is_folded`, it lists their case-folded forms. Only codes whose every prefix passes `may_begin` are listed.
    ///
    /// There are usually only a handful. Listing them spares the store an index of the shapes of generated and imported
    /// codes.
    pub fn plain_look_alikes(code: &Code, is_folded: bool, mut may_begin: impl FnMut(&str) -> bool) -> Vec<String> {
        static SHAPES: LazyLock<Vec<(char, Vec<String>)>> =
            LazyLock::new(|| ('-'..='z').filter(|&c| is_plain(c)).map(|c| (c, looks(&c.to_string()))).collect());
        let (shapes, mut found) = (looks(code.as_str()), Vec::new());
        let mut open: Vec<(&str, String)> = shapes.iter().map(|look| (look.as_str(), String::new())).collect();
        while let Some((look, so_far)) = open.pop() {
            let steps = SHAPES.iter().flat_map(|(c, shapes)| {
                shapes.iter().filter_map(|shape| {
                    Some((look.strip_prefix(shape)?, if is_folded { c.to_ascii_lowercase() } else { *c }))
                })
            });
            let mut steps: Vec<_> = steps.collect();
            steps.sort_unstable();
            steps.dedup();
            open.extend(
                steps.into_iter().map(|(rest, c)| (rest, format!("{so_far}{c}"))).filter(|(_, begun)| may_begin(begun)),
            );
            found.extend(look.is_empty().then_some(so_far));
        }
        found
    }

    /// Whether `code` has only the characters that [`plain_look_alikes`](Self::plain_look_alikes) builds codes from.
    pub fn is_plain(code: &Code) -> bool {
        code.as_str().chars().all(is_plain)
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_./".contains(c)
}

/// Returns the one or two shapes (UTS 39 skeletons) of a code. Two codes look alike when they share one.
///
/// There are two when letter case changes how a code reads. `paypaI` looks like `paypal`, but in lower case it is
/// `paypai`.
pub fn looks(text: &str) -> Vec<String> {
    let look = |text: &str| fold(&skeleton(text).collect::<String>());
    let mut shapes = vec![look(&look(&fold(text))), look(&look(text))];
    shapes.dedup();
    shapes
}

fn reserved() -> &'static [(&'static str, String)] {
    static WORDS: LazyLock<Vec<(&str, String)>> = LazyLock::new(|| {
        RESERVED.split(' ').chain([".well-known"]).map(|word| (word, looks(word).swap_remove(0))).collect()
    });
    &WORDS
}

fn is_allowed(c: char) -> bool {
    let is_text = [GeneralCategoryGroup::Letter, GeneralCategoryGroup::Mark, GeneralCategoryGroup::DecimalNumber]
        .into_iter()
        .any(|group| is_in(group, c));
    INSIDE.contains(c) || is_text && !CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
}

fn is_in(group: GeneralCategoryGroup, c: char) -> bool {
    group.contains(CodePointMapData::<GeneralCategory>::new().get(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look_alike(a: &str, b: &str) -> bool {
        looks(a).iter().any(|look| looks(b).contains(look))
    }

    #[test]
    fn letters_marks_and_digits_of_any_script_are_accepted() {
        for text in ["a", "7", "Launch2027", "docs/start", "r&d", "a+b", "a.b_c-d~e@f", "서울", "हिन्दी", "٣٤", "apis"]
        {
            assert_eq!(Alias::parse(text).unwrap().into_code().as_str(), text);
        }
        assert!(Alias::parse(&"𐐀".repeat(128)).is_ok());
    }

    #[test]
    fn each_refusal_names_its_cause() {
        use AliasError::*;
        for (text, expected) in [
            ("", Code(CodeError::Empty)),
            ("a/../b", Code(CodeError::DotSegment)),
            (&"a".repeat(129), TooLong),
            ("a?b", Character('?')),
            ("a#b", Character('#')),
            ("a%20b", Character('%')),
            ("a b", Character(' ')),
            ("a\\b", Character('\\')),
            ("a🎉", Character('🎉')),
            ("a\u{200b}b", Character('\u{200b}')),
            ("a\u{3164}b", Character('\u{3164}')),
            ("/a", Edge('/')),
            ("a.", Edge('.')),
            ("c++", Edge('+')),
            ("\u{301}a", Edge('\u{301}')),
            ("a//b", EmptySegment),
            ("LOGIN", Reserved("login")),
            ("l0gin", Reserved("login")),
            ("аdmin", Reserved("admin")),
            ("Api/keys", Reserved("api")),
            (".well-known/x", Reserved(".well-known")),
        ] {
            assert_eq!(Alias::parse(text), Err(expected), "{text}");
        }
    }

    #[test]
    fn look_alikes_are_found_in_any_case_and_script() {
        for fake in ["paypa1", "paypaI", "PAYPA1", "раураl", "ｐaypal"] {
            assert!(look_alike("paypal", fake), "{fake}");
            assert!(look_alike("PayPal", fake), "{fake}");
        }
        assert!(look_alike("google", "g00gle") && look_alike("MODERN", "rnodern"));
        assert!(!look_alike("paypal", "paypals") && !look_alike("mail", "mall"));
    }

    #[test]
    fn every_generated_code_that_looks_like_an_alias_is_listed() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut pairs = 0;
        for _ in 0..1500 {
            let code: String = (0..7).map(|_| char::from(rng.choice(*b"0Oo1lIiLmMrnRNa").unwrap())).collect();
            let (from, to) =
                rng.choice([("1", "l"), ("I", "1"), ("0", "o"), ("m", "rn"), ("rn", "m"), ("a", "а")]).unwrap();
            let alias = code.replace(from, to);
            if alias != code && look_alike(&code, &alias) {
                let alias = Code::parse(&alias).unwrap();
                assert!(
                    Alias::plain_look_alikes(&alias, false, |start| code.starts_with(start)).contains(&code),
                    "{code}"
                );
                assert!(
                    Alias::plain_look_alikes(&alias, true, |start| start.len() <= 7).contains(&fold(&code)),
                    "{code}"
                );
                pairs += 1;
            }
        }
        assert!(pairs > 200);
    }
}
