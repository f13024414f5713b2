//! The characters that come along when an address is copied out of a sentence, a chat or a document.

use icu_properties::props::{DefaultIgnorableCodePoint, EmojiComponent, GeneralCategory, VariationSelector};
use icu_properties::{CodePointMapData, CodePointSetData};

/// Symbols that draw nothing: the braille blank, and what an editor leaves in place of an embedded object.
const BLANK_SYMBOLS: [char; 2] = ['\u{2800}', '\u{fffc}'];

/// Removes white space and invisible characters from both ends of `text`.
pub fn trim_pasted(text: &str) -> &str {
    let is_blank = |c: char| c.is_whitespace() || is_invisible(c);
    let text = text.trim_start_matches(is_blank);
    let (visible, tail) = text.split_at(text.trim_end_matches(is_blank).len());
    if visible.ends_with(|c: char| c.is_ascii()) {
        return visible;
    }
    // Variation selectors and the tags of a flag are invisible, but are part of the emoji or ideograph before them.
    let is_part = |c: char| {
        CodePointSetData::new::<VariationSelector>().contains(c)
            || c != '\u{200d}' && CodePointSetData::new::<EmojiComponent>().contains(c)
    };
    &text[..text.len() - tail.trim_start_matches(is_part).len()]
}

/// Zero-width spaces, direction marks, soft hyphens, fillers and the like.
pub(crate) fn is_invisible(c: char) -> bool {
    !c.is_ascii()
        && (CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
            || category(c) == GeneralCategory::Format
            || BLANK_SYMBOLS.contains(&c))
}

/// Whether `c`, at the end of a short link, is more likely to belong to the text around the link than to its code.
pub(crate) fn is_trailing(c: char) -> bool {
    use GeneralCategory::{ClosePunctuation, DashPunctuation, FinalPunctuation, InitialPunctuation, OtherPunctuation};
    match c {
        // Other shorteners generate codes that end in `-`. The other three begin an escape, a fragment or a name.
        '-' | '%' | '#' | '@' => false,
        // Unicode counts these as symbols, but they close a tag, a span of code or the cell of a table.
        '>' | '＞' | '﹥' | '`' | '´' | '|' | '｜' => true,
        _ if c.is_whitespace() || c.is_control() || is_invisible(c) => true,
        // German closes a quotation with the mark that English opens one with, so both kinds count.
        _ => matches!(
            category(c),
            ClosePunctuation | FinalPunctuation | InitialPunctuation | OtherPunctuation | DashPunctuation
        ),
    }
}

fn category(c: char) -> GeneralCategory {
    CodePointMapData::<GeneralCategory>::new().get(c)
}

#[cfg(test)]
mod tests {
    use icu_properties::props::{QuotationMark, TerminalPunctuation};

    use super::*;

    #[test]
    fn whatever_ends_a_sentence_in_any_script_is_trailing_and_no_letter_or_digit_is() {
        let (terminal, quotation) =
            (CodePointSetData::new::<TerminalPunctuation>(), CodePointSetData::new::<QuotationMark>());
        for c in char::MIN..=char::MAX {
            if terminal.contains(c) || quotation.contains(c) && category(c) != GeneralCategory::OpenPunctuation {
                assert!(is_trailing(c), "{c:?}");
            } else if c.is_alphanumeric() && !is_invisible(c) {
                assert!(!is_trailing(c), "{c:?}");
            }
        }
    }

    #[test]
    fn trimming_leaves_the_invisible_parts_of_an_emoji() {
        let scotland = "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}";
        for text in ["a", "é", "❤\u{fe0f}", scotland, "می\u{200c}روم"] {
            assert_eq!(trim_pasted(&format!("\u{202a} \u{feff}{text}\u{202c}\u{a0}\u{200d}\u{3164}")), text);
        }
        assert_eq!([trim_pasted("a\u{fe0f}"), trim_pasted("\u{fe0f} ")], ["a", ""]);
    }
}
