//! The servers' settings. `docs/settings.md` lists them all.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use carom_controlplane::{Engines, Retention, RowRetention};
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum, value_parser};
use ipnet::IpNet;
use url::Url;

use super::abuse::{AbuseOptions, WebhookOptions};
use super::engines::EngineOptions;
use super::sign_in::OidcOptions;
use super::values::{self, Limit};

#[derive(Args)]
#[command(next_help_heading = "Control plane")]
pub struct ControlOptions {
    /// Where the API, the dashboard, the metrics and the edges' feed listen
    #[arg(long, env = "CAROM_API_LISTEN", default_value = "127.0.0.1:8081", value_name = "ADDRESS", value_parser = values::listen_address)]
    pub api_listen: SocketAddr,

    /// The address that short links begin with [default: http:// and the edge's --listen]
    #[arg(long, env = "CAROM_BASE_URL", value_name = "URL", value_parser = values::base_url)]
    pub base_url: Option<Url>,

    /// Put the dashboard and the API beneath this path, like /admin
    #[arg(long, env = "CAROM_DASHBOARD_PATH", value_name = "PATH", value_parser = values::dashboard_path)]
    pub dashboard_path: Option<String>,

    /// Serve --api-listen over TLS, with this PEM certificate chain
    #[arg(long, env = "CAROM_API_TLS_CERT", value_name = "FILE")]
    pub api_tls_cert: Option<PathBuf>,

    /// The PEM key of --api-tls-cert
    #[arg(long, env = "CAROM_API_TLS_KEY", value_name = "FILE")]
    pub api_tls_key: Option<PathBuf>,

    /// The admin key, in place of the one in the data directory
    #[arg(long, env = "CAROM_ADMIN_KEY", value_name = "KEY", hide_env_values = true)]
    pub admin_key: Option<String>,

    /// Also accept this admin key, while the key is being changed
    #[arg(long, env = "CAROM_OLD_ADMIN_KEY", value_name = "KEY", hide_env_values = true)]
    pub old_admin_key: Option<String>,

    /// Also accept this edge token, while the token is being changed
    #[arg(long, env = "CAROM_OLD_EDGE_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub old_edge_token: Option<String>,

    /// The largest snapshot. If the links need more, it holds the hot set
    #[arg(long, env = "CAROM_SNAPSHOT_BUDGET", default_value = "4GiB", value_name = "SIZE", value_parser = values::size)]
    pub snapshot_budget: u64,

    /// A new snapshot is due after this many changes, or an eighth of its links if that is more
    #[arg(long, env = "CAROM_SNAPSHOT_AFTER", default_value_t = 10_000, value_name = "CHANGES", value_parser = value_parser!(u64).range(1..))]
    pub snapshot_after: u64,

    /// How often the hot set is chosen again, and smaller numbers of changes go into a snapshot
    #[arg(long, env = "CAROM_SNAPSHOT_INTERVAL", default_value = "10m", value_name = "DURATION", value_parser = values::duration)]
    pub snapshot_interval: Duration,

    #[command(flatten)]
    pub schemes: SchemeOptions,

    #[command(flatten)]
    pub retention: RetentionOptions,

    #[command(flatten)]
    pub acme: AcmeOptions,

    #[command(flatten)]
    pub abuse: AbuseOptions,

    #[command(flatten)]
    pub webhooks: WebhookOptions,

    #[command(flatten)]
    pub oidc: OidcOptions,

    #[command(flatten)]
    pub engines: EngineOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Certificates by themselves")]
pub struct AcmeOptions {
    /// Get and renew certificates with this contact, accepting the authority's terms. `serve` then listens on ports 80 and 443
    #[arg(long, env = "CAROM_ACME_EMAIL", value_name = "ADDRESS", value_parser = values::email)]
    pub acme_email: Option<String>,

    /// The authority's ACME directory
    #[arg(long, env = "CAROM_ACME_DIRECTORY", default_value = "https://acme-v02.api.letsencrypt.org/directory", value_name = "URL", value_parser = values::server_url)]
    pub acme_directory: Url,

    /// Trust these PEM certificates for --acme-directory, in place of the public roots
    #[arg(long, env = "CAROM_ACME_CA", value_name = "FILE")]
    pub acme_ca: Option<PathBuf>,

