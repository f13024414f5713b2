//! The routes that add, list and delete webhooks.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::{Host, Url};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::access::{maker, roles_of};
use super::guard::REFUSAL;
use super::{PURGE, Scope, Webhook};
use crate::control::App;
use crate::http::{JsonBody, PathText, Problem};
use crate::keys::{Caller, Role};
use crate::limits::WEBHOOKS_PER_OWNER;
use crate::links::{Event, timestamp};
use crate::secrets::random_u64;

const URL_BYTES: usize = 2048;

pub fn router() -> OpenApiRouter<App> {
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

impl WebhookView {
    fn new(hook: Webhook, scope: Scope) -> Self {
        let Webhook { id, owner, url, events, created_at, is_disabled, queued, dropped, last_error, .. } = hook;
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

/// A member does not see a webhook that hears of all links, even if it has the same owner.
async fn visible(app: &App, caller: &Caller) -> Result<Vec<WebhookView>, Problem> {
    caller.require_writer()?;
    let (mut views, mut roles) = (Vec::new(), HashMap::new());
    for hook in app.store.webhooks().await? {
        if hook.id == PURGE || !caller.sees(&hook.owner) {
            continue;
        } else if !roles.contains_key(&hook.owner) {
            roles.insert(hook.owner.clone(), roles_of(app, &hook.owner).await?);
        }
        let scope = Scope::given(&hook, &roles[&hook.owner]);
        if caller.role == Role::Admin || scope != Scope::AllLinks {
            views.push(WebhookView::new(hook, scope));
        }
    }
    Ok(views)
}

/// Add a webhook
///
/// It hears of the links that the key sees, so an admin's hears of all, for as long as its owner can see them.
#[utoipa::path(post, path = "/v1/webhooks", tag = "webhooks", request_body = NewWebhook, responses((status = 201, description = "The webhook, with its secret.", body = WebhookView)))]
async fn add_webhook(
    State(app): State<App>,
    caller: Caller,
    JsonBody(new): JsonBody<NewWebhook>,
) -> Result<(StatusCode, Json<WebhookView>), Problem> {
    if visible(&app, &caller).await?.iter().filter(|hook| hook.owner == caller.owner).count() >= WEBHOOKS_PER_OWNER {
        return Err(Problem::conflict(format!("this owner has {WEBHOOKS_PER_OWNER} webhooks already")));
    }
    let url = Url::parse(&new.url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.as_str().len() <= URL_BYTES);
    let url = url
        .ok_or_else(|| Problem::invalid("url", "must begin with https:// or http://, and have at most 2,048 bytes"))?;
    // A name is judged when it is connected to, since it may lead elsewhere by then.
    let is_allowed = match url.host() {
        Some(Host::Ipv4(address)) => app.webhook_guard.allows(address.into()),
        Some(Host::Ipv6(address)) => app.webhook_guard.allows(address.into()),
        _ => true,
    };
    let mut events = new.events.unwrap_or_else(|| [&[Event::Created][..], &Event::CHANGES].concat());
    events.sort_by_key(|&event| event as u8);
    events.dedup();
    if !is_allowed {
        return Err(Problem::invalid("url", REFUSAL));
    } else if events.is_empty() {
        return Err(Problem::invalid("events", "is empty"));
    }
    let hook = Webhook {
        id: format!("{:016x}", random_u64()),
        for_everyone: caller.role == Role::Admin,
        made_with: maker(&app, &caller).await?,
        owner: caller.owner,
        url: url.into(),
        secret: format!("whsec_{}", STANDARD.encode([(); 4].map(|()| random_u64().to_le_bytes()).concat())),
        events,
        created_at: Timestamp::now().as_second(),
        ..Webhook::default()
    };
    app.store.save_webhook(hook.clone()).await?;
    let (secret, scope) = (Some(hook.secret.clone()), Scope::given(&hook, &[caller.role]));
    Ok((StatusCode::CREATED, Json(WebhookView { secret, ..WebhookView::new(hook, scope) })))
}

/// List the webhooks
#[utoipa::path(get, path = "/v1/webhooks", tag = "webhooks", responses((status = 200, description = "Oldest first.", body = WebhookList)))]
async fn list_webhooks(State(app): State<App>, caller: Caller) -> Result<Json<WebhookList>, Problem> {
    Ok(Json(WebhookList { webhooks: visible(&app, &caller).await? }))
}

/// Delete a webhook
#[utoipa::path(delete, path = "/v1/webhooks/{id}", tag = "webhooks", params(("id" = String, Path)), responses((status = 204, description = "It is gone, with its queue.")))]
async fn delete_webhook(State(app): State<App>, caller: Caller, PathText(id): PathText) -> Result<StatusCode, Problem> {
    if !visible(&app, &caller).await?.iter().any(|hook| hook.id == id) {
        return Err(Problem::not_found("id: there is no such webhook"));
    }
    app.store.remove_webhook(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
