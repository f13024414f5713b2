//! Makes each capability of `carom-service`, and hands it the few things that it needs.

use std::path::PathBuf;
use std::sync::Arc;

use carom_engines::random::random_id;
use carom_engines::{EngineError, Result};
use carom_model::access::{TokenHash, hash_token};
use carom_model::domains::Domains;
use carom_model::limits::{IMPORTS, WEBHOOK_TESTS};
use carom_model::reserved_words::ReservedWords;
use carom_service::abuse::{self, Blocker};
use carom_service::archive::Archive;
use carom_service::audit::AuditLog;
use carom_service::auth::{Auth, Oidc, Roster, SessionTokens};
use carom_service::bulk::BulkChanges;
use carom_service::catch_up::CatchUp;
use carom_service::clicks::{self, ClickLog, DeliveryAccounts, LiveStreams, LogLoader, Presenter, Sink, SinkParts};
use carom_service::code_source::CodeSource;
use carom_service::codes::Allocator;
use carom_service::domains::DomainAdmin;
use carom_service::feed::{
    Feed, Fleet, FleetSettings, LookUps, Publisher, PublisherSettings, SnapshotBucket, Sources, Tail, TicketKeys,
};
use carom_service::hashers::Hashers;
use carom_service::imports::{Exporter, Importer};
use carom_service::jobs::Jobs;
use carom_service::keys::KeyAdmin;
use carom_service::links::{Chains, Creator, Editor, Explainer, LinkReader, Passwords, VisitChecker};
use carom_service::lock::StoreLock;
use carom_service::metrics::Metrics;
use carom_service::passed_links::PassedLinks;
use carom_service::primed_links::PrimedLinks;
use carom_service::privacy::Eraser;
use carom_service::rate::{CreateLimits, Rates};
use carom_service::screening::Screen;
use carom_service::site::Site;
use carom_service::tag_names::TagNames;
use carom_service::tags::Tags;
use carom_service::teams::{Invitations, Members, Shares};
use carom_service::utm_templates::UtmTemplates;
use carom_service::webhooks::{Deliveries, Dialer, Guard, WebhookAdmin};
use carom_service::worker::{WorkerReports, WorkerTokens};
use carom_web::{Authenticator, Capabilities, EdgeAccess, Replies};
use carom_wire::VisitorKey;
use tokio::sync::{Mutex, Semaphore};

use crate::engines::OpenEngines;
use crate::settings::Settings;

/// What the capabilities and the jobs are made from.
pub struct Wiring {
    pub settings: Settings,
    pub engines: OpenEngines,
    /// The control plane's folder.
    pub directory: PathBuf,
    pub screen: Arc<Screen>,
    pub metrics: Arc<Metrics>,
    pub jobs: Jobs,
}

