//! Downloads a snapshot while the old one stays in service, resuming where an earlier attempt stopped.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use carom_snapshot::{HUGE_PAGE_BYTES, ImmutableFile, Snapshot};
use carom_wire::SnapshotOffer;

use super::mapping::lock_in_memory;
use crate::uplink::Uplink;

const PREFIX: &str = "download-";

pub struct Downloaded {
    /// Verified, and with every page in memory.
    pub snapshot: Snapshot,
    pub path: PathBuf,
}

/// Downloads and verifies a snapshot: from the object store if there is a `url`, and from the control plane if there is
/// none or that fails.
pub fn download(uplink: &Uplink, offer: SnapshotOffer, url: Option<&str>, directory: &Path) -> io::Result<Downloaded> {
    let path = directory.join(format!("{PREFIX}{:016x}", offer.id));
    for other in fs::read_dir(directory)?.flatten() {
        if other.file_name().to_string_lossy().starts_with(PREFIX) && other.path() != path {
            fs::remove_file(other.path())?;
        }
    }
    let file = File::options().create(true).write(true).truncate(false).open(&path)?;
    // The process that this one replaces may still be fetching the same file, and may have mapped it.
    file.try_lock().map_err(io::Error::other)?;
    let fetch = |url| fetch_rest(uplink, offer, url, &file).and_then(|()| verify(&path, offer));
    let checked = fetch(url).or_else(|error| {
        if url.is_none() || error.kind() == io::ErrorKind::StorageFull {
            return Err(error);
        }
        tracing::warn!("the snapshot comes from the control plane, as the object store failed: {error}");
        if error.kind() == io::ErrorKind::InvalidData { file.set_len(0) } else { Ok(()) }.and_then(|()| fetch(None))
    });
    // A partial file is kept only if the network failed. On a full disk, the journal needs the room more.
    if checked
        .as_ref()
        .is_err_and(|error| matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::StorageFull))
    {
        fs::remove_file(&path)?;
    }
    Ok(Downloaded { snapshot: checked?, path })
}

fn fetch_rest(uplink: &Uplink, offer: SnapshotOffer, url: Option<&str>, mut file: &File) -> io::Result<()> {
    let held_bytes = file.metadata()?.len();
    if held_bytes < offer.size_bytes {
        let (offset, body) = uplink.fetch_snapshot(offer.id, url, held_bytes).map_err(io::Error::other)?;
        if offset > 0 {
            tracing::info!("resuming snapshot {:016x} at byte {offset}", offer.id);
        }
        file.seek(SeekFrom::Start(offset))?;
        let (mut body, mut piece) = (body.take(offer.size_bytes - offset), Vec::with_capacity(HUGE_PAGE_BYTES));
        while body.limit() > 0 {
            let to_boundary = HUGE_PAGE_BYTES as u64 - (offer.size_bytes - body.limit()) % HUGE_PAGE_BYTES as u64;
            piece.clear();
            let read = body.by_ref().take(to_boundary).read_to_end(&mut piece);
            file.write_all(&piece)?;
            if read? == 0 {
                return Err(io::Error::other("the transfer ended early"));
            }
        }
    }
    file.sync_all()
}

/// Maps a finished download and verifies it. The caller holds the file's lock.
#[allow(unsafe_code)]
fn verify(path: &Path, offer: SnapshotOffer) -> io::Result<Snapshot> {
    let file = File::open(path)?;
    // SAFETY: only `download` writes to this file, under its lock. It writes to a file of full length again only after
    // that has failed the checks below, and the mapping is dropped by then.
    let file = unsafe { ImmutableFile::new(file) };
    let verified = Snapshot::map(&file).and_then(|snapshot| snapshot.verify().map(|()| snapshot));
    let snapshot = verified.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    if snapshot.summary().id != offer.id {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not the snapshot that was offered"));
    }
    lock_in_memory(&snapshot);
    Ok(snapshot)
}
