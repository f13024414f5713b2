//! Moves an embedded installation into shared engines, and verifies the copy. Its server must be stopped.
//!
//! The embedded files stay. Only once all is verified does a start without the engines' settings become an error.

use std::path::Path;

use carom_link::DomainId;
use jiff::Timestamp;

use crate::analytics::{
    self, ClickHouseStats, LAST_MINUTE, OwnerId, PostgresStats, Question, SharedStats, SqliteStats, Stats, Subject,
};
use crate::control;
use crate::database::open_reader;
use crate::engines::{Address, Engines, STATS_ELSEWHERE, STORE_ELSEWHERE};
use crate::links::Link;
use crate::store::{self, PostgresStore, SqliteStore, Store, StoreError};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct MigrationError(String);

/// What has been found the same on both sides.
pub struct Migrated {
    pub links: u64,
    pub clicks: u64,
}

/// The links go to `engines.store`, if it is set. The stats go to ClickHouse, or else with the links.
pub async fn migrate(data_dir: &Path, engines: &Engines, report: &dyn Fn(&str)) -> Result<Migrated, MigrationError> {
    let directory = control::directory(data_dir);
    let (store_file, stats_file) =
        (directory.join(store::SCHEMA.file_name), directory.join(analytics::SCHEMA.file_name));
    if let Ok(place) = std::fs::read_to_string(directory.join(STORE_ELSEWHERE)) {
        return Err(MigrationError(format!("the links are kept in {place} already")));
    } else if !store_file.exists() {
        return Err(MigrationError(format!(
            "there is no store at {}; is --data-dir the control plane's?",
            store_file.display()
        )));
    }
    let stats_place = std::fs::read_to_string(directory.join(STATS_ELSEWHERE)).ok();
    if let Some(place) = stats_place.as_ref().filter(|_| engines.store.is_none()) {
        return Err(MigrationError(format!("the stats are kept in {place} already")));
    }
    let source = SqliteStore::open(&directory).await.map_err(at(store_file.display()))?;
    let (mut migrated, mut target) = (Migrated { links: 0, clicks: 0 }, None);
    if let Some(address) = &engines.store {
        let copy = async {
            let (store, file) = (PostgresStore::open(address).await?, open_reader(&store_file)?);
            store.fill_from(&source, &file, &|links| report(&format!("Copied {links} links"))).await?;
            report("Comparing the links");
            Ok((store.compare_with(&source, &file).await?, Some(store)))
        };
        (migrated.links, target) = copy.await.map_err(at(address))?;
    }
    if let Some(address) = engines.clickhouse.as_ref().or(engines.store.as_ref()).filter(|_| stats_place.is_none()) {
        let stats = SqliteStats::open(&directory).map_err(at(stats_file.display()))?;
        let copy = async {
            let shared: Box<dyn SharedStats> = match &engines.clickhouse {
                Some(address) => Box::new(ClickHouseStats::new(address).map_err(StoreError::Engine)?),
                None => Box::new(PostgresStats::open(address).await?),
            };
            report("Copying the stats");
            shared.make_room().await?;
            stats.copy_to(&open_reader(&stats_file)?, &*shared).await?;
            report("Comparing the stats");
            compare_stats(&source, &stats, &*shared).await
        };
        migrated.clicks = copy.await.map_err(at(address))?;
    }
    if let Some((store, address)) = target.zip(engines.store.as_ref()) {
        store.finish_moving().await.map_err(at(address))?;
    }
    for (marker, address) in [(STORE_ELSEWHERE, &engines.store), (STATS_ELSEWHERE, &engines.clickhouse)] {
        let (path, Some(address)) = (directory.join(marker), address) else { continue };
        std::fs::write(&path, address.to_string())
            .map_err(|error| MigrationError(format!("{}: {error}", path.display())))?;
    }
    Ok(migrated)
}

/// Makes a shared store fit to serve after its database has been put back to an earlier time.
pub async fn prepare_restored(address: &Address) -> Result<(), MigrationError> {
    let prepare =
        async { PostgresStore::open(address).await?.prepare_restored(Timestamp::now().as_millisecond()).await };
    prepare.await.map_err(at(address))
}

fn at(place: impl std::fmt::Display) -> impl Fn(StoreError) -> MigrationError {
    move |error| MigrationError(format!("{place}: {error}"))
}

/// Every link's total, and each domain's clicks by the quarter of an hour. Gives the sum of the totals.
async fn compare_stats(links: &SqliteStore, old: &dyn Stats, new: &dyn Stats) -> store::Result<u64> {
    let differs = |what: &str| Err(StoreError::Failed(format!("the copy differs from the original in {what}")));
    let (mut after_id, mut clicks) = (0, 0);
    while let page @ [.., Link { id, .. }] = &links.every_link(after_id).await?[..] {
        let keys: Vec<_> = page.iter().filter(|link| !link.is_erased()).map(Link::stats_key).collect();
        let totals = old.totals(keys.clone()).await?;
        if totals != new.totals(keys).await? {
            return differs(&format!("the clicks of the links that follow number {after_id}"));
        }
        (after_id, clicks) = (*id, clicks + totals.iter().sum::<u64>());
    }
    for domain in links.site().await?.domains.iter().map(|domain| DomainId(domain.id)).chain([DomainId::DEFAULT]) {
        let subjects = vec![Subject::Group { owner: OwnerId::EVERYONE, domain, tag: None }];
        let mut answers = Vec::new();
        for stats in [old, new] {
            let report = stats
                .report(Question { subjects: subjects.clone(), minutes: 0..LAST_MINUTE, by_minute: false })
                .await?;
            let mut quarters = std::collections::BTreeMap::<_, u64>::new();
            report
                .points
                .iter()
                .filter(|point| point.1 > 0)
                .for_each(|point| *quarters.entry(point.0 / 15).or_default() += point.1);
            answers.push((report.clicks, report.bots, quarters));
        }
        if answers[0] != answers[1] {
            return differs("a domain's clicks");
        }
    }
    Ok(clicks)
}
