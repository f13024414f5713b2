//! Sorts the builder's input into hash ranges on disk, so that it can build one segment at a time.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use carom_link::varint;

pub(crate) const PARTITION_BITS: u32 = 10;
pub(crate) const PARTITIONS: usize = 1 << PARTITION_BITS;

/// A partition is written out when it holds this much, so all of them together buffer 16 MiB.
const CHUNK_BYTES: usize = 16 * 1024;

pub(crate) struct Spill {
    file: File,
    size_bytes: u64,
    partitions: Vec<Partition>,
}

#[derive(Clone, Default)]
struct Partition {
    buffer: Vec<u8>,
    chunks: Vec<(u64, usize)>,
    items: usize,
}

pub(crate) struct Item<'a> {
    pub key: &'a [u8],
    pub record: &'a [u8],
    pub label: u64,
}

impl Spill {
    pub fn new(file: File) -> Self {
        Self { file, size_bytes: 0, partitions: vec![Partition::default(); PARTITIONS] }
    }

    pub fn push(&mut self, hash: u64, item: &Item<'_>) -> io::Result<()> {
        let partition = &mut self.partitions[(hash >> (64 - PARTITION_BITS)) as usize];
        if partition.buffer.len() + item.key.len() + item.record.len() + 16 > CHUNK_BYTES {
            self.file.write_all(&partition.buffer)?;
            partition.chunks.push((self.size_bytes, partition.buffer.len()));
            self.size_bytes += partition.buffer.len() as u64;
            partition.buffer = Vec::with_capacity(CHUNK_BYTES);
        }
        varint::write_bytes(&mut partition.buffer, item.key);
        varint::write_bytes(&mut partition.buffer, item.record);
        varint::write(&mut partition.buffer, item.label);
        partition.items += 1;
        Ok(())
    }

    /// Returns how many items a range of partitions holds, and in how many bytes.
    pub fn measure(&self, range: Range<usize>) -> (usize, usize) {
        self.partitions[range].iter().fold((0, 0), |(items, bytes), partition| {
            let spilled_bytes: usize = partition.chunks.iter().map(|chunk| chunk.1).sum();
            (items + partition.items, bytes + spilled_bytes + partition.buffer.len())
        })
    }

    /// Visits the items of a range of partitions. Those with the same key come in the order of their pushes.
    pub fn visit(&self, range: Range<usize>, mut visit: impl FnMut(Item<'_>)) -> io::Result<()> {
        let mut parse = |mut bytes: &[u8]| -> io::Result<()> {
            while !bytes.is_empty() {
                visit(read_item(&mut bytes).ok_or_else(|| io::Error::other("the temporary file was damaged"))?);
            }
            Ok(())
        };
        let mut chunk = Vec::new();
        for partition in &self.partitions[range] {
            for &(offset, size_bytes) in &partition.chunks {
                chunk.resize(size_bytes, 0);
                self.file.read_exact_at(&mut chunk, offset)?;
                parse(&chunk)?;
            }
            parse(&partition.buffer)?;
        }
        Ok(())
    }
}

fn read_item<'a>(bytes: &mut &'a [u8]) -> Option<Item<'a>> {
    Some(Item { key: varint::read_bytes(bytes)?, record: varint::read_bytes(bytes)?, label: varint::read(bytes)? })
}
