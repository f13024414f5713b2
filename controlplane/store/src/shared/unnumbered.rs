//! What a write leaves for the numbering. It is stored as Protocol Buffers.

use carom_engines::Result;
use carom_link::DomainId;
use carom_model::link::Link;
use carom_model::outbox::{Message, Notice};
use carom_wire::Entry;
use jiff::Timestamp;

use crate::sql::{ClickSum, damaged};

/// One row of commits that are not in the change log yet.
#[derive(Clone)]
pub struct Unnumbered {
    /// Its key. A writer uses a few slots again and again, since deleted keys slow CockroachDB's scans down for hours.
    pub slot: i64,
    /// Tells it from every other commit.
    pub id: i64,
    /// Its encoded [`Contents`].
    pub contents: Vec<u8>,
}

#[derive(Clone, prost::Message)]
pub struct Contents {
    /// Without their sequences.
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
    /// The ids of the links that it has made.
    #[prost(sfixed64, repeated, tag = "2")]
    pub made: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub events: Vec<LinkEvent>,
    #[prost(message, repeated, tag = "4")]
    pub click_sums: Vec<ClickSum>,
}

/// A message for whichever webhooks want to hear of it.
#[derive(Clone, prost::Message)]
pub struct LinkEvent {
    /// As JSON.
    #[prost(string, tag = "1")]
    event: String,
    #[prost(string, tag = "2")]
    owner: String,
    #[prost(uint32, tag = "3")]
    domain: u32,
    #[prost(string, tag = "4")]
    data: String,
    #[prost(uint64, tag = "5")]
    weight: u64,
    #[prost(int64, tag = "6")]
    at_ms: i64,
}

impl Contents {
    pub fn new<'a>(versions: impl IntoIterator<Item = &'a Link>, notices: &[Notice<'_>], sums: Vec<ClickSum>) -> Self {
        let event = |Message { event, owner, domain, data, weight, at_ms, .. }| LinkEvent {
            event: event.to_json(),
            owner,
            domain: domain.0,
            data,
            weight,
            at_ms,
        };
        Self {
            entries: versions.into_iter().map(|link| Entry::link(0, link.key().into_bytes(), link.record())).collect(),
            made: Vec::new(),
            events: notices.iter().map(Message::about).map(event).collect(),
            click_sums: sums,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.events.is_empty() && self.click_sums.is_empty()
    }
}

impl LinkEvent {
    pub fn into_message(self) -> Result<Message> {
        let event = serde_json::from_str(&self.event).map_err(|_| damaged())?;
        let at = Timestamp::from_millisecond(self.at_ms).map_err(|_| damaged())?;
        let message = Message::new(event, self.data, self.weight as usize, at);
        Ok(Message { owner: self.owner, domain: DomainId(self.domain), ..message })
    }
}
