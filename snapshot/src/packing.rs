//! Compresses (packs) a snapshot's targets, with a table of symbols that is trained on a random sample of them.

use carom_link::Record;
use fsst::Compressor;

/// The size of the sample. Training reads about 16 KiB of it.
const SAMPLE_TARGETS: usize = 512;
const SAMPLE_TARGET_BYTES: usize = 512;

/// With fewer targets, the table could take more room than it saves.
const LEAST_TARGETS: u64 = 1000;

/// The table's section, at its largest.
const TABLE_BYTES: u64 = 255 * 9 + 128;

#[derive(Default)]
pub(crate) struct Sample {
    targets: Vec<Vec<u8>>,
    seen: u64,
}

impl Sample {
    /// Offers a link's target to the sample. `random` decides whether it replaces an earlier one (reservoir sampling),
    /// so that the order of the links does not matter.
    pub fn offer(&mut self, record: &[u8], random: u64) {
        let Some(target @ [_, ..]) = Record::parse(record).map(|record| record.stored_target()) else { return };
        let kept = || target[..target.len().min(SAMPLE_TARGET_BYTES)].to_vec();
        self.seen += 1;
        if self.targets.len() < SAMPLE_TARGETS {
            self.targets.push(kept());
        } else if let Some(place) = self.targets.get_mut((random % self.seen) as usize) {
            *place = kept();
        }
    }

    /// Returns the most that the table adds to the file, if one more target is offered.
    pub fn table_bytes(&self) -> u64 {
        if self.seen + 1 >= LEAST_TARGETS { TABLE_BYTES } else { 0 }
    }

    pub fn train(&self) -> Option<Packer> {
        (self.seen >= LEAST_TARGETS)
            .then(|| Packer(Compressor::train(&self.targets.iter().map(Vec::as_slice).collect())))
    }
}

pub(crate) struct Packer(Compressor);

impl Packer {
    /// Returns the table in the form that [`carom_link::Symbols::parse`] reads.
    pub fn table(&self) -> Vec<u8> {
        let symbols = self.0.symbol_lengths().iter().zip(self.0.symbol_table());
        symbols.flat_map(|(&length, symbol)| [length].into_iter().chain(symbol.to_u64().to_le_bytes())).collect()
    }

    /// Writes the record with its target packed. Returns false if that would make it no shorter.
    pub fn pack(&self, record: &[u8], packed: &mut Vec<u8>) -> bool {
        let target = Record::parse(record).map_or(&[][..], |record| record.stored_target());
        packed.clear();
        packed.extend_from_slice(&record[..record.len() - target.len()]);
        packed.extend_from_slice(&self.0.compress(target));
        packed.len() < record.len()
    }
}
