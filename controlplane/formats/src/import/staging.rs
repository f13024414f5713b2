//! Holds a file's rows until all are read, sorts them, and finds those that would share a code.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fmt::Display;
use std::path::Path;

use carom_link::{Code, fold};
use carom_model::limits::SORT_BYTES;
use hashbrown::HashMap;

use super::sorter::Sorter;
use crate::convert::Converter;
use crate::events::{Emit, ImportError, ImportEvent};
use crate::row::dates::Readings;
use crate::row::{Field, Row};

/// How many of the newest rows [`RowOrder::Store`] puts in the order of their dates.
const DATED_ROWS: usize = 20_000;

/// The order in which staged rows come out.
#[derive(Clone, Copy, PartialEq)]
pub enum RowOrder {
    File,
    /// Most rows come by code, which saves the store from reading a random page of its index for each. The newest come
    /// last and by date, so that the list of links begins with them.
    Store,
}

/// A row's date and then its number, in bytes that sort as those do.
type Place = [u8; 16];

pub struct Staging {
    /// Each value is the row's [`Place`] for each order of day and month, and then the row.
    by_code: Sorter,
    by_place: Sorter,
    /// The places of the newest rows, for each order of day and month.
    newest: [BinaryHeap<Reverse<Place>>; 2],
    rows: u64,
    order: RowOrder,
}

impl Staging {
    /// Rows that do not fit in memory go to temporary files in `directory`.
    pub fn new(directory: &Path, order: RowOrder) -> Self {
        let sorter = || Sorter::new(directory, SORT_BYTES);
        Self { by_code: sorter(), by_place: sorter(), newest: Default::default(), rows: 0, order }
    }

    pub fn add(&mut self, row: &Row, created: Readings) -> Result<(), ImportError> {
        self.rows += 1;
        let date =
            |second: Option<i64>| second.filter(|_| self.order == RowOrder::Store).map_or(u64::MAX, i64::unsigned_abs);
        let places = created.map(|second| (u128::from(date(second)) << 64 | u128::from(self.rows)).to_be_bytes());
        for (newest, place) in self.newest.iter_mut().zip(places) {
            if newest.len() < DATED_ROWS {
                newest.push(Reverse(place));
            } else if let Some(mut oldest) = newest.peek_mut().filter(|oldest| oldest.0 < place) {
                oldest.0 = place;
            }
        }
        let code = row.get(Field::Code).and_then(|code| Code::parse(code).ok());
        let folded = code.map(|code| fold(code.as_str())).unwrap_or_default();
        Ok(self.by_code.add(folded.as_bytes(), |out| {
            out.extend_from_slice(places.as_flattened());
            row.encode(out);
        })?)
    }

    /// Calls `each` with every row. A row that would share its code with an earlier row of its domain has its fault set.
    pub fn each_row<'a>(
        mut self,
        converter: &Converter,
        domain_of: impl Fn(&Row) -> &'a str,
        mut each: impl FnMut(Row) -> Result<(), ImportError>,
    ) -> Result<(), ImportError> {
        let (order, mut same_codes) = (converter.date_order as usize, SameCodes::default());
        let oldest_dated =
            self.newest[order].peek().filter(|_| self.order == RowOrder::Store).map_or([0; _], |oldest| oldest.0);
        self.by_code.drain(|folded, value| {
            let (place, mut row) = (value.as_chunks().0[order], decoded(&value[2 * size_of::<Place>()..])?);
            let ignores_case = converter.ignores_case(&row) == Ok(true);
            if let Some(line) = same_codes.add(folded, domain_of(&row), &row, ignores_case) {
                let cause = format!("code: conflicts with the row on line {line}, which would have the same one");
                row.set(Field::Fault, &cause);
            }
            if place < oldest_dated { each(row) } else { Ok(self.by_place.add(&place, |out| row.encode(out))?) }
        })?;
        self.by_place.drain(|_, row| each(decoded(row)?))
    }
}

/// The rows that are not imported. They are reported in the order of their lines and all with the same fields, so that
/// they can be written as one table.
pub struct Rejects {
    by_line: Sorter,
    fields: BTreeSet<Field>,
}

impl Rejects {
    pub fn new(directory: &Path) -> Self {
        Self { by_line: Sorter::new(directory, SORT_BYTES), fields: BTreeSet::new() }
    }

    pub fn add(&mut self, row: &Row, cause: impl Display) -> Result<(), ImportError> {
        let cause = cause.to_string();
        self.fields.extend(row.cells().map(|(field, _)| field));
        Ok(self.by_line.add(&row.line.to_be_bytes(), |out| row.clone().with(Field::Fault, &cause).encode(out))?)
    }

    pub fn emit(self, emit: &mut Emit<'_>) -> Result<(), ImportError> {
        self.by_line.drain(|_, row| {
            let fill = |row: Row, &field| if row.has(field) { row } else { row.with(field, "") };
            let row = self.fields.iter().fold(decoded(row)?, fill);
            Ok(emit(ImportEvent::reject(&row, row.get(Field::Fault).unwrap_or_default()))?)
        })
    }
}

fn decoded(bytes: &[u8]) -> Result<Row, ImportError> {
    Row::decode(bytes).ok_or_else(|| ImportError::Failed("a temporary file is damaged".into()))
}

/// The rows so far whose codes differ at most in case.
#[derive(Default)]
struct SameCodes<'a> {
    folded: Vec<u8>,
    /// By domain, the line of the first such row and whether it ignores case.
    first: HashMap<&'a str, (u64, bool)>,
    /// By domain and exact code, the line of the first row that has it.
    exact: HashMap<(&'a str, Code), u64>,
}

impl<'a> SameCodes<'a> {
    /// Returns the line of an earlier row that conflicts with this one. Rows must come in the order of their folded codes.
    fn add(&mut self, folded: &[u8], domain: &'a str, row: &Row, ignores_case: bool) -> Option<u64> {
        if self.folded != folded {
            folded.clone_into(&mut self.folded);
            self.first.clear();
            self.exact.clear();
        }
        let code = Code::parse(row.get(Field::Code)?).ok().filter(|_| !row.has(Field::Fault))?;
        match self.first.try_insert(domain, (row.line, ignores_case)).map_err(|taken| *taken.entry.get()) {
            Err((line, first_ignores_case)) if first_ignores_case || ignores_case => Some(line),
            _ => self.exact.try_insert((domain, code), row.line).err().map(|taken| *taken.entry.get()),
        }
    }
}
