//! Batches of clicks. They are stored by column, which keeps them small and makes reading one allocate little.

use carom_link::{Key, varint};

/// Identifies a batch, so that the control plane counts it once however often it arrives.
#[derive(Clone, PartialEq, prost::Message)]
pub struct BatchId {
    #[prost(string, tag = "1")]
    pub edge: String,
    /// Identifies one run of the edge, which is called a boot. It is random for each start.
    #[prost(fixed64, tag = "2")]
    pub boot: u64,
    /// Counts from 1 within a boot. Batches are sent in this order. An empty one with zero announces the boot.
    #[prost(uint64, tag = "3")]
    pub number: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ClickBatch {
    #[prost(message, required, tag = "1")]
    pub id: BatchId,
    /// How many clicks of this boot were dropped up to this batch.
    #[prost(uint64, tag = "2")]
    pub dropped: u64,
    /// The edge has stopped cleanly, and this is the last batch of its boot.
    #[prost(bool, tag = "3")]
    pub last: bool,
    /// The distinct user agents, referrer hosts and queries, which the columns refer to by position.
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub texts: Vec<Vec<u8>>,
    #[prost(int64, tag = "5")]
    base_ms: i64,
    /// Each click's key, preceded by its length.
    #[prost(bytes = "vec", tag = "6")]
    keys: Vec<u8>,
    #[prost(sint64, repeated, tag = "7")]
    offsets_ms: Vec<i64>,
    #[prost(fixed64, repeated, tag = "8")]
    visitors: Vec<u64>,
    #[prost(uint32, repeated, tag = "9")]
    agents: Vec<u32>,
    #[prost(uint32, repeated, tag = "10")]
    referrers: Vec<u32>,
    /// From the lowest bit: two letters of country, a byte of flags, then the destination.
    #[prost(uint64, repeated, tag = "11")]
    details: Vec<u64>,
    /// Requests that got 404. They are not clicks.
    #[prost(message, repeated, tag = "12")]
    pub unknown: Vec<UnknownCode>,
    /// How many clicks this boot had served up to the end of this batch, including the dropped ones. Any that are
    /// neither dropped nor in a batch that arrived have been lost on the way. An edge of version 0.1.0 leaves this
    /// zero.
    #[prost(uint64, tag = "13")]
    pub served: u64,
    /// One more than a position in `texts`, or zero. It ends with the last click that has a query.
    #[prost(uint32, repeated, tag = "14")]
    queries: Vec<u32>,
    /// Older edges leave this empty.
    #[prost(uint32, repeated, tag = "15")]
    versions: Vec<u32>,
}

/// How often one path got 404 during a batch.
#[derive(Clone, PartialEq, prost::Message)]
pub struct UnknownCode {
    /// The path, still percent-encoded. It is empty in the entry that sums up the paths that were too many to list.
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub requests: u64,
    /// The time of the first of these requests.
    #[prost(int64, tag = "3")]
    pub time_ms: i64,
}

/// Encoded [`ClickBatch`]es, oldest first. Many travel together when an edge catches up.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ClickDelivery {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub batches: Vec<bytes::Bytes>,
}

/// One redirect that was served. It holds no address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Click<'a> {
    pub key: Key<'a>,
    pub time_ms: i64,
    /// A keyed hash of address and user agent.
    pub visitor: u64,
    /// A position in [`ClickBatch::texts`].
    pub agent: u32,
    /// A position in [`ClickBatch::texts`].
    pub referrer: u32,
    /// ISO 3166-1 alpha-2, or zeros if unknown.
    pub country: [u8; 2],
    /// The browser marked the request as a prefetch, which no person has asked for yet.
    pub prefetch: bool,
    /// The address is in one of the ranges that the operator has listed as bots.
    pub bot_address: bool,
    /// Zero for the link's own target; otherwise the [`carom_link::destination_number`] of a rule or a split.
    pub destination: u16,
    /// The position in [`ClickBatch::texts`] of the visit's [`campaign_parameters`](crate::campaign_parameters).
    pub query: Option<u32>,
    /// The version of the link that was served, or zero if that is unknown.
    pub version: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("the columns of the click batch do not agree")]
pub struct MalformedBatch;

/// Only the column that tells how many clicks a batch has.
#[derive(prost::Message)]
struct Visitors {
    #[prost(bytes = "bytes", tag = "8")]
    packed: bytes::Bytes,
}

