//! A running edge: starts its threads, reports on them, and stops them in the order that loses nothing.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use carom_wire::EdgeReport;
use parking_lot::Mutex;

use crate::access_log::{AccessLog, AccessRecorder};
use crate::clicks::{self, BatchOutput, Batcher, ClickLog, RingWriter, Sender, Shipper, SpoolWriter};
use crate::client::{BotAddresses, Countries, Networks, Ranges};
use crate::clock::{Clock, Uptime};
use crate::cores::{self, CoreSetup, Listener, Listeners, TlsSetup};
use crate::error::Error;
use crate::feed::{self, FileWatch, FleetTicketKeys, Follower, Identity, Replica, Resolver};
use crate::handover::Position;
use crate::limits::{CONTROL_TIMEOUT, FEED_WAIT, RESERVED_DESCRIPTORS, TICK};
use crate::links::Links;
use crate::metrics::Metrics;
use crate::notifier::Notifier;
use crate::policy::Policy;
use crate::reload::Reloader;
use crate::responder::{ControlQueues, Responder};
use crate::settings::{ClickLogSettings, ControlSettings, Drain, Settings, Source};
use crate::tls::{Certificates, Configs};
use crate::uplink::Uplink;
use crate::visit_checks::{CheckKind, VisitCheckSender};
use crate::worker::{Signal, Worker};

pub struct Edge {
    settings: Settings,
    started: Uptime,
    links: Arc<Links>,
    metrics: Arc<Metrics>,
    policy: Arc<Policy>,
    notifiers: Vec<Arc<Notifier>>,
    drain: Arc<OnceLock<Drain>>,
    feed: Option<Feed>,
    shipper: OnceLock<Worker>,
    access_log: Option<Worker>,
    /// It still serves, but is no longer ready.
    is_about_to_stop: AtomicBool,
    /// Stops the threads that need not be waited for.
    stop: Arc<Signal>,
    unstarted: Mutex<Vec<UnstartedCore>>,
    cores: Mutex<Vec<JoinHandle<()>>>,
}

/// What is set aside for a core until it starts.
struct UnstartedCore {
    notifications: UnixStream,
    clicks: Option<RingWriter>,
    access_log: Option<AccessRecorder>,
}

/// The parts that only an edge with a control plane has. The fields that it shares with the [`Follower`] are described
/// there.
struct Feed {
    /// Only its name, instance and boot.
    report: EdgeReport,
    uplink: Arc<Uplink>,
    delivered_all: Arc<Signal>,
    replica: Arc<Mutex<Replica>>,
    queues: ControlQueues,
    released: Arc<AtomicBool>,
    files: Arc<Mutex<bool>>,
    attempt_ended: Arc<Signal>,
    spooled: Arc<Signal>,
    sender: Worker,
}

