//! The changes since the snapshot, on disk. An edge that restarts while the control plane is down still has every
//! change that it confirmed.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use carom_wire::{Commit, Entry, ItemizedSite, Message, Sequence, Site, SiteIndex};
use parking_lot::Mutex;

use super::Replica;
use crate::frames::{self, Format};
use crate::handover::Position;
use crate::links::Overlay;

const FORMAT: Format = Format { name: "journal", magic: *b"CAROMJNL", version: 2 };

/// A rewritten journal is cut into frames of about this size.
const FRAME_BYTES: usize = 1 << 20;

/// The content of one frame of the journal.
#[derive(prost::Message)]
struct Changes {
    #[prost(fixed64, tag = "1")]
    epoch: u64,
    /// This frame and those before it hold every change up to this sequence.
    #[prost(uint64, tag = "2")]
    through: u64,
    #[prost(message, repeated, tag = "3")]
    entries: Vec<Entry>,
    /// The sequence of the snapshot that the journal continues from.
    #[prost(uint64, tag = "4")]
    base: u64,
    /// Only in version 1, which wrote the whole site whenever it changed.
    #[prost(message, optional, tag = "5")]
    site: Option<Site>,
    /// Set in the last frame of a rewritten journal, and whenever the site changes.
    #[prost(message, optional, tag = "6")]
    site_index: Option<SiteIndex>,
    /// The site's items that the previous site in the journal did not have.
    #[prost(bytes = "bytes", repeated, tag = "7")]
    site_items: Vec<Bytes>,
    /// The edge has yet to fetch the site that goes with its snapshot.
    #[prost(bool, tag = "8")]
    is_site_outdated: bool,
    /// The commits of the store that the snapshot `snapshot_id` and the journal up to here were read from.
    #[prost(message, repeated, tag = "9")]
    commits: Vec<Commit>,
    #[prost(fixed64, tag = "10")]
    snapshot_id: u64,
}

pub struct Journal {
    path: PathBuf,
    /// `None` when the file is not known to match the replica. The next sync then rewrites it.
    file: Option<File>,
    synced: Position,
    synced_site: JournaledSite,
    /// The size of the file, and how much of that is taken by sites that have been replaced.
    size_bytes: usize,
    outdated_bytes: usize,
    /// A file beside the journal that records how far it has been synced. This distinguishes a journal that was
    /// truncated later from one whose last write a crash interrupted. It is not synced itself, so it may be behind but
    /// is never ahead.
    watermark: Option<File>,
}

/// The domains, certificates and challenges as the journal records them.
#[derive(Default)]
struct JournaledSite {
    held: Arc<ItemizedSite>,
    is_current: bool,
}

