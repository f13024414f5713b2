//! All that `--links` does. AWS's SDK is part only of a build with the feature `dynamodb`, so any other refuses it.

use std::sync::Arc;

use carom_engines::{Address, Health, Result};
use carom_service::metrics::Metrics;
use carom_store::{SqlStore, Store};

#[cfg(feature = "dynamodb")]
pub use self::with_sdk::*;
#[cfg(not(feature = "dynamodb"))]
pub use self::without_sdk::*;

/// The whole store, and the table's health.
type Opened = (Arc<dyn Store>, Arc<Health>);

#[cfg(feature = "dynamodb")]
mod with_sdk {
    pub use carom_store::{move_to_table, reach_table};

    use super::*;

    pub async fn open(sql: Arc<dyn SqlStore>, address: &Address, metrics: &Metrics) -> Result<Opened> {
        let store = Arc::new(carom_store::DynamoStore::open(sql, address).await?);
        metrics.include(store.metrics());
        Ok((store.clone(), store.health()))
    }
}

#[cfg(not(feature = "dynamodb"))]
mod without_sdk {
    use super::*;

    pub async fn open(_: Arc<dyn SqlStore>, _: &Address, _: &Metrics) -> Result<Opened> {
        lacking()
    }

    pub async fn move_to_table(
        _: Arc<dyn SqlStore>,
        _: &Address,
        _: &carom_engines::Clock,
        _: &dyn Fn(&str),
    ) -> Result<u64> {
        lacking()
    }

    pub async fn reach_table(_: &Address) -> Result<()> {
        lacking()
    }

    fn lacking<T>() -> Result<T> {
        Err(carom_engines::EngineError::other("this build has no DynamoDB; build with `--features http3,dynamodb`"))
    }
}
