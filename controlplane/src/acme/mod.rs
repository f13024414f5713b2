//! Gets and renews a certificate for each host (RFC 8555). The edges answer the challenges, and serve the results.

mod client;
mod order;
mod renewal;
mod schedule;

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use carom_wire::Certificate;
use jiff::Timestamp;
use tokio::time::sleep;
use ureq::http::StatusCode;

use self::order::{Authority, Failure, OrderError};
use self::renewal::{Advice, Issued};
use self::schedule::{HostSchedule, Schedule};
use crate::background::Lease;
use crate::control::App;
use crate::limits::ACME_OUTAGE_BACKOFF;
use crate::store::{Result, SiteChange};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The longest pause between two renewals for a host, should an authority want every new certificate replaced at once.
const RENEWAL_PAUSE_SECONDS: i64 = 3600;

pub struct AcmeSettings {
    pub email: String,
    pub directory: String,
    /// Trusted for the directory in place of the public roots.
    pub roots: Option<Vec<ureq::tls::Certificate<'static>>>,
    /// Beside the domains.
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

/// Runs until the control plane stops.
pub fn start(app: &App, settings: AcmeSettings) {
    let mut renewer = Renewer {
        app: app.clone(),
        lease: Lease::seek(&app.store, "renewing certificates", &app.stop),
        ends_backoffs: settings.retries_at_start,
        authority: Authority::new(settings),
        issued: HashMap::new(),
        site: None,
    };
    tokio::spawn(app.stop.clone().run_until_cancelled_owned(async move {
        loop {
            renewer.lease.until_held().await;
            if let Err(error) = renewer.run().await {
                tracing::error!("certificates cannot be looked after: {error}");
                sleep(ACME_OUTAGE_BACKOFF.0).await;
            }
        }
    }));
}

struct Renewer {
    app: App,
    lease: Lease,
    authority: Authority,
    ends_backoffs: bool,
    /// Each host's stored certificate as of the change `site`. `None` for one that is unreadable or from another authority.
    issued: HashMap<String, Option<Issued>>,
    site: Option<u64>,
}

impl Renewer {
    /// Looks after the certificates until the job passes to another control plane, which goes on from the stored schedule.
    async fn run(&mut self) -> Result<()> {
        let mut schedule = Schedule::load(&*self.app.store, &self.authority.settings, self.ends_backoffs).await?;
        self.ends_backoffs = false;
        for (host, kept) in
            schedule.hosts.iter().filter(|(_, kept)| kept.backoff.has_failures() && kept.next_attempt() > now())
        {
            tracing::warn!(
                "the last order for {host} failed, and the next attempt is in {} s; see --acme-retry",
                kept.next_attempt() - now()
            );
        }
        while self.lease.is_held() {
            if let Err(error) = self.tend(&mut schedule).await {
                tracing::error!("certificates cannot be looked after: {error}");
                sleep(ACME_OUTAGE_BACKOFF.0).await;
            }
            sleep(CHECK_EVERY).await;
        }
        Ok(())
    }

