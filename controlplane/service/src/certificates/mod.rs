//! Gets and renews a certificate for each host (RFC 8555). The edges answer the challenges, and serve the results.

mod authority;
mod schedule;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use carom_model::feed::SiteChange;
use carom_model::limits::ACME_OUTAGE_BACKOFF;
use carom_store::{Notes, SiteItems};
use carom_wire::{Certificate, Sequence};
use tokio::time::sleep;
use ureq::http::StatusCode;

use self::authority::{Authority, Failure, OrderError};
use self::schedule::{Advice, HostSchedule, Issued, Schedule};
use crate::Result;
use crate::feed::{Fleet, Standing};
use crate::jobs::{Jobs, Lease};
use crate::metrics::Metrics;
use crate::site::Site;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The longest pause between two renewals for a host, should an authority want every new certificate replaced at once.
const RENEWAL_PAUSE_SECONDS: i64 = 3600;

pub struct AcmeSettings {
    pub email: String,
    pub directory: String,
    /// Trusted for the directory in place of the public roots.
    pub roots: Option<Vec<ureq::tls::Certificate<'static>>>,
    /// Hosts that need a certificate beside the domains.
    pub more_hosts: Vec<String>,
    pub external_account: Option<ExternalAccount>,
    /// End the back-offs that earlier runs have stored.
    pub retries_at_start: bool,
}

/// The credentials that bind an ACME account to a customer of the authority (RFC 8555, section 7.3.4).
pub struct ExternalAccount {
    key_id: String,
    hmac_key: Vec<u8>,
}

impl ExternalAccount {
    /// `None` unless `hmac_key` is Base64. Authorities give it in either alphabet, with or without padding.
    pub fn new(key_id: String, hmac_key: &str) -> Option<Self> {
        let hmac_key =
            URL_SAFE_NO_PAD.decode(hmac_key.trim_end_matches('=').replace('+', "-").replace('/', "_")).ok()?;
        (!hmac_key.is_empty()).then_some(Self { key_id, hmac_key })
    }
}

/// What getting certificates needs.
pub struct Certificates {
    pub store: Arc<dyn SiteItems>,
    pub notes: Arc<dyn Notes>,
    pub site: Arc<Site>,
    pub fleet: Arc<Fleet>,
    pub metrics: Arc<Metrics>,
}

impl Certificates {
    pub fn start(self, settings: AcmeSettings, jobs: &Jobs) {
        let mut renewer = Renewer {
            lease: jobs.lease("renewing certificates"),
            ends_backoffs: settings.retries_at_start,
            authority: Authority::new(settings, self.store.clone(), jobs.clock.clone()),
            issued: HashMap::new(),
            issued_as_of: None,
            needs: self,
        };
        jobs.spawn(async move {
            loop {
                renewer.lease.until_held().await;
                if let Err(error) = renewer.run().await {
                    tracing::error!("certificates cannot be looked after: {error}");
                    sleep(ACME_OUTAGE_BACKOFF.0).await;
                }
            }
        });
    }
}

struct Renewer {
    needs: Certificates,
    lease: Lease,
    authority: Authority,
    ends_backoffs: bool,
    /// Each host's stored certificate. `None` for one that is unreadable or from another authority.
    issued: HashMap<String, Option<Issued>>,
    /// The change to the site after which `issued` was read.
    issued_as_of: Option<Sequence>,
}

impl Renewer {
    /// Looks after the certificates until the job passes to another control plane, which goes on from the stored schedule.
    async fn run(&mut self) -> Result<()> {
        let mut schedule = Schedule::load(&*self.needs.notes, &self.authority.settings, self.ends_backoffs).await?;
        self.ends_backoffs = false;
        for (host, kept) in &schedule.hosts {
            let wait = kept.next_attempt() - self.now();
            if kept.backoff.has_failures() && wait > 0 {
                tracing::warn!(
                    "the last order for {host} failed, and the next attempt is in {wait} s; see --acme-retry"
                );
            }
        }
        while self.lease.is_held() {
            if let Err(error) = self.renew_what_is_due(&mut schedule).await {
                tracing::error!("certificates cannot be looked after: {error}");
                sleep(ACME_OUTAGE_BACKOFF.0).await;
            }
            sleep(CHECK_EVERY).await;
        }
        Ok(())
    }

