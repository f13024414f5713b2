//! Codes that people choose: their characters, the reserved words, and what counts as a look-alike.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup};
use icu_properties::{CodePointMapData, CodePointSetData};
use unicode_security::skeleton;

use crate::code::{Code, CodeError, GENERATED_CODE_CHARS, fold};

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
        let (mut found, mut so_far) = (Vec::new(), String::new());
        for shape in looks(code.as_str()) {
            spell(&shape, is_folded, &mut so_far, &mut may_begin, &mut found);
        }
        found
    }

    /// Those of the [`plain_look_alikes`](Self::plain_look_alikes) that could have been generated.
    pub fn generated_look_alikes(code: &Code, is_folded: bool) -> Vec<String> {
        // No character has a shape of more than two letters.
        let may_fit = |shape: &String| {
            (GENERATED_CODE_CHARS..=2 * GENERATED_CODE_CHARS).contains(&shape.len())
                && shape.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        if !looks(code.as_str()).iter().any(may_fit) {
            return Vec::new();
        }
        let mut found = Self::plain_look_alikes(code, is_folded, |start| start.len() <= GENERATED_CODE_CHARS);
        found.retain(|spelling| spelling.len() == GENERATED_CODE_CHARS);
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

/// Adds to `found` each way to go on from `so_far` with plain characters whose shapes make up `shape`.
fn spell(
    shape: &str,
    is_folded: bool,
    so_far: &mut String,
    may_begin: &mut impl FnMut(&str) -> bool,
    found: &mut Vec<String>,
) {
    /// The shapes of the plain characters in their order, each with its character: first as it is, and then in lower case.
    static SPELLINGS: LazyLock<[Vec<(&str, char)>; 2]> = LazyLock::new(|| {
        [false, true].map(|is_folded| {
            let shapes = PLAIN_SHAPES.iter().zip('\0'..).flat_map(|(shapes, c)| {
                let spelled = if is_folded { c.to_ascii_lowercase() } else { c };
                shapes.iter().flatten().map(move |shape| (shape.as_str(), spelled))
            });
            shapes.collect::<BTreeSet<_>>().into_iter().collect()
        })
    });
    let Some(&first) = shape.as_bytes().first() else { return found.push(so_far.clone()) };
    let spellings = &SPELLINGS[usize::from(is_folded)];
    let from = spellings.partition_point(|(own, _)| own.as_bytes()[0] < first);
    for (own, c) in spellings[from..].iter().take_while(|(own, _)| own.as_bytes()[0] == first) {
        let Some(rest) = shape.strip_prefix(own) else { continue };
        so_far.push(*c);
        if may_begin(so_far) {
            spell(rest, is_folded, so_far, may_begin, found);
        }
        so_far.pop();
    }
}

/// Returns the one or two shapes (UTS 39 skeletons) of a code. Two codes look alike when they share one.
///
/// There are two when letter case changes how a code reads. `paypaI` looks like `paypal`, but in lower case it is
/// `paypai`.
pub fn looks(text: &str) -> Vec<String> {
    let plain = text.bytes().map(|byte| PLAIN_SHAPES.get(usize::from(byte))?.as_ref());
    // Plain characters do not combine, so their shapes can be joined. That is many times faster.
    let mut shapes = if plain.clone().all(|shapes| shapes.is_some()) {
        Vec::from([0, 1].map(|which| plain.clone().flatten().map(|shapes| shapes[which].as_str()).collect()))
    } else {
        skeletons(text).into()
    };
    shapes.dedup();
    shapes
}

/// The shape of `text` in lower case, and its shape as it is.
fn skeletons(text: &str) -> [String; 2] {
    let look = |text: &str| fold(&skeleton(text).collect::<String>());
    [look(&look(&fold(text))), look(&look(text))]
}

/// For each ASCII character that is plain, its [`skeletons`].
static PLAIN_SHAPES: LazyLock<Vec<Option<[String; 2]>>> =
    LazyLock::new(|| ('\0'..='\x7f').map(|c| is_plain(c).then(|| skeletons(&c.to_string()))).collect());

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
    fn plain_text_has_the_same_shapes_whether_it_is_read_whole_or_by_the_character() {
        let plain = || ('-'..='z').filter(|&c| is_plain(c));
        for text in plain().flat_map(|first| plain().map(move |second| format!("{first}{second}"))) {
            let mut whole = Vec::from(skeletons(&text));
            whole.dedup();
            assert_eq!(looks(&text), whole);
        }
        for c in plain().filter(char::is_ascii_alphanumeric) {
            let fits = |shape: &String| shape.len() <= 2 && shape.bytes().all(|byte| byte.is_ascii_alphanumeric());
            assert!(looks(&c.to_string()).iter().all(fits), "{c}");
        }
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
                assert!(Alias::generated_look_alikes(&alias, false).contains(&code), "{code}");
                assert!(Alias::generated_look_alikes(&alias, true).contains(&fold(&code)), "{code}");
                pairs += 1;
            }
        }
        assert!(pairs > 200);
    }
}
