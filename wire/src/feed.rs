//! The feed: the ordered log of changes that edges follow.
//!
//! One kind of request fetches changes, acknowledges earlier ones, shows that the edge is alive, and looks up links. A
//! request that is answered at once, so that the edge can catch up before it answers a visitor, is called a barrier.

use bytes::Bytes;

use crate::{Site, SiteIndex, TicketKeyList};

/// The most keys that one request may look up.
pub const MAX_LOOKUP_KEYS: usize = 1024;

/// The most commits that one request may name. An edge has one for each of its requests that overlapped.
pub const MAX_COMMITS: usize = 64;

/// The longest that the control plane holds a request while nothing changes.
pub const MAX_WAIT_MS: u32 = 10_000;

/// An edge's request for the changes that follow `applied`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct FeedRequest {
    /// Zero from an edge without a snapshot.
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub applied: u64,
    /// How long the reply may be held if there is nothing to tell. Zero makes the request a barrier.
    #[prost(uint32, tag = "3")]
    pub wait_ms: u32,
    /// Exact keys that the edge does not hold. Each also asks for a link with the same code that ignores case.
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub lookups: Vec<Bytes>,
    /// Registers the edge, and acknowledges the changes that it has applied. Barriers leave it out.
    #[prost(message, optional, tag = "5")]
    pub report: Option<EdgeReport>,
    /// The sequence of the [`Site`] that the edge has from this epoch.
    #[prost(uint64, optional, tag = "6")]
    pub site: Option<u64>,
    /// The commits that the edge's links were read from. If the store lacks one, the store has been rolled back.
    #[prost(message, repeated, tag = "7")]
    pub commits: Vec<Commit>,
    /// About how many bytes of entries and site items the edge's connection can carry in a second.
    ///
    /// An edge of version 0.1 leaves it out. Such an edge also knows no [`SiteIndex`], and is sent the whole site.
    #[prost(uint32, optional, tag = "8")]
    pub budget_bytes: Option<u32>,
    /// The digests of the site items that the edge lacks.
    #[prost(fixed64, repeated, tag = "9")]
    pub wanted_items: Vec<u64>,
    /// The [`TicketKeyList::id`] that the edge has, or zero. Barriers leave it out.
    #[prost(fixed64, optional, tag = "10")]
    pub ticket_keys: Option<u64>,
    /// Links in the archive are to be [withheld](Fill::is_withheld) at once. The edge asks for them in another request.
    #[prost(bool, tag = "11")]
    pub skips_archive: bool,
}

/// Identifies one commit of the store, and with it all the changes before.
///
/// A sequence alone would not, because a store that is rolled back gives the same numbers to other changes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct Commit {
    /// The sequence of the commit's last change.
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    /// Chosen at random when the commit was made. Zero for the empty log, and for commits that version 0.1 made.
    #[prost(fixed64, tag = "2")]
    pub stamp: u64,
}

