//! The servers that take the place of the embedded parts, and the choice between the two.

mod address;
mod health;
mod monitor;
mod objects;
mod postgres;

use std::path::Path;
use std::sync::Arc;

pub use self::address::{Address, Form};
pub use self::health::{HEALTH_TIMEOUT, Health};
pub use self::monitor::Monitor;
pub use self::objects::{OBJECT_STORE, Objects};
pub use self::postgres::{Column, Db, Part, Postgres, Standby, answer_when_replicated, in_one_view};
use crate::analytics::{self, ClickHouseStats, PostgresStats, SqliteStats, Stats, Unavailable};
use crate::store::{self, PostgresStore, SqliteStore, Store, StoreError};

/// Files in the control plane's folder. Each says that a part is kept elsewhere, so that a start without its setting is
/// refused, and does not begin afresh.
pub const STORE_ELSEWHERE: &str = "store.elsewhere";
pub const STATS_ELSEWHERE: &str = "stats.elsewhere";

#[derive(Clone, Default)]
pub struct Engines {
    pub store: Option<Address>,
    pub id_leases: Option<Address>,
    pub kafka: Option<Address>,
    pub clickhouse: Option<Address>,
    pub object_store: Option<Address>,
}

impl Engines {
    /// An error names the file or the setting at fault.
    pub(crate) async fn open_store(&self, directory: &Path) -> Result<Arc<dyn Store>, String> {
        let file = directory.join(store::SCHEMA.file_name);
        let Some(address) = &self.store else {
            refuse_if_elsewhere(&directory.join(STORE_ELSEWHERE), "links", "--store")?;
            return Ok(Arc::new(
                SqliteStore::open(directory).await.map_err(|error| format!("{}: {error}", file.display()))?,
            ));
        };
        let failed = |error| format!("--store {address}: {error}");
        if holds(&file, "SELECT head > 0 FROM installation") && !directory.join(STORE_ELSEWHERE).exists() {
            return Err(format!(
                "{} holds links: move them with `carom migrate`, or give another --data-dir",
                file.display()
            ));
        }
        let store = PostgresStore::open(address).await.map_err(failed)?;
        if store.is_unfinished().await.map_err(failed)? {
            return Err(format!("--store {address}: `carom migrate` has not finished with it; run that again"));
        }
        let _ = std::fs::write(directory.join(STORE_ELSEWHERE), address.to_string());
        Ok(Arc::new(store))
    }

    pub(crate) async fn open_stats(&self, directory: &Path) -> Result<Arc<dyn Stats>, String> {
        let (file, marker) = (directory.join(analytics::SCHEMA.file_name), directory.join(STATS_ELSEWHERE));
        if let Some(address) = &self.clickhouse {
            let failed = |cause| format!("--clickhouse {address}: {cause}");
            if holds(&file, "SELECT count(*) > 0 FROM boots") && !marker.exists() {
                return Err(format!("{} holds clicks: move them with `carom migrate`, or delete it", file.display()));
            }
            let stats = ClickHouseStats::new(address).map_err(failed)?;
            match tokio::time::timeout(crate::limits::ENGINE_CONNECT_TIMEOUT, stats.state()).await {
                Ok(Err(error @ StoreError::Newer { .. })) => return Err(failed(error.to_string())),
                Ok(Err(error)) => tracing::error!("{}; clicks wait until it works", failed(error.to_string())),
                Ok(Ok(_)) => _ = std::fs::write(marker, address.to_string()),
                Err(_) => {}
            }
            return Ok(Arc::new(stats));
        }
        refuse_if_elsewhere(&marker, "stats", "--clickhouse")?;
        if let Some(address) = &self.store {
            return Ok(Arc::new(
                PostgresStats::open(address).await.map_err(|error| format!("--store {address}: {error}"))?,
            ));
        }
        match SqliteStats::open(directory) {
            Ok(stats) => Ok(Arc::new(stats)),
            Err(error @ StoreError::Newer { .. }) => Err(format!("{}: {error}", file.display())),
            Err(error) => {
                let error = format!("{}: {error}", file.display());
                tracing::error!("{error}; clicks wait in the edges' spools until it is mended or moved away");
                Ok(Arc::new(Unavailable(StoreError::Engine(error))))
            }
        }
    }
}

fn refuse_if_elsewhere(marker: &Path, what: &str, flag: &str) -> Result<(), String> {
    match std::fs::read_to_string(marker) {
        Ok(place) => Err(format!(
            "the {what} are kept in {place}: give {flag}, or delete {} to do without them",
            marker.display()
        )),
        Err(_) => Ok(()),
    }
}

fn holds(file: &Path, question: &str) -> bool {
    crate::database::open_reader(file).is_ok_and(|db| db.query_row(question, [], |row| row.get(0)).unwrap_or(false))
}
