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

/// A request's body, with its chunk framing. A request with a longer one is answered without it, and its connection is
/// closed.
pub const BODY_BYTES: usize = 8 * 1024;

/// A connection's input starts at this size and doubles while reads fill it.
pub const INPUT_START_BYTES: usize = 2 * 1024;

/// Room for the largest head and body, so a full buffer always holds a whole request.
pub const INPUT_BYTES: usize = 32 * 1024;

/// The buffers that a core's multishot loop receives into, 1 MiB in all. A connection that moves to a task takes a copy
/// of what they hold for it. That is a TCP window's worth, or at worst all of the buffers.
pub const SHARED_BUFFERS: usize = 256;
pub const SHARED_BUFFER_BYTES: usize = 4 * 1024;

/// Once a connection has this much unsent output, no further request is answered until it has been sent. That is the
/// back-pressure on a client that does not read. With one more reply of a 32 KiB target and a forwarded query, a
/// connection holds at most about 150 KiB.
pub const OUTPUT_BYTES: usize = 32 * 1024;

/// Requests that one HTTP/2 or HTTP/3 connection may have open at once.
pub const STREAMS: usize = 100;

/// The memory that those streams may hold together, in unfinished requests and in replies that flow control holds back.
pub const HELD_BYTES: usize = 512 << 10;

/// One HTTP/2 header block, as it is sent. Up to this size, a block whose fields are too long gets 431. Beyond it, the
/// connection ends.
pub const BLOCK_BYTES: usize = 2 * HEAD_BYTES;
pub const BLOCK_FRAMES: usize = 16;

/// The credit of an HTTP/2 connection. Each frame that is not a request costs 1, and a reset in either direction costs
/// more than a reply earns. Firefox sends two such frames with each request.
pub const FRAME_CREDIT: u64 = 1000;
pub const CREDIT_PER_SECOND: u64 = 10;
pub const CREDIT_PER_REPLY: u64 = 3;
pub const RESET_PRICE: u64 = 8;

/// The decoded fields of an HTTP/3 request. This is a little over [`HEAD_BYTES`], so that a request that is only just
/// too long gets 431. Beyond it, the connection ends.
#[cfg(feature = "http3")]
pub const QUIC_FIELDS_BYTES: usize = HEAD_BYTES + 4096;

/// Requests on one HTTP/3 connection, after which the client is asked to make a new one: quiche remembers every stream.
#[cfg(feature = "http3")]
pub const QUIC_REQUESTS: u64 = 10_000;

/// Requests on one HTTP/3 connection that end without a reply, after which the client is asked to make a new one. At
/// twice as many, it is cut off. quiche can keep 30 KiB for each of them, and also for each request whose fields have
/// only partly arrived.
#[cfg(feature = "http3")]
pub const QUIC_ABANDONED: u64 = 64;
#[cfg(feature = "http3")]
pub const QUIC_PARTIAL_HEADS: usize = 32;

/// Unfinished QUIC handshakes on a core, at about 50 KiB each. The limit rises by the number that finished in the last
/// second or so. Further clients wait, or get a Retry to validate their address if handshakes are being abandoned.
#[cfg(feature = "http3")]
pub const QUIC_HANDSHAKES: usize = 192;

/// Packets of new QUIC clients that may be queued on a core, 11 MiB at most. Further clients get a Retry.
#[cfg(feature = "http3")]
pub const QUIC_WAITING_PACKETS: usize = 8192;

/// Stateless resets that a core sends in one tick.
#[cfg(feature = "http3")]
pub const QUIC_RESETS: u32 = 1024;

/// The time that handshakes may take between two of a core's polls for I/O. They get more than the minimum only if
/// other work took as long.
pub const HANDSHAKE_SHARE: Bounds<Duration> = Bounds { min: Duration::from_micros(500), max: Duration::from_millis(4) };

/// Certificate chains that one thread caches in compressed form, at 2 to 4 KiB each. When the cache is full, it is
/// emptied.
pub const COMPRESSED_CHAINS: usize = 2048;

/// At `--max-connections`, a connection that has kept the edge waiting for this long is closed to make room for a new
/// one.
pub const STALLED_AFTER: Duration = Duration::from_secs(1);

/// An address whose stalled connections are an eighth of all, and at least this many, loses them after the shorter time
/// below.
pub const STALLED_PER_ADDRESS: usize = 16;
pub const ADDRESS_STALLED_AFTER: Duration = Duration::from_millis(100);

/// How many reads of one connection may run in a row before the core's other tasks get to run. A listener gets four
/// times as many accepts.
pub const OPERATIONS_BEFORE_YIELD: u32 = 16;

/// After a last reply, input is discarded for this long, since closing on unread bytes could wipe out the reply.
pub const LINGER: Duration = Duration::from_secs(2);

/// How often a core looks at its timeouts.
pub const TICK: Duration = Duration::from_millis(250);

/// Descriptors that connections leave for the journal, the spool, the feed and a control plane in the same process.
pub const RESERVED_DESCRIPTORS: u64 = 128;

