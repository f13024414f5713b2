//! Counts the batches that come through the Kafka topic, and keeps in the store's notes how far it has got.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use carom_engines::Progress;
use carom_stats::{Fetched, PartitionCounts, Topic};
use carom_store::Notes;

use super::Sink;
use crate::Result;
use crate::jobs::Jobs;

/// How often the topic is asked for more, once all of it has been counted.
const POLL_EVERY: Duration = Duration::from_millis(200);

pub struct TopicConsumer {
    pub topic: Arc<Topic>,
    pub sink: Arc<Sink>,
    pub notes: Arc<dyn Notes>,
}

impl TopicConsumer {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone("counting the topic's clicks", POLL_EVERY, Arc::new(self), Self::step);
    }

    /// The offsets are saved after the batches are counted. A crash in between repeats batches, which the stats ignore.
    async fn step(self: Arc<Self>) -> Result<Progress> {
        let note = format!("offsets of {}", self.topic.name());
        let old: Vec<i64> = self.notes.json_note(&note).await?;
        let mut offsets = old.clone();
        let Fetched { batches, lag } = self.topic.fetch(&mut offsets).await?;
        self.sink.parts.metrics.topic_lag.set(lag + batches.len() as i64);
        if !batches.is_empty() {
            self.sink.deliveries.deliver(batches).await?;
        }
        if offsets != old {
            self.notes.save_json_note(&note, &offsets).await?;
        }
        self.sink.parts.metrics.topic_lag.set(lag);
        Ok(Progress::more_if(lag > 0 && offsets != old))
    }
}

/// Keeps each topic's number of partitions in the store's notes.
pub struct NotedPartitions(pub Arc<dyn Notes>);

#[async_trait]
impl PartitionCounts for NotedPartitions {
    async fn partition_count(&self, topic: &str) -> carom_engines::Result<Option<i32>> {
        self.0.json_note(&partitions_note(topic)).await
    }

    async fn save_partition_count(&self, topic: &str, count: i32) -> carom_engines::Result<()> {
        self.0.save_json_note(&partitions_note(topic), &count).await
    }
}

fn partitions_note(topic: &str) -> String {
    format!("partitions of {topic}")
}
