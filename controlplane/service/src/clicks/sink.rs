//! Where all clicks come in. Deliveries that wait at the same time are enriched and committed together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use carom_engines::{Clock, Result};
use carom_model::history::Event;
use carom_model::limits::SINK_NICENESS;
use carom_model::outbox::{Clicks, has_room};
use carom_model::webhooks::Webhook;
use carom_stats::{
    Applied, BatchOutcome, DeliveryQueue, DeliverySender, EnrichedBatch, Input, LogSegment, OwnerId, Retention, Row,
    Rows, Stats, Topic,
};
use carom_store::{ChangeLog, LinkReads, Outbox};
use carom_wire::ClickBatch;
use hashbrown::HashMap;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::Presenter;
use super::attribution::LinkCache;
use super::live::{LiveClick, Subscribers};
use crate::jobs::Jobs;
use crate::metrics::Metrics;
use crate::primed_links::PrimedLinks;
use crate::site::Site;

const TEND_EVERY: Duration = Duration::from_secs(1);

pub struct SinkParts {
    pub log: Arc<dyn ChangeLog>,
    pub links: Arc<dyn LinkReads>,
    pub outbox: Arc<dyn Outbox>,
    pub stats: Arc<dyn Stats>,
    /// With a topic, deliveries go there, and a [`TopicConsumer`](super::TopicConsumer) has them counted.
    pub topic: Option<Arc<Topic>>,
    pub presenter: Arc<Presenter>,
    pub primed: Arc<PrimedLinks>,
    pub site: Arc<Site>,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LogAge {
    Past,
    /// Its clicks have just happened, so webhooks and live streams hear of them.
    Live,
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
        let cache = Mutex::new(LinkCache::new(
            parts.log.clone(),
            parts.links.clone(),
            parts.presenter.tag_names.clone(),
            parts.primed.clone(),
        ));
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

    pub fn presenter(&self) -> Arc<Presenter> {
        self.parts.presenter.clone()
    }

    /// Ends every live stream, so that a stop does not wait for them.
    pub fn end_live_streams(&self) {
        self.subscribers.closed.cancel();
    }

    /// Counts the clicks of a log, and returns how many of them were new.
    pub(crate) async fn count_log(&self, segments: Vec<LogSegment<ClickBatch>>, age: LogAge) -> Result<u64> {
        let (starts, batches): (Vec<_>, Vec<_>) =
            segments.into_iter().map(|one| ((one.boot, one.first_number), one.clicks)).unzip();
        let mut cache = self.cache.lock().await;
        let now_ms = self.parts.clock.millisecond();
        let enriched = starts.into_iter().zip(cache.enrich(batches, now_ms).await?);
        let segments =
            enriched.map(|((boot, first_number), clicks)| LogSegment { boot, first_number, clicks }).collect();
        let Applied { rows, .. } = self.parts.stats.count(Input::Segments(segments), now_ms).await?;
        if age == LogAge::Live {
            self.pass_on(&rows).await;
        }
        let counted = rows.rows.len() as u64;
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
        let Applied { outcomes, rows } = self.parts.stats.count(Input::Batches(batches.clone()), now_ms).await?;
        self.pass_on(&rows).await;
        for (enriched, outcome) in batches.iter().zip(outcomes) {
            if outcome == BatchOutcome::Counted {
                self.parts.metrics.clicks_counted.inc_by((enriched.batch.len() - enriched.discarded()) as u64);
                self.parts.metrics.clicks_discarded.inc_by(enriched.discarded() as u64);
            } else if !enriched.batch.is_empty() {
                self.parts.metrics.batches_repeated.inc();
            }
        }
        Ok(())
    }

    async fn pass_on(&self, rows: &Rows) {
        self.subscribers.publish(rows);
        if let Err(error) = self.queue_for_webhooks(rows).await {
            tracing::error!("clicks are counted, and missing from their webhooks: {error}");
        }
    }

    async fn queue_for_webhooks(&self, all: &Rows) -> Result<()> {
        let SinkParts { outbox, presenter, clock, .. } = &self.parts;
        let mut hooks_by_owner: HashMap<OwnerId, Vec<Webhook>> = HashMap::new();
        for hook in outbox.webhooks().await?.into_iter().filter(|hook| hook.listens_to(Event::Clicks)) {
            let owner = if hook.for_everyone { OwnerId::EVERYONE } else { OwnerId::of(&hook.owner) };
            hooks_by_owner.entry(owner).or_default().push(hook);
        }
        let mut rows_by_owner: HashMap<OwnerId, Vec<Row>> = HashMap::new();
        for row in all.rows.iter().take_while(|_| !hooks_by_owner.is_empty()) {
            let listening =
                [row.owner, OwnerId::EVERYONE].into_iter().filter(|owner| hooks_by_owner.contains_key(owner));
            listening.for_each(|owner| rows_by_owner.entry(owner).or_default().push(*row));
        }
        let mut queued = Vec::new();
        for (owner, rows) in rows_by_owner {
            let (hooks, count) = (&hooks_by_owner[&owner], rows.len() as u64);
            // Clicks that will only be counted as dropped are not worth looking up.
            let clicks = if hooks.iter().any(|hook| has_room(hook, count)) {
                let clicks = presenter.present(all, &rows).await?.into_iter().flatten();
                Clicks::Listed(
                    clicks.filter_map(|click| serde_json::to_string(&LiveClick { click, weight: 1 }).ok()).collect(),
                )
            } else {
                Clicks::Dropped(count)
            };
            queued.extend(hooks.iter().map(|hook| (hook.id.clone(), clicks.clone())));
        }
        if queued.is_empty() { Ok(()) } else { outbox.queue_clicks(queued, clock.now()).await }
    }
}
