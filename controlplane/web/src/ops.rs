//! Health, readiness and metrics, which need no key.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use carom_service::monitor::Monitor;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::problem::{Problem, Result};

/// A part of the process that reports on itself.
#[async_trait::async_trait]
pub trait Monitored: Send + Sync {
    /// Prometheus text.
    async fn metrics(&self) -> String;

    /// Why this part should get no traffic, if it should not.
    async fn readiness(&self) -> Result<(), String>;
}

#[async_trait::async_trait]
impl Monitored for Monitor {
    async fn metrics(&self) -> String {
        self.render_metrics().await
    }

    async fn readiness(&self) -> Result<(), String> {
        self.check_readiness().await.map_err(|error| error.to_string())
    }
}

type Parts = Arc<[Arc<dyn Monitored>]>;

pub fn router<S: Clone + Send + Sync + 'static>(parts: Vec<Arc<dyn Monitored>>) -> OpenApiRouter<S> {
    OpenApiRouter::new()
        .routes(routes!(healthz))
        .routes(routes!(readyz))
        .routes(routes!(metrics))
        .with_state(parts.into())
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "operations", security(()), responses((status = 200, description = "It is.", body = String)))]
async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the process should get traffic
#[utoipa::path(get, path = "/readyz", tag = "operations", security(()), responses((status = 200, description = "It should.", body = String)))]
async fn readyz(State(parts): State<Parts>) -> Result<&'static str> {
    for part in parts.iter() {
        part.readiness().await.map_err(Problem::unavailable)?;
    }
    Ok("ready\n")
}

/// Metrics
#[utoipa::path(get, path = "/metrics", tag = "operations", security(()), responses((status = 200, description = "Prometheus text.", body = String)))]
async fn metrics(State(parts): State<Parts>) -> impl IntoResponse {
    let mut text = String::new();
    for part in parts.iter() {
        text += &part.metrics().await;
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
