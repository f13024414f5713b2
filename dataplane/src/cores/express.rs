//! The express lane, in which plain HTTP/1.1 connections have no task and no buffers of their own.
//!
//! It answers whole requests straight from the ring's buffers, a batch of connections at a time. A connection that
//! needs anything more (the rest of a request, the control plane, room for its reply) leaves for a task, and comes back
//! when it is idle.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::rc::Rc;

use carom_snapshot::prefetch;

use super::connection::{self, Stage};
use super::ring::{Arrival, Parcel, Ring};
use super::socket::Socket;
use super::timeouts::Phase;
use super::{Core, watched};
use crate::clock::Now;
use crate::http1::{Engine, head};
use crate::limits::{OUTPUT_BYTES, SHARED_BUFFERS};
use crate::request::Peer;
use crate::responder::{Next, Responder, Wait};

/// Arrivals whose look-ups overlap, and whose replies go out in one call.
const BATCH: usize = 64;

pub struct Express {
    ring: Ring,
    /// By their slots in the core's timeouts.
    guests: Vec<Option<Guest>>,
    /// Those whose receive has ended for lack of buffers.
    starved: VecDeque<usize>,
    /// The replies of one connection, and of the batch.
    output: Vec<u8>,
    outputs: Vec<u8>,
    parcels: Vec<Parcel>,
}

struct Guest {
    descriptor: RawFd,
    peer: Peer,
    stage: Stage,
    has_parcel: bool,
    /// Its receive is being stopped. What comes until then is kept in the socket's input.
    is_leaving: bool,
    socket: Box<Socket>,
}

pub fn start(core: &Rc<Core>) -> std::io::Result<()> {
    let ring = Ring::new()?;
    let (watched, core) = (watched(ring.descriptor())?, core.clone());
    core.express.replace(Some(Express {
        ring,
        guests: Vec::new(),
        starved: VecDeque::new(),
        output: Vec::with_capacity(OUTPUT_BYTES),
        outputs: Vec::with_capacity(2 * OUTPUT_BYTES),
        parcels: Vec::with_capacity(BATCH),
    }));
    monoio::spawn(async move {
        let mut arrivals = Vec::with_capacity(2 * SHARED_BUFFERS);
        loop {
            let has_more =
                core.express.borrow_mut().as_mut().is_some_and(|express| express.round(&core, &mut arrivals));
            // Either wait lets the rest of the core run.
            let _ = if has_more { watched.writable(false).await } else { watched.readable(false).await };
        }
    });
    Ok(())
}

impl Express {
    /// Takes a connection that has no input and no output.
    pub fn admit(&mut self, mut socket: Box<Socket>, peer: Peer, stage: Stage) {
        (socket.input, socket.output) = (Vec::new(), Vec::new());
        let (token, descriptor) = (socket.slot, socket.raw_descriptor());
        self.guests.resize_with(self.guests.len().max(token + 1), || None);
        self.guests[token] = Some(Guest { descriptor, peer, stage, has_parcel: false, is_leaving: false, socket });
        self.ring.receive(token, descriptor);
        self.ring.submit();
    }

    /// Deals with all that has arrived. True if there is more to do at once.
    fn round(&mut self, core: &Core, arrivals: &mut Vec<Arrival>) -> bool {
        self.ring.take_arrivals(arrivals);
        let arrived = core.now();
        for batch in arrivals.chunks(BATCH) {
            let (responder, mut replies) = (&mut *core.responder.borrow_mut(), 0);
            batch.iter().for_each(|arrival| prefetch(self.ring.bytes_of(arrival), 0));
            responder.foresee(batch.iter().filter_map(|arrival| head::glimpse_path(self.ring.bytes_of(arrival))));
            for (at, arrival) in batch.iter().enumerate() {
                // The kernel has since filled the cache with other sockets.
                if let Some(next) = batch.get(at + 1) {
                    self.ring.bytes_of(next).chunks(64).take(16).for_each(|line| prefetch(line, 0));
                    prefetch(&self.guests, next.token);
                    core.timeouts.borrow().prefetch(next.token);
                }
                replies += self.answer(core, responder, arrival, arrived);
                if self.outputs.len() >= OUTPUT_BYTES {
                    self.send();
                }
            }
            self.send();
            core.record_latency(arrived.uptime, core.now().uptime, replies);
        }
        for arrival in arrivals.drain(..) {
            if arrival.is_last {
                self.after_last(&arrival);
            }
            self.ring.recycle(arrival);
        }
        // More than there are buffers would only starve again.
        for token in self.starved.drain(..self.starved.len().min(SHARED_BUFFERS)) {
            self.guests[token].iter().for_each(|guest| self.ring.receive(token, guest.descriptor));
        }
        self.ring.submit();
        self.ring.has_arrivals() || !self.starved.is_empty()
    }

    /// Gives the number of replies.
    #[inline]
    fn answer(&mut self, core: &Core, responder: &mut Responder, arrival: &Arrival, now: Now) -> u32 {
        let (input, token) = (self.ring.bytes_of(arrival), arrival.token);
        let Some(guest) = self.guests[token].as_mut().filter(|_| !input.is_empty()) else { return 0 };
        // A second parcel could overtake the rest of the first, and a new connection's P may begin HTTP/2's preface.
        let (mut rest, mut replies) = (input, 0);
        if !(guest.is_leaving || guest.has_parcel || guest.stage == Stage::New && input[0] == b'P') {
            let (mut engine, wait) = (Engine::new(guest.peer), Wait::default());
            engine.draining = core.draining.get();
            self.output.clear();
            let progress = engine.advance(input, &mut self.output, responder, wait.heard(responder), now);
            (rest, replies) = (&input[progress.consumed_bytes..], progress.replies);
            if !self.output.is_empty() {
                let start = self.outputs.len();
                self.outputs.extend_from_slice(&self.output);
                self.parcels.push(Parcel { token, socket: guest.descriptor, unsent: start..self.outputs.len() });
                (guest.has_parcel, guest.stage) = (true, Stage::Open);
                core.timeouts.borrow_mut().enter(token, Phase::Idle, now.uptime);
            }
            match progress.next {
                Next::Close { linger } => guest.stage = Stage::Closing { linger },
                _ if rest.is_empty() => return replies,
                _ => {}
            }
        }
        guest.socket.input.extend_from_slice(rest);
        guest.leave(token, &mut self.ring);
        replies
    }

    #[inline]
    fn send(&mut self) {
        self.ring.send(&self.outputs, &mut self.parcels);
        for Parcel { token, unsent, .. } in self.parcels.drain(..) {
            let Some(guest) = &mut self.guests[token] else { continue };
            guest.has_parcel = false;
            // Its task waits for room, or meets the same error.
            if !unsent.is_empty() {
                guest.socket.output.extend_from_slice(&self.outputs[unsent]);
                guest.leave(token, &mut self.ring);
            }
        }
        self.outputs.clear();
    }

    fn after_last(&mut self, arrival: &Arrival) {
        match self.guests[arrival.token].take_if(|guest| guest.is_leaving || arrival.is_end()) {
            Some(guest) if guest.is_leaving => connection::carry_on(guest.socket, guest.peer, guest.stage),
            Some(ended) => drop(ended),
            None => self.starved.push_back(arrival.token),
        }
    }
}

impl Guest {
    #[cold]
    fn leave(&mut self, token: usize, ring: &mut Ring) {
        if !std::mem::replace(&mut self.is_leaving, true) {
            ring.stop_receiving(token);
        }
    }
}
