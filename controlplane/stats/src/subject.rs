//! What clicks are counted for: a link, a group of links, or the unknown codes.

use carom_link::{DomainId, KeyBuf};
use carom_model::access::hash_token;
use carom_model::link::Link;

/// A hash of an owner's name. The stats never hold the name itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OwnerId(pub(crate) u64);

impl OwnerId {
    /// Stands for the sum over all owners.
    pub const EVERYONE: Self = Self(0);

    pub fn of(owner: &str) -> Self {
        let hash = hash_token(owner.as_bytes());
        Self(u64::from_be_bytes(std::array::from_fn(|at| hash[at])).max(1))
    }
}

/// Names one link in the stats. The owner is part of it, so that an owner's clicks are stored, and erased, together.
#[derive(Clone, Debug)]
pub struct StatsKey {
    pub owner: OwnerId,
    pub key: KeyBuf,
}

impl StatsKey {
    pub fn of(link: &Link) -> Self {
        Self { owner: OwnerId::of(&link.owner), key: link.key() }
    }
}

/// What clicks are summed over.
#[derive(Clone, Debug)]
pub enum Subject {
    Link(StatsKey),
    /// The links of one domain, or those of them that had the tag when they were clicked.
    Group {
        owner: OwnerId,
        domain: DomainId,
        tag: Option<String>,
    },
    /// The requests that got 404. A report about them counts each request as a click.
    UnknownCodes,
}
