//! Runs a query, and turns its rows into values.

use carom_engines::Result;
use carom_engines::postgres::{Db, Values};
use tokio_postgres::Row;

use crate::sql::damaged;
use crate::sql::rows::{Columns, Decode};

pub async fn select<T>(db: &Db, sql: &str, values: &Values<'_>, decode: Decode<T>) -> Result<Vec<T>> {
    db.rows(sql, values).await?.iter().map(|row| decode(row)).collect()
}

/// Returns a row that must be there.
pub async fn only<T>(db: &Db, sql: &str, values: &Values<'_>, decode: Decode<T>) -> Result<T> {
    select(db, sql, values, decode).await?.pop().ok_or_else(damaged)
}

impl Columns for Row {
    fn number(&self, column: usize) -> Result<i64> {
        Ok(self.try_get(column)?)
    }

    fn text(&self, column: usize) -> Result<&str> {
        Ok(self.try_get(column)?)
    }

    fn bytes(&self, column: usize) -> Result<&[u8]> {
        Ok(self.try_get(column)?)
    }
}
