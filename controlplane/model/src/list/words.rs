//! Searching by words: what a link's words are, and an index of them for each block of links.
//!
//! A block is indexed at once when it is full, so making a link costs the index nothing, and whatever can store a blob
//! can hold it. It has a blob for the words that begin with the same two characters: each word, and then its links'
//! places in the block, both behind their lengths. The places are two bytes each, or a bitmap if that is no longer.
//!
//! If a block's ids have no gaps, a link's place is how far its id is from the first. Otherwise it is its place in the
//! list of the block's ids, which is one more blob.

use std::collections::BTreeMap;

use carom_link::{fold, varint, without_accents};
use hashbrown::HashMap;
use percent_encoding::percent_decode_str;
use xxhash_rust::xxh3::xxh3_64;

use crate::limits::{INDEXED_WORDS, WORD_BYTES};
use crate::link::{Link, LinkId};

/// The links that are indexed together. Stored indexes rely on it, so it never changes.
pub const BLOCK_LINKS: i64 = 1 << 14;

/// The name of the blob that lists a block's ids, each as its distance from the one before. No word has this start.
const ID_LIST: &str = "";

/// With more edited links than this in a block, the next block is indexed again without a pause.
const URGENT_EDITS: usize = 8;

type Bitmap = [u8; BLOCK_LINKS as usize / 8];

/// The code, the title and the target.
pub type Texts<'a> = [&'a str; 3];

/// The index of one block: a blob for each start of a word.
pub type Blobs = BTreeMap<String, Vec<u8>>;

pub fn texts(link: &Link) -> Texts<'_> {
    [link.code.as_str(), link.title.as_deref().unwrap_or_default(), &link.url]
}

/// The ids that one block covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockBounds {
    pub number: i64,
    pub first: LinkId,
    /// The first id of the next block.
    pub end: LinkId,
}

impl BlockBounds {
    /// The block with this number in a store whose ids have no gaps.
    pub fn dense(number: i64) -> Self {
        Self { number, first: LinkId(number * BLOCK_LINKS), end: LinkId((number + 1) * BLOCK_LINKS) }
    }

    /// The block that has this link in such a store.
    pub fn dense_around(id: LinkId) -> Self {
        Self::dense(id.0 / BLOCK_LINKS)
    }

    fn is_dense(self) -> bool {
        self.end.0 - self.first.0 == BLOCK_LINKS
    }
}

