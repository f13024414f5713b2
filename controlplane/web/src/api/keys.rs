//! The routes that give access and take it away: keys, sign-in links, and the erasure of an owner.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use carom_engines::Progress;
use carom_model::access::Caller;
use carom_service::audit::AuditLog;
use carom_service::auth::Credentials;
use carom_service::feed::Fleet;
use carom_service::keys::{IssuedKey, KeepOrDelete, KeyAdmin, ListedKey, NewKey};
use carom_service::privacy::Eraser;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::receipt_headers;
use super::repeatable::Repeatable;
use crate::extract::{PathText, Query};
use crate::problem::{Problem, Result};

#[derive(Serialize, ToSchema)]
pub struct KeyList {
    keys: Vec<ListedKey>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Deletion {
    /// What becomes of the key's webhooks. They are kept unless this says otherwise.
    #[param(inline)]
    webhooks: Option<KeepOrDelete>,
}

/// Make a key (manager)
#[utoipa::path(post, path = "/v1/keys", tag = "keys", request_body = NewKey,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same value and body again replace the key that they have made.")),
    responses((status = 201, description = "The key.", body = IssuedKey)))]
pub async fn create_key(
    keys: Arc<KeyAdmin>,
    caller: Caller,
    body: Result<Repeatable<NewKey>>,
) -> Result<(StatusCode, Json<IssuedKey>)> {
    caller.require_manager()?;
    let new = body?;
    Ok((StatusCode::CREATED, Json(keys.issue(&caller, new.id(&caller), new.body).await?)))
}

/// List the keys (manager)
#[utoipa::path(get, path = "/v1/keys", tag = "keys", responses((status = 200, description = "Oldest first.", body = KeyList)))]
pub async fn list_keys(keys: Arc<KeyAdmin>, caller: Caller) -> Result<Json<KeyList>> {
    Ok(Json(KeyList { keys: keys.list(&caller).await? }))
}

/// Delete a key (manager)
///
/// A webhook that is kept reports only on the links that its owner can still see.
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "keys", params(("id" = String, Path), Deletion),
    responses((status = 204, description = "The key no longer works. Its owner's links stay.")))]
pub async fn delete_key(
    keys: Arc<KeyAdmin>,
    caller: Caller,
    PathText(id): PathText,
    query: Result<Query<Deletion>>,
) -> Result<StatusCode> {
    caller.require_manager()?;
    keys.delete(&caller, &id, query?.0.webhooks.unwrap_or(KeepOrDelete::Keep)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub struct SignInLink {
    /// Append it to the address of the API.
    path: String,
}

/// Make a link that signs in to the dashboard
///
/// It works once, within an hour, and its session can do what this key can.
#[utoipa::path(post, path = "/v1/sign-in-links", tag = "keys", responses((status = 201, description = "The link.", body = SignInLink)))]
pub async fn make_sign_in_link(
    keys: Arc<KeyAdmin>,
    caller: Caller,
    credentials: Credentials,
) -> Result<(StatusCode, Json<SignInLink>)> {
    // Otherwise a session could renew itself for ever.
    credentials.key.ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "this needs a key, and not a session"))?;
    Ok((StatusCode::CREATED, Json(SignInLink { path: keys.auth.sign_in_path(caller.key).await? })))
}

/// Erase an owner (admin)
///
/// Deletes the owner's members, keys, shares and stats, and all of each link but its code, which stays taken and answers 410.
/// This cannot be undone.
#[utoipa::path(delete, path = "/v1/owners/{owner}", tag = "keys", params(("owner" = String, Path)),
    responses(
        (status = 204, description = "It is done. The reply has a receipt, as a revocation's does."),
        (status = 202, description = "It takes longer than 20 seconds, and goes on. Asking again gives 204, or 404 once it is over.")))]
pub async fn erase_owner(
    eraser: Arc<Eraser>,
    audit: Arc<AuditLog>,
    fleet: Arc<Fleet>,
    caller: Caller,
    PathText(owner): PathText,
) -> Result<Response> {
    caller.require_admin()?;
    eraser.begin(&owner).await?;
    // Their name is among what is erased.
    audit.note(&caller, &caller.owner, "owner_erased", "").await;
    let goes_on = |error| {
        let mut problem = Problem::from(error);
        problem.detail += "; the erasure has begun, and goes on by itself";
        problem
    };
    Ok(match eraser.carry_out(owner).await.map_err(goes_on)? {
        Progress::Done => (StatusCode::NO_CONTENT, receipt_headers(fleet.receipt_for_head().await?)).into_response(),
        Progress::More => StatusCode::ACCEPTED.into_response(),
    })
}
