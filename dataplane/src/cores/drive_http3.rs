//! Drives a core's HTTP/3 endpoint: its UDP sockets, its timer, and the mailbox through which other cores forward
//! packets to it.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use super::{Core, QuicSockets, pollable};
use crate::http3::{Endpoint, Limits, Path, Route, Shared};
use crate::limits::OPERATIONS_BEFORE_YIELD;
use crate::settings::Drain;

/// How many datagrams one system call receives. The kernel may join a client's packets into one datagram of up to 64
/// KiB.
const BATCH: usize = 32;
const DATAGRAM_BYTES: usize = 64 << 10;

/// After this many full batches in a row, new clients are admitted although the socket is not empty.
const FULL_BATCHES: usize = 32;

/// What one core needs to serve HTTP/3.
pub struct Quic {
    pub index: usize,
    pub cores: usize,
    pub shared: Arc<Shared>,
    pub sockets: Arc<QuicSockets>,
}

struct Driver {
    core: Rc<Core>,
    quic: Quic,
    endpoint: RefCell<Endpoint>,
    /// The state of the core's first socket. All of the core's packets are sent from that socket.
    state: UdpSocketState,
    address: SocketAddr,
    timer: OwnedFd,
    timer_set_for: Cell<Option<Instant>>,
    is_behind: Cell<bool>,
    drain: Arc<OnceLock<Drain>>,
}

pub fn start(core: &Rc<Core>, quic: Quic, drain: Arc<OnceLock<Drain>>) -> io::Result<()> {
    let limits = Limits { connections: core.max_connections, idle: core.idle_timeout, request: core.request_timeout };
    let endpoint = Endpoint::new(quic.shared.clone(), quic.index as u16, limits)?;
    let (first, sockets) = (&quic.sockets.sockets[quic.index], quic.sockets.clone());
    let driver = Rc::new(Driver {
        core: core.clone(),
        endpoint: RefCell::new(endpoint),
        state: UdpSocketState::new(first.into())?,
        address: first.local_addr()?,
        timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?,
        timer_set_for: Cell::new(None),
        is_behind: Cell::new(false),
        drain,
        quic,
    });
    for socket in sockets.sockets.iter().skip(driver.quic.index).step_by(driver.quic.cores) {
        let state = UdpSocketState::new(socket.into())?;
        monoio::spawn(driver.clone().read_socket(socket.try_clone()?, state, pollable(socket)?));
    }
    let mailbox = &sockets.mailboxes[driver.quic.index].1;
    monoio::spawn(driver.clone().read_mailbox(mailbox.try_clone()?, pollable(mailbox)?));
    monoio::spawn(driver.clone().run_timer(pollable(&driver.timer)?));
    monoio::spawn(driver.on_notifications());
    Ok(())
}

impl Driver {
    async fn read_socket(
        self: Rc<Self>,
        socket: UdpSocket,
        state: UdpSocketState,
        readiness: monoio::net::udp::UdpSocket,
    ) {
        let (mut memory, mut metas, mut in_a_row) = (vec![0; BATCH * DATAGRAM_BYTES], [RecvMeta::default(); BATCH], 0);
        let mut full_batches = 0;
        // In an upgrade, the new process takes over reading the sockets, and forwards the packets of our connections.
        while !self.drain.get().is_some_and(|drain| drain.listeners_live_on) {
            let mut parts = memory.chunks_mut(DATAGRAM_BYTES);
            let mut buffers: [_; BATCH] = std::array::from_fn(|_| IoSliceMut::new(parts.next().unwrap_or_default()));
            let count = state.recv((&socket).into(), &mut buffers, &mut metas).unwrap_or(0);
            for (buffer, meta) in buffers.iter_mut().zip(&metas[..count]) {
                let local = SocketAddr::new(meta.dst_ip.unwrap_or(self.address.ip()), self.address.port());
                for packet in buffer[..meta.len].chunks_mut(meta.stride.max(1)) {
                    self.receive(packet, Path { peer: meta.addr, local });
                }
            }
            // What is still in the socket may be for an open connection, so new clients wait until it is empty.
            full_batches = if count == BATCH { (full_batches + 1) % FULL_BATCHES } else { 0 };
            self.is_behind.set(full_batches > 0);
            self.proceed();
            // On io_uring this wait lets the rest of the core run. On epoll, with a socket that is readable, it does not.
            let _ = if count == BATCH { readiness.writable(false).await } else { readiness.readable(false).await };
            in_a_row = (in_a_row + 1) % OPERATIONS_BEFORE_YIELD;
            if self.core.uses_epoll && (in_a_row == 0 || count == BATCH) {
                self.core.yield_now().await;
            }
        }
        self.is_behind.set(false);
    }

    async fn read_mailbox(self: Rc<Self>, mailbox: UnixDatagram, readiness: monoio::net::udp::UdpSocket) {
        let mut message = vec![0; DATAGRAM_BYTES];
        while readiness.readable(false).await.is_ok() {
            for _ in 0..BATCH {
                let Ok((size_bytes, _)) =
                    rustix::net::recv(&mailbox, &mut message[..], rustix::net::RecvFlags::DONTWAIT)
                else {
                    break;
                };
                let Some((encoded, packet)) = message[..size_bytes].split_first_chunk_mut() else { continue };
                self.endpoint
                    .borrow_mut()
                    .receive(packet, decode_path(encoded), &self.core.metrics, &mut |transmit| self.send(transmit));
            }
            self.proceed();
            self.core.yield_now().await;
        }
    }

