//! Snapshots in the object store, or else in the shared store: the files, and `latest.json`, which names the newest.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use carom_engines::{Cause, EngineError, Result, SharedFiles};
use carom_snapshot::{Lineage, Snapshot, Summary};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

const LATEST: &str = "snapshots/latest.json";
const FORMAT: u32 = 1;

pub struct SnapshotBucket(pub Arc<dyn SharedFiles>);

#[derive(Serialize, Deserialize)]
pub struct Latest {
    format: u32,
    /// In hexadecimal, as JSON's numbers are too short for some readers.
    id: String,
    origin: String,
    epoch: String,
    pub sequence: u64,
    created_at_ms: i64,
    size_bytes: u64,
    /// The id of the snapshot before it, which is kept for the edges that are still fetching it.
    previous: Option<String>,
}

impl Latest {
    pub fn is(&self, id: u64) -> bool {
        self.id == hex(id)
    }

    pub fn is_newer_than(&self, other: &Summary) -> bool {
        (self.sequence, self.created_at_ms) > (other.lineage.sequence, other.created_at_ms)
    }

    pub fn is_of_epoch(&self, epoch: u64) -> bool {
        self.epoch == hex(epoch)
    }
}

impl SnapshotBucket {
    /// Fetches the newest snapshot to `path`, unless that holds it already or none has been published.
    pub async fn mirror(&self, path: &Path) -> Result<Option<Summary>> {
        let held = Summary::read(path).ok();
        let Some(latest) = parse(self.0.get(LATEST).await?)? else { return Ok(None) };
        let is_behind =
            |held: Summary| latest.is_of_epoch(held.lineage.epoch) && latest.sequence < held.lineage.sequence;
        if held.is_some_and(|held| latest.is(held.id) || is_behind(held)) {
            Ok(None)
        } else {
            self.fetch(&latest, path).await.map(Some)
        }
    }

    /// `None` also if it may not be read. [`publish`](Self::publish) rules that out before it replaces anything.
    pub(super) async fn latest(&self) -> Result<Option<Latest>> {
        parse(self.0.get_if_visible(LATEST).await?)
    }

    /// `path` is replaced only by a file that has been verified.
    pub(super) async fn fetch(&self, latest: &Latest, path: &Path) -> Result<Summary> {
        let partial = path.with_extension(format!("fetching-{}", std::process::id()));
        let fetch = async {
            self.0.download(&name(&latest.id), &partial, latest.size_bytes).await?;
            install(latest, &partial, path).await.map_err(|cause| EngineError::at(name(&latest.id), cause))
        };
        fetch.await.inspect_err(|_| _ = std::fs::remove_file(&partial))
    }

    /// Uploads the snapshot, and returns its id. `None` if another control plane has published a newer one meanwhile.
    pub(super) async fn publish(&self, summary: &Summary, path: &Path, before: Option<Latest>) -> Result<Option<u64>> {
        let Summary { lineage: Lineage { origin, epoch, sequence }, created_at_ms, size_bytes, .. } = *summary;
        let [id, origin, epoch] = [summary.id, origin, epoch].map(hex);
        if before.as_ref().is_some_and(|before| before.origin != origin) {
            let cause = format!("{LATEST} belongs to another installation; give each a folder of its own");
            return Err(EngineError::other(cause));
        }
        self.0.upload(&name(&id), path).await?;
        // Another control plane may have been quicker.
        let before = self.latest().await?;
        // If the upload can be read, then so could `latest.json`, and that is really missing.
        if before.is_none()
            && let Err(error) = self.0.check_readable(&name(&id)).await
        {
            let _ = self.0.delete(&name(&id)).await;
            return Err(error);
        }
        if before.as_ref().is_some_and(|other| other.epoch == epoch && other.sequence > sequence) {
            return self.0.delete(&name(&id)).await.map(|()| None);
        }
        let (previous, unwanted) = before.map(|before| (before.id, before.previous)).unzip();
        let latest = Latest { format: FORMAT, id, origin, epoch, sequence, created_at_ms, size_bytes, previous };
        self.0.put(LATEST, serde_json::json!(latest).to_string().into()).await?;
        if let Some(old) = unwanted.flatten().filter(|old| *old != latest.id) {
            self.0.delete(&name(&old)).await?;
        }
        Ok(Some(summary.id))
    }

    pub(super) async fn signed_url(&self, id: u64) -> Result<Option<String>> {
        self.0.signed_url(&name(&hex(id))).await
    }
}

/// Verifies the file that has been fetched, and moves it to `path`.
async fn install(latest: &Latest, fetched: &Path, path: &Path) -> Result<Summary, Cause> {
    let file = fetched.to_owned();
    let summary = spawn_blocking(move || Snapshot::verify_file(&file)).await??;
    if !latest.is(summary.id) {
        return Err("it is not the snapshot that its name says".into());
    }
    Ok(std::fs::rename(fetched, path).map(|()| summary)?)
}

fn parse(bytes: Option<Bytes>) -> Result<Option<Latest>> {
    let Some(bytes) = bytes else { return Ok(None) };
    let latest = serde_json::from_slice(&bytes).ok().filter(|latest: &Latest| latest.format <= FORMAT);
    latest.map(Some).ok_or_else(|| EngineError::other(format!("{LATEST} is damaged, or from a newer Carom")))
}

fn hex(number: u64) -> String {
    format!("{number:016x}")
}

fn name(id: &str) -> String {
    format!("snapshots/{id}.snapshot")
}
