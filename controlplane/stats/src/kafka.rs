//! Click batches on their way through a Kafka topic. `docs/formats.md` gives its records.
//!
//! Every control plane produces, and one at a time consumes. The batches of one start of an edge keep to one partition,
//! so they stay in order, and the stats' watermarks make any replay harmless.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use carom_engines::{Address, Cause, EngineError, Health, Result};
use carom_model::limits::{KAFKA_FETCH_BYTES, KAFKA_PARTITIONS, KAFKA_REQUEST_BYTES, QUEUE_TIMEOUT};
use carom_wire::{ClickBatch, Message};
use futures_util::future::{join_all, select_ok, try_join_all};
use rskafka::BackoffConfig;
use rskafka::client::error::{Error, ProtocolError};
use rskafka::client::partition::{Compression, OffsetAt, PartitionClient, UnknownTopicHandling};
use rskafka::client::{Client, ClientBuilder, Credentials, SaslConfig};
use rskafka::record::Record;
use tokio::sync::Mutex;
use tokio::time::timeout;

/// The header of every record, with the version of its format.
const FORMAT: (&str, &[u8]) = ("carom-format", b"1");

/// As errors name it.
const KAFKA: &str = "Kafka";

type Partitions = Arc<Vec<PartitionClient>>;

/// Remembers how many partitions a topic had when it was first used, in a place that all control planes share.
///
/// Partitions that are added later stay unused, since a boot that moved to one could overtake its own earlier batches.
#[async_trait]
pub trait PartitionCounts: Send + Sync {
    async fn partition_count(&self, topic: &str) -> Result<Option<i32>>;
    async fn save_partition_count(&self, topic: &str, count: i32) -> Result<()>;
}

#[derive(Default)]
pub struct Fetched {
    pub batches: Vec<ClickBatch>,
    /// How many more records the topic holds.
    pub lag: i64,
}

struct ProduceRequest {
    partition: usize,
    size_bytes: usize,
    records: Vec<Record>,
}

pub struct Topic {
    address: Address,
    tls: Option<Arc<rustls::ClientConfig>>,
    sasl: Option<SaslConfig>,
    counts: Arc<dyn PartitionCounts>,
    /// Dropped after a failure, and made again by the next use.
    partitions: Mutex<Option<Partitions>>,
}

impl Topic {
    /// The brokers are not asked anything yet.
    pub fn new(address: &Address, counts: Arc<dyn PartitionCounts>) -> Result<Self> {
        let credentials =
            address.user.clone().map(|user| Credentials::new(user, address.password.clone().unwrap_or_default()));
        let sasl = match address.option("sasl").map(str::to_ascii_lowercase).as_deref() {
            None | Some("plain") => SaslConfig::Plain,
            Some("scram-sha-256") => SaslConfig::ScramSha256,
            Some("scram-sha-512") => SaslConfig::ScramSha512,
            Some(_) => return Err(EngineError::other("sasl must be plain, scram-sha-256 or scram-sha-512")),
        };
        let tls = (address.scheme == "kafkas").then(|| address.tls()).transpose()?;
        Ok(Self { address: address.clone(), tls, sasl: credentials.map(sasl), counts, partitions: Mutex::default() })
    }

    /// It is up if every partition's leader answers. Before the topic has been used, any broker will do.
    pub fn health(self: &Arc<Self>) -> Health {
        Health::new(KAFKA, self.clone(), async |topic: Arc<Self>| {
            let is_connected = topic.partitions.try_lock().is_ok_and(|held| held.is_some());
            if !is_connected {
                let client = timeout(QUEUE_TIMEOUT, topic.client()).await;
                return client.map_err(|_| EngineError::silent(KAFKA))?.map(drop);
            }
            let ask_leaders = |partitions: Partitions| async move {
                let ends = partitions.iter().map(|partition| partition.get_offset(OffsetAt::Latest));
                try_join_all(ends).await.map(drop).map_err(failed)
            };
            topic.with_partitions(ask_leaders).await
        })
    }

    /// Returns once all replicas that are in sync have the batches.
    pub async fn produce(&self, batches: Vec<ClickBatch>, now_ms: i64) -> Result<()> {
        self.with_partitions(|partitions| async move {
            let mut requests: Vec<ProduceRequest> = Vec::new();
            for batch in &batches {
                let (partition, record) = ((batch.id.boot % partitions.len() as u64) as usize, record(batch, now_ms));
                let size_bytes = record.approximate_size();
                match requests.last_mut() {
                    Some(last)
                        if last.partition == partition && last.size_bytes + size_bytes <= KAFKA_REQUEST_BYTES =>
                    {
                        last.size_bytes += size_bytes;
                        last.records.push(record);
                    }
                    _ => requests.push(ProduceRequest { partition, size_bytes, records: vec![record] }),
                }
            }
            for ProduceRequest { partition, records, .. } in requests {
                partitions[partition].produce(records, Compression::NoCompression).await.map_err(failed)?;
            }
            Ok(())
        })
        .await
    }

    /// Returns the batches that follow each partition's offset, and moves the offsets past them.
    ///
    /// It does not wait for new ones, since a partition that has none would hold up the others.
    pub async fn fetch(&self, offsets: &mut Vec<i64>) -> Result<Fetched> {
        self.with_partitions(|partitions| async move {
            offsets.resize(partitions.len(), 0);
            let fetches = partitions.iter().zip(offsets).map(|(partition, offset)| fetch(partition, offset));
            let mut all = Fetched::default();
            for fetched in join_all(fetches).await {
                let Fetched { batches, lag } = fetched?;
                all.batches.extend(batches);
                all.lag += lag;
            }
            Ok(all)
        })
        .await
    }

