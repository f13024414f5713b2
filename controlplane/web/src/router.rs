//! Puts the routes together, and derives the OpenAPI document from them.

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware;
use axum::routing::get;
use bytes::Bytes;
use carom_engines::postgres::Standby;
use carom_model::link::Status;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::api::{self, operations};
use crate::dashboard;
use crate::edges::edge_router;
use crate::layers::{bound_reply, observe, wait_for_standby};
use crate::ops::{self, Monitored};
use crate::problem::Problem;
use crate::state::Services;

#[derive(OpenApi)]
#[openapi(
    info(title = "Carom", description = "Create, change and revoke short links.", license(name = "MIT OR Apache-2.0")),
    components(schemas(Problem, Status)),
    security(("key" = []))
)]
struct Document;

/// Without `monitored` it is for the public, and has neither health and metrics nor the edges' feed.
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
    let document = Bytes::from(complete(document).to_pretty_json().unwrap_or_default());
    let api = router
        .route("/openapi.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], document)))
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
        })
        .route_layer(middleware::from_fn_with_state(services.clone(), bound_reply))
        .route_layer(middleware::from_fn_with_state(services.clone(), observe))
        .with_state(services.clone());
    let api = standby
        .into_iter()
        .fold(api, |api, standby| api.route_layer(middleware::from_fn_with_state(standby, wait_for_standby)));
    api.clone().merge(dashboard::router(&services, api)).merge(feed).fallback(async |uri: Uri| {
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
