//! Keeps acknowledgements from resting on a commit that PostgreSQL's synchronous standby lacks.
//!
//! PostgreSQL commits locally, and only then waits for the standby. If that wait is cancelled, its session is ended or the
//! server restarts, everyone sees the commit although a failover would lose it. Finding a row therefore proves nothing.
//! A later commit that has waited in full does: the standby gets the write-ahead log in order.

use std::sync::Arc;
use std::time::Duration;

use carom_model::limits::QUEUE_TIMEOUT;

use super::NOW_MS;
use super::connection::Db;
use super::connector::Product;
use super::lanes::{Lane, Server};
use crate::random::random_id;
use crate::{Address, EngineError, Health, Result};

/// As errors name it.
pub const STANDBY: &str = "PostgreSQL's synchronous standby";

/// A standby is absent once a commit has waited this long for it. Writes then fail at once, until it is back.
const STANDBY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Standby {
    /// One connection is enough, since all would wait for the same row.
    lane: Lane,
    /// A row of `commits` that no one else uses.
    row: i64,
    pub health: Arc<Health>,
}

impl Standby {
    /// `None` for CockroachDB, which shows no commit before it is replicated.
    pub async fn open(address: &Address) -> Result<Option<Self>> {
        let server = Server::open(address).await?;
        let health = Arc::new(health_of_writes(&server));
        Ok((server.product == Product::PostgreSql).then(|| Self {
            lane: server.lane(1),
            row: random_id().cast_signed(),
            health,
        }))
    }

    /// Returns once the standby, if there is one, has every commit that could be read before this call.
    pub async fn catch_up(&self) -> Result<()> {
        // It updates a row, and so waits for the standby. Without a standby it writes nothing.
        let sql = format!(
            "WITH noted AS (INSERT INTO commits SELECT $1, 0, {NOW_MS} WHERE current_setting('synchronous_standby_names') <> ''
                ON CONFLICT (writer) DO UPDATE SET at_ms = excluded.at_ms) SELECT {}",
            Product::PostgreSql.durability()
        );
        let confirm = async |db: Db| db.run(&sql, &[&self.row]).await.map(drop);
        self.health.guard(self.lane.run(QUEUE_TIMEOUT, confirm)).await
    }
}

/// Down if the database is, or if commits wait for its standby in vain.
pub fn health_of_writes(server: &Arc<Server>) -> Health {
    Health::new(server.product.engine(), server.clone(), async |server: Arc<Server>| {
        let seconds = STANDBY_TIMEOUT.as_secs();
        // Any role sees what its own sessions wait for. One goes on waiting after its client has left.
        let sql = match server.product {
            Product::PostgreSql => format!(
                "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = current_database()
                AND query_start < now() - interval '{seconds} s'"
            ),
            Product::CockroachDb => "SELECT 0::INT8".to_owned(),
        };
        match server.probe(&sql).await? {
            0 => Ok(()),
            _ => Err(EngineError::down(STANDBY, format!("a commit has waited for it for over {seconds} s"))),
        }
    })
}
