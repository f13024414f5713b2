//! Starts the work that goes on by itself, as far as the settings ask for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use carom_engines::Result;
use carom_service::abuse::{Advisories, BlocklistFiles, BlocklistWatcher, BurstDetector, Rounds};
use carom_service::archive::Sweeper;
use carom_service::certificates::Certificates;
use carom_service::clicks::{TopicConsumer, tend_stats};
use carom_service::jobs::Jobs;
use carom_service::links::WordIndexer;
use carom_service::privacy::forget_expired_targets;
use carom_service::screening::Budget;
use carom_service::webhooks::{Dialer, Purger, Sender};
use carom_web::Capabilities;

use crate::engines::OpenEngines;
use crate::settings::{AbuseSettings, Settings, WebhookSettings};

pub struct Background<'a> {
    pub engines: &'a OpenEngines,
    pub capabilities: &'a Capabilities,
    pub jobs: &'a Jobs,
}

impl Background<'_> {
    /// `blocklist_files` is how the files looked before the blocklist was read from them.
    pub async fn start(&self, settings: Settings, blocklist_files: BlocklistFiles) -> Result<()> {
        let Self { engines: OpenEngines { store, stats, topic, etcd_health, .. }, capabilities, jobs } = self;
        let Capabilities { site, feed, eraser, publisher, sink, fleet, metrics, .. } = capabilities;
        self.send_webhooks(settings.webhooks).await?;
        self.watch_for_abuse(&settings.abuse, blocklist_files);
        site.start(jobs);
        eraser.start(jobs);
        tokio::spawn(eraser.catch_up.clone().follow(jobs.stop.clone()));
        WordIndexer { index: store.clone(), links: store.clone(), publisher: publisher.clone() }.start(jobs);
        tend_stats(jobs, stats, settings.retention);
        if let Some(kept) = settings.retention.expired_targets {
            forget_expired_targets(jobs, &(store.clone() as _), kept);
        }
        if let Some(topic) = topic.clone() {
            TopicConsumer { topic, sink: sink.clone(), notes: store.clone(), metrics: metrics.clone() }.start(jobs);
        }
        if let Some(idle) = settings.archive_after {
            Sweeper { archive: feed.archive.clone(), stats: stats.clone(), notes: store.clone(), idle }.start(jobs);
        }
        if etcd_health.is_some() {
            feed.allocator.keep_a_block(jobs);
        }
        if let Some(acme) = settings.acme {
            Certificates {
                store: store.clone(),
                notes: store.clone(),
                site: site.clone(),
                fleet: fleet.clone(),
                metrics: metrics.clone(),
            }
            .start(acme, jobs);
        }
        Ok(())
    }

    async fn send_webhooks(&self, settings: WebhookSettings) -> Result<()> {
        let (Capabilities { webhooks, site, metrics, clock, .. }, store) = (self.capabilities, &self.engines.store);
        // It is only a warning, so a store that takes no writes does not stop the start.
        let _ = webhooks.warn_of_a_new_admin_key(&**store).await;
        // The operator names the CDN's address, so it may be a private one.
        let cdn_dialer = Dialer::new(None, metrics.clone(), clock.clone());
        let purger = Purger::open(store.clone(), site.clone(), cdn_dialer, settings.purge).await;
        let sender = Sender {
            outbox: store.clone(),
            links: store.clone(),
            site: site.clone(),
            auth: webhooks.auth.clone(),
            dialer: Dialer::new(Some(webhooks.guard.clone()), metrics.clone(), clock.clone()),
            purger: purger.map_err(|error| self.engines.in_store(error))?,
        };
        sender.start(self.jobs);
        Ok(())
    }

    fn watch_for_abuse(&self, settings: &AbuseSettings, files: BlocklistFiles) {
        let Self { engines: OpenEngines { store, stats, .. }, capabilities, jobs } = self;
        let Capabilities { blocker, domains, abuse_reports, site, clock, .. } = capabilities;
        let (screen, interval) = (&domains.screen, settings.rescreen_interval);
        if !settings.blocklists.is_empty() {
            BlocklistWatcher {
                files,
                screen: screen.clone(),
                blocker: blocker.clone(),
                domains: domains.clone(),
                interval,
            }
            .start(jobs);
        }
        if let Some(service) = &screen.safe_browsing {
            let budget = Arc::new(Budget::new(store.clone(), clock.clone(), settings.safe_browsing_budget));
            Rounds {
                service: service.clone(),
                budget: budget.clone(),
                blocker: blocker.clone(),
                domains: domains.clone(),
                notes: store.clone(),
                interval,
                is_over_budget: AtomicBool::new(false),
            }
            .start(jobs);
            Advisories {
                service: service.clone(),
                budget,
                blocker: blocker.clone(),
                screen: screen.clone(),
                notes: store.clone(),
                max_age: settings.safe_browsing_max_age,
                rescreen_interval: interval,
            }
            .start(jobs);
        }
        if settings.flag_clicks > 0 {
            BurstDetector {
                stats: stats.clone(),
                links: store.clone(),
                reports: abuse_reports.clone(),
                site: site.clone(),
                least_clicks: settings.flag_clicks,
                clock: clock.clone(),
            }
            .start(jobs);
        }
    }
}
