//! The ring buffer between one core and the shipper. The core only copies a click's raw fields into it.

use carom_link::Key;
use ringbuf::traits::{Consumer, Observer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};

use crate::client::Country;
use crate::limits::{AGENT_BYTES, CLICK_RING_BYTES, QUERY_BYTES, REFERRER_BYTES, UNKNOWN_PATH_BYTES};
use crate::metrics::CoreMetrics;
use crate::request::Request;

/// The fixed part of a record: time (8 bytes), address (16), three lengths (2 each), country (2), flags (1),
/// destination (2), version (4) and one more length (2). The key, the user agent, the referrer and the query follow it.
const FIXED_BYTES: usize = 41;
const FLAGS_AT: usize = 32;

const PREFETCH: u8 = 1;
const UNKNOWN: u8 = 2;

/// How much the shipper reads at once. It is small enough to stay in the processor's cache while it is parsed.
const READ_BYTES: usize = 32 * 1024;

pub struct RingWriter {
    producer: HeapProd<u8>,
    record: Vec<u8>,
    /// While this is set, records go here and not into the ring.
    pub held: Option<HeldClicks>,
}

/// The clicks of requests that came as QUIC early data (0-RTT). Anyone who has recorded such a request can replay it,
/// but cannot complete its handshake. So these clicks count only once the handshake is complete.
#[derive(Default)]
pub struct HeldClicks(Vec<Vec<u8>>);

pub struct RingReader {
    consumer: HeapCons<u8>,
    buffer: Box<[u8]>,
}

/// Which of a link's addresses a redirect went to. The fields are those of a [`carom_wire::Click`].
#[derive(Clone, Copy, Default)]
pub struct Served {
    pub destination: u16,
    pub version: u32,
}

pub struct RawClick<'a> {
    pub time_ms: i64,
    /// IPv4 is mapped into IPv6.
    pub address: &'a [u8; 16],
    pub key: Key<'a>,
    pub agent: &'a [u8],
    pub referrer: &'a [u8],
    pub query: &'a [u8],
    pub country: Country,
    pub served: Served,
    pub prefetch: bool,
    /// The record is of a 404 and not of a click, and `key` holds the path that was asked for.
    pub is_unknown: bool,
}

pub fn ring() -> (RingWriter, RingReader) {
    let (mut producer, mut consumer) = HeapRb::new(CLICK_RING_BYTES).split();
    // Write to every page now, so that no request pays for a page fault later.
    while producer.push_slice(&[0; 4096]) > 0 {}
    consumer.clear();
    (
        RingWriter { producer, record: Vec::with_capacity(4096), held: None },
        RingReader { consumer, buffer: vec![0; READ_BYTES].into() },
    )
}

impl RingWriter {
    #[inline]
    pub fn push(&mut self, key: Key<'_>, served: Served, request: &Request<'_>, time_ms: i64, metrics: &CoreMetrics) {
        self.write(key.as_bytes(), request, time_ms, request.prefetch.into(), served);
        self.push_record(metrics);
    }

    pub fn release(&mut self, held: HeldClicks, metrics: &CoreMetrics) {
        for record in held.0 {
            self.record.clone_from(&record);
            self.push_record(metrics);
        }
    }

    /// Puts the record that was last written into the ring. A click that finds no room there is counted as dropped.
    #[inline]
    fn push_record(&mut self, metrics: &CoreMetrics) {
        if let Some(held) = &mut self.held {
            return held.0.push(self.record.clone());
        }
        let fits = self.producer.vacant_len() >= self.record.len() && self.producer.push_slice(&self.record) > 0;
        if self.record[FLAGS_AT] & UNKNOWN == 0 {
            metrics.clicks_served.increment();
            if !fits {
                metrics.clicks_dropped.increment();
            }
        }
    }

    /// Records a 404, unless the ring is half full, so that a scanner's requests cannot push out real clicks.
    pub fn push_unknown(&mut self, request: &Request<'_>, time_ms: i64, metrics: &CoreMetrics) {
        if self.producer.vacant_len() > CLICK_RING_BYTES / 2 {
            let path = &request.path[..request.path.len().min(UNKNOWN_PATH_BYTES)];
            self.write(
                path,
                &Request { user_agent: &[], referrer: &[], query: &[], ..*request },
                time_ms,
                UNKNOWN,
                Served::default(),
            );
            self.push_record(metrics);
        }
    }

    #[inline]
    fn write(&mut self, key: &[u8], request: &Request<'_>, time_ms: i64, flags: u8, served: Served) {
        let agent = &request.user_agent[..request.user_agent.len().min(AGENT_BYTES)];
        let referrer = &request.referrer[..request.referrer.len().min(REFERRER_BYTES)];
        let query = &request.query[..request.query.len().min(QUERY_BYTES)];
        let mut fixed = [0; FIXED_BYTES];
        fixed[..8].copy_from_slice(&time_ms.to_le_bytes());
        fixed[8..24].copy_from_slice(&carom_wire::as_ipv6(request.client).octets());
        fixed[24..26].copy_from_slice(&(key.len() as u16).to_le_bytes());
        fixed[26..28].copy_from_slice(&(agent.len() as u16).to_le_bytes());
        fixed[28..30].copy_from_slice(&(referrer.len() as u16).to_le_bytes());
        fixed[30..32].copy_from_slice(&request.country);
        fixed[FLAGS_AT] = flags;
        fixed[33..35].copy_from_slice(&served.destination.to_le_bytes());
        fixed[35..39].copy_from_slice(&served.version.to_le_bytes());
        fixed[39..].copy_from_slice(&(query.len() as u16).to_le_bytes());

        self.record.clear();
        self.record.extend_from_slice(&fixed);
        for text in [key, agent, referrer] {
            self.record.extend_from_slice(text);
        }
        if !query.is_empty() {
            self.record.extend_from_slice(query);
        }
    }
}

impl RingReader {
    /// Calls `visit` for some of the waiting clicks, oldest first. Returns how many bytes they took, which is zero if
    /// none were waiting.
    pub fn take(&mut self, mut visit: impl FnMut(RawClick<'_>)) -> usize {
        let size_bytes = self.consumer.peek_slice(&mut self.buffer);
        let mut rest = &self.buffer[..size_bytes];
        while let Some((click, after)) = parse(rest) {
            visit(click);
            rest = after;
        }
        self.consumer.skip(size_bytes - rest.len())
    }
}

#[inline]
fn parse(bytes: &[u8]) -> Option<(RawClick<'_>, &[u8])> {
    let (fixed, mut rest) = bytes.split_first_chunk::<FIXED_BYTES>()?;
    let mut text = |at: usize| rest.split_off(..usize::from(u16::from_le_bytes([fixed[at], fixed[at + 1]])));
    let click = RawClick {
        time_ms: i64::from_le_bytes(*fixed.first_chunk()?),
        address: fixed[8..].first_chunk()?,
        key: Key::from_bytes(text(24)?),
        agent: text(26)?,
        referrer: text(28)?,
        query: text(39)?,
        country: [fixed[30], fixed[31]],
        served: Served {
            destination: u16::from_le_bytes([fixed[33], fixed[34]]),
            version: u32::from_le_bytes(*fixed[35..].first_chunk()?),
        },
        prefetch: fixed[FLAGS_AT] & PREFETCH != 0,
        is_unknown: fixed[FLAGS_AT] & UNKNOWN != 0,
    };
    Some((click, rest))
}
