//! Moves an embedded installation into shared engines, and verifies the copy. Its server must be stopped.
//!
//! The embedded files stay. Only once all is verified does a start without the engines' settings become an error.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use carom_engines::{Address, Clock, EngineError, Records};
use carom_link::DomainId;
use carom_model::limits::SCAN_LINKS;
use carom_model::link::LinkId;
use carom_model::list::{Index, Scan};
use carom_stats::{
    ClickHouseStats, PostgresStats, SharedStats, SqliteStats, Staging, Stats, compare_domain, compare_totals,
};
use carom_store::{ChangeLog, LinkReads, PostgresStore, SiteItems, SqlStore, SqliteStore, compare_stores, copy_store};
use carom_wire::Sequence;

use crate::engines::open_shared_store;
use crate::layout::{STATS_ELSEWHERE, STORE_ELSEWHERE, control_directory};
use crate::links_table;
use crate::settings::Engines;

/// It names the file or the engine at fault.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct MigrationError(EngineError);

/// What has been found the same on both sides.
pub struct Migrated {
    pub links: u64,
    pub clicks: u64,
}

/// The links go to `engines.store`, if it is set. The stats go to ClickHouse, or else with the links.
pub async fn migrate(data_dir: &Path, engines: &Engines, report: &dyn Fn(&str)) -> Result<Migrated, MigrationError> {
    let (directory, clock) = (control_directory(data_dir), Clock::system());
    let (source, stats_place) = (Arc::new(open_embedded(&directory, &clock).await?), STATS_ELSEWHERE.read(&directory));
    if let Some(place) = stats_place.as_ref().filter(|_| engines.store.is_none()) {
        return Err(MigrationError(EngineError::other(format!("the stats are kept in {place} already"))));
    }
    let (mut migrated, mut target) = (Migrated { links: 0, clicks: 0 }, None);
    if let Some(address) = &engines.store {
        let copy = async {
            let store = target.insert(Arc::new(PostgresStore::open(address, clock.now()).await?));
            copy_store(&source, store, &|links| report(&format!("Copied {links} links"))).await?;
            report("Comparing the links");
            compare_stores(&source, store).await
        };
        migrated.links = copy.await.map_err(at(address))?;
    }
    if let Some(address) = engines.clickhouse.as_ref().or(engines.store.as_ref()).filter(|_| stats_place.is_none()) {
        let stats_file = directory.join(carom_stats::SQLITE_SCHEMA.file_name);
        let staging = Staging::new(true, clock.millisecond());
        let records = target.clone().map_or(source.clone() as Arc<dyn Records>, |target| target);
        let stats = SqliteStats::open(&directory, staging).map_err(at(stats_file.display()))?;
        let copy = async {
            let shared: Box<dyn SharedStats> = match &engines.clickhouse {
                Some(address) => Box::new(ClickHouseStats::new(address, records)?),
                None => Box::new(PostgresStats::open(address, staging).await?),
            };
            report("Copying the stats");
            stats.copy_to(&*shared, clock.millisecond()).await?;
            report("Comparing the stats");
            compare_stats(&source, &stats, &*shared).await
        };
        migrated.clicks = copy.await.map_err(at(address))?;
    }

    if let Some((store, address)) = target.zip(engines.store.as_ref()) {
        store.finish_moving().await.map_err(at(address))?;
    }
    for (marker, address) in [(STORE_ELSEWHERE, &engines.store), (STATS_ELSEWHERE, &engines.clickhouse)] {
        let Some(address) = address else { continue };
        marker.write(&directory, address).map_err(EngineError::other).map_err(at(marker.path(&directory).display()))?;
    }
    Ok(migrated)
}

/// Whether the data directory has a store, or stats, that [`migrate`] has yet to move into these engines.
pub fn is_embedded(data_dir: &Path, engines: &Engines) -> bool {
    let directory = control_directory(data_dir);
    let has_store =
        directory.join(carom_store::SQLITE_SCHEMA.file_name).exists() && STORE_ELSEWHERE.read(&directory).is_none();
    has_store && (engines.store.is_some() || engines.clickhouse.is_some() && STATS_ELSEWHERE.read(&directory).is_none())
}

/// Moves the links of the store, embedded or shared, into the table. Returns how many it has verified.
pub async fn move_links(
    data_dir: &Path,
    store: Option<&Address>,
    table: &Address,
    report: &dyn Fn(&str),
) -> Result<u64, MigrationError> {
    let (directory, clock) = (control_directory(data_dir), Clock::system());
    let sql: Arc<dyn SqlStore> = match store {
        Some(address) => Arc::new(open_shared_store(address, &directory, &clock).await.map_err(at(address))?),
        None => Arc::new(open_embedded(&directory, &clock).await?),
    };
    links_table::move_to_table(sql, table, &clock, report).await.map_err(at(table))
}

async fn open_embedded(directory: &Path, clock: &Clock) -> Result<SqliteStore, MigrationError> {
    let file = directory.join(carom_store::SQLITE_SCHEMA.file_name);
    let problem = match STORE_ELSEWHERE.read(directory) {
        Some(place) => format!("the links are kept in {place} already"),
        None if !file.exists() => {
            format!("there is no store at {}; is --data-dir the control plane's?", file.display())
        }
        None => return SqliteStore::open(directory, clock.now()).await.map_err(at(file.display())),
    };
    Err(MigrationError(EngineError::other(problem)))
}

/// Makes a shared store fit to serve after its database has been put back to an earlier time.
pub async fn prepare_restored(address: &Address) -> Result<(), MigrationError> {
    let prepare = async {
        let clock = Clock::system();
        let store = PostgresStore::open(address, clock.now()).await?;
        store.leave_epoch(store.log().await?.head.epoch, Sequence::MAX, Some(clock.millisecond())).await.map(drop)
    };
    prepare.await.map_err(at(address))
}

/// Makes a restored copy of a shared store call nobody that the original calls.
pub async fn prepare_staging(address: &Address) -> Result<(), MigrationError> {
    let prepare =
        async { crate::staging::make_staging(&PostgresStore::open(address, Clock::system().now()).await?).await };
    prepare.await.map_err(at(address))
}

fn at(place: impl Display) -> impl Fn(EngineError) -> MigrationError {
    move |error| MigrationError(EngineError::at(&place, error))
}

/// Compares every link's total, and each domain's clicks over time. Returns the sum of the totals.
async fn compare_stats(store: &SqliteStore, original: &dyn Stats, copy: &dyn Stats) -> Result<u64, EngineError> {
    let (mut after, mut clicks) = (LinkId::NONE, 0);
    while let page @ [.., last] = &store.scan(Scan::oldest(Index::All, after, SCAN_LINKS)).await?[..] {
        clicks += compare_totals(original, copy, page, after).await?;
        after = last.id;
    }
    for domain in store.site().await?.domains.iter().map(|domain| DomainId(domain.id)).chain([DomainId::DEFAULT]) {
        compare_domain(original, copy, domain).await?;
    }
    Ok(clicks)
}
