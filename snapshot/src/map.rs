//! Puts a snapshot's bytes in memory. The crate's only `unsafe` is here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use memmap2::{Advice, Mmap, MmapMut};

use crate::Error;
use crate::format::{HEADER_BYTES, check_header};

/// Maps a file that nothing will write to while the mapping lives.
pub(crate) fn share(file: &File) -> Result<Mmap, Error> {
    checked_size(file)?;
    // SAFETY: snapshots are written once and replaced by rename, and callers map only files that they own.
    Ok(unsafe { Mmap::map(file) }?)
}

/// Reads a file that someone else owns into private memory, so that nothing done to it later can reach us.
pub(crate) fn copy(mut file: &File) -> Result<Mmap, Error> {
    let mut memory = MmapMut::map_anon(checked_size(file)?)?;
    // Huge pages make both the copy and the look-ups faster, but a kernel may lack them.
    let _ = memory.advise(Advice::HugePage);
    file.read_exact(&mut memory)?;
    Ok(memory.make_read_only()?)
}

/// Reads the header first, so that a wrong file of any size is refused at once.
fn checked_size(file: &File) -> Result<usize, Error> {
    let size_bytes = file.metadata()?.len();
    let mut header = [0; HEADER_BYTES];
    let read_bytes = file.read_at(&mut header, 0)?;
    check_header(&header[..read_bytes], size_bytes)?;
    Ok(usize::try_from(size_bytes).map_err(io::Error::other)?)
}

/// Gives back the pages of a range of a mapped file, so that checking a large file does not hold all of it.
pub(crate) fn release(shared: &Mmap, offset: usize, size_bytes: usize) {
    // SAFETY: the mapping is of an unchanging file, so the pages read the same if they are touched again.
    let _ = unsafe { shared.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, size_bytes) };
}
