//! The count of the clicks that one run of the edge has served and dropped. It reaches the control plane even if none
//! of that run's batches does.
//!
//! A tally is a batch without clicks that has the number of the run's latest batch. It is sent after that batch. If the
//! batch has arrived, the control plane ignores the tally. Otherwise it learns from the tally how many clicks are
//! missing. The tally is stored in `runs/BOOT` beside the spool and is overwritten in place, so it needs no new space
//! on a full disk.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use carom_wire::{ClickBatch, Message};
use parking_lot::Mutex;

use crate::frames::{self, Format};

const FORMAT: Format = Format { name: "click tally", magic: *b"CAROMRUN", version: 1 };

/// The tally of this run, and the files of all runs whose tallies have yet to be delivered.
pub struct Tally {
    directory: PathBuf,
    boot: u64,
    /// `None` for as long as the file cannot be created, as on a full disk.
    file: Mutex<Option<File>>,
    /// The latest tally, if its batch could not be written to the spool.
    unspooled: Mutex<Option<ClickBatch>>,
}

impl Tally {
    pub fn new(spool_directory: &Path, boot: u64) -> Self {
        Self {
            directory: spool_directory.with_file_name("runs"),
            boot,
            file: Mutex::default(),
            unspooled: Mutex::default(),
        }
    }

    /// Records the tally of the latest batch. If that batch is not in the spool, the tally is also kept in memory for
    /// the sender.
    pub fn note(&self, tally: ClickBatch, is_spooled: bool) {
        // If this write fails, the tally is lost only if the run also ends while the control plane is unreachable.
        let _ = self.write(&tally);
        *self.unspooled.lock() = (!is_spooled).then_some(tally);
    }

    fn write(&self, tally: &ClickBatch) -> io::Result<()> {
        let mut kept = self.file.lock();
        let file = match kept.take() {
            Some(file) => file,
            None => fs::create_dir_all(&self.directory).and_then(|()| File::create(self.path_of(self.boot)))?,
        };
        kept.insert(file).write_all_at(&[FORMAT.header(), frames::frame(&tally.encode_to_vec())].concat(), 0)
    }

    pub fn sync(&self) {
        let _ = self.file.lock().as_ref().map(File::sync_data);
    }

    pub fn unspooled(&self) -> Option<ClickBatch> {
        self.unspooled.lock().clone()
    }

    /// Returns the ids of the runs that have a tally file, the oldest file first.
    pub fn boots(&self) -> Vec<u64> {
        let parse = |entry: fs::DirEntry| {
            Some((entry.metadata().ok()?.modified().ok()?, u64::from_str_radix(entry.file_name().to_str()?, 16).ok()?))
        };
        let mut boots: Vec<_> =
            fs::read_dir(&self.directory).into_iter().flatten().flatten().filter_map(parse).collect();
        boots.sort_unstable();
        boots.into_iter().map(|(_, boot)| boot).collect()
    }

    pub fn path_of(&self, boot: u64) -> PathBuf {
        self.directory.join(format!("{boot:016x}"))
    }

    /// Returns the encoded tally in a run's file.
    pub fn read(&self, boot: u64) -> io::Result<Vec<u8>> {
        let (file, mut offset) = (File::open(self.path_of(boot))?, frames::HEADER_BYTES);
        FORMAT.check(&file)?;
        frames::read(&file, &mut offset)?.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is cut short"))
    }
}
