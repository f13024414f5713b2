//! Reaches each engine that the settings name, and changes nothing in any.

use std::fmt::Display;
use std::sync::Arc;

use carom_engines::objects::Objects;
use carom_engines::postgres::Standby;
use carom_engines::{Cache, Result};
use carom_service::worker::Kv;
use carom_stats::{ClickHouseStats, Topic};
use carom_store::EtcdLedgers;

use crate::links_table;
use crate::settings::Engines;

/// Returns each engine's setting with what is wrong with it. An engine that is silent fails within seconds.
pub async fn check(engines: &Engines) -> Vec<(String, Result<(), String>)> {
    let Engines { store, links, cache, worker, id_leases, kafka, clickhouse, object_store } = engines;
    let findings = tokio::join!(
        reach("--store", store, async |address| Standby::open(address).await.map(drop)),
        reach("--links", links, async |address| links_table::reach_table(address).await),
        reach("--cache", cache, async |address| Cache::reach(address).await),
        reach("--worker-kv", worker, async |worker| Kv::new(&worker.kv_url, &worker.token).reach().await),
        reach("--id-leases", id_leases, async |address| EtcdLedgers::reach(address).await),
        reach("--kafka", kafka, async |address| Arc::new(Topic::new(address)?).health().check().await),
        reach("--clickhouse", clickhouse, async |address| ClickHouseStats::reach(address).await),
        reach("--object-store", object_store, async |address| Objects::new(address)?
            .get_if_visible("latest.json")
            .await
            .map(drop)),
    );
    <[_; 8]>::from(findings).into_iter().flatten().collect()
}

async fn reach<A: Display>(
    flag: &str,
    address: &Option<A>,
    ask: impl AsyncFnOnce(&A) -> Result<()>,
) -> Option<(String, Result<(), String>)> {
    let address = address.as_ref()?;
    Some((format!("{flag} {address}"), ask(address).await.map_err(|error| error.to_string())))
}
