//! Which table a SQL store's links are kept in.

use std::fmt;

use carom_engines::{EngineError, Result};
use serde::{Deserialize, Serialize};

use crate::sql::damaged;
use crate::traits::Notes;

/// All control planes must write to this table, and to no replica of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Home {
    pub table: String,
    pub region: String,
    /// Set in a copy of the store that was restored for staging, which must keep away from the table.
    #[serde(default)]
    pub is_foreign: bool,
}

impl Home {
    pub(crate) const NOTE: &str = "home of the links";

    /// `None` if the store keeps its links itself.
    pub async fn of(store: &dyn Notes) -> Result<Option<Self>> {
        store.note(Self::NOTE).await?.as_deref().map(Self::parse).transpose()
    }

    pub(crate) fn parse(note: &str) -> Result<Self> {
        serde_json::from_str(note).map_err(|_| damaged())
    }

    /// Fails unless a control plane may write to `asked`.
    pub fn admits(&self, asked: &Self) -> Result<()> {
        let is_same = (&self.table, &self.region) == (&asked.table, &asked.region);
        Err(EngineError::other(match (is_same, self.is_foreign) {
            (true, false) => return Ok(()),
            (_, true) => {
                format!(
                    "this store is a copy for staging: copy {self} under another name, and give that to `carom migrate --links`"
                )
            }
            (false, _) => format!(
                "the links are kept in {self}, and every control plane must write there, since between the replicas of a \
                 table the last writer wins; to change over to a replica or a restored copy, run `carom migrate --links`"
            ),
        }))
    }

    pub async fn save(&self, store: &dyn Notes) -> Result<()> {
        store.save_note(Self::NOTE, &serde_json::json!(self).to_string()).await
    }
}

impl fmt::Display for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "dynamodb://{}?region={}", self.table, self.region)
    }
}
