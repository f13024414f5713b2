//! What a control plane says of itself at `/readyz` and `/metrics`. Neither waits long for an engine.

use std::sync::Arc;

use carom_engines::{HEALTH_TIMEOUT, Health, Result};
use carom_link::{Code, DomainId, KeyBuf};
use carom_stats::{OwnerId, Stats, StatsKey};
use carom_store::{ChangeLog, Outbox};
use futures_util::future::join_all;
use prometheus::core::Collector;
use tokio::time::timeout;

use crate::codes::Allocator;
use crate::feed::Fleet;
use crate::metrics::Metrics;

pub struct Monitor {
    /// Each engine that is in use, with its label in `carom_engine_up`. It begins with [`Self::required_engines`].
    pub engines: Vec<(&'static str, Arc<Health>)>,
    pub allocator: Arc<Allocator>,
    pub fleet: Arc<Fleet>,
    pub outbox: Arc<dyn Outbox>,
    pub metrics: Arc<Metrics>,
}

impl Monitor {
    /// The store and the stats, which every control plane has.
    pub fn required_engines(store: Arc<dyn ChangeLog>, stats: Arc<dyn Stats>) -> Vec<(&'static str, Arc<Health>)> {
        let store = Health::new("the database", store, async |store: Arc<dyn ChangeLog>| store.log().await.map(drop));
        let stats = Health::new("the stats' database", stats, async |stats: Arc<dyn Stats>| {
            let no_link =
                StatsKey { owner: OwnerId::EVERYONE, key: KeyBuf::new(DomainId::DEFAULT, &Code::placeholder(), false) };
            stats.totals(vec![no_link]).await.map(drop)
        });
        vec![("store", store.into()), ("stats", stats.into())]
    }

    /// Only the store counts: without any other engine, links can still be read and changed.
    pub async fn check_readiness(&self) -> Result<()> {
        self.engines[0].1.check().await
    }

    /// Prometheus text. A gauge that cannot be read now is left out, since its last value would pass for a current one.
    pub async fn render_metrics(&self) -> String {
        let metrics = &self.metrics;
        let (checks, ids, fleet, webhooks) = tokio::join!(
            join_all(self.engines.iter().map(|(_, health)| health.check())),
            timeout(HEALTH_TIMEOUT, self.allocator.update_metrics()),
            timeout(HEALTH_TIMEOUT, self.fleet.update_metrics()),
            timeout(HEALTH_TIMEOUT, self.outbox.webhooks()),
        );
        let mut down = Vec::new();
        for (&(label, _), check) in self.engines.iter().zip(checks) {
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
            stale
                .extend([&metrics.head, &metrics.edges, &metrics.edges_connected].map(|gauge| gauge as &dyn Collector));
            stale.push(&metrics.edge_lag_seconds);
        }
        match webhooks {
            Ok(Ok(all)) => metrics.webhook_backlog.set(all.iter().map(|webhook| webhook.queued.cast_signed()).sum()),
            _ => stale.push(&metrics.webhook_backlog),
        }
        metrics.render_without(&stale)
    }
}
