//! Opens the engine of each part: the server that the settings name, or else the embedded one.
//!
//! No other file knows which was chosen. Each error names the file or the setting at fault.

use std::path::Path;
use std::sync::Arc;

use carom_engines::objects::Objects;
use carom_engines::postgres::Standby;
use carom_engines::{Address, Cache, Clock, EngineError, Health, Records, Result, SharedFiles};
use carom_model::access::hash_token;
use carom_model::limits::ENGINE_CONNECT_TIMEOUT;
use carom_service::metrics::Metrics;
use carom_stats::{ClickHouseStats, PostgresStats, SqliteStats, Staging, Stats, Topic, Unavailable};
use carom_store::{EtcdLedgers, Home, Installation, Ledgers, PostgresStore, SqlStore, SqliteStore, Store};

use crate::layout::{Marker, STATS_ELSEWHERE, STORE_ELSEWHERE};
use crate::links_table;
use crate::settings::Engines;
use crate::staging;

pub struct OpenEngines {
    pub store: Arc<dyn Store>,
    /// Only if the links are in DynamoDB.
    pub links_health: Option<Arc<Health>>,
    pub cache: Option<Arc<Cache>>,
    pub installation: Installation,
    pub stats: Arc<dyn Stats>,
    /// Where ids are leased: etcd, or else the store.
    pub ledgers: Arc<dyn Ledgers>,
    pub etcd_health: Option<Arc<Health>>,
    pub topic: Option<Arc<Topic>>,
    pub objects: Option<Arc<Objects>>,
    /// The object store, or else a store that several control planes may share.
    pub shared_files: Option<Arc<dyn SharedFiles>>,
    /// Only with PostgreSQL.
    pub standby: Option<Arc<Standby>>,
    /// The store's setting or file, as errors name it.
    store_name: String,
}

impl OpenEngines {
    pub async fn open(
        engines: &Engines,
        keeps_rows: bool,
        directory: &Path,
        metrics: &Metrics,
        clock: &Clock,
    ) -> Result<Self> {
        let file = directory.join(carom_store::SQLITE_SCHEMA.file_name).display().to_string();
        let store_name = engines.store.as_ref().map_or(file.clone(), |address| format!("--store {address}"));
        let in_store = |error| EngineError::at(&store_name, error);
        let (sql, store_files, standby): (Arc<dyn SqlStore>, Option<Arc<dyn SharedFiles>>, _) = match &engines.store {
            Some(_) if SqliteStore::holds_links(directory) && STORE_ELSEWHERE.read(directory).is_none() => {
                let problem = format!("{file} holds links: move them with `carom migrate`, or give another --data-dir");
                return Err(EngineError::other(problem));
            }
            Some(address) => {
                let store = Arc::new(open_shared_store(address, directory, clock).await.map_err(in_store)?);
                (store.clone(), Some(store), Standby::open(address).await.map_err(in_store)?.map(Arc::new))
            }
            None => {
                refuse_if_elsewhere(STORE_ELSEWHERE, directory, "links", "--store")?;
                (Arc::new(SqliteStore::open(directory, clock.now()).await.map_err(in_store)?), None, None)
            }
        };
        let installation = sql.installation().await.map_err(in_store)?;
        let (store, links_health) = open_links(sql, &engines.links, metrics).await?;
        let cache = match &engines.cache {
            Some(address) => {
                let seed = xxhash_rust::xxh3::xxh3_64(&hash_token(&installation.code_key));
                // A copy for staging has production's origin, and must not hear its clicks.
                let name = installation.origin ^ u64::from(staging::is_staging(&*store).await.map_err(in_store)?);
                let cache = Cache::open(address, name, seed).await;
                Some(cache.map_err(|error| EngineError::at(format!("--cache {address}"), error))?)
            }
            None => None,
        };
        let etcd = open_optional("--id-leases", &engines.id_leases, |address| {
            EtcdLedgers::new(address, installation.origin, store.clone())
        })?;
        let objects = open_optional("--object-store", &engines.object_store, Objects::new)?;
        Ok(Self {
            stats: open_stats(engines, directory, store.clone(), Staging::new(keeps_rows, clock.millisecond())).await?,
            topic: open_optional("--kafka", &engines.kafka, Topic::new)?,
            shared_files: objects.clone().map(|objects| objects as Arc<dyn SharedFiles>).or(store_files),
            objects,
            etcd_health: etcd.as_ref().map(|etcd| etcd.health.clone()),
            ledgers: etcd.map_or(store.clone() as Arc<dyn Ledgers>, |etcd| etcd),
            store,
            links_health,
            cache,
            installation,
            standby,
            store_name,
        })
    }

