//! Puts the routes together with what is done around each of them, and derives the OpenAPI document from them.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use bytes::Bytes;
use carom_engines::postgres::Standby;
use carom_model::link::Status;
use carom_service::metrics::Metrics;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::api::{self, operations};
use crate::authenticator::Authenticator;
use crate::edges::edge_router;
use crate::ops::{self, Monitored};
use crate::problem::{Problem, Result};
use crate::replies::{Replies, WhenFull};
use crate::state::Services;
use crate::{compatible, dashboard, mount};

/// The routes at which a `GET` may scan a database or give megabytes. An export queues for each of its pages instead.
const COSTLY_READS: [&str; 11] = [
    "/v1/links",
    "/v1/tags",
    "/v1/owners",
    "/v1/audit",
    "/v1/links/{code}/history",
    "/v1/links/{code}/stats",
    "/v1/stats",
    "/v1/stats/unknown",
    "/v1/stats/delivery",
    "/v1/domains",
    "/v1/reports",
];

/// Stands for the owner of a reply that is made without asking whose it is. No owner has an empty name.
const ANY_OWNER: &str = "";

/// These routes decide within a transaction of their own, even to repeat a reply, and its commit waits for the standby.
const CREATES: [&str; 2] = ["/v1/links", "/v1/batch"];

#[derive(OpenApi)]
#[openapi(
    info(title = "Carom", description = "Create, change and revoke short links.", license(name = "MIT OR Apache-2.0")),
    components(schemas(Problem, Status)),
    security(("key" = []))
)]
struct Document;

/// Without `monitored`, the router is for the public, and has neither health and metrics nor the edges' feed.
pub fn api_router(
    services: Services,
    monitored: Option<Vec<Arc<dyn Monitored>>>,
    standby: Option<Arc<Standby>>,
) -> Router {
    let feed = if monitored.is_some() { edge_router(services.clone()) } else { Router::new() };
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi())
        .merge(api::router())
        .merge(monitored.map(ops::router).unwrap_or_default())
        .split_for_parts();
    let (path, mut document) = (services.0.authenticator.dashboard_path.clone(), complete(document));
    document.servers = (!path.is_empty()).then(|| vec![utoipa::openapi::Server::new(&path)]);
    let document = Bytes::from(document.to_pretty_json().unwrap_or_default());
    let mut api = router
        .route("/openapi.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], document)))
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
        })
        .route_layer(middleware::from_fn_with_state(services.clone(), bound_reply))
        .route_layer(middleware::from_fn_with_state(services.clone(), observe))
        .with_state(services.clone());
    if let Some(standby) = standby {
        api = api.route_layer(middleware::from_fn_with_state(standby, wait_for_standby));
    }
    let unknown = Router::new().fallback(dashboard::no_such_route).with_state(services.clone());
    let others = compatible::router(services.clone(), api.clone()).merge(feed).merge(unknown);
    mount::beneath(&path, api.clone().merge(dashboard::router(services, api)).merge(others))
}

/// Adds what every operation shares: the key, and the form of an error.
fn complete(mut document: utoipa::openapi::OpenApi) -> utoipa::openapi::OpenApi {
    let key = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", key);
    let problem = ResponseBuilder::new()
        .description("An error.")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for operation in operations(&mut document) {
        operation.responses.responses.insert("default".into(), problem.clone().into());
    }
    document
}

/// Counts and times the request, and sets the headers that every reply has.
async fn observe(metrics: Arc<Metrics>, route: MatchedPath, request: Request, next: Next) -> Response {
    // Anyone can invent a method, and each would be a new series.
    let method =
        ["GET", "POST", "PATCH", "DELETE"].into_iter().find(|&known| request.method() == known).unwrap_or("other");
    let started = Instant::now();
    let mut response = next.run(request).await;
    metrics.request_seconds.with_label_values(&[method, route.as_str()]).observe(started.elapsed().as_secs_f64());
    metrics.requests.with_label_values(&[method, route.as_str(), response.status().as_str()]).inc();
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // A browser that is signed in must take nothing here for a page.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Queues costly reads, and moves large replies into buffers.
async fn bound_reply(
    replies: Arc<Replies>,
    authenticator: Arc<Authenticator>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response> {
    let route = route.as_str();
    if !route.starts_with("/v1/") {
        return Ok(next.run(request).await);
    } else if request.method().is_safe() && COSTLY_READS.contains(&route) {
        let (parts, body) = request.into_parts();
        let caller = authenticator.caller(&parts).await?;
        return replies.queued(&replies.reads, &caller.owner, next.run(Request::from_parts(parts, body))).await;
    } else if route == "/v1/imports" {
        replies.room.check(ANY_OWNER)?;
    }
    replies.buffered(next.run(request).await, ANY_OWNER, WhenFull::Keep).await
}

/// Holds the answer to a change back until PostgreSQL's synchronous standby has what that answer rests on.
///
/// A change that finds nothing left to do, such as a repeated `DELETE`, answers from what it has read. That may be an
/// earlier attempt which the standby never got.
async fn wait_for_standby(State(standby): State<Arc<Standby>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_change = !request.method().is_safe() && path.starts_with("/v1/") && !CREATES.contains(&path);
    let response = next.run(request).await;
    let may_say_done = match response.status() {
        // What has been made has had its own commit.
        StatusCode::CREATED => false,
        // To a client that repeats a request, these say that the first one went through.
        StatusCode::NOT_FOUND | StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => true,
        status => status.is_success(),
    };
    if is_change
        && may_say_done
        && let Err(error) = standby.catch_up().await
    {
        return Problem::from(error.of_unsure_commit()).into_response();
    }
    response
}
