//! The routes that add, list and delete webhooks.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use carom_model::access::Caller;
use carom_model::history::Event;
use carom_model::time::timestamp;
use carom_model::webhooks::{Scope, Webhook};
use carom_service::webhooks::{ScopedWebhook, WebhookAdmin};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{JsonBody, PathText};
use crate::problem::Problem;
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    OpenApiRouter::new().routes(routes!(add_webhook, list_webhooks)).routes(routes!(delete_webhook))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewWebhook {
    url: String,
    /// All but `clicks`, unless given.
    events: Option<Vec<Event>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Webhook)]
struct WebhookView {
    id: String,
    owner: String,
    url: String,
    events: Vec<Event>,
    /// Whose links it hears of. That follows what its owner can see at present.
    scope: Scope,
    /// For checking signatures. It is shown only when the webhook is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    /// Its receiver has answered 410.
    disabled: bool,
    /// Events and clicks that wait, and those that were given up or found the queue full.
    queued: u64,
    dropped: u64,
    /// Of the last attempt, if it failed.
    last_error: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct WebhookList {
    webhooks: Vec<WebhookView>,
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
/// It hears of the links that the key sees, so an admin's hears of all, for as long as its owner can see them.
#[utoipa::path(post, path = "/v1/webhooks", tag = "webhooks", request_body = NewWebhook, responses((status = 201, description = "The webhook, with its secret.", body = WebhookView)))]
async fn add_webhook(
    State(webhooks): State<Arc<WebhookAdmin>>,
    caller: Caller,
    JsonBody(new): JsonBody<NewWebhook>,
) -> Result<(StatusCode, Json<WebhookView>), Problem> {
    let added = webhooks.add(&caller, &new.url, new.events).await?;
    Ok((StatusCode::CREATED, Json(WebhookView { secret: Some(added.webhook.secret.clone()), ..added.into() })))
}

/// List the webhooks
#[utoipa::path(get, path = "/v1/webhooks", tag = "webhooks", responses((status = 200, description = "Oldest first.", body = WebhookList)))]
async fn list_webhooks(
    State(webhooks): State<Arc<WebhookAdmin>>,
    caller: Caller,
) -> Result<Json<WebhookList>, Problem> {
    Ok(Json(WebhookList { webhooks: webhooks.list(&caller).await?.into_iter().map(Into::into).collect() }))
}

/// Delete a webhook
#[utoipa::path(delete, path = "/v1/webhooks/{id}", tag = "webhooks", params(("id" = String, Path)), responses((status = 204, description = "It is gone, with its queue.")))]
async fn delete_webhook(
    State(webhooks): State<Arc<WebhookAdmin>>,
    caller: Caller,
    PathText(id): PathText,
) -> Result<StatusCode, Problem> {
    webhooks.delete(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
