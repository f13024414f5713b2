//! Where all clicks come in. Deliveries that wait at the same time are enriched and committed together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use carom_engines::random::random_u64;
use carom_engines::{Clock, EngineError, Result};
use carom_model::feed::{Changes, ChangesQuery, Position};
use carom_model::history::Event;
use carom_model::limits::{ATTRIBUTED_LINKS, SCAN_LINKS, SINK_NICENESS};
use carom_model::outbox::{Clicks, has_room};
use carom_model::webhooks::Webhook;
use carom_stats::{
    AgentCache, Attribution, BatchOutcome, DeliveryQueue, DeliverySender, EnrichedBatch, LogSegment, OwnerId,
    Retention, Stats, Topic,
};
use carom_store::{ChangeLog, LinkReads, Outbox};
use carom_wire::{ClickBatch, Sequence};
use hashbrown::{HashMap, HashSet};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::live::{LiveClick, Subscribers, clicks_of_owners};
use crate::jobs::Jobs;
use crate::metrics::Metrics;
use crate::site::Site;

const TEND_EVERY: Duration = Duration::from_secs(1);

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
    pub(super) parts: SinkParts,
    pub(super) deliveries: DeliverySender,
    /// Locked from when clicks are enriched until they are committed.
    cache: Mutex<LinkCache>,
    pub(super) subscribers: Subscribers,
}

impl Sink {
    /// Starts the thread that counts. It ends when the sink is dropped.
    pub fn start(parts: SinkParts) -> std::io::Result<Arc<Self>> {
        let (deliveries, queue) = DeliveryQueue::open(parts.stats.linger());
        let cache = Mutex::new(LinkCache::new(parts.log.clone(), parts.links.clone()));
        let sink = Arc::new(Self { parts, deliveries, cache, subscribers: Subscribers::default() });
        let (counting, runtime) = (Arc::downgrade(&sink), Handle::current());
        std::thread::Builder::new().name("carom-sink".into()).spawn(move || Self::run(&counting, queue, &runtime))?;
        Ok(sink)
    }

    /// Starts the job that rolls clicks up, and deletes those that are past their retention.
    pub fn tend_stats(self: &Arc<Self>, retention: Retention, jobs: &Jobs) {
        jobs.repeat_alone("tending the stats", TEND_EVERY, (self.clone(), retention), |(sink, retention)| async move {
            Ok(sink.parts.stats.tend(sink.parts.clock.millisecond(), retention).await?)
        });
    }

    /// Returns once the batches are durable: in the topic if there is one, and otherwise in the stats.
    ///
    /// The caller must have checked that their clicks can be read, since a malformed one fails all that share its commit.
    pub async fn deliver(&self, batches: Vec<ClickBatch>) -> Result<()> {
        match &self.parts.topic {
            Some(topic) => topic.produce(batches, self.parts.clock.millisecond()).await,
            None => self.deliveries.deliver(batches).await,
        }
    }

    /// Waits for the clicks that were enriched before this call. All later ones see the store as it is now.
    pub async fn settle(&self) {
        drop(self.cache.lock().await);
    }

    /// Ends every live stream, so that a stop does not wait for them.
    pub fn end_live_streams(&self) {
        self.subscribers.closed.cancel();
    }

    /// Counts the clicks of a log, and returns how many of them were new.
    pub(super) async fn count_log(&self, segments: Vec<LogSegment<ClickBatch>>) -> Result<u64> {
        let (starts, batches): (Vec<_>, Vec<_>) =
            segments.into_iter().map(|one| ((one.boot, one.first_number), one.clicks)).unzip();
        let mut cache = self.cache.lock().await;
        let now_ms = self.parts.clock.millisecond();
        let enriched = starts.into_iter().zip(cache.enrich(batches, now_ms).await?);
        let segments =
            enriched.map(|((boot, first_number), clicks)| LogSegment { boot, first_number, clicks }).collect();
        let counted = self.parts.stats.apply_log(segments, now_ms).await?;
        self.parts.metrics.clicks_counted.inc_by(counted);
        Ok(counted)
    }

    fn run(sink: &Weak<Self>, mut queue: DeliveryQueue, runtime: &Handle) {
        let _ = rustix::process::nice(SINK_NICENESS);
        while let Some(group) = runtime.block_on(queue.next_group())
            && let Some(sink) = sink.upgrade()
        {
            let (batches, replies): (Vec<_>, Vec<_>) = group.into_iter().map(|one| (one.batches, one.reply)).unzip();
            // A panic fails these deliveries, and not all later ones.
            let commit = AssertUnwindSafe(|| runtime.block_on(sink.commit(batches.into_iter().flatten().collect())));
            if let Ok(outcome) = catch_unwind(commit) {
                replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
            }
        }
    }

    async fn commit(&self, batches: Vec<ClickBatch>) -> Result<()> {
        let mut cache = self.cache.lock().await;
        let now_ms = self.parts.clock.millisecond();
        let batches: Arc<[EnrichedBatch]> = cache.enrich(batches, now_ms).await?.into();
        let outcomes = self.parts.stats.apply(batches.clone(), now_ms).await?;
        if let Err(error) = self.queue_for_webhooks(&BatchOutcome::counted(&outcomes, &batches)).await {
            tracing::error!("clicks are counted, and missing from their webhooks: {error}");
        }
        for (enriched, outcome) in batches.iter().zip(outcomes) {
            if outcome == BatchOutcome::Counted {
                self.parts.metrics.clicks_counted.inc_by((enriched.batch.len() - enriched.discarded()) as u64);
                self.parts.metrics.clicks_discarded.inc_by(enriched.discarded() as u64);
                self.subscribers.publish(enriched);
            } else if !enriched.batch.is_empty() {
                self.parts.metrics.batches_repeated.inc();
            }
        }
        Ok(())
    }

