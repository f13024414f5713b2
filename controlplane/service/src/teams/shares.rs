//! Pages that show the stats of one link or tag to anyone who has their address.

use std::sync::Arc;

use carom_engines::{Clock, Records};
use carom_model::access::Caller;
use carom_model::limits::{OWNER_CHARS, TAG_CHARS};
use carom_model::people::Share;
use carom_model::refusal::{Refusal, check_text, require};
use carom_model::time::parse_expiry;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{check_room, path_token};
use crate::Result;
use crate::links::LinkReader;
use crate::stored_list::StoredList;

pub struct Shares {
    /// By their token.
    shares: StoredList<Share>,
    links: Arc<LinkReader>,
    clock: Clock,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewShare {
    /// Give this or `tag`.
    code: Option<String>,
    /// The code's domain, unless that is the default one.
    domain: Option<String>,
    tag: Option<String>,
    /// Whose links with the tag, for an admin. Otherwise they are the caller's owner's.
    owner: Option<String>,
    #[schema(format = DateTime)]
    expires_at: Option<String>,
}

impl Shares {
    pub fn new(records: Arc<dyn Records>, links: Arc<LinkReader>, clock: Clock) -> Self {
        Self { shares: StoredList::new(records, "shares"), links, clock }
    }

    /// Returns the share with its token. If there is one with that id, it is returned in place of a new one.
    pub async fn add(&self, caller: &Caller, id: String, new: NewShare) -> Result<(String, Share)> {
        caller.require_writer().and(caller.require_whole_team())?;
        require(new.code.is_some() != new.tag.is_some(), "code", "or else tag must be given, and not both")?;
        let (owner, link) = match &new.code {
            Some(code) => {
                let link = self.links.visible(caller, new.domain.as_deref(), code).await?;
                (link.owner, Some((link.domain.0, link.code.to_string())))
            }
            None => (check_text("owner", new.owner.as_ref().unwrap_or(&caller.owner), OWNER_CHARS)?, None),
        };
        if !caller.sees(&owner) {
            caller.require_admin()?;
        }
        let (tag, now) = (new.tag.map(|tag| check_text("tag", &tag, TAG_CHARS)).transpose()?, self.clock.second());
        let expires_at = parse_expiry(new.expires_at.as_deref(), now)?;
        self.shares.remove_if(|share| self.has_expired(share)).await?;
        let all = self.shares.all().await?;
        if let Some((token, earlier)) = all.iter().find(|(_, share)| share.id == id && share.owner == owner) {
            return Ok((token.clone(), earlier.clone()));
        }
        check_room("shares", all.values().map(|share| share.owner == owner))?;
        let (token, share) = (path_token(), Share { id, owner, link, tag, created_at: now, expires_at });
        self.shares.put(&token, &share).await.map(|()| (token, share))
    }

    /// Oldest first, each with its token.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<(String, Share)>> {
        caller.require_writer().and(caller.require_whole_team())?;
        let mut all = Vec::from_iter(self.shares.all().await?);
        all.retain(|(_, share)| caller.sees(&share.owner) && !self.has_expired(share));
        all.sort_by_key(|(_, share)| share.created_at);
        Ok(all)
    }

    pub async fn delete(&self, caller: &Caller, id: &str) -> Result<()> {
        let found = self.list(caller).await?.into_iter().find(|(_, share)| share.id == id);
        self.shares.remove([found.ok_or(Refusal::NotFound("id: there is no such share"))?.0]).await
    }

    pub async fn open(&self, token: &str) -> Result<Share> {
        let share = self.shares.get(token).await?.filter(|share| !self.has_expired(share));
        Ok(share.ok_or(Refusal::NotFound("These stats are no longer shared"))?)
    }

    /// Those that have not expired.
    pub(crate) async fn all(&self) -> Result<Vec<Share>> {
        Ok(self.shares.all().await?.into_values().filter(|share| !self.has_expired(share)).collect())
    }

    pub(crate) async fn rename_tag(&self, owners: &[String], old: &str, new: &str) -> Result<()> {
        for (token, share) in self.shares.all().await? {
            if share.tag.as_deref() == Some(old) && owners.contains(&share.owner) {
                self.shares
                    .change(&token, |share| Ok(share.map(|share| Share { tag: Some(new.into()), ..share })))
                    .await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn remove_all_of(&self, owner: &str) -> Result<()> {
        self.shares.remove_if(|share| share.owner == owner).await
    }

    fn has_expired(&self, share: &Share) -> bool {
        share.expires_at.is_some_and(|at| at <= self.clock.second())
    }
}
