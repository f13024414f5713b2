//! Turns settings into a running edge.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use carom_controlplane::{Form, Monitored, Secret};
use carom_dataplane::{
    AccessLogSettings, ClickLogSettings, ControlSettings, Edge, Listeners, Predecessor, Source, TlsSettings,
};

use crate::data_dir::DataDir;
use crate::roots;
use crate::settings::values::{self, is_loopback, without_final_slash};
use crate::settings::{EdgeOptions, Io, LogFormat, ServerOptions, SourceOptions, UsageError, engines};

/// A starting edge waits this long to catch up, so that it does not serve what was revoked while it was down. After
/// that it serves the links that it has. One that has none yet waits longer, as it could only answer 503.
const CATCH_UP: Duration = Duration::from_millis(250);
const FIRST_CATCH_UP: Duration = Duration::from_secs(2);

/// Where an edge's links come from.
pub enum Origin {
    Feed {
        urls: Vec<String>,
        token: String,
        region: u8,
        roots: Option<Vec<ureq::tls::Certificate<'static>>>,
        default_name: Option<String>,
        is_ephemeral: bool,
    },
    File(Source),
}

pub fn origin_of(
    source: &SourceOptions,
    edge: &EdgeOptions,
    options: &ServerOptions,
    data_dir: &DataDir,
) -> Result<Origin> {
    let usage = |message: &str| Err(UsageError(message.into()).into());
    match (&source.snapshot, source.control.is_empty()) {
        (None, true) => usage("an edge needs --control URL or --snapshot FILE"),
        (Some(_), false) => usage("--control and --snapshot cannot be used together"),
        (Some(_), true) if edge.max_stale.0.is_some() => usage("--max-stale needs --control: a file is never fresh"),
        (Some(path), true) => {
            let token = options.edge_token.as_ref().map(|token| values::secret("--edge-token", token)).transpose()?;
            let click_log = source.click_log.clone().map(|path| ClickLogSettings { path, token });
            let url = path.to_str().filter(|text| text.starts_with("s3://")).map(String::from);
            let mirrored = engines::address("--snapshot", &Form::OBJECTS, &url)?
                .map(|address| super::mirror::start(&address, data_dir));
            Ok(Origin::File(Source::File {
                path: mirrored.transpose()?.unwrap_or_else(|| path.clone()),
                allow_rollback: source.allow_rollback,
                click_log,
            }))
        }
        (None, false) if source.click_log.is_some() => {
            usage("--click-log needs --snapshot: with --control, clicks are sent")
        }
        (None, false) => {
            let kept_in = |data_dir: &DataDir| Secret::EdgeToken.read(data_dir.path().ok()?).ok();
            let of_local_control = || source.control.iter().all(is_loopback).then(|| kept_in(&DataDir::new(None)))?;
            let Some(token) = options.edge_token.clone().or_else(|| kept_in(data_dir)).or_else(of_local_control) else {
                return usage(
                    "an edge needs the edge token: set CAROM_EDGE_TOKEN to the content of edge.token in the control \
                     plane's data directory, or copy that file into this edge's",
                );
            };
            let urls = source.control.iter().map(without_final_slash).collect();
            Ok(Origin::Feed {
                urls,
                region: options.region,
                token: values::secret("--edge-token", &token)?,
                roots: roots::read("--control-ca", source.control_ca.as_deref())?,
                default_name: None,
                is_ephemeral: source.ephemeral,
            })
        }
    }
}

pub fn edge_settings(
    edge: EdgeOptions,
    origin: Origin,
    tls: TlsSettings,
    data_dir: &DataDir,
    log_format: LogFormat,
    predecessor: Arc<Predecessor>,
) -> Result<carom_dataplane::Settings> {
    if edge.country_header.is_some() && edge.trusted_proxies.is_empty() {
        return Err(UsageError("--country-header needs --trusted-proxies: any visitor can send a header".into()).into());
    }
    Ok(carom_dataplane::Settings {
        threads: threads(&edge),
        tls,
        source: match origin {
            Origin::File(source) => source,
            Origin::Feed { urls, token, region, roots, default_name, is_ephemeral } => {
                Source::Control(ControlSettings {
                    region,
                    urls,
                    token,
                    roots,
                    directory: data_dir.path()?.join("edge"),
                    name: edge.name,
                    default_name,
                    max_stale: edge.max_stale.0,
                    miss_cache_bytes: edge.miss_cache_size,
                    spool_bytes: edge.spool_size,
                    predecessor,
                    is_ephemeral,
                })
            }
        },
        io: match edge.io {
            Io::Auto => carom_dataplane::Io::Auto,
            Io::Uring => carom_dataplane::Io::Uring,
            Io::Epoll => carom_dataplane::Io::Epoll,
        },
        max_connections: edge.max_connections as usize,
        idle_timeout: edge.idle_timeout,
        request_timeout: edge.request_timeout,
        trusted_proxies: edge.trusted_proxies,
        country_header: edge.country_header,
        geoip: edge.geoip,
        bot_ranges: edge.bot_ranges,
        bot_ranges_file: edge.bot_ranges_file,
        bot_networks: edge.bot_networks,
        bot_asns: edge.bot_asns,
        miss_rate_limit: edge.miss_rate_limit,
        shared_cache: edge.shared_cache,
        access_log: edge.access_log.map(|path| AccessLogSettings {
            path: Some(path).filter(|path| path.as_os_str() != "-"),
            one_in: edge.access_log_sample,
            has_addresses: edge.access_log_addresses,
            is_json: log_format == LogFormat::Json,
        }),
    })
}

pub fn start_edge(
    settings: carom_dataplane::Settings,
    listeners: Listeners,
    is_successor: bool,
) -> Result<(Arc<Edge>, String)> {
    let edge = Edge::new(settings)?;
    edge.catch_up(if edge.has_links() { CATCH_UP } else { FIRST_CATCH_UP });
    // In an upgrade the old process is still serving, so this one takes no visitor until it is ready. If that never
    // happens, the old process kills it.
    if is_successor {
        edge.wait_until_ready();
    }
    let io = edge.serve(listeners)?;
    Ok((Arc::new(edge), io))
}

pub fn threads(edge: &EdgeOptions) -> usize {
    edge.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from)
}

pub struct MonitoredEdge(pub Arc<Edge>);

#[async_trait::async_trait]
impl Monitored for MonitoredEdge {
    async fn metrics(&self) -> String {
        self.0.metrics()
    }

    async fn readiness(&self) -> Result<(), String> {
        Ok(self.0.readiness()?)
    }
}
