//! A transaction that is one statement.
//!
//! The database begins it only once it has all of it, and commits it without another word from the client. So its locks
//! are held for the database's own work alone, however far away the control plane is, and even if that freezes.
//!
//! Each part becomes a common table expression. All parts see the rows as they were before the first, so no two may
//! change the same row.

use std::fmt::Write;

use super::connection::{Column, Value, Values, unnested};
use super::connector::Product;

/// Stands in a part's text for the condition that the gate is open.
const GATE: &str = "{gate}";

pub struct Transaction {
    product: Product,
    parts: Vec<Part>,
    values: Vec<Box<dyn Value + Send>>,
}

struct Part {
    sql: String,
    returns: &'static str,
    /// If it changes any other number of rows, the transaction is rejected.
    expected_rows: Option<usize>,
}

/// What has become of a [`Transaction`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    /// A part has not changed the rows that it expected, or a unique key was taken. Nothing was written.
    Rejected,
}

/// The values of one part, for its `$1`, `$2` and so on.
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$(Box::new($value) as Box<dyn $crate::postgres::Value + Send>),*] };
}

impl Transaction {
    pub(super) fn new(product: Product) -> Self {
        Self { product, parts: Vec::new(), values: Vec::new() }
    }

    /// Adds a statement that changes rows. It ends in a `WHERE` to which `AND` can be added, or has `{gate}` where a
    /// condition belongs. Parts run in the order in which they were added.
    pub fn run(&mut self, sql: &str, values: Vec<Box<dyn Value + Send>>) -> &mut Self {
        let sql = if sql.contains(GATE) { sql.to_owned() } else { format!("{sql} AND {GATE}") };
        self.parts.push(Part { sql: renumbered(&sql, self.values.len()), returns: "1", expected_rows: None });
        self.values.extend(values);
        self
    }

    /// Rejects the transaction unless the last part changes exactly this many rows.
    ///
    /// If that is the first part, it is the *gate*: when it changes no row, the others do nothing. Any other rejection is
    /// an error to the database, which writes it to its log. So the guard that fails most often goes first.
    pub fn expect(&mut self, rows: usize) -> &mut Self {
        self.parts.last_mut().into_iter().for_each(|part| part.expected_rows = Some(rows));
        self
    }

    /// Lets later parts read these columns of the rows that the last part changes. Those of the first part are `part0`.
    pub fn returning(&mut self, columns: &'static str) -> &mut Self {
        self.parts.last_mut().into_iter().for_each(|part| part.returns = columns);
        self
    }

    /// Inserts many rows, if there are any. `place` is a table with its columns, and `rest` is the end of the statement,
    /// such as `ON CONFLICT`.
    pub fn insert(&mut self, place: &str, columns: impl Into<Vec<Column>>, rest: &str) -> &mut Self {
        let columns = columns.into();
        let Some(rows) = unnested(&columns) else { return self };
        self.run(&format!("INSERT INTO {place} SELECT {rows} WHERE {GATE} {rest}"), Column::into_values(columns))
    }

    /// Deletes the rows, if there are any, that have these pairs of values in the two columns which `names` lists.
    pub fn delete_pairs(&mut self, table: &str, names: &str, columns: [Column; 2]) -> &mut Self {
        let Some(rows) = unnested(&columns) else { return self };
        if self.product == Product::PostgreSql {
            let sql = format!("DELETE FROM {table} WHERE ({names}) IN (SELECT {rows})");
            return self.run(&sql, Column::into_values(columns.into()));
        }
        // CockroachDB 19 reads the whole table for a subquery, and uses its index only for a list.
        let [first, second] = columns.map(Column::into_literals);
        let pairs: Vec<_> = first.iter().zip(second).map(|(first, second)| format!("({first}, {second})")).collect();
        self.run(&format!("DELETE FROM {table} WHERE ({names}) IN ({})", pairs.join(", ")), Vec::new())
    }

    /// The whole statement, with `last` as one more part, whose parameters follow [`values`](Self::values). It returns
    /// the number of rows that `last` has changed, which is zero if the gate is closed. `also` is evaluated too.
    pub(super) fn statement(&self, last: &str, also: &str) -> String {
        let has_gate = self.parts.first().is_some_and(|first| first.expected_rows.is_some());
        let gate = if has_gate { "EXISTS (SELECT 1 FROM part0)" } else { "true" };
        let (mut sql, mut counts) = (String::from("WITH "), String::new());
        for (number, part) in self.parts.iter().enumerate() {
            let condition = if number == 0 { "true" } else { gate };
            let _ = write!(sql, "part{number} AS ({} RETURNING {}), ", part.sql.replace(GATE, condition), part.returns);
            let count = format!("(SELECT count(*) FROM part{number})");
            let _ = match part.expected_rows {
                // SQL has no way to raise an error that both databases know, but for a division by zero.
                Some(rows) => write!(counts, "1 % ({count} = {rows} OR NOT {gate})::INT, "),
                None => write!(counts, "{count}, "),
            };
        }
        let last = renumbered(last, self.values.len()).replace(GATE, gate);
        format!("{sql}last AS ({last} RETURNING 1) SELECT greatest({counts}0), (SELECT count(*) FROM last), {also}")
    }

    pub(super) fn values<'a>(&'a self, more: &Values<'a>) -> Vec<&'a dyn Value> {
        self.values.iter().map(|value| &**value as &dyn Value).chain(more.iter().copied()).collect()
    }
}

/// Adds `offset` to the number of each parameter.
fn renumbered(sql: &str, offset: usize) -> String {
    let mut pieces = sql.split('$');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.find(|c: char| !c.is_ascii_digit()).unwrap_or(piece.len()));
        let _ = write!(text, "${}{rest}", digits.parse::<usize>().unwrap_or_default() + offset);
    }
    text
}
