//! Counts distinct visitors: a HyperLogLog sketch, which is a plain list while it is small.
//!
//! It is written here because it is stored, and no crate promises to keep its format. With 2^15 registers the standard
//! error is 0.57%, so an estimate is more than 2% off about once in 2,000 times.

use smallvec::SmallVec;

const INDEX_BITS: u32 = 15;
const REGISTERS: usize = 1 << INDEX_BITS;
const RANK_BITS: u32 = 6;
const HIGHEST_RANK: usize = 64 - INDEX_BITS as usize + 1;

/// From here on a list would be no smaller than the registers, so the stored size tells the two apart.
const LISTED: usize = REGISTERS / 4;

pub enum Visitors {
    /// The first 26 bits of each hash, then its rank. It is unsorted, and has repeats, until `tidy` is called.
    Few(SmallVec<[u32; 4]>),
    /// The highest rank among the hashes that begin with each index.
    Many(Box<[u8; REGISTERS]>),
}

impl Default for Visitors {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl Visitors {
    #[inline]
    pub fn add(&mut self, visitor: u64) {
        self.extend([Self::entry(visitor)]);
    }

    #[inline]
    pub fn entry(visitor: u64) -> u32 {
        // A click log may come from any program, whose numbers need not look random.
        let hash = xxhash_rust::xxh3::xxh3_64(&visitor.to_le_bytes());
        let rank = (hash << INDEX_BITS).leading_zeros().min(64 - INDEX_BITS) + 1;
        (hash >> 32) as u32 >> RANK_BITS << RANK_BITS | rank
    }

    pub fn merge_encoded(&mut self, bytes: &[u8]) {
        match <&[u8; REGISTERS]>::try_from(bytes) {
            Ok(theirs) => {
                self.registers().iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs))
            }
            Err(_) => self.extend(bytes.as_chunks().0.iter().map(|entry| u32::from_le_bytes(*entry))),
        }
    }

    pub fn encode(&mut self, out: &mut Vec<u8>) {
        self.tidy();
        match self {
            Self::Few(entries) => entries.iter().for_each(|entry| out.extend_from_slice(&entry.to_le_bytes())),
            Self::Many(registers) => out.extend_from_slice(&registers[..]),
        }
    }

    /// Uses the estimator of Otmar Ertl's "New cardinality estimation algorithms for HyperLogLog sketches" (2017),
    /// which needs no table of corrections. Its term for full registers is left out: they take 2^49 visitors.
    pub fn estimate(&mut self) -> u64 {
        self.tidy();
        let registers = match self {
            Self::Few(entries) => return entries.len() as u64,
            Self::Many(registers) => registers,
        };
        let mut counts = [0.0; HIGHEST_RANK + 1];
        registers.iter().for_each(|&rank| counts[usize::from(rank).min(HIGHEST_RANK)] += 1.0);
        let (all, empty) = (REGISTERS as f64, counts[0] / REGISTERS as f64);
        let of_filled = counts[1..].iter().rev().fold(0.0, |sum, count| (sum + count) / 2.0);
        let of_empty = empty + (1..32).map(|k| empty.powf(2f64.powi(k)) * 2f64.powi(k - 1)).sum::<f64>();
        (all * all / (2.0 * std::f64::consts::LN_2) / (of_filled + all * of_empty)).round() as u64
    }

    #[inline]
    pub fn extend(&mut self, more: impl IntoIterator<Item = u32>) {
        match self {
            Self::Many(registers) => more.into_iter().for_each(|entry| raise(registers, entry)),
            Self::Few(entries) => {
                entries.extend(more);
                if entries.len() >= 2 * LISTED {
                    self.tidy();
                }
            }
        }
    }

    fn tidy(&mut self) {
        if let Self::Few(entries) = self {
            entries.sort_unstable();
            entries.dedup();
            if entries.len() >= LISTED {
                self.registers();
            }
        }
    }

    fn registers(&mut self) -> &mut [u8; REGISTERS] {
        if let Self::Few(entries) = self {
            let mut registers = Box::new([0; REGISTERS]);
            entries.iter().for_each(|&entry| raise(&mut registers, entry));
            *self = Self::Many(registers);
        }
        match self {
            Self::Many(registers) => registers,
            Self::Few(_) => unreachable!("the list has just been replaced"),
        }
    }
}

#[inline]
fn raise(registers: &mut [u8; REGISTERS], entry: u32) {
    let register = &mut registers[(entry >> (32 - INDEX_BITS)) as usize];
    *register = (*register).max(entry as u8 & ((1 << RANK_BITS) - 1));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(visitors: std::ops::Range<u64>) -> Vec<u8> {
        let (mut sketch, mut bytes) = (Visitors::default(), Vec::new());
        visitors.for_each(|visitor| sketch.add(visitor));
        sketch.encode(&mut bytes);
        bytes
    }

    #[test]
    fn overlapping_parts_merge_to_within_two_percent_at_every_size() {
        for count in [0, 1, 100, 8000, 8300, 20_000, 60_000, 100_000, 600_000] {
            let (first, mut merged) = (count << 32, Visitors::default());
            for part in [0..count / 100, 0..count * 2 / 3, count / 3..count] {
                merged.merge_encoded(&encoded(first + part.start..first + part.end));
            }
            assert!(merged.estimate().abs_diff(count) <= count / 50, "{} for {count}", merged.estimate());
        }
    }

    #[test]
    fn a_sketch_takes_four_bytes_a_visitor_up_to_its_limit() {
        assert_eq!([3, 1000, 50_000].map(|count| encoded(0..count).len()), [12, 4000, 32_768]);
    }
}
