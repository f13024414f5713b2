//! Sends records to the leaders of a topic's partitions, each once.
//!
//! rskafka's own producer takes a reply that reports a throttle for a failure, and sends the records again although the
//! broker has stored them. So this uses only its connection and its messages.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::{Cause, EngineError, Result};
use carom_model::limits::{KAFKA_FETCH_BYTES, QUEUE_TIMEOUT};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use rskafka::client::SaslConfig;
use rskafka::messenger::Messenger;
use rskafka::protocol::messages::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, ProduceRequest, ProduceRequestPartitionData,
    ProduceRequestTopicData,
};
use rskafka::protocol::primitives::{Int16, Int32, NullableString, Records, String_};
use rskafka::protocol::record::{
    ControlBatchOrRecords, Record, RecordBatch, RecordBatchCompression, RecordBatchTimestampType, RecordHeader,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};

use super::{FORMAT, KAFKA, KeyedRecord, failed};

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Connection = Messenger<Box<dyn Stream>>;

/// How every broker is connected to.
#[derive(Clone)]
pub struct Security {
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub sasl: Option<SaslConfig>,
}

pub struct Producer {
    topic: String,
    security: Security,
    first_broker: Connection,
    /// One for each partition. `None` if it has no leader.
    leaders: Vec<Option<Arc<Broker>>>,
}

struct Broker {
    address: String,
    connection: OnceCell<Connection>,
    /// It has asked for no request before this.
    throttled_until: Mutex<Instant>,
}

impl Producer {
    pub async fn connect(hosts: &[String], topic: &str, security: &Security) -> Result<Self> {
        let first_broker = select_ok(hosts.iter().map(|host| Box::pin(security.connect(host)))).await?.0;
        let MetadataResponse { brokers, topics, .. } = metadata(&first_broker, topic).await?;
        let broker = |host: &str, port: i32| Broker {
            address: if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") },
            connection: OnceCell::new(),
            throttled_until: Instant::now().into(),
        };
        let brokers: Vec<_> =
            brokers.iter().map(|one| (one.node_id, Arc::new(broker(&one.host.0, one.port.0)))).collect();
        let mut partitions: Vec<_> = topics.into_iter().flat_map(|topic| topic.partitions).collect();
        partitions.sort_unstable_by_key(|partition| partition.partition_index.0);
        let leader = |id: Int32| brokers.iter().find(|broker| broker.0 == id).map(|broker| broker.1.clone());
        let leaders: Vec<_> = partitions.iter().map(|partition| leader(partition.leader_id)).collect();
        if leaders.is_empty() {
            return Err(failed("the topic has no partition yet"));
        }
        Ok(Self { topic: topic.into(), security: security.clone(), first_broker, leaders })
    }

    pub fn partition_count(&self) -> usize {
        self.leaders.len()
    }

    pub async fn has_more_partitions(&self) -> Result<bool> {
        let topics = metadata(&self.first_broker, &self.topic).await?.topics;
        Ok(topics.iter().any(|topic| topic.partitions.len() > self.leaders.len()))
    }

    /// Returns once all replicas that are in sync have the records.
    pub async fn send(&self, partition: usize, records: Vec<KeyedRecord>) -> Result<()> {
        let leader = self.leaders[partition].as_ref().ok_or_else(|| failed("a partition has no leader"))?;
        let connection = leader.connection.get_or_try_init(|| self.security.connect(&leader.address)).await?;
        let not_before = *leader.throttled_until.lock();
        sleep_until(not_before).await;
        let reply = connection.request(request(&self.topic, partition, records)).await.map_err(down)?;
        let pause_ms = reply.throttle_time_ms.and_then(|pause| pause.0.try_into().ok()).unwrap_or(0);
        *leader.throttled_until.lock() = Instant::now() + Duration::from_millis(pause_ms);
        let outcome = reply.responses.iter().flat_map(|topic| &topic.partition_responses).next();
        outcome.ok_or_else(|| failed("its reply is empty"))?.error.map_or(Ok(()), |error| Err(failed(error)))
    }
}

impl Security {
    async fn connect(&self, address: &str) -> Result<Connection> {
        let socket = TcpStream::connect(address).await.map_err(down)?;
        socket.set_nodelay(true).map_err(down)?;
        let stream: Box<dyn Stream> = match self.tls.clone() {
            None => Box::new(socket),
            Some(config) => {
                let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
                let name = host.to_owned().try_into().map_err(failed)?;
                Box::new(tokio_rustls::TlsConnector::from(config).connect(name, socket).await.map_err(down)?)
            }
        };
        let mut connection = Messenger::new(stream, KAFKA_FETCH_BYTES as usize, "carom".into());
        connection.sync_versions().await.map_err(down)?;
        if let Some(sasl) = self.sasl.clone() {
            connection.do_sasl(sasl).await.map_err(down)?;
        }
        Ok(connection)
    }
}

async fn metadata(connection: &Connection, topic: &str) -> Result<MetadataResponse> {
    let topics = Some(vec![MetadataRequestTopic { name: String_(topic.into()) }]);
    connection.request(MetadataRequest { topics, allow_auto_topic_creation: None }).await.map_err(down)
}

fn request(topic: &str, partition: usize, records: Vec<KeyedRecord>) -> ProduceRequest {
    let times = || records.iter().map(|record| record.time_ms);
    let (first_timestamp, max_timestamp) = (times().next().unwrap_or(0), times().max().unwrap_or(0));
    let record = |(offset_delta, KeyedRecord { key, value, time_ms })| Record {
        timestamp_delta: time_ms - first_timestamp,
        offset_delta,
        key: Some(key),
        value: Some(value),
        headers: vec![RecordHeader { key: FORMAT.0.into(), value: FORMAT.1.into() }],
    };
    // Minus one says that a field is not used.
    let batch = RecordBatch {
        base_offset: 0,
        last_offset_delta: records.len() as i32 - 1,
        records: ControlBatchOrRecords::Records((0..).zip(records).map(record).collect()),
        first_timestamp,
        max_timestamp,
        timestamp_type: RecordBatchTimestampType::CreateTime,
        compression: RecordBatchCompression::NoCompression,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        is_transactional: false,
    };
    let partition_data =
        vec![ProduceRequestPartitionData { index: Int32(partition as i32), records: Records(vec![batch]) }];
    ProduceRequest {
        topic_data: vec![ProduceRequestTopicData { name: String_(topic.into()), partition_data }],
        // All replicas that are in sync.
        acks: Int16(-1),
        timeout_ms: Int32(QUEUE_TIMEOUT.as_millis() as i32),
        transactional_id: NullableString(None),
    }
}

fn down(cause: impl Into<Cause>) -> EngineError {
    EngineError::down(KAFKA, cause)
}
