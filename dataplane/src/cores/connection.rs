//! Drives the HTTP/1.1 engine over one socket.

use std::future::poll_fn;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::rc::Rc;

use monoio::buf::IoBufMut;
use monoio::io::{AsyncReadRent, AsyncWriteRent, AsyncWriteRentExt};
use monoio::net::TcpStream;

use super::Core;
use super::timeouts::Phase;
use crate::clock::{Now, Uptime};
use crate::decide::{Learned, Need};
use crate::feed::Origin;
use crate::http1::{Engine, Next};
use crate::limits::{INPUT_BYTES, INPUT_START_BYTES, LINGER, MISS_ROUNDS, TURNS};

struct Connection {
    core: Rc<Core>,
    stream: TcpStream,
    slot: usize,
    engine: Engine,
    input: Vec<u8>,
    output: Vec<u8>,
    /// Reads in a row that did not have to wait.
    turns: u32,
}

pub fn start(core: Rc<Core>, stream: TcpStream, peer: IpAddr) {
    let slot = core.timeouts.borrow_mut().add(stream.as_raw_fd(), Uptime::read());
    core.metrics.connections_accepted.increment();
    core.metrics.connections_open.increment();
    let engine = Engine::new(peer, &core.responder.borrow().policy);
    let (input, output) = (Vec::with_capacity(INPUT_START_BYTES), Vec::with_capacity(512));
    monoio::spawn(Connection { core, stream, slot, engine, input, output, turns: 0 }.run());
}

impl Connection {
    async fn run(mut self) {
        while self.read().await {
            match self.answer().await {
                Some(Next::Read) => {}
                Some(Next::Close { linger: true }) => return self.linger().await,
                _ => return,
            }
        }
        if !self.input.is_empty() && self.core.timeouts.borrow().has_timed_out(self.slot) {
            let now = self.core.now();
            Engine::time_out(&mut self.output, &mut self.core.responder.borrow_mut(), now);
            self.write(now.uptime).await;
        }
    }

    /// Appends to the input. False when no more will come.
    async fn read(&mut self) -> bool {
        if self.turns >= TURNS {
            self.turns = 0;
            self.core.take_turns().await;
        }
        let held_bytes = self.input.len();
        let (result, buffer) = {
            let mut read = pin!(self.stream.read(std::mem::take(&mut self.input).slice_mut(held_bytes..)));
            self.turns += 1;
            poll_fn(|context| {
                let poll = read.as_mut().poll(context);
                self.turns = if poll.is_pending() { 0 } else { self.turns };
                poll
            })
            .await
        };
        self.input = buffer.into_inner();
        let capacity = self.input.capacity();
        if self.input.len() == capacity && capacity < INPUT_BYTES {
            self.input.reserve_exact(capacity);
        }
        matches!(result, Ok(1..))
    }

    /// Answers the whole requests in the input, and leaves the rest there. `None` if the client is gone.
    async fn answer(&mut self) -> Option<Next> {
        let arrived = self.core.now();
        let (mut now, mut done_bytes) = (arrived, 0);
        let (mut origin, mut rounds, mut has_replied) = (None, 0, false);
        loop {
            self.engine.draining = self.core.draining.get();
            let learned = match &origin {
                Some(origin) => Origin::learned(origin),
                None if self.core.misses.is_some() => Learned::Nothing,
                None => Learned::Standalone,
            };
            let (input, responder) = (&self.input[done_bytes..], &self.core.responder);
            let progress = self.engine.advance(input, &mut self.output, &mut responder.borrow_mut(), learned, now);
            done_bytes += progress.consumed_bytes;
            has_replied |= progress.replies > 0;

            // The keys are the core's, and another connection may replace them at the first await.
            if progress.next == Next::Wait(Need::Origin) {
                rounds = if progress.replies > 0 { 1 } else { rounds + 1 };
                let misses = self.core.misses.as_ref().filter(|_| rounds <= MISS_ROUNDS);
                origin = Some(
                    misses.map_or(Origin::REFUSED, |misses| misses.join(responder.borrow().decider.missing_keys())),
                );
            } else if progress.replies > 0 {
                rounds = 0;
            }
            if !self.output.is_empty() {
                now = self.write(now.uptime).await?;
                let span_ns = now.uptime.0 - arrived.uptime.0;
                self.core.metrics.record_latency(&mut self.core.latencies.borrow_mut(), span_ns, progress.replies);
            }
            match progress.next {
                Next::Advance => {}
                Next::Wait(_) => {
                    self.enter(Phase::Waiting, now.uptime);
                    while origin.as_ref().is_some_and(Origin::is_pending) {
                        self.core.sleepers.next_ring().await;
                    }
                    now = self.core.now();
                }
                Next::Read => {
                    self.await_more(done_bytes, has_replied, now);
                    return Some(Next::Read);
                }
                close @ Next::Close { .. } => return Some(close),
            }
        }
    }

    /// A request's time runs from its first byte, so more bytes of the same request do not restart it.
    fn await_more(&mut self, done_bytes: usize, has_replied: bool, now: Now) {
        self.input.drain(..done_bytes);
        let mut timeouts = self.core.timeouts.borrow_mut();
        match (self.input.is_empty(), has_replied) {
            (true, true) => timeouts.enter(self.slot, Phase::Idle, now.uptime),
            (false, true) => timeouts.enter(self.slot, Phase::Reading, now.uptime),
            (false, false) => timeouts.begin_request(self.slot, now.uptime),
            // An empty line or a PROXY header, which buys no time.
            (true, false) => {}
        }
    }

    /// Sends all of the output, and gives the time at which that was done.
    async fn write(&mut self, now: Uptime) -> Option<Now> {
        self.enter(Phase::Writing, now);
        let result;
        (result, self.output) = self.stream.write_all(std::mem::take(&mut self.output)).await;
        self.output.clear();
        result.ok().map(|_| self.core.now())
    }

    async fn linger(&mut self) {
        let began = Uptime::read();
        self.enter(Phase::Lingering, began);
        let _ = self.stream.shutdown().await;
        self.input.clear();
        while self.read().await && Uptime::read().since(began) < LINGER {
            self.input.clear();
        }
    }

    #[inline]
    fn enter(&self, phase: Phase, now: Uptime) {
        self.core.timeouts.borrow_mut().enter(self.slot, phase, now);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut timeouts = self.core.timeouts.borrow_mut();
        timeouts.remove(self.slot);
        self.core.metrics.connections_open.set(timeouts.len() as u64);
        if self.core.full.get() || (self.core.draining.get() && timeouts.len() == 0) {
            self.core.doorbell.ring();
        }
    }
}
