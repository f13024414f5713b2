//! Adding, editing and deleting domains. One request at a time does so, in all the control planes that share a store.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::Clock;
use carom_engines::random::random_id;
use carom_link::DomainId;
use carom_model::domains::DomainInput;
use carom_model::feed::{Position, SiteChange};
use carom_model::limits::QUEUE_TIMEOUT;
use carom_model::link::LinkId;
use carom_model::list::{Index, Scan};
use carom_model::refusal::Refusal;
use carom_store::{JobLeases, LinkReads, Put, SiteItems};
use carom_wire::Domain;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::catch_up::CatchUp;
use crate::screening::{Objections, Screen};
use crate::site::Site;

const JOB: &str = "changing the domains";
/// How long the lock is held at most. Screening a domain's three pages takes less.
const LOCK_MS: i64 = 40_000;
const LOCK_POLL: Duration = Duration::from_millis(50);

pub struct DomainAdmin {
    pub store: Arc<dyn SiteItems>,
    pub links: Arc<dyn LinkReads>,
    pub leases: Arc<dyn JobLeases>,
    pub site: Arc<Site>,
    pub screen: Arc<Screen>,
    pub catch_up: Arc<CatchUp>,
    /// It cannot become a domain.
    pub admin_host: Option<String>,
    pub clock: Clock,
    /// This process's own requests queue here for the lock in the store.
    pub queue: Arc<Mutex<()>>,
}

/// A domain as it has been stored, and the change for which to ask for a receipt.
pub struct StoredDomain {
    pub domain: Domain,
    pub position: Position,
}

impl DomainAdmin {
    pub fn named(&self, host: &str) -> Result<Domain, Refusal> {
        self.site.domains().find(host).cloned().ok_or(Refusal::NotFound("host: there is no such domain"))
    }

    /// Returns the host in lower case and punycode, if a domain can be added with it.
    pub fn check_new_host(&self, host: &str) -> Result<String, Refusal> {
        self.site.domains().check_new_host(host, self.admin_host.as_deref())
    }

    pub async fn add(&self, input: DomainInput) -> Result<StoredDomain> {
        let _lock = self.lock().await?;
        let mut domain =
            Domain { host: self.check_new_host(input.host.as_deref().unwrap_or_default())?, ..Domain::default() };
        self.apply(input, &mut domain).await?;
        domain.id = self.store.next_domain_id().await?;
        Ok(StoredDomain { position: self.save(domain.id, Some(&domain)).await?, domain })
    }

    pub async fn edit(&self, host: &str, input: DomainInput) -> Result<StoredDomain> {
        let _lock = self.lock().await?;
        let mut domain = self.named(host)?;
        if input.host.as_ref().is_some_and(|host| *host != domain.host) {
            return Err(Refusal::invalid("host", "never changes, since links with it may be in print").into());
        }
        self.apply(input, &mut domain).await?;
        Ok(StoredDomain { position: self.save(domain.id, Some(&domain)).await?, domain })
    }

    pub async fn delete(&self, host: &str) -> Result<Position> {
        let _lock = self.lock().await?;
        let id = DomainId(self.named(host)?.id);
        if id == DomainId::DEFAULT {
            return Err(Refusal::conflict("host: is the default domain, which --base-url sets").into());
        } else if !self.links.scan(Scan::oldest(Index::Domain(id), LinkId::NONE, 1)).await?.is_empty() {
            return Err(Refusal::conflict("host: has links, whose codes stay taken even when they are revoked").into());
        }
        self.save(id.0, None).await
    }

    /// Removes the listed addresses from the domains that send visitors there.
    pub(crate) async fn drop_pages(&self, objections: &Objections) -> Result<()> {
        if objections.is_empty() {
            return Ok(());
        }
        let _lock = self.lock().await?;
        for old in &self.site.domains().all {
            let mut domain = old.clone();
            for page in [&mut domain.root_url, &mut domain.not_found_url, &mut domain.expired_url] {
                if let Some(url) = page.take_if(|url| objections.contains_key(url)) {
                    tracing::warn!("{} no longer leads to {url}: {}", old.host, objections[&url]);
                }
            }
            if domain != *old {
                self.save(domain.id, Some(&domain)).await?;
            }
        }
        Ok(())
    }

    async fn apply(&self, input: DomainInput, domain: &mut Domain) -> Result<()> {
        let pages = input.apply(domain, &self.site.domains())?;
        Ok(self.screen.check(pages.iter().map(|(field, url)| (field.clone(), url.as_str())).collect()).await?)
    }

    async fn save(&self, id: u32, domain: Option<&Domain>) -> Result<Position> {
        // The default domain's host is not stored, since it follows `--base-url`.
        let host = domain.filter(|_| id != DomainId::DEFAULT.0).map(|domain| domain.host.clone()).unwrap_or_default();
        let stored = domain.map(|domain| Domain { host, ..domain.clone() });
        let position = self.store.change_site(SiteChange::domain(id, stored)).await?;
        // The caller's next request may go to another control plane.
        tokio::try_join!(self.site.refresh(), self.catch_up.elsewhere())?;
        Ok(position)
    }

    /// This process's copy of the domains is up to date when this returns.
    async fn lock(&self) -> Result<DomainsLock> {
        let place = Some(self.queue.clone().lock_owned().await);
        let lock = DomainsLock { leases: self.leases.clone(), holder: random_id(), place };
        let (began, now_ms) = (Instant::now(), || self.clock.millisecond());
        while self.leases.take_job(JOB, lock.holder, now_ms(), now_ms() + LOCK_MS).await? == Put::Rejected {
            if began.elapsed() > QUEUE_TIMEOUT {
                return Err(Refusal::unavailable("another control plane is changing the domains").into());
            }
            sleep(LOCK_POLL).await;
        }
        self.site.refresh().await?;
        Ok(lock)
    }
}

/// Held from reading a domain until its change is stored.
struct DomainsLock {
    leases: Arc<dyn JobLeases>,
    holder: u64,
    /// It is given up once the store has freed the lock, so that the next in the queue gets that at its first try.
    place: Option<OwnedMutexGuard<()>>,
}

impl Drop for DomainsLock {
    fn drop(&mut self) {
        let (leases, holder, place) = (self.leases.clone(), self.holder, self.place.take());
        tokio::spawn(async move {
            let _place = place;
            leases.release_job(JOB, holder).await
        });
    }
}
