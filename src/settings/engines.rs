//! The settings that move data into shared services, such as PostgreSQL, ClickHouse, Kafka and S3.

use std::time::Duration;

use carom_controlplane::{Address, Engines, Form};
use clap::Args;

use super::{UsageError, values};

/// They are kept as text, since a parser's error would repeat a password.
#[derive(Args)]
#[command(next_help_heading = "Scaling out")]
pub struct StorageOptions {
    /// Keep the links in PostgreSQL or CockroachDB, like postgres://user:password@host/carom [default: in the data directory]
    #[arg(long, env = "CAROM_STORE", value_name = "URL", hide_env_values = true)]
    pub store: Option<String>,

    /// Keep the clicks in ClickHouse, like http://user:password@host:8123/carom [default: where the links are]
    #[arg(long, env = "CAROM_CLICKHOUSE", value_name = "URL", hide_env_values = true)]
    pub clickhouse: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Scaling out")]
pub struct EngineOptions {
    #[command(flatten)]
    storage: StorageOptions,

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
}

impl StorageOptions {
    pub fn engines(&self) -> Result<Engines, UsageError> {
        let (store, clickhouse) = (
            address("--store", &Form::STORE, &self.store)?,
            address("--clickhouse", &Form::CLICKHOUSE, &self.clickhouse)?,
        );
        Ok(Engines { store, clickhouse, ..Engines::default() })
    }
}

impl EngineOptions {
    pub fn engines(&self) -> Result<Engines, UsageError> {
        if self.archive_after.is_some() && self.object_store.is_none() {
            return Err(UsageError("--archive-after needs --object-store".into()));
        }
        Ok(Engines {
            id_leases: address("--id-leases", &Form::ETCD, &self.id_leases)?,
            kafka: address("--kafka", &Form::KAFKA, &self.kafka)?,
            object_store: address("--object-store", &Form::OBJECTS, &self.object_store)?,
            ..self.storage.engines()?
        })
    }
}

/// Parses the address given for `flag`. An empty value counts as none.
pub fn address(flag: &str, form: &Form, text: &Option<String>) -> Result<Option<Address>, UsageError> {
    let text = text.as_deref().filter(|text| !text.is_empty());
    text.map(|text| form.parse(text).map_err(|cause| UsageError(format!("{flag}: {cause}")))).transpose()
}
