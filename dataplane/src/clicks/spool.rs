//! The spool: the files in which batches wait until the control plane has counted them.
//!
//! Each is named `BOOT-FIRST.spool`. `BOOT` is the random id of one run of the edge, and `FIRST` is the number of the
//! file's first batch.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::tally::Tally;
use crate::clock::Uptime;
use crate::frames::{self, Format};
use crate::limits::{SPOOL_FILE_AGE, SPOOL_FILE_BYTES};
use crate::metrics::Metrics;

pub const FORMAT: Format = Format { name: "click spool", magic: *b"CAROMSPL", version: 1 };

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpoolFile {
    pub boot: u64,
    first_batch: u64,
    pub path: PathBuf,
}

/// Returns the spool's files. Those of each run are together, oldest first.
pub fn list(directory: &Path) -> io::Result<Vec<SpoolFile>> {
    let parse = |path: PathBuf| {
        let (boot, first) = path.file_name()?.to_str()?.strip_suffix(".spool")?.split_once('-')?;
        Some(SpoolFile { boot: u64::from_str_radix(boot, 16).ok()?, first_batch: first.parse().ok()?, path })
    };
    let mut files: Vec<_> = fs::read_dir(directory)?.filter_map(|entry| parse(entry.ok()?.path())).collect();
    files.sort();
    Ok(files)
}

pub struct SpoolWriter {
    directory: PathBuf,
    boot: u64,
    limit_bytes: u64,
    open: Option<OpenFile>,
    tally: Arc<Tally>,
    metrics: Arc<Metrics>,
}

struct OpenFile {
    file: File,
    size_bytes: u64,
    opened: Uptime,
}

impl SpoolWriter {
    /// Fails if a newer version has left files here.
    pub fn new(directory: &Path, boot: u64, limit_bytes: u64, metrics: Arc<Metrics>) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        for file in list(directory)?.iter().filter_map(|listed| File::open(&listed.path).ok()) {
            FORMAT
                .check(&file)
                .or_else(|error| if error.kind() == io::ErrorKind::Unsupported { Err(error) } else { Ok(()) })?;
            metrics.spool_bytes.fetch_add(file.metadata()?.len(), Relaxed);
        }
        let tally = Arc::new(Tally::new(directory, boot));
        Ok(Self { directory: directory.to_owned(), boot, limit_bytes, open: None, tally, metrics })
    }

    pub fn tally(&self) -> Arc<Tally> {
        self.tally.clone()
    }

    /// Appends a batch. It survives a crash of the process at once, and a power cut once its file has been closed and
    /// synced.
    pub fn append(&mut self, number: u64, batch: &[u8], now: Uptime) -> io::Result<()> {
        let file_bytes = SPOOL_FILE_BYTES.min(self.limit_bytes / 4);
        if self
            .open
            .as_ref()
            .is_some_and(|open| open.size_bytes >= file_bytes || now.since(open.opened) >= SPOOL_FILE_AGE)
        {
            self.close_file();
        }
        let bytes = frames::frame(batch);
        if self.metrics.spool_bytes.load(Relaxed) + bytes.len() as u64 > self.limit_bytes {
            // The sender never deletes the newest file. Start another, or a spool that has all been sent would stay
            // full.
            if self.open.as_ref().is_some_and(|open| open.size_bytes > frames::HEADER_BYTES) {
                self.close_file();
                self.open = Some(self.create(number, now)?);
            }
            return Err(io::Error::other("it has reached --spool-size"));
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.create(number, now)?,
        };
        // After a failed write the file is not used again, since a frame that followed a partial one could not be read.
        if let Err(error) = open.file.write_all(&bytes) {
            let _ = open.file.set_len(open.size_bytes);
            return Err(error);
        }
        open.size_bytes += bytes.len() as u64;
        self.metrics.spool_bytes.fetch_add(bytes.len() as u64, Relaxed);
        self.open = Some(open);
        Ok(())
    }

    /// Makes the last file and the tally durable.
    pub fn finish(self) {
        self.open.map(|open| open.file.sync_data());
        self.tally.sync();
    }

    /// Closes the current file. If it is the spool's only file, it is about to be sent and needs no sync. Otherwise it
    /// is synced on another thread, because the ring buffers would overflow while this one waited.
    fn close_file(&mut self) {
        if let Some(open) = self.open.take().filter(|open| self.metrics.spool_bytes.load(Relaxed) > open.size_bytes) {
            let _ = std::thread::Builder::new().spawn(move || open.file.sync_data());
        }
    }

    fn create(&self, number: u64, now: Uptime) -> io::Result<OpenFile> {
        let path = self.directory.join(format!("{:016x}-{number:012}.spool", self.boot));
        let mut file = File::create(&path)?;
        file.write_all(&FORMAT.header()).inspect_err(|_| _ = fs::remove_file(&path))?;
        self.metrics.spool_bytes.fetch_add(frames::HEADER_BYTES, Relaxed);
        Ok(OpenFile { file, size_bytes: frames::HEADER_BYTES, opened: now })
    }
}
