//! The keys of session tickets. All edges share them, so that a visitor resumes a TLS or QUIC session on any edge.

use std::time::Duration;

use bytes::Bytes;

/// How long one key encrypts (seals) new tickets before the next takes over.
pub const TICKET_KEY_PERIOD: Duration = Duration::from_secs(6 * 3600);

/// How long a ticket is valid. Its key is destroyed after that, so that recorded traffic can no longer be decrypted
/// with it.
pub const TICKET_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, PartialEq, prost::Message)]
pub struct TicketKeyList {
    /// Random, and new whenever the list changes.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(message, repeated, tag = "2")]
    pub keys: Vec<TicketKey>,
    /// The installation's [`VisitorKey`](crate::VisitorKey), which outlasts a change of the edge token.
    #[prost(bytes = "bytes", tag = "3")]
    pub visitor_key: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct TicketKey {
    /// 32 random bytes.
    #[prost(bytes = "bytes", tag = "1")]
    pub secret: Bytes,
    /// The Unix second from which it seals tickets. It is handed out earlier, so that every edge can open them by then.
    #[prost(int64, tag = "2")]
    pub starts_at: i64,
}

impl TicketKey {
    pub fn seals_until(&self) -> i64 {
        self.starts_at.saturating_add(TICKET_KEY_PERIOD.as_secs().cast_signed())
    }

    pub fn seals_at(&self, now: i64) -> bool {
        (self.starts_at..self.seals_until()).contains(&now)
    }

    /// Whether every ticket that it has sealed is out of date.
    pub fn has_expired(&self, now: i64) -> bool {
        now >= self.seals_until().saturating_add(TICKET_LIFETIME.as_secs().cast_signed())
    }
}
