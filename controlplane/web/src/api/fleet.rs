//! The routes with which an admin looks after the fleet and its snapshots.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use carom_model::access::Caller;
use carom_model::time::timestamp;
use carom_service::feed::{Fleet, Publisher, Standing};
use carom_snapshot::Summary;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::extract::PathText;
use crate::problem::{Problem, Result};
use crate::replies::send_file;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FleetView {
    /// The last committed change.
    pub sequence: u64,
    /// The newest snapshot that edges are offered.
    pub snapshot: Option<SnapshotView>,
    pub edges: Vec<EdgeView>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Edge)]
pub struct EdgeView {
    pub name: String,
    /// Heard from within the last 2 seconds.
    pub connected: bool,
    /// The version of Carom that it runs.
    pub version: String,
    /// The last change that it has confirmed.
    pub sequence: u64,
    /// Zero if it has confirmed everything. Otherwise, the time since that was last true.
    pub lag_seconds: f64,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen_at: Timestamp,
    pub snapshot: Option<SnapshotView>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Snapshot)]
pub struct SnapshotView {
    pub id: String,
    pub sequence: u64,
    pub links: u64,
    /// False for a hot set.
    pub complete: bool,
}

impl From<Summary> for SnapshotView {
    fn from(summary: Summary) -> Self {
        let Summary { id, lineage, links, complete, .. } = summary;
        Self { id: format!("{id:016x}"), sequence: lineage.sequence, links, complete }
    }
}

/// List the edges (admin)
#[utoipa::path(get, path = "/v1/fleet", tag = "fleet", responses((status = 200, description = "Every edge that receipts wait for.", body = FleetView)))]
pub async fn list_edges(fleet: Arc<Fleet>, publisher: Arc<Publisher>, caller: Caller) -> Result<Json<FleetView>> {
    caller.require_admin()?;
    let head = fleet.head().await?;
    let view = |Standing { edge, connected, lag_seconds }| EdgeView {
        connected,
        lag_seconds,
        sequence: if edge.epoch == head.epoch { edge.report.confirmed } else { 0 },
        last_seen_at: timestamp(edge.seen_at_ms / 1000),
        snapshot: (edge.report.snapshot_id != 0).then(|| SnapshotView {
            id: format!("{:016x}", edge.report.snapshot_id),
            sequence: edge.report.snapshot_sequence,
            links: edge.report.snapshot_links,
            complete: edge.report.snapshot_complete,
        }),
        name: edge.report.name,
        version: edge.report.version,
    };
    let edges = fleet.standings(head).await?.into_iter().map(view).collect();
    Ok(Json(FleetView { sequence: head.sequence.0, snapshot: publisher.current().map(Into::into), edges }))
}

/// Forget an edge (admin)
///
/// Receipts no longer wait for it. Do this only for an edge that serves nobody; one that still runs joins again.
#[utoipa::path(delete, path = "/v1/fleet/{name}", tag = "fleet", params(("name" = String, Path)),
    responses((status = 204, description = "It is forgotten.")))]
pub async fn forget_edge(fleet: Arc<Fleet>, caller: Caller, PathText(name): PathText) -> Result<StatusCode> {
    caller.require_admin()?;
    fleet.forget(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Publish a snapshot now (admin)
///
/// The control plane does this by itself as changes add up.
#[utoipa::path(post, path = "/v1/snapshots", tag = "fleet", responses((status = 201, description = "The edges will fetch it.", body = SnapshotView)))]
pub async fn publish_snapshot(publisher: Arc<Publisher>, caller: Caller) -> Result<(StatusCode, Json<SnapshotView>)> {
    caller.require_admin()?;
    let summary = publisher.publish().await.map_err(Problem::unavailable)?;
    Ok((StatusCode::CREATED, Json(summary.into())))
}

/// Download a snapshot of every link (admin)
///
/// It is built for this request, whatever the budget, and `carom edge --snapshot` serves it.
#[utoipa::path(get, path = "/v1/snapshots/complete", tag = "fleet",
    responses((status = 200, description = "The file.", content_type = "application/octet-stream")))]
pub async fn download_snapshot(publisher: Arc<Publisher>, caller: Caller) -> Result<Response> {
    caller.require_admin()?;
    send_file(publisher.export().await.map_err(Problem::unavailable)?.into(), 0).await
}
