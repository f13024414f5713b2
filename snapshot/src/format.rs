//! The frame of the file: a fixed header, the sections, and a manifest that lists them.
//!
//! Every byte is under a checksum: the header's own covers the manifest's, and the manifest holds each section's.

use rkyv::rancor;
use xxhash_rust::xxh3::xxh3_64;

use crate::Error;

/// The format that this version writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

const MAGIC: &[u8; 8] = b"CAROMSNP";
pub(crate) const HEADER_BYTES: usize = 64;

/// Sections start on cache lines, so that a bucket of the index never spans two.
pub(crate) const SECTION_ALIGNMENT: usize = 64;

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
    /// Tells this commit from one that got the same sequence after the store was put back to an earlier copy.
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
    /// The history that `sequence` counts in. A restore starts a new one.
    pub epoch: u64,
    /// Every change up to here is in the snapshot. Some later ones may be, too.
    pub sequence: u64,
}

/// What a snapshot says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The header's checksum, which stands for the whole content.
    pub id: u64,
    pub format_version: u32,
    pub lineage: Lineage,
    pub read_through: Option<ReadThrough>,
    /// False if the snapshot holds only the hot set.
    pub complete: bool,
    pub created_at_ms: i64,
    pub links: u64,
    /// The summed length of all codes and targets, against which the file's overhead is told.
    pub content_bytes: u64,
    /// About the size that the file would have if no target were packed, which is what a budget goes by.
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
    pub fn bytes<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        file.get(usize::try_from(self.offset_bytes).ok()?..)?.get(..usize::try_from(self.size_bytes).ok()?)
    }
}

/// The header of a file whose manifest, given as `manifest`, starts at `manifest_offset` and ends the file.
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
pub(crate) fn check_header(start: &[u8], actual_bytes: u64) -> Result<[u64; 8], Error> {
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

/// Checks the header and the manifest, which takes the same short time for any size of file.
pub(crate) fn read_manifest(file: &[u8]) -> Result<(Manifest, Summary), Error> {
    let [_, version, size_bytes, offset, checksum, _, _, id] = check_header(file, file.len() as u64)?;
    let bytes = usize::try_from(offset).ok().and_then(|offset| file.get(offset..));
    let bytes = bytes.ok_or_else(|| Error::Malformed("the manifest lies outside the file".into()))?;
    if xxh3_64(bytes) != checksum {
        return Err(Error::Checksum("the manifest".into()));
    }
    let manifest = rkyv::from_bytes::<Manifest, rancor::Failure>(bytes)
        .map_err(|_| Error::Malformed("the manifest cannot be read".into()))?;
    let summary = manifest.summary(id, version as u32, size_bytes);
    Ok((manifest, summary))
}

impl Manifest {
    pub fn summary(&self, id: u64, format_version: u32, size_bytes: u64) -> Summary {
        Summary {
            id,
            format_version,
            lineage: Lineage { origin: self.origin, epoch: self.epoch, sequence: self.sequence },
            read_through: None,
            complete: self.complete,
            created_at_ms: self.created_at_ms,
            links: self.links,
            content_bytes: self.content_bytes,
            unpacked_bytes: self.unpacked_bytes,
            segments: self.sections.iter().filter(|section| section.kind == LINKS_SECTION).count(),
            size_bytes,
        }
    }
}
