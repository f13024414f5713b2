//! Counters for the few things that need small numbers and are seldom made.

use carom_engines::{Result, values};

use super::PostgresStore;
use crate::traits::Put;

pub const DOMAINS: &str = "domains";
pub const COMPLAINTS: &str = "complaints";
/// The requests that all peers catch up.
pub const CATCH_UPS: &str = "catch_ups";

impl PostgresStore {
    pub(super) async fn count(&self, name: &str) -> Result<i64> {
        Ok(self.one("SELECT value FROM counters WHERE name = $1", &[&name], |row| row.number(0)).await?.unwrap_or(0))
    }

    /// Returns a number that nobody else gets. Each try that fails means that another caller has got one.
    pub(super) async fn count_on(&self, name: &'static str) -> Result<i64> {
        let sql = "INSERT INTO counters SELECT $1, $2 WHERE {gate}
            ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE counters.value < excluded.value";
        loop {
            let next = self.count(name).await? + 1;
            if self.put(sql, values![name, next]).await? == Put::Stored {
                return Ok(next);
            }
        }
    }
}