    async fn queue_for_webhooks(&self, batches: &[&EnrichedBatch]) -> Result<()> {
        let SinkParts { outbox, clock, .. } = &self.parts;
        let mut hooks_by_owner: HashMap<OwnerId, Vec<Webhook>> = HashMap::new();
        for hook in outbox.webhooks().await?.into_iter().filter(|hook| hook.listens_to(Event::Clicks)) {
            let owner = if hook.for_everyone { OwnerId::EVERYONE } else { OwnerId::of(&hook.owner) };
            hooks_by_owner.entry(owner).or_default().push(hook);
        }
        let mut queued = Vec::new();
        for (owner, clicks) in clicks_of_owners(hooks_by_owner.keys().copied(), batches) {
            let (hooks, count) = (&hooks_by_owner[&owner], clicks.len() as u64);
            // Clicks that will only be counted as dropped are not worth looking up.
            let clicks = if hooks.iter().any(|hook| has_room(hook, count)) {
                let clicks = clicks.iter().map(|click| LiveClick::new(click, 1)).collect();
                let clicks = self.with_addresses(clicks).await?;
                Clicks::Listed(clicks.iter().filter_map(|click| serde_json::to_string(click).ok()).collect())
            } else {
                Clicks::Dropped(count)
            };
            queued.extend(hooks.iter().map(|hook| (hook.id.clone(), clicks.clone())));
        }
        if queued.is_empty() { Ok(()) } else { outbox.queue_clicks(queued, clock.now()).await }
    }
}

/// Remembers the owner and tags of each link that has been clicked, and follows the change log to forget those that change.
struct LinkCache {
    log: Arc<dyn ChangeLog>,
    store: Arc<dyn LinkReads>,
    /// By a hash of the key, which is smaller and needs no allocation. `None` stands for an unknown or erased link.
    links: HashMap<u128, Option<Arc<Attribution>>>,
    /// Lets links with the same owner, domain and tags share one allocation.
    attributions: HashSet<Arc<Attribution>>,
    agents: AgentCache,
    seed: u64,
    /// How far the change log has been read.
    followed: Position,
}

impl LinkCache {
    fn new(log: Arc<dyn ChangeLog>, store: Arc<dyn LinkReads>) -> Self {
        Self {
            log,
            store,
            links: HashMap::new(),
            attributions: HashSet::new(),
            agents: AgentCache::default(),
            seed: random_u64(),
            followed: Position { sequence: Sequence::MAX, ..Position::default() },
        }
    }

    /// Enriches the batches with what the store holds now.
    async fn enrich(&mut self, batches: Vec<ClickBatch>, now_ms: i64) -> Result<Vec<EnrichedBatch>> {
        self.forget_changed_links().await?;
        let mut enriched = Vec::new();
        for batch in batches {
            let attributions = self.attribute(&batch).await?;
            let batch =
                tokio::task::block_in_place(|| EnrichedBatch::new(batch, attributions, &mut self.agents, now_ms));
            enriched.push(batch.map_err(EngineError::failed)?);
        }
        Ok(enriched)
    }

    /// Forgets everything if the cache is full, or if the log no longer tells what has changed.
    async fn forget_changed_links(&mut self) -> Result<()> {
        loop {
            let query = ChangesQuery { after: self.followed.sequence, ..ChangesQuery::default() };
            let Changes { log, entries, .. } = self.log.changes(query).await?;
            let has_no_gap = (log.trimmed..=log.head.sequence).contains(&self.followed.sequence);
            let is_full = self.links.len() >= ATTRIBUTED_LINKS || self.attributions.len() >= ATTRIBUTED_LINKS / 8;
            if log.head.epoch != self.followed.epoch || !has_no_gap || is_full {
                self.links.clear();
                self.attributions.clear();
                self.followed = log.head;
                return Ok(());
            }
            for entry in entries {
                self.links.remove(&self.hash(&entry.key));
                self.followed.sequence = Sequence(entry.sequence);
            }
            if self.followed.sequence == log.head.sequence {
                return Ok(());
            }
        }
    }

    /// Returns each click's attribution, and reads the links that are not cached.
    async fn attribute(&mut self, batch: &ClickBatch) -> Result<Vec<Option<Arc<Attribution>>>> {
        let keys: Vec<&[u8]> = batch.clicks().flatten().map(|click| click.key.as_bytes()).collect();
        let cached: Vec<_> = keys.iter().map(|key| self.links.get(&self.hash(key)).cloned()).collect();
        let mut missing: Vec<&[u8]> =
            keys.iter().zip(&cached).filter(|(_, cached)| cached.is_none()).map(|(key, _)| *key).collect();
        missing.sort_unstable();
        missing.dedup();
        for page in missing.chunks(SCAN_LINKS) {
            let links = self.store.by_keys(page.iter().map(|key| key.to_vec()).collect()).await?;
            for (key, link) in page.iter().zip(links) {
                let attribution = link.as_ref().and_then(Attribution::of);
                let shared =
                    attribution.map(|attribution| self.attributions.get_or_insert(Arc::new(attribution)).clone());
                self.links.insert(self.hash(key), shared);
            }
        }
        let attribution =
            |(key, cached): (&[u8], Option<_>)| cached.or_else(|| self.links.get(&self.hash(key)).cloned()).flatten();
        Ok(keys.into_iter().zip(cached).map(attribution).collect())
    }

    fn hash(&self, key: &[u8]) -> u128 {
        xxh3_128_with_seed(key, self.seed)
    }
}
