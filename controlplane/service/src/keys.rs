//! Making, listing and deleting API keys.

use std::sync::Arc;

use carom_engines::Clock;
use carom_engines::random::new_token;
use carom_model::access::{ApiKey, Caller, KeyTerms, Membership, Role, hash_token};
use carom_model::history::Revision;
use carom_model::limits::{KEYS_PER_TEAM, LABEL_CHARS, OWNER_CHARS, TAG_CHARS};
use carom_model::refusal::{Refusal, check_text, require};
use carom_model::time::{parse_expiry, timestamp};
use carom_model::webhooks::webhooks_of_keys;
use carom_store::{Keys, Outbox};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Result;
use crate::auth::Auth;

pub struct KeyAdmin {
    pub keys: Arc<dyn Keys>,
    pub outbox: Arc<dyn Outbox>,
    pub auth: Arc<Auth>,
    pub clock: Clock,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedKey {
    /// Shown this once. Only its hash is stored.
    key: String,
    #[serde(flatten)]
    details: ApiKey,
}

#[derive(Serialize, ToSchema)]
pub struct ListedKey {
    #[serde(flatten)]
    details: ApiKey,
    /// The ids of the webhooks that it made, or that have passed to it from a deleted key of its owner.
    webhooks: Vec<String>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeepOrDelete {
    Keep,
    Delete,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    /// Any name. Keys with the same owner share their links. A manager may leave it out.
    #[schema(min_length = 1, max_length = 128)]
    owner: Option<String>,
    /// `member` unless given.
    role: Option<Role>,
    /// Histories and the audit log call the key by this name.
    #[schema(min_length = 1, max_length = 128)]
    label: Option<String>,
    #[schema(format = DateTime)]
    expires_at: Option<String>,
    /// Confines a member's or a viewer's key to its owner's links with this tag.
    tag: Option<String>,
    /// The links that it may make in a minute, in place of the server's limits. Zero is no limit. Only an admin can give it.
    creates_per_minute: Option<u32>,
}

impl KeyAdmin {
    /// A key with that id is from an earlier try of this request. Its secret cannot be shown again, so it is replaced.
    pub async fn issue(&self, caller: &Caller, id: String, new: NewKey) -> Result<IssuedKey> {
        let text = |field, text: Option<String>, chars| text.map(|text| check_text(field, &text, chars)).transpose();
        let owner = text("owner", new.owner, OWNER_CHARS)?.or((!caller.is_admin()).then(|| caller.owner.clone()));
        let (owner, role) =
            (owner.ok_or_else(|| Refusal::invalid("owner", "is missing"))?, new.role.unwrap_or(Role::Member));
        caller.may_grant(&owner, role)?;
        let creates_per_minute = new.creates_per_minute;
        if creates_per_minute.is_some() && !caller.is_admin() {
            return Err(
                Refusal::forbidden("creates_per_minute: only an admin can give a key a limit of its own").into()
            );
        }
        let (label, tag, now) =
            (text("label", new.label, LABEL_CHARS)?, text("tag", new.tag, TAG_CHARS)?, self.clock.second());
        require(tag.is_none() || !role.is_at_least(Role::Manager), "tag", "is only for a member's or a viewer's key")?;
        let expires_at =
            parse_expiry(new.expires_at.as_deref(), now)?.map(timestamp).into_iter().chain(caller.expires_at).min();
        let others = self.keys.keys(Some(owner.clone())).await?;
        if let Some(earlier) = others.iter().find(|key| key.id == id) {
            self.remove(earlier, KeepOrDelete::Keep).await?;
        } else if !caller.is_admin() && others.len() >= KEYS_PER_TEAM {
            return Err(Refusal::conflict(format!("this team has {KEYS_PER_TEAM} keys already")).into());
        }
        let (key, terms) =
            (new_token(), KeyTerms { label, expires_at, tag, creates_per_minute, made_by: caller.member.clone() });
        let details = ApiKey { id, owner, role, created_at: timestamp(now), terms, last_used_at: None };
        self.keys.add_key(details.clone(), hash_token(key.as_bytes())).await?;
        self.auth.audit.note(caller, &details.owner, "key_created", described(&details)).await;
        Ok(IssuedKey { key, details })
    }

    /// The keys that the caller may delete.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<ListedKey>> {
        caller.require_manager()?;
        let keys = self.keys.keys(caller.owner_filter(None).map(String::from)).await?;
        let mut webhooks = webhooks_of_keys(&keys, &self.outbox.webhooks().await?);
        let listed =
            |details: ApiKey| ListedKey { webhooks: webhooks.remove(&details.id).unwrap_or_default(), details };
        Ok(keys.into_iter().filter(|key| caller.may_grant(&key.owner, key.role).is_ok()).map(listed).collect())
    }

    pub async fn delete(&self, caller: &Caller, id: &str, webhooks: KeepOrDelete) -> Result<()> {
        let unknown = || Refusal::NotFound("id: there is no such key");
        let key = self.list(caller).await?.into_iter().find(|key| key.details.id == id).ok_or_else(unknown)?.details;
        self.remove(&key, webhooks).await?;
        self.auth.audit.note(caller, &key.owner, "key_deleted", described(&key)).await;
        Ok(())
    }

    /// Deletes the keys and the webhooks that a person has made in a team.
    pub(crate) async fn remove_all_of(&self, member: &Membership) -> Result<()> {
        // An admin may have made keys for other teams, too.
        let mut owners = vec![member.owner.clone()];
        for key in self.keys.keys(None).await?.into_iter().filter(|key| key.terms.made_by.as_ref() == Some(member)) {
            self.remove(&key, KeepOrDelete::Keep).await?;
            let detail = format!("{}, made by {}", described(&key), member.email);
            self.auth.audit.note_by(Revision::SERVER, &key.owner, "key_ended", detail).await;
            owners.push(key.owner);
        }
        for hook in self.outbox.webhooks().await? {
            if hook.maker() == Some(&member.email) && owners.contains(&hook.owner) {
                self.outbox.remove_webhook(hook.id).await?;
            }
        }
        Ok(())
    }

    async fn remove(&self, key: &ApiKey, webhooks: KeepOrDelete) -> Result<()> {
        let keys_before = self.keys.keys(Some(key.owner.clone())).await?;
        self.keys.remove_key(key.id.clone()).await?;
        self.auth.forget_keys();
        // The key goes first, so that whoever holds it cannot add a webhook after these have been deleted.
        if webhooks == KeepOrDelete::Delete {
            let mut of_keys = webhooks_of_keys(&keys_before, &self.outbox.webhooks().await?);
            for webhook in of_keys.remove(&key.id).unwrap_or_default() {
                self.outbox.remove_webhook(webhook).await?;
            }
        }
        Ok(())
    }
}

fn described(key: &ApiKey) -> String {
    format!("{} ({})", key.terms.label.as_ref().unwrap_or(&key.id), key.role.name())
}
