//! What a control plane is started with.

use std::path::PathBuf;
use std::time::Duration;

use carom_engines::Address;
use carom_formats::clicks::ClickFormat;
use carom_service::auth::OidcSettings;
use carom_service::certificates::AcmeSettings;
use carom_service::webhooks::PurgeZone;
use carom_service::worker::WorkerSettings;
use carom_stats::Retention;
use ipnet::IpNet;

pub struct Settings {
    pub data_dir: PathBuf,
    pub base_url: url::Url,
    pub admin_key: String,
    pub edge_token: String,
    /// Accepted beside the two above, while those are being changed.
    pub old_admin_key: Option<String>,
    pub old_edge_token: Option<String>,
    /// The path that the dashboard and the API are beneath, like `/admin`, or nothing.
    pub dashboard_path: String,
    /// The edge's own way of answering, with which a request is explained.
    pub try_request: fn(&carom_wire::Trial) -> carom_wire::TrialOutcome,
    /// Lower-case schemes that targets may have, beside `http` and `https`.
    pub extra_schemes: Vec<String>,
    pub snapshot_budget_bytes: u64,
    pub snapshot_min_changes: u64,
    pub snapshot_interval: Duration,
    pub retention: Retention,
    pub click_exports: Vec<ClickExportTarget>,
    pub click_export_format: ClickFormat,
    pub acme: Option<AcmeSettings>,
    /// The host at which the dashboard is public. It cannot also become a domain of short links.
    pub admin_host: Option<String>,
    pub abuse: AbuseSettings,
    pub webhooks: WebhookSettings,
    pub oidc: Option<OidcSettings>,
    pub engines: Engines,
    /// Below 16. It chooses the range of ids.
    pub region: u8,
    /// How long a link must have had no click before it moves to the object store.
    pub archive_after: Option<Duration>,
    /// Whether the process that this one replaces may still be waiting for receipts.
    pub has_predecessor: Box<dyn Fn() -> bool + Send + Sync>,
}

/// The servers that take the place of embedded parts. `None` keeps the embedded part.
#[derive(Clone, Default)]
pub struct Engines {
    pub store: Option<Address>,
    pub links: Option<Address>,
    pub cache: Option<Address>,
    pub worker: Option<WorkerSettings>,
    pub id_leases: Option<Address>,
    pub kafka: Option<Address>,
    pub clickhouse: Option<Address>,
    pub object_store: Option<Address>,
}

#[derive(Clone)]
pub enum ClickExportTarget {
    Folder(PathBuf),
    Objects(Address),
    Topic(Address),
}

/// A limit or a threshold of zero is turned off.
#[derive(Clone)]
pub struct AbuseSettings {
    pub blocklists: Vec<PathBuf>,
    pub safe_browsing_key: Option<String>,
    /// Without a final slash.
    pub safe_browsing_url: String,
    /// Refuse a destination while Safe Browsing cannot be asked about it.
    pub needs_safe_browsing: bool,
    /// How many requests a day may be spent on checking stored links again.
    pub safe_browsing_budget: u32,
    /// How old a listing may be while it keeps a link blocked.
    pub safe_browsing_max_age: Duration,
    pub rescreen_interval: Duration,
    /// How many clicks in two minutes a link needs before it can be flagged.
    pub flag_clicks: u64,
    /// This and the next two are allowances for one minute.
    pub creates_per_key: u32,
    pub creates_per_address: u32,
    pub failed_sign_ins: u32,
    /// Peers of the API whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// It is off by default, since imported codes skip the rules on words and look-alikes.
    pub members_may_import: bool,
    pub reserved_words: Vec<String>,
    pub forbidden_words: Vec<String>,
}

pub struct WebhookSettings {
    /// Ranges of private addresses that webhooks may call. All other private addresses are refused.
    pub allowed_ranges: Vec<IpNet>,
    /// Empty without a CDN.
    pub purge: Vec<PurgeZone>,
}