impl ClickBatch {
    /// Returns the number of clicks in an encoded batch, without decoding all of it.
    pub fn count_in(encoded: bytes::Bytes) -> usize {
        <Visitors as prost::Message>::decode(encoded).map_or(0, |visitors| visitors.packed.len() / 8)
    }

    /// Returns the empty batch that follows this one, with room for as many clicks.
    pub fn successor(&self) -> Self {
        fn like<T>(column: &[T]) -> Vec<T> {
            Vec::with_capacity(column.len() + column.len() / 4)
        }
        Self {
            id: BatchId { number: self.id.number + 1, ..self.id.clone() },
            keys: like(&self.keys),
            offsets_ms: like(&self.offsets_ms),
            visitors: like(&self.visitors),
            agents: like(&self.agents),
            referrers: like(&self.referrers),
            details: like(&self.details),
            versions: like(&self.versions),
            ..Self::default()
        }
    }

    /// Returns this batch's id and its counts of served and dropped clicks, without the clicks themselves.
    pub fn tally(&self) -> Self {
        Self { id: self.id.clone(), dropped: self.dropped, last: self.last, served: self.served, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.visitors.len()
    }

    pub fn is_empty(&self) -> bool {
        self.visitors.is_empty()
    }

    #[inline]
    pub fn push(&mut self, click: &Click<'_>) {
        if self.is_empty() {
            self.base_ms = click.time_ms;
        }
        varint::write_bytes(&mut self.keys, click.key.as_bytes());
        self.offsets_ms.push(click.time_ms - self.base_ms);
        if let Some(query) = click.query {
            self.queries.resize(self.len(), 0);
            self.queries.push(query + 1);
        }
        self.versions.push(click.version);
        self.visitors.push(click.visitor);
        self.agents.push(click.agent);
        self.referrers.push(click.referrer);
        let country = u64::from(u16::from_le_bytes(click.country));
        let flags = u64::from(click.prefetch) | u64::from(click.bot_address) << 1;
        self.details.push(country | flags << 16 | u64::from(click.destination) << 24);
    }

    /// Returns the clicks in the order in which they were pushed.
    pub fn clicks(&self) -> impl Iterator<Item = Result<Click<'_>, MalformedBatch>> {
        let mut keys = self.keys.as_slice();
        let text = |column: &[u32], row: usize| column.get(row).copied().filter(|&at| (at as usize) < self.texts.len());
        let mut read = move |row: usize| {
            let details = *self.details.get(row)?;
            Some(Click {
                key: Key::from_bytes(varint::read_bytes(&mut keys)?),
                time_ms: self.base_ms.checked_add(*self.offsets_ms.get(row)?)?,
                visitor: self.visitors[row],
                agent: text(&self.agents, row)?,
                referrer: text(&self.referrers, row)?,
                country: (details as u16).to_le_bytes(),
                prefetch: details >> 16 & 1 == 1,
                bot_address: details >> 17 & 1 == 1,
                destination: (details >> 24) as u16,
                query: match self.queries.get(row).and_then(|query| query.checked_sub(1)) {
                    Some(at) if at as usize >= self.texts.len() => return None,
                    query => query,
                },
                version: self.versions.get(row).copied().unwrap_or(0),
            })
        };
        (0..self.len()).map(move |row| read(row).ok_or(MalformedBatch))
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    const CLICK: Click<'static> = Click {
        key: Key::from_bytes(b"\0abc"),
        time_ms: 1_800_000_000_000,
        visitor: u64::MAX,
        agent: 0,
        referrer: 1,
        country: *b"SE",
        prefetch: true,
        bot_address: true,
        destination: 300,
        query: None,
        version: 7,
    };

    #[test]
    fn clicks_come_back_as_they_were_pushed() {
        let earlier = Click { time_ms: CLICK.time_ms - 5, country: [0; 2], prefetch: false, query: Some(0), ..CLICK };
        let mut batch = ClickBatch { texts: vec![b"curl".to_vec(), Vec::new()], ..ClickBatch::default() };
        batch.push(&CLICK);
        batch.push(&earlier);
        let decoded = ClickBatch::decode(&batch.encode_to_vec()[..]).unwrap();
        assert_eq!(decoded.clicks().collect::<Result<Vec<_>, _>>().unwrap(), [CLICK, earlier]);
    }

    #[test]
    fn a_click_that_refers_to_a_missing_text_is_an_error() {
        let mut batch = ClickBatch::default();
        batch.push(&CLICK);
        assert!(batch.clicks().next().unwrap().is_err());
    }
}
