//! Writes a snapshot from a stream of links, holding one segment in memory for each thread.

use std::fs::{File, Permissions};
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use carom_link::{Key, Record};
use pariter::IteratorExt;
use rkyv::rancor;
use rkyv::util::AlignedVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::Error;
use crate::format::{
    self, DOMAINS_SECTION, HEADER_BYTES, LINKS_SECTION, Layout, Lineage, Manifest, READ_THROUGH_SECTION, ReadThrough,
    SECTION_ALIGNMENT, SYMBOLS_SECTION, Section, Summary,
};
use crate::packing::{Packer, Sample};
use crate::reader::Reader;
use crate::segment::{Segment, Stored};
use crate::spill::{Item, PARTITIONS, Spill};

/// Segments stay about this small up to 16 GiB of links. The builder holds two copies of one.
const SEGMENT_TARGET_BYTES: u64 = 16 << 20;

/// Well under the 2 GiB that rkyv's 32-bit relative pointers reach.
const SEGMENT_LIMIT_BYTES: usize = 1 << 30;

/// Collects links in any order, and turns them into a snapshot file.
pub struct Builder {
    output: PathBuf,
    spill: Spill,
    sample: Sample,
    hash_seed: u64,
    size_bytes: u64,
    /// The encoded domains. Their section is left out if this is empty.
    pub domains: Vec<u8>,
    pub read_through: Option<ReadThrough>,
    /// How many segments are built at once. The default is one.
    pub threads: usize,
    pub(crate) segment_target_bytes: u64,
}

/// A segment as it is written, and what it adds to the manifest.
#[derive(Default)]
struct Built {
    bytes: AlignedVec,
    links: u64,
    content_bytes: u64,
    /// The key and the label of each link that was left out.
    duplicates: Vec<(Vec<u8>, u64)>,
}

/// A link that was left out, because an earlier one has its key.
pub struct Duplicate<'a> {
    pub key: Key<'a>,
    /// What was passed to [`Builder::add`].
    pub label: u64,
}

impl Builder {
    /// Starts a snapshot. Its temporary files sit beside `output`, which is untouched until the new file is whole.
    pub fn new(output: &Path) -> Result<Self, Error> {
        Ok(Self {
            output: output.to_owned(),
            spill: Spill::new(tempfile::tempfile_in(directory_of(output))?),
            sample: Sample::default(),
            hash_seed: getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?,
            size_bytes: 640,
            domains: Vec::new(),
            read_through: None,
            threads: 1,
            segment_target_bytes: SEGMENT_TARGET_BYTES,
        })
    }

    /// Adds an encoded [`Record`]. `label`, a line number for instance, names it if it proves to be a duplicate.
    pub fn add(&mut self, key: Key<'_>, record: &[u8], label: u64) -> Result<(), Error> {
        let key = key.as_bytes();
        self.size_bytes += Segment::cost_bytes(key, record);
        let hash = xxh3_64_with_seed(key, self.hash_seed);
        self.sample.offer(record, hash);
        Ok(self.spill.push(hash, &Item { key, record, label })?)
    }

    /// Returns a close upper bound on the file's size before its targets are packed, if this link were the last to be
    /// added.
    pub fn size_with(&self, key: Key<'_>, record: &[u8]) -> u64 {
        self.size_bytes + self.sample.table_bytes() + Segment::cost_bytes(key.as_bytes(), record)
    }