    async fn with_partitions<T, F: Future<Output = Result<T>>>(&self, work: impl FnOnce(Partitions) -> F) -> Result<T> {
        let attempt = async {
            let mut held = self.partitions.lock().await;
            let partitions = match &*held {
                Some(partitions) => partitions.clone(),
                None => held.insert(self.connect().await?).clone(),
            };
            drop(held);
            work(partitions).await
        };
        let outcome = timeout(QUEUE_TIMEOUT, attempt).await.unwrap_or_else(|_| Err(EngineError::silent(KAFKA)));
        if let (Err(_), Ok(mut held)) = (&outcome, self.partitions.try_lock()) {
            *held = None;
        }
        outcome
    }

    async fn client(&self) -> Result<Client> {
        let backoff = BackoffConfig {
            max_backoff: Duration::from_millis(500),
            deadline: Some(Duration::from_secs(2)),
            ..BackoffConfig::default()
        };
        // All brokers are asked at once, since rskafka would wait without end for a silent one before it tried the next.
        let ask = |host: &String| {
            let mut builder = ClientBuilder::new(vec![host.clone()]).client_id("carom").backoff_config(backoff.clone());
            builder = self.tls.clone().into_iter().fold(builder, ClientBuilder::tls_config);
            Box::pin(self.sasl.clone().into_iter().fold(builder, ClientBuilder::sasl_config).build())
        };
        Ok(select_ok(self.address.hosts.iter().map(ask)).await.map_err(|error| EngineError::down(KAFKA, error))?.0)
    }

    async fn connect(&self) -> Result<Partitions> {
        let (client, name) = (self.client().await?, self.name());
        let listed = client.list_topics().await.map_err(failed)?.into_iter().find(|topic| topic.name == name);
        if listed.is_none() {
            let controller = client.controller_client().map_err(failed)?;
            for replicas in [3, 2, 1] {
                match controller.create_topic(name, KAFKA_PARTITIONS, replicas, 5000).await {
                    Err(Error::ServerError { protocol_error: ProtocolError::InvalidReplicationFactor, .. })
                        if replicas > 1 => {}
                    Ok(()) | Err(Error::ServerError { protocol_error: ProtocolError::TopicAlreadyExists, .. }) => break,
                    Err(error) => return Err(failed(error)),
                }
            }
        }
        let count = match self.counts.partition_count(name).await? {
            Some(count) => count,
            None => {
                let count = listed.map_or(KAFKA_PARTITIONS, |topic| topic.partitions.len().max(1) as i32);
                self.counts.save_partition_count(name, count).await.map(|()| count)?
            }
        };
        let partitions =
            (0..count).map(|partition| client.partition_client(name, partition, UnknownTopicHandling::Retry));
        try_join_all(partitions).await.map(Arc::new).map_err(failed)
    }

    pub fn name(&self) -> &str {
        self.address.path_or("carom-clicks")
    }
}

fn record(batch: &ClickBatch, now_ms: i64) -> Record {
    Record {
        key: Some(format!("{:016x}", batch.id.boot).into_bytes()),
        value: Some(batch.encode_to_vec()),
        headers: BTreeMap::from([(FORMAT.0.into(), FORMAT.1.into())]),
        timestamp: rskafka::chrono::DateTime::from_timestamp_millis(now_ms).unwrap_or_default(),
    }
}

async fn fetch(partition: &PartitionClient, offset: &mut i64) -> Result<Fetched> {
    let (records, end) = match partition.fetch_records(*offset, 1..KAFKA_FETCH_BYTES, 0).await {
        Err(Error::ServerError { protocol_error: ProtocolError::OffsetOutOfRange, .. }) => {
            let first = partition.get_offset(OffsetAt::Earliest).await.map_err(failed)?;
            tracing::warn!(
                "partition {} has no offset {offset}, so it is read from {first}; clicks that it dropped unread are lost",
                partition.partition()
            );
            *offset = first;
            return Ok(Fetched { batches: Vec::new(), lag: 1 });
        }
        fetched => fetched.map_err(failed)?,
    };
    let mut batches = Vec::new();
    for one in records {
        let format = one.record.headers.get(FORMAT.0).map(Vec::as_slice);
        if format.is_some_and(|format| format != FORMAT.1) {
            return Err(failed("the topic holds clicks in a newer format: upgrade Carom"));
        }
        let batch = format.and_then(|_| ClickBatch::decode(one.record.value.as_deref()?).ok());
        match batch.filter(|batch| batch.clicks().all(|click| click.is_ok())) {
            Some(batch) => batches.push(batch),
            None => tracing::warn!(
                "record {} of partition {} is no batch of clicks, and is skipped",
                one.offset,
                partition.partition()
            ),
        }
        *offset = one.offset + 1;
    }
    // An offset beyond the end means that the topic has been made anew. A new leader may also report an end that is too
    // low, but it refuses to tell the latest offset until it has caught up.
    if *offset > end.max(0)
        && batches.is_empty()
        && *offset > partition.get_offset(OffsetAt::Latest).await.map_err(failed)?
    {
        *offset = 0;
    }
    Ok(Fetched { batches, lag: (end - *offset).max(0) })
}

fn failed(cause: impl Into<Cause>) -> EngineError {
    EngineError::at(format_args!("{KAFKA} failed"), cause)
}