/// An edge's report of its own state.
#[derive(Clone, PartialEq, prost::Message)]
pub struct EdgeReport {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Tells two edges with one name apart. It lasts through restarts, but not through a reboot or a copy.
    #[prost(fixed64, tag = "2")]
    pub instance: u64,
    #[prost(string, tag = "3")]
    pub version: String,
    /// Every core serves the changes up to here, and would again after a crash.
    #[prost(uint64, tag = "4")]
    pub confirmed: u64,
    #[prost(fixed64, tag = "5")]
    pub snapshot_id: u64,
    #[prost(uint64, tag = "6")]
    pub snapshot_sequence: u64,
    #[prost(uint64, tag = "7")]
    pub snapshot_links: u64,
    #[prost(bool, tag = "8")]
    pub snapshot_complete: bool,
    /// The [`BatchId::boot`](crate::BatchId::boot) of this run, and how many clicks it has served and dropped.
    #[prost(fixed64, tag = "9")]
    pub boot: u64,
    #[prost(uint64, tag = "10")]
    pub clicks_served: u64,
    #[prost(uint64, tag = "11")]
    pub clicks_dropped: u64,
    /// It has neither an address database nor a header that names countries.
    #[prost(bool, tag = "12")]
    pub lacks_countries: bool,
    /// Set while the edge is slow to catch up or to fetch a snapshot. The control plane should keep the changes after
    /// this sequence in its log.
    #[prost(uint64, optional, tag = "19")]
    pub needs_log_after: Option<u64>,
    /// Filled in by the control plane: the store's head when it found that the edge had followed the store's history.
    #[prost(message, optional, tag = "20")]
    pub checked_at: Option<Commit>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct FeedReply {
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    /// The last committed change, read from the store after the request arrived.
    #[prost(uint64, tag = "2")]
    pub head: u64,
    /// The changes that follow `applied`, without gaps. If there are many, they stop short of `head`.
    #[prost(message, repeated, tag = "3")]
    pub entries: Vec<Entry>,
    /// The log cannot continue from where the edge stands, so it must take `snapshot`.
    #[prost(bool, tag = "4")]
    pub needs_snapshot: bool,
    /// The newest snapshot.
    #[prost(message, optional, tag = "5")]
    pub snapshot: Option<SnapshotOffer>,
    /// One for each of the request's look-ups, in order, read as of `head`.
    #[prost(message, repeated, tag = "6")]
    pub fills: Vec<Fill>,
    /// The installation, which a restore does not change.
    #[prost(fixed64, tag = "7")]
    pub origin: u64,
    /// For an edge of version 0.1, in place of `site_index` and `site_items`.
    #[prost(message, optional, tag = "8")]
    pub site: Option<Site>,
    /// The address of `snapshot` in the object store. It is signed, and needs no token.
    #[prost(string, optional, tag = "9")]
    pub snapshot_url: Option<String>,
    /// The [`Commit::stamp`] of `head`. A control plane of version 0.1 leaves it out.
    #[prost(fixed64, optional, tag = "10")]
    pub head_stamp: Option<u64>,
    /// The site as of `head`, if it is not the one that the edge has.
    #[prost(message, optional, tag = "11")]
    pub site_index: Option<SiteIndex>,
    /// As many of the request's `wanted_items` as fit its budget.
    #[prost(bytes = "bytes", repeated, tag = "12")]
    pub site_items: Vec<Bytes>,
    /// The keys for TLS session tickets, if they are not the ones that the edge has.
    #[prost(message, optional, tag = "13")]
    pub ticket_keys: Option<TicketKeyList>,
}

/// One change: the whole new value under a key.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    /// An [`EntryKind`], or one from a later version.
    #[prost(int32, tag = "2")]
    pub kind: i32,
    /// An edge that does not know `kind` may step over the entry only if this is set.
    #[prost(bool, tag = "3")]
    pub skippable: bool,
    #[prost(bytes = "bytes", tag = "4")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum EntryKind {
    /// A [`carom_link::Key`] and its [`carom_link::Record`].
    Link = 1,
    /// The [`Site`] has changed. The same reply says what it is now, so this has no key and no value.
    Site = 2,
}

impl Entry {
    pub fn link(sequence: u64, key: impl Into<Bytes>, record: impl Into<Bytes>) -> Self {
        Self { sequence, kind: EntryKind::Link as i32, skippable: false, key: key.into(), value: record.into() }
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct SnapshotOffer {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(uint64, tag = "3")]
    pub size_bytes: u64,
}

/// The result of looking up one key in the store.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Fill {
    /// Absent if there is no such link.
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub record: Option<Bytes>,
    /// The link ignores case, so `record` belongs under the folded key.
    #[prost(bool, tag = "2")]
    pub folded: bool,
    /// There is such a link, but it is in the archive, which was skipped or cannot be read just now.
    #[prost(bool, tag = "3")]
    pub is_withheld: bool,
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn the_encoding_of_an_entry_is_pinned() {
        assert_eq!(Entry::link(5, &b"\0a"[..], &b"r"[..]).encode_to_vec(), b"\x08\x05\x10\x01\x22\x02\0a\x2a\x01r");
    }

    #[test]
    fn a_field_from_a_later_version_is_skipped() {
        let request = FeedRequest { epoch: 7, applied: 9, ..FeedRequest::default() };
        let later = [request.encode_to_vec(), b"\xa2\x06\x03new".to_vec()].concat();
        assert_eq!(FeedRequest::decode(&later[..]).unwrap(), request);
    }
}