    /// The key id for an authority that needs external account binding
    #[arg(long, env = "CAROM_ACME_EAB_KEY_ID", value_name = "ID")]
    pub acme_eab_key_id: Option<String>,

    /// The HMAC key of --acme-eab-key-id, in Base64 as the authority gives it
    #[arg(long, env = "CAROM_ACME_EAB_KEY", value_name = "KEY", hide_env_values = true, allow_hyphen_values = true)]
    pub acme_eab_key: Option<String>,

    /// Try failed orders again at this start, as after mending the DNS. An authority's Retry-After still holds
    #[arg(long)]
    pub acme_retry: bool,
}

#[derive(Args)]
#[command(next_help_heading = "HTTPS")]
pub struct TlsOptions {
    /// Where visitors connect with TLS, on TCP and for HTTP/3 on UDP [default: nowhere; [::]:443 with --acme-email]
    #[arg(long, env = "CAROM_TLS_LISTEN", value_name = "ADDRESS", value_parser = values::listen_address)]
    pub tls_listen: Option<SocketAddr>,

    /// PEM certificate chains, chosen by the host that a client names. They are read again when they change
    #[arg(long, env = "CAROM_TLS_CERT", value_name = "FILE,...", value_delimiter = ',')]
    pub tls_cert: Vec<PathBuf>,

    /// The PEM key of each --tls-cert, in the same order
    #[arg(long, env = "CAROM_TLS_KEY", value_name = "FILE,...", value_delimiter = ',')]
    pub tls_key: Vec<PathBuf>,

    /// Have browsers use only HTTPS for this long, like 365d or 365d,includeSubDomains,preload
    #[arg(long, env = "CAROM_HSTS", value_name = "DURATION", value_parser = values::hsts)]
    pub hsts: Option<String>,

    /// Whether --tls-listen also speaks HTTP/3. With `auto`, it does if this build can
    #[arg(long, env = "CAROM_HTTP3", default_value = "auto")]
    pub http3: Http3,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Http3 {
    Auto,
    On,
    Off,
}

const DEFAULT_CLICKS_BYTES: u64 = 10 << 30;

#[derive(Args)]
#[command(next_help_heading = "Retention")]
pub struct RetentionOptions {
    /// How long stats are kept by the minute
    #[arg(long, env = "CAROM_KEEP_MINUTES", default_value = "48h", value_name = "DURATION", value_parser = values::retention)]
    pub keep_minutes: Limit,

    /// How long stats are kept by the hour
    #[arg(long, env = "CAROM_KEEP_HOURS", default_value = "400d", value_name = "DURATION", value_parser = values::retention)]
    pub keep_hours: Limit,

    /// How long stats are kept by the day
    #[arg(long, env = "CAROM_KEEP_DAYS", default_value = "forever", value_name = "DURATION", value_parser = values::retention)]
    pub keep_days: Limit,

    /// How long each click keeps a row, which filters and the click log read. 0 keeps none
    #[arg(long, env = "CAROM_KEEP_CLICKS", default_value = "90d", value_name = "DURATION", value_parser = values::retention_or_zero)]
    pub keep_clicks: Limit,

    /// The most disk that those rows may take. The oldest go first [default: 10GiB, and no limit in ClickHouse]
    #[arg(long, env = "CAROM_CLICKS_SIZE", value_name = "SIZE", value_parser = values::size_or_zero)]
    pub clicks_size: Option<u64>,

    /// How long an expired link keeps its target. After that, only its code stays
    #[arg(long, env = "CAROM_KEEP_EXPIRED", default_value = "forever", value_name = "DURATION", value_parser = values::retention)]
    pub keep_expired: Limit,

