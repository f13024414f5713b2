//! A second io_uring for a core, with what monoio lacks: multishot receives into buffers that all sockets share. Such a
//! receive is submitted once, and completes each time that data arrives.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::{BufRingEntry, Fd};
use io_uring::{IoUring, cqueue, opcode, squeue};
use rustix::io::Errno;
use rustix::net::SendFlags;

use crate::limits::{SHARED_BUFFER_BYTES, SHARED_BUFFERS};

/// The distance between two buffers. It makes them start at different offsets in their pages, or their first cache
/// lines would all compete for a few cache sets.
const STRIDE_BYTES: usize = SHARED_BUFFER_BYTES + 11 * 64;

/// Flags in an operation's user data. The low 32 bits hold the socket's token, or the send's index in its batch.
const SEND: u64 = 1 << 32;
const CANCEL: u64 = 1 << 33;

pub struct MultishotRing {
    uring: IoUring,
    /// The kernel's list of free buffers, and the buffers. Neither is ever freed, as receives may be pending.
    free: *mut BufRingEntry,
    buffers: *const u8,
    tail: u16,
    completions: Vec<Received>,
}

/// One completion of a socket's receive.
pub struct Received {
    pub token: usize,
    /// The receive has ended, and another must be started for more.
    pub is_last: bool,
    result: i32,
    buffer: Option<u16>,
}

impl Received {
    /// The client has closed, or the connection has failed.
    pub fn is_end(&self) -> bool {
        self.result <= 0
            && ![Errno::NOBUFS, Errno::CANCELED].iter().any(|passing| -passing.raw_os_error() == self.result)
    }
}

pub struct PendingSend {
    pub token: usize,
    pub socket: RawFd,
    /// What has yet to be sent.
    pub unsent: Range<usize>,
}

impl MultishotRing {
    /// Makes a ring that only the calling thread may use. It fails before Linux 6.0, which is also when multishot
    /// receives were added.
    pub fn new() -> io::Result<Self> {
        // Deferred task work would be cheaper, but does not wake the runtime that polls this ring.
        let uring = IoUring::builder().setup_single_issuer().setup_coop_taskrun().setup_cqsize(4096).build(256)?;
        let pages =
            |size_bytes| Layout::from_size_align(size_bytes, rustix::param::page_size()).map_err(io::Error::other);
        let (list, all) = (pages(SHARED_BUFFERS * size_of::<BufRingEntry>())?, pages(SHARED_BUFFERS * STRIDE_BYTES)?);
        // SAFETY: neither is empty. The buffers take no memory until the kernel writes to them.
        let (free, buffers) = unsafe { (alloc::alloc_zeroed(list), alloc::alloc(all)) };
        if free.is_null() || buffers.is_null() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        // SAFETY: the list starts on a page, has that many entries, and stays for ever.
        unsafe { uring.submitter().register_buf_ring(free as u64, SHARED_BUFFERS as u16, 0) }?;
        let completions = Vec::with_capacity(2 * SHARED_BUFFERS);
        let mut ring = Self { uring, free: free.cast(), buffers, tail: 0, completions };
        (0..SHARED_BUFFERS as u16).for_each(|buffer| ring.offer(buffer));
        Ok(ring)
    }