/// A `strict` link is refused by an edge that has not been known to be up to date for this long.
pub const STRICT_STALENESS: Duration = Duration::from_secs(5);

/// How long the control plane holds a request for changes. An idle edge is therefore at most twice this stale.
pub const FEED_WAIT: Duration = Duration::from_millis(250);

/// If a control plane is silent for this long, the edge tries the next address.
pub const CONTROL_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a reply with changes may take to begin. It starts at the minimum, and grows as timeouts show the connection
/// to be congested. The maximum is also the longest silence within such a reply, or within a snapshot.
pub const FEED_TIMEOUT: Bounds<Duration> = Bounds { min: CONTROL_TIMEOUT, max: Duration::from_secs(16) };

/// The longest wait for a new connection to the control plane on a congested network.
pub const SLOW_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The edge asks for as many bytes of changes as its connection carries in this time. The next two limits are the
/// amount that it starts with, and the bounds.
pub const REPLY_TIME: Duration = Duration::from_secs(1);
pub const START_REPLY_BYTES: usize = 64 << 10;
pub const REPLY_BYTES: Bounds<usize> = Bounds { min: 16 << 10, max: 4 << 20 };

/// How long a delivery of clicks may take. It starts at the minimum, and grows after timeouts. The control plane
/// commits a delivery before it answers, which takes a while when it has a backlog. The maximum lets the largest
/// delivery through at 13 kbit/s.
pub const DELIVERY_TIMEOUT: Bounds<Duration> = Bounds { min: Duration::from_secs(30), max: Duration::from_secs(480) };

/// The bounds of the pause between attempts to reach the control plane.
pub const BACKOFF: Bounds<Duration> = Bounds { min: Duration::from_millis(50), max: Duration::from_secs(1) };

/// Distinct keys that may wait for a look-up, at most 8 MiB of them, and as many again for the archive. Further misses get 503.
pub const WAITING_KEYS: usize = 16 * 1024;

/// Visit checks that may wait for the control plane: plain visits, and forms with a password or a report. Further ones
/// get 503.
pub const WAITING_VISITS: usize = 16 * 1024;
pub const WAITING_FORMS: usize = 256;

/// Forms with a password or a report in one request. Checking a password takes tens of milliseconds.
pub const FORMS_PER_REQUEST: usize = 16;

/// Visit checks whose verdict never reached the visitor, and that are remembered in case the visitor tries again.
pub const UNANSWERED_VISITS: usize = 16 * 1024;

/// How long a visit check may wait in its queue, and then again for its answer.
pub const VISIT_CHECK_TIMEOUT: Duration = Duration::from_secs(4);

/// How many times one request may wait for the control plane. It may need a visit check, and a look-up has to be
/// repeated if the link is in the archive, or if a new snapshot outdates its result.
pub const CONTROL_ROUND_TRIPS: u8 = 4;

/// Unknown keys are remembered for between one and two times this long.
pub const NEGATIVE_TTL: Duration = Duration::from_secs(5);

/// How many unknown keys are remembered: 3 MiB as a rule, and 34 MiB if all are of the greatest length.
pub const NEGATIVE_KEYS: usize = 32 * 1024;

/// Addresses whose 404s are counted at once, at 8 bytes each.
pub const LIMITED_ADDRESSES: usize = 64 * 1024;

/// A core's ring buffer of clicks. It holds some 40,000 browser clicks, or 60 ms at the highest rate measured.
pub const CLICK_RING_BYTES: usize = 8 << 20;

/// What a click keeps of a user agent, a referrer and a query.
pub const AGENT_BYTES: usize = 512;
pub const REFERRER_BYTES: usize = 255;
pub const QUERY_BYTES: usize = 2048;

/// What is kept of a path that got 404, and how many such paths one batch lists. The rest are only counted.
pub const UNKNOWN_PATH_BYTES: usize = 128;
pub const UNKNOWN_PATHS: usize = 256;

/// The `--bot-ranges-file`. The largest list that a cloud publishes has about 5 MB.
pub const RANGES_FILE_BYTES: u64 = 64 << 20;

/// The `--geoip` or `--bot-networks` file, which is held in memory. Country databases have about 10 MB, and city databases 130.
pub const GEOIP_BYTES: u64 = 512 << 20;

/// The pause of the thread that empties the ring buffers. Each wake-up costs as much as some 200 clicks do.
pub const SHIPPER_PAUSE: Bounds<Duration> = Bounds { min: Duration::from_millis(5), max: Duration::from_millis(20) };

/// That thread adjusts its pause so as to find about this much in a ring buffer. The rest of the buffer is a reserve
/// for when it is delayed.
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

/// How many bytes of requests may wait for the access log on each core, and the most that it takes of one field.
pub const ACCESS_LOG_BYTES: usize = 16 << 20;
pub const ACCESS_LOG_FIELD_BYTES: usize = 1024;
pub const ACCESS_LOG_PAUSE: Duration = Duration::from_millis(50);
