//! The requests to the table. AWS's SDK signs them, finds the credentials, and tries again after a throttle.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::Credentials;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::{
    AttributeValue, ConsumedCapacity, DeleteRequest, KeysAndAttributes, PutRequest, ReturnConsumedCapacity,
    WriteRequest,
};
use backon::{BackoffBuilder, ExponentialBuilder};
use carom_engines::{Address, EngineError, Health, Result};
use carom_model::limits::{ENGINE_CONNECT_TIMEOUT, TABLE_REQUESTS, TABLE_TIMEOUT};
use futures_util::{StreamExt, TryStreamExt, stream};
use prometheus::{CounterVec, IntCounterVec, Opts};

use crate::intents::Home;
use crate::sql::damaged;

/// As errors name it.
const DYNAMODB: &str = "DynamoDB";

/// The names of the attributes. They are stored with each item, and so are short.
pub const PARTITION: &str = "p";
pub const SORT: &str = "s";
const VALUE: &str = "v";
const REVISION: &str = "r";

/// These five are DynamoDB's own limits.
const ITEM_BYTES: usize = 400_000;
const PARTITION_KEY_BYTES: usize = 2048;
const SORT_KEY_BYTES: usize = 1024;
const KEYS_PER_GET: usize = 100;
const WRITES_PER_BATCH: usize = 25;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The tries of a request that is throttled, and of a batch that makes no progress.
const TRIES: u32 = 8;

type Attributes = HashMap<String, AttributeValue>;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Message)]
pub struct ItemKey {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(string, tag = "2")]
    pub sort: String,
}

#[derive(Clone, prost::Message)]
pub struct Item {
    #[prost(message, required, tag = "1")]
    pub key: ItemKey,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// Some consecutive items of one partition.
pub struct Query {
    pub partition: String,
    /// The lowest and the highest sort key. `None` takes all.
    pub between: Option<[String; 2]>,
    pub is_rising: bool,
    pub limit: usize,
}

pub struct Table {
    pub client: Client,
    pub home: Home,
    pub health: Arc<Health>,
    /// Nothing is read or written until the table has been found to be this installation's.
    pub is_checked: AtomicBool,
    pub requests: IntCounterVec,
    pub capacity_units: CounterVec,
}

impl Table {
    /// It sends no request to the table.
    pub async fn new(address: &Address) -> Result<Self> {
        let (client, table) = (client(address).await?, address.hosts.join(","));
        let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if !(3..=255).contains(&table.len()) || !table.chars().all(is_name) || !address.path.is_empty() {
            return Err(EngineError::other("a table's name has 3 to 255 letters, digits, '_', '-' and '.'"));
        }
        let region = client.config().region().ok_or_else(|| EngineError::other("add ?region=, or set AWS_REGION"))?;
        let home = Home { table: table.clone(), region: region.to_string(), is_foreign: false };
        let health = Health::new(DYNAMODB, Arc::new((client.clone(), table)), async |subject| {
            let key = ItemKey { partition: "health".into(), sort: "health".into() }.into_attributes();
            Box::pin(subject.0.get_item().table_name(&subject.1).set_key(Some(key)).send())
                .await
                .map(drop)
                .map_err(failure)
        });
        let options = |name, help| Opts::new(name, help).namespace("carom");
        let requests = options("dynamodb_requests_total", "Requests to DynamoDB, without the SDK's retries.");
        let units = options("dynamodb_capacity_units_total", "Capacity that DynamoDB says they have used.");
        Ok(Self {
            client,
            home,
            health: Arc::new(health),
            is_checked: AtomicBool::new(false),
            requests: IntCounterVec::new(requests, &["operation"]).map_err(EngineError::other)?,
            capacity_units: CounterVec::new(units, &["kind"]).map_err(EngineError::other)?,
        })
    }

    /// Leaves out the keys that no item has.
    pub async fn get(&self, mut keys: Vec<ItemKey>) -> Result<HashMap<ItemKey, String>> {
        // A batch that names a key twice is refused.
        keys.sort_unstable();
        keys.dedup();
        let batches = keys.chunks(KEYS_PER_GET).map(|keys| self.get_batch(keys)).collect();
        let found = self.guard(side_by_side(batches)).await?;
        Ok(found.into_iter().flatten().map(|item| (item.key, item.value)).collect())
    }

    pub async fn get_batch(&self, keys: &[ItemKey]) -> Result<Vec<Item>> {
        let mut found = Vec::new();
        let (mut left, mut pauses) =
            (keys.iter().cloned().map(ItemKey::into_attributes).collect::<Vec<_>>(), Pauses::new());
        while pauses.before_trying(left.len()).await? {
            let asked = KeysAndAttributes::builder().set_keys(Some(left)).consistent_read(true).build();
            let request = self.client.batch_get_item().return_consumed_capacity(ReturnConsumedCapacity::Total);
            let request = request.request_items(&self.home.table, asked.map_err(EngineError::other)?);
            let reply = self.send("BatchGetItem", request.send()).await?;
            self.count("read", reply.consumed_capacity());
            found.extend(reply.responses.into_iter().flat_map(HashMap::into_values).flatten());
            left =
                reply.unprocessed_keys.into_iter().flat_map(HashMap::into_values).flat_map(|rest| rest.keys).collect();
        }
        found.into_iter().map(Item::from_attributes).collect()
    }

