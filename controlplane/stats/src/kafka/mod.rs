//! A Kafka topic: that of the edges' batches, or one of single clicks as JSON. `docs/formats.md` gives their records.
//!
//! The batches of one start of an edge keep to one partition, so they stay in order until the topic gets more partitions.
//! The stats count each once, whatever its order and however often it is read.

mod producer;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use carom_engines::{Address, Cause, EngineError, Health, Result};
use carom_model::limits::{KAFKA_FETCH_BYTES, KAFKA_PARTITIONS, KAFKA_REQUEST_BYTES, QUEUE_TIMEOUT};
use carom_wire::{ClickBatch, Message};
use futures_util::future::{select_ok, try_join_all};
use rskafka::BackoffConfig;
use rskafka::client::error::{Error, ProtocolError};
use rskafka::client::partition::{OffsetAt, PartitionClient, UnknownTopicHandling};
use rskafka::client::{Client, ClientBuilder, Credentials, SaslConfig};
use rskafka::record::RecordAndOffset;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use self::producer::{Producer, Security};

/// The header of every record, with the version of its format.
const FORMAT: (&str, &[u8]) = ("carom-format", b"1");

/// As errors name it.
const KAFKA: &str = "Kafka";

/// How often the topic is asked whether it has got more partitions.
const PARTITIONS_CHECKED_EVERY: Duration = Duration::from_secs(5);

/// What a record takes in a request beside its key and its value, at most.
const RECORD_OVERHEAD_BYTES: usize = 48;

pub struct KeyedRecord {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub time_ms: i64,
}

#[derive(Default)]
pub struct Fetched {
    pub batches: Vec<ClickBatch>,
    /// How many more records those partitions hold.
    pub lag: i64,
}

pub struct Topic {
    address: Address,
    security: Security,
    /// With the time when its partitions were last checked. It is dropped after a failure, and made again by the next use.
    connected: Mutex<Option<(Arc<Connected>, Instant)>>,
}

struct Connected {
    partitions: Vec<PartitionClient>,
    producer: Producer,
}

impl Topic {
    /// The brokers are not asked anything yet.
    pub fn new(address: &Address) -> Result<Self> {
        let credentials =
            address.user.clone().map(|user| Credentials::new(user, address.password.clone().unwrap_or_default()));
        let sasl = match address.option("sasl").map(str::to_ascii_lowercase).as_deref() {
            None | Some("plain") => SaslConfig::Plain,
            Some("scram-sha-256") => SaslConfig::ScramSha256,
            Some("scram-sha-512") => SaslConfig::ScramSha512,
            Some(_) => return Err(EngineError::other("sasl must be plain, scram-sha-256 or scram-sha-512")),
        };
        let tls = (address.scheme == "kafkas").then(|| address.tls()).transpose()?;
        Ok(Self {
            address: address.clone(),
            security: Security { tls, sasl: credentials.map(sasl) },
            connected: Mutex::default(),
        })
    }

    pub fn name(&self) -> &str {
        self.address.path_or("carom-clicks")
    }

    /// It is up if every partition's leader answers. Before the topic has been used, any broker will do.
    pub fn health(self: &Arc<Self>) -> Health {
        Health::new(KAFKA, self.clone(), async |topic: Arc<Self>| {
            if topic.connected.try_lock().is_ok_and(|held| held.is_some()) {
                return topic.ends().await.map(drop);
            }
            timeout(QUEUE_TIMEOUT, topic.client()).await.map_err(|_| EngineError::silent(KAFKA))?.map(drop)
        })
    }

    pub async fn partition_count(&self) -> Result<usize> {
        self.with_connection(async |connected| Ok(connected.partitions.len())).await
    }

    /// For each partition, the offset that its next record will get.
    pub async fn ends(&self) -> Result<Vec<i64>> {
        let ask = |connected: Arc<Connected>| async move {
            try_join_all(connected.partitions.iter().map(|one| one.get_offset(OffsetAt::Latest))).await.map_err(failed)
        };
        self.with_connection(ask).await
    }

    /// Returns once all replicas that are in sync have the batches.
    pub async fn produce(&self, batches: Vec<ClickBatch>, now_ms: i64) -> Result<()> {
        for same_boot in batches.chunk_by(|a, b| a.id.boot == b.id.boot) {
            let boot = same_boot[0].id.boot;
            let key = format!("{boot:016x}").into_bytes();
            let record =
                |batch: &ClickBatch| KeyedRecord { key: key.clone(), value: batch.encode_to_vec(), time_ms: now_ms };
            self.send(same_boot.iter().map(record), || boot).await?;
        }
        Ok(())
    }

    /// Sends the records in order, in as few requests as hold them. `choose` gives a number for each request's partition.
    pub async fn send(&self, records: impl Iterator<Item = KeyedRecord>, choose: impl Fn() -> u64) -> Result<()> {
        let size = |record: &KeyedRecord| record.key.len() + record.value.len() + RECORD_OVERHEAD_BYTES;
        let mut records = records.peekable();
        while let Some(first) = records.next() {
            let (mut size_bytes, mut request, choice) = (size(&first), vec![first], choose());
            while let Some(next) = records.next_if(|next| size_bytes + size(next) <= KAFKA_REQUEST_BYTES) {
                size_bytes += size(&next);
                request.push(next);
            }
            let send = |connected: Arc<Connected>| async move {
                connected.producer.send((choice % connected.partitions.len() as u64) as usize, request).await
            };
            self.with_connection(send).await?;
        }
        Ok(())
    }

