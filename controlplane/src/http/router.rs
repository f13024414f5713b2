//! Puts the routes together, and derives the OpenAPI document from them.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use bytes::Bytes;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use super::replies::bound_reply;
use super::{Monitored, Problem, ops};
use crate::control::App;
use crate::{abuse, analytics, dashboard, domains, feed, import, keys, links, privacy, sessions, webhooks};

#[derive(OpenApi)]
#[openapi(
    info(title = "Carom", description = "Create, change and revoke short links.", license(name = "MIT OR Apache-2.0")),
    components(schemas(Problem, links::Status)),
    security(("key" = []))
)]
struct Document;

/// Without `monitored` it is for the public, and has neither health and metrics nor the edges' feed.
pub fn api_router(app: App, monitored: Option<Vec<Arc<dyn Monitored>>>) -> Router {
    let feed = if monitored.is_some() { feed::edge_router(app.clone()) } else { Router::new() };
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi())
        .merge(links::router())
        .merge(analytics::router())
        .merge(keys::router())
        .merge(sessions::api_router())
        .merge(privacy::router())
        .merge(domains::router())
        .merge(abuse::router())
        .merge(import::router())
        .merge(webhooks::router())
        .merge(feed::admin_router())
        .merge(monitored.map(ops::router).unwrap_or_default())
        .split_for_parts();
    let document = Bytes::from(complete(document).to_pretty_json().unwrap_or_default());
    let api = router
        .route("/openapi.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], document)))
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
        })
        .route_layer(middleware::from_fn_with_state(app.clone(), bound_reply))
        .route_layer(middleware::from_fn_with_state(app.clone(), observe))
        .with_state(app.clone());
    api.clone().merge(dashboard::router(app, api)).merge(feed).fallback(async |uri: Uri| {
        Problem::not_found(format!("there is no route {}; a '/' within a code is written %2F", uri.path()))
    })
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

pub fn operations(
    document: &mut utoipa::openapi::OpenApi,
) -> impl Iterator<Item = &mut utoipa::openapi::path::Operation> {
    let paths = document.paths.paths.values_mut();
    paths.flat_map(|path| [&mut path.get, &mut path.post, &mut path.patch, &mut path.delete]).flatten()
}

async fn observe(State(app): State<App>, route: MatchedPath, request: Request, next: Next) -> Response {
    // Anyone can invent a method, and each would be a new series.
    let method =
        ["GET", "POST", "PATCH", "DELETE"].into_iter().find(|&known| request.method() == known).unwrap_or("other");
    let started = Instant::now();
    let mut response = next.run(request).await;
    app.metrics.request_seconds.with_label_values(&[method, route.as_str()]).observe(started.elapsed().as_secs_f64());
    app.metrics.requests.with_label_values(&[method, route.as_str(), response.status().as_str()]).inc();
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // A browser that is signed in must take nothing here for a page.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
