//! Keeps each team's [`StatsNames`], by which a renamed tag finds its clicks.

use std::collections::BTreeMap;
use std::sync::Arc;

use carom_engines::{EngineError, Records};
use carom_model::refusal::Refusal;
use carom_model::tags::StatsNames;

use crate::stored_list::StoredList;
use crate::{Error, Result};

pub struct TagNames(StoredList<StatsNames>);

impl TagNames {
    pub fn new(records: Arc<dyn Records>) -> Self {
        Self(StoredList::new(records, "stats names of tags"))
    }

    /// By owner, for the teams that have renamed a tag.
    pub(crate) async fn all(&self) -> Result<BTreeMap<String, StatsNames>, EngineError> {
        self.0.all().await.map_err(|error| match error {
            Error::Engine(error) => error,
            Error::Refused(refusal) => EngineError::other(refusal),
        })
    }

    pub(crate) async fn change(
        &self,
        owner: &str,
        change: impl Fn(&mut StatsNames) -> Result<(), Refusal>,
    ) -> Result<()> {
        let changed = |stored: Option<StatsNames>| {
            let mut names = stored.unwrap_or_default();
            change(&mut names)?;
            Ok(Some(names))
        };
        self.0.change(owner, changed).await.map(drop)
    }

    pub(crate) async fn remove_all_of(&self, owner: &str) -> Result<()> {
        self.0.remove([owner.to_owned()]).await
    }
}
