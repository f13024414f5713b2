//! Brings the sink the clicks that no edge delivers to it: those in the Kafka topic, in the logs of edges that have no
//! control plane, and in the logs of a CDN.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use carom_engines::Progress;
use carom_link::{DomainId, KeyBuf};
use carom_stats::logs::{LogReader, ParsedLog, RefusedLine, segments};
use carom_stats::{Fetched, PartitionCounts, Topic};
use carom_store::Notes;
use carom_wire::VisitorKey;

use super::Sink;
use crate::Result;
use crate::jobs::Jobs;

/// How often the topic is asked for more, once all of it has been counted.
const POLL_EVERY: Duration = Duration::from_millis(200);

/// Keeps in the store's notes how far it has got.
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

pub struct LogLoader {
    pub sink: Arc<Sink>,
    pub visitor_key: VisitorKey,
}

/// What has become of a log's lines.
pub struct LoadedLog {
    pub counted: u64,
    /// Clicks that had been counted before.
    pub repeated: u64,
    /// These three are as in [`ParsedLog`].
    pub skipped: u64,
    pub refused: u64,
    pub refusals: Vec<RefusedLine>,
}

impl LogLoader {
    /// `text` has whole lines. A click counts once, however often it is loaded.
    pub async fn load(&self, text: &[u8]) -> Result<LoadedLog> {
        let mut log = self.parse(text);
        let mut stored: HashMap<KeyBuf, Option<KeyBuf>> =
            log.lines.iter().map(|line| (line.key.clone(), None)).collect();
        let links = self.sink.parts.links.by_keys(stored.keys().map(|key| key.clone().into_bytes()).collect()).await?;
        for (key, link) in stored.values_mut().zip(links) {
            *key = link.filter(|link| !link.is_erased()).map(|link| link.key());
        }
        log.resolve_keys(|key| stored[key].clone());
        let ParsedLog { lines, skipped, refused, refusals } = log;
        let clicks = lines.len() as u64;
        let counted = self.sink.count_log(segments(lines)).await?;
        Ok(LoadedLog { counted, repeated: clicks - counted, skipped, refused, refusals })
    }

    fn parse(&self, text: &[u8]) -> ParsedLog {
        let domains = self.sink.parts.site.domains();
        let domain_of_host = &|host: &str| domains.id_of(Some(host)).unwrap_or(DomainId::DEFAULT);
        LogReader { domain_of_host, visitor_key: self.visitor_key, now: self.sink.parts.clock.now() }.read(text)
    }
}
