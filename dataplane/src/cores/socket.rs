//! One visitor's TCP connection, with or without TLS, as plain input and output.

use std::future::poll_fn;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use monoio::buf::IoBufMut;
use monoio::io::{AsyncReadRent, AsyncWriteRent, AsyncWriteRentExt};
use monoio::net::TcpStream;

use super::Core;
use super::timeouts::Phase;
use crate::clock::{Now, Uptime};
use crate::limits::{INPUT_BYTES, INPUT_START_BYTES, LINGER, OPERATIONS_BEFORE_YIELD, SHARED_BUFFER_BYTES};
use crate::request::Peer;
use crate::tls::Session;

pub struct Socket {
    pub core: Rc<Core>,
    stream: TcpStream,
    pub slot: usize,
    pub tls: Option<Box<Session>>,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// Reads in a row that did not have to wait.
    reads_in_a_row: u32,
    /// A wait for input was abandoned. io_uring keeps the socket open until that wait ends, so the socket must be shut
    /// down.
    is_being_polled: bool,
}

impl Socket {
    pub fn new(core: Rc<Core>, stream: TcpStream, peer: Peer) -> Self {
        let client = (!peer.is_proxy).then_some(peer.address);
        let slot = core.timeouts.borrow_mut().add(stream.as_raw_fd(), client, Uptime::read());
        core.metrics.connections_accepted.increment();
        core.metrics.connections_open.increment();
        Self {
            core,
            stream,
            slot,
            tls: None,
            input: Vec::new(),
            output: Vec::new(),
            reads_in_a_row: 0,
            is_being_polled: false,
        }
    }

    /// Allocates the buffer for a task's reads, and sends what the multishot loop could not. Returns `None` if the
    /// client is gone.
    pub async fn prepare_for_task(&mut self) -> Option<()> {
        let held_bytes = self.input.len();
        self.input.reserve_exact((held_bytes + 1).next_power_of_two().max(INPUT_START_BYTES) - held_bytes);
        if !self.output.is_empty() {
            let sent = Box::pin(self.write(Uptime::read(), false)).await?;
            self.enter(Phase::Idle, sent.uptime);
        }
        self.output.reserve(512);
        Some(())
    }

    /// Whether the connection may go back to the multishot loop. One that has sent much at once may not, because that
    /// loop would have to buffer all that it sends until its receive had been cancelled.
    #[inline]
    pub fn can_return_to_multishot(&self) -> bool {
        let has_sent_little = self.input.is_empty() && self.input.capacity() <= SHARED_BUFFER_BYTES;
        self.tls.is_none() && has_sent_little && self.core.multishot.borrow().is_some()
    }

    pub fn raw_descriptor(&self) -> RawFd {
        self.stream.as_raw_fd()
    }

    /// Appends to the input. With TLS, a read may add nothing. Returns false when no more will come.
    #[inline]
    pub async fn read(&mut self) -> bool {
        let is_open = match self.tls.take() {
            None => {
                let (input, is_open) = (std::mem::take(&mut self.input), &mut false);
                self.input = self.receive(input, is_open).await;
                *is_open
            }
            Some(mut tls) => {
                let mut is_open = tls.has_more;
                if !tls.has_more && self.flush(&mut tls, false).await {
                    tls.received = self.receive(std::mem::take(&mut tls.received), &mut is_open).await;
                    grow_if_full(&mut tls.received);
                }
                is_open = is_open && tls.decrypt(&mut self.input);
                self.tls = Some(tls);
                is_open
            }
        };
        grow_if_full(&mut self.input);
        is_open
    }

    /// Waits until the socket is readable and returns true, or until `is_due` holds and returns false. `is_due` is
    /// checked each time that the core is notified.
    pub async fn readable_or(&mut self, is_due: impl Fn() -> bool) -> bool {
        if self.tls.as_ref().is_some_and(|tls| tls.has_more) {
            return true;
        }
        let (mut readable, waiters) = (pin!(self.stream.readable(false)), &self.core.waiters);
        let mut due = pin!(async {
            while !is_due() {
                waiters.next_wakeup().await;
            }
        });
        let race = poll_fn(|context| match due.as_mut().poll(context) {
            Poll::Ready(()) => Poll::Ready(false),
            Poll::Pending => readable.as_mut().poll(context).map(|_| true),
        });
        self.is_being_polled = !race.await;
        !self.is_being_polled
    }

