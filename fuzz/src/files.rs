//! Fuzzes the files that an edge reads. Their checksums are recomputed, or no mutation would reach the code behind the
//! checks.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use carom_dataplane::fuzz::{frame, read_spool, visit_after_journal, visit_snapshot, write_sample_snapshot};
use carom_snapshot::Snapshot;
use carom_wire::{ClickBatch, Message};
use rustix::fs::{MemfdFlags, memfd_create};
use xxhash_rust::xxh3::xxh3_64;

use crate::wire;

pub fn in_memory(bytes: &[u8]) -> (File, PathBuf) {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).expect("a descriptor"));
    file.write_all(bytes).expect("room");
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    (file, path.into())
}

/// A restarted edge serves from a snapshot before it has verified it, so that must be safe for any content.
pub fn snapshot(data: &[u8]) -> bool {
    let mut bytes = data.to_vec();
    if let Some(&offset) = data.get(24..64).and_then(<[u8]>::first_chunk) {
        let manifest = data.get(u64::from_le_bytes(offset) as usize..).unwrap_or_default();
        bytes[16..24].copy_from_slice(&(data.len() as u64).to_le_bytes());
        bytes[32..40].copy_from_slice(&xxh3_64(manifest).to_le_bytes());
        let checksum = xxh3_64(&bytes[..56]);
        bytes[56..64].copy_from_slice(&checksum.to_le_bytes());
    }
    let (_file, path) = in_memory(&bytes);
    let is_good = Snapshot::verify_file(&path).is_ok();
    let Ok(snapshot) = Snapshot::open(&path) else { return false };
    assert_eq!(snapshot.verify().is_ok(), is_good);
    let _ = carom_wire::Site::decode(snapshot.domains());
    visit_snapshot(snapshot).starts_with(b"HTTP/1.1 302") && is_good
}

/// Returns two snapshots. The larger has compressed targets.
pub fn snapshot_seeds() -> Vec<Vec<u8>> {
    let directory = tempfile::tempdir().expect("a folder");
    let seed = |more| {
        write_sample_snapshot(&directory.path().join("s"), more);
        std::fs::read(directory.path().join("s")).expect("the file")
    };
    [0, 1000].map(seed).into()
}

/// Each part of `data` between two marks becomes a frame, but for what follows the last, which is left as it is.
fn framed(signature: &[u8], data: &[u8]) -> Vec<u8> {
    let (mut bytes, mut rest) = ([signature, &[1, 0, 0, 0]].concat(), data);
    while let Some(at) = rest.windows(MARK.len()).position(|window| window == MARK) {
        bytes.extend(frame(&rest[..at]));
        rest = &rest[at + MARK.len()..];
    }
    [&bytes, rest].concat()
}

const MARK: &[u8] = b"====";

pub fn journal(data: &[u8]) -> bool {
    let (_file, path) = in_memory(&framed(b"CAROMJNL", data));
    visit_after_journal(&path).starts_with(b"HTTP/1.1 410")
}

/// A frame has the epoch, the entries and the site under the tags 1, 3 and 5.
pub fn journal_seeds() -> Vec<Vec<u8>> {
    let reply = wire::feed_reply();
    let mut changes = [&[0x09][..], &1_u64.to_le_bytes(), &[0x10, 12]].concat();
    for (tag, part) in reply
        .entries
        .iter()
        .map(|entry| (3, entry.encode_to_vec()))
        .chain(reply.site.map(|site| (5, site.encode_to_vec())))
    {
        changes.push(tag << 3 | 2);
        carom_link::varint::write_bytes(&mut changes, &part);
    }
    vec![[&changes, MARK, &frame(&changes)].concat()]
}

pub fn spool(data: &[u8]) -> bool {
    let batches = read_spool(&in_memory(&framed(b"CAROMSPL", data)).0);
    let good = batches.iter().filter(|&batch| {
        ClickBatch::count_in(batch.clone().into());
        wire::is_good_batch(batch)
    });
    good.count() == 2
}

pub fn spool_seeds() -> Vec<Vec<u8>> {
    let batch = wire::click_batch().encode_to_vec();
    vec![[&batch, MARK, &frame(&batch)].concat()]
}
