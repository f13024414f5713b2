//! This process's copy of the site: the domains, their certificates and ACME challenges.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use carom_engines::{Progress, Result};
use carom_model::domains::Domains;
use carom_model::feed::Log;
use carom_store::{ChangeLog, SiteItems};
use carom_wire::{ItemizedSite, Sequence};
use tokio::sync::Mutex;

use crate::jobs::Jobs;

/// How often the copy is compared with the store, which another process may have changed.
const REFRESH_EVERY: Duration = Duration::from_secs(1);

pub struct Site {
    log: Arc<dyn ChangeLog>,
    store: Arc<dyn SiteItems>,
    copy: ArcSwap<Copy>,
    refreshing: Mutex<()>,
}

struct Copy {
    /// The epoch and the sequence of the site's last change. `None` before the store has been read.
    version: Option<(u64, Sequence)>,
    items: Arc<ItemizedSite>,
    domains: Arc<Domains>,
}

impl Site {
    /// Adds the stored domains to `defaults`.
    pub async fn load(log: Arc<dyn ChangeLog>, store: Arc<dyn SiteItems>, defaults: Domains) -> Result<Self> {
        let copy = ArcSwap::from_pointee(Copy { version: None, items: Arc::default(), domains: defaults.into() });
        let site = Self { log, store, copy, refreshing: Mutex::default() };
        site.refresh().await.map(|_| site)
    }

    pub fn start(self: &Arc<Self>, jobs: &Jobs) {
        jobs.repeat("reading the domains", REFRESH_EVERY, self.clone(), |site| async move {
            site.refresh().await?;
            Ok(Progress::Done)
        });
    }

    pub fn domains(&self) -> Arc<Domains> {
        self.copy.load().domains.clone()
    }

    /// Reads the site again if the store has a newer one. Returns the log that showed whether it has.
    pub async fn refresh(&self) -> Result<Log> {
        let _refreshing = self.refreshing.lock().await;
        let log = self.log.log().await?;
        if self.held_as_of(log).is_none() {
            let stored = self.store.site().await?;
            self.copy.store(Arc::new(Copy {
                version: Some((log.head.epoch, Sequence(stored.sequence))),
                items: ItemizedSite::of(&stored).into(),
                domains: Domains::clone(&self.domains()).with_stored(stored.domains).into(),
            }));
        }
        Ok(log)
    }

    /// The site as edges fetch it, item by item. `None` if it has changed again since `log` was read.
    pub(crate) async fn items_as_of(&self, log: Log) -> Result<Option<Arc<ItemizedSite>>> {
        if self.held_as_of(log).is_none() {
            self.refresh().await?;
        }
        Ok(self.held_as_of(log))
    }

    /// The whole site, straight from the store.
    pub(crate) async fn read(&self) -> Result<carom_wire::Site> {
        self.store.site().await
    }

    fn held_as_of(&self, log: Log) -> Option<Arc<ItemizedSite>> {
        let copy = self.copy.load();
        (copy.version == Some((log.head.epoch, log.site))).then(|| copy.items.clone())
    }
}
