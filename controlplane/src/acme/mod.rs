//! Gets and renews a certificate for each host (RFC 8555). The edges answer the challenges, and serve the results.

mod client;
mod order;

use std::collections::HashMap;
use std::time::Duration;

use carom_wire::Certificate;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use self::order::{Authority, OrderError};
use crate::control::App;
use crate::limits::{ACME_BACKOFF, ACME_OUTAGE_BACKOFF};
use crate::store::{Result, SiteChange};

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct AcmeSettings {
    pub email: String,
    pub directory: String,
    /// Trusted for the directory in place of the public roots.
    pub roots: Option<Vec<ureq::tls::Certificate<'static>>>,
    /// Beside the domains.
    pub more_hosts: Vec<String>,
}

/// The credentials that bind an ACME account to a customer of the authority (RFC 8555, section 7.3.4).
pub struct ExternalAccount {
    key_id: String,
    hmac_key: Vec<u8>,
}

/// Runs until the control plane stops.
pub fn start(app: &App, settings: AcmeSettings) {
    let mut renewer = Renewer {
        app: app.clone(),
        authority: Authority::new(settings),
        due: HashMap::new(),
        failures: HashMap::new(),
        site: None,
    };
    let lease = crate::background::Lease::seek(&app.store, "renewing certificates", &app.stop);
    tokio::spawn(app.stop.clone().run_until_cancelled_owned(async move {
        loop {
            lease.until_held().await;
            renewer.app.site.refresh(&*renewer.app.store).await.unwrap_or_default();
            if let Err(error) = renewer.tend().await {
                tracing::error!("certificates cannot be looked after: {error}");
                sleep(ACME_OUTAGE_BACKOFF.0).await;
            }
            sleep(CHECK_EVERY).await;
        }
    }));
}

struct Renewer {
    app: App,
    authority: Authority,
    /// When each stored certificate is to be renewed, as of the change `site`.
    due: HashMap<String, i64>,
    site: Option<u64>,
    /// For each host: how many refusals and outages there have been since its last certificate, and when it may next be ordered.
    failures: HashMap<String, ([u32; 2], Instant)>,
}

impl Renewer {
    async fn tend(&mut self) -> Result<()> {
        let (app, settings) = (self.app.clone(), &self.authority.settings);
        let log = app.store.log().await?;
        if self.site != Some(log.site) {
            let due = |held: &Certificate| {
                (held.host.clone(), renewal_time(held).filter(|_| held.issuer == settings.directory).unwrap_or(0))
            };
            (self.due, self.site) = (app.store.site().await?.certificates.iter().map(due).collect(), Some(log.site));
        }
        let domains = app.site.domains().into_iter().map(|domain| app.site.host_of(domain));
        let hosts: Vec<String> = domains.chain(settings.more_hosts.iter().cloned()).collect();
        for gone in self.due.keys().filter(|host| !hosts.contains(host)) {
            app.store.change_site(SiteChange::Certificate(gone.clone(), None)).await?;
        }

        let is_due = |host: &&String| {
            self.due.get(*host).is_none_or(|&due| due <= Timestamp::now().as_second())
                && self.failures.get(*host).is_none_or(|(_, retry)| *retry <= Instant::now())
        };
        let hosts: Vec<_> = hosts.iter().filter(is_due).collect();
        // With nobody to answer, a challenge would only use up the authority's patience.
        if !hosts.is_empty()
            && app
                .fleet
                .standings(log.head)
                .await?
                .iter()
                .any(|edge| edge.connected && edge.edge.report.snapshot_id != 0)
        {
            for host in hosts {
                self.renew(host).await?;
            }
        }
        Ok(())
    }

    async fn renew(&mut self, host: &str) -> Result<()> {
        let (ordered, store) = (self.authority.order(&self.app, host).await, &self.app.store);
        match ordered {
            Ok(certificate) => {
                // An authority issues only a few a week, so one is never dropped, nor replaced at once if it looks due.
                let life =
                    Duration::from_secs(validity(&certificate).map_or(86_400, |(start, end)| end.abs_diff(start)));
                self.failures.insert(host.into(), ([0; 2], Instant::now() + life / 10));
                while let Err(error) =
                    store.change_site(SiteChange::Certificate(host.into(), Some(certificate.clone()))).await
                {
                    tracing::error!("the new certificate for {host} waits to be stored: {error}");
                    sleep(5 * ACME_OUTAGE_BACKOFF.0).await;
                }
                self.app.metrics.certificates_issued.inc();
                tracing::info!("got a certificate for {host}");
            }
            Err(error) => {
                let (mut counts, kind) = (
                    self.failures.get(host).map_or([0; 2], |(counts, _)| *counts),
                    usize::from(matches!(error, OrderError::Unreachable(_))),
                );
                let (least, most) = [ACME_BACKOFF, ACME_OUTAGE_BACKOFF][kind];
                let pause = most.min(least * 2_u32.pow(counts[kind].min(12)));
                counts[kind] += 1;
                self.failures.insert(host.into(), (counts, Instant::now() + pause));
                self.app.metrics.certificate_errors.inc();
                tracing::error!("no certificate for {host}: {error}; the next attempt is in {} s", pause.as_secs());
            }
        }
        store.change_site(SiteChange::Challenge(host.into(), None)).await.map(drop)
    }
}

/// When a third of its life is left, in Unix seconds.
fn renewal_time(certificate: &Certificate) -> Option<i64> {
    validity(certificate).map(|(start, end)| end - (end - start) / 3)
}

fn validity(certificate: &Certificate) -> Option<(i64, i64)> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.chain.as_bytes()).ok()?;
    let validity = pem.parse_x509().ok()?.validity().clone();
    Some((validity.not_before.timestamp(), validity.not_after.timestamp()))
}
