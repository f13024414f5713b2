//! Lists of links: which links one asks for, and how it finds them in a store's indexes.

mod input;
mod pager;
#[cfg(test)]
mod tests;
pub mod words;

use carom_link::DomainId;

pub use self::input::FilterInput;
pub use self::pager::{BlockIndex, Indexes, list};
use self::words::{Search, texts};
use crate::link::{Link, LinkId, Status};
use crate::metadata::metadata_hash;

/// What an archived link counts as. Its real size, up to eight times this, is known only once it has been read back.
const ARCHIVED_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub domain: Option<DomainId>,
    pub owner: Option<String>,
    pub text: Option<String>,
    pub tag: Option<String>,
    /// A link must have all of these, too.
    pub more_tags: Vec<String>,
    /// A name, and the value that a link must have for it.
    pub metadata: Option<(String, String)>,
    pub status: Option<Status>,
    /// The second at which `status` is judged.
    pub now: i64,
    pub before_id: Option<LinkId>,
    /// With this, the oldest come first.
    pub after_id: Option<LinkId>,
    pub limit: u32,
    /// The list also ends with the link that brings its size in memory to this.
    pub limit_bytes: Option<usize>,
}

impl Filter {
    /// Whether a list of these links has ended at one of its limits, so that more may follow.
    pub fn is_filled_by(&self, links: &[Link]) -> bool {
        self.is_reached(links.len(), links.iter().map(size_bytes).sum())
    }

    fn is_reached(&self, links: usize, size_bytes: usize) -> bool {
        links >= self.limit as usize || self.limit_bytes.is_some_and(|limit| size_bytes >= limit)
    }

    /// Whether a list with this filter has the link, on any of its pages.
    pub fn takes(&self, link: &Link) -> bool {
        self.passes(link) && self.text.as_ref().is_none_or(|text| Search::new(text, None, None).matches(texts(link)))
    }

    /// Whether the link passes all of the filter but its text.
    fn passes(&self, link: &Link) -> bool {
        !link.is_erased()
            && self.owner.as_ref().is_none_or(|owner| *owner == link.owner)
            && self.domain.is_none_or(|domain| domain == link.domain)
            && self.tag.iter().chain(&self.more_tags).all(|tag| link.tags.contains(tag))
            && self.metadata.as_ref().is_none_or(|(name, value)| link.metadata.get(name) == Some(value))
            && self.status.is_none_or(|status| status == link.status(self.now))
    }

    /// The indexes that have every link which passes. Those that are likely to have few come first.
    fn indexes(&self) -> Vec<Index> {
        let of_status = self.status.and_then(|status| match status {
            Status::Active => None,
            Status::Blocked => Some(Index::Blocked),
            Status::Revoked => Some(Index::Revoked),
            Status::Scheduled | Status::Expired | Status::Exhausted => Some(Index::Limited),
        });
        let of_domain = self.domain.filter(|&domain| domain != DomainId::DEFAULT).map(Index::Domain);
        let of_metadata = self.metadata.as_ref().map(|(name, value)| Index::Metadata(metadata_hash(name, value)));
        let indexes =
            [of_metadata, self.owner.clone().map(Index::Owner), self.tag.clone().map(Index::Tag), of_status, of_domain];
        let indexes: Vec<_> = indexes.into_iter().flatten().collect();
        if indexes.is_empty() { vec![Index::All] } else { indexes }
    }
}

/// Roughly the memory that a link takes.
fn size_bytes(link: &Link) -> usize {
    let conditions =
        link.routing.rules.iter().flat_map(|rule| [&rule.country, &rule.device, &rule.language, &rule.query]);
    let texts = link.tags.iter().chain(&link.title).chain(&link.block_reason).chain(conditions.flatten());
    let texts = texts
        .chain(link.metadata.iter().flat_map(<[&String; 2]>::from))
        .chain(link.extras.card.iter().flat_map(|card| &card.description));
    let text_bytes: usize =
        texts.map(String::as_str).chain(link.urls()).map(|text| size_of::<String>() + text.len()).sum();
    size_of::<Link>() + text_bytes + if link.is_archived() { ARCHIVED_BYTES } else { 0 }
}

/// A set of links that every store can go through in the order of their ids, at a cost that does not depend on the others.
#[derive(Clone, Debug, PartialEq)]
pub enum Index {
    /// Erased links too.
    All,
    Owner(String),
    Tag(String),
    /// The links that have a name and a value with this [`metadata_hash`].
    Metadata(i64),
    /// Any but the default domain, which has most links and so no index.
    Domain(DomainId),
    Blocked,
    Revoked,
    /// The links that have a start, an expiry or a visit limit.
    Limited,
    Pinned,
}

impl Index {
    /// The indexes that have this link, beside [`All`](Self::All) and its [`Owner`](Self::Owner)'s.
    pub fn all_with(link: &Link) -> impl Iterator<Item = Self> {
        let is_limited = link.behaviour.starts_at.or(link.behaviour.expires_at).is_some() || link.max_visits.is_some();
        let optional = [
            (link.domain != DomainId::DEFAULT, Self::Domain(link.domain)),
            (link.block_reason.is_some(), Self::Blocked),
            (link.revoked, Self::Revoked),
            (is_limited, Self::Limited),
            (link.pinned, Self::Pinned),
        ];
        let others = optional.into_iter().filter_map(|(has, index)| has.then_some(index));
        link.tags.iter().cloned().map(Self::Tag).chain(link.metadata_hashes().map(Self::Metadata)).chain(others)
    }
}

/// Some consecutive entries of an index.
#[derive(Clone, Debug)]
pub struct Scan {
    pub index: Index,
    /// Both bounds are left out.
    pub after: LinkId,
    pub before: LinkId,
    pub oldest_first: bool,
    pub limit: usize,
}

impl Scan {
    pub fn newest(index: Index, before: LinkId, limit: usize) -> Self {
        Self { index, after: LinkId::NONE, before, oldest_first: false, limit }
    }

    pub fn oldest(index: Index, after: LinkId, limit: usize) -> Self {
        Self { index, after, before: LinkId::END, oldest_first: true, limit }
    }
}
