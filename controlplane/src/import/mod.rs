//! Moves links in and out. One reader serves the API, a dry run without a server, and the building of a snapshot.

mod columns;
mod convert;
mod crew;
mod dates;
mod dry_run;
mod export;
mod formats;
mod identity;
mod load;
mod paths;
mod products;
mod record;
mod routes;
mod rules;
mod snapshot;
mod sorter;
mod staging;
mod survey;
#[cfg(test)]
mod tests;
mod values;

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;

pub use self::dates::DateOrder;
pub use self::dry_run::try_import;
use self::record::{Field, Record};
pub use self::snapshot::build_snapshot;
use crate::control::App;
use crate::http::Problem;

pub(crate) fn router() -> OpenApiRouter<App> {
    routes::router().merge(export::router())
}

/// Messages name these as the flags of `carom import`.
#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct ImportOptions {
    /// Say what would happen, and change nothing.
    pub dry_run: bool,
    /// Bring changes across to links that an earlier import made.
    pub update: bool,
    /// The domain for rows whose host is no domain here, and for rows without a host.
    pub domain: Option<String>,
    /// Add the hosts that are no domains yet (admin).
    pub create_domains: bool,
    /// Whose the links are to be (admin).
    pub owner: Option<String>,
    /// Whether codes match in any letter case. Unless given, as they did in the file's source.
    pub ignore_case: Option<bool>,
    /// Generate a code for a row that has none.
    pub new_codes: bool,
    /// Which comes first in a date like 3/4/2026.
    #[param(inline)]
    pub date_order: Option<DateOrder>,
    /// The zone of times that name none: UTC unless given.
    pub tz: Option<String>,
    /// Like `windows-1251`, for a file that is neither Unicode nor Windows-1252.
    pub encoding: Option<String>,
    /// Headings that Carom does not know, like `code=Kurz,url=Ziel`.
    pub column: Option<String>,
    /// How many of the links to give back. Unless given, those that got a new code.
    pub list: Option<u64>,
}

impl ImportOptions {
    fn named_columns(&self) -> impl Iterator<Item = Result<(Field, &str), ImportError>> {
        self.column.iter().flat_map(|all| all.split(',')).map(|pair| {
            let known = pair.split_once('=').and_then(|(name, heading)| {
                Some((*Field::ALL.iter().find(|field| field.name() == name.trim())?, heading))
            });
            known.ok_or_else(|| {
                ImportError::Unreadable(format!(
                    "--column: '{pair}' is not a link's field and a heading, like url=Ziel"
                ))
            })
        })
    }
}

/// What an import tells as it goes.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", rename_all = "lowercase")]
#[schema(as = ImportEvent)]
#[non_exhaustive]
pub enum Event {
    /// In rows. While the file is being read, there is no total.
    Progress {
        done: u64,
        total: Option<u64>,
    },
    Note {
        text: String,
    },
    /// As an export has it.
    Link {
        #[schema(value_type = Object)]
        link: Map<String, Value>,
    },
    Reject(Reject),
    Done(Tally),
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
#[non_exhaustive]
pub struct Tally {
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

impl Event {
    fn reject(record: &Record, cause: String) -> Self {
        // A password that stood in the clear is not written down again.
        let shown = |(field, text): (Field, &str)| {
            (
                field.name().to_owned(),
                if field == Field::Password && values::switch(text).is_err() && !text.is_empty() {
                    "true"
                } else {
                    text
                }
                .into(),
            )
        };
        Self::Reject(Reject {
            line: record.line,
            cause,
            row: record.cells().filter(|cell| cell.0 != Field::Fault).map(shown).collect(),
        })
    }
}

/// An error stops the import.
pub type Emit<'a> = dyn FnMut(Event) -> io::Result<()> + 'a;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file or the options are at fault, and nothing has been imported.
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    Failed(String),
}

impl From<ImportError> for Problem {
    fn from(error: ImportError) -> Self {
        match error {
            ImportError::Unreadable(cause) => Self::invalid("file", cause),
            other => Self::unavailable(other),
        }
    }
}

impl Reject {
    /// As a row of a file that can be mended and imported in its turn. The first comes with the header.
    pub fn to_csv(&self, is_first: bool) -> Vec<u8> {
        let header = ["line", "cause"].into_iter().map(String::from).chain(self.row.keys().cloned()).collect();
        let cells = self.row.values().map(|cell| cell.as_str().unwrap_or_default().to_owned());
        let row: Vec<_> = [self.line.to_string(), self.cause.clone()].into_iter().chain(cells).collect();
        crate::spreadsheet::csv(is_first.then_some(header).into_iter().chain([row]))
    }
}
