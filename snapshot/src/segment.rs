//! One segment of the link table: an index of cache-line buckets over a heap of entries.
//!
//! A look-up reads one bucket and then one entry, which holds the key to compare and the record.
//! The top bits of a key's hash choose the segment; the bits used here are the lower ones.

use carom_link::{Record, Symbols, varint};
use rkyv::rancor;

use crate::error::Error;
use crate::spill::PARTITION_BITS;

const SLOTS: usize = 12;

/// Ten of twelve slots are filled on average: 6.4 bytes a link, and one key in twenty outside its own bucket.
const KEYS_PER_BUCKET: usize = 10;

/// A flag in an entry's offset, which says that the record's target is packed.
const PACKED: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    pub record: &'a [u8],
    pub is_packed: bool,
}

impl<'a> Stored<'a> {
    #[inline]
    pub fn parse(self, symbols: &'a Symbols) -> Option<Record<'a>> {
        Record::parse(self.record).map(|record| if self.is_packed { record.packed_with(symbols) } else { record })
    }
}

/// Returns the number of the segment that holds the key with this hash. `segments` is a power of two.
#[inline]
pub(crate) fn number_of(hash: u64, segments: usize) -> usize {
    ((hash >> (64 - PARTITION_BITS)) as usize * segments) >> PARTITION_BITS
}

#[derive(rkyv::Archive, rkyv::Serialize)]
pub(crate) struct Segment {
    buckets: Vec<Bucket>,
    /// Each entry is a key and a record, each preceded by its length.
    entries: Vec<u8>,
}

#[derive(Clone, Default, rkyv::Archive, rkyv::Serialize)]
struct Bucket {
    /// One byte of each slot's hash. Zero marks a free slot.
    tags: [u8; SLOTS],
    /// A bit for the hash of each key that found this bucket full, so that most misses stop here.
    overflow: u32,
    offsets: [u32; SLOTS],
}

const _: () = assert!(size_of::<ArchivedBucket>() == 64 && size_of::<ArchivedSegment>() == 16);

/// The parts of a hash that place a key within a segment.
struct Probe {
    bucket: usize,
    tag: u8,
    overflow_bit: u32,
}

impl Probe {
    #[inline]
    fn new(hash: u64, buckets: usize) -> Self {
        Self {
            bucket: (((hash & 0xffff_ffff) * buckets as u64) >> 32) as usize,
            tag: ((hash >> 32) as u8).max(1),
            overflow_bit: 1 << (hash >> 40 & 31),
        }
    }
}

impl Segment {
    pub fn with_capacity(keys: usize, size_bytes: usize) -> Self {
        Self { buckets: vec![Bucket::default(); keys / KEYS_PER_BUCKET + 1], entries: Vec::with_capacity(size_bytes) }
    }

    /// Returns the bytes that an entry adds to a file, including its share of the index.
    pub fn cost_bytes(key: &[u8], record: &[u8]) -> u64 {
        let framed = |bytes: &[u8]| bytes.len() + (bytes.len() | 1).ilog2() as usize / 7 + 1;
        (framed(key) + framed(record) + size_of::<ArchivedBucket>().div_ceil(KEYS_PER_BUCKET)) as u64
    }

    /// Adds an entry, or returns false if the key is there already. The caller must not add more keys than it passed to
    /// `with_capacity`.
    pub fn insert(&mut self, hash: u64, key: &[u8], stored: Stored<'_>) -> bool {
        let mut probe = Probe::new(hash, self.buckets.len());
        loop {
            let bucket = &mut self.buckets[probe.bucket];
            for (tag, offset) in bucket.tags.iter_mut().zip(&mut bucket.offsets) {
                if *tag == 0 {
                    (*tag, *offset) =
                        (probe.tag, self.entries.len() as u32 | if stored.is_packed { PACKED } else { 0 });
                    varint::write_bytes(&mut self.entries, key);
                    varint::write_bytes(&mut self.entries, stored.record);
                    return true;
                } else if *tag == probe.tag && record_at(&self.entries, *offset, key).is_some() {
                    return false;
                }
            }
            bucket.overflow |= probe.overflow_bit;
            probe.bucket = (probe.bucket + 1) % self.buckets.len();
        }
    }
}

impl ArchivedSegment {
    /// Views the bytes of section `index` as a segment, after checking that its index and entries lie within them.
    pub fn access(index: usize, bytes: &[u8]) -> Result<&Self, Error> {
        rkyv::access::<Self, rancor::Failure>(bytes)
            .map_err(|_| Error::Malformed(format!("section {index} is no table of links")))
    }

    /// Returns the record under `key`. This is safe on damaged bytes: every access is checked, and the probe always
    /// ends.
    #[inline]
    pub fn get(&self, hash: u64, key: &[u8]) -> Option<Stored<'_>> {
        let buckets = self.buckets.as_slice();
        let mut probe = Probe::new(hash, buckets.len());
        for _ in 0..buckets.len() {
            let bucket = &buckets[probe.bucket];
            let mut matches = matching_slots(&bucket.tags, probe.tag);
            while matches != 0 {
                let offset = bucket.offsets.get(matches.trailing_zeros() as usize / 8)?;
                if let Some(record) = record_at(&self.entries, offset.to_native(), key) {
                    return Some(record);
                }
                matches &= matches - 1;
            }
            if bucket.overflow.to_native() & probe.overflow_bit == 0 {
                break;
            }
            probe.bucket = (probe.bucket + 1) % buckets.len();
        }
        None
    }

    /// Returns the bytes of the entry that a look-up will most likely read, and all that follows it.
    #[inline]
    pub fn likely_entry(&self, hash: u64) -> &[u8] {
        let probe = Probe::new(hash, self.buckets.len());
        let Some(bucket) = self.buckets.get(probe.bucket) else { return &[] };
        let slot = (matching_slots(&bucket.tags, probe.tag).trailing_zeros() as usize / 8).min(SLOTS - 1);
        self.entries.get((bucket.offsets[slot].to_native() & !PACKED) as usize..).unwrap_or_default()
    }

    /// Returns the bytes that a look-up reads first.
    #[inline]
    pub fn tags(&self, hash: u64) -> &[u8] {
        self.buckets.get(Probe::new(hash, self.buckets.len()).bucket).map_or(&[], |bucket| &bucket.tags)
    }
}

/// Sets the top bit of the byte of each slot whose tag is `tag`, without a branch for the processor to guess.
#[inline]
fn matching_slots(tags: &[u8; SLOTS], tag: u8) -> u128 {
    const ONES: u128 = u128::MAX / 0xff;
    let mut padded = [0; 16];
    padded[..SLOTS].copy_from_slice(tags);
    let differences = u128::from_le_bytes(padded) ^ (ONES * u128::from(tag));
    !(((differences & (ONES * 0x7f)) + ONES * 0x7f) | differences) & (ONES * 0x80)
}

#[inline]
fn record_at<'a>(entries: &'a [u8], offset: u32, key: &[u8]) -> Option<Stored<'a>> {
    let mut entry = entries.get((offset & !PACKED) as usize..)?;
    varint::read_bytes(&mut entry).filter(|&found| found == key)?;
    Some(Stored { record: varint::read_bytes(&mut entry)?, is_packed: offset & PACKED != 0 })
}
