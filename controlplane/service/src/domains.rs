//! Adding, editing and deleting domains. One request at a time does so, in all the control planes that share a store.

use std::sync::Arc;

use carom_link::DomainId;
use carom_model::domains::DomainInput;
use carom_model::feed::{Position, SiteChange};
use carom_model::link::LinkId;
use carom_model::list::{Index, Scan};
use carom_model::refusal::Refusal;
use carom_store::{LinkReads, SiteItems};
use carom_wire::Domain;

use crate::Result;
use crate::catch_up::CatchUp;
use crate::links::Chains;
use crate::lock::{Held, StoreLock};
use crate::screening::{Objections, Screen};
use crate::site::Site;

pub struct DomainAdmin {
    pub store: Arc<dyn SiteItems>,
    pub links: Arc<dyn LinkReads>,
    pub chains: Arc<Chains>,
    pub site: Arc<Site>,
    pub screen: Arc<Screen>,
    pub catch_up: Arc<CatchUp>,
    /// It cannot become a domain.
    pub admin_host: Option<String>,
    /// Held from reading a domain until its change is stored.
    pub lock: StoreLock,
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
        let had_www = domain.www;
        self.apply(input, &mut domain).await?;
        if domain.www && !had_www {
            self.refuse_loops(&domain).await?;
        }
        Ok(StoredDomain { position: self.save(domain.id, Some(&domain)).await?, domain })
    }

    /// Links that lead to the site at `www.` would come to lead to the domain's own links.
    async fn refuse_loops(&self, changed: &Domain) -> Result<()> {
        let domains = Arc::unwrap_or_clone(self.site.domains());
        let all = domains.all.iter().map(|old| if old.id == changed.id { changed } else { old }).cloned().collect();
        match self.chains.looping_link(&domains.with_stored(all), DomainId(changed.id)).await? {
            Some(link) => Err(Refusal::invalid("www", format_args!("would make the link '{}' loop", link.code)).into()),
            None => Ok(()),
        }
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

    /// Stores the path of `--base-url` with the default domain, if it has changed, so that the edges learn of it.
    pub async fn publish_base_path(&self) -> Result<()> {
        let path = self.site.domains().base_path().to_owned();
        if self.site.domains().all[0].base_path != path {
            let _lock = self.lock().await?;
            let domain = Domain { base_path: path, ..self.site.domains().all[0].clone() };
            self.save(domain.id, Some(&domain)).await?;
        }
        Ok(())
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
    async fn lock(&self) -> Result<Held> {
        let held = self.lock.take().await?;
        self.site.refresh().await.map(|_| held).map_err(Into::into)
    }
}
