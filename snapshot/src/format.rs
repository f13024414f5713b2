//! The layout of the file: a fixed header, the sections, and a manifest that lists them.
//!
//! Every byte is under a checksum: the header's own covers the manifest's, and the manifest holds each section's.

use std::fs::File;
use std::os::unix::fs::FileExt;

use carom_link::Symbols;
use rkyv::rancor;
use rkyv::util::AlignedVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::FORMAT_VERSION;
use crate::error::Error;
use crate::spill::PARTITIONS;

const MAGIC: &[u8; 8] = b"CAROMSNP";
pub(crate) const HEADER_BYTES: usize = 64;

/// Sections start on cache lines, so that a bucket of the index never spans two.
pub(crate) const SECTION_ALIGNMENT: usize = 64;
/// A manifest is read into memory whole. With the most segments that a file can have, it takes 33 KiB.
const MANIFEST_LIMIT_BYTES: u64 = 1 << 20;
/// A section is read into memory whole, too. This is just under the 2 GiB that rkyv's buffers and pointers can span.
const SECTION_LIMIT_BYTES: u64 = (2 << 30) - SECTION_ALIGNMENT as u64;

/// One segment of the link table. Segments stand in the order of their hash ranges.
pub(crate) const LINKS_SECTION: u32 = 1;

/// An encoded `carom_wire::Site` with only its domains.
pub(crate) const DOMAINS_SECTION: u32 = 2;

/// What [`carom_link::Symbols`] reads. Only a file with packed targets has it.
pub(crate) const SYMBOLS_SECTION: u32 = 3;

/// A [`ReadThrough`]: its sequence and its stamp. Only a file from a control plane has it, and a reader may skip it.
pub(crate) const READ_THROUGH_SECTION: u32 = 4;

/// The store's last commit when the last of a snapshot's links had been read. The snapshot holds nothing later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadThrough {
    pub sequence: u64,
    /// Distinguishes this commit from one that got the same sequence after the store was rolled back.
    pub stamp: u64,
}

impl ReadThrough {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [self.sequence, self.stamp].map(u64::to_le_bytes).concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [sequence, stamp] = bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        Some(Self { sequence, stamp })
    }
}

/// Where a snapshot's links came from. All zero for one built from a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    /// The installation, which stays the same through a restore.
    pub origin: u64,
    /// Identifies the history that `sequence` belongs to. A restore starts a new one.
    pub epoch: u64,
    /// Every change up to here is in the snapshot. Some later ones may be, too.
    pub sequence: u64,
}

/// What a snapshot says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The header's checksum, which identifies the whole content.
    pub id: u64,
    pub format_version: u32,
    pub lineage: Lineage,
    pub read_through: Option<ReadThrough>,
    /// False if the snapshot holds only the hot set, which is the most popular links.
    pub complete: bool,
    pub created_at_ms: i64,
    pub links: u64,
    /// The total length of all codes and targets. The file's overhead is measured against it.
    pub content_bytes: u64,
    /// About the size that the file would have if no target were compressed. `--snapshot-budget` applies to this.
    pub unpacked_bytes: u64,
    pub segments: usize,
    pub size_bytes: u64,
}

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Manifest {
    /// Chosen at random per file, since users choose keys and could otherwise aim them at one bucket.
    pub hash_seed: u64,
    pub origin: u64,
    pub epoch: u64,
    pub sequence: u64,
    pub created_at_ms: i64,
    pub links: u64,
    pub content_bytes: u64,
    pub unpacked_bytes: u64,
    pub complete: bool,
    pub sections: Vec<Section>,
}

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Section {
    pub offset_bytes: u64,
    pub size_bytes: u64,
    pub checksum: u64,
    pub kind: u32,
    /// A reader that does not know `kind` refuses the file if this is set, and skips the section if not.
    pub required: bool,
}

const _: () = assert!(size_of::<ArchivedManifest>() == 80 && size_of::<ArchivedSection>() == 32);

impl Section {
    /// Returns the section's content, given the whole file. [`Layout::read`] has checked that it lies within the file.
    pub fn bytes<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        &self.padded_bytes(file)[..self.size_bytes as usize]
    }

    /// Returns the content and the padding up to the next section. The checksum covers both.
    pub fn padded_bytes<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        &file[self.offset_bytes as usize..][..self.padded_size_bytes()]
    }

    /// Reads the section into `buffer`, verifies it, and returns its content. `index` names the section in an error.
    pub fn read<'a>(&self, index: usize, file: &File, buffer: &'a mut AlignedVec) -> Result<&'a [u8], Error> {
        buffer.reserve_exact(self.padded_size_bytes().saturating_sub(buffer.len()));
        buffer.resize(self.padded_size_bytes(), 0);
        file.read_exact_at(buffer, self.offset_bytes)?;
        self.verify(index, buffer)?;
        Ok(&buffer[..self.size_bytes as usize])
    }

    pub fn verify(&self, index: usize, padded_bytes: &[u8]) -> Result<(), Error> {
        if xxh3_64(padded_bytes) != self.checksum {
            return Err(Error::Checksum(format!("section {index}, which starts at byte {}", self.offset_bytes)));
        }
        Ok(())
    }

    fn padded_size_bytes(&self) -> usize {
        (self.size_bytes as usize).next_multiple_of(SECTION_ALIGNMENT)
    }

    fn check(&self, index: usize, file_bytes: u64) -> Result<(), Error> {
        let room_bytes = file_bytes.checked_sub(self.offset_bytes);
        if self.required && ![LINKS_SECTION, DOMAINS_SECTION, SYMBOLS_SECTION].contains(&self.kind) {
            Err(Error::UnknownSection(self.kind))
        } else if self.size_bytes > SECTION_LIMIT_BYTES {
            Err(Error::Malformed(format!("section {index} is larger than 2 GiB")))
        } else if room_bytes.is_none_or(|room_bytes| room_bytes < self.padded_size_bytes() as u64) {
            Err(Error::Malformed(format!("section {index} lies outside the file")))
        } else {
            Ok(())
        }
    }
}

