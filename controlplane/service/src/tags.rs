//! Counting the links of each tag, and renaming a tag.

use std::collections::BTreeMap;
use std::sync::Arc;

use carom_model::access::Caller;
use carom_model::bulk::BulkRequest;
use carom_model::limits::{MOST_COUNTED_LINKS, SUGGESTING_LINKS, TAG_CHARS};
use carom_model::list::{Filter, FilterInput};
use carom_model::people::Share;
use carom_model::refusal::{Refusal, check_text, require};
use carom_store::Keys;

use crate::Result;
use crate::bulk::{BulkChanges, BulkProgress, Renaming};
use crate::links::LinkReader;
use crate::teams::Shares;

pub struct Tags {
    pub links: Arc<LinkReader>,
    pub keys: Arc<dyn Keys>,
    pub shares: Arc<Shares>,
    pub bulk: Arc<BulkChanges>,
}

impl Tags {
    /// For each tag, how many of the links that the caller sees have it. Counting only the newest links takes little time.
    pub async fn counts(
        &self,
        caller: &Caller,
        owner: Option<&str>,
        only_newest: bool,
    ) -> Result<BTreeMap<String, u64>> {
        let (owner, mut counts) = (caller.owner_filter(owner).map(String::from), BTreeMap::new());
        if owner.as_ref().is_some_and(|owner| !caller.sees(owner)) {
            return Ok(counts);
        } else if only_newest || caller.tag.is_some() {
            let limit = if only_newest { SUGGESTING_LINKS } else { MOST_COUNTED_LINKS };
            let filter = Filter { owner, tag: caller.tag.clone(), limit, ..Filter::default() };
            self.links
                .for_each(filter, |link| link.tags.into_iter().for_each(|tag| *counts.entry(tag).or_default() += 1))
                .await?;
        } else {
            for count in self.links.store.tag_counts(owner, None).await? {
                *counts.entry(count.tag).or_default() += count.links;
            }
        }
        Ok(counts)
    }

    /// If the new name is in use, the two tags become one.
    pub async fn rename(&self, caller: &Caller, owner: Option<&str>, old: &str, new: &str) -> Result<BulkProgress> {
        caller.require_writer().and(caller.require_whole_team())?;
        let (owner, new) = (caller.owner_filter(owner).map(String::from), check_text("name", new, TAG_CHARS)?);
        require(old != new, "name", "is the one that the tag has already")?;
        let counts = self.links.store.tag_counts(owner.clone(), Some(old.into())).await?;
        let owners: Vec<_> = counts.into_iter().map(|count| count.owner).filter(|owner| caller.sees(owner)).collect();
        if owners.is_empty() {
            return Err(Refusal::NotFound("tag: no link has it").into());
        }
        self.check_outsiders(&owners, old, &new).await?;
        let request = BulkRequest {
            filter: FilterInput { owner, tag: Some(old.into()), ..FilterInput::default() },
            add_tags: vec![new.clone()],
            remove_tags: vec![old.into()],
            ..BulkRequest::default()
        };
        self.bulk.begin(caller, request, Some(Renaming { old: old.into(), new, owners })).await
    }

    /// No key that is confined to a tag may lose or gain links by a renaming, and no shared page may gain clicks.
    async fn check_outsiders(&self, owners: &[String], old: &str, new: &str) -> Result<()> {
        let is_either = |owner: &String, tag: &Option<String>| {
            owners.contains(owner) && [Some(old), Some(new)].contains(&tag.as_deref())
        };
        if let Some(key) = self.keys.keys(None).await?.iter().find(|key| is_either(&key.owner, &key.terms.tag)) {
            let (name, tag) =
                (key.terms.label.as_ref().unwrap_or(&key.id), key.terms.tag.as_deref().unwrap_or_default());
            return Err(Refusal::conflict(format!(
                "name: the key {name} is confined to the tag {tag}, so its links would change"
            ))
            .into());
        }
        let in_use = self.links.store.tag_counts(None, Some(new.into())).await?;
        let would_grow =
            |share: &Share| share.tag.as_deref() == Some(new) || in_use.iter().any(|count| count.owner == share.owner);
        if self.shares.all().await?.iter().any(|share| is_either(&share.owner, &share.tag) && would_grow(share)) {
            let cause = "name: the stats of one of the two tags are shared, and would show the other's clicks; stop sharing them first";
            return Err(Refusal::conflict(cause).into());
        }
        Ok(())
    }
}
