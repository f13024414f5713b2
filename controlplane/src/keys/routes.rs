//! The routes that make, list and delete keys.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{ApiKey, Caller, Role};
use crate::control::App;
use crate::http::{JsonBody, PathText, Problem, Query, check_text};
use crate::limits::OWNER_CHARS;
use crate::links::timestamp;
use crate::secrets::{hash_token, new_token, random_u64};
use crate::webhooks::webhooks_of_keys;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(create_key, list_keys)).routes(routes!(delete_key))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewKey {
    /// Any name. Keys with the same owner share their links.
    #[schema(min_length = 1, max_length = 128)]
    owner: String,
    /// `member` unless given.
    role: Option<Role>,
}

#[derive(Serialize, ToSchema)]
struct IssuedKey {
    /// Shown this once. Only its hash is stored.
    key: String,
    #[serde(flatten)]
    details: ApiKey,
}

#[derive(Serialize, ToSchema)]
struct ListedKey {
    #[serde(flatten)]
    details: ApiKey,
    /// The ids of the webhooks that it made, or that have passed to it from a deleted key of its owner.
    webhooks: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct KeyList {
    keys: Vec<ListedKey>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Deletion {
    /// What becomes of the key's webhooks. They are kept unless this says otherwise.
    #[param(inline)]
    webhooks: Option<KeepOrDelete>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum KeepOrDelete {
    Keep,
    Delete,
}

/// Make a key (admin)
#[utoipa::path(post, path = "/v1/keys", tag = "keys", request_body = NewKey,
    responses((status = 201, description = "The key.", body = IssuedKey)))]
async fn create_key(
    State(app): State<App>,
    caller: Caller,
    body: Result<JsonBody<NewKey>, Problem>,
) -> Result<(StatusCode, Json<IssuedKey>), Problem> {
    caller.require_admin()?;
    let JsonBody(new) = body?;
    let details = ApiKey {
        id: format!("{:016x}", random_u64()),
        owner: check_text("owner", &new.owner, OWNER_CHARS)?,
        role: new.role.unwrap_or(Role::Member),
        created_at: timestamp(Timestamp::now().as_second()),
    };
    let key = new_token();
    app.store.add_key(details.clone(), hash_token(key.as_bytes())).await?;
    Ok((StatusCode::CREATED, Json(IssuedKey { key, details })))
}

/// List the keys (admin)
#[utoipa::path(get, path = "/v1/keys", tag = "keys", responses((status = 200, description = "Oldest first.", body = KeyList)))]
async fn list_keys(State(app): State<App>, caller: Caller) -> Result<Json<KeyList>, Problem> {
    caller.require_admin()?;
    let keys = app.store.keys().await?;
    let mut webhooks = webhooks_of_keys(&keys, &app.store.webhooks().await?);
    let listed = |details: ApiKey| ListedKey { webhooks: webhooks.remove(&details.id).unwrap_or_default(), details };
    Ok(Json(KeyList { keys: keys.into_iter().map(listed).collect() }))
}

/// Delete a key (admin)
///
/// A webhook that is kept hears only of the links that its owner can still see.
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "keys", params(("id" = String, Path), Deletion),
    responses((status = 204, description = "The key no longer works. Its owner's links stay.")))]
async fn delete_key(
    State(app): State<App>,
    caller: Caller,
    PathText(id): PathText,
    query: Result<Query<Deletion>, Problem>,
) -> Result<StatusCode, Problem> {
    caller.require_admin()?;
    let Query(deletion) = query?;
    let keys_before = app.store.keys().await?;
    let removed = app.store.remove_key(id.clone()).await?;
    app.keyring.note_deletion();
    if !removed {
        return Err(Problem::not_found("id: there is no such key"));
    }
    // The key goes first, so that whoever holds it cannot add a webhook behind this.
    if deletion.webhooks == Some(KeepOrDelete::Delete) {
        let mut webhooks = webhooks_of_keys(&keys_before, &app.store.webhooks().await?);
        for webhook in webhooks.remove(&id).unwrap_or_default() {
            app.store.remove_webhook(webhook).await?;
        }
    }
    Ok(StatusCode::NO_CONTENT)
}
