//! What the writer and the readers do alike.

use carom_model::limits::QUEUE_TIMEOUT;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use crate::{EngineError, Result};

pub fn tune(connection: &Connection) -> Result<()> {
    connection.busy_timeout(QUEUE_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(128);
    // Otherwise a statement whose plan might depend on a parameter is compiled again each time that it runs.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(())
}

pub fn run(connection: &Connection, statement: &str) -> Result<()> {
    connection.prepare_cached(statement)?.execute([])?;
    Ok(())
}

impl From<rusqlite::Error> for EngineError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            _ => Self::failed(error),
        }
    }
}
