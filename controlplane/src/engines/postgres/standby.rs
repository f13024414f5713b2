//! Keeps acknowledgements from resting on a commit that PostgreSQL's synchronous standby lacks.
//!
//! PostgreSQL commits locally, and only then waits for the standby. If that wait is cancelled, its session is ended or the
//! server restarts, everyone sees the commit although a failover would lose it. Finding a row therefore proves nothing.
//! A later commit that has waited in full does: the standby gets the write-ahead log in order.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::connector::Product;
use super::pool::Pool;
use super::{Db, in_lane};
use crate::engines::{Address, Health};
use crate::error::{Result, StoreError};
use crate::limits::QUEUE_TIMEOUT;

/// As errors name it.
pub const STANDBY: &str = "PostgreSQL's synchronous standby";

/// A standby is absent once a commit has waited this long for it. Writes then fail at once, until it is back.
const STANDBY_TIMEOUT: Duration = Duration::from_secs(5);

/// Writer zero is nobody's. A commit that writes nothing does not wait, so without a standby this is a mere read.
const CONFIRM: &str = "INSERT INTO commits SELECT 0, 0, $1 WHERE current_setting('synchronous_standby_names') <> ''
    ON CONFLICT (writer) DO UPDATE SET at_ms = excluded.at_ms";

pub struct Standby {
    pool: Arc<Pool>,
    /// Of one place, since all would wait for the same row.
    lane: Semaphore,
    pub health: Arc<Health>,
}

impl Standby {
    /// `None` for CockroachDB, which shows no commit before it is replicated.
    pub async fn open(address: &Address) -> Result<Option<Self>> {
        let pool = Pool::open(address).await?;
        let health = Arc::new(health_of_writes(&pool));
        Ok((pool.product == Product::PostgreSql).then(|| Self { pool, lane: Semaphore::new(1), health }))
    }

    /// Returns once the standby, if there is one, has every commit that could be read before this call.
    pub async fn catch_up(&self) -> Result<()> {
        let confirm = async |db: Db| db.run(CONFIRM, &[&Timestamp::now().as_millisecond()]).await.map(drop);
        in_lane(&self.health, &self.lane, self.pool.persist(QUEUE_TIMEOUT, confirm)).await
    }
}

/// Down if the database is, or if commits wait for its standby in vain.
pub fn health_of_writes(pool: &Arc<Pool>) -> Health {
    Health::new(pool.product.engine(), pool.clone(), async |pool: Arc<Pool>| {
        let seconds = STANDBY_TIMEOUT.as_secs();
        // Any role sees what its own sessions wait for. One goes on waiting after its client has left.
        let sql = match pool.product {
            Product::PostgreSql => format!(
                "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = current_database()
                AND query_start < now() - interval '{seconds} s'"
            ),
            Product::CockroachDb => "SELECT 0::INT8".to_owned(),
        };
        match pool.probe(&sql).await? {
            0 => Ok(()),
            _ => Err(StoreError::down(STANDBY, format_args!("a commit has waited for it for over {seconds} s"))),
        }
    })
}
