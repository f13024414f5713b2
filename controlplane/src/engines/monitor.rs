//! What a control plane says of itself at `/readyz` and `/metrics`. Neither waits long for an engine.

use std::sync::Arc;

use carom_link::{Code, DomainId, KeyBuf};
use futures_util::future::join_all;
use prometheus::core::Collector;
use tokio::time::timeout;

use crate::analytics::{OwnerId, Stats};
use crate::control::Parts;
use crate::engines::{HEALTH_TIMEOUT, Health};
use crate::error::Result;
use crate::http::Monitored;
use crate::store::Store;

pub struct Monitor {
    store: Arc<Health>,
    /// Each engine that is in use, the store included, with its label in `carom_engine_up`.
    engines: Vec<(&'static str, Arc<Health>)>,
}

impl Monitor {
    /// `optional` has a label for each further engine, and its health if it is in use.
    pub fn new(
        store: Arc<dyn Store>,
        stats: Arc<dyn Stats>,
        optional: impl IntoIterator<Item = (&'static str, Option<Arc<Health>>)>,
    ) -> Self {
        let store = Health::new("the database", store, async |store: Arc<dyn Store>| store.log().await.map(drop));
        let stats = Health::new("the stats' database", stats, async |stats: Arc<dyn Stats>| {
            let no_link = KeyBuf::new(DomainId(0), &Code::placeholder(), false);
            stats.totals(vec![(OwnerId::EVERYONE, no_link)]).await.map(drop)
        });
        let store = Arc::new(store);
        let mut engines = vec![("store", store.clone()), ("stats", Arc::new(stats))];
        engines.extend(optional.into_iter().filter_map(|(label, health)| Some((label, health?))));
        Self { store, engines }
    }
}

#[async_trait::async_trait]
impl Monitored for Parts {
    /// A gauge that cannot be read now is left out, since its last value would pass for a current one.
    async fn metrics(&self) -> String {
        let metrics = &self.metrics;
        let (checks, ids, fleet, backlog) = tokio::join!(
            join_all(self.monitor.engines.iter().map(|(_, health)| health.check())),
            timeout(HEALTH_TIMEOUT, self.allocator.update_metrics()),
            timeout(HEALTH_TIMEOUT, self.fleet.update_metrics()),
            timeout(HEALTH_TIMEOUT, self.update_webhook_backlog()),
        );
        let mut down = Vec::new();
        for (&(label, _), check) in self.monitor.engines.iter().zip(checks) {
            metrics.engine_up.with_label_values(&[label]).set(check.is_ok().into());
            down.extend(check.is_err().then_some(label));
        }
        let mut stale: Vec<&dyn Collector> = Vec::new();
        if ids.is_err() || down.contains(&"store") || down.contains(&"etcd") {
            stale.push(&metrics.ids_unleased);
        }
        if down.contains(&"store") || down.contains(&"kafka") {
            stale.push(&metrics.topic_lag);
        }
        if !matches!(fleet, Ok(Ok(()))) {
            stale.extend([&metrics.head as &dyn Collector, &metrics.edges, &metrics.edges_connected]);
            stale.push(&metrics.edge_lag_seconds);
        }
        if !matches!(backlog, Ok(Ok(()))) {
            stale.push(&metrics.webhook_backlog);
        }
        metrics.render_without(&stale)
    }

    /// Only the store counts: without any other engine, links can still be read and changed.
    async fn readiness(&self) -> std::result::Result<(), String> {
        self.monitor.store.check().await.map_err(|error| error.to_string())
    }
}

impl Parts {
    async fn update_webhook_backlog(&self) -> Result<()> {
        let queued: u64 = self.store.webhooks().await?.iter().map(|webhook| webhook.queued).sum();
        self.metrics.webhook_backlog.set(queued.cast_signed());
        Ok(())
    }
}
