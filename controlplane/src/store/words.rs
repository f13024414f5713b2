//! Searching by words: what a link's words are, and an index of them for each block of links.
//!
//! A block is indexed at once when it is full, so making a link costs the index nothing, and whatever can store a blob
//! can hold it. It has a blob for the words that begin with the same two characters: each word, and then its links'
//! places in the block, both behind their lengths. The places are two bytes each, or a bitmap if that is no longer.

use std::collections::BTreeMap;

use carom_link::{fold, varint};
use hashbrown::HashMap;
use percent_encoding::percent_decode_str;
use xxhash_rust::xxh3::xxh3_64;

use super::Filter;
use crate::limits::{INDEXED_WORDS, WORD_BYTES};

/// Stored, so never change it.
pub const BLOCK_LINKS: i64 = if cfg!(test) { 1 << 10 } else { 1 << 14 };

/// With more edited links than this in a block, the next block is indexed again without a pause.
pub const URGENT_EDITS: usize = 8;

/// An owner's links that share a block with fewer than this many others of theirs are searched one by one. Reading the
/// block's index, which is mostly of other owners' links, would cost more.
pub const LINKS_WORTH_THE_INDEX: usize = 256;

type Bitmap = [u8; BLOCK_LINKS as usize / 8];

/// The code, the title and the target.
pub type Texts<'a> = [&'a str; 3];

fn write_searchable(texts: Texts<'_>, out: &mut String) {
    out.clear();
    let decoded = percent_decode_str(if texts[2].contains('%') { texts[2] } else { "" }).decode_utf8_lossy();
    for text in texts.into_iter().chain([&*decoded]) {
        if text.is_ascii() {
            out.push_str(text)
        } else {
            out.push_str(&fold(text))
        }
        out.push(' ');
    }
    out.make_ascii_lowercase();
}

/// Runs of letters and digits. Chinese and Japanese have no spaces, so each of their characters is a word.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let stands_alone = |c: char| matches!(c, '\u{3040}'..='\u{9fff}');
    let runs = text.split(move |c: char| !c.is_alphanumeric() || stands_alone(c)).filter(|word| !word.is_empty());
    runs.map(|word| &word[..word.floor_char_boundary(WORD_BYTES)])
        .chain(if text.is_ascii() { "" } else { text }.matches(stands_alone))
}

/// Owners and tags are words too, of a kind that no text has.
fn label(mark: char, name: &str) -> String {
    format!("{mark}{:012x}", xxh3_64(name.as_bytes()) >> 16)
}

fn start_of(word: &str) -> &str {
    &word[..word.char_indices().nth(2).map_or(word.len(), |(at, _)| at)]
}

/// The index of one block, as it is being built.
#[derive(Default)]
pub struct Block {
    places: HashMap<String, Vec<u16>>,
    text: String,
}

impl Block {
    /// In the order of the ids.
    pub fn add(&mut self, id: i64, texts: Texts<'_>, owner: &str, tags: &[String]) {
        let (place, labels) = (
            (id % BLOCK_LINKS) as u16,
            tags.iter().map(|tag| label('#', tag)).chain([label('@', owner)]).collect::<Vec<_>>(),
        );
        write_searchable(texts, &mut self.text);
        for word in words(&self.text).take(INDEXED_WORDS).chain(labels.iter().map(String::as_str)) {
            let places = self.places.entry_ref(word).or_default();
            places.extend((places.last() != Some(&place)).then_some(place));
        }
    }

    /// Each start, with its blob.
    pub fn finish(self) -> BTreeMap<String, Vec<u8>> {
        let mut blobs: HashMap<String, Vec<u8>> = HashMap::new();
        for (word, places) in &self.places {
            let blob = blobs.entry_ref(start_of(word)).or_default();
            varint::write_bytes(blob, word.as_bytes());
            if 2 * places.len() < size_of::<Bitmap>() {
                varint::write(blob, 2 * places.len() as u64);
                blob.extend(places.iter().flat_map(|place| place.to_le_bytes()));
            } else {
                let mut bitmap: Bitmap = [0; _];
                places.iter().for_each(|&place| set(&mut bitmap, place));
                varint::write_bytes(blob, &bitmap);
            }
        }
        blobs.into_iter().collect()
    }
}

