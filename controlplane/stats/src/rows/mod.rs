//! A row for each click, which filters and the click log read.
//!
//! The embedded stats and those in a shared database keep their rows in *segments*. The commit that counts some clicks
//! also *stages* their rows, as one small segment. `upkeep` later replaces many segments with one Parquet `file`, in one
//! commit. So each click is in one segment at any time. An engine only has the table of segments, as a [`Catalog`].

mod catalog;
mod file;
mod matching;
mod reading;
mod staged;
mod sums;
mod upkeep;

use carom_link::{DomainId, Key, KeyBuf};
use carom_model::click::ClickId;
use hashbrown::HashMap;

pub use self::catalog::{Catalog, Gone, Listing, Replacement, Segment, Source};
pub use self::matching::Matcher;
pub use self::reading::{ClickPage, PageQuery};
pub use self::staged::{Staged, Staging};
pub use self::upkeep::RowStore;
use crate::enrich::EnrichedClick;
use crate::question::{Dimension, OwnerId};
use crate::rollup::Visitors;

/// Parts a link's tags in [`Text::Tags`].
pub const TAG_SEPARATOR: char = '\n';

/// What a row holds as text.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Text {
    /// As in the link's key.
    Code,
    Tags,
    /// Empty if it is unknown.
    Country,
    Referrer,
    UtmSource,
    UtmMedium,
    UtmCampaign,
}

impl Text {
    const COUNT: usize = 7;

    /// Those that are dimensions of the stats.
    const DIMENSIONS: [(Self, Dimension); 5] = [
        (Self::Country, Dimension::Country),
        (Self::Referrer, Dimension::Referrer),
        (Self::UtmSource, Dimension::UtmSource),
        (Self::UtmMedium, Dimension::UtmMedium),
        (Self::UtmCampaign, Dimension::UtmCampaign),
    ];