    /// Returns fewer items than the limit only if there are no more. A reply ends at 1 MB, so that may take several.
    pub async fn query(&self, Query { partition, between, is_rising, limit }: Query) -> Result<Vec<Item>> {
        if partition.len() > PARTITION_KEY_BYTES {
            return Ok(Vec::new());
        }
        let (mut condition, mut values) = (format!("{PARTITION} = :partition"), vec![(":partition", partition)]);
        if let Some([lowest, highest]) = between {
            condition += &format!(" AND {SORT} BETWEEN :lowest AND :highest");
            values.extend([(":lowest", lowest), (":highest", highest)]);
        }
        let values = values.into_iter().map(|(name, text)| (name.to_owned(), AttributeValue::S(text))).collect();
        let request =
            self.client.query().table_name(&self.home.table).consistent_read(true).scan_index_forward(is_rising);
        let request = request.key_condition_expression(condition).set_expression_attribute_values(Some(values));
        let (mut found, mut start) = (Vec::new(), None);
        while found.len() < limit {
            let page = request.clone().set_exclusive_start_key(start).set_limit((limit - found.len()).try_into().ok());
            let page = page.return_consumed_capacity(ReturnConsumedCapacity::Total);
            let reply = self.guard(self.send("Query", page.send())).await?;
            self.count("read", &reply.consumed_capacity);
            found.extend(reply.items.unwrap_or_default());
            start = reply.last_evaluated_key.filter(|key| !key.is_empty());
            if start.is_none() {
                break;
            }
        }
        found.into_iter().map(Item::from_attributes).collect()
    }

    /// Stores the item, unless it is there in this revision or a later one. Returns whether it has.
    pub async fn put_if_newer(&self, item: Item, revision: u64) -> Result<bool> {
        let revision = AttributeValue::N(revision.to_string());
        let request = self.client.put_item().table_name(&self.home.table).set_item(Some(item.into_attributes()));
        let request = request.item(REVISION, revision.clone()).expression_attribute_values(":revision", revision);
        let request =
            request.condition_expression(format!("attribute_not_exists({REVISION}) OR {REVISION} < :revision"));
        let put = async {
            match request.return_consumed_capacity(ReturnConsumedCapacity::Total).send().await {
                Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        let reply = self.send("PutItem", put).await?;
        Ok(reply.inspect(|reply| self.count("write", &reply.consumed_capacity)).is_some())
    }

    /// Stores and deletes items without a condition, in any order. No key may be named twice.
    pub async fn write(&self, puts: Vec<Item>, deletes: Vec<ItemKey>) -> Result<()> {
        let put = |item: Item| {
            let put = PutRequest::builder().set_item(Some(item.into_attributes())).build()?;
            Ok(WriteRequest::builder().put_request(put).build())
        };
        let delete = |key: ItemKey| {
            let delete = DeleteRequest::builder().set_key(Some(key.into_attributes())).build()?;
            Ok(WriteRequest::builder().delete_request(delete).build())
        };
        let all = puts.into_iter().map(put).chain(deletes.into_iter().map(delete));
        let all = all.collect::<Result<Vec<_>, aws_sdk_dynamodb::error::BuildError>>().map_err(EngineError::other)?;
        let batches = all.chunks(WRITES_PER_BATCH).map(|batch| self.write_batch(batch.to_vec())).collect();
        self.guard(side_by_side(batches)).await.map(drop)
    }

    async fn write_batch(&self, mut left: Vec<WriteRequest>) -> Result<()> {
        let mut pauses = Pauses::new();
        while pauses.before_trying(left.len()).await? {
            let request = self.client.batch_write_item().request_items(&self.home.table, left);
            let request = request.return_consumed_capacity(ReturnConsumedCapacity::Total);
            let reply = self.send("BatchWriteItem", request.send()).await?;
            self.count("write", reply.consumed_capacity());
            left = reply.unprocessed_items.into_iter().flat_map(HashMap::into_values).flatten().collect();
        }
        Ok(())
    }

    /// Runs `work`, unless the table is out of reach, and gives it up if the table stops answering.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        if !self.is_checked.load(SeqCst) {
            return Err(EngineError::down(DYNAMODB, "its table has not passed its check since the start"));
        }
        self.health.guard(work).await
    }

    /// The SDK's futures are too large to be moved about.
    pub fn send<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        operation: &str,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> impl Future<Output = Result<T>> {
        self.requests.with_label_values(&[operation]).inc();
        futures_util::TryFutureExt::map_err(Box::pin(request), failure)
    }

