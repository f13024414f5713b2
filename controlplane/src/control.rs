//! A running control plane: opens the stores, and ties the capabilities together.

use std::io;
use std::net::TcpListener;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;

use crate::abuse::{self, AbuseSettings, Limits, Rate, Screen, Words};
use crate::acme::{self, AcmeSettings};
use crate::analytics::{Retention, Sink, Stats, Topic};
use crate::archive::Archive;
use crate::background::{repeat, repeat_alone};
use crate::codes::{AllocationError, Allocator, EtcdLeases, Leases};
use crate::domains::Site;
use crate::engines::{Address, Engines, Monitor, Objects, Standby, answer_when_replicated};
use crate::feed::{self, Fleet, Publisher, PublisherSettings, Shelf, TicketKeys};
use crate::http::{self, HandedOver, HttpServer, Monitored, Problem, Tls};
use crate::keys::Keyring;
use crate::limits::{BATCH_BODY_BYTES, BATCHES, IMPORTS, QUEUE_TIMEOUT, REPORTS_PER_MINUTE};
use crate::links::Gatekeeper;
use crate::metrics::Metrics;
use crate::secrets::{TokenHash, hash_token};
use crate::sessions::{self, Oidc, OidcSettings};
use crate::store::{self, Store, StoreError};
use crate::webhooks::{self, Guard, WebhookSettings};

pub struct Settings {
    pub data_dir: PathBuf,
    pub base_url: url::Url,
    pub admin_key: String,
    pub edge_token: String,
    /// Lower-case schemes that targets may have, beside `http` and `https`.
    pub extra_schemes: Vec<String>,
    pub snapshot_budget_bytes: u64,
    pub snapshot_min_changes: u64,
    pub snapshot_interval: Duration,
    pub retention: Retention,
    pub acme: Option<AcmeSettings>,
    /// It cannot become a domain.
    pub admin_host: Option<String>,
    pub abuse: AbuseSettings,
    pub webhooks: WebhookSettings,
    pub oidc: Option<OidcSettings>,
    pub engines: Engines,
    /// Below 16. It chooses the range of ids.
    pub region: u8,
    /// Needs an object store.
    pub archive_after: Option<Duration>,
    /// Whether the process that this one replaces may still be waiting for receipts.
    pub has_predecessor: Box<dyn Fn() -> bool + Send + Sync>,
}

/// It names the file or the setting at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

/// What every route has.
pub(crate) type App = Arc<Parts>;

pub(crate) struct Parts {
    pub store: Arc<dyn Store>,
    pub stats: Arc<dyn Stats>,
    pub sink: Sink,
    /// Clicks from edges go here first.
    pub topic: Option<Arc<Topic>>,
    pub archive: Arc<Archive>,
    pub region: u8,
    pub origin: u64,
    pub site: Arc<Site>,
    pub allocator: Arc<Allocator>,
    pub keyring: Keyring,
    pub oidc: Option<Oidc>,
    pub admin_host: Option<String>,
    pub screen: Screen,
    pub limits: Limits,
    pub gatekeeper: Gatekeeper,
    pub reports_by_client: Rate<u64>,
    pub webhook_guard: Guard,
    /// For the visitors in a CDN's log.
    pub visitor_key: carom_wire::VisitorKey,
    pub edge_token: TokenHash,
    pub fleet: Arc<Fleet>,
    pub ticket_keys: TicketKeys,
    pub publisher: Arc<Publisher>,
    pub directory: PathBuf,
    pub members_may_import: bool,
    pub imports: Arc<Semaphore>,
    batches: Semaphore,
    pub replies: http::Replies,
    /// Held while an owner is erased.
    pub erasing: Mutex<()>,
    pub metrics: Arc<Metrics>,
    pub monitor: Monitor,
    /// Only with PostgreSQL.
    standby: Option<Arc<Standby>>,
    /// Ends the work that runs by itself.
    pub stop: CancellationToken,
}

impl Parts {
    /// Large bodies take turns, which bounds their memory.
    /// A batch takes ten times its size in memory, so a large one takes several places. One of unknown size takes all.
    pub async fn place_for_a_batch(&self, body_bytes: Option<u64>) -> Result<SemaphorePermit<'_>, Problem> {
        let places =
            body_bytes.unwrap_or(u64::MAX).div_ceil((BATCH_BODY_BYTES / BATCHES) as u64).clamp(1, BATCHES as u64);
        let place = tokio::time::timeout(QUEUE_TIMEOUT, self.batches.acquire_many(places as u32))
            .await
            .ok()
            .and_then(Result::ok);
        place.ok_or_else(|| Problem::unavailable("too many batches are under way"))
    }
}

