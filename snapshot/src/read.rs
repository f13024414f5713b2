//! Opens a snapshot, verifies it and looks keys up in it.

use std::fs::File;
use std::io;
use std::path::Path;

use carom_link::{Key, Record, Symbols};
use memmap2::Mmap;
use rkyv::rancor;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::format::{
    self, DOMAINS_SECTION, LINKS_SECTION, READ_THROUGH_SECTION, SECTION_ALIGNMENT, SYMBOLS_SECTION, Section,
};
use crate::segment::ArchivedSegment;
use crate::spill::{PARTITION_BITS, PARTITIONS};
use crate::{Error, ReadThrough, Summary, map};

type Segments<'a> = Box<[&'a ArchivedSegment]>;

self_cell::self_cell!(
    struct Table {
        owner: Mmap,
        #[covariant]
        dependent: Segments,
    }
);

/// Stands for a key that is about to be looked up.
#[derive(Clone, Copy)]
pub struct Hint(u64);

/// An open snapshot.
pub struct Snapshot {
    table: Table,
    symbols: Box<Symbols>,
    hash_seed: u64,
    /// Turns a partition's number into its segment's.
    segment_shift: u32,
    sections: Vec<Section>,
    summary: Summary,
}

impl Snapshot {
    /// Maps a file and checks its header and manifest; [`verify`](Self::verify) checks the rest.
    ///
    /// The file must be the caller's own: one that shrinks under its mapping kills the process.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::new(map::share(&File::open(path)?)?, false)
    }

    /// Copies a file into memory and verifies it. Nothing that happens to the file afterwards matters.
    pub fn load(file: &File) -> Result<Self, Error> {
        Self::new(map::copy(file)?, true)
    }

    /// Verifies a file of any size in little memory.
    pub fn verify_file(path: &Path) -> Result<Summary, Error> {
        let memory = map::share(&File::open(path)?)?;
        for (index, section) in format::read_manifest(&memory)?.0.sections.iter().enumerate() {
            verify_section(&memory, index, section)?;
            map::release(&memory, section.offset_bytes as usize, section.size_bytes as usize);
        }
        Ok(Self::new(memory, false)?.summary)
    }

    fn new(memory: Mmap, verify: bool) -> Result<Self, Error> {
        let (manifest, summary) = format::read_manifest(&memory)?;
        let sections = manifest.sections;
        if let Some(unknown) = sections.iter().find(|section| {
            section.required && ![LINKS_SECTION, DOMAINS_SECTION, SYMBOLS_SECTION].contains(&section.kind)
        }) {
            return Err(Error::UnknownSection(unknown.kind));
        }
        if !summary.segments.is_power_of_two() || summary.segments > PARTITIONS {
            return Err(Error::Malformed(format!("it has {} segments", summary.segments)));
        }
        if verify {
            verify_sections(&memory, &sections)?;
        }
        let verified = |kind: u32| match sections.iter().position(|section| section.kind == kind) {
            Some(index) => verify_section(&memory, index, &sections[index]).map(|()| sections[index].bytes(&memory)),
            None => Ok(None),
        };
        let summary =
            Summary { read_through: verified(READ_THROUGH_SECTION)?.and_then(ReadThrough::from_bytes), ..summary };
        let symbols = Symbols::parse(verified(SYMBOLS_SECTION)?.unwrap_or_default());
        let symbols = symbols.ok_or_else(|| Error::Malformed("its table of symbols cannot be read".into()))?;
        let table = Table::try_new(memory, |memory| {
            let links = sections.iter().enumerate().filter(|(_, section)| section.kind == LINKS_SECTION);
            links.map(|(index, section)| access(memory, index, section)).collect()
        })?;
        let segment_shift = PARTITION_BITS - summary.segments.ilog2();
        Ok(Self { table, symbols, hash_seed: manifest.hash_seed, segment_shift, sections, summary })
    }

    /// Checks every byte, which also faults every page in.
    pub fn verify(&self) -> Result<(), Error> {
        verify_sections(self.table.borrow_owner(), &self.sections)
    }

    /// What [`Builder::domains`](crate::Builder::domains) was.
    pub fn domains(&self) -> &[u8] {
        let section = self.sections.iter().find(|section| section.kind == DOMAINS_SECTION);
        section.and_then(|section| section.bytes(self.table.borrow_owner())).unwrap_or_default()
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
        let stored = self.segment(hash).get(hash, key.as_bytes())?;
        Record::parse(stored.record)
            .map(|record| if stored.is_packed { record.packed_with(&self.symbols) } else { record })
    }

    #[inline]
    pub fn hint(&self, key: Key<'_>) -> Hint {
        Hint(xxh3_64_with_seed(key.as_bytes(), self.hash_seed))
    }

    /// Fetches what these look-ups will read. One by one, each would wait for memory twice; here the waits overlap.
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
        self.table.borrow_dependent()[(hash >> (64 - PARTITION_BITS) >> self.segment_shift) as usize]
    }
}

fn access<'a>(file: &'a [u8], index: usize, section: &Section) -> Result<&'a ArchivedSegment, Error> {
    let segment = section.bytes(file).and_then(|bytes| rkyv::access::<_, rancor::Failure>(bytes).ok());
    segment.ok_or_else(|| match verify_section(file, index, section) {
        Err(cause) => cause,
        Ok(()) => Error::Malformed(format!("section {index} is no table of links")),
    })
}

fn verify_sections(file: &[u8], sections: &[Section]) -> Result<(), Error> {
    sections.iter().enumerate().try_for_each(|(index, section)| verify_section(file, index, section))
}

fn verify_section(file: &[u8], index: usize, section: &Section) -> Result<(), Error> {
    let padded = section
        .bytes(file)
        .and_then(|bytes| file[section.offset_bytes as usize..].get(..bytes.len().next_multiple_of(SECTION_ALIGNMENT)));
    match padded {
        None => Err(Error::Malformed(format!("section {index} lies outside the file"))),
        Some(bytes) if xxh3_64(bytes) == section.checksum => Ok(()),
        Some(_) => Err(Error::Checksum(format!("section {index}, which starts at byte {}", section.offset_bytes))),
    }
}
