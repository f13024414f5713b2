//! A running control plane: how it starts, what it serves, and how it stops.

use std::fs::DirBuilder;
use std::net::TcpListener;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use carom_engines::postgres::Standby;
use carom_engines::{Clock, EngineError};
use carom_formats::blocklist::Blocklist;
use carom_model::access::hash_token;
use carom_model::list::Filter;
use carom_service::abuse::BlocklistFiles;
use carom_service::auth::note_secret;
use carom_service::feed::FleetSettings;
use carom_service::jobs::Jobs;
use carom_service::metrics::Metrics;
use carom_service::monitor::Monitor;
use carom_service::screening::{SafeBrowsing, Screen};
use carom_web::{
    Capabilities, HandedOver, HttpServer, Monitored, Services, Tls, api_router, edge_router, serve_handed_over,
    serve_listener,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::engines::OpenEngines;
use crate::layout::control_directory;
use crate::settings::{AbuseSettings, Settings};
use crate::staging;
use crate::wiring::Wiring;

/// How often an edge's position is saved. Other control planes read it from a shared store, so there it must be recent.
const SAVE_EDGES_SHARED: Duration = Duration::from_millis(500);
const SAVE_EDGES_EMBEDDED: Duration = Duration::from_secs(30);

/// Each data directory makes up a token of its own. That is easy to miss until an edge turns to another control plane.
const OTHER_EDGE_TOKEN: &str =
    "the last control plane to start had another edge token: give all the same CAROM_EDGE_TOKEN and CAROM_ADMIN_KEY";

/// It names the file or the setting at fault.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StartError(#[from] EngineError);

pub struct Control {
    services: Services,
    monitor: Arc<Monitor>,
    standby: Option<Arc<Standby>>,
    stop: CancellationToken,
}

impl Control {
    pub async fn open(mut settings: Settings) -> Result<Self, StartError> {
        // The files are looked at first, so that one which changes while it is being read is read again.
        let blocklist_files = BlocklistFiles::look_at(&settings.abuse.blocklists);
        let screen = Arc::new(open_screen(&settings.abuse)?);
        let (directory, clock) = (control_directory(&settings.data_dir), Clock::system());
        // Only this user may enter, since targets can be secret.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&directory);
        made.map_err(|error| EngineError::at(directory.display(), error))?;

        let metrics: Arc<Metrics> = Arc::default();
        let engines =
            OpenEngines::open(&settings.engines, settings.retention.rows.keeps_any(), &directory, &metrics, &clock)
                .await?;
        staging::restrain(&*engines.store, &mut settings).await.map_err(|error| engines.in_store(error))?;
        let worker_lifetime = settings.engines.worker.as_ref().map(|worker| worker.lifetime);
        let fleet_settings = if settings.engines.store.is_some() {
            let token = hash_token(settings.edge_token.as_bytes());
            let warn = || {
                if settings.old_edge_token.is_none() {
                    tracing::warn!("{OTHER_EDGE_TOKEN}");
                }
            };
            let noted = note_secret(&*engines.store, "edge token", token, warn).await;
            noted.map_err(|error| engines.in_store(error))?;
            FleetSettings { save_every: SAVE_EDGES_SHARED, others_wait: Box::new(|| true), worker_lifetime }
        } else {
            let others_wait = mem::replace(&mut settings.has_predecessor, Box::new(|| false));
            FleetSettings { save_every: SAVE_EDGES_EMBEDDED, others_wait, worker_lifetime }
        };
        let jobs = Jobs { leases: engines.store.clone(), clock, stop: CancellationToken::new() };
        let mut wiring = Wiring { settings, engines, directory, screen, metrics, jobs };
        let capabilities = wiring.capabilities(fleet_settings).await?;
        wiring.start_jobs(&capabilities, blocklist_files).await?;
        let Wiring { engines, jobs, .. } = wiring;
        let monitor = Arc::new(monitor(&engines, &capabilities));
        Ok(Self { services: Services(Arc::new(capabilities)), monitor, standby: engines.standby, stop: jobs.stop })
    }

    /// The path of a link that signs in as the admin once, as long as nobody has made a link.
    pub async fn first_sign_in_path(&self) -> Option<String> {
        let Capabilities { reader, authenticator, .. } = &*self.services.0;
        let newest = reader.store.list(Filter { limit: 1, ..Filter::default() }).await.ok()?;
        if newest.is_empty() { authenticator.auth.admin_sign_in_path().await.ok() } else { None }
    }

    /// Serves the API, the feed and the metrics. The metrics include those of `others` in this process.
    pub fn serve_api(
        &self,
        listener: TcpListener,
        tls: Option<Tls>,
        others: &[Arc<dyn Monitored>],
    ) -> io::Result<HttpServer> {
        let monitored = [&[self.monitor.clone() as Arc<dyn Monitored>], others].concat();
        serve_listener(listener, tls, api_router(self.services.clone(), Some(monitored), self.standby.clone()))
    }

    /// Serves the API to the public, on connections that an edge in this process hands over.
    pub fn serve_admin_host(&self, connections: mpsc::Receiver<HandedOver>, tls: Tls) -> HttpServer {
        serve_handed_over(connections, tls, api_router(self.services.clone(), None, self.standby.clone()))
    }

    /// Serves only the feed, to an edge in this process. A crowded API then cannot keep that edge out.
    pub fn serve_feed(&self, listener: TcpListener) -> io::Result<HttpServer> {
        serve_listener(listener, None, edge_router(self.services.clone()))
    }

    /// Ends the work that runs by itself. Requests are still answered.
    pub fn stop_background_work(&self) {
        self.stop.cancel();
        self.services.0.sink.end_live_streams();
    }
}

fn open_screen(settings: &AbuseSettings) -> Result<Screen, EngineError> {
    let safe_browsing =
        |key: &String| SafeBrowsing::new(&settings.safe_browsing_url, key, settings.safe_browsing_max_age).into();
    Ok(Screen {
        blocklist: Arc::new(Blocklist::read(&settings.blocklists).map_err(EngineError::other)?).into(),
        safe_browsing: settings.safe_browsing_key.as_ref().map(safe_browsing),
        needs_safe_browsing: settings.needs_safe_browsing,
    })
}

fn monitor(engines: &OpenEngines, capabilities: &Capabilities) -> Monitor {
    let optional = [
        ("store_writes", engines.standby.as_ref().map(|standby| standby.health.clone())),
        ("links", engines.links_health.clone()),
        ("cache", engines.cache.as_ref().map(|cache| Arc::new(cache.health()))),
        ("etcd", engines.etcd_health.clone()),
        ("kafka", engines.topic.as_ref().map(|topic| Arc::new(topic.health()))),
        ("object_store", capabilities.feed.archive.health()),
    ];
    let mut in_use = Monitor::required_engines(engines.store.clone(), engines.stats.clone());
    in_use.extend(optional.into_iter().filter_map(|(label, health)| Some((label, health?))));
    Monitor {
        engines: in_use,
        allocator: capabilities.feed.allocator.clone(),
        fleet: capabilities.fleet.clone(),
        outbox: engines.store.clone(),
        metrics: capabilities.metrics.clone(),
    }
}
