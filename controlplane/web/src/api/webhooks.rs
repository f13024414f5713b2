//! The routes that add, list and delete webhooks.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use carom_model::access::Caller;
use carom_model::history::Event;
use carom_model::time::timestamp;
use carom_model::webhooks::{Delivery, Scope, Webhook};
use carom_service::webhooks::{ScopedWebhook, WebhookAdmin};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::repeatable::Repeatable;
use crate::extract::PathText;
use crate::problem::Result;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWebhook {
    url: String,
    /// All but `clicks`, unless given.
    events: Option<Vec<Event>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Webhook)]
pub struct WebhookView {
    pub id: String,
    pub owner: String,
    pub url: String,
    pub events: Vec<Event>,
    /// Whose links it reports on. That follows what its owner can see at present.
    pub scope: Scope,
    /// For checking signatures. It is shown only when the webhook is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// Its receiver has answered 410.
    pub disabled: bool,
    /// Events and clicks that wait to be sent.
    pub queued: u64,
    /// Events and clicks that were given up, or found the queue full.
    pub dropped: u64,
    /// Why the last attempt failed, if it did.
    pub last_error: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WebhookList {
    pub webhooks: Vec<WebhookView>,
}

impl From<ScopedWebhook> for WebhookView {
    fn from(ScopedWebhook { webhook, scope }: ScopedWebhook) -> Self {
        let Webhook { id, owner, url, events, created_at, is_disabled, queued, dropped, last_error, .. } = webhook;
        Self {
            scope,
            id,
            owner,
            url,
            events,
            secret: None,
            created_at: timestamp(created_at),
            disabled: is_disabled,
            queued,
            dropped,
            last_error,
        }
    }
}

/// Add a webhook
///
/// It reports on the links that the key sees, for as long as its owner can see them. An admin's reports on all links.
#[utoipa::path(post, path = "/v1/webhooks", tag = "webhooks", request_body = NewWebhook,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same value and body again get the same webhook.")),
    responses((status = 201, description = "The webhook, with its secret.", body = WebhookView)))]
pub async fn add_webhook(
    webhooks: Arc<WebhookAdmin>,
    caller: Caller,
    new: Repeatable<NewWebhook>,
) -> Result<(StatusCode, Json<WebhookView>)> {
    let added = webhooks.add(&caller, new.id(&caller), &new.body.url, new.body.events).await?;
    Ok((StatusCode::CREATED, Json(WebhookView { secret: Some(added.webhook.secret.clone()), ..added.into() })))
}

/// List the webhooks
#[utoipa::path(get, path = "/v1/webhooks", tag = "webhooks", responses((status = 200, description = "Oldest first.", body = WebhookList)))]
pub async fn list_webhooks(webhooks: Arc<WebhookAdmin>, caller: Caller) -> Result<Json<WebhookList>> {
    Ok(Json(WebhookList { webhooks: webhooks.list(&caller).await?.into_iter().map(Into::into).collect() }))
}

/// Delete a webhook
#[utoipa::path(delete, path = "/v1/webhooks/{id}", tag = "webhooks", params(("id" = String, Path)), responses((status = 204, description = "It is gone, with its queue.")))]
pub async fn delete_webhook(webhooks: Arc<WebhookAdmin>, caller: Caller, PathText(id): PathText) -> Result<StatusCode> {
    webhooks.delete(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DeliveryList {
    pub deliveries: Vec<Delivery>,
}

/// List a webhook's latest calls
#[utoipa::path(get, path = "/v1/webhooks/{id}/deliveries", tag = "webhooks", params(("id" = String, Path)), responses((status = 200, description = "The last 20, newest first.", body = DeliveryList)))]
pub async fn list_deliveries(
    webhooks: Arc<WebhookAdmin>,
    caller: Caller,
    PathText(id): PathText,
) -> Result<Json<DeliveryList>> {
    Ok(Json(DeliveryList { deliveries: webhooks.deliveries(&caller, &id).await? }))
}

/// Send a webhook a test
///
/// It is called once, at once, with a signed message of the type `test`.
#[utoipa::path(post, path = "/v1/webhooks/{id}/test", tag = "webhooks", params(("id" = String, Path)), responses((status = 200, description = "What became of the call.", body = Delivery)))]
pub async fn test_webhook(
    webhooks: Arc<WebhookAdmin>,
    caller: Caller,
    PathText(id): PathText,
) -> Result<Json<Delivery>> {
    Ok(Json(webhooks.test(&caller, &id).await?))
}