impl Wiring {
    pub async fn capabilities(&self, fleet_settings: FleetSettings) -> Result<Capabilities> {
        let Self { settings, engines, directory, screen, metrics, jobs } = self;
        let (OpenEngines { store, stats, installation, .. }, abuse, clock) = (engines, &settings.abuse, &jobs.clock);

        let words = ReservedWords::new(&abuse.reserved_words, &abuse.forbidden_words);
        let defaults = Domains::new(settings.base_url.clone(), settings.extra_schemes.clone(), words.clone());
        let site = Site::load(store.clone(), store.clone(), defaults).await;
        let site = Arc::new(site.map_err(|error| engines.in_store(error))?);
        let (ledgers, key) = (engines.ledgers.clone(), &installation.code_key);
        let allocator = Arc::new(Allocator::new(ledgers, key, settings.region, words, metrics.clone(), clock.clone()));
        let archive = Arc::new(Archive::new(engines.objects.clone(), store.clone(), metrics.clone(), clock.clone()));
        let fleet = Arc::new(Fleet::new(store.clone(), store.clone(), fleet_settings, metrics.clone(), clock.clone()));
        let hashers = Arc::new(Hashers::default());
        let (rates, primed) = (Rates(engines.cache.clone()), Arc::<PrimedLinks>::default());
        let (auth, sink) = (self.auth(hashers.clone(), &rates), self.start_sink(&site, &archive, &primed)?);
        let publisher = self.start_publisher(&archive);
        let look_ups = LookUps { links: store.clone(), cache: engines.cache.clone(), primed, metrics: metrics.clone() };
        let look_ups = (engines.cache.is_some() || engines.links_health.is_some()).then_some(look_ups);
        let catch_up = Arc::new(CatchUp {
            peers: store.clone(),
            id: random_id(),
            site: site.clone(),
            auth: auth.clone(),
            sink: sink.clone(),
            clock: clock.clone(),
        });
        let passwords = Arc::new(Passwords::new(hashers, &rates));
        let limits = Arc::new(CreateLimits {
            by_key: rates.per_minute("creates-of-key", abuse.creates_per_key),
            by_address: rates.per_minute("creates-of-address", abuse.creates_per_address),
        });
        let reader = Arc::new(LinkReader {
            store: store.clone(),
            stats: stats.clone(),
            archive: archive.clone(),
            site: site.clone(),
        });
        let click_log = Arc::new(ClickLog {
            links: reader.clone(),
            presenter: sink.presenter(),
            retention: settings.retention.rows,
            clock: clock.clone(),
        });
        let abuse_reports = Arc::new(abuse::Reports::new(store.clone(), store.clone(), &rates, clock.clone()));
        let lock = StoreLock::new("changing a chain of links", store.clone(), clock.clone());
        let chains = Arc::new(Chains { reader: reader.clone(), lock });
        let domains = Arc::new(DomainAdmin {
            store: store.clone(),
            links: store.clone(),
            chains: chains.clone(),
            site: site.clone(),
            screen: screen.clone(),
            catch_up: catch_up.clone(),
            admin_host: settings.admin_host.clone(),
            lock: StoreLock::new("changing the domains", store.clone(), clock.clone()),
        });
        let first_token = settings.old_edge_token.as_ref().unwrap_or(&settings.edge_token);
        let ticket_keys = TicketKeys::start(store.clone(), VisitorKey::new(first_token), jobs);

        let log_loader = Arc::new(LogLoader { sink: sink.clone(), keys: ticket_keys.clone() });
        let keys =
            Arc::new(KeyAdmin { keys: store.clone(), outbox: store.clone(), auth: auth.clone(), clock: clock.clone() });
        let shares = Arc::new(Shares::new(store.clone(), reader.clone(), clock.clone()));
        let members = Arc::new(Members { keys: keys.clone(), links: reader.clone(), catch_up: catch_up.clone() });
        let passed_links = Arc::new(PassedLinks {
            records: store.clone(),
            links: store.clone(),
            stats: stats.clone(),
            clock: clock.clone(),
        });
        let editor = Arc::new(Editor {
            store: store.clone(),
            reader: reader.clone(),
            screen: screen.clone(),
            chains: chains.clone(),
            passwords: passwords.clone(),
            passed_links: passed_links.clone(),
            fleet: fleet.clone(),
            clock: clock.clone(),
        });
        let tag_names = sink.presenter().tag_names.clone();
        let bulk =
            Arc::new(BulkChanges::new(store.clone(), editor.clone(), publisher.clone(), shares.clone(), tag_names));
        let templates = Arc::new(UtmTemplates::new(store.clone()));
        let codes =
            Arc::new(CodeSource::new(allocator.clone(), site.clone(), store.clone(), store.clone(), clock.clone()));
        let guard = Guard::new(&settings.webhooks.allowed_ranges);

        Ok(Capabilities {
            audit: auth.audit.clone(),
            invitations: Arc::new(Invitations { auth: auth.clone(), clock: clock.clone() }),
            members: members.clone(),
            authenticator: Arc::new(Authenticator {
                auth: auth.clone(),
                trusted_proxies: abuse.trusted_proxies.clone(),
                origin: installation.origin,
                dashboard_path: settings.dashboard_path.clone(),
            }),
            replies: Arc::new(Replies::new(directory)),
            creator: Arc::new(Creator {
                store: store.clone(),
                site: site.clone(),
                codes: codes.clone(),
                screen: screen.clone(),
                chains: chains.clone(),
                passwords: passwords.clone(),
                auth: auth.clone(),
                limits: limits.clone(),
                metrics: metrics.clone(),
                clock: clock.clone(),
            }),
            editor,
            tags: Arc::new(Tags {
                links: reader.clone(),
                keys: store.clone(),
                shares: shares.clone(),
                bulk: bulk.clone(),
            }),
            visit_checker: Arc::new(VisitChecker {
                store: store.clone(),
                passwords,
                reports: abuse_reports.clone(),
                clock: clock.clone(),
            }),
            eraser: Arc::new(Eraser {
                erasures: store.clone(),
                keys: store.clone(),
                links: store.clone(),
                stats: stats.clone(),
                members,
                shares: shares.clone(),
                bulk: bulk.clone(),
                templates: templates.clone(),
                passed_links,
                catch_up,
                publisher: publisher.clone(),
                clock: clock.clone(),
                erasing: Mutex::default(),
            }),
            webhooks: Arc::new(WebhookAdmin {
                outbox: store.clone(),
                auth: auth.clone(),
                dialer: Arc::new(Dialer::new(Some(guard.clone()), metrics.clone(), clock.clone())),
                guard,
                deliveries: Arc::new(Deliveries::new(store.clone(), store.clone())),
                tests: rates.per_minute("webhook-tests", WEBHOOK_TESTS),
                clock: clock.clone(),
            }),
            blocker: Arc::new(Blocker {
                store: store.clone(),
                archive: archive.clone(),
                publisher: publisher.clone(),
                clock: clock.clone(),
            }),
            importer: Arc::new(Importer {
                store: store.clone(),
                codes: codes.clone(),
                screen: screen.clone(),
                chains: chains.clone(),
                archive: archive.clone(),
                site: site.clone(),
                domains: domains.clone(),
                audit: auth.audit.clone(),
                limits,
                publisher: publisher.clone(),
                fleet: fleet.clone(),
                directory: directory.clone(),
                members_may_import: abuse.members_may_import,
                slots: Arc::new(Semaphore::new(IMPORTS)),
                metrics: metrics.clone(),
                clock: clock.clone(),
                stop: jobs.stop.clone(),
            }),
            exporter: Arc::new(Exporter { reader: reader.clone(), clock: clock.clone() }),
            click_reports: Arc::new(clicks::Reports {
                links: reader.clone(),
                log: click_log.clone(),
                notes: store.clone(),
            }),
            click_log,
            live_streams: Arc::new(LiveStreams { sink: sink.clone(), auth }),
            log_loader: log_loader.clone(),
            explainer: Arc::new(Explainer { chains, try_request: settings.try_request, clock: clock.clone() }),
            delivery_accounts: Arc::new(DeliveryAccounts { stats: stats.clone(), fleet: fleet.clone() }),
            feed: Arc::new(Feed {
                log: store.clone(),
                tail: Tail::start(store.clone(), fleet.clone(), look_ups, metrics.clone()),
                fleet: fleet.clone(),
                publisher: publisher.clone(),
                site: site.clone(),
                archive,
                ticket_keys,
                allocator,
                clock: clock.clone(),
            }),
            worker_reports: Arc::new(WorkerReports::start(
                Arc::new(WorkerTokens::new(&installation.code_key)),
                log_loader,
            )),
            edge_access: EdgeAccess {
                token: hash_token(settings.edge_token.as_bytes()),
                old_token: hash_of(&settings.old_edge_token),
                region: settings.region,
            },
            metrics: metrics.clone(),
            clock: clock.clone(),
            bulk,
            templates,
            codes,
            keys,
            shares,
            site,
            reader,
            domains,
            abuse_reports,
            fleet,
            publisher,
            sink,
        })
    }

