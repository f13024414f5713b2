//! Reads a range of numbers that are spread over shards. `shared/ids.rs` says how they are.

use std::ops::RangeInclusive;

use carom_engines::Result;
use carom_engines::postgres::{Db, Values};

use crate::sql::order;

pub type Span = RangeInclusive<i64>;

/// The condition that `column` is in one of the spans.
pub fn within(column: &str, spans: &[Span]) -> String {
    let conditions: Vec<_> = spans.iter().map(|span| between(column, span)).collect();
    format!("({})", conditions.join(" OR "))
}

pub fn between(column: &str, span: &Span) -> String {
    format!("{column} >= {} AND {column} <= {}", span.start(), span.end())
}

/// One statement that has the rows of `select` for each span.
pub fn for_each(spans: &[Span], select: impl Fn(&Span) -> String) -> String {
    spans.iter().map(|span| format!("({})", select(span))).collect::<Vec<_>>().join(" UNION ALL ")
}

/// A walk along one index, in all shards at once.
pub struct Walk<'a> {
    /// Takes a span and `ASC` or `DESC`, and returns a statement without its `LIMIT` that selects the stored numbers.
    pub select: &'a (dyn Fn(&Span, &str) -> String + Sync),
    pub values: &'a Values<'a>,
    /// Turns a stored number into the one that gives the order.
    pub unspread: fn(i64) -> i64,
    pub is_rising: bool,
}

impl Walk<'_> {
    /// Returns the first `limit` numbers in the spans, as `unspread` makes them.
    ///
    /// Most often the shards have equal shares, so each is first asked for little more than its own.
    pub async fn first(&self, db: &Db, spans: &[Span], limit: usize) -> Result<Vec<i64>> {
        let distance = |stored: i64| if self.is_rising { (self.unspread)(stored) } else { -(self.unspread)(stored) };
        let (mut found, mut spans) = (Vec::new(), spans.to_vec());
        let mut share = limit.min(limit.div_ceil(spans.len().max(1)) + 2);
        spans.retain(|span| !span.is_empty());
        while !spans.is_empty() && share > 0 {
            let sql = for_each(&spans, |span| format!("{} LIMIT {share}", (self.select)(span, order(self.is_rising))));
            let read: Vec<i64> = db.all(&sql, self.values).await?;
            found.extend(&read);
            found.sort_unstable_by_key(|&stored| distance(stored));
            found.truncate(limit);
            // A shard may have more that belongs in the result, if it has given its whole share and that ends within it.
            let rest_of = |span: &Span| {
                let own: Vec<_> = read.iter().copied().filter(|stored| span.contains(stored)).collect();
                let last = own.iter().copied().max_by_key(|&stored| distance(stored)).filter(|_| own.len() == share)?;
                let is_within = found.len() < limit || distance(last) < distance(found[limit - 1]);
                is_within.then(|| if self.is_rising { last + 1..=*span.end() } else { *span.start()..=last - 1 })
            };
            spans = spans.iter().filter_map(rest_of).collect();
            share = limit.min((share * 2).max((limit - found.len()).div_ceil(spans.len().max(1))));
        }
        Ok(found.into_iter().map(self.unspread).collect())
    }
}

/// The `select` of a [`Walk`] along a column that its index begins with.
pub fn along(table: &'static str, column: &'static str) -> impl Fn(&Span, &str) -> String + Sync {
    move |span, order| format!("SELECT {column} FROM {table} WHERE {} ORDER BY {column} {order}", between(column, span))
}
