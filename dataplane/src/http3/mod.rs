//! HTTP/3, on quiche's QUIC. An endpoint takes packets and produces packets, and owns no socket.

mod accept_queue;
mod admission;
mod config;
mod connection;
mod control;
mod frames;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod huffman;
mod ids;
mod qpack;
mod requests;
mod stream;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn_udp::Transmit;
use slab::Slab;

use self::accept_queue::QueuedPacket;
use self::admission::Admission;
pub use self::config::{Shared, lasting_secret};
use self::connection::Connection;
use self::ids::Ids;
pub use self::ids::Route;
use self::requests::Scratch;
use crate::clock::{Now, Uptime};
use crate::limits::{QUIC_RESETS, STALLED_AFTER, TICK};
use crate::metrics::CoreMetrics;
use crate::responder::Responder;

/// The largest packet that is sent. It fits all common paths, including tunnels.
const PACKET_BYTES: usize = 1350;

/// The bit of a packet's first byte that is set until the handshake is complete.
const LONG_HEADER: u8 = 0x80;

/// Packets in one call to the kernel, which takes at most 64 KiB.
const SEGMENTS: usize = 44;

pub type Send<'a> = &'a mut dyn FnMut(&Transmit<'_>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Path {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub idle: Duration,
    pub request: Duration,
}

/// One core's connections.
pub struct Endpoint {
    ids: Ids,
    config: quiche::Config,
    scratch: Scratch,
    limits: Limits,
    connections: Slab<Box<Connection>>,
    /// Clients choose their first ids, so this map needs the standard library's keyed hash.
    by_id: HashMap<Vec<u8>, usize>,
    /// The connections that have had an event since they last sent.
    dirty: Vec<usize>,
    /// The connections with a request that waits for the control plane.
    waiting: HashSet<usize>,
    /// An entry is out of date if its connection's `timer` says otherwise.
    timers: BinaryHeap<Reverse<(Instant, usize)>>,
    admission: Admission,
    /// Packets that may begin a connection, in the order in which they came.
    accept_queue: VecDeque<QueuedPacket>,
    /// A new client has been refused for lack of room since the last sweep.
    has_refused: bool,
    /// How many more stateless resets may be sent before the next sweep.
    resets_left: u32,
    next_sweep: Uptime,
    draining: bool,
    packets: Vec<u8>,
}

impl Endpoint {
    pub fn new(shared: Arc<Shared>, core: u16, limits: Limits) -> std::io::Result<Self> {
        let config = shared.config(limits).map_err(std::io::Error::other)?;
        Ok(Self {
            ids: Ids::new(shared, core),
            config,
            scratch: Scratch::default(),
            limits,
            connections: Slab::new(),
            by_id: HashMap::new(),
            dirty: Vec::new(),
            waiting: HashSet::new(),
            timers: BinaryHeap::new(),
            admission: Admission::new(limits.connections),
            accept_queue: VecDeque::new(),
            has_refused: false,
            resets_left: QUIC_RESETS,
            next_sweep: Uptime::default(),
            draining: false,
            packets: vec![0; SEGMENTS * PACKET_BYTES],
        })
    }

    pub fn route(&self, packet: &[u8]) -> Route {
        self.ids.route(packet)
    }

    /// Handles a packet. One that may begin a connection is only queued, and [`admit_next`](Self::admit_next) does the
    /// costly part later.
    pub fn receive(&mut self, packet: &mut [u8], path: Path, metrics: &CoreMetrics, send: Send<'_>) {
        if let Some(slot) = self.slot_for(packet) {
            if !(self.connections[slot].awaits_hello() && self.enqueue_at_front(packet, path, None)) {
                self.deliver(slot, packet, path);
            }
        } else if packet.first().is_some_and(|first| first & LONG_HEADER != 0) {
            self.enqueue(packet, path, metrics, send);
        } else {
            self.reset(packet, path, metrics, send);
        }
    }

    /// Tells the sender of `packet` that its connection is gone, so that it makes a new one without waiting for a timeout.
    pub fn reset(&mut self, packet: &[u8], path: Path, metrics: &CoreMetrics, send: Send<'_>) {
        if self.resets_left > 0
            && let Some(reset) = self.ids.reset_for(packet)
        {
            self.resets_left -= 1;
            metrics.quic_resets.increment();
            send(&transmit(&reset, path, None));
        }
    }

    #[inline]
    fn slot_for(&self, packet: &[u8]) -> Option<usize> {
        self.by_id.get(ids::destination(packet)?).copied()
    }