    fn auth(&self, hashers: Arc<Hashers>, rates: &Rates) -> Arc<Auth> {
        let (settings, store) = (&self.settings, &self.engines.store);
        let sessions = SessionTokens {
            store: store.clone(),
            admin_key: hash_token(settings.admin_key.as_bytes()),
            pepper: hash_token(settings.edge_token.as_bytes()),
            old_admin_key: hash_of(&settings.old_admin_key),
            old_pepper: hash_of(&settings.old_edge_token),
            clock: self.jobs.clock.clone(),
        };
        let roster = Roster::new(store.clone(), settings.oidc.clone().map(Oidc::new), self.jobs.clock.clone());
        let audit = Arc::new(AuditLog::new(store.clone(), self.jobs.clock.clone()));
        Arc::new(Auth::new(store.clone(), sessions, roster, audit, hashers, rates, settings.abuse.failed_sign_ins))
    }

    fn start_sink(&self, site: &Arc<Site>, archive: &Arc<Archive>, primed: &Arc<PrimedLinks>) -> Result<Arc<Sink>> {
        let OpenEngines { store, stats, topic, .. } = &self.engines;
        let parts = SinkParts {
            log: store.clone(),
            links: store.clone(),
            outbox: store.clone(),
            stats: stats.clone(),
            topic: topic.clone(),
            primed: primed.clone(),
            presenter: Arc::new(Presenter {
                links: store.clone(),
                archive: archive.clone(),
                site: site.clone(),
                tag_names: Arc::new(TagNames::new(store.clone())),
            }),
            site: site.clone(),
            metrics: self.metrics.clone(),
            clock: self.jobs.clock.clone(),
        };
        Sink::start(parts).map_err(|error| EngineError::at(self.directory.display(), error))
    }

    fn start_publisher(&self, archive: &Arc<Archive>) -> Arc<Publisher> {
        let OpenEngines { store, stats, shared_files, installation, .. } = &self.engines;
        let settings = PublisherSettings {
            directory: self.directory.join("snapshots"),
            budget_bytes: self.settings.snapshot_budget_bytes,
            min_changes: self.settings.snapshot_min_changes,
            interval: self.settings.snapshot_interval,
        };
        let sources = Sources {
            links: store.clone(),
            log: store.clone(),
            site: store.clone(),
            edges: store.clone(),
            stats: stats.clone(),
            archive: archive.clone(),
            origin: installation.origin,
            jobs: self.jobs.clone(),
        };
        Publisher::start(settings, sources, shared_files.clone().map(SnapshotBucket), self.metrics.clone())
    }
}

fn hash_of(secret: &Option<String>) -> Option<TokenHash> {
    secret.as_ref().map(|secret| hash_token(secret.as_bytes()))
}
