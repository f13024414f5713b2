//! What an import reports to its caller: its progress, the rows that it rejects, and its counts or its error at the end.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::row::{Field, Row, values};
use crate::spreadsheet;

/// Receives the events of an import. An error from it stops the import.
pub type Emit<'a> = dyn FnMut(ImportEvent) -> io::Result<()> + 'a;

/// What an import reports while it runs.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", rename_all = "lowercase")]
#[non_exhaustive]
pub enum ImportEvent {
    /// In rows. While the file is being read, there is no total.
    Progress {
        done: u64,
        total: Option<u64>,
    },
    Note {
        text: String,
    },
    /// One link, with the fields that an export has.
    Link {
        #[schema(value_type = Object)]
        link: Map<String, Value>,
    },
    Reject(Reject),
    Done(ImportTally),
    Error {
        detail: String,
    },
}

/// A row that was not imported.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Reject {
    pub line: u64,
    pub cause: String,
    /// Its cells, under Carom's names.
    #[schema(value_type = Object)]
    pub row: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Tally)]
#[non_exhaustive]
pub struct ImportTally {
    /// What the file was found to be.
    pub format: String,
    pub dry_run: bool,
    pub created: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub rejected: u64,
    /// If links were updated: the edges that have not confirmed that.
    pub pending_edges: Vec<String>,
}

/// Why a whole import fails. A fault in one row is a `RowError`, and stops nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file or the options are at fault, and nothing has been imported.
    #[error("{0}")]
    Unreadable(String),
    /// The machine is at fault, as when the snapshot cannot be written.
    #[error("{0}")]
    Failed(String),
}

impl ImportEvent {
    pub(crate) fn note(text: impl Into<String>) -> Self {
        Self::Note { text: text.into() }
    }

    pub(crate) fn reject(row: &Row, cause: impl Display) -> Self {
        let shown = |(field, text): (Field, &str)| {
            // A password that the file had in the clear is not written down again.
            let is_secret = field == Field::Password && !text.is_empty() && values::switch(text).is_err();
            (field.name().to_owned(), if is_secret { "true" } else { text }.into())
        };
        let cells = row.cells().filter(|&(field, _)| field != Field::Fault).map(shown).collect();
        Self::Reject(Reject { line: row.line, cause: cause.to_string(), row: cells })
    }
}

impl ImportTally {
    /// Returns a tally in which nothing is counted yet.
    pub fn new(format: &str, dry_run: bool) -> Self {
        Self { format: format.into(), dry_run, ..Self::default() }
    }

    /// The number of rows that have been dealt with, in whichever way.
    pub fn rows(&self) -> u64 {
        self.created + self.updated + self.unchanged + self.rejected
    }
}

impl Reject {
    /// Returns a row of a CSV file that can be mended and imported again. The first row comes with the header.
    pub fn to_csv(&self, is_first: bool) -> Vec<u8> {
        let header = ["line", "cause"].into_iter().map(String::from).chain(self.row.keys().cloned()).collect();
        let cells = self.row.values().map(|cell| cell.as_str().unwrap_or_default().to_owned());
        let row: Vec<_> = [self.line.to_string(), self.cause.clone()].into_iter().chain(cells).collect();
        spreadsheet::csv(is_first.then_some(header).into_iter().chain([row]))
    }
}