    /// Returns the batches that follow the offset of each of these partitions, and moves the offsets past them.
    ///
    /// It does not wait for new ones, since a partition that has none would hold up the others.
    pub async fn fetch(&self, offsets: &mut BTreeMap<usize, i64>) -> Result<Fetched> {
        let fetch_all = |connected: Arc<Connected>| async move {
            let known =
                offsets.iter_mut().filter_map(|(&number, offset)| Some((connected.partitions.get(number)?, offset)));
            try_join_all(known.map(|(partition, offset)| fetch(partition, offset)).collect::<Vec<_>>()).await
        };
        let mut all = Fetched::default();
        for (records, lag) in self.with_connection(fetch_all).await? {
            all.lag += lag;
            records.into_iter().try_for_each(|record| batch_in(record).map(|batch| all.batches.extend(batch)))?;
        }
        Ok(all)
    }

    /// The keys of all records that follow these [`ends`](Self::ends).
    pub async fn keys_since(&self, ends: &[i64]) -> Result<HashSet<Vec<u8>>> {
        let mut keys = HashSet::new();
        for (number, end) in self.ends().await?.into_iter().enumerate() {
            let mut offset = ends.get(number).copied().unwrap_or(0);
            while offset < end {
                let offset = &mut offset;
                let read =
                    |connected: Arc<Connected>| async move { fetch(&connected.partitions[number], offset).await };
                let (records, lag) = self.with_connection(read).await?;
                keys.extend(records.into_iter().filter_map(|one| one.record.key));
                if lag == 0 {
                    break;
                }
            }
        }
        Ok(keys)
    }

    async fn with_connection<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnOnce(Arc<Connected>) -> F,
    ) -> Result<T> {
        let attempt = async {
            let mut held = self.connected.lock().await;
            let (connected, checked_at) = match held.take() {
                Some(kept) if kept.1.elapsed() < PARTITIONS_CHECKED_EVERY => kept,
                Some((kept, _)) if kept.producer.has_more_partitions().await.is_ok_and(|more| !more) => {
                    (kept, Instant::now())
                }
                _ => (Arc::new(self.connect().await?), Instant::now()),
            };
            *held = Some((connected.clone(), checked_at));
            drop(held);
            work(connected).await
        };
        let outcome = timeout(QUEUE_TIMEOUT, attempt).await.unwrap_or_else(|_| Err(EngineError::silent(KAFKA)));
        if let (Err(_), Ok(mut held)) = (&outcome, self.connected.try_lock()) {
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
            builder = self.security.tls.clone().into_iter().fold(builder, ClientBuilder::tls_config);
            Box::pin(self.security.sasl.clone().into_iter().fold(builder, ClientBuilder::sasl_config).build())
        };
        Ok(select_ok(self.address.hosts.iter().map(ask)).await.map_err(|error| EngineError::down(KAFKA, error))?.0)
    }

    async fn connect(&self) -> Result<Connected> {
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
        let reader = |partition: usize| client.partition_client(name, partition as i32, UnknownTopicHandling::Retry);
        // This waits until a new topic has a leader.
        reader(0).await.map_err(failed)?;
        let producer = Producer::connect(&self.address.hosts, name, &self.security).await?;
        Ok(Connected {
            partitions: try_join_all((0..producer.partition_count()).map(reader)).await.map_err(failed)?,
            producer,
        })
    }
}

/// Returns the records that follow the offset, and how many more there are. It moves the offset past them.
async fn fetch(partition: &PartitionClient, offset: &mut i64) -> Result<(Vec<RecordAndOffset>, i64)> {
    let (records, end) = match partition.fetch_records(*offset, 1..KAFKA_FETCH_BYTES, 0).await {
        Err(Error::ServerError { protocol_error: ProtocolError::OffsetOutOfRange, .. }) => {
            let first = partition.get_offset(OffsetAt::Earliest).await.map_err(failed)?;
            tracing::warn!(
                "partition {} has no offset {offset}, so it is read from {first}; clicks that it dropped unread are lost",
                partition.partition()
            );
            *offset = first;
            return Ok((Vec::new(), 1));
        }
        fetched => fetched.map_err(failed)?,
    };
    *offset = records.last().map_or(*offset, |last| last.offset + 1);
    // An offset beyond the end means that the topic has been made anew. A new leader may also report an end that is too
    // low, but it refuses to tell the latest offset until it has caught up.
    if *offset > end.max(0)
        && records.is_empty()
        && *offset > partition.get_offset(OffsetAt::Latest).await.map_err(failed)?
    {
        *offset = 0;
    }
    Ok((records, (end - *offset).max(0)))
}

fn batch_in(RecordAndOffset { record, offset }: RecordAndOffset) -> Result<Option<ClickBatch>> {
    let format = record.headers.get(FORMAT.0).map(Vec::as_slice);
    if format.is_some_and(|format| format != FORMAT.1) {
        return Err(failed("the topic holds clicks in a newer format: upgrade Carom"));
    }
    let batch = format.and_then(|_| ClickBatch::decode(record.value.as_deref()?).ok());
    let batch = batch.filter(|batch| batch.clicks().all(|click| click.is_ok()));
    if batch.is_none() {
        tracing::warn!("the record at offset {offset} of a partition is no batch of clicks, and is skipped");
    }
    Ok(batch)
}

fn failed(cause: impl Into<Cause>) -> EngineError {
    EngineError::at(format_args!("{KAFKA} failed"), cause)
}
