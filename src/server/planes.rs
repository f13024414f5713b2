//! Turns settings into a running control plane, a running edge, or both.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use carom_controlplane::{Control, HttpServer, Monitored, Secret};
use carom_dataplane::{Drain, Edge, Listeners, Predecessor};
use tokio::task::spawn_blocking;
use url::Url;

use super::banner::Addresses;
use super::edge::{MonitoredEdge, Origin, edge_settings, origin_of, start_edge, threads};
use super::resources::{Resources, Role};
use super::{Wanted, https};
use crate::data_dir::{DataDir, Plane};
use crate::plural::count;
use crate::settings::values::{self, without_final_slash};
use crate::settings::{ControlOptions, EdgeOptions, Http3, ServerOptions};

const DEFAULT_LISTEN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8080));

/// The edge of `carom serve` has the same name on every machine, so a restored server does not wait for its old self.
const OWN_EDGE: &str = "local";

pub struct Planes {
    pub addresses: Addresses,
    pub edge: Option<Arc<Edge>>,
    control: Option<Control>,
    /// The servers on listeners that a new process inherits in an upgrade.
    servers: Vec<HttpServer>,
    /// Serves the connections for `--admin-host` that the edge passes on, until the edge has drained.
    admin_host: Option<HttpServer>,
    /// Kept running for as long as the edge needs it.
    _own_feed: Option<HttpServer>,
}

impl Planes {
    pub async fn start(
        data_dir: &DataDir,
        resources: &mut Resources,
        mut wanted: Wanted,
        options: &ServerOptions,
        predecessor: Arc<Predecessor>,
    ) -> Result<Self> {
        let mut planes = Self {
            addresses: Addresses::default(),
            edge: None,
            control: None,
            servers: Vec::new(),
            admin_host: None,
            _own_feed: None,
        };
        https::settle(&mut wanted)?;
        let Wanted { control, edge, source, admin_host } = wanted;
        let mut origin =
            source.zip(edge.as_ref()).map(|(source, edge)| origin_of(&source, edge, options, data_dir)).transpose()?;
        if control.is_some() {
            resources.lock(data_dir, Plane::Control)?;
        }
        let (mut visitors, mut operations) = (Listeners::default(), Vec::new());
        if let Some(edge) = &edge {
            if !matches!(origin, Some(Origin::File(_))) {
                resources.lock(data_dir, Plane::Edge)?;
            }
            visitors = planes.listen_for_visitors(resources, edge)?;
            if let Some(address) = edge.ops_listen {
                operations = resources.listen(Role::Operations, "--ops-listen", address, 1)?;
                planes.addresses.operations = Some(operations[0].local_addr()?);
            }
        }

        let mut api = None;
        if let Some(control) = control {
            let tls = https::of_the_api(&control)?;
            let listener = resources.listen(Role::Api, "--api-listen", control.api_listen, 1)?.remove(0);
            let scheme = if tls.is_some() { "https" } else { "http" };
            planes.addresses.api = Some(format!(
                "{scheme}://{}{}",
                reachable(listener.local_addr()?),
                control.dashboard_path.as_deref().unwrap_or_default()
            ));
            let token =
                planes.open_control(data_dir, control, admin_host.clone(), options, predecessor.clone()).await?;
            if let Some(control) = planes.control.as_ref().filter(|_| edge.is_some()) {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                    .context("cannot listen on 127.0.0.1 for the edge's feed")?;
                origin = Some(Origin::Feed {
                    urls: vec![format!("http://{}", listener.local_addr()?)],
                    token,
                    region: options.region,
                    roots: None,
                    default_name: Some(OWN_EDGE.into()),
                    is_ephemeral: false,
                });
                planes._own_feed = Some(control.serve_feed(listener)?);
            }
            api = Some((listener, tls));
        }

        let mut monitored: Vec<Arc<dyn Monitored>> = Vec::new();
        if let Some((edge, origin)) = edge.zip(origin) {
            let port = planes.addresses.secure.map(|address| address.port());
            let (admin, handed_over) = admin_host.zip(port).map(|(host, port)| https::admin_host(host, port)).unzip();
            planes.addresses.admin = admin.as_ref().map(|admin| admin.url.clone());
            let tls = https::edge_settings(&edge, port.filter(|_| visitors.quic.is_some()), admin);
            let is_successor = predecessor.is_serving();
            let settings = edge_settings(edge, origin, tls, data_dir, options.log_format, predecessor)?;
            let threads = settings.threads;
            let (edge, io) = spawn_blocking(move || start_edge(settings, visitors, is_successor)).await??;
            tracing::info!("{} on {io}", count(threads as u64, "serving thread"));
            planes.addresses.edge_name = edge.name().map(str::to_owned);
            if let Some((control, connections)) = planes.control.as_ref().zip(handed_over) {
                planes.admin_host =
                    Some(control.serve_admin_host(connections, edge.certificates().server_config(&["http/1.1"])?));
            }
            monitored.push(Arc::new(MonitoredEdge(edge.clone())));
            planes.edge = Some(edge);
        }
        for listener in operations {
            planes.servers.push(HttpServer::operations(listener, monitored.clone())?);
        }
        if let Some((control, (listener, tls))) = planes.control.as_ref().zip(api) {
            planes.servers.push(control.serve_api(listener, tls, &monitored)?);
            planes.addresses.sign_in_path = control.first_sign_in_path().await;
            // Only a convenience, so a full disk does not stop the start.
            let _ = std::fs::write(data_dir.api_url_file()?, planes.addresses.api.as_deref().unwrap_or_default());
        }
        Ok(planes)
    }

