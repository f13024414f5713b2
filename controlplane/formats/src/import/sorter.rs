//! Sorts more than fits in memory: runs are sorted and written to a temporary file, and merged as they are read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Equal keys stay in the order in which they were added.
#[derive(Default)]
pub struct Sorter {
    directory: PathBuf,
    /// The entries in memory are written out as one run when they reach this size.
    run_bytes: usize,
    /// Each entry is the lengths of its key and value, in four bytes each, and then those.
    entries: Vec<u8>,
    /// The start of each key, which settles most comparisons, and where its entry is.
    places: Vec<(u64, u32)>,
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

fn lengths(entry: &[u8]) -> [usize; 2] {
    [0, 1].map(|index| u32::from_le_bytes(entry.as_chunks().0[index]) as usize)
}

fn parts(entry: &[u8]) -> (&[u8], &[u8]) {
    let [key_bytes, value_bytes] = lengths(entry);
    entry[8..8 + key_bytes + value_bytes].split_at(key_bytes)
}

impl Sorter {
    pub fn new(directory: &Path, run_bytes: usize) -> Self {
        Self { directory: directory.into(), run_bytes, ..Self::default() }
    }

    pub fn add(&mut self, key: &[u8], write_value: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let (at, start) = (self.entries.len(), std::array::from_fn(|index| key.get(index).copied().unwrap_or(0)));
        self.places.push((u64::from_be_bytes(start), at as u32));
        self.entries.extend([(key.len() as u32).to_le_bytes(), [0; 4]].as_flattened().iter().chain(key));
        write_value(&mut self.entries);
        let value_bytes = (self.entries.len() - at - 8 - key.len()) as u32;
        self.entries[at + 4..at + 8].copy_from_slice(&value_bytes.to_le_bytes());
        if self.entries.len() >= self.run_bytes { self.spill() } else { Ok(()) }
    }

    fn sort(&mut self) {
        let key = |at: u32| parts(&self.entries[at as usize..]).0;
        self.places.sort_unstable_by(|one, other| {
            one.0.cmp(&other.0).then_with(|| (key(one.1), one.1).cmp(&(key(other.1), other.1)))
        });
    }

    fn spill(&mut self) -> io::Result<()> {
        self.sort();
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.directory), Ok)?;
        let (mut output, start) =
            (BufWriter::with_capacity(1 << 18, self.file.insert(file)), self.runs.last().map_or(0, |run| run.end));
        for entry in self.places.drain(..).map(|(_, at)| &self.entries[at as usize..]) {
            output.write_all(&entry[..8 + lengths(entry).iter().sum::<usize>()])?;
        }
        self.runs.push(start..start + self.entries.len() as u64);
        self.entries.clear();
        output.flush()
    }

    /// Calls `each` with every key and its value, in the order of the keys.
    pub fn drain<E: From<io::Error>>(mut self, mut each: impl FnMut(&[u8], &[u8]) -> Result<(), E>) -> Result<(), E> {
        if self.file.is_some() {
            self.spill()?;
        }
        self.sort();
        let Some(file) = &self.file else {
            let mut entries = self.places.iter().map(|&(_, at)| parts(&self.entries[at as usize..]));
            return entries.try_for_each(|(key, value)| each(key, value));
        };
        (self.entries, self.places) = Default::default();
        let buffer_bytes = (self.run_bytes / self.runs.len()).clamp(1 << 10, 1 << 17);
        let mut runs: Vec<_> =
            self.runs.iter().map(|run| BufReader::with_capacity(buffer_bytes, Run(file, run.clone()))).collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(read_entry(run, Head { run: index, ..Head::default() })?);
        }
        while let Some(Reverse(head)) = heads.pop() {
            each(&head.key, &head.value)?;
            heads.extend(read_entry(&mut runs[head.run], head)?);
        }
        Ok(())
    }
}

/// The next entry of one run. Of two equal keys, that of the earlier run sorts first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    key: Vec<u8>,
    run: usize,
    value: Vec<u8>,
}

fn read_entry(run: &mut impl BufRead, mut head: Head) -> io::Result<Option<Reverse<Head>>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut start = [0; 8];
    run.read_exact(&mut start)?;
    for (part, size_bytes) in [&mut head.key, &mut head.value].into_iter().zip(lengths(&start)) {
        part.resize(size_bytes, 0);
        run.read_exact(part)?;
    }
    Ok(Some(Reverse(head)))
}

/// Reads one range of a file.
struct Run<'a>(&'a File, Range<u64>);

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted_bytes = (self.1.end - self.1.start).min(buffer.len() as u64) as usize;
        let size_bytes = self.0.read_at(&mut buffer[..wanted_bytes], self.1.start)?;
        self.1.start += size_bytes as u64;
        Ok(size_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_entries_comes_out_as_a_stable_sort_gives_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [0, 9, 5000u32] {
            let mut entries: Vec<(Vec<u8>, Vec<u8>)> = (0..count)
                .map(|n| ((0..rng.usize(..12)).map(|_| rng.u8(..2)).collect(), n.to_le_bytes().into()))
                .collect();
            let (mut sorter, mut sorted) = (Sorter::new(&std::env::temp_dir(), 4 << 10), Vec::new());
            entries.iter().for_each(|(key, value)| sorter.add(key, |out| out.extend(value)).unwrap());
            assert_eq!(sorter.runs.len() > 5, count == 5000);
            sorter
                .drain(|key, value| {
                    sorted.push((key.to_vec(), value.to_vec()));
                    io::Result::Ok(())
                })
                .unwrap();
            entries.sort_by(|one, other| one.0.cmp(&other.0));
            assert_eq!(sorted, entries);
        }
    }
}
