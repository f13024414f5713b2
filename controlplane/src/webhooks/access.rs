//! Ties webhooks to what their owners may see. A webhook belongs to an owner and not to a key, so that it outlasts the
//! replacement of a key. What the owner may see is looked up for every message.

use std::collections::HashMap;

use carom_link::{Code, KeyBuf};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Message, Webhook};
use crate::control::App;
use crate::keys::{ADMIN_OWNER, ApiKey, Caller, Role};
use crate::links::Event;
use crate::store::Result;

/// [`Webhook::made_with`] for the admin key and for OpenID accounts, which are not among the stored keys.
const NO_STORED_KEY: &str = "no stored key";

/// Whose links a webhook hears of at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = WebhookScope)]
pub enum Scope {
    AllLinks,
    OwnLinks,
    /// Its owner has no key and no account, so it is paused.
    Nothing,
}

impl Scope {
    pub async fn of(app: &App, hook: &Webhook) -> Result<Self> {
        Ok(Self::given(hook, &roles_of(app, &hook.owner).await?))
    }

    pub fn given(hook: &Webhook, owners_roles: &[Role]) -> Self {
        if owners_roles.is_empty() {
            Self::Nothing
        } else if hook.for_everyone && owners_roles.contains(&Role::Admin) {
            Self::AllLinks
        } else {
            Self::OwnLinks
        }
    }
}

/// Every role in which the owner can still sign in: with a stored key, the admin key or an OpenID account.
pub async fn roles_of(app: &App, owner: &str) -> Result<Vec<Role>> {
    let mut roles = app.store.key_roles(owner.into()).await?;
    roles.extend((owner == ADMIN_OWNER).then_some(Role::Admin));
    roles.extend(app.oidc.as_ref().and_then(|oidc| oidc.role_of(owner)));
    Ok(roles)
}

/// The [`Webhook::made_with`] of the caller's new webhook. A session counts as the key that began it.
pub async fn maker(app: &App, caller: &Caller) -> Result<String> {
    Ok(app.store.key(caller.key).await?.map_or_else(|| NO_STORED_KEY.into(), |key| key.id))
}

/// For each key's id, the ids of its webhooks. Those are the ones that it made. A webhook whose key is deleted, or not
/// known, passes to the keys of its owner that have the highest role.
pub fn webhooks_of_keys(keys: &[ApiKey], hooks: &[Webhook]) -> HashMap<String, Vec<String>> {
    let mut keys_by_owner: HashMap<&str, Vec<&ApiKey>> = HashMap::new();
    keys.iter().for_each(|key| keys_by_owner.entry(&key.owner).or_default().push(key));
    let mut found: HashMap<String, Vec<String>> = HashMap::new();
    for hook in hooks.iter().filter(|hook| hook.made_with != NO_STORED_KEY) {
        let Some(keys) = keys_by_owner.get(hook.owner.as_str()) else { continue };
        let has_its_key = keys.iter().any(|key| key.id == hook.made_with);
        let highest = Role::ALL.into_iter().find(|&role| keys.iter().any(|key| key.role == role));
        for key in
            keys.iter().filter(|key| if has_its_key { key.id == hook.made_with } else { Some(key.role) == highest })
        {
            found.entry(key.id.clone()).or_default().push(hook.id.clone());
        }
    }
    found
}

/// The part of a message that is about the links of `owner`, if there is any.
pub async fn own_part(app: &App, owner: &str, message: Message) -> Result<Option<Message>> {
    if message.event != Event::Clicks {
        return Ok(Some(message).filter(|message| message.owner == owner));
    }
    // A click names its link, but not the link's owner.
    let with_keys = |click: Value| {
        let (domain, code) =
            (app.site.domain(click["domain"].as_str()).ok()?, Code::parse(click["code"].as_str()?).ok()?);
        Some((KeyBuf::new(domain, &code, false).into_bytes(), click))
    };
    let (keys, clicks): (Vec<_>, Vec<_>) = message.clicks().into_iter().filter_map(with_keys).unzip();
    let links = app.store.links_by_key(keys).await?;
    let own: Vec<String> = std::iter::zip(clicks, links)
        .filter(|(_, link)| link.as_ref().is_some_and(|link| link.owner == owner))
        .map(|(click, _)| click.to_string())
        .collect();
    Ok((!own.is_empty()).then(|| Message { data: own.join(","), ..message }))
}

/// The owner of the admin key keeps its webhooks when that key is replaced. Whoever replaces a leaked one has to know.
pub async fn warn_of_a_new_admin_key(app: &App, hooks: &[Webhook]) -> Result<()> {
    const NOTE: &str = "admin key";
    // Too short to confirm a guess of the key.
    let ours = format!("{:02x?}", &app.keyring.admin_key[..2]);
    let earlier = app.store.note(NOTE).await?;
    if earlier.as_ref() == Some(&ours) {
        return Ok(());
    }
    let ids: Vec<_> = hooks.iter().filter(|hook| hook.owner == ADMIN_OWNER).map(|hook| hook.id.as_str()).collect();
    if earlier.is_some() && !ids.is_empty() {
        tracing::warn!(
            "the admin key has changed, and its webhooks go on sending: {}. If the old key has leaked, look through `carom webhooks`",
            ids.join(", ")
        );
    }
    app.store.save_note(NOTE, &ours).await
}
