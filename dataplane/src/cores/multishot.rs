//! Serves plain HTTP/1.1 connections from one loop, with io_uring's multishot receives. A connection here has no task
//! and no buffers of its own.
//!
//! The loop answers whole requests straight from buffers that all connections share, a batch of connections at a time.
//! A connection that has to wait (for the rest of a request, for the control plane, or for room to send) moves to a
//! task of its own, and comes back when it is idle.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::rc::Rc;

use carom_snapshot::prefetch;

use super::connection::{Stage, resume_as_task};
use super::socket::Socket;
use super::timeouts::Phase;
use super::uring::{MultishotRing, PendingSend, Received};
use super::{Core, pollable};
use crate::clock::Now;
use crate::http1::{Engine, head};
use crate::limits::{OUTPUT_BYTES, SHARED_BUFFERS};
use crate::request::Peer;
use crate::responder::{Next, Responder, Wait};

/// How many receives are handled together. Their look-ups wait for memory at the same time, and their replies are sent
/// in one system call.
const BATCH: usize = 64;

pub struct MultishotLoop {
    ring: MultishotRing,
    /// Indexed by each connection's slot in the core's timeouts.
    connections: Vec<Option<Connection>>,
    /// The connections whose receive has ended because no buffer was free.
    starved: VecDeque<usize>,
    /// `output` holds the replies of the connection that is being answered, and `outputs` those of the whole batch.
    output: Vec<u8>,
    outputs: Vec<u8>,
    sends: Vec<PendingSend>,
}

struct Connection {
    descriptor: RawFd,
    peer: Peer,
    stage: Stage,
    has_pending_send: bool,
    /// The connection's receive is being cancelled. What arrives until then is kept in the socket's input, for the
    /// task.
    is_moving_to_task: bool,
    socket: Box<Socket>,
}

pub fn start(core: &Rc<Core>) -> std::io::Result<()> {
    let ring = MultishotRing::new()?;
    let (readiness, core) = (pollable(ring.descriptor())?, core.clone());
    core.multishot.replace(Some(MultishotLoop {
        ring,
        connections: Vec::new(),
        starved: VecDeque::new(),
        output: Vec::with_capacity(OUTPUT_BYTES),
        outputs: Vec::with_capacity(2 * OUTPUT_BYTES),
        sends: Vec::with_capacity(BATCH),
    }));
    monoio::spawn(async move {
        let mut completions = Vec::with_capacity(2 * SHARED_BUFFERS);
        loop {
            let has_more = core
                .multishot
                .borrow_mut()
                .as_mut()
                .is_some_and(|multishot| multishot.run_round(&core, &mut completions));
            // Either wait lets the rest of the core run.
            let _ = if has_more { readiness.writable(false).await } else { readiness.readable(false).await };
        }
    });
    Ok(())
}

impl MultishotLoop {
    /// Adds a connection to the loop. It must have no unanswered input and no unsent output.
    pub fn admit(&mut self, mut socket: Box<Socket>, peer: Peer, stage: Stage) {
        (socket.input, socket.output) = (Vec::new(), Vec::new());
        let (token, descriptor) = (socket.slot, socket.raw_descriptor());
        self.connections.resize_with(self.connections.len().max(token + 1), || None);
        self.connections[token] =
            Some(Connection { descriptor, peer, stage, has_pending_send: false, is_moving_to_task: false, socket });
        self.ring.receive(token, descriptor);
        self.ring.submit();
    }

