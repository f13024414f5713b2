//! What an edge is told when it starts, and when it has to stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use crate::handover::Predecessor;

#[derive(Clone)]
pub struct Settings {
    pub source: Source,
    pub tls: TlsSettings,
    pub threads: usize,
    pub io: Io,
    pub max_connections: usize,
    /// How long a connection may sit between requests.
    pub idle_timeout: Duration,
    /// How long a client may take to send a request, or to read what it asked for.
    pub request_timeout: Duration,
    /// The peers whose `X-Forwarded-For` and PROXY headers are trusted.
    pub trusted_proxies: Vec<IpNet>,
    /// The field in which a trusted proxy names the visitor's country.
    pub country_header: Option<String>,
    /// A MaxMind DB file, for the visitors whose country no proxy names.
    pub geoip: Option<PathBuf>,
    /// Clicks from here are bots, whatever their user agent says.
    pub bot_ranges: Vec<IpNet>,
    /// A file with more of those.
    pub bot_ranges_file: Option<PathBuf>,
    /// A MaxMind DB file of networks, by which the clicks of hosting providers count as bots.
    pub bot_networks: Option<PathBuf>,
    /// The autonomous systems that count as those providers. Empty stands for a list of the large ones.
    pub bot_asns: Vec<u32>,
    /// How long a CDN may keep a redirect.
    pub shared_cache: Option<Duration>,
    /// How many 404s an address may get in a second. Zero means no limit.
    pub miss_rate_limit: u32,
    pub access_log: Option<AccessLogSettings>,
}

#[derive(Clone)]
pub struct AccessLogSettings {
    /// `None` stands for standard output.
    pub path: Option<PathBuf>,
    /// One request in this many is logged, chosen at random.
    pub one_in: u32,
    pub has_addresses: bool,
    pub is_json: bool,
}

#[derive(Clone, Default)]
pub struct TlsSettings {
    /// PEM chains, each with its key.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// The value of `Strict-Transport-Security`.
    pub hsts: Option<String>,
    /// The UDP port that replies over TLS advertise.
    pub http3_port: Option<u16>,
    pub admin: Option<Arc<AdminHost>>,
}

/// A host whose TLS connections another part of the process serves.
pub struct AdminHost {
    pub host: String,
    /// Where a request for it without TLS is sent.
    pub url: String,
    /// Takes a connection and the bytes that have been read from it. It runs on a serving core, so it must not wait.
    pub take_over: Box<dyn Fn(std::net::TcpStream, Vec<u8>) + Send + Sync>,
}

/// Where the links come from.
#[derive(Clone)]
pub enum Source {
    Control(ControlSettings),
    /// One snapshot file, which is reloaded when another is renamed over it.
    File {
        path: PathBuf,
        allow_rollback: bool,
        click_log: Option<ClickLogSettings>,
    },
}

#[derive(Clone)]
pub struct ClickLogSettings {
    pub path: PathBuf,
    /// The edge token, which makes visitors' hashes match those of other edges. Without it, each start uses a random
    /// key.
    pub token: Option<String>,
}

#[derive(Clone)]
pub struct ControlSettings {
    /// Base addresses, without a final slash. The next is tried when one fails.
    pub urls: Vec<String>,
    pub token: String,
    /// Control planes of this region are preferred.
    pub region: u8,
    /// The certificate authorities to trust in place of the public ones.
    pub roots: Option<Vec<ureq::tls::Certificate<'static>>>,
    /// Holds the edge's name, snapshot, journal and spool.
    pub directory: PathBuf,
    /// Replaces the name kept in `directory`.
    pub name: Option<String>,
    /// The name on a first start without `name`, in place of one made from the host's.
    pub default_name: Option<String>,
    /// Redirects stop when the edge has not been known to be up to date for this long.
    pub max_stale: Option<Duration>,
    pub miss_cache_bytes: u64,
    pub spool_bytes: u64,
    pub predecessor: Arc<Predecessor>,
    /// The edge leaves the fleet when it stops.
    pub is_ephemeral: bool,
}

/// How the serving threads talk to the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    /// io_uring if the kernel allows it, otherwise epoll.
    Auto,
    Uring,
    Epoll,
}

/// How an edge winds down.
#[derive(Clone, Copy, Debug)]
pub struct Drain {
    /// A new process accepts on the same listeners, so they must not be closed.
    pub listeners_live_on: bool,
    /// A busy connection is told to close in its next reply. An idle one is closed after this long.
    pub idle_grace: Duration,
    /// Whatever is still open after this long is cut off.
    pub timeout: Duration,
}