fn write_searchable(texts: Texts<'_>, out: &mut String) {
    out.clear();
    let decoded = percent_decode_str(if texts[2].contains('%') { texts[2] } else { "" }).decode_utf8_lossy();
    for text in texts.into_iter().chain([&*decoded]) {
        if text.is_ascii() {
            out.push_str(text);
        } else {
            let folded = fold(text);
            let plain = without_accents(&folded);
            out.push_str(&folded);
            out.extend([" ", &plain].into_iter().filter(|_| plain != folded));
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
pub struct Block {
    bounds: BlockBounds,
    ids: Vec<LinkId>,
    places: HashMap<String, Vec<u16>>,
    text: String,
}

impl Block {
    pub fn new(bounds: BlockBounds) -> Self {
        Self { bounds, ids: Vec::new(), places: HashMap::new(), text: String::new() }
    }

    /// Takes links in the order of their ids.
    pub fn add(&mut self, link: &Link) {
        let place = if self.bounds.is_dense() { link.id.0 - self.bounds.first.0 } else { self.ids.len() as i64 };
        self.ids.push(link.id);
        // Links that commit late can overfill a block. Those beyond its last place are candidates in every search.
        if link.is_erased() || place >= BLOCK_LINKS {
            return;
        }
        let place = place as u16;
        let labels: Vec<_> = link.tags.iter().map(|tag| label('#', tag)).chain([label('@', &link.owner)]).collect();
        write_searchable(texts(link), &mut self.text);
        for word in words(&self.text).take(INDEXED_WORDS).chain(labels.iter().map(String::as_str)) {
            let places = self.places.entry_ref(word).or_default();
            places.extend((places.last() != Some(&place)).then_some(place));
        }
    }

    pub fn finish(self) -> Blobs {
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
        if !self.bounds.is_dense() {
            let list = blobs.entry_ref(ID_LIST).or_default();
            for (id, before) in self.ids.iter().zip([&self.bounds.first].into_iter().chain(&self.ids)) {
                varint::write(list, id.0.abs_diff(before.0));
            }
        }
        blobs.into_iter().collect()
    }
}

/// A block whose index is missing or out of date.
#[derive(Clone, Debug, PartialEq)]
pub struct StaleBlock {
    pub bounds: BlockBounds,
    /// True if it has just become full, and has no index yet.
    pub is_new: bool,
    /// The links whose words have changed since it was indexed, each with the version that changed them.
    pub edited: Vec<(LinkId, u64)>,
}

impl StaleBlock {
    /// Whether there is likely to be more to do after this block, so that the next should follow at once.
    pub fn is_urgent(&self) -> bool {
        self.is_new || self.edited.len() > URGENT_EDITS
    }
}

fn set(bitmap: &mut Bitmap, place: u16) {
    bitmap[usize::from(place / 8) % size_of::<Bitmap>()] |= 1 << (place % 8);
}

/// What someone searches for. A link matches if it holds each term, as any part of a word.
pub struct Search {
    terms: Vec<String>,
    /// The longest first, as it is likely to be the rarest.
    words: Vec<String>,
    text: String,
}

impl Search {
    pub(super) fn new(text: &str, owner: Option<&str>, tag: Option<&str>) -> Self {
        let text = fold(text);
        let mut words: Vec<String> = words(&text).map(String::from).collect();
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        words.truncate(8);
        if !words.is_empty() {
            words.extend(tag.map(|tag| label('#', tag)).into_iter().chain(owner.map(|owner| label('@', owner))));
        }
        Self { terms: text.split_whitespace().map(String::from).collect(), words, text: String::new() }
    }

    pub fn matches(&mut self, texts: Texts<'_>) -> bool {
        write_searchable(texts, &mut self.text);
        self.terms.iter().all(|term| self.text.contains(term))
    }

    /// The starts whose blobs [`candidates`](Self::candidates) needs.
    pub(super) fn starts(&self, block: BlockBounds) -> Vec<&str> {
        self.words.iter().map(|word| start_of(word)).chain((!block.is_dense()).then_some(ID_LIST)).collect()
    }

    /// The ids in `block` of the links that have a word beginning with each of ours.
    pub(super) fn candidates(&self, block: BlockBounds, blobs: &Blobs) -> Vec<LinkId> {
        let mut all: Bitmap = [if self.words.is_empty() { 0 } else { u8::MAX }; _];
        for wanted in &self.words {
            let (mut rest, mut any): (_, Bitmap) = (blobs.get(start_of(wanted)).map_or(&[][..], Vec::as_slice), [0; _]);
            while let Some((word, places)) = varint::read_bytes(&mut rest).zip(varint::read_bytes(&mut rest)) {
                if word.starts_with(wanted.as_bytes()) && places.len() == any.len() {
                    any.iter_mut().zip(places).for_each(|(bits, more)| *bits |= more);
                } else if word.starts_with(wanted.as_bytes()) {
                    places.as_chunks().0.iter().for_each(|&place| set(&mut any, u16::from_le_bytes(place)));
                }
            }
            all.iter_mut().zip(any).for_each(|(bits, more)| *bits &= more);
            if all == [0; _] {
                break;
            }
        }
        let may_match = |place: usize| all.get(place / 8).is_none_or(|bits| bits >> (place % 8) & 1 == 1);
        if block.is_dense() {
            let places = (0..all.len()).filter(|&at| all[at] != 0).flat_map(|at| at * 8..at * 8 + 8);
            return places
                .filter(|&place| may_match(place))
                .map(|place| LinkId(block.first.0 + place as i64))
                .collect();
        }
        let (mut list, mut id) = (blobs.get(ID_LIST).map_or(&[][..], Vec::as_slice), block.first);
        let ids = std::iter::from_fn(|| {
            id.0 = id.0.checked_add_unsigned(varint::read(&mut list)?)?;
            Some(id)
        });
        ids.enumerate().filter(|&(place, _)| may_match(place)).map(|(_, id)| id).collect()
    }
}