    /// Handles everything that has been received. Returns true if there is more to do at once.
    fn run_round(&mut self, core: &Core, completions: &mut Vec<Received>) -> bool {
        self.ring.take_completions(completions);
        let arrived = core.now();
        for batch in completions.chunks(BATCH) {
            let (responder, mut replies) = (&mut *core.responder.borrow_mut(), 0);
            batch.iter().for_each(|received| prefetch(self.ring.bytes_of(received), 0));
            responder.prefetch_links(batch.iter().filter_map(|received| head::peek_path(self.ring.bytes_of(received))));
            for (at, received) in batch.iter().enumerate() {
                // The kernel's work on other sockets has evicted the next connection's data from the processor's cache.
                if let Some(next) = batch.get(at + 1) {
                    self.ring.bytes_of(next).chunks(64).take(16).for_each(|line| prefetch(line, 0));
                    prefetch(&self.connections, next.token);
                    core.timeouts.borrow().prefetch(next.token);
                }
                replies += self.answer(core, responder, received, arrived);
                if self.outputs.len() >= OUTPUT_BYTES {
                    self.send();
                }
            }
            self.send();
            core.record_latency(arrived.uptime, core.now().uptime, replies);
        }
        for received in completions.drain(..) {
            if received.is_last {
                self.after_last_receive(&received);
            }
            self.ring.recycle(received);
        }
        // Restart no more receives than there are buffers, or the rest would only fail again.
        for token in self.starved.drain(..self.starved.len().min(SHARED_BUFFERS)) {
            self.connections[token].iter().for_each(|connection| self.ring.receive(token, connection.descriptor));
        }
        self.ring.submit();
        self.ring.has_completions() || !self.starved.is_empty()
    }

    /// Answers the requests of one receive, and returns the number of replies.
    #[inline]
    fn answer(&mut self, core: &Core, responder: &mut Responder, received: &Received, now: Now) -> u32 {
        let (input, token) = (self.ring.bytes_of(received), received.token);
        let Some(connection) = self.connections[token].as_mut().filter(|_| !input.is_empty()) else { return 0 };
        // Two cases go to a task. A second send could overtake the unsent rest of the first. And if a new connection
        // begins with `P`, that may be HTTP/2's preface.
        let (mut rest, mut replies) = (input, 0);
        if !(connection.is_moving_to_task
            || connection.has_pending_send
            || connection.stage == Stage::New && input[0] == b'P')
        {
            let (mut engine, wait) = (Engine::new(connection.peer), Wait::default());
            engine.draining = core.draining.get();
            self.output.clear();
            let progress = engine.advance(input, &mut self.output, responder, wait.fetched(responder), now);
            (rest, replies) = (&input[progress.consumed_bytes..], progress.replies);
            if !self.output.is_empty() {
                let start = self.outputs.len();
                self.outputs.extend_from_slice(&self.output);
                self.sends.push(PendingSend {
                    token,
                    socket: connection.descriptor,
                    unsent: start..self.outputs.len(),
                });
                (connection.has_pending_send, connection.stage) = (true, Stage::Open);
                core.timeouts.borrow_mut().enter(token, Phase::Idle, now.uptime);
            }
            match progress.next {
                Next::Close { linger } => connection.stage = Stage::Closing { linger },
                _ if rest.is_empty() => return replies,
                _ => {}
            }
        }
        connection.socket.input.extend_from_slice(rest);
        connection.begin_move_to_task(token, &mut self.ring);
        replies
    }

    #[inline]
    fn send(&mut self) {
        self.ring.send(&self.outputs, &mut self.sends);
        for PendingSend { token, unsent, .. } in self.sends.drain(..) {
            let Some(connection) = &mut self.connections[token] else { continue };
            connection.has_pending_send = false;
            // A task sends the rest once there is room, or finds that the connection has failed.
            if !unsent.is_empty() {
                connection.socket.output.extend_from_slice(&self.outputs[unsent]);
                connection.begin_move_to_task(token, &mut self.ring);
            }
        }
        self.outputs.clear();
    }

    fn after_last_receive(&mut self, received: &Received) {
        match self.connections[received.token].take_if(|connection| connection.is_moving_to_task || received.is_end()) {
            Some(connection) if connection.is_moving_to_task => {
                resume_as_task(connection.socket, connection.peer, connection.stage)
            }
            Some(ended) => drop(ended),
            None => self.starved.push_back(received.token),
        }
    }
}

impl Connection {
    #[cold]
    fn begin_move_to_task(&mut self, token: usize, ring: &mut MultishotRing) {
        if !std::mem::replace(&mut self.is_moving_to_task, true) {
            ring.stop_receiving(token);
        }
    }
}