    fn count<'a>(&self, kind: &str, used: impl IntoIterator<Item = &'a ConsumedCapacity>) {
        let units = used.into_iter().filter_map(|used| used.capacity_units).sum();
        self.capacity_units.with_label_values(&[kind]).inc_by(units);
    }
}

async fn client(address: &Address) -> Result<Client> {
    let retries = RetryConfig::standard().with_max_attempts(TRIES).with_initial_backoff(FIRST_PAUSE);
    let timeouts =
        TimeoutConfig::builder().connect_timeout(ENGINE_CONNECT_TIMEOUT).operation_attempt_timeout(TABLE_TIMEOUT);
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .retry_config(retries.with_max_backoff(LONGEST_PAUSE))
        .timeout_config(timeouts.build());
    if let Some(region) = address.option("region") {
        loader = loader.region(Region::new(region.to_owned()));
    }
    if let Some((key, secret)) = address.user.as_ref().zip(address.password.as_ref()) {
        loader = loader.credentials_provider(Credentials::new(key, secret, None, None, "--links"));
    }
    let mut config = aws_sdk_dynamodb::config::Builder::from(&Box::pin(loader.load()).await);
    // It is set for DynamoDB alone, so that a role is still assumed at AWS.
    if let Some(endpoint) = address.option("endpoint") {
        if !["https://", "http://"].iter().any(|start| endpoint.starts_with(start)) {
            return Err(EngineError::other("endpoint must be an address that begins with https:// or http://"));
        }
        config = config.endpoint_url(endpoint);
    }
    Ok(Client::from_conf(config.build()))
}

fn failure<E: ProvideErrorMetadata + std::error::Error + 'static>(error: SdkError<E>) -> EngineError {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let deepest = causes.last().map(ToString::to_string).unwrap_or_default();
    match (&error, error.code()) {
        (_, Some("ProvisionedThroughputExceededException" | "ThrottlingException" | "RequestLimitExceeded")) => {
            EngineError::Busy
        }
        (SdkError::ServiceError(reply), Some(code)) if reply.raw().status().is_client_error() => {
            EngineError::failed(format!("{DYNAMODB} says {code}: {}", error.message().unwrap_or_default()))
        }
        (SdkError::ServiceError(reply), None) => EngineError::down(
            DYNAMODB,
            format!("its address answers {}, and not as DynamoDB does", reply.raw().status()),
        ),
        _ => EngineError::down(DYNAMODB, deepest),
    }
}

/// Runs [`TABLE_REQUESTS`] at a time, and returns their results in order.
pub async fn side_by_side<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(TABLE_REQUESTS).try_collect().await
}

/// The pauses between the tries of a batch. DynamoDB leaves a part of one undone if it is throttled, or too large.
struct Pauses {
    left: usize,
    pauses: backon::ExponentialBackoff,
}

impl Pauses {
    fn new() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE).with_jitter();
        Self { left: usize::MAX, pauses: pauses.with_max_times(TRIES as usize).build() }
    }

    /// Returns whether any items are left to try. A try that has made progress brings all tries back.
    async fn before_trying(&mut self, left: usize) -> Result<bool> {
        let is_retry = left > 0 && self.left != usize::MAX;
        if left < self.left {
            *self = Self { left, ..Self::new() };
        }
        if is_retry {
            tokio::time::sleep(self.pauses.next().ok_or(EngineError::Busy)?).await;
        }
        Ok(left > 0)
    }
}

impl ItemKey {
    fn into_attributes(self) -> Attributes {
        [(PARTITION, self.partition), (SORT, self.sort)]
            .map(|(name, text)| (name.into(), AttributeValue::S(text)))
            .into()
    }
}

impl Item {
    /// A plan that has been committed must be carried out, so none may have an item that the table would refuse.
    pub fn check_size(&self) -> Result<()> {
        let ItemKey { partition, sort } = &self.key;
        let fits = partition.len() <= PARTITION_KEY_BYTES
            && sort.len() <= SORT_KEY_BYTES
            && partition.len() + sort.len() + self.value.len() <= ITEM_BYTES;
        fits.then_some(()).ok_or_else(|| EngineError::failed("the link is too large for an item of DynamoDB"))
    }

    fn into_attributes(self) -> Attributes {
        let mut attributes = self.key.into_attributes();
        attributes.insert(VALUE.into(), AttributeValue::S(self.value));
        attributes
    }

    fn from_attributes(mut attributes: Attributes) -> Result<Self> {
        let mut text = |name| match attributes.remove(name) {
            Some(AttributeValue::S(text)) => Ok(text),
            _ => Err(damaged()),
        };
        Ok(Self { key: ItemKey { partition: text(PARTITION)?, sort: text(SORT)? }, value: text(VALUE)? })
    }
}
