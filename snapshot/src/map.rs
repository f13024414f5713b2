//! Puts a snapshot's bytes in memory. The crate's only `unsafe` is here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use memmap2::{Advice, Mmap, MmapMut};

use crate::Error;
use crate::format::{HEADER_BYTES, check_header};

/// A file that is written in whole pieces of this size can be cached, and so mapped, in huge pages.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Maps a file that nothing will write to while the mapping lives.
pub(crate) fn share(file: &File) -> Result<Mmap, Error> {
    checked_size(file)?;
    // SAFETY: snapshots are written once and replaced by rename, and callers map only files that they own.
    let memory = unsafe { Mmap::map(file) }?;
    // What is not cached yet is then read in huge pages, on the file systems that have them.
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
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

/// Starts to bring an item into the processor's cache, if there is one.
#[inline]
pub fn prefetch<T>(items: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(items.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    if let Some(item) = items.get(at).filter(|_| size_of::<T>() > 0) {
        // SAFETY: the item has a first byte, which is read without being taken for a value.
        unsafe { std::ptr::from_ref(item).cast::<std::mem::MaybeUninit<u8>>().read_volatile() };
    }
}
