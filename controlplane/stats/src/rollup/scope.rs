//! The bytes under which a subject's aggregates are stored: a shard (1 byte), the owner (8), and a name.
//!
//! A link's name is its key. A group's is its domain and tag, and its shard depends on nothing else, so the sum over
//! all owners always leaves the inbox in the same transaction as its parts.

use std::collections::BTreeSet;
use std::ops::Range;

use carom_link::{DomainId, Key, varint};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::question::{OwnerId, StatsKey, Subject};

pub const LINK_SHARDS: Range<u8> = 0..64;
pub const GROUP_SHARDS: Range<u8> = 64..72;
const UNKNOWN_SHARD: u8 = 72;
pub const SHARDS: u8 = 73;

const NAME_AT: usize = 9;

/// Sorts after every scope.
pub const AFTER_ALL: &[u8] = &[SHARDS];

pub struct Scope(pub SmallVec<[u8; 24]>);

impl Scope {
    pub fn new(shard: u8, owner: OwnerId, name: &[u8]) -> Self {
        let mut bytes = SmallVec::from_slice(&[shard]);
        bytes.extend_from_slice(&owner.0.to_be_bytes());
        bytes.extend_from_slice(name);
        Self(bytes)
    }

    pub fn of(subject: &Subject) -> Self {
        match subject {
            Subject::Link(link) => Self::of_link(link.owner, link.key.as_key()),
            Subject::Group { owner, domain, tag } => {
                Self::of_group(*owner, *domain, tag.as_deref().unwrap_or_default())
            }
            Subject::UnknownCodes => Self::new(UNKNOWN_SHARD, OwnerId::EVERYONE, &[]),
        }
    }

    pub fn of_link(owner: OwnerId, key: Key<'_>) -> Self {
        Self::new(shard_among(LINK_SHARDS, key.as_bytes()), owner, key.as_bytes())
    }

    pub fn of_links(links: &[StatsKey]) -> Vec<Self> {
        links.iter().map(|link| Self::of_link(link.owner, link.key.as_key())).collect()
    }

    /// An empty `tag` stands for all of the domain's links.
    pub fn of_group(owner: OwnerId, domain: DomainId, tag: &str) -> Self {
        let mut name = Vec::new();
        varint::write(&mut name, domain.0.into());
        name.extend_from_slice(tag.as_bytes());
        Self::new(shard_among(GROUP_SHARDS, &name), owner, &name)
    }

    /// Returns the bounds of an owner's scopes in one shard. No name begins with eight bytes of 255.
    pub fn all_of(owner: OwnerId, shard: u8) -> Range<Self> {
        Self::new(shard, owner, &[])..Self::new(shard, owner, &[u8::MAX; 8])
    }

    pub fn shard(&self) -> u8 {
        self.0[0]
    }
}

pub fn shards_of(scopes: &[Scope]) -> BTreeSet<u8> {
    scopes.iter().map(Scope::shard).collect()
}

pub fn name_in(scope: &[u8]) -> &[u8] {
    scope.get(NAME_AT..).unwrap_or_default()
}

/// Splits a stored scope into its owner and its name.
pub fn subject_of(scope: &[u8]) -> Option<(OwnerId, ScopeName<'_>)> {
    let (&[shard, owner @ ..], mut name) = scope.split_first_chunk::<NAME_AT>()?;
    let named = match shard {
        _ if LINK_SHARDS.contains(&shard) => ScopeName::Link(name),
        UNKNOWN_SHARD => ScopeName::UnknownCodes,
        _ => ScopeName::Group(DomainId(varint::read(&mut name)? as u32), name),
    };
    Some((OwnerId(u64::from_be_bytes(owner)), named))
}

pub enum ScopeName<'a> {
    Link(&'a [u8]),
    /// The bytes are the tag, or empty.
    Group(DomainId, &'a [u8]),
    UnknownCodes,
}

fn shard_among(shards: Range<u8>, name: &[u8]) -> u8 {
    shards.start + (xxh3_64(name) % shards.len() as u64) as u8
}