    /// Sends all of the output, and returns the time at which that was done.
    #[inline]
    pub async fn write(&mut self, now: Uptime, is_last: bool) -> Option<Now> {
        self.enter(Phase::Writing, now);
        let is_sent = match self.tls.take() {
            None => {
                let result;
                (result, self.output) = self.stream.write_all(std::mem::take(&mut self.output)).await;
                result.is_ok()
            }
            Some(mut tls) => {
                let is_sent = self.flush(&mut tls, is_last).await;
                self.tls = Some(tls);
                is_sent
            }
        };
        self.output.clear();
        is_sent.then(|| self.core.now())
    }

    /// Sends any last output, such as a TLS alert.
    pub async fn finish(&mut self) {
        if self.tls.is_some() || !self.output.is_empty() {
            self.write(Uptime::read(), true).await;
        }
    }

    pub async fn linger(&mut self) {
        let began = Uptime::read();
        self.enter(Phase::Lingering, began);
        let _ = self.stream.shutdown().await;
        self.tls = None;
        self.input.clear();
        while self.read().await && Uptime::read().since(began) < LINGER {
            self.input.clear();
        }
    }

    /// Returns a second handle to the connection, for use on another runtime.
    pub fn duplicate(&self) -> std::io::Result<std::net::TcpStream> {
        self.descriptor().try_clone_to_owned().map(Into::into)
    }

    #[inline]
    pub fn enter(&self, phase: Phase, since: Uptime) {
        self.core.timeouts.borrow_mut().enter(self.slot, phase, since);
    }

    /// Enters `phase` without restarting the clock, and returns the time at which the previous phase began.
    pub fn enter_keeping_time(&self, phase: Phase) -> Uptime {
        let since = self.core.timeouts.borrow().since(self.slot);
        self.enter(phase, since);
        since
    }

    pub fn has_timed_out(&self) -> bool {
        self.core.timeouts.borrow().has_timed_out(self.slot)
    }

    #[inline]
    async fn receive(&mut self, buffer: Vec<u8>, is_open: &mut bool) -> Vec<u8> {
        if self.reads_in_a_row >= OPERATIONS_BEFORE_YIELD {
            self.reads_in_a_row = 0;
            self.core.yield_now().await;
        }
        let held_bytes = buffer.len();
        let mut read = pin!(self.stream.read(buffer.slice_mut(held_bytes..)));
        self.reads_in_a_row += 1;
        let (result, buffer) = poll_fn(|context| {
            let poll = read.as_mut().poll(context);
            self.reads_in_a_row = if poll.is_pending() { 0 } else { self.reads_in_a_row };
            poll
        })
        .await;
        *is_open = matches!(result, Ok(1..));
        buffer.into_inner()
    }

    #[inline]
    async fn flush(&mut self, tls: &mut Session, is_last: bool) -> bool {
        tls.encrypt(&self.output, is_last);
        self.output.clear();
        if tls.to_send.is_empty() {
            return true;
        }
        let result;
        (result, tls.to_send) = self.stream.write_all(std::mem::take(&mut tls.to_send)).await;
        tls.to_send.clear();
        result.is_ok()
    }

    #[allow(unsafe_code)]
    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream keeps it open for as long as it is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.stream.as_raw_fd()) }
    }
}

#[inline]
fn grow_if_full(buffer: &mut Vec<u8>) {
    if buffer.len() == buffer.capacity() && buffer.len() < INPUT_BYTES {
        buffer.reserve_exact(buffer.len());
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_being_polled {
            let _ = rustix::net::shutdown(self.descriptor(), rustix::net::Shutdown::Both);
        }
        let mut timeouts = self.core.timeouts.borrow_mut();
        timeouts.remove(self.slot);
        self.core.metrics.connections_open.set(timeouts.len() as u64);
        if self.core.full.get() || (self.core.draining.get() && timeouts.len() == 0) {
            self.core.notifier.notify();
        }
    }
}