    async fn run_timer(self: Rc<Self>, readiness: monoio::net::udp::UdpSocket) {
        while readiness.readable(false).await.is_ok() {
            let _ = rustix::io::read(&self.timer, &mut [0; 8]);
            self.timer_set_for.set(None);
            self.endpoint.borrow_mut().on_timer(Instant::now());
            self.proceed();
        }
    }

    async fn on_notifications(self: Rc<Self>) {
        loop {
            self.core.waiters.next_wakeup().await;
            self.endpoint.borrow_mut().on_wakeup(self.core.now().uptime, self.drain.get().is_some());
            self.proceed();
        }
    }

    fn receive(&self, packet: &mut [u8], path: Path) {
        let route = self.endpoint.borrow().route(packet);
        let mailbox = match route {
            Route::Here => {
                return self
                    .endpoint
                    .borrow_mut()
                    .receive(packet, path, &self.core.metrics, &mut |transmit| self.send(transmit));
            }
            Route::Core(core) => self.quic.sockets.mailboxes.get(usize::from(core)),
            Route::Sibling { process, core } => {
                // If that process has exited, reset the connection. A process of version 0.1 puts a random number in
                // its ids, and so may wrongly seem to have exited, but its clients ignore our reset.
                if !is_running(process) {
                    self.endpoint
                        .borrow_mut()
                        .reset(packet, path, &self.core.metrics, &mut |transmit| self.send(transmit));
                }
                self.quic.sockets.sibling_mailboxes.get(usize::from(core))
            }
        };
        // A packet that finds the mailbox full is lost, and sent again like any other.
        if let Some((mailbox, _)) = mailbox {
            let message = [&encode_path(path)[..], packet].concat();
            let sent = rustix::net::send(mailbox, &message, rustix::net::SendFlags::DONTWAIT);
            self.core.metrics.quic_forwarded.add(sent.is_ok().into());
        }
    }

    /// Answers and sends for every connection that has had an event, and sets the timer.
    fn proceed(&self) {
        let (mut endpoint, arrived) = (self.endpoint.borrow_mut(), self.core.now());
        let send = &mut |transmit: &Transmit<'_>| self.send(transmit);
        let (responder, segments) = (&mut *self.core.responder.borrow_mut(), self.state.max_gso_segments());
        let replies = endpoint.proceed(responder, arrived, segments, send);
        self.core.record_latency(arrived.uptime, self.core.now().uptime, replies);
        while endpoint.can_admit() {
            if self.is_behind.get() || !self.core.handshakes.has_room() {
                self.core.notifier.notify();
                break;
            }
            self.core.handshakes.charge(|| {
                let began = self.core.now();
                endpoint.admit_next(&self.core.metrics, send);
                let replies = endpoint.proceed(responder, began, segments, send);
                self.core.record_latency(began.uptime, self.core.now().uptime, replies);
            });
        }
        if let Some(due) = endpoint.next_timer().filter(|&due| self.timer_set_for.get().is_none_or(|set| due < set)) {
            // Zero would turn the timer off.
            let wait = due.saturating_duration_since(Instant::now()) + std::time::Duration::from_micros(200);
            let setting =
                Itimerspec { it_interval: Timespec::default(), it_value: wait.try_into().unwrap_or_default() };
            let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
            self.timer_set_for.set(Some(due));
        }
    }

    /// A packet that the kernel has no room for is lost.
    fn send(&self, transmit: &Transmit<'_>) {
        let _ = self.state.try_send((&self.quic.sockets.sockets[self.quic.index]).into(), transmit);
    }
}

fn is_running(process: u32) -> bool {
    let pid = rustix::process::Pid::from_raw(process.cast_signed());
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
}

/// Encodes the client's address and ours for a forwarded packet: for each, its family, 16 bytes and a port. Different
/// releases exchange this during an upgrade, so the layout must not change.
fn encode_path(path: Path) -> [u8; 38] {
    let mut encoded = [0; 38];
    for (address, bytes) in [path.peer, path.local].into_iter().zip(encoded.as_chunks_mut::<19>().0) {
        let (family, ip) = match address.ip() {
            IpAddr::V4(ip) => (4, ip.to_ipv6_mapped()),
            IpAddr::V6(ip) => (6, ip),
        };
        bytes.copy_from_slice(&[&[family][..], &ip.octets(), &address.port().to_be_bytes()].concat());
    }
    encoded
}

fn decode_path(encoded: &[u8; 38]) -> Path {
    let address = |&[family, octets @ .., high, low]: &[u8; 19]| {
        let ip = IpAddr::from(octets);
        SocketAddr::new(if family == 4 { ip.to_canonical() } else { ip }, u16::from_be_bytes([high, low]))
    };
    let addresses = encoded.as_chunks().0;
    Path { peer: address(&addresses[0]), local: address(&addresses[1]) }
}
