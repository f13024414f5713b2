//! The hosts under which this installation's links live, and what may be a code or a target there.

mod change;
mod routes;
mod turn;

use std::sync::Arc;

use arc_swap::ArcSwap;
use carom_link::{DomainId, TargetRules};
use carom_wire::{Domain, ItemizedSite};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::Mutex;
use url::Url;

pub use self::change::{add_plain, check_host, drop_pages};
pub use self::routes::router;
use crate::abuse::Words;
use crate::http::Problem;
use crate::store::{self, Log, Store};

/// What a path may hold as it is.
const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'+')
    .remove(b'&')
    .remove(b'@')
    .remove(b'/');

pub struct Site {
    base_url: Url,
    pub words: Words,
    current: ArcSwap<Current>,
    refreshing: Mutex<()>,
    changing: Mutex<()>,
}

#[derive(Default)]
pub struct Current {
    /// The epoch and the sequence of the change that made it so.
    version: Option<(u64, u64)>,
    /// The domains, certificates and challenges, as edges fetch them.
    items: Arc<ItemizedSite>,
    /// The default one first, with its host filled in.
    domains: Vec<Domain>,
    pub target_rules: TargetRules,
}

impl Site {
    /// It has no domain before [`refresh`](Self::refresh).
    pub fn new(base_url: Url, extra_schemes: Vec<String>, words: Words) -> Self {
        let current = Current { target_rules: TargetRules { own: Vec::new(), extra_schemes }, ..Current::default() };
        Self {
            base_url,
            words,
            current: ArcSwap::from_pointee(current),
            refreshing: Mutex::default(),
            changing: Mutex::default(),
        }
    }

    pub async fn refresh(&self, store: &dyn Store) -> store::Result<()> {
        let (_turn, old) = (self.refreshing.lock().await, self.current());
        let log = store.log().await?;
        if old.version != Some((log.head.epoch, log.site)) {
            let stored = store.site().await?;
            let (version, items) = (Some((log.head.epoch, stored.sequence)), Arc::new(ItemizedSite::of(&stored)));
            let (default, others): (Vec<_>, Vec<_>) =
                stored.domains.into_iter().partition(|domain| domain.id == DomainId::DEFAULT.0);
            let default = Domain {
                host: self.base_url.host_str().unwrap_or_default().into(),
                ..default.into_iter().next().unwrap_or_default()
            };
            let domains: Vec<_> = [default].into_iter().chain(others).collect();
            let own = domains.iter().map(|domain| self.url_at(&domain.host)).collect();
            let target_rules = TargetRules { own, extra_schemes: old.target_rules.extra_schemes.clone() };
            self.current.store(Arc::new(Current { version, items, domains, target_rules }));
        }
        Ok(())
    }

    /// `None` if the site has changed again since `log` was read.
    pub async fn items_as_of(&self, log: Log, store: &dyn Store) -> store::Result<Option<Arc<ItemizedSite>>> {
        let held = || Some(self.current()).filter(|site| site.version == Some((log.head.epoch, log.site)));
        if held().is_none() {
            self.refresh(store).await?;
        }
        Ok(held().map(|site| site.items.clone()))
    }

    pub fn current(&self) -> Arc<Current> {
        self.current.load_full()
    }

    /// The domain that a request names, with or without its port, or the default one.
    pub fn domain(&self, name: Option<&str>) -> Result<DomainId, Problem> {
        let unknown = || Problem::invalid("domain", "is not a domain of this server; GET /v1/domains lists them");
        name.map_or(Ok(DomainId::DEFAULT), |name| self.find(name).map(|domain| DomainId(domain.id)).ok_or_else(unknown))
    }

    pub fn domains(&self) -> Vec<DomainId> {
        self.current().domains.iter().map(|domain| DomainId(domain.id)).collect()
    }

    /// Where the domains themselves lead.
    pub fn pages(&self) -> Vec<String> {
        let domains = self.current().domains.clone();
        domains
            .into_iter()
            .flat_map(|domain| [domain.root_url, domain.not_found_url, domain.expired_url])
            .flatten()
            .collect()
    }

    pub fn host_of(&self, id: DomainId) -> String {
        self.current()
            .domains
            .iter()
            .find(|domain| domain.id == id.0)
            .map(|domain| domain.host.clone())
            .unwrap_or_default()
    }

    /// Every domain has the scheme and the port of the default one, as the same edges serve them all.
    pub fn short_url(&self, domain: DomainId, code: &str) -> String {
        let port = self.base_url.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{}{port}/{}", self.base_url.scheme(), self.host_of(domain), utf8_percent_encode(code, PATH))
    }

    /// The DNS record (RFC 9460) that lets a browser use HTTP/3 for its first visit. `None` unless links use HTTPS and a name.
    pub fn https_record(&self, host: &str) -> Option<String> {
        let has_name = matches!(url::Host::parse(host), Ok(url::Host::Domain(_)));
        (has_name && self.base_url.scheme() == "https").then(|| match self.base_url.port() {
            None => format!("{host}. 3600 IN HTTPS 1 . alpn=\"h3,h2\""),
            Some(port) => format!("_{port}._https.{host}. 3600 IN HTTPS 1 {host}. alpn=\"h3,h2\""),
        })
    }

    /// A registered domain wins over a default one that has come to have its host, as it does on the edges.
    fn find(&self, name: &str) -> Option<Domain> {
        let url = Url::parse(&format!("http://{name}")).ok()?;
        self.current()
            .domains
            .iter()
            .rfind(|domain| url.host_str().map(|host| host.trim_end_matches('.')) == Some(&domain.host))
            .cloned()
    }

    fn url_at(&self, host: &str) -> Url {
        let mut url = self.base_url.clone();
        let _ = url.set_host(Some(host));
        url
    }
}
