//! Reads a snapshot with ordinary file reads, one section at a time.
//!
//! Nothing is mapped, so the file may belong to anyone: a change to it causes an error and no crash.

use std::fs::File;
use std::path::Path;

use carom_link::{Key, Record, Symbols};
use rkyv::util::AlignedVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::Error;
use crate::format::{DOMAINS_SECTION, LINKS_SECTION, Layout, Summary};
use crate::segment::{self, ArchivedSegment};

impl Summary {
    /// Reads what the snapshot at `path` says about itself. This takes the same short time for a file of any size,
    /// because the links are neither read nor verified.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Layout::read(&File::open(path)?)?.summary)
    }
}

/// A snapshot that stays on disk, for tools that check it or look up a few links.
///
/// It holds one section in memory: about 16 MiB, or a thousandth of a file that is larger than 16 GiB.
pub struct Reader {
    file: File,
    layout: Layout,
    symbols: Box<Symbols>,
    section: AlignedVec,
}

impl Reader {
    /// Opens a file, and checks its header and manifest.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path)?;
        let layout = Layout::read(&file)?;
        let symbols = layout.read_symbols(&file)?;
        Ok(Self { file, layout, symbols, section: AlignedVec::new() })
    }

    /// Checks every byte of the file.
    pub fn verify(&mut self) -> Result<Summary, Error> {
        for (index, section) in self.layout.manifest.sections.iter().enumerate() {
            let bytes = section.read(index, &self.file, &mut self.section)?;
            if section.kind == LINKS_SECTION {
                ArchivedSegment::access(index, bytes)?;
            }
        }
        Ok(self.layout.summary)
    }

    /// Returns the bytes that were stored as [`Builder::domains`](crate::Builder::domains).
    pub fn domains(&self) -> Result<Vec<u8>, Error> {
        self.layout.manifest.read_section(DOMAINS_SECTION, &self.file)
    }

    /// Looks up one link. Each call reads the whole segment that would hold it.
    pub fn get(&mut self, key: Key<'_>) -> Result<Option<Record<'_>>, Error> {
        let manifest = &self.layout.manifest;
        let hash = xxh3_64_with_seed(key.as_bytes(), manifest.hash_seed);
        let number = segment::number_of(hash, self.layout.summary.segments);
        let Some((index, section)) = manifest.sections_of(LINKS_SECTION).nth(number) else { return Ok(None) };
        let segment = ArchivedSegment::access(index, section.read(index, &self.file, &mut self.section)?)?;
        Ok(segment.get(hash, key.as_bytes()).and_then(|stored| stored.parse(&self.symbols)))
    }
}
