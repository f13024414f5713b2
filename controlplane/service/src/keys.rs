//! Making, listing and deleting API keys.

use std::sync::Arc;

use carom_engines::Clock;
use carom_engines::random::{new_token, random_u64};
use carom_model::access::{ApiKey, Role, hash_token};
use carom_model::limits::OWNER_CHARS;
use carom_model::refusal::{Refusal, check_text};
use carom_model::time::timestamp;
use carom_model::webhooks::webhooks_of_keys;
use carom_store::{Keys, Outbox, Removal};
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

impl KeyAdmin {
    pub async fn issue(&self, owner: &str, role: Role) -> Result<IssuedKey> {
        let (key, owner) = (new_token(), check_text("owner", owner, OWNER_CHARS)?);
        let details =
            ApiKey { id: format!("{:016x}", random_u64()), owner, role, created_at: timestamp(self.clock.second()) };
        self.keys.add_key(details.clone(), hash_token(key.as_bytes())).await?;
        Ok(IssuedKey { key, details })
    }

    pub async fn list(&self) -> Result<Vec<ListedKey>> {
        let keys = self.keys.keys(None).await?;
        let mut webhooks = webhooks_of_keys(&keys, &self.outbox.webhooks().await?);
        let listed =
            |details: ApiKey| ListedKey { webhooks: webhooks.remove(&details.id).unwrap_or_default(), details };
        Ok(keys.into_iter().map(listed).collect())
    }

    pub async fn delete(&self, id: &str, webhooks: KeepOrDelete) -> Result<()> {
        let keys_before = self.keys.keys(None).await?;
        let removal = self.keys.remove_key(id.into()).await?;
        self.auth.forget_keys();
        if removal == Removal::NotFound {
            return Err(Refusal::NotFound("id: there is no such key").into());
        }
        // The key goes first, so that whoever holds it cannot add a webhook after these have been deleted.
        if webhooks == KeepOrDelete::Delete {
            for webhook in webhooks_of_keys(&keys_before, &self.outbox.webhooks().await?).remove(id).unwrap_or_default()
            {
                self.outbox.remove_webhook(webhook).await?;
            }
        }
        Ok(())
    }
}