/// Returns the header of a file whose manifest starts at `manifest_offset` and ends the file.
pub(crate) fn header(manifest_offset: u64, manifest: &[u8]) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[..8].copy_from_slice(MAGIC);
    header[8..12].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    header[16..24].copy_from_slice(&(manifest_offset + manifest.len() as u64).to_le_bytes());
    header[24..32].copy_from_slice(&manifest_offset.to_le_bytes());
    header[32..40].copy_from_slice(&xxh3_64(manifest).to_le_bytes());
    let checksum = xxh3_64(&header[..56]);
    header[56..].copy_from_slice(&checksum.to_le_bytes());
    header
}

/// Checks a header against the file's length. Its checksum stands in the same place in every format version.
fn check_header(start: &[u8], actual_bytes: u64) -> Result<[u64; 8], Error> {
    if !MAGIC.starts_with(&start[..start.len().min(8)]) {
        return Err(Error::NotASnapshot);
    }
    let Some(header) = start.first_chunk::<HEADER_BYTES>() else {
        return Err(Error::Truncated { actual_bytes, expected_bytes: HEADER_BYTES as u64 });
    };
    let words: [u64; 8] = std::array::from_fn(|i| u64::from_le_bytes(header.as_chunks().0[i]));
    let (version, expected_bytes) = (words[1] as u32, words[2]);
    if xxh3_64(&header[..56]) != words[7] {
        Err(Error::Checksum("the header".into()))
    } else if version > FORMAT_VERSION {
        Err(Error::NewerFormat(version))
    } else if actual_bytes < expected_bytes {
        Err(Error::Truncated { actual_bytes, expected_bytes })
    } else if actual_bytes > expected_bytes {
        Err(Error::TrailingBytes(actual_bytes - expected_bytes))
    } else {
        Ok(words)
    }
}

/// A file's manifest and summary, checked against the file's length.
pub(crate) struct Layout {
    pub manifest: Manifest,
    pub summary: Summary,
}

impl Layout {
    /// Reads and checks the header and the manifest, which takes the same short time for a file of any size.
    pub fn read(file: &File) -> Result<Self, Error> {
        let mut header = [0; HEADER_BYTES];
        let read_bytes = file.read_at(&mut header, 0)?;
        let [_, version, size_bytes, manifest_offset, checksum, _, _, id] =
            check_header(&header[..read_bytes], file.metadata()?.len())?;
        let manifest = Manifest::read(file, manifest_offset, size_bytes, checksum)?;
        manifest.sections.iter().enumerate().try_for_each(|(index, section)| section.check(index, size_bytes))?;
        let segments = manifest.sections_of(LINKS_SECTION).count();
        if !segments.is_power_of_two() || segments > PARTITIONS {
            return Err(Error::Malformed(format!("it has {segments} segments")));
        }
        let summary = Summary {
            id,
            format_version: version as u32,
            lineage: Lineage { origin: manifest.origin, epoch: manifest.epoch, sequence: manifest.sequence },
            read_through: ReadThrough::from_bytes(&manifest.read_section(READ_THROUGH_SECTION, file)?),
            complete: manifest.complete,
            created_at_ms: manifest.created_at_ms,
            links: manifest.links,
            content_bytes: manifest.content_bytes,
            unpacked_bytes: manifest.unpacked_bytes,
            segments,
            size_bytes,
        };
        Ok(Self { manifest, summary })
    }

    pub fn read_symbols(&self, file: &File) -> Result<Box<Symbols>, Error> {
        Symbols::parse(&self.manifest.read_section(SYMBOLS_SECTION, file)?)
            .ok_or_else(|| Error::Malformed("its table of symbols cannot be read".into()))
    }
}

impl Manifest {
    /// Reads the manifest that runs from `offset` to the end of the file.
    fn read(file: &File, offset: u64, file_bytes: u64, checksum: u64) -> Result<Self, Error> {
        let size_bytes = match file_bytes.checked_sub(offset) {
            Some(size_bytes @ ..=MANIFEST_LIMIT_BYTES) => size_bytes as usize,
            Some(_) => return Err(Error::Malformed("the manifest is larger than 1 MiB".into())),
            None => return Err(Error::Malformed("the manifest lies outside the file".into())),
        };
        let mut bytes: AlignedVec = AlignedVec::new();
        bytes.resize(size_bytes, 0);
        file.read_exact_at(&mut bytes, offset)?;
        if xxh3_64(&bytes) != checksum {
            return Err(Error::Checksum("the manifest".into()));
        }
        rkyv::from_bytes::<Self, rancor::Failure>(&bytes)
            .map_err(|_| Error::Malformed("the manifest cannot be read".into()))
    }

    /// Returns the sections of one kind, each with its index among all sections.
    pub fn sections_of(&self, kind: u32) -> impl Iterator<Item = (usize, &Section)> {
        self.sections.iter().enumerate().filter(move |(_, section)| section.kind == kind)
    }

    /// Reads and verifies the first section of a kind. The result is empty if the file has none.
    pub fn read_section(&self, kind: u32, file: &File) -> Result<Vec<u8>, Error> {
        let Some((index, section)) = self.sections_of(kind).next() else { return Ok(Vec::new()) };
        Ok(section.read(index, file, &mut AlignedVec::new())?.to_vec())
    }
}