/// Where the control plane keeps its files. Only its own user may enter: targets can be secret.
pub(crate) fn directory(data_dir: &Path) -> PathBuf {
    data_dir.join("control")
}

pub struct Control(App);

impl Control {
    pub async fn open(settings: Settings) -> Result<Self, StartError> {
        let directory = directory(&settings.data_dir);
        let failed = |name: &str, cause: &dyn std::fmt::Display| {
            StartError(format!("{}: {cause}", directory.join(name).display()))
        };
        let screen = Screen::new(&settings.abuse).map_err(StartError)?;
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)
            .map_err(|error| failed("", &error))?;
        let engines = &settings.engines;
        let store = engines.open_store(&directory).await.map_err(StartError)?;
        let in_store = |error| match &engines.store {
            Some(address) => StartError(format!("--store {address}: {error}")),
            None => failed(store::SCHEMA.file_name, &error),
        };
        let installation = store.installation().await.map_err(in_store)?;
        let stats = engines.open_stats(&directory).await.map_err(StartError)?;
        let metrics = Arc::new(Metrics::default());
        let topic = open("--kafka", &engines.kafka, |address| Topic::new(address, store.clone()))?.map(Arc::new);
        let etcd = open("--id-leases", &engines.id_leases, |address| {
            EtcdLeases::new(address, installation.origin, store.clone())
        })?;
        let etcd_health = etcd.as_ref().map(|etcd| etcd.health.clone());
        let leases = etcd.map_or(store.clone() as Arc<dyn Leases>, |etcd| Arc::new(etcd));
        let shelf = open("--object-store", &engines.object_store, Shelf::new)?;
        let archive = Arc::new(Archive::new(
            open("--object-store", &engines.object_store, Objects::new)?,
            store.clone(),
            metrics.clone(),
        ));
        let standby = match &engines.store {
            Some(address) => Standby::open(address).await.map_err(in_store)?.map(Arc::new),
            None => None,
        };
        let optional_engines = [
            ("store_writes", standby.as_ref().map(|standby| standby.health.clone())),
            ("etcd", etcd_health),
            ("kafka", topic.as_ref().map(|topic| Arc::new(topic.health()))),
            ("object_store", archive.health()),
        ];
        if store.is_shared() {
            compare_tokens(&*store, &settings.edge_token).await.map_err(in_store)?;
        }