    #[inline]
    fn deliver(&mut self, slot: usize, packet: &mut [u8], path: Path) {
        self.connections[slot].receive(packet, path);
        self.mark_dirty(slot);
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.peek().map(|Reverse((due, _))| *due)
    }

    pub fn on_timer(&mut self, now: Instant) {
        while let Some(&Reverse((due, slot))) = self.timers.peek().filter(|Reverse((due, _))| *due <= now) {
            self.timers.pop();
            if let Some(connection) = self.connections.get_mut(slot).filter(|connection| connection.timer == Some(due))
            {
                connection.timer = None;
                connection.quic.on_timeout();
                self.mark_dirty(slot);
            }
        }
    }

    /// Called when the core is woken. Resumes the requests that wait for the control plane, and applies the timeouts if
    /// a sweep is due.
    pub fn on_wakeup(&mut self, now: Uptime, draining: bool) {
        std::mem::take(&mut self.waiting).into_iter().for_each(|slot| self.mark_dirty(slot));
        if now >= self.next_sweep || draining != self.draining {
            (self.next_sweep, self.draining) = (now.after(TICK / 2), draining);
            // As on TCP, idle and stalled connections are closed early when the core is full.
            let is_full = self.connections.len() >= self.limits.connections;
            let needs_more = std::mem::take(&mut self.has_refused)
                && is_full
                && self.connections.iter().all(|(_, connection)| connection.idle_for(now) < Some(STALLED_AFTER));
            let cut = |limit: Duration, is_cut: bool| if is_cut { limit.min(STALLED_AFTER) } else { limit };
            let limits = Limits { idle: cut(self.limits.idle, is_full), ..self.limits };
            let client_timeout = cut(limits.request, needs_more);
            let ages = self.connections.iter().filter_map(|(_, connection)| connection.unvalidated_for(now));
            self.admission.review(ages.filter(|&age| age >= STALLED_AFTER).count(), now);
            self.resets_left = QUIC_RESETS;
            let due = self.connections.iter_mut().filter_map(|(slot, connection)| {
                connection.sweep(now, limits, client_timeout, draining).then_some(slot)
            });
            due.collect::<Vec<_>>().into_iter().for_each(|slot| self.mark_dirty(slot));
        }
    }

    /// Answers what can be answered, and sends. Returns the number of replies.
    pub fn proceed(&mut self, responder: &mut Responder, now: Now, segments: usize, send: Send<'_>) -> u32 {
        let mut replies = 0;
        while let Some(slot) = self.dirty.pop() {
            let connection = &mut self.connections[slot];
            connection.is_dirty = false;
            if connection.finish_handshake(responder) {
                responder.metrics.handshakes_resumed.add(connection.quic.is_resumed().into());
                if !connection.is_validated {
                    self.admission.note_finished();
                }
            }
            connection.renew_ids(&self.ids, slot, &mut self.by_id);
            replies += connection.serve(responder, &mut self.scratch, now);
            connection.flush(&mut self.packets[..segments.clamp(1, SEGMENTS) * PACKET_BYTES], send);
            if connection.is_over() {
                self.remove(slot, &responder.metrics);
                continue;
            } else if connection.waits_for_control_plane() {
                self.waiting.insert(slot);
            }
            if let Some(due) =
                connection.quic.timeout_instant().filter(|&due| connection.timer.is_none_or(|set| due < set))
            {
                connection.timer = Some(due);
                self.timers.push(Reverse((due, slot)));
            }
        }
        if self.timers.len() > 4 * self.connections.len() + 1024 {
            self.timers = self
                .connections
                .iter()
                .filter_map(|(slot, connection)| Some(Reverse((connection.timer?, slot))))
                .collect();
        }
        replies
    }

    fn mark_dirty(&mut self, slot: usize) {
        if self.connections.get_mut(slot).is_some_and(|connection| !std::mem::replace(&mut connection.is_dirty, true)) {
            self.dirty.push(slot);
        }
    }

    fn remove(&mut self, slot: usize, metrics: &CoreMetrics) {
        let connection = self.connections.remove(slot);
        connection.ids.iter().for_each(|id| _ = self.by_id.remove(id));
        if connection.is_handshaking() {
            metrics.handshakes_failed.increment();
            if !connection.is_validated {
                self.admission.note_failed();
            }
        }
        metrics.quic_open.set(self.connections.len() as u64);
    }
}

fn transmit(contents: &[u8], path: Path, segment_size: Option<usize>) -> Transmit<'_> {
    let src_ip = Some(path.local.ip()).filter(|ip| !ip.is_unspecified());
    Transmit { destination: path.peer, ecn: None, contents, segment_size, src_ip }
}
