//! Where all clicks come in. Deliveries that wait at the same time are described and committed together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use carom_wire::ClickBatch;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::announce::announce;
use super::describe::Described;
use super::directory::Directory;
use super::live::Live;
use super::{Run, Stats};
use crate::domains::Site;
use crate::limits::{DELIVERIES_PER_COMMIT, DELIVERY_QUEUE, QUEUE_TIMEOUT, SINK_NICENESS};
use crate::metrics::Metrics;
use crate::store::{Result, Store, StoreError};

type Delivery = (Vec<ClickBatch>, oneshot::Sender<Result<()>>);

pub struct Sink {
    deliveries: mpsc::Sender<Delivery>,
    counter: Arc<Counter>,
    pub live: Arc<Live>,
}

struct Counter {
    store: Arc<dyn Store>,
    site: Arc<Site>,
    stats: Arc<dyn Stats>,
    /// Held from describing clicks until they are committed.
    directory: Mutex<Directory>,
    metrics: Arc<Metrics>,
}

impl Sink {
    pub fn start(
        store: Arc<dyn Store>,
        stats: Arc<dyn Stats>,
        site: Arc<Site>,
        metrics: Arc<Metrics>,
    ) -> std::io::Result<Self> {
        let (deliveries, queue) = mpsc::channel(DELIVERY_QUEUE);
        let counter =
            Arc::new(Counter { stats, directory: Mutex::new(Directory::new(store.clone())), store, site, metrics });
        let live = Arc::new(Live::default());
        let (counting, streaming, runtime) = (counter.clone(), live.clone(), Handle::current());
        std::thread::Builder::new()
            .name("carom-sink".into())
            .spawn(move || counting.run(queue, &streaming, &runtime))?;
        Ok(Self { deliveries, counter, live })
    }

    /// Returns once the batches are counted and durable.
    pub async fn deliver(&self, batches: Vec<ClickBatch>) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.deliveries.send_timeout((batches, reply), QUEUE_TIMEOUT).await.map_err(|_| StoreError::Busy)?;
        outcome.await.map_err(|_| StoreError::Failed("the clicks were not counted".into()))?
    }

    /// Counts runs of a click log, each with its boot and first number. Says how many clicks were new.
    pub async fn ingest(&self, runs: Vec<((u64, u64), ClickBatch)>) -> Result<u64> {
        let (names, batches): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        let mut directory = self.counter.directory.lock().await;
        let described = names.into_iter().zip(directory.describe(batches).await?);
        let runs = described.map(|((boot, first_number), clicks)| Run { boot, first_number, clicks }).collect();
        let counted = self.counter.stats.apply_runs(runs).await?;
        self.counter.metrics.clicks_counted.inc_by(counted);
        Ok(counted)
    }

    /// Waits for the clicks that were described before this call. All later ones see the store as it is now.
    pub async fn settle(&self) {
        drop(self.counter.directory.lock().await);
    }
}

impl Counter {
    fn run(&self, mut queue: mpsc::Receiver<Delivery>, live: &Live, runtime: &Handle) {
        let _ = rustix::process::nice(SINK_NICENESS);
        let mut waiting = Vec::new();
        while queue.blocking_recv_many(&mut waiting, DELIVERIES_PER_COMMIT) > 0 {
            let (batches, replies): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
            // A panic fails these deliveries, and not all later ones.
            let count =
                AssertUnwindSafe(|| runtime.block_on(self.count(batches.into_iter().flatten().collect(), live)));
            if let Ok(outcome) = catch_unwind(count) {
                replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
            }
        }
    }

    async fn count(&self, batches: Vec<ClickBatch>, live: &Live) -> Result<()> {
        let mut directory = self.directory.lock().await;
        let batches: Arc<[Described]> = directory.describe(batches).await?.into();
        let are_new = self.stats.apply(batches.clone()).await?;
        let new = batches.iter().zip(&are_new).filter_map(|(batch, is_new)| is_new.then_some(batch)).collect();
        if let Err(error) = announce(&*self.store, &self.site, new).await {
            tracing::error!("clicks are counted, and missing from their webhooks: {error}");
        }
        for (described, is_new) in batches.iter().zip(are_new) {
            if is_new {
                self.metrics.clicks_counted.inc_by((described.batch.len() - described.discarded()) as u64);
                self.metrics.clicks_discarded.inc_by(described.discarded() as u64);
                live.publish(described);
            } else if !described.batch.is_empty() {
                self.metrics.batches_repeated.inc();
            }
        }
        Ok(())
    }
}