    /// Writes, syncs and verifies the file, then renames it into place.
    pub fn finish(
        self,
        lineage: Lineage,
        complete: bool,
        mut on_duplicate: impl FnMut(Duplicate<'_>),
    ) -> Result<Summary, Error> {
        let directory = directory_of(&self.output).to_owned();
        let mut file = tempfile::Builder::new()
            .prefix(".building-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&directory)?;
        file.write_all(&[0; HEADER_BYTES])?;

        let mut manifest = Manifest {
            hash_seed: self.hash_seed,
            origin: lineage.origin,
            epoch: lineage.epoch,
            sequence: lineage.sequence,
            created_at_ms: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |age| age.as_millis() as i64),
            links: 0,
            content_bytes: 0,
            unpacked_bytes: self.size_bytes,
            complete,
            sections: Vec::new(),
        };
        let packer = self.sample.train();
        self.each_segment(packer.as_ref(), |built| {
            built.duplicates.iter().for_each(|(key, label)| {
                on_duplicate(Duplicate { key: Key::from_bytes(key), label: *label });
            });
            manifest.links += built.links;
            manifest.content_bytes += built.content_bytes;
            manifest.sections.push(write_section(file.as_file_mut(), LINKS_SECTION, built.bytes)?);
            Ok(())
        })?;
        let symbols = packer.map(|packer| packer.table()).unwrap_or_default();
        let read_through = self.read_through.map(ReadThrough::to_bytes).unwrap_or_default();
        for (kind, content) in
            [(DOMAINS_SECTION, &self.domains), (SYMBOLS_SECTION, &symbols), (READ_THROUGH_SECTION, &read_through)]
        {
            if !content.is_empty() {
                let mut bytes = AlignedVec::new();
                bytes.extend_from_slice(content);
                manifest.sections.push(write_section(file.as_file_mut(), kind, bytes)?);
            }
        }

        write_manifest(file.as_file(), file.as_file().stream_position()?, &manifest)?;
        file.as_file().sync_all()?;
        let summary = Reader::open(file.path())?.verify()?;
        file.persist(&self.output).map_err(|error| error.error)?;
        File::open(directory)?.sync_all()?;
        Ok(summary)
    }

    /// Builds the segments, and passes them to `take` in order.
    fn each_segment(
        &self,
        packer: Option<&Packer>,
        mut take: impl FnMut(Built) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let segments =
            (self.size_bytes.div_ceil(self.segment_target_bytes).next_power_of_two() as usize).min(PARTITIONS);
        let width = PARTITIONS / segments;
        let ranges = (0..segments).map(|index| index * width..(index + 1) * width);
        let build = |range| self.segment(range, packer);
        if self.threads <= 1 {
            return ranges.map(build).try_for_each(|built| take(built?));
        }
        std::thread::scope(|scope| {
            // With no more segments in flight than threads, memory does not depend on how fast `take` is.
            ranges
                .parallel_map_scoped_custom(scope, |map| map.threads(self.threads).buffer_size(self.threads), build)
                .try_for_each(|built| take(built?))
        })
    }

    fn segment(&self, partitions: Range<usize>, packer: Option<&Packer>) -> Result<Built, Error> {
        let (keys, size_bytes) = self.spill.measure(partitions.clone());
        if size_bytes > SEGMENT_LIMIT_BYTES {
            return Err(Error::TooLarge);
        }
        let (mut segment, mut built) = (Segment::with_capacity(keys, size_bytes), Built::default());
        let (mut target, mut packed) = (Vec::new(), Vec::new());
        self.spill.visit(partitions, |Item { key, record, label }| {
            let is_packed = packer.is_some_and(|packer| packer.pack(record, &mut packed));
            let stored = Stored { record: if is_packed { &packed } else { record }, is_packed };
            if !segment.insert(xxh3_64_with_seed(key, self.hash_seed), key, stored) {
                return built.duplicates.push((key.to_vec(), label));
            }
            target.clear();
            Record::parse(record).inspect(|record| record.write_target(&mut target));
            let code_bytes = Key::from_bytes(key).parts().map_or(0, |(_, code, _)| code.len());
            built.links += 1;
            built.content_bytes += (code_bytes + target.len()) as u64;
        })?;
        Ok(Built { bytes: rkyv::to_bytes::<rancor::Failure>(&segment).map_err(|_| Error::TooLarge)?, ..built })
    }
}

/// Rewrites a file's lineage in place, so that a load test can have a control plane offer it. Nobody may have the file
/// open. Returns its new id.
pub fn give_lineage(path: &Path, lineage: Lineage) -> Result<u64, Error> {
    let file = File::options().read(true).write(true).open(path)?;
    let Layout { manifest, summary } = Layout::read(&file)?;
    let Lineage { origin, epoch, sequence } = lineage;
    write_manifest(
        &file,
        summary.size_bytes.next_multiple_of(SECTION_ALIGNMENT as u64),
        &Manifest { origin, epoch, sequence, ..manifest },
    )?;
    Ok(Layout::read(&file)?.summary.id)
}

/// Writes the manifest at the end of the file, and fills in the header.
fn write_manifest(file: &File, offset_bytes: u64, manifest: &Manifest) -> Result<(), Error> {
    let manifest = rkyv::to_bytes::<rancor::Failure>(manifest).map_err(|_| Error::TooLarge)?;
    file.write_all_at(&manifest, offset_bytes)?;
    Ok(file.write_all_at(&format::header(offset_bytes, &manifest), 0)?)
}

/// Appends a section, padded to its alignment. The recorded size leaves the padding out, because rkyv looks for an
/// archive's root at its end.
fn write_section(file: &mut File, kind: u32, mut bytes: AlignedVec) -> io::Result<Section> {
    let (offset_bytes, size_bytes) = (file.stream_position()?, bytes.len());
    bytes.resize(size_bytes.next_multiple_of(SECTION_ALIGNMENT), 0);
    file.write_all(&bytes)?;
    Ok(Section {
        offset_bytes,
        size_bytes: size_bytes as u64,
        checksum: xxh3_64(&bytes),
        kind,
        required: kind != READ_THROUGH_SECTION,
    })
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