    fn listen_for_visitors(&mut self, resources: &mut Resources, edge: &EdgeOptions) -> Result<Listeners> {
        let plain =
            resources.listen(Role::Visitors, "--listen", edge.listen.unwrap_or(DEFAULT_LISTEN), threads(edge))?;
        self.addresses.visitors = Some(plain[0].local_addr()?);
        let Some(address) = edge.tls.tls_listen else { return Ok(Listeners { plain, ..Listeners::default() }) };
        let secure = resources.listen(Role::SecureVisitors, "--tls-listen", address, threads(edge))?;
        let (address, speaks_http3) =
            (secure[0].local_addr()?, https::speaks_http3(edge.tls.http3, cfg!(feature = "http3"))?);
        if !speaks_http3 && edge.tls.http3 == Http3::Auto {
            tracing::info!("HTTP/3 is off, as this Carom was built without `--features http3`");
        }
        self.addresses.secure = Some(address);
        let quic = speaks_http3.then(|| resources.listen_for_quic(address, threads(edge))).transpose()?;
        Ok(Listeners { plain, secure, quic })
    }

    /// Starts the control plane, and returns the edge token.
    async fn open_control(
        &mut self,
        data_dir: &DataDir,
        control: ControlOptions,
        admin_host: Option<String>,
        options: &ServerOptions,
        predecessor: Arc<Predecessor>,
    ) -> Result<String> {
        let (directory, acme) = (data_dir.path()?, https::acme_settings(&control, admin_host.clone())?);
        let secret = |secret: Secret, setting: &str, given: &Option<String>| match given {
            Some(text) => Ok(values::secret(setting, text)?),
            None => secret.establish(directory).with_context(|| secret.path(directory).display().to_string()),
        };
        let visitors = self.addresses.visitors.map_or(DEFAULT_LISTEN, reachable);
        let engines = control.engines.engines()?;
        let retention = control.retention.retention(&engines);
        let settings = carom_controlplane::Settings {
            data_dir: directory.to_owned(),
            base_url: control.base_url.map_or_else(|| Url::parse(&format!("http://{visitors}")), Ok)?,
            admin_key: secret(Secret::AdminKey, "--admin-key", &control.admin_key)?,
            edge_token: secret(Secret::EdgeToken, "--edge-token", &options.edge_token)?,
            old_admin_key: control.old_admin_key.map(|key| values::secret("--old-admin-key", &key)).transpose()?,
            old_edge_token: control
                .old_edge_token
                .map(|token| values::secret("--old-edge-token", &token))
                .transpose()?,
            dashboard_path: control.dashboard_path.unwrap_or_default(),
            try_request: carom_dataplane::try_request,
            extra_schemes: control.schemes.allow_scheme,
            snapshot_budget_bytes: control.snapshot_budget,
            snapshot_min_changes: control.snapshot_after,
            snapshot_interval: control.snapshot_interval,
            retention,
            click_exports: control.engines.click_exports(&engines, retention)?,
            click_export_format: control.engines.click_export_format(),
            acme,
            admin_host,
            abuse: control.abuse.settings()?,
            webhooks: control.webhooks.settings()?,
            oidc: control.oidc.settings()?,
            engines,
            region: options.region,
            archive_after: control.engines.archive_after,
            has_predecessor: Box::new(move || predecessor.is_serving()),
        };
        self.addresses.base_url = Some(without_final_slash(&settings.base_url));
        self.addresses.has_key_file = control.admin_key.is_none();
        let token = settings.edge_token.clone();
        self.control = Some(Control::open(settings).await?);
        Ok(token)
    }

    pub async fn stop(self, drain: Drain) {
        self.control.iter().for_each(Control::stop_background_work);
        let edge = async {
            if let Some(edge) = self.edge.clone() {
                let _ = spawn_blocking(move || edge.drain(drain)).await;
            }
            if let Some(server) = &self.admin_host {
                server.stop_accepting();
                server.finish(drain.timeout).await;
            }
        };
        let servers = async {
            for server in &self.servers {
                server.stop_accepting();
            }
            for server in &self.servers {
                server.finish(drain.timeout).await;
            }
        };
        if drain.listeners_live_on {
            tokio::join!(edge, servers);
        } else {
            // /readyz goes on answering, with 503, while the edge drains.
            edge.await;
            servers.await;
        }
    }
}

/// Returns an address at which this machine reaches a listener.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