/// A block's words, and the edits that they take in.
pub struct Indexed {
    pub block: i64,
    pub blobs: BTreeMap<String, Vec<u8>>,
    /// Each link's id and version.
    pub edited: Vec<(i64, i64)>,
}

fn set(bitmap: &mut Bitmap, place: u16) {
    bitmap[usize::from(place / 8) % size_of::<Bitmap>()] |= 1 << (place % 8);
}

/// Where a search looks next among the links that are indexed.
pub enum Stretch {
    /// At these links, newest first.
    Links(Vec<i64>),
    /// At the index of this block.
    Block(i64),
}

impl Stretch {
    /// What follows in a search of all owners' links that has got down to `before_id`.
    pub fn of_everyone(before_id: i64) -> Option<Self> {
        (before_id > 1).then(|| Self::Block((before_id - 1) / BLOCK_LINKS))
    }

    /// What follows in a search of one owner's links, given the next [`LINKS_WORTH_THE_INDEX`] of them.
    pub fn of_owner(ids: Vec<i64>) -> Option<Self> {
        let block = ids.first()? / BLOCK_LINKS;
        let is_dense = ids.len() == LINKS_WORTH_THE_INDEX && ids.last()? / BLOCK_LINKS == block;
        Some(if is_dense { Self::Block(block) } else { Self::Links(ids) })
    }

    pub fn lowest_id(&self) -> i64 {
        match self {
            Self::Links(ids) => ids.last().copied().unwrap_or(0),
            Self::Block(block) => block * BLOCK_LINKS,
        }
    }
}

pub struct Search {
    terms: Vec<String>,
    /// The longest first, as it is likely to be the rarest.
    words: Vec<String>,
    text: String,
}

impl Search {
    pub fn new(text: &str, filter: &Filter) -> Self {
        let text = fold(text);
        let mut words: Vec<String> = words(&text).map(String::from).collect();
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        words.truncate(8);
        if !words.is_empty() {
            words.extend(
                filter.tag.iter().map(|tag| label('#', tag)).chain(filter.owner.iter().map(|owner| label('@', owner))),
            );
        }
        Self { terms: text.split_whitespace().map(String::from).collect(), words, text: String::new() }
    }

    pub fn matches(&mut self, texts: Texts<'_>) -> bool {
        write_searchable(texts, &mut self.text);
        self.terms.iter().all(|term| self.text.contains(term))
    }

    /// Of the blobs that [`candidates`](Self::candidates) may ask for.
    pub fn starts(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| start_of(word))
    }

    /// The ids in `block` of the links that have a word beginning with each of ours. `blob` reads that of a start.
    pub fn candidates<E>(&self, block: i64, mut blob: impl FnMut(&str) -> Result<Vec<u8>, E>) -> Result<Vec<i64>, E> {
        let mut all: Bitmap = [if self.words.is_empty() { 0 } else { u8::MAX }; _];
        for wanted in &self.words {
            let (blob, mut any): (_, Bitmap) = (blob(start_of(wanted))?, [0; _]);
            let mut rest = blob.as_slice();
            while let Some((word, places)) = varint::read_bytes(&mut rest).zip(varint::read_bytes(&mut rest)) {
                if word.starts_with(wanted.as_bytes()) && places.len() == any.len() {
                    any.iter_mut().zip(places).for_each(|(bits, more)| *bits |= more);
                } else if word.starts_with(wanted.as_bytes()) {
                    places.as_chunks().0.iter().for_each(|&place| set(&mut any, u16::from_le_bytes(place)));
                }
            }
            all.iter_mut().zip(any).for_each(|(bits, more)| *bits &= more);
            if all == [0; _] {
                return Ok(Vec::new());
            }
        }
        let ids = |(at, bits): (i64, u8)| {
            (0..8).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| block * BLOCK_LINKS + at * 8 + bit)
        };
        Ok((0..).zip(all).filter(|(_, bits)| *bits != 0).flat_map(ids).collect())
    }
}
