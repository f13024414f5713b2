//! Every fixed limit of the edge, with its reason. `docs/limits.md` lists them for operators.

use std::time::Duration;

/// The two ends of a quantity that the edge adjusts as it runs.
#[derive(Clone, Copy)]
pub struct Bounds<T> {
    pub min: T,
    pub max: T,
}

/// A request line and its header fields together. Browsers send about 1 KiB; cookies make up the rest.
pub const HEAD_BYTES: usize = 16 * 1024;

/// A body, with its chunk framing. A longer one is answered unread, and the connection closed.
pub const BODY_BYTES: usize = 8 * 1024;

/// A connection's input starts at this size and doubles while reads fill it.
pub const INPUT_START_BYTES: usize = 2 * 1024;

/// Room for the largest head and body, so a full buffer always holds a whole request.
pub const INPUT_BYTES: usize = 32 * 1024;

/// The buffers that a core's express lane receives into, 1 MiB in all. A connection that leaves the lane takes along
/// what they hold for it: a TCP window's worth, or all of them if the client is quicker than a round.
pub const SHARED_BUFFERS: usize = 256;
pub const SHARED_BUFFER_BYTES: usize = 4 * 1024;

/// No further request is answered until this much has been sent, which is the back-pressure on a client that does not
/// read. With one more reply of a 32 KiB target and a forwarded query, a connection holds at most about 150 KiB.
pub const OUTPUT_BYTES: usize = 32 * 1024;

/// Requests that one HTTP/2 or HTTP/3 connection may have open at once.
pub const STREAMS: usize = 100;

/// What those may hold together, in unfinished requests and in replies that the client has no room for.
pub const HELD_BYTES: usize = 512 << 10;

/// One HTTP/2 header block, as it is sent. Up to here, one that is too long is told so; beyond, the connection ends.
pub const BLOCK_BYTES: usize = 2 * HEAD_BYTES;
pub const BLOCK_FRAMES: usize = 16;

/// The budget of an HTTP/2 connection. Each frame that is no request costs 1, and a reset in either direction more
/// than a reply earns. Firefox sends two such frames with each request.
pub const FRAME_CREDIT: u64 = 1000;
pub const CREDIT_PER_SECOND: u64 = 10;
pub const CREDIT_PER_REPLY: u64 = 3;
pub const RESET_PRICE: u64 = 8;

/// The fields of an HTTP/3 request, decoded. It is a little over [`HEAD_BYTES`], so that a list that is just too long is
/// told so. Beyond it, the connection ends.
#[cfg(feature = "http3")]
pub const QUIC_FIELDS_BYTES: usize = HEAD_BYTES + 4096;

/// Requests on one HTTP/3 connection, after which the client is asked to make a new one: quiche remembers every stream.
#[cfg(feature = "http3")]
pub const QUIC_REQUESTS: u64 = 10_000;

/// Requests on one HTTP/3 connection that end without a reply, after which the client is asked to make a new one. At
/// twice as many it is cut off. Each can leave 30 KiB with quiche, and so can each whose fields have partly arrived.
#[cfg(feature = "http3")]
pub const QUIC_ABANDONED: u64 = 64;
#[cfg(feature = "http3")]
pub const QUIC_PARTIAL_HEADS: usize = 32;

/// Unfinished QUIC handshakes on a core, at about 50 KiB each, beyond as many as were finished in the last second or so.
/// Further clients wait for a place, or must first prove their address with a Retry if handshakes are being abandoned.
#[cfg(feature = "http3")]
pub const QUIC_HANDSHAKES: usize = 192;

/// Packets of new QUIC clients that may wait for their turn on a core, 11 MiB at most. Further clients get a Retry.
#[cfg(feature = "http3")]
pub const QUIC_WAITING_PACKETS: usize = 8192;

/// Stateless resets that a core sends in one tick.
#[cfg(feature = "http3")]
pub const QUIC_RESETS: u32 = 1024;

/// What handshakes may take of one of a core's rounds: at least, and at most when the rest of the round took as long.
pub const HANDSHAKE_SHARE: Bounds<Duration> = Bounds { min: Duration::from_micros(500), max: Duration::from_millis(4) };

/// Certificate chains that one thread keeps compressed, at 2 to 4 KiB each. With this many, it starts afresh.
pub const COMPRESSED_CHAINS: usize = 2048;

/// At `--max-connections`, a connection that has kept the edge waiting for this long makes way for a newcomer.
pub const STALLED_AFTER: Duration = Duration::from_secs(1);

/// The same when one address keeps it waiting on an eighth of the connections, and on at least this many.
pub const STALLED_PER_ADDRESS: usize = 16;
pub const ADDRESS_STALLED_AFTER: Duration = Duration::from_millis(100);

/// How many reads a connection, or accepts a listener, may have in a row before the rest of its core gets a turn.
pub const OPERATIONS_BEFORE_YIELD: u32 = 16;

/// After a last reply, input is discarded for this long, since closing on unread bytes could wipe out the reply.
pub const LINGER: Duration = Duration::from_secs(2);

/// How often a core looks at its timeouts.
pub const TICK: Duration = Duration::from_millis(250);

