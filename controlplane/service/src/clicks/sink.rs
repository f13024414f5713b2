//! Where all clicks come in. Deliveries that wait at the same time are enriched and committed together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use carom_engines::{Clock, Result};
use carom_model::limits::SINK_NICENESS;
use carom_stats::{BatchOutcome, DeliveryQueue, DeliverySender, EnrichedBatch, LogSegment, Stats, Topic};
use carom_store::{ChangeLog, LinkReads, Outbox};
use carom_wire::ClickBatch;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::link_cache::LinkCache;
use super::live::Subscribers;
use super::webhooks::ClickWebhooks;
use crate::metrics::Metrics;
use crate::site::Site;

pub struct SinkParts {
    pub log: Arc<dyn ChangeLog>,
    pub links: Arc<dyn LinkReads>,
    pub outbox: Arc<dyn Outbox>,
    pub stats: Arc<dyn Stats>,
    /// With a topic, deliveries go there, and a [`TopicConsumer`](super::TopicConsumer) has them counted.
    pub topic: Option<Arc<Topic>>,
    pub site: Arc<Site>,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
}

pub struct Sink {
    topic: Option<Arc<Topic>>,
    deliveries: DeliverySender,
    counter: Arc<Counter>,
}

/// What the sink shares with its thread.
struct Counter {
    stats: Arc<dyn Stats>,
    /// Locked from when clicks are enriched until they are committed.
    cache: Mutex<LinkCache>,
    webhooks: ClickWebhooks,
    subscribers: Subscribers,
    metrics: Arc<Metrics>,
    clock: Clock,
}

impl Sink {
    /// Starts the thread that counts. It ends when the sink is dropped.
    pub fn start(
        SinkParts { log, links, outbox, stats, topic, site, metrics, clock }: SinkParts,
    ) -> std::io::Result<Self> {
        let (deliveries, queue) = DeliveryQueue::open(stats.linger());
        let counter = Arc::new(Counter {
            stats,
            cache: Mutex::new(LinkCache::new(log, links.clone())),
            webhooks: ClickWebhooks { outbox, links, site },
            subscribers: Subscribers::default(),
            metrics,
            clock,
        });
        let (counting, runtime) = (counter.clone(), Handle::current());
        std::thread::Builder::new().name("carom-sink".into()).spawn(move || counting.run(queue, &runtime))?;
        Ok(Self { topic, deliveries, counter })
    }

    /// Returns once the batches are durable: in the topic if there is one, and otherwise in the stats.
    ///
    /// The caller must have checked that their clicks can be read, since a malformed one fails all that share its commit.
    pub async fn deliver(&self, batches: Vec<ClickBatch>) -> Result<()> {
        match &self.topic {
            Some(topic) => topic.produce(batches, self.counter.clock.millisecond()).await,
            None => self.count(batches).await,
        }
    }

    /// Waits for the clicks that were enriched before this call. All later ones see the store as it is now.
    pub async fn settle(&self) {
        drop(self.counter.cache.lock().await);
    }

    /// Ends every live stream, so that a stop does not wait for them.
    pub fn end_live_streams(&self) {
        self.counter.subscribers.close();
    }

    /// Returns once the batches are in the stats.
    pub(super) async fn count(&self, batches: Vec<ClickBatch>) -> Result<()> {
        self.deliveries.deliver(batches).await
    }

    /// Counts the clicks of a log, and returns how many of them were new.
    pub(super) async fn count_log(&self, segments: Vec<LogSegment<ClickBatch>>) -> Result<u64> {
        let (starts, batches): (Vec<_>, Vec<_>) =
            segments.into_iter().map(|one| ((one.boot, one.first_number), one.clicks)).unzip();
        let mut cache = self.counter.cache.lock().await;
        let now_ms = self.counter.clock.millisecond();
        let enriched = starts.into_iter().zip(cache.enrich(batches, now_ms).await?);
        let segments =
            enriched.map(|((boot, first_number), clicks)| LogSegment { boot, first_number, clicks }).collect();
        let counted = self.counter.stats.apply_log(segments, now_ms).await?;
        self.counter.metrics.clicks_counted.inc_by(counted);
        Ok(counted)
    }

    pub(super) fn subscribers(&self) -> &Subscribers {
        &self.counter.subscribers
    }
}

impl Counter {
    fn run(&self, mut queue: DeliveryQueue, runtime: &Handle) {
        let _ = rustix::process::nice(SINK_NICENESS);
        while let Some(group) = runtime.block_on(queue.next_group()) {
            let (batches, replies): (Vec<_>, Vec<_>) = group.into_iter().map(|one| (one.batches, one.reply)).unzip();
            // A panic fails these deliveries, and not all later ones.
            let commit = AssertUnwindSafe(|| runtime.block_on(self.commit(batches.into_iter().flatten().collect())));
            if let Ok(outcome) = catch_unwind(commit) {
                replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
            }
        }
    }

    async fn commit(&self, batches: Vec<ClickBatch>) -> Result<()> {
        let mut cache = self.cache.lock().await;
        let now_ms = self.clock.millisecond();
        let batches: Arc<[EnrichedBatch]> = cache.enrich(batches, now_ms).await?.into();
        let outcomes = self.stats.apply(batches.clone(), now_ms).await?;
        if let Err(error) = self.webhooks.queue(&BatchOutcome::counted(&outcomes, &batches), self.clock.now()).await {
            tracing::error!("clicks are counted, and missing from their webhooks: {error}");
        }
        for (enriched, outcome) in batches.iter().zip(outcomes) {
            if outcome == BatchOutcome::Counted {
                self.metrics.clicks_counted.inc_by((enriched.batch.len() - enriched.discarded()) as u64);
                self.metrics.clicks_discarded.inc_by(enriched.discarded() as u64);
                self.subscribers.publish(enriched);
            } else if !enriched.batch.is_empty() {
                self.metrics.batches_repeated.inc();
            }
        }
        Ok(())
    }
}
