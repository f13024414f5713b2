//! A snapshot in memory, which is what an edge looks links up in.

use std::fs::File;
use std::io;
use std::path::Path;

use carom_link::{Key, Record, Symbols};
use memmap2::Mmap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::Error;
use crate::format::{DOMAINS_SECTION, LINKS_SECTION, Layout, Section, Summary};
use crate::map::{self, ImmutableFile};
use crate::reader::Reader;
use crate::segment::{self, ArchivedSegment};

type Segments<'a> = Box<[&'a ArchivedSegment]>;

self_cell::self_cell!(
    struct Table {
        owner: Mmap,
        #[covariant]
        dependent: Segments,
    }
);

/// The hash of a key that is about to be looked up, for [`Snapshot::prefetch`].
#[derive(Clone, Copy)]
pub struct Hint(u64);

/// An open snapshot.
pub struct Snapshot {
    table: Table,
    symbols: Box<Symbols>,
    hash_seed: u64,
    sections: Vec<Section>,
    summary: Summary,
}

impl Snapshot {
    /// Maps a file, and checks its header and manifest. [`verify`](Self::verify) checks the rest.
    ///
    /// This takes the same short time for a file of any size, and the pages are shared with the kernel's page cache.
    pub fn map(file: &ImmutableFile) -> Result<Self, Error> {
        Self::new(file.as_file(), |_| file.map())
    }

    /// Copies a file into memory, and checks its header and manifest. [`verify`](Self::verify) checks the rest.
    ///
    /// This needs as much memory as the file is large. [`Summary::read`], [`Reader`] and [`map`](Self::map) do not.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::copy(&File::open(path)?)
    }

    /// Copies a file into memory and verifies it. Later changes to the file do not affect the copy.
    pub fn load(file: &File) -> Result<Self, Error> {
        let snapshot = Self::copy(file)?;
        snapshot.verify().map(|()| snapshot)
    }

    /// Verifies a file of any size, holding only one of its sections in memory at a time.
    pub fn verify_file(path: &Path) -> Result<Summary, Error> {
        Reader::open(path)?.verify()
    }

    fn copy(file: &File) -> Result<Self, Error> {
        Self::new(file, |size_bytes| map::copy(file, size_bytes))
    }

    /// The header is checked before `into_memory` is called, so that a wrong file of any size is refused at once.
    fn new(file: &File, into_memory: impl FnOnce(u64) -> io::Result<Mmap>) -> Result<Self, Error> {
        let layout = Layout::read(file)?;
        let symbols = layout.read_symbols(file)?;
        let Layout { manifest, summary } = layout;
        let table = Table::try_new(into_memory(summary.size_bytes)?, |memory| {
            manifest.sections_of(LINKS_SECTION).map(|(index, section)| access(memory, index, section)).collect()
        })?;
        Ok(Self { table, symbols, hash_seed: manifest.hash_seed, sections: manifest.sections, summary })
    }

    /// Checks every byte, which also faults every page in.
    pub fn verify(&self) -> Result<(), Error> {
        let file = self.table.borrow_owner();
        self.sections
            .iter()
            .enumerate()
            .try_for_each(|(index, section)| section.verify(index, section.padded_bytes(file)))
    }

    /// Returns the bytes that were stored as [`Builder::domains`](crate::Builder::domains).
    pub fn domains(&self) -> &[u8] {
        let section = self.sections.iter().find(|section| section.kind == DOMAINS_SECTION);
        section.map_or(&[], |section| section.bytes(self.table.borrow_owner()))
    }

    /// Keeps the pages from being evicted, as far as the limit on locked memory allows.
    pub fn lock_in_memory(&self) -> io::Result<()> {
        self.table.borrow_owner().lock()
    }

    #[inline]
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    #[inline]
    pub fn get(&self, key: Key<'_>) -> Option<Record<'_>> {
        let Hint(hash) = self.hint(key);
        self.segment(hash).get(hash, key.as_bytes())?.parse(&self.symbols)
    }

    #[inline]
    pub fn hint(&self, key: Key<'_>) -> Hint {
        Hint(xxh3_64_with_seed(key.as_bytes(), self.hash_seed))
    }

    /// Loads what these look-ups will read into the processor's cache. One by one, each look-up would wait for memory
    /// twice. Here the waits overlap.
    #[inline]
    pub fn prefetch(&self, hints: &[Hint]) {
        hints.iter().for_each(|&Hint(hash)| map::prefetch(self.segment(hash).tags(hash), 0));
        for &Hint(hash) in hints {
            let entry = self.segment(hash).likely_entry(hash);
            [0, 64].into_iter().for_each(|offset_bytes| map::prefetch(entry, offset_bytes));
        }
    }

    #[inline]
    fn segment(&self, hash: u64) -> &ArchivedSegment {
        let segments = self.table.borrow_dependent();
        segments[segment::number_of(hash, segments.len())]
    }
}

/// If the segment cannot be read and its checksum is wrong too, the checksum is reported, since damage is the likelier cause.
fn access<'a>(file: &'a [u8], index: usize, section: &Section) -> Result<&'a ArchivedSegment, Error> {
    ArchivedSegment::access(index, section.bytes(file))
        .or_else(|malformed| section.verify(index, section.padded_bytes(file)).and(Err(malformed)))
}
