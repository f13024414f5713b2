//! A domain's own name, logo, colour and words on its pages, in the language that suits a visitor.

use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::io::Write;

use carom_link::accepted_languages;
use carom_wire::{PAGE_TEXTS, Pages};

/// The language of the texts that a domain has not replaced.
const BUILT_IN: &str = "en";

pub struct Brand<'a> {
    pages: Option<&'a Pages>,
    pub language: &'a str,
}

impl Default for Brand<'_> {
    fn default() -> Self {
        Self { pages: None, language: BUILT_IN }
    }
}

impl<'a> Brand<'a> {
    pub fn new(pages: Option<&'a Pages>, accept_language: &[u8]) -> Self {
        let Some(own) = pages else { return Self::default() };
        let default = own.default_language.as_deref().unwrap_or(BUILT_IN);
        let offered = || own.languages.keys().map(String::as_str).chain([default, BUILT_IN]);
        let mut best = (default, 0.0);
        for (wanted, weight) in accepted_languages(accept_language) {
            let related = offered().filter(|known| language(known.as_bytes()).eq_ignore_ascii_case(language(wanted)));
            let nearest = related.min_by_key(|known| Reverse(nearness(known.as_bytes(), wanted)));
            if let Some(found) = nearest.filter(|_| weight > best.1) {
                best = (found, weight);
            }
        }
        Self { pages, language: best.0 }
    }

    /// `name` is one of [`PAGE_TEXTS`].
    pub fn text(&self, name: &str) -> Escaped<'a> {
        let own = |language: &str| self.pages?.languages.get(language)?.texts.get(name).map(String::as_str);
        let general = || own(self.language.split('-').next()?);
        let built_in = || PAGE_TEXTS.iter().find(|known| known.0 == name).map_or("", |known| known.1);
        Escaped(own(self.language).or_else(general).unwrap_or_else(built_in).as_bytes())
    }

    pub fn write_header(&self, text: &mut Vec<u8>) {
        let Some(Pages { name, logo, color, .. }) = self.pages else { return };
        if let Some(color) = color.as_ref().map(|color| Escaped(color.as_bytes())) {
            let _ = write!(
                text,
                "<style>html{{border-top:.5rem solid {color}}}button{{border:2px solid {color};border-radius:.3rem}}</style>"
            );
        }
        if let Some(logo) = logo {
            let _ = write!(
                text,
                "<p><img alt=\"\" style=\"max-height:4rem;max-width:100%\" src=\"{}\"></p>",
                Escaped(logo.as_bytes())
            );
        }
        if let Some(name) = name {
            let _ = write!(text, "<p dir=auto><b>{}</b></p>", Escaped(name.as_bytes()));
        }
    }
}

fn subtags(tag: &[u8]) -> impl Iterator<Item = &[u8]> {
    tag.split(|byte| b"-_".contains(byte))
}

/// Browsers name Norwegian by its written forms, `nb` and `nn`.
fn language(tag: &[u8]) -> &[u8] {
    let first = subtags(tag).next().unwrap_or_default();
    if first.eq_ignore_ascii_case(b"nb") || first.eq_ignore_ascii_case(b"nn") { b"no" } else { first }
}

/// Ranks a tag of the wanted language. `de-AT` takes `de-AT`, else `de`, else `de-CH`, but the script comes first.
fn nearness(known: &[u8], wanted: &[u8]) -> (bool, usize) {
    let shared = subtags(known).zip(subtags(wanted)).take_while(|(one, other)| one.eq_ignore_ascii_case(other)).count();
    let has_same_script = is_traditional_chinese(known) == is_traditional_chinese(wanted);
    (has_same_script, if shared == subtags(known).count() { shared } else { 0 })
}

/// Browsers mostly name only the region, and these three write it so.
fn is_traditional_chinese(tag: &[u8]) -> bool {
    let has = |name: &str| subtags(tag).any(|subtag| subtag.eq_ignore_ascii_case(name.as_bytes()));
    has("zh") && !has("Hans") && ["Hant", "TW", "HK", "MO"].into_iter().any(has)
}

/// Text for HTML, between tags or between double quotes.
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for piece in String::from_utf8_lossy(self.0).split_inclusive(['&', '<', '>', '"']) {
            let entity = match piece.as_bytes().last() {
                Some(b'&') => "&amp;",
                Some(b'<') => "&lt;",
                Some(b'>') => "&gt;",
                Some(b'"') => "&quot;",
                _ => "",
            };
            f.write_str(&piece[..piece.len() - usize::from(!entity.is_empty())])?;
            f.write_str(entity)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visitor_gets_the_nearest_of_the_languages_that_they_weigh_highest() {
        let languages = ["de", "de-AT", "no", "pt-BR", "sr", "sr-Latn", "zh", "zh-Hant"]
            .map(|tag| (tag.to_owned(), Default::default()))
            .into();
        let pages = Pages { languages, default_language: Some("de".into()), ..Pages::default() };
        for (accepted, language) in [
            ("de-at", "de-AT"),
            ("de-CH,en;q=0.9", "de"),
            ("fr, pt;q=0.4, en;q=0.3", "pt-BR"),
            ("de;q=0.5, en-GB", "en"),
            ("pt;q=0, fr", "de"),
            ("", "de"),
            ("nb-NO", "no"),
            ("sr-Latn-RS", "sr-Latn"),
            ("zh-TW,zh;q=0.9", "zh-Hant"),
            ("zh-Hans-HK", "zh"),
        ] {
            assert_eq!(Brand::new(Some(&pages), accepted.as_bytes()).language, language, "{accepted}");
        }
    }
}