/// Descriptors that connections leave for the journal, the spool, the feed and a control plane in the same process.
pub const RESERVED_DESCRIPTORS: u64 = 128;

/// A `strict` link is refused by an edge that has not been fresh for this long.
pub const STRICT_STALENESS: Duration = Duration::from_secs(5);

/// How long the control plane holds a request for changes. An idle edge is therefore at most twice this stale.
pub const FEED_WAIT: Duration = Duration::from_millis(250);

/// A control plane that is silent for this long is given up for the next address.
pub const CONTROL_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a reply with changes may take to begin: at first, and after timeouts have shown the connection to be
/// congested. The second is also the longest silence within such a reply, or within a snapshot.
pub const FEED_TIMEOUT: Bounds<Duration> = Bounds { min: CONTROL_TIMEOUT, max: Duration::from_secs(16) };

/// The longest wait for a new connection, when that is congested.
pub const SLOW_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The edge asks for as many bytes of changes as its connection carries in this time: at first, at least and at most.
pub const REPLY_TIME: Duration = Duration::from_secs(1);
pub const START_REPLY_BYTES: usize = 64 << 10;
pub const REPLY_BYTES: Bounds<usize> = Bounds { min: 16 << 10, max: 4 << 20 };

/// How long a delivery of clicks may take: at first, and after timeouts. The sink commits it before it answers, which takes
/// a while when it is catching up, and the largest takes eight minutes to send at 13 kbit/s.
pub const DELIVERY_TIMEOUT: Bounds<Duration> = Bounds { min: Duration::from_secs(30), max: Duration::from_secs(480) };

/// The bounds of the pause between attempts to reach the control plane.
pub const BACKOFF: Bounds<Duration> = Bounds { min: Duration::from_millis(50), max: Duration::from_secs(1) };

/// Distinct keys that may wait for a look-up, at most 8 MiB of them. Further misses get 503.
pub const WAITING_KEYS: usize = 16 * 1024;

/// Visits, and passwords and reports, that may wait for the control plane. Further ones get 503.
pub const WAITING_VISITS: usize = 16 * 1024;
pub const WAITING_FORMS: usize = 256;

/// Passwords and reports in one request. Checking a password takes tens of milliseconds.
pub const FORMS_PER_REQUEST: usize = 16;

/// Visits whose outcome never reached their visitors, and that are kept for when those try again.
pub const UNANSWERED_VISITS: usize = 16 * 1024;

/// How long a petition may wait in its lane, and again for its answer.
pub const VISIT_CHECK_TIMEOUT: Duration = Duration::from_secs(4);

/// How often one request goes to the control plane: for look-ups, which snapshot swaps may outdate, and for a petition.
pub const CONTROL_ROUND_TRIPS: u8 = 4;

/// Unknown keys are remembered for between one and two times this long.
pub const NEGATIVE_TTL: Duration = Duration::from_secs(5);

/// How many unknown keys are remembered: 3 MiB as a rule, and 34 MiB if all are of the greatest length.
pub const NEGATIVE_KEYS: usize = 32 * 1024;

/// Addresses whose misses are counted at once, at 8 bytes each.
pub const LIMITED_ADDRESSES: usize = 64 * 1024;

/// A core's click ring: some 40,000 browser clicks, or 60 ms at the highest rate measured.
pub const CLICK_RING_BYTES: usize = 8 << 20;

/// What a click keeps of a user agent and of a referrer.
pub const AGENT_BYTES: usize = 512;
pub const REFERRER_BYTES: usize = 255;

/// What is kept of a path that got 404, and how many such paths one batch lists. The rest are only counted.
pub const UNKNOWN_PATH_BYTES: usize = 128;
pub const UNKNOWN_PATHS: usize = 256;

/// The `--geoip` file, which is held in memory. Country databases have about 10 MB, and city databases 130.
pub const GEOIP_BYTES: u64 = 512 << 20;

/// The shipper's shortest and longest pause. Each waking costs as much as some 200 clicks do.
pub const SHIPPER_PAUSE: Bounds<Duration> = Bounds { min: Duration::from_millis(5), max: Duration::from_millis(20) };

/// The shipper wants to find no more than this in a ring. The rest is for when it is held up.
pub const SHIPPER_TARGET_BYTES: usize = CLICK_RING_BYTES / 8;

/// A batch goes to the spool at this age or at about this size, so a killed edge loses little more than this.
pub const BATCH_AGE: Duration = Duration::from_millis(100);
pub const BATCH_BYTES: usize = 512 << 10;

/// A spool file is closed, so that it can be deleted once sent, at this size or age.
pub const SPOOL_FILE_BYTES: u64 = 8 << 20;
pub const SPOOL_FILE_AGE: Duration = Duration::from_secs(10);

/// A delivery takes no further batch from this size on, which keeps it under the 1 MiB that reverse proxies accept.
pub const DELIVERY_BYTES: usize = 256 << 10;

/// How often an edge that uses another region's control plane looks for one of its own.
pub const REGION_CHECK_INTERVAL: Duration = Duration::from_secs(5);