impl Journal {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            file: None,
            synced: Position::default(),
            synced_site: Default::default(),
            size_bytes: 0,
            outdated_bytes: 0,
            watermark: None,
        }
    }

    /// Replays the file into a replica that has its snapshot.
    ///
    /// On any error the replica must not serve before it has caught up, as it may lack a confirmed revocation.
    pub fn replay(path: &Path, replica: &mut Replica) -> io::Result<()> {
        let replayed = Self::replay_frames(&File::open(path)?, replica);
        replica.publish_site();
        replayed?;
        let position = replica.position();
        match read_watermark(path) {
            Some(synced) if synced.epoch == position.epoch && synced.sequence > position.sequence => {
                Err(io::Error::other("it has been cut short"))
            }
            _ => Ok(()),
        }
    }

    fn replay_frames(file: &File, replica: &mut Replica) -> io::Result<()> {
        FORMAT.check(file)?;
        let (start, of_snapshot, mut offset) = (replica.position(), replica.commits.clone(), frames::HEADER_BYTES);
        let snapshot_id = replica.generation().map_or(0, |generation| generation.snapshot.summary().id);
        while let Some(frame) = frames::read(file, &mut offset)? {
            let changes = Changes::decode(Bytes::from(frame))?;
            changes.site.iter().for_each(|site| replica.site.take_whole(site));
            if changes.site_index.is_some_and(|index| !replica.site.take(&index, changes.site_items)) {
                return Err(io::Error::other("it lacks a domain or a certificate that it lists"));
            }
            // A new snapshot is installed before the journal is rewritten, so a crash can leave a journal that is older
            // than the snapshot.
            let is_superseded = changes.epoch != start.epoch || changes.through < start.sequence;
            replica.site.is_current = replica.site.is_current && !changes.is_site_outdated && !is_superseded;
            if changes.epoch != start.epoch {
                continue;
            } else if changes.base > start.sequence {
                return Err(io::Error::other("it continues from a later snapshot than the one beside it"));
            }
            replica.replay(&changes.entries, Sequence(changes.through)).map_err(io::Error::other)?;
            if !is_superseded {
                replica.commits = changes.commits;
                replica.commits.extend(of_snapshot.iter().filter(|_| changes.snapshot_id != snapshot_id));
            }
        }
        if offset == frames::HEADER_BYTES { Err(io::Error::other("it is empty")) } else { Ok(()) }
    }

    /// Returns the position that the edge would restart from after a crash.
    pub fn synced(&self) -> Position {
        self.synced
    }

    pub fn rewrite_next_time(&mut self) {
        self.file = None;
    }

    /// Makes all that the replica has applied durable. The replica is not locked while the disk works.
    pub fn sync(&mut self, replica: &Mutex<Replica>) -> io::Result<()> {
        let (position, entries, generation, commits, site) = {
            let mut replica = replica.lock();
            let entries = replica.take_unjournaled();
            // Write no journal before the edge has caught up once. A restart that finds none catches up before it
            // serves.
            let Some(generation) = replica.generation().filter(|_| replica.is_serving()).cloned() else {
                // The entries just taken are in no file, so appending later would leave a gap.
                self.file = None;
                return Ok(());
            };
            let site = JournaledSite { held: replica.site.held.clone(), is_current: replica.site.is_current };
            (replica.position(), entries, generation, replica.commits.clone(), site)
        };
        let has_new_site =
            !Arc::ptr_eq(&site.held, &self.synced_site.held) || site.is_current != self.synced_site.is_current;
        if self.file.is_some() && entries.is_empty() && !has_new_site {
            return Ok(());
        } else if has_new_site {
            self.drop_outdated_sites(&site.held);
        }
        let summary = generation.snapshot.summary();
        let blank = || Changes { epoch: position.epoch, base: summary.lineage.sequence, ..Changes::default() };
        let is_new_item = |digest: &u64| self.file.is_none() || !self.synced_site.held.items.contains_key(digest);
        let new_site = Some(&site.held).filter(|_| has_new_site || self.file.is_none());
        let new_items = new_site.iter().flat_map(|site| &site.items).filter(|(digest, _)| is_new_item(digest));
        let last = Changes {
            through: position.sequence,
            site_items: new_items.map(|(_, item)| item.clone()).collect(),
            site_index: new_site.map(|site| site.index.clone()),
            is_site_outdated: !site.is_current,
            commits,
            snapshot_id: summary.id,
            ..blank()
        };
        let file = match self.file.take() {
            Some(mut file) => {
                self.size_bytes += Changes { entries, ..last }.write_to(&mut file)?;
                file.sync_data()?;
                file
            }
            None => {
                let file = frames::replace_file(&self.path, |file| write_anew(file, &generation.overlay, blank, last))?;
                (self.size_bytes, self.outdated_bytes) = (file.metadata()?.len() as usize, 0);
                self.watermark = File::create(watermark_path(&self.path)).ok();
                file
            }
        };
        (self.file, self.synced, self.synced_site) = (Some(file), position, site);
        let watermark = frames::frame(&[position.epoch, position.sequence].map(u64::to_le_bytes).concat());
        let _ = self.watermark.as_ref().map(|file| file.write_all_at(&watermark, 0));
        Ok(())
    }

    /// Schedules a rewrite of the file once most of it is taken by sites that have been replaced. `next` is the site
    /// that is about to be written.
    fn drop_outdated_sites(&mut self, next: &ItemizedSite) {
        let replaced = &self.synced_site.held;
        let dropped = replaced.items.iter().filter(|(digest, _)| !next.items.contains_key(digest));
        self.outdated_bytes += replaced.index.encoded_len() + dropped.map(|(_, item)| item.len()).sum::<usize>();
        if self.outdated_bytes > FRAME_BYTES.max(self.size_bytes / 2) {
            self.file = None;
        }
    }
}

impl Changes {
    /// Writes this as one frame, and returns the frame's size.
    fn write_to(&self, file: &mut dyn Write) -> io::Result<usize> {
        let frame = frames::frame(&self.encode_to_vec());
        file.write_all(&frame).map(|()| frame.len())
    }
}

/// Writes the whole overlay as a new journal. `blank` makes each frame but the final one, which is `last`.
fn write_anew(file: &mut dyn Write, overlay: &Overlay, blank: impl Fn() -> Changes, last: Changes) -> io::Result<()> {
    file.write_all(&FORMAT.header())?;
    let (mut entries, mut size_bytes, mut written) = (Vec::new(), 0, Ok(0));
    overlay.for_each(|key, sequence, record| {
        entries.push(Entry::link(sequence.0, key.as_bytes().to_vec(), record.to_vec()));
        size_bytes += key.as_bytes().len() + record.len();
        if size_bytes >= FRAME_BYTES {
            let full = Changes { entries: std::mem::take(&mut entries), ..blank() };
            written = std::mem::replace(&mut written, Ok(0)).and_then(|_| full.write_to(file));
            size_bytes = 0;
        }
    });
    written.and_then(|_| Changes { entries, ..last }.write_to(file)).map(drop)
}

fn watermark_path(journal: &Path) -> PathBuf {
    journal.with_extension("synced")
}

/// Returns `None` if the watermark is missing or damaged, as a crash may leave it.
fn read_watermark(journal: &Path) -> Option<Position> {
    let content = frames::read(&File::open(watermark_path(journal)).ok()?, &mut 0).ok()??;
    let [epoch, sequence] = content.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
    Some(Position { epoch, sequence })
}
