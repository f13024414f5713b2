//! Short ways to run a statement on a connection, which keeps each one compiled.

use std::borrow::Cow;

use carom_engines::Result;
use rusqlite::types::{Assign, ToSql};
use rusqlite::{Connection, Params, Row, params_from_iter};

use crate::sql::damaged;
use crate::sql::rows::{Columns, Decode};

/// The rows that one `INSERT` may have. Each statement opens every index of its table anew, so few large ones are faster.
const ROWS_AT_ONCE: [usize; 3] = [50, 6, 1];

pub trait Statements {
    /// Returns the number of rows that it changed.
    fn run(&self, sql: &str, values: impl Params) -> Result<usize>;
    fn all<T>(&self, sql: &str, values: impl Params, decode: Decode<T>) -> Result<Vec<T>>;
    /// Returns the first row, and reads no further.
    fn one<T>(&self, sql: &str, values: impl Params, decode: Decode<T>) -> Result<Option<T>>;
    /// `place` is a table and its columns. The rows get ids that follow each other.
    fn insert<const COLUMNS: usize>(&self, place: &str, rows: &[[Cell<'_>; COLUMNS]]) -> Result<()>;

    /// Returns a row that must be there.
    fn only<T>(&self, sql: &str, values: impl Params, decode: Decode<T>) -> Result<T> {
        self.one(sql, values, decode)?.ok_or_else(damaged)
    }
}

impl Statements for Connection {
    fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(values)?)
    }

    fn all<T>(&self, sql: &str, values: impl Params, decode: Decode<T>) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_and_then(values, |row| decode(row))?.collect()
    }

    fn one<T>(&self, sql: &str, values: impl Params, decode: Decode<T>) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_and_then(values, |row| decode(row))?.next().transpose()
    }

    fn insert<const COLUMNS: usize>(&self, place: &str, mut rest: &[[Cell<'_>; COLUMNS]]) -> Result<()> {
        for at_once in ROWS_AT_ONCE {
            let Some(rows) = rest.split_off(..rest.len() - rest.len() % at_once).filter(|rows| !rows.is_empty()) else {
                continue;
            };
            let marks = format!(",(?{})", ",?".repeat(COLUMNS - 1)).repeat(at_once);
            // With OR FAIL, SQLite keeps no journal of the statement's own. An error undoes the whole transaction anyway.
            let mut statement = self.prepare_cached(&format!("INSERT OR FAIL INTO {place} VALUES {}", &marks[1..]))?;
            rows.chunks(at_once)
                .try_for_each(|part| statement.execute(params_from_iter(part.as_flattened())).map(drop))?;
        }
        Ok(())
    }
}

impl Columns for Row<'_> {
    fn number(&self, column: usize) -> Result<i64> {
        Ok(self.get(column)?)
    }

    fn text(&self, column: usize) -> Result<&str> {
        Ok(self.get_ref(column)?.as_str_or_null().map_err(|_| damaged())?.unwrap_or_default())
    }

    fn bytes(&self, column: usize) -> Result<&[u8]> {
        Ok(self.get_ref(column)?.as_blob_or_null().map_err(|_| damaged())?.unwrap_or_default())
    }
}

/// One value of a row that is written. `None` is NULL.
#[derive(PartialEq)]
pub enum Cell<'a> {
    Number(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Blob(Vec<u8>),
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Number(number) => number.to_sql(place),
            Self::Text(text) => text.as_deref().to_sql(place),
            Self::Blob(bytes) => bytes.to_sql(place),
        }
    }
}

pub fn number(number: impl Into<Option<i64>>) -> Cell<'static> {
    Cell::Number(number.into())
}

pub fn text<'a>(text: impl Into<Option<&'a str>>) -> Cell<'a> {
    Cell::Text(text.into().map(Cow::Borrowed))
}

pub fn json(value: &impl serde::Serialize, is_empty: bool) -> Cell<'static> {
    Cell::Text((!is_empty).then(|| serde_json::to_string(value).ok()).flatten().map(Cow::Owned))
}