    /// Names the store in an error that stops the start.
    pub fn in_store(&self, error: impl Into<carom_engines::Cause>) -> EngineError {
        EngineError::at(&self.store_name, error)
    }
}

fn open_optional<T>(
    flag: &str,
    address: &Option<Address>,
    open: impl FnOnce(&Address) -> Result<T>,
) -> Result<Option<Arc<T>>> {
    let Some(address) = address else { return Ok(None) };
    let engine = open(address).map_err(|error| EngineError::at(format!("{flag} {address}"), error))?;
    Ok(Some(Arc::new(engine)))
}

async fn open_links(
    sql: Arc<dyn SqlStore>,
    table: &Option<Address>,
    metrics: &Metrics,
) -> Result<(Arc<dyn Store>, Option<Arc<Health>>)> {
    let Some(address) = table else {
        let elsewhere = |home| Err(EngineError::other(format!("the links are kept in {home}: give --links")));
        return Home::of(&*sql).await?.map_or(Ok((sql, None)), elsewhere);
    };
    let opened = links_table::open(sql, address, metrics).await;
    opened
        .map(|(store, health)| (store, Some(health)))
        .map_err(|error| EngineError::at(format!("--links {address}"), error))
}

pub async fn open_shared_store(address: &Address, directory: &Path, clock: &Clock) -> Result<PostgresStore> {
    let store = PostgresStore::open(address, clock.now()).await?;
    if store.is_unfinished().await? {
        return Err(EngineError::other("`carom migrate` has not finished with it; run that again"));
    }
    let _ = STORE_ELSEWHERE.write(directory, address);
    Ok(store)
}

/// Stats that do not work stop no start, since links matter more, and clicks can wait. Stats of a newer version do.
async fn open_stats(
    engines: &Engines,
    directory: &Path,
    records: Arc<dyn Records>,
    staging: Staging,
) -> Result<Arc<dyn Stats>> {
    let file = directory.join(carom_stats::SQLITE_SCHEMA.file_name);
    if let Some(address) = &engines.clickhouse {
        if SqliteStats::holds_clicks(directory) && STATS_ELSEWHERE.read(directory).is_none() {
            let problem = format!("{} holds clicks: move them with `carom migrate`, or delete it", file.display());
            return Err(EngineError::other(problem));
        }
        let failed = |error| EngineError::at(format!("--clickhouse {address}"), error);
        let stats = ClickHouseStats::new(address, records).map_err(failed)?;
        match tokio::time::timeout(ENGINE_CONNECT_TIMEOUT, stats.prepare()).await {
            Ok(Err(error @ EngineError::Newer { .. })) => return Err(failed(error)),
            Ok(Err(error)) => tracing::error!("{}; clicks wait until it works", failed(error)),
            Ok(Ok(_)) => _ = STATS_ELSEWHERE.write(directory, address),
            Err(_silent) => {}
        }
        return Ok(Arc::new(stats));
    }
    refuse_if_elsewhere(STATS_ELSEWHERE, directory, "stats", "--clickhouse")?;
    if let Some(address) = &engines.store {
        let stats = PostgresStats::open(address, staging).await;
        return Ok(Arc::new(stats.map_err(|error| EngineError::at(format!("--store {address}"), error))?));
    }
    match SqliteStats::open(directory, staging) {
        Ok(stats) => Ok(Arc::new(stats)),
        Err(error @ EngineError::Newer { .. }) => Err(EngineError::at(file.display(), error)),
        Err(error) => {
            let error = EngineError::at(file.display(), error);
            tracing::error!("{error}; clicks wait in the edges' spools until it is mended or moved away");
            Ok(Arc::new(Unavailable(error)))
        }
    }
}

fn refuse_if_elsewhere(marker: Marker, directory: &Path, part: &str, flag: &str) -> Result<()> {
    let Some(place) = marker.read(directory) else { return Ok(()) };
    Err(EngineError::other(format!(
        "the {part} are kept in {place}: give {flag}, or delete {} to do without them",
        marker.path(directory).display()
    )))
}
