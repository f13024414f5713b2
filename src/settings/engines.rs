//! The settings that move data into shared services, such as PostgreSQL, ClickHouse, Kafka and S3.

use std::time::Duration;

use carom_controlplane::{Address, ClickExportTarget, ClickFormat, Engines, Form, Retention, WorkerSettings};
use clap::Args;
use url::Url;

use super::{UsageError, values};

/// They are kept as text, since a parser's error would repeat a password.
#[derive(Args)]
#[command(next_help_heading = "Scaling out")]
pub struct StorageOptions {
    /// Keep the links in PostgreSQL or CockroachDB, like postgres://user:password@host/carom [default: in the data directory]
    #[arg(long, env = "CAROM_STORE", value_name = "URL", hide_env_values = true)]
    pub store: Option<String>,

    /// Keep the links in DynamoDB or ScyllaDB, like dynamodb://table?region=eu-west-1. All else stays in the store
    #[arg(long, env = "CAROM_LINKS", value_name = "URL", hide_env_values = true)]
    pub links: Option<String>,

    /// Keep the clicks in ClickHouse, like http://user:password@host:8123/carom [default: where the links are]
    #[arg(long, env = "CAROM_CLICKHOUSE", value_name = "URL", hide_env_values = true)]
    pub clickhouse: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Scaling out")]
pub struct EngineOptions {
    #[command(flatten)]
    storage: StorageOptions,

    /// Share look-ups, rate limits and live clicks through Redis or Valkey, like redis://host:6379
    #[arg(long, env = "CAROM_CACHE", value_name = "URL", hide_env_values = true)]
    cache: Option<String>,

    /// Keep the most clicked links in this KV namespace of Cloudflare's API, for the Worker
    #[arg(long, env = "CAROM_WORKER_KV", value_name = "URL", value_parser = values::server_url)]
    worker_kv: Option<Url>,

    /// A token of Cloudflare's API that may edit --worker-kv
    #[arg(long, env = "CAROM_WORKER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    worker_token: Option<String>,

    /// The longest that the Worker answers for a link after it has been changed or revoked
    #[arg(long, env = "CAROM_WORKER_LIFETIME", default_value = "10m", value_name = "DURATION", value_parser = values::worker_lifetime)]
    worker_lifetime: Duration,

    /// The keys that may be written to --worker-kv in a day
    #[arg(long, env = "CAROM_WORKER_WRITES", default_value_t = 30_000, value_name = "COUNT")]
    worker_writes: u32,

    /// Lease blocks of ids from etcd, like etcd://host:2379,other:2379 [default: from the store]
    #[arg(long, env = "CAROM_ID_LEASES", value_name = "URL", hide_env_values = true)]
    id_leases: Option<String>,

    /// Pass the edges' clicks through a Kafka topic, like kafka://host:9092/carom-clicks
    #[arg(long, env = "CAROM_KAFKA", value_name = "URL", hide_env_values = true)]
    kafka: Option<String>,

    /// Publish snapshots to S3 or its like, as in s3://bucket/folder?endpoint=https://host
    #[arg(long, env = "CAROM_OBJECT_STORE", value_name = "URL", hide_env_values = true)]
    object_store: Option<String>,

    /// Move links to --object-store when nobody has clicked them for this long [default: never]
    #[arg(long, env = "CAROM_ARCHIVE_AFTER", value_name = "DURATION", value_parser = values::duration)]
    pub archive_after: Option<Duration>,

    /// Copy each click into files in a folder or at s3://bucket/folder, or as JSON into kafka://host/topic. It may be repeated
    #[arg(long, env = "CAROM_CLICK_EXPORT", value_name = "DIR|URL", hide_env_values = true)]
    click_export: Vec<String>,

    /// The format of those files
    #[arg(long, env = "CAROM_CLICK_EXPORT_FORMAT", default_value = "parquet", value_name = "FORMAT", value_parser = ["parquet", "jsonl"])]
    click_export_format: String,
}

impl StorageOptions {
    pub fn engines(&self) -> Result<Engines, UsageError> {
        let (store, clickhouse) = (
            address("--store", &Form::STORE, &self.store)?,
            address("--clickhouse", &Form::CLICKHOUSE, &self.clickhouse)?,
        );
        Ok(Engines { store, links: address("--links", &Form::LINKS, &self.links)?, clickhouse, ..Engines::default() })
    }
}

impl EngineOptions {
    pub fn engines(&self) -> Result<Engines, UsageError> {
        if self.archive_after.is_some() && self.object_store.is_none() {
            return Err(UsageError("--archive-after needs --object-store".into()));
        }
        Ok(Engines {
            cache: address("--cache", &Form::CACHE, &self.cache)?,
            worker: self.worker()?,
            id_leases: address("--id-leases", &Form::ETCD, &self.id_leases)?,
            kafka: address("--kafka", &Form::KAFKA, &self.kafka)?,
            object_store: address("--object-store", &Form::OBJECTS, &self.object_store)?,
            ..self.storage.engines()?
        })
    }

    fn worker(&self) -> Result<Option<WorkerSettings>, UsageError> {
        match (&self.worker_kv, self.worker_token.as_deref().filter(|token| !token.is_empty())) {
            (None, None) => Ok(None),
            (Some(url), Some(token)) => Ok(Some(WorkerSettings {
                kv_url: values::without_final_slash(url),
                token: values::secret("--worker-token", token)?,
                lifetime: self.worker_lifetime,
                daily_writes: self.worker_writes,
            })),
            _ => Err(UsageError("--worker-kv and --worker-token need each other".into())),
        }
    }

    pub fn click_export_format(&self) -> ClickFormat {
        ClickFormat::named(&self.click_export_format).unwrap_or_default()
    }

    pub fn click_exports(&self, engines: &Engines, retention: Retention) -> Result<Vec<ClickExportTarget>, UsageError> {
        let target = |text: &String| {
            let is_the_edges_topic =
                |url: &Address| engines.kafka.as_ref().is_some_and(|theirs| theirs.path_or("carom-clicks") == url.path);
            match text.split_once("://").map(|(scheme, _)| scheme) {
                _ if !retention.rows.keeps_any() => {
                    Err("it reads the rows that --keep-clicks or --clicks-size has turned off".into())
                }
                None => Ok(ClickExportTarget::Folder(text.into())),
                Some("s3") => {
                    Form::OBJECTS.parse(text).map(ClickExportTarget::Objects).map_err(|cause| cause.to_string())
                }
                Some("kafka" | "kafkas") => match Form::KAFKA.parse(text).map_err(|cause| cause.to_string())? {
                    url if url.path.is_empty() || is_the_edges_topic(&url) => Err("name a topic of its own".into()),
                    url => Ok(ClickExportTarget::Topic(url)),
                },
                Some(_) => Err(String::from("write a folder, s3://bucket/folder or kafka://host:9092/topic")),
            }
        };
        let targets = self.click_export.iter().filter(|text| !text.is_empty()).map(target);
        targets.collect::<Result<_, _>>().map_err(|cause| UsageError(format!("--click-export: {cause}")))
    }
}

/// Parses the address given for `flag`. An empty value counts as none.
pub fn address(flag: &str, form: &Form, text: &Option<String>) -> Result<Option<Address>, UsageError> {
    let text = text.as_deref().filter(|text| !text.is_empty());
    text.map(|text| form.parse(text).map_err(|cause| UsageError(format!("{flag}: {cause}")))).transpose()
}