    /// Returns the ring's descriptor, which is readable when something has been received, and always writable.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring keeps it open for as long as it is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.uring.as_raw_fd()) }
    }

    /// Starts a multishot receive with the next submission. It goes on until a completion has `is_last` set.
    pub fn receive(&mut self, token: usize, socket: RawFd) {
        // SAFETY: it writes only to buffers on the free list.
        unsafe { self.push(&opcode::RecvMulti::new(Fd(socket), 0).build().user_data(token as u64)) }
    }

    pub fn stop_receiving(&mut self, token: usize) {
        // SAFETY: it touches no memory of ours.
        unsafe { self.push(&opcode::AsyncCancel::new(token as u64).build().user_data(CANCEL)) }
    }

    /// Sends as much as each socket takes without waiting, which is usually everything, and updates each `unsent`.
    #[inline]
    pub fn send(&mut self, bytes: &[u8], sends: &mut [PendingSend]) {
        for (place, pending) in sends.iter().enumerate() {
            let (part, flags) = (&bytes[pending.unsent.clone()], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            let send =
                opcode::Send::new(Fd(pending.socket), part.as_ptr(), part.len() as u32).flags(flags.bits() as i32);
            // SAFETY: this function does not return before every send has ended.
            unsafe { self.push(&send.build().user_data(SEND | place as u64)) }
        }
        let mut open = sends.len();
        while open > 0 {
            self.submit();
            self.reap(|place, sent_bytes| {
                sends[place].unsent.start += sent_bytes;
                open -= 1;
            });
        }
    }

    /// Moves all completed receives into `completions`, which must be empty.
    #[inline]
    pub fn take_completions(&mut self, completions: &mut Vec<Received>) {
        self.reap(|_, _| {});
        std::mem::swap(&mut self.completions, completions);
    }

    /// Whether receives were collected during a send. Those no longer make the ring's descriptor readable.
    pub fn has_completions(&self) -> bool {
        !self.completions.is_empty()
    }

    #[inline]
    pub fn bytes_of<'a>(&'a self, received: &'a Received) -> &'a [u8] {
        let Some(buffer) = received.buffer else { return &[] };
        // SAFETY: the kernel has filled this much of the buffer, and leaves it alone until `received` is recycled.
        unsafe { std::slice::from_raw_parts(self.start_of(buffer), received.result.max(0) as usize) }
    }

    #[inline]
    pub fn recycle(&mut self, received: Received) {
        received.buffer.into_iter().for_each(|buffer| self.offer(buffer));
    }

    /// Submits all queued operations to the kernel.
    #[inline]
    pub fn submit(&mut self) {
        while !self.uring.submission().is_empty() {
            self.enter();
        }
    }

    fn enter(&mut self) {
        match self.uring.submit().as_ref().map_err(Errno::from_io_error) {
            Ok(_) | Err(Some(Errno::AGAIN | Errno::INTR)) => {}
            Err(error) => panic!("io_uring refuses a submission: {error:?}"),
        }
    }

    /// # Safety
    ///
    /// The memory that the operation points to must stay valid until the operation has completed.
    #[inline]
    unsafe fn push(&mut self, operation: &squeue::Entry) {
        // SAFETY: the caller promises it.
        while unsafe { self.uring.submission().push(operation) }.is_err() {
            self.submit();
        }
    }

    #[inline]
    fn reap(&mut self, mut on_sent: impl FnMut(usize, usize)) {
        loop {
            for completion in self.uring.completion() {
                let (data, result, flags) = (completion.user_data(), completion.result(), completion.flags());
                if data & SEND != 0 {
                    on_sent(data as u32 as usize, result.max(0) as usize);
                } else if data != CANCEL {
                    let (is_last, buffer) = (!cqueue::more(flags), cqueue::buffer_select(flags));
                    self.completions.push(Received { token: data as usize, is_last, result, buffer });
                }
            }
            if !self.uring.submission().cq_overflow() {
                return;
            }
            self.enter();
        }
    }

    fn start_of(&self, buffer: u16) -> *const u8 {
        self.buffers.wrapping_add(usize::from(buffer) * STRIDE_BYTES)
    }

    #[inline]
    fn offer(&mut self, buffer: u16) {
        // SAFETY: the list has room for every buffer, and the kernel reads no entry beyond the tail that it was given.
        unsafe {
            let entry = &mut *self.free.add(usize::from(self.tail) % SHARED_BUFFERS);
            entry.set_addr(self.start_of(buffer) as u64);
            entry.set_len(SHARED_BUFFER_BYTES as u32);
            entry.set_bid(buffer);
            self.tail = self.tail.wrapping_add(1);
            AtomicU16::from_ptr(BufRingEntry::tail(self.free).cast_mut()).store(self.tail, Ordering::Release);
        }
    }
}