    async fn renew_what_is_due(&mut self, schedule: &mut Schedule) -> Result<()> {
        let (Certificates { store, site, fleet, .. }, settings) = (&self.needs, &self.authority.settings);
        let log = site.refresh().await?;
        if self.issued_as_of != Some(log.site) {
            let read = |held: &Certificate| {
                (held.host.clone(), Issued::read(held).filter(|_| held.issuer == settings.directory))
            };
            self.issued = store.site().await?.certificates.iter().map(read).collect();
            self.issued_as_of = Some(log.site);
        }
        let hosts = [site.domains().served_hosts(), settings.more_hosts.clone()].concat();
        for gone in self.issued.keys().filter(|host| !hosts.contains(host)) {
            store.change_site(SiteChange::certificate(gone, None)).await?;
        }
        schedule.hosts.retain(|host, kept| hosts.contains(host) || kept.next_attempt() > self.now());

        self.ask_for_advice(schedule, &hosts).await;
        let due: Vec<_> = hosts.iter().filter(|host| self.is_due(schedule, host)).collect();
        // While no edge is there to answer it, a challenge would fail, and count against the authority's limits.
        let can_answer = |standing: &Standing| standing.connected && standing.edge.report.snapshot_id != 0;
        if !due.is_empty() && fleet.standings(log.head).await?.iter().any(can_answer) {
            for host in due {
                if self.lease.is_held() && schedule.unavailable_until <= self.now() {
                    self.renew(schedule, host).await?;
                }
            }
        }
        Ok(())
    }

    fn issued(&self, host: &str) -> Option<&Issued> {
        self.issued.get(host)?.as_ref()
    }

    fn is_due(&self, schedule: &mut Schedule, host: &str) -> bool {
        let kept = schedule.of(host);
        kept.next_attempt() <= self.now()
            && self.issued(host).is_none_or(|issued| issued.renewal_time(&kept.advice) <= self.now())
    }

    /// Asks about one certificate at most, so that a slow authority does not hold up the orders for long.
    async fn ask_for_advice(&self, schedule: &mut Schedule, hosts: &[String]) {
        if schedule.unavailable_until > self.now() {
            return;
        }
        let Authority { client, settings, .. } = &self.authority;
        for host in hosts {
            let unexpired = self.issued(host).filter(|issued| issued.not_after > self.now());
            let advice = &mut schedule.of(host).advice;
            if let Some(id) = unexpired.and_then(|issued| issued.id.as_ref()).filter(|_| advice.ask_at <= self.now()) {
                advice.update(client, &settings.directory, host, id).await;
                return schedule.save(&*self.needs.notes).await;
            }
        }
    }

    async fn renew(&self, schedule: &mut Schedule, host: &str) -> Result<()> {
        let (store, backoff) = (&self.needs.store, schedule.of(host).backoff);
        // An order that a crash cuts short counts as an outage, so a server that keeps crashing slows down too.
        schedule.of(host).backoff = backoff.after_an_outage(self.now());
        schedule.save(&*self.needs.notes).await;
        match self.authority.order(host, self.issued(host).and_then(|old| old.id.clone())).await {
            Ok(certificate) => {
                let not_before = self.now() + self.pause_after(host, &certificate);
                // An authority issues only a few a week, so one is never dropped.
                while let Err(error) = store.change_site(SiteChange::certificate(host, Some(certificate.clone()))).await
                {
                    tracing::error!("the new certificate for {host} waits to be stored: {error}");
                    sleep(5 * ACME_OUTAGE_BACKOFF.0).await;
                }
                *schedule.of(host) = HostSchedule { not_before, ..HostSchedule::default() };
                schedule.save(&*self.needs.notes).await;
                self.needs.metrics.certificates_issued.inc();
                tracing::info!("got a certificate for {host}");
            }
            Err(Failure { error, reply }) => {
                let (now, retry_at) = (self.now(), reply.retry_at.unwrap_or(0));
                if reply.status == Some(StatusCode::SERVICE_UNAVAILABLE) {
                    schedule.unavailable_until = retry_at;
                }
                let (kept, is_outage) = (schedule.of(host), matches!(error, OrderError::Unreachable(_)));
                kept.backoff = if is_outage { backoff.after_an_outage(now) } else { backoff.after_a_refusal(now) };
                kept.not_before = retry_at;
                let pause_seconds = kept.next_attempt() - now;
                schedule.save(&*self.needs.notes).await;
                self.needs.metrics.certificate_errors.inc();
                tracing::error!("no certificate for {host}: {error}; the next attempt is in {pause_seconds} s");
            }
        }
        Ok(store.change_site(SiteChange::challenge(host, None)).await.map(drop)?)
    }

    /// The seconds for which a new certificate is kept even if it seems due, as it would with a wrong clock.
    fn pause_after(&self, host: &str, new: &Certificate) -> i64 {
        match Issued::read(new) {
            None => RENEWAL_PAUSE_SECONDS,
            Some(new) if new.renewal_time(&Advice::default()) <= self.now() => new.life_seconds() / 10,
            Some(new) if self.issued(host).is_some() => RENEWAL_PAUSE_SECONDS.min(new.life_seconds() / 10),
            Some(_) => 0,
        }
    }

    fn now(&self) -> i64 {
        self.authority.client.clock.second()
    }
}