    async fn tend(&mut self, schedule: &mut Schedule) -> Result<()> {
        let (app, settings) = (self.app.clone(), &self.authority.settings);
        app.site.refresh(&*app.store).await?;
        let log = app.store.log().await?;
        if self.site != Some(log.site) {
            let read = |held: &Certificate| {
                (held.host.clone(), Issued::read(held).filter(|_| held.issuer == settings.directory))
            };
            (self.issued, self.site) =
                (app.store.site().await?.certificates.iter().map(read).collect(), Some(log.site));
        }
        let domains = app.site.domains().into_iter().map(|domain| app.site.host_of(domain));
        let hosts: Vec<String> = domains.chain(settings.more_hosts.iter().cloned()).collect();
        for gone in self.issued.keys().filter(|host| !hosts.contains(host)) {
            app.store.change_site(SiteChange::Certificate(gone.clone(), None)).await?;
        }
        schedule.hosts.retain(|host, kept| hosts.contains(host) || kept.next_attempt() > now());

        self.ask_for_advice(schedule, &hosts).await;
        let due: Vec<_> = hosts.iter().filter(|host| self.is_due(schedule, host)).collect();
        // With nobody to answer, a challenge would only use up the authority's patience.
        if !due.is_empty()
            && app
                .fleet
                .standings(log.head)
                .await?
                .iter()
                .any(|edge| edge.connected && edge.edge.report.snapshot_id != 0)
        {
            for host in due {
                if self.lease.is_held() && schedule.unavailable_until <= now() {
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
        kept.next_attempt() <= now()
            && self.issued(host).is_none_or(|issued| issued.renewal_time(&kept.advice) <= now())
    }

    /// Asks about one certificate at most, so that a slow authority does not hold up the orders for long.
    async fn ask_for_advice(&self, schedule: &mut Schedule, hosts: &[String]) {
        if schedule.unavailable_until > now() {
            return;
        }
        let Authority { client, settings } = &self.authority;
        for host in hosts {
            let unexpired = self.issued(host).filter(|issued| issued.not_after > now());
            let advice = &mut schedule.of(host).advice;
            if let Some(id) = unexpired.and_then(|issued| issued.id.as_ref()).filter(|_| advice.ask_at <= now()) {
                advice.update(client, &settings.directory, host, id).await;
                return schedule.save(&*self.app.store).await;
            }
        }
    }

    async fn renew(&self, schedule: &mut Schedule, host: &str) -> Result<()> {
        let (store, backoff) = (&self.app.store, schedule.of(host).backoff);
        // An order that a crash cuts short counts as an outage, so a server that keeps crashing slows down too.
        schedule.of(host).backoff = backoff.after_an_outage(now());
        schedule.save(&**store).await;
        match self.authority.order(&self.app, host, self.issued(host).and_then(|old| old.id.clone())).await {
            Ok(certificate) => {
                let not_before = now() + self.pause_after(host, &certificate);
                // An authority issues only a few a week, so one is never dropped.
                while let Err(error) =
                    store.change_site(SiteChange::Certificate(host.into(), Some(certificate.clone()))).await
                {
                    tracing::error!("the new certificate for {host} waits to be stored: {error}");
                    sleep(5 * ACME_OUTAGE_BACKOFF.0).await;
                }
                *schedule.of(host) = HostSchedule { not_before, ..HostSchedule::default() };
                schedule.save(&**store).await;
                self.app.metrics.certificates_issued.inc();
                tracing::info!("got a certificate for {host}");
            }
            Err(Failure { error, reply }) => {
                let (now, retry_at) = (now(), reply.retry_at.unwrap_or(0));
                if reply.status == Some(StatusCode::SERVICE_UNAVAILABLE) {
                    schedule.unavailable_until = retry_at;
                }
                let (kept, is_outage) = (schedule.of(host), matches!(error, OrderError::Unreachable(_)));
                kept.backoff = if is_outage { backoff.after_an_outage(now) } else { backoff.after_a_refusal(now) };
                kept.not_before = retry_at;
                let pause_seconds = kept.next_attempt() - now;
                schedule.save(&**store).await;
                self.app.metrics.certificate_errors.inc();
                tracing::error!("no certificate for {host}: {error}; the next attempt is in {pause_seconds} s");
            }
        }
        store.change_site(SiteChange::Challenge(host.into(), None)).await.map(drop)
    }

    /// The seconds for which a new certificate is kept even if it seems due, as it would with a wrong clock.
    fn pause_after(&self, host: &str, new: &Certificate) -> i64 {
        match Issued::read(new) {
            None => RENEWAL_PAUSE_SECONDS,
            Some(new) if new.renewal_time(&Advice::default()) <= now() => new.life_seconds() / 10,
            Some(new) if self.issued(host).is_some() => RENEWAL_PAUSE_SECONDS.min(new.life_seconds() / 10),
            Some(_) => 0,
        }
    }
}

fn now() -> i64 {
    Timestamp::now().as_second()
}