    /// After --keep-expired, a link also loses its tags, its metadata and its other settings
    #[arg(long, env = "CAROM_FORGET_EXPIRED_TAGS", value_parser = BoolishValueParser::new())]
    pub forget_expired_tags: bool,
}

impl RetentionOptions {
    pub fn retention(&self, engines: &Engines) -> Retention {
        let size_bytes = self.clicks_size.or(engines.clickhouse.is_none().then_some(DEFAULT_CLICKS_BYTES));
        Retention {
            minutes: self.keep_minutes.0,
            hours: self.keep_hours.0,
            days: self.keep_days.0,
            expired_targets: self.keep_expired.0,
            forgets_expired_tags: self.forget_expired_tags,
            rows: RowRetention { period: self.keep_clicks.0, size_bytes },
        }
    }
}

#[derive(Args)]
pub struct SchemeOptions {
    /// Schemes that targets may have, beside http and https
    #[arg(long, env = "CAROM_ALLOW_SCHEME", value_name = "SCHEME,...", value_delimiter = ',', value_parser = values::scheme)]
    pub allow_scheme: Vec<String>,
}

impl SchemeOptions {
    pub fn rules(&self) -> carom_link::TargetRules {
        carom_link::TargetRules { own: Vec::new(), extra_schemes: self.allow_scheme.clone() }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Where the links come from")]
pub struct SourceOptions {
    /// The control plane's addresses. The next is tried when one fails
    #[arg(long, env = "CAROM_CONTROL", value_name = "URL,...", value_delimiter = ',', value_parser = values::server_url)]
    pub control: Vec<Url>,

    /// Trust these PEM certificates for https:// addresses of the control plane, in place of the public roots
    #[arg(long, env = "CAROM_CONTROL_CA", value_name = "FILE")]
    pub control_ca: Option<PathBuf>,

    /// Serve this file with no control plane, and swap when a new one is renamed over it. Or follow an --object-store, given as s3://...
    #[arg(long, env = "CAROM_SNAPSHOT", value_name = "FILE", hide_env_values = true)]
    pub snapshot: Option<PathBuf>,

    /// With --snapshot, accept an older file of the same server, which can bring revoked links back
    #[arg(long, env = "CAROM_ALLOW_ROLLBACK", value_parser = BoolishValueParser::new())]
    pub allow_rollback: bool,

    /// With --snapshot, append clicks to this file as JSON Lines, for `carom clicks ingest`
    #[arg(long, env = "CAROM_CLICK_LOG", value_name = "FILE")]
    pub click_log: Option<PathBuf>,

    /// On a stop, deliver the clicks and leave the fleet, so that no receipt waits for this edge
    #[arg(long, env = "CAROM_EPHEMERAL", conflicts_with = "snapshot", value_parser = BoolishValueParser::new())]
    pub ephemeral: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Edge")]
pub struct EdgeOptions {
    /// Where visitors connect without TLS [default: 127.0.0.1:8080; [::]:80 with --acme-email]
    #[arg(long, env = "CAROM_LISTEN", value_name = "ADDRESS", value_parser = values::listen_address)]
    pub listen: Option<SocketAddr>,

    /// Where /healthz, /readyz and /metrics listen [default: nowhere]
    #[arg(long, env = "CAROM_OPS_LISTEN", value_name = "ADDRESS", value_parser = values::listen_address)]
    pub ops_listen: Option<SocketAddr>,

    /// The edge's name in receipts. It is kept in the data directory [default: from the host's name; `local` in `serve`]
    #[arg(long, env = "CAROM_NAME", value_parser = values::edge_name)]
    pub name: Option<String>,

    /// Serving threads, each pinned to a core [default: one for each core]
    #[arg(long, env = "CAROM_THREADS", value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// How the serving threads talk to the kernel
    #[arg(long, env = "CAROM_IO", default_value = "auto")]
    pub io: Io,

    /// Visitors' connections at once. At the limit, idle ones make room
    #[arg(long, env = "CAROM_MAX_CONNECTIONS", default_value_t = 16_384, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_connections: u32,

    /// How long a connection may sit between requests
    #[arg(long, env = "CAROM_IDLE_TIMEOUT", default_value = "75s", value_name = "DURATION", value_parser = values::duration)]
    pub idle_timeout: Duration,

    /// How long a visitor may take to send a request, or to read a reply
    #[arg(long, env = "CAROM_REQUEST_TIMEOUT", default_value = "10s", value_name = "DURATION", value_parser = values::duration)]
    pub request_timeout: Duration,

    /// Peers whose X-Forwarded-For and PROXY protocol headers are believed
    #[arg(long, env = "CAROM_TRUSTED_PROXIES", value_name = "CIDR,...", value_delimiter = ',', value_parser = values::network)]
    pub trusted_proxies: Vec<IpNet>,

    /// The header in which a trusted proxy names the visitor's country, such as CF-IPCountry
    #[arg(long, env = "CAROM_COUNTRY_HEADER", value_name = "NAME", value_parser = values::header_name)]
    pub country_header: Option<String>,

    /// A .mmdb file that gives each address its country. It is read again when it changes
    #[arg(long, env = "CAROM_GEOIP", value_name = "FILE")]
    pub geoip: Option<PathBuf>,

    /// Addresses whose clicks count as bots, whatever their user agent says
    #[arg(long, env = "CAROM_BOT_RANGES", value_name = "CIDR,...", value_delimiter = ',', value_parser = values::network)]
    pub bot_ranges: Vec<IpNet>,

    /// A file with more such addresses and ranges. It is read again when it changes
    #[arg(long, env = "CAROM_BOT_RANGES_FILE", value_name = "FILE")]
    pub bot_ranges_file: Option<PathBuf>,

    /// A .mmdb file of networks, by which clicks from hosting providers count as bots. It is read again when it changes
    #[arg(long, env = "CAROM_BOT_NETWORKS", value_name = "FILE")]
    pub bot_networks: Option<PathBuf>,

    /// The autonomous systems that count as hosting providers [default: the large clouds and mail filters]
    #[arg(long, env = "CAROM_BOT_ASNS", value_name = "ASN,...", value_delimiter = ',', requires = "bot_networks", value_parser = values::autonomous_system)]
    pub bot_asns: Vec<u32>,

    /// 404s per address and second, beyond which they become 429. Loopback is exempt, and 0 is off
    #[arg(long, env = "CAROM_MISS_RATE_LIMIT", default_value_t = 100, value_name = "N")]
    pub miss_rate_limit: u32,

    /// Answer 503 when cut off from the control plane for this long. With `off`, serve what is known
    #[arg(long, env = "CAROM_MAX_STALE", default_value = "off", value_name = "DURATION", value_parser = values::staleness)]
    pub max_stale: Limit,

    /// Let a CDN keep a redirect for this long, at most 10m [default: only browsers keep it]
    #[arg(long, env = "CAROM_SHARED_CACHE", value_name = "DURATION", value_parser = values::shared_cache)]
    pub shared_cache: Option<Duration>,

    /// Memory for links outside the hot set
    #[arg(long, env = "CAROM_MISS_CACHE_SIZE", default_value = "64MiB", value_name = "SIZE", value_parser = values::size)]
    pub miss_cache_size: u64,

    /// Disk for clicks that the control plane has yet to count
    #[arg(long, env = "CAROM_SPOOL_SIZE", default_value = "1GiB", value_name = "SIZE", value_parser = values::size)]
    pub spool_size: u64,

    /// On a stop, go on serving for this long while /readyz fails
    #[arg(long, env = "CAROM_DRAIN_DELAY", value_name = "DURATION", value_parser = values::delay)]
    pub drain_delay: Option<Duration>,

    /// Write a line for each request, with why it got its answer. - is standard output
    #[arg(long, env = "CAROM_ACCESS_LOG", value_name = "FILE")]
    pub access_log: Option<PathBuf>,

    /// Log only one request in this many, chosen at random
    #[arg(long, env = "CAROM_ACCESS_LOG_SAMPLE", default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub access_log_sample: u32,

    /// Put each visitor's address into the access log
    #[arg(long, env = "CAROM_ACCESS_LOG_ADDRESSES", value_parser = BoolishValueParser::new())]
    pub access_log_addresses: bool,

    #[command(flatten)]
    pub tls: TlsOptions,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Io {
    Auto,
    Uring,
    Epoll,
}

#[derive(Args)]
#[command(next_help_heading = "General")]
pub struct ServerOptions {
    /// The token that edges show the control plane, in place of the one in the data directory
    #[arg(long, env = "CAROM_EDGE_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub edge_token: Option<String>,

    /// From 0 to 15. Each region's control planes have ids of their own, and its edges prefer them
    #[arg(long, env = "CAROM_REGION", default_value_t = 0, value_name = "N", value_parser = value_parser!(u8).range(..16))]
    pub region: u8,

    /// How long open connections get to finish, on a stop or an upgrade
    #[arg(long, env = "CAROM_DRAIN_TIMEOUT", default_value = "10s", value_name = "DURATION", value_parser = values::duration)]
    pub drain_timeout: Duration,

    /// error, warn, info or debug
    #[arg(long, env = "CAROM_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::Level,

    /// Of the server's log and of the access log
    #[arg(long, env = "CAROM_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}
