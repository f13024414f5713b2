//! Puts a snapshot's bytes in memory. The crate's only `unsafe` is here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::{Advice, Mmap, MmapMut};

/// If a file is written in whole pieces of this size, the kernel can cache it, and so map it, in huge pages.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A file whose content will not change, which is what [`Snapshot::map`](crate::Snapshot::map) requires.
pub struct ImmutableFile(File);

impl ImmutableFile {
    /// Declares that `file` will not change.
    ///
    /// # Safety
    ///
    /// No process may write to the file or truncate it while this value, or a snapshot that was mapped from it, exists.
    /// A write would change memory behind shared references, and a truncation kills the process with SIGBUS. Deleting the
    /// file, or renaming another over it, is harmless.
    ///
    /// The caller can know this only of a file that it owns. For any other, use [`Snapshot::load`](crate::Snapshot::load).
    pub unsafe fn new(file: File) -> Self {
        Self(file)
    }

    pub(crate) fn as_file(&self) -> &File {
        &self.0
    }

    pub(crate) fn map(&self) -> io::Result<Mmap> {
        // SAFETY: the caller of `new` has promised that the file does not change while the mapping exists.
        let memory = unsafe { Mmap::map(&self.0) }?;
        // Pages that are not cached yet are then read as huge pages, on the file systems that support them.
        let _ = memory.advise(Advice::HugePage);
        Ok(memory)
    }
}

/// Reads a file into private memory, so that later changes to the file cannot affect this process.
pub(crate) fn copy(file: &File, size_bytes: u64) -> io::Result<Mmap> {
    let mut memory = MmapMut::map_anon(usize::try_from(size_bytes).map_err(io::Error::other)?)?;
    // Huge pages make both the copy and the look-ups faster, but a kernel may lack them.
    let _ = memory.advise(Advice::HugePage);
    file.read_exact_at(&mut memory, 0)?;
    memory.make_read_only()
}

/// Starts to load `items[at]` into the processor's cache. An index out of bounds is harmless.
#[inline]
pub fn prefetch<T>(items: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(items.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    if let Some(item) = items.get(at).filter(|_| size_of::<T>() > 0) {
        // SAFETY: the item has a first byte, and reading that as `MaybeUninit` is valid even if it is padding.
        unsafe { std::ptr::from_ref(item).cast::<std::mem::MaybeUninit<u8>>().read_volatile() };
    }
}