impl Edge {
    /// Loads the links and starts to follow them. No visitor is served before [`serve`](Self::serve).
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let pairs: io::Result<Vec<_>> = (0..settings.threads).map(|_| Notifier::new()).collect();
        let (notifiers, unstarted) = pairs
            .map_err(Error::System)?
            .into_iter()
            .map(|(notifier, notifications)| {
                (Arc::new(notifier), UnstartedCore { notifications, clicks: None, access_log: None })
            })
            .unzip();
        let mut edge = Self {
            started: Uptime::read(),
            links: Arc::default(),
            metrics: Arc::new(Metrics::new(settings.threads)),
            policy: Arc::new(Policy::new(&settings)),
            notifiers,
            drain: Arc::default(),
            feed: None,
            shipper: OnceLock::new(),
            access_log: None,
            is_about_to_stop: AtomicBool::new(false),
            stop: Arc::default(),
            unstarted: Mutex::new(unstarted),
            cores: Mutex::default(),
            settings,
        };
        edge.links.certificates.follow_files(&edge.settings.tls.files)?;
        if let Some(settings) = &edge.settings.access_log {
            let path = settings.path.clone().unwrap_or_default();
            let mut log = AccessLog::new(settings).map_err(Error::file(&path))?;
            edge.unstarted.get_mut().iter_mut().for_each(|core| core.access_log = Some(log.add_core()));
            edge.access_log = Some(Worker::spawn("access-log", Arc::default(), |stop| log.run(stop))?);
        }
        if let Some(path) = &edge.settings.geoip {
            let watch = Reloader::new(path, edge.links.geography.clone(), Countries::load)?;
            Worker::spawn("geoip", edge.stop.clone(), |stop| watch.run(stop))?;
        }
        match &edge.settings.source {
            Source::Control(control) => edge.feed = Some(edge.follow(control)?),
            Source::File { path, allow_rollback, click_log } => {
                if let Some(ClickLogSettings { path, token }) = click_log {
                    let log = ClickLog::new(path).map_err(Error::file(path))?;
                    let secret = token.clone().unwrap_or(format!("{} {}", random_u64()?, random_u64()?));
                    edge.ship_clicks("", random_u64()?, &secret, BatchOutput::Log(log))?;
                }
                let watch = FileWatch::new(path, *allow_rollback, edge.links.clone(), edge.metrics.clone())?;
                Worker::spawn("watch", edge.stop.clone(), |stop| watch.run(stop))?;
            }
        }
        let (links, metrics, notifiers) = (edge.links.clone(), edge.metrics.clone(), edge.notifiers.clone());
        links.ticket_keys.rotate(Clock::synchronised().now().unix_seconds());
        Worker::spawn("ticker", edge.stop.clone(), move |stop| {
            while !stop.wait(TICK) {
                metrics.collect_latencies(Uptime::read());
                links.free_retired();
                links.ticket_keys.rotate(Clock::synchronised().now().unix_seconds());
                notifiers.iter().for_each(|notifier| notifier.notify());
            }
        })?;
        Ok(edge)
    }

    fn follow(&self, control: &ControlSettings) -> Result<Feed, Error> {
        let (directory, metrics) = (&control.directory, &self.metrics);
        std::fs::create_dir_all(directory).map_err(Error::file(directory))?;
        let path = directory.join("identity.json");
        let identity = Identity::establish(&path, control.name.as_deref(), control.default_name.as_deref())
            .map_err(Error::file(&path))?;
        let uplink = Arc::new(Uplink::new(control));
        let boot = random_u64()?;
        let spool_directory = directory.join("spool");
        let spool = SpoolWriter::new(&spool_directory, boot, control.spool_bytes, metrics.clone());
        let spool = spool.map_err(Error::file(&spool_directory))?;
        let mut replica = Replica::new(self.links.clone(), control.miss_cache_bytes);
        let unverified = feed::restore(directory, &mut replica)?;

        let mut feed = Feed {
            report: EdgeReport {
                name: identity.name.clone(),
                instance: identity.instance,
                boot,
                ..EdgeReport::default()
            },
            uplink: uplink.clone(),
            delivered_all: Arc::default(),
            replica: Arc::new(Mutex::new(replica)),
            queues: ControlQueues::new(metrics),
            released: Arc::default(),
            files: Arc::default(),
            attempt_ended: Arc::default(),
            spooled: Arc::default(),

            sender: Worker::default(),
        };
        let follower = Follower {
            identity,
            boot,
            lacks_countries: self.settings.geoip.is_none() && self.settings.country_header.is_none(),
            directory: directory.clone(),
            replica: feed.replica.clone(),
            uplink: uplink.clone(),
            ticket_keys: FleetTicketKeys::load(directory, self.links.clone(), Clock::synchronised().now()),
            metrics: metrics.clone(),
            predecessor: control.predecessor.clone(),
            released: feed.released.clone(),
            files: feed.files.clone(),
            wait: control.max_stale.map_or(FEED_WAIT, |limit| FEED_WAIT.min(limit / 4)),
            attempt_ended: feed.attempt_ended.clone(),
        };
        Worker::spawn("feed", self.stop.clone(), |stop| follower.run(unverified, stop))?;
        for (name, misses, skips_archive) in
            [("misses", &feed.queues.misses, true), ("archived", &feed.queues.archived, false)]
        {
            let resolver = Resolver {
                misses: misses.clone(),
                skips_archive,
                replica: feed.replica.clone(),
                uplink: uplink.clone(),
                metrics: metrics.clone(),
                notifiers: self.notifiers.clone(),
            };
            Worker::spawn(name, self.stop.clone(), |stop| resolver.run(stop))?;
        }
        for (name, kind) in [("visits", CheckKind::Visit), ("passwords", CheckKind::Form)] {
            let (queues, key) = (feed.queues.visit_checks.clone(), carom_wire::VisitorKey::new(&control.token));
            let (links, notifiers, seed) = (self.links.clone(), self.notifiers.clone(), random_u64()?);
            let sender = VisitCheckSender { queues, kind, uplink: uplink.clone(), key, links, notifiers };
            Worker::spawn(name, self.stop.clone(), move |stop| sender.run(seed, stop))?;
        }

        let tally = spool.tally();
        self.ship_clicks(&feed.report.name, boot, &control.token, BatchOutput::Spool(spool, feed.spooled.clone()))?;
        let sender = Sender {
            directory: spool_directory,
            boot,
            tally,
            uplink,
            predecessor: control.predecessor.clone(),
            released: feed.released.clone(),
            metrics: metrics.clone(),
            spooled: feed.spooled.clone(),
            delivered_all: feed.delivered_all.clone(),
            is_persistent: control.is_ephemeral,
        };
        feed.sender = Worker::spawn("sender", Arc::default(), |stop| sender.run(stop))?;
        Ok(feed)
    }

    /// Gives each core a ring buffer for its clicks, and starts the thread that empties them.
    fn ship_clicks(&self, name: &str, boot: u64, secret: &str, output: BatchOutput) -> Result<(), Error> {
        let Settings { bot_ranges, bot_ranges_file, bot_networks, bot_asns, .. } = &self.settings;
        let bots = BotAddresses::new(Ranges::new(bot_ranges), bot_asns.clone());
        if let Some(path) = bot_ranges_file {
            let watch = Reloader::new(path, bots.listed.clone(), Ranges::load)?;
            Worker::spawn("bot-ranges", self.stop.clone(), |stop| watch.run(stop))?;
        }
        if let Some(path) = bot_networks {
            let watch = Reloader::new(path, bots.networks.clone(), Networks::load)?;
            Worker::spawn("bot-networks", self.stop.clone(), |stop| watch.run(stop))?;
        }
        let mut batcher = Batcher::new(name, boot, secret, self.links.geography.clone(), bots);
        batcher.fleet_key = self.links.visitor_key.clone();
        let mut rings = Vec::new();
        for core in self.unstarted.lock().iter_mut() {
            let (writer, reader) = clicks::ring();
            core.clicks = Some(writer);
            rings.push(reader);
        }
        let shipper = Shipper { rings, batcher, output, links: self.links.clone(), metrics: self.metrics.clone() };
        let _ = self.shipper.set(Worker::spawn("shipper", Arc::default(), |stop| shipper.run(stop))?);
        Ok(())
    }

    /// Waits up to `timeout` for the edge to catch up with the feed. It returns sooner if the control plane cannot be
    /// reached.
    pub fn catch_up(&self, timeout: Duration) {
        self.feed.as_ref().map(|feed| feed.attempt_ended.wait(timeout));
    }

    /// Waits, for as long as it takes, until [`readiness`](Self::readiness) succeeds.
    pub fn wait_until_ready(&self) {
        // An edge that serves a file is ready as soon as it exists.
        let Some(feed) = &self.feed else { return };
        loop {
            feed.attempt_ended.lower();
            if self.readiness().is_ok() {
                return;
            }
            feed.attempt_ended.wait(CONTROL_TIMEOUT);
        }
    }

    /// Starts the cores, and divides `listeners` among them. Returns a description of the kind of I/O that they use.
    pub fn serve(&self, listeners: Listeners) -> Result<String, Error> {
        let threads = self.settings.threads;
        let max_connections = self.connection_limit().div_ceil(threads);
        let (certificates, tickets) = (&self.links.certificates, &self.links.ticket_keys);
        let configs = (!listeners.secure.is_empty())
            .then(|| Configs::new(certificates, tickets, &["h2", "http/1.1", "http/1.0"]));
        let secure = configs
            .transpose()?
            .map(|configs| TlsSetup { configs: Arc::new(configs), admin: self.settings.tls.admin.clone() });
        #[cfg(feature = "http3")]
        let (shared, quic) = {
            let secret = |quic: &cores::QuicSockets| {
                let address = quic.sockets.first().and_then(|socket| socket.local_addr().ok());
                crate::http3::lasting_secret(&self.settings, self.name(), address)
            };
            let lasting = listeners.quic.as_ref().map(secret).unwrap_or_default();
            let shared =
                crate::http3::Shared::new(certificates.clone(), tickets.clone(), &lasting, std::process::id())?;
            (Arc::new(shared), listeners.quic.map(Arc::new))
        };
        let mut description = String::new();
        for (index, UnstartedCore { notifications, clicks, access_log }) in self.unstarted.lock().drain(..).enumerate()
        {
            let mut own = Vec::new();
            for (sockets, secure) in [(&listeners.plain, None), (&listeners.secure, secure.clone())] {
                for socket in sockets.iter().skip(index).step_by(threads) {
                    own.push(Listener { socket: socket.try_clone().map_err(Error::System)?, secure: secure.clone() });
                }
            }
            let mut responder =
                Responder::new(self.links.clone(), self.policy.clone(), self.metrics.cores[index].clone(), clicks);
            responder.access_log = access_log;
            responder.control = self.feed.as_ref().map(|feed| feed.queues.clone());
            let setup = CoreSetup {
                responder,
                listeners: own,
                #[cfg(feature = "http3")]
                quic: quic.clone().map(|sockets| cores::Quic {
                    index,
                    cores: threads,
                    shared: shared.clone(),
                    sockets,
                }),
                notifier: self.notifiers[index].clone(),
                notifications,
                drain: self.drain.clone(),
                max_connections,
                idle_timeout: self.settings.idle_timeout,
                request_timeout: self.settings.request_timeout,
            };
            let thread;
            (thread, description) = cores::spawn(index, self.settings.io, setup)?;
            self.cores.lock().push(thread);
        }
        Ok(description)
    }

    fn connection_limit(&self) -> usize {
        let wanted = self.settings.max_connections;
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let reserved = (RESERVED_DESCRIPTORS + 8 * self.settings.threads as u64).min(descriptors / 2);
        let possible = usize::try_from(descriptors - reserved).unwrap_or(usize::MAX);
        if possible < wanted {
            tracing::info!(
                "the limit of {descriptors} open files allows {possible} connections rather than {wanted}; \
                 raise it with `ulimit -n` or LimitNOFILE="
            );
        }
        wanted.min(possible)
    }

    pub fn certificates(&self) -> Arc<Certificates> {
        self.links.certificates.clone()
    }

    /// Returns the name that the control plane knows this edge by.
    pub fn name(&self) -> Option<&str> {
        self.feed.as_ref().map(|feed| feed.report.name.as_str())
    }

    /// Whether the edge has links that it may serve.
    pub fn has_links(&self) -> bool {
        self.links.current.load().is_some()
    }

    /// Whether a load balancer should send visitors here, and if not, why.
    pub fn readiness(&self) -> Result<(), &'static str> {
        if self.is_about_to_stop.load(Ordering::Relaxed)
            || self.drain.get().is_some_and(|drain| !drain.listeners_live_on)
        {
            Err("the edge is draining")
        } else if !self.has_links() {
            Err("the edge has no snapshot yet, has not caught up, or has another edge's name")
        } else if self.policy.max_stale.is_some_and(|limit| self.links.is_staler_than(limit, Uptime::read())) {
            Err("the edge is staler than --max-stale")
        } else {
            Ok(())
        }
    }

    /// Makes the edge unready while it goes on serving, so that a load balancer can take it out first.
    pub fn announce_stop(&self) {
        self.is_about_to_stop.store(true, Ordering::Relaxed);
    }

    /// Returns the metrics in Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.metrics.render(&self.links, self.feed.is_some(), self.started)
    }

    /// Returns how far the feed has been applied.
    pub fn position(&self) -> Position {
        self.feed.as_ref().map(|feed| feed.replica.lock().position()).unwrap_or_default()
    }

    /// In an upgrade, hands the data directory and the acknowledging of changes to the new process, or takes them back
    /// if that failed to start. Either way, this edge goes on applying changes in memory.
    pub fn release_files(&self, released: bool) {
        if let Some(feed) = &self.feed {
            let mut were_released = feed.files.lock();
            *were_released = true;
            feed.released.store(released, Ordering::SeqCst);
        }
    }

    /// Finishes the open connections, spools their clicks and tries to send them. The edge follows the feed until all
    /// that is done.
    pub fn drain(&self, drain: Drain) {
        let _ = self.drain.set(drain);
        self.notifiers.iter().for_each(|notifier| notifier.notify());
        for thread in std::mem::take(&mut *self.cores.lock()) {
            let _ = thread.join();
        }
        for worker in self.shipper.get().into_iter().chain(&self.access_log) {
            worker.stop.raise();
            worker.done.wait(5 * CONTROL_TIMEOUT);
        }
        if let Some(feed) = &self.feed {
            feed.sender.stop.raise();
            feed.spooled.raise();
            // What is not sent by then is safe in the spool, for the next start.
            feed.sender.done.wait(CONTROL_TIMEOUT);
            if let Source::Control(control) = &self.settings.source
                && control.is_ephemeral
                && !drain.listeners_live_on
            {
                feed.sender.done.wait(drain.timeout);
                match self.leave(feed, control) {
                    Ok(()) => tracing::info!("the edge has left the fleet"),
                    Err(error) => tracing::error!("the edge stays in the fleet until `carom fleet forget`: {error}"),
                }
            }
        }
        self.stop.raise();
    }

    /// Receipts will pass over this edge, so its copy of the links goes first.
    fn leave(&self, feed: &Feed, control: &ControlSettings) -> io::Result<()> {
        if !feed.delivered_all.is_raised() {
            return Err(io::Error::other("some of its clicks could not be delivered"));
        }
        self.release_files(true);
        feed::discard(&control.directory)?;
        feed.uplink.leave(&feed.report).map_err(io::Error::other)
    }
}

fn random_u64() -> Result<u64, Error> {
    getrandom::u64().map_err(|error| Error::System(io::Error::other(error.to_string())))
}