        let publishing = PublisherSettings {
            directory: directory.join("snapshots"),
            budget_bytes: settings.snapshot_budget_bytes,
            min_changes: settings.snapshot_min_changes,
            interval: settings.snapshot_interval,
        };
        let publisher = Arc::new(Publisher::new(
            publishing,
            store.clone(),
            stats.clone(),
            archive.clone(),
            shelf,
            installation.origin,
            metrics.clone(),
        ));
        tokio::spawn(publisher.clone().run());
        let words = Words::new(&settings.abuse.reserved_words, &settings.abuse.forbidden_words);
        let site = Arc::new(Site::new(settings.base_url, settings.extra_schemes, words));
        site.refresh(&*store).await.map_err(in_store)?;
        let app = Arc::new(Parts {
            admin_host: settings.admin_host,
            screen,
            limits: Limits::new(&settings.abuse),
            gatekeeper: Gatekeeper::default(),
            reports_by_client: Rate::per_minute(REPORTS_PER_MINUTE),
            webhook_guard: Guard::new(&settings.webhooks.allowed_ranges),
            visitor_key: carom_wire::VisitorKey::new(&settings.edge_token),
            sink: Sink::start(store.clone(), stats.clone(), site.clone(), metrics.clone())
                .map_err(|error| failed("", &error))?,
            erasing: Mutex::default(),
            stop: CancellationToken::new(),
            origin: installation.origin,
            site,
            allocator: Arc::new(Allocator::new(leases, &installation.code_key, settings.region, metrics.clone())),
            keyring: Keyring::new(&settings.admin_key),
            oidc: settings.oidc.map(Oidc::new),
            edge_token: hash_token(settings.edge_token.as_bytes()),
            ticket_keys: TicketKeys::default(),
            fleet: Arc::new(Fleet::new(store.clone(), settings.has_predecessor, metrics.clone())),
            batches: Semaphore::new(BATCHES),
            replies: http::Replies::new(&directory),
            directory: directory.clone(),
            members_may_import: settings.abuse.members_may_import,
            imports: Arc::new(Semaphore::new(IMPORTS)),
            region: settings.region,
            monitor: Monitor::new(store.clone(), stats.clone(), optional_engines),
            standby,
            archive,
            topic,
            store,
            stats,
            publisher,
            metrics,
        });
        // Another process may change them.
        repeat(&app, "reading the domains", Duration::from_secs(1), async |app| {
            app.site.refresh(&*app.store).await.map(|()| false)
        });
        repeat(&app, "rotating ticket keys", TicketKeys::PERIOD, async |app| {
            app.ticket_keys.refresh(&*app.store, jiff::Timestamp::now()).await.map(|()| false)
        });
        webhooks::start(&app, settings.webhooks.purge).await.map_err(in_store)?;
        repeat_alone(&app, "indexing words", Duration::from_secs(1), async |app| {
            Ok(!app.publisher.is_held_back() && app.store.index_words().await?)
        });
        app.topic.clone().into_iter().for_each(|topic| topic.consume(&app));
        settings.archive_after.into_iter().for_each(|after| crate::archive::start(&app, after));
        if engines.id_leases.is_some() {
            repeat(&app, "leasing ids", Duration::from_secs(1), async |app| {
                app.allocator.keep_a_block().await.map(|()| false).map_err(|error| match error {
                    AllocationError::Store(error) => error,
                    other => StoreError::Engine(other.to_string()),
                })
            });
        }
        abuse::start(&app, &settings.abuse);
        crate::privacy::start(&app, settings.retention);
        settings.acme.into_iter().for_each(|acme| acme::start(&app, acme));
        Ok(Self(app))
    }

    /// The path of a link that signs in as the admin once, as long as nobody has made a link.
    pub async fn first_sign_in_path(&self) -> Option<String> {
        let newest = self.0.store.list(store::Filter { limit: 1, ..store::Filter::default() }).await.ok()?;
        if newest.is_empty() { sessions::sign_in_path(&self.0, self.0.keyring.admin_key).await.ok() } else { None }
    }

    /// Serves the API, the feed and the metrics, with those of `others` in this process.
    pub fn serve_api(
        &self,
        listener: TcpListener,
        tls: Option<Tls>,
        others: &[Arc<dyn Monitored>],
    ) -> io::Result<HttpServer> {
        let monitored = [&[self.0.clone() as Arc<dyn Monitored>], others].concat();
        HttpServer::start(listener, tls, self.api_router(Some(monitored)))
    }

    /// Serves the API to the public, on connections that an edge in this process hands over.
    pub fn serve_admin_host(&self, connections: mpsc::Receiver<HandedOver>, tls: Tls) -> HttpServer {
        HttpServer::take_over(connections, tls, self.api_router(None))
    }

    /// Serves the feed alone, for an edge in this process, which a crowded API then cannot keep out.
    pub fn serve_feed(&self, listener: TcpListener) -> io::Result<HttpServer> {
        HttpServer::start(listener, None, feed::edge_router(self.0.clone()))
    }

    /// Ends the work that runs by itself. Requests are still answered.
    pub fn stop_background_work(&self) {
        self.0.stop.cancel();
        self.0.sink.live.close();
        self.0.publisher.stop();
    }

    fn api_router(&self, monitored: Option<Vec<Arc<dyn Monitored>>>) -> axum::Router {
        answer_when_replicated(http::api_router(self.0.clone(), monitored), self.0.standby.clone())
    }
}

fn open<T>(
    flag: &str,
    address: &Option<Address>,
    open: impl FnOnce(&Address) -> Result<T, String>,
) -> Result<Option<T>, StartError> {
    address
        .as_ref()
        .map(|address| open(address).map_err(|cause| StartError(format!("{flag} {address}: {cause}"))))
        .transpose()
}

/// Each data directory makes up a token of its own, which is easy to miss until an edge fails over.
async fn compare_tokens(store: &dyn Store, token: &str) -> store::Result<()> {
    const NOTE: &str = "edge token";
    // Too short to test a guess against.
    let ours = format!("{:02x?}", &hash_token(token.as_bytes())[..2]);
    match store.note(NOTE).await? {
        // Nothing is written, so a control plane can start while the store takes no writes.
        Some(theirs) if theirs == ours => return Ok(()),
        Some(_) => tracing::warn!(
            "the last control plane to start had another edge token: give all the same CAROM_EDGE_TOKEN and CAROM_ADMIN_KEY"
        ),
        None => {}
    }
    store.save_note(NOTE, &ours).await
}
