//! Starts the work that goes on by itself, as far as the settings ask for it.

use std::sync::atomic::AtomicBool;

use carom_engines::objects::Objects;
use carom_engines::{EngineError, Result};
use carom_service::abuse::{BlocklistFiles, BlocklistWatcher, BurstDetector, Rescreener};
use carom_service::archive::Sweeper;
use carom_service::certificates::Certificates;
use carom_service::clicks::{ClickExport, ExportTarget, TopicConsumer};
use carom_service::expiry::Expirer;
use carom_service::links::WordIndexer;
use carom_service::screening::Budget;
use carom_service::webhooks::{Dialer, Purger, Sender};
use carom_service::worker::{Kv, WorkerFiller};
use carom_stats::Topic;
use carom_web::Capabilities;

use crate::engines::OpenEngines;
use crate::settings::ClickExportTarget;
use crate::wiring::Wiring;

impl Wiring {
    /// `blocklist_files` is how the files looked before the blocklist was read from them.
    pub async fn start_jobs(&mut self, capabilities: &Capabilities, blocklist_files: BlocklistFiles) -> Result<()> {
        if let Err(error) = capabilities.domains.publish_base_path().await {
            tracing::error!(
                "the edges have not been told the path of --base-url; start again once this is mended: {error}"
            );
        }
        self.send_webhooks(capabilities).await?;
        self.watch_for_abuse(capabilities, blocklist_files);
        self.export_clicks(capabilities)?;
        self.fill_worker(capabilities);
        // A store that takes no writes does not stop the start.
        let _ = capabilities.click_reports.note_start().await;
        let Self { settings, engines: OpenEngines { store, stats, topic, cache, etcd_health, .. }, jobs, .. } = self;
        let Capabilities { site, feed, eraser, publisher, sink, fleet, metrics, .. } = capabilities;
        site.start(jobs);
        fleet.start(jobs);
        eraser.start(jobs);
        capabilities.bulk.start(jobs);
        let (archive, retention, clock) = (feed.archive.clone(), settings.retention, jobs.clock.clone());
        Expirer {
            links: store.clone(),
            outbox: store.clone(),
            notes: store.clone(),
            bulk: capabilities.bulk.clone(),
            archive,
            retention,
            clock,
        }
        .start(jobs);
        tokio::spawn(eraser.catch_up.clone().follow(jobs.stop.clone()));
        WordIndexer { index: store.clone(), links: store.clone(), publisher: publisher.clone() }.start(jobs);
        sink.tend_stats(settings.retention, jobs);
        if let Some(cache) = cache.clone() {
            sink.share_live_streams(cache, jobs);
        }
        if let Some(topic) = topic.clone() {
            let (sink, id) = (sink.clone(), eraser.catch_up.id);
            TopicConsumer { topic, sink, id, peers: store.clone(), records: store.clone(), notes: store.clone() }
                .start(jobs);
        }
        if let Some(idle) = settings.archive_after {
            Sweeper { archive: feed.archive.clone(), stats: stats.clone(), notes: store.clone(), idle }.start(jobs);
        }
        if etcd_health.is_some() {
            feed.allocator.keep_a_block(jobs);
        }
        if let Some(acme) = settings.acme.take() {
            let (site, fleet, metrics) = (site.clone(), fleet.clone(), metrics.clone());
            Certificates { store: store.clone(), notes: store.clone(), site, fleet, metrics }.start(acme, jobs);
        }
        Ok(())
    }

    fn fill_worker(&self, Capabilities { worker_reports, site, metrics, clock, .. }: &Capabilities) {
        let Some(settings) = self.settings.engines.worker.clone() else { return };
        let OpenEngines { store, stats, .. } = &self.engines;
        let filler = WorkerFiller {
            kv: Kv::new(&settings.kv_url, &settings.token),
            settings,
            tokens: worker_reports.tokens.clone(),
            log: store.clone(),
            links: store.clone(),
            notes: store.clone(),
            stats: stats.clone(),
            site: site.clone(),
            metrics: metrics.clone(),
            clock: clock.clone(),
        };
        filler.start(&self.jobs);
    }

    fn export_clicks(&self, capabilities: &Capabilities) -> Result<()> {
        for target in &self.settings.click_exports {
            let (name, target) = match target {
                ClickExportTarget::Folder(path) => {
                    let made =
                        std::fs::create_dir_all(path).and_then(|()| path.canonicalize()).map_err(EngineError::other);
                    (made.as_ref().unwrap_or(path).display().to_string(), made.map(ExportTarget::Folder))
                }
                ClickExportTarget::Objects(url) => {
                    (url.to_string(), Objects::new(url).map(Box::new).map(ExportTarget::Objects))
                }
                ClickExportTarget::Topic(url) => {
                    (url.to_string(), Topic::new(url).map(Box::new).map(ExportTarget::Topic))
                }
            };
            let target = target.map_err(|error| EngineError::at(format!("--click-export {name}"), error))?;
            let (format, log) = (self.settings.click_export_format, capabilities.click_log.clone());
            ClickExport { name, target, format, log, records: self.engines.store.clone() }.start(&self.jobs);
        }
        Ok(())
    }

    async fn send_webhooks(
        &mut self,
        Capabilities { webhooks, site, metrics, clock, .. }: &Capabilities,
    ) -> Result<()> {
        let (store, zones) = (&self.engines.store, std::mem::take(&mut self.settings.webhooks.purge));
        // It is only a warning, so a store that takes no writes does not stop the start.
        let _ = webhooks.warn_of_a_new_admin_key(&**store).await;
        // The operator names the CDN's address, so it may be a private one.
        let cdn_dialer = Dialer::new(None, metrics.clone(), clock.clone());
        let purger = Purger::open(store.clone(), site.clone(), cdn_dialer, zones).await;
        let sender = Sender {
            outbox: store.clone(),
            links: store.clone(),
            site: site.clone(),
            auth: webhooks.auth.clone(),
            dialer: webhooks.dialer.clone(),
            deliveries: webhooks.deliveries.clone(),
            purger: purger.map_err(|error| self.engines.in_store(error))?,
        };
        sender.start(&self.jobs);
        Ok(())
    }

    fn watch_for_abuse(&self, capabilities: &Capabilities, files: BlocklistFiles) {
        let Self { engines: OpenEngines { store, stats, .. }, jobs, .. } = self;
        let Capabilities { blocker, domains, abuse_reports, site, clock, .. } = capabilities;
        let (settings, interval) = (&self.settings.abuse, self.settings.abuse.rescreen_interval);
        if !settings.blocklists.is_empty() {
            BlocklistWatcher { files, blocker: blocker.clone(), domains: domains.clone(), interval }.start(jobs);
        }
        if let Some(service) = self.screen.safe_browsing.clone() {
            Rescreener {
                service,
                budget: Budget::new(store.clone(), clock.clone(), settings.safe_browsing_budget),
                blocker: blocker.clone(),
                domains: domains.clone(),
                notes: store.clone(),
                interval,
                max_age: settings.safe_browsing_max_age,
                is_over_budget: AtomicBool::new(false),
            }
            .start(jobs);
        }
        let least_clicks = settings.flag_clicks;
        if least_clicks > 0 {
            BurstDetector { stats: stats.clone(), reports: abuse_reports.clone(), site: site.clone(), least_clicks }
                .start(jobs);
        }
    }
}
