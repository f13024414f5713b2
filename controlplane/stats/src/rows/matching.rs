//! Tells which rows a [`Selection`] takes.

use std::ops::Range;

use super::{Row, Rows, TAG_SEPARATOR, Text};
use crate::question::{Dimension, OwnerId};
use crate::selection::{Filter, Selection};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Matcher {
    pub(super) owner: OwnerId,
    pub(super) times_ms: Range<i64>,
    domain: Option<u32>,
    is_bot: Option<bool>,
    pub(super) texts: Vec<(Text, Vec<u8>)>,
    /// Used in place of `texts` if some owners have other names for the tag. The last is for all other owners.
    tags: Vec<(OwnerId, Vec<String>)>,
    numbers: Vec<(Dimension, u8)>,
}

impl Matcher {
    pub fn new(Selection { owner, link, domain, tag, tag_names, times_ms, is_bot, filters }: &Selection) -> Self {
        let link = link.as_ref().and_then(|key| key.as_key().parts());
        let (mut texts, mut numbers) = (Vec::from_iter(link.map(|(_, code, _)| (Text::Code, code.into()))), Vec::new());
        let mut tags = tag_names.clone();
        match tag.clone() {
            Some(tag) if tags.is_empty() => texts.push((Text::Tags, tag.into_bytes())),
            tag => tags.extend(tag.map(|tag| (OwnerId::EVERYONE, vec![tag]))),
        }
        for Filter { dimension, value } in filters {
            match Text::of(*dimension) {
                Some(Text::Country) if value.contains(&0) => texts.push((Text::Country, Vec::new())),
                Some(text) => texts.push((text, value.clone())),
                None => numbers.extend(value.first().map(|&number| (*dimension, number))),
            }
        }
        let domain = link.map(|(domain, ..)| domain).or(*domain).map(|domain| domain.0);
        Self { owner: *owner, times_ms: times_ms.clone(), domain, is_bot: *is_bot, texts, tags, numbers }
    }

    pub fn matches<'a>(&'a self, all: &'a Rows) -> impl Iterator<Item = &'a Row> {
        // Many rows share each text, so it is compared once.
        let passing = |(text, wanted): &(Text, Vec<u8>)| {
            (*text as usize, (0..all.text_count() as u32).map(|at| passes(*text, all.text_at(at), wanted)).collect())
        };
        let passing: Vec<(usize, Vec<bool>)> = self.texts.iter().map(passing).collect();
        all.rows.iter().filter(move |row| {
            passing.iter().all(|(text, passes)| passes[row.texts[*text] as usize])
                && self.numbers.iter().all(|&(dimension, number)| row.number(dimension) == number)
                && self.times_ms.contains(&row.time_ms)
                && (self.owner == OwnerId::EVERYONE || self.owner == row.owner)
                && self.domain.is_none_or(|domain| domain == row.domain)
                && self.is_bot.is_none_or(|is_bot| is_bot == row.is_bot)
                && (self.tags.is_empty() || self.has_tag(all, row))
        })
    }

    fn has_tag(&self, all: &Rows, row: &Row) -> bool {
        let names = self.tags.iter().find(|(owner, _)| [row.owner, OwnerId::EVERYONE].contains(owner));
        names.is_some_and(|(_, names)| {
            names.iter().any(|name| passes(Text::Tags, all.text(row, Text::Tags), name.as_bytes()))
        })
    }
}

#[inline]
pub fn passes(text: Text, value: &[u8], wanted: &[u8]) -> bool {
    match text {
        Text::Tags => value.split(|&byte| byte == TAG_SEPARATOR as u8).any(|tag| tag == wanted),
        _ => value == wanted,
    }
}
