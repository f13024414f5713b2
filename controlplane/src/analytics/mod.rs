//! Counts the clicks that the edges deliver, each batch once, and answers questions about them.

mod ingest;
mod sqlite;

use async_trait::async_trait;
use axum::Json;
use axum::extract::State;
use carom_link::KeyBuf;
use carom_wire::ClickBatch;
use tokio::sync::mpsc;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::sqlite::{SCHEMA, SqliteStats};
use crate::control::App;
use crate::http::{PathText, Problem, Query};
use crate::keys::Caller;
use crate::links::{DomainQuery, visible_link};
use crate::store::{Result, StoreError};

#[async_trait]
pub trait Stats: Send + Sync {
    /// Counts the batches that are new, together with the marks that make them old.
    async fn apply(&self, batches: Vec<ClickBatch>) -> Result<Applied>;

    /// Counts the clicks whose numbers are new, together with the marks that make them old, and says how many they were.
    async fn apply_runs(&self, runs: Vec<Run>) -> Result<u64>;

    /// Each link's clicks, in the order of `keys`.
    async fn totals(&self, keys: Vec<KeyBuf>) -> Result<Vec<u64>>;

    /// Sends pages of keys, the most clicked of late first, until there are no more or nobody listens.
    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()>;

    async fn total(&self, key: KeyBuf) -> Result<u64> {
        Ok(self.totals(vec![key]).await?.into_iter().sum())
    }
}

/// Clicks of a log, with consecutive numbers.
pub struct Run {
    pub boot: u64,
    pub first_number: u64,
    pub clicks: ClickBatch,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Applied {
    pub clicks: u64,
    pub repeated_batches: u64,
}

/// Stands in for stats that cannot be opened, since that is no reason to stop links and revocations.
pub struct Unavailable(pub StoreError);

#[async_trait]
impl Stats for Unavailable {
    async fn apply(&self, _: Vec<ClickBatch>) -> Result<Applied> {
        Err(self.0.clone())
    }

    async fn apply_runs(&self, _: Vec<Run>) -> Result<u64> {
        Err(self.0.clone())
    }

    async fn totals(&self, _: Vec<KeyBuf>) -> Result<Vec<u64>> {
        Err(self.0.clone())
    }

    async fn rank(&self, _: i64, _: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        Err(self.0.clone())
    }
}

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(link_stats)).merge(ingest::router())
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct LinkStats {
    /// Redirects served, over all time. `HEAD` is never a click.
    clicks: u64,
}

/// A link's clicks
#[utoipa::path(get, path = "/v1/links/{code}/stats", tag = "stats", params(("code" = String, Path), DomainQuery),
    responses((status = 200, description = "The total.", body = LinkStats)))]
async fn link_stats(
    State(app): State<App>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<DomainQuery>,
) -> std::result::Result<Json<LinkStats>, Problem> {
    let link = visible_link(&app, &caller, &code, &query).await?;
    Ok(Json(LinkStats { clicks: app.stats.total(link.key()).await? }))
}