    fn of(dimension: Dimension) -> Option<Self> {
        Self::DIMENSIONS.iter().find(|pair| pair.1 == dimension).map(|pair| pair.0)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Row {
    pub id: ClickId,
    pub time_ms: i64,
    pub owner: OwnerId,
    pub domain: u32,
    /// What a sketch keeps of the visitor's hash.
    pub visitor: u32,
    /// For each [`Text`], a position among the texts of its [`Rows`].
    texts: [u32; Text::COUNT],
    pub destination: u16,
    pub ignore_case: bool,
    pub is_bot: bool,
    pub is_qr: bool,
    pub device: u8,
    pub browser: u8,
    pub system: u8,
}

impl Row {
    /// Its value in a dimension that has one byte.
    #[inline]
    fn number(&self, dimension: Dimension) -> u8 {
        match dimension {
            Dimension::Device => self.device,
            Dimension::Browser => self.browser,
            Dimension::System => self.system,
            _ => self.is_qr.into(),
        }
    }
}

/// Rows, and the texts that they refer to. The first text is the empty one.
pub struct Rows {
    pub rows: Vec<Row>,
    /// Where each text starts in `bytes`, and where the last one ends.
    bounds: Vec<u32>,
    bytes: Vec<u8>,
}

impl Default for Rows {
    fn default() -> Self {
        Self { rows: Vec::new(), bounds: vec![0, 0], bytes: Vec::new() }
    }
}

impl Rows {
    /// The clicks get ids that follow each other, from `first`.
    pub fn new(clicks: &[EnrichedClick<'_>], first: ClickId) -> Self {
        let mut all = Self { rows: Vec::with_capacity(clicks.len()), ..Self::default() };
        let (mut known, mut known_tags) = (HashMap::<&[u8], u32>::new(), HashMap::<&[String], u32>::new());
        for (click, id) in clicks.iter().zip(first.0..) {
            let (domain, code, ignore_case) = click.key.parts().unwrap_or((DomainId::DEFAULT, "", false));
            let (tags, mut texts) = (&click.attribution.tags[..], [0; Text::COUNT]);
            texts[Text::Code as usize] = all.add_text(code.as_bytes());
            if !tags.is_empty() {
                let joined = || all.add_text(tags.join(TAG_SEPARATOR.encode_utf8(&mut [0])).as_bytes());
                texts[Text::Tags as usize] = *known_tags.entry(tags).or_insert_with(joined);
            }
            let [source, medium, campaign] = click.utm.map(str::as_bytes);
            let others = [&click.country[..], click.referrer.as_bytes(), source, medium, campaign];
            for (text, place) in others.into_iter().zip(&mut texts[Text::Country as usize..]) {
                if text.first().is_some_and(|&first| first != 0) {
                    *place = *known.entry(text).or_insert_with(|| all.add_text(text));
                }
            }
            all.rows.push(Row {
                id: ClickId(id),
                time_ms: click.time_ms,
                owner: click.attribution.owner,
                domain: domain.0,
                visitor: Visitors::entry(click.visitor),
                texts,
                destination: click.destination,
                ignore_case,
                is_bot: click.agent.is_bot,
                is_qr: click.is_qr,
                device: click.agent.device as u8,
                browser: click.agent.browser as u8,
                system: click.agent.system as u8,
            });
        }
        all
    }

    /// Adds a row with these texts, which are in the order of [`Text`].
    pub fn push(&mut self, row: Row, texts: [&[u8]; Text::COUNT]) {
        let texts = texts.map(|text| if text.is_empty() { 0 } else { self.add_text(text) });
        self.rows.push(Row { texts, ..row });
    }

    /// Adds a copy of one of `other`'s rows.
    pub fn push_from(&mut self, other: &Self, row: &Row) {
        self.push(*row, row.texts.map(|position| other.text_at(position)));
    }

    fn append(&mut self, other: &Self) {
        let (first_text, first_byte) = (self.text_count() as u32, self.bytes.len() as u32);
        self.bounds.extend(other.bounds[1..].iter().map(|bound| bound + first_byte));
        self.bytes.extend_from_slice(&other.bytes);
        let moved = |row: &Row| Row { texts: row.texts.map(|at| if at == 0 { 0 } else { at + first_text }), ..*row };
        self.rows.extend(other.rows.iter().map(moved));
    }

    #[inline]
    pub fn text(&self, row: &Row, text: Text) -> &[u8] {
        self.text_at(row.texts[text as usize])
    }

    /// How the row's value in a dimension that can be filtered by is shown.
    pub fn name(&self, row: &Row, dimension: Dimension) -> String {
        let number = [row.number(dimension)];
        dimension.name_of(Text::of(dimension).map_or(&number, |text| self.text(row, text)))
    }

    pub fn tags(&self, row: &Row) -> Vec<String> {
        String::from_utf8_lossy(self.text(row, Text::Tags)).split_terminator(TAG_SEPARATOR).map(String::from).collect()
    }

    pub fn key(&self, row: &Row) -> KeyBuf {
        KeyBuf::from_parts(DomainId(row.domain), self.text(row, Text::Code), row.ignore_case)
    }

    /// Adds a row of the link that has this key. `texts` are the others in the order of [`Text`].
    pub fn push_with_key(&mut self, row: Row, key: Key<'_>, texts: [&[u8]; Text::COUNT - 1]) {
        let (domain, code, ignore_case) = key.parts().unwrap_or((DomainId::DEFAULT, "", false));
        let texts = std::array::from_fn(|place| place.checked_sub(1).map_or(code.as_bytes(), |place| texts[place]));
        self.push(Row { domain: domain.0, ignore_case, ..row }, texts);
    }

    #[inline]
    fn text_at(&self, position: u32) -> &[u8] {
        &self.bytes[self.bounds[position as usize] as usize..self.bounds[position as usize + 1] as usize]
    }

    fn text_count(&self) -> usize {
        self.bounds.len() - 1
    }

    #[inline]
    fn add_text(&mut self, text: &[u8]) -> u32 {
        self.bytes.extend_from_slice(text);
        self.bounds.push(self.bytes.len() as u32);
        self.text_count() as u32 - 1
    }
}
