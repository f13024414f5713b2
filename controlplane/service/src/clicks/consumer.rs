//! Has the clicks in this control plane's share of the Kafka topic counted.
//!
//! The partitions are dealt out among the running control planes, in the order of their ids. While one joins or leaves, two
//! may read the same partition. That does no harm, since a batch counts once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::{Progress, RecordKey, Records, Swap};
use carom_stats::{Fetched, Topic};
use carom_store::{Notes, Peers};

use super::Sink;
use crate::Result;
use crate::jobs::Jobs;

/// How often the topic is asked for more, once all of it has been counted.
const POLL_EVERY: Duration = Duration::from_millis(200);

pub struct TopicConsumer {
    pub topic: Arc<Topic>,
    pub sink: Arc<Sink>,
    pub peers: Arc<dyn Peers>,
    /// This process's id among the peers.
    pub id: u64,
    /// They have the offset of each partition.
    pub records: Arc<dyn Records>,
    /// Earlier versions kept all offsets in one note.
    pub notes: Arc<dyn Notes>,
}

impl TopicConsumer {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat("counting the topic's clicks", POLL_EVERY, Arc::new(self), Self::step);
    }

    /// The offsets are saved after the batches are counted. A crash in between repeats batches, which the stats ignore.
    async fn step(self: Arc<Self>) -> Result<Progress> {
        let (list, metrics) = (format!("offsets of {}", self.topic.name()), &self.sink.parts.metrics);
        let (ours, stored) = (self.own_partitions().await?, self.records.records(&list).await?);
        let saved = |partition: usize| stored.get(&partition.to_string());
        let lacks_one = ours.iter().any(|&partition| saved(partition).is_none());
        let noted: Vec<i64> = if lacks_one { self.notes.json_note(&list).await? } else { Vec::new() };
        let start =
            |partition: usize| saved(partition).and_then(|text| text.parse().ok()).or(noted.get(partition).copied());
        let mut offsets: BTreeMap<_, _> =
            ours.iter().map(|&partition| (partition, start(partition).unwrap_or(0))).collect();

        let Fetched { batches, lag } = self.topic.fetch(&mut offsets).await?;
        metrics.topic_partitions.set(ours.len() as i64);
        metrics.topic_lag.set(lag + batches.len() as i64);
        if !batches.is_empty() {
            self.sink.deliveries.deliver(batches).await?;
        }
        let swap = |(&partition, offset): (&usize, &i64)| Swap {
            key: RecordKey::new(&list, partition),
            old: saved(partition).cloned(),
            new: offset.to_string(),
        };
        let swaps: Vec<_> = offsets.iter().map(swap).filter(|swap| swap.old.as_ref() != Some(&swap.new)).collect();
        let has_moved = !swaps.is_empty() && self.records.swap_records(swaps).await?;
        metrics.topic_lag.set(lag);
        Ok(Progress::more_if(lag > 0 && has_moved))
    }

    async fn own_partitions(&self) -> Result<Vec<usize>> {
        let mut running = self.peers.running_peers(self.sink.parts.clock.millisecond()).await?;
        running.sort_unstable();
        let (place, count) = (running.binary_search(&self.id), self.topic.partition_count().await?);
        Ok(place.map(|place| (place..count).step_by(running.len()).collect()).unwrap_or_default())
    }
}
