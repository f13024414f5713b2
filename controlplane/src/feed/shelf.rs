//! Snapshots in the object store: the files, and `latest.json`, which names the newest. Every call blocks.

use std::path::Path;

use carom_snapshot::{Snapshot, Summary};
use serde::{Deserialize, Serialize};

use crate::engines::{Address, Objects};
use crate::store::{Result, StoreError};

const LATEST: &str = "snapshots/latest.json";
const FORMAT: u32 = 1;

pub struct Shelf(Objects);

#[derive(Serialize, Deserialize)]
pub struct Latest {
    format: u32,
    /// In hexadecimal, as JSON's numbers are too short for some readers.
    id: String,
    origin: String,
    epoch: String,
    pub sequence: u64,
    pub created_at_ms: i64,
    size_bytes: u64,
    /// Kept for the edges that are still fetching it.
    previous: Option<String>,
}

impl Latest {
    pub fn is(&self, id: u64) -> bool {
        self.id == hex(id)
    }

    pub fn is_of_epoch(&self, epoch: u64) -> bool {
        self.epoch == hex(epoch)
    }
}

impl Shelf {
    pub fn new(address: &Address) -> std::result::Result<Self, String> {
        Objects::new(address).map(Self)
    }

    /// Makes `path` the newest snapshot, unless it is that already or none has been published. True if it did.
    pub fn mirror(&self, path: &Path) -> std::result::Result<bool, String> {
        let held = Snapshot::open(path).ok().map(|snapshot| *snapshot.summary());
        let fetch = || match parse(self.0.get(LATEST, None)?)? {
            Some(latest)
                if !held.is_some_and(|held| {
                    latest.is(held.id)
                        || latest.is_of_epoch(held.lineage.epoch) && latest.sequence < held.lineage.sequence
                }) =>
            {
                self.fetch(&latest, path).map(|_| true)
            }
            _ => Ok(false),
        };
        fetch().map_err(|error| error.to_string())
    }

    /// `None` also if it may not be read, which `publish` rules out before it replaces anything.
    pub(crate) fn latest(&self) -> Result<Option<Latest>> {
        parse(self.0.get_if_visible(LATEST)?)
    }

    /// `path` is replaced only by a file that has been verified.
    pub(crate) fn fetch(&self, latest: &Latest, path: &Path) -> Result<Summary> {
        let failed = |cause: &dyn std::fmt::Display| StoreError::Engine(format!("{}: {cause}", name(&latest.id)));
        let partial = path.with_extension(format!("fetching-{}", std::process::id()));
        let file = std::fs::File::create(&partial).map_err(|error| failed(&error))?;
        let fetch = || {
            self.0.download(&name(&latest.id), &file, latest.size_bytes)?;
            let summary = Snapshot::verify_file(&partial).map_err(|error| failed(&error))?;
            if !latest.is(summary.id) {
                return Err(failed(&"it is not the snapshot that its name says"));
            }
            std::fs::rename(&partial, path).map(|()| summary).map_err(|error| failed(&error))
        };
        fetch().inspect_err(|_| _ = std::fs::remove_file(&partial))
    }

    /// False if a newer one is there by then.
    pub(crate) fn publish(&self, summary: &Summary, path: &Path, before: Option<Latest>) -> Result<bool> {
        let Summary { lineage, created_at_ms, size_bytes, .. } = *summary;
        let (id, origin, epoch) = (hex(summary.id), hex(lineage.origin), hex(lineage.epoch));
        if before.as_ref().is_some_and(|before| before.origin != origin) {
            return Err(StoreError::Engine(format!(
                "{LATEST} belongs to another installation; give each a folder of its own"
            )));
        }
        self.0.upload(&name(&id), path)?;
        // Another control plane may have been quicker.
        let before = self.latest()?;
        if before.is_none() {
            // If this object can be read, then so could `latest.json`, and it is really missing.
            self.0.get(&name(&id), Some(0..1)).inspect_err(|_| _ = self.0.delete(&name(&id)))?;
        }
        if before.as_ref().is_some_and(|other| other.epoch == epoch && other.sequence > lineage.sequence) {
            return self.0.delete(&name(&id)).map(|()| false);
        }
        let (previous, unwanted) = before.map(|before| (before.id, before.previous)).unzip();
        let latest = Latest {
            format: FORMAT,
            id,
            origin,
            epoch,
            sequence: lineage.sequence,
            created_at_ms,
            size_bytes,
            previous,
        };
        self.0.put(LATEST, serde_json::json!(latest).to_string().as_bytes())?;
        unwanted
            .flatten()
            .filter(|old| *old != latest.id)
            .map_or(Ok(()), |old| self.0.delete(&name(&old)))
            .map(|()| true)
    }

    pub(crate) fn signed_url(&self, id: u64) -> String {
        self.0.signed_url(&name(&hex(id)))
    }
}

fn parse(bytes: Option<Vec<u8>>) -> Result<Option<Latest>> {
    let Some(bytes) = bytes else { return Ok(None) };
    let latest = serde_json::from_slice(&bytes).ok().filter(|latest: &Latest| latest.format <= FORMAT);
    latest.map(Some).ok_or_else(|| StoreError::Engine(format!("{LATEST} is damaged, or from a newer Carom")))
}

fn hex(number: u64) -> String {
    format!("{number:016x}")
}

fn name(id: &str) -> String {
    format!("snapshots/{id}.snapshot")
}
