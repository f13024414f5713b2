//! The serving threads: one pinned monoio runtime each, with listeners and connections of its own.

mod accept;
mod connection;
mod drive_http1;
mod drive_http2;
#[cfg(feature = "http3")]
mod drive_http3;
mod express;
mod handshakes;
mod listen;
mod ring;
mod runtime;
mod socket;
#[cfg(test)]
mod tests;
mod timeouts;

use std::cell::{Cell, RefCell};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use monoio::io::AsyncReadRent;

#[cfg(feature = "http3")]
pub use self::drive_http3::Quic;
use self::express::Express;
use self::handshakes::HandshakeShare;
pub use self::listen::{Listeners, Mailbox, QuicSockets, bind, bind_quic};
pub use self::runtime::spawn;
use self::timeouts::Timeouts;
use crate::clock::{Clock, Now, Uptime};
use crate::doorbell::{Doorbell, Sleepers};
use crate::http2::Glimpses;
use crate::limits::TICK;
use crate::metrics::{CoreMetrics, Latencies};
use crate::responder::Responder;
use crate::settings::{AdminHost, Drain};
use crate::tls::Configs;

/// What a core is given. It is made before the core's thread, so that others can ring the core.
pub struct Parts {
    pub responder: Responder,
    pub listeners: Vec<Listener>,
    #[cfg(feature = "http3")]
    pub quic: Option<Quic>,
    pub doorbell: Arc<Doorbell>,
    pub chime: UnixStream,
    pub drain: Arc<OnceLock<Drain>>,
    pub max_connections: usize,
    pub idle_timeout: Duration,
    pub request_timeout: Duration,
}

pub struct Listener {
    pub socket: TcpListener,
    pub secure: Option<Secure>,
}

/// What a listener with TLS needs.
#[derive(Clone)]
pub struct Secure {
    pub configs: Arc<Configs>,
    pub admin: Option<Arc<AdminHost>>,
}

/// What the tasks of one core share. No borrow of its cells is held across an `await`.
struct Core {
    responder: RefCell<Responder>,
    glimpses: RefCell<Glimpses>,
    metrics: Arc<CoreMetrics>,
    latencies: RefCell<Latencies>,
    timeouts: RefCell<Timeouts>,
    /// Empty where the kernel is too old for it.
    express: RefCell<Option<Express>>,
    clock: Cell<Clock>,
    sleepers: Sleepers,
    handshakes: HandshakeShare,
    draining: Cell<bool>,
    /// An acceptor waits for a connection to end.
    full: Cell<bool>,
    uses_epoll: bool,
    doorbell: Arc<Doorbell>,
    max_connections: usize,
    idle_timeout: Duration,
    request_timeout: Duration,
}

impl Core {
    #[inline]
    fn now(&self) -> Now {
        self.clock.get().now()
    }

    /// Lets every other task of this core run, and the runtime poll for I/O. A task that woke itself would do neither.
    async fn take_turns(&self) {
        self.doorbell.ring();
        self.sleepers.next_ring().await;
    }

    #[inline]
    fn record_latency(&self, arrived: Uptime, sent: Uptime, replies: u32) {
        if replies > 0 {
            self.metrics.record_latency(&mut self.latencies.borrow_mut(), sent.0 - arrived.0, replies);
        }
    }

    fn tick(&self) {
        self.clock.set(Clock::synchronised());
        self.metrics.hand_in(&mut self.latencies.borrow_mut());
    }
}

/// Serves until a drain has ended. There are no timers: all that is not I/O happens when the doorbell rings.
async fn serve(parts: Parts, uses_epoll: bool) -> std::io::Result<()> {
    let core = Rc::new(Core {
        metrics: parts.responder.metrics.clone(),
        responder: RefCell::new(parts.responder),
        glimpses: RefCell::default(),
        latencies: RefCell::default(),
        timeouts: RefCell::default(),
        express: RefCell::default(),
        clock: Cell::new(Clock::synchronised()),
        sleepers: Sleepers::default(),
        handshakes: HandshakeShare::default(),
        draining: Cell::new(false),
        full: Cell::new(false),
        uses_epoll,
        doorbell: parts.doorbell,
        max_connections: parts.max_connections,
        idle_timeout: parts.idle_timeout,
        request_timeout: parts.request_timeout,
    });
    if !uses_epoll && let Err(error) = express::start(&core) {
        tracing::info!("plain connections cost more, without the multishot receives of Linux 6.0: {error}");
    }
    for Listener { socket, secure } in &parts.listeners {
        socket.set_nonblocking(true)?;
        let watched = monoio::net::TcpListener::from_std(socket.try_clone()?)?;
        monoio::spawn(accept::run(
            core.clone(),
            Listener { socket: socket.try_clone()?, secure: secure.clone() },
            watched,
        ));
    }
    #[cfg(feature = "http3")]
    parts.quic.map(|quic| drive_http3::start(&core, quic, parts.drain.clone())).transpose()?;
    parts.chime.set_nonblocking(uses_epoll)?;
    let mut chime = monoio::net::UnixStream::from_std(parts.chime)?;

    let mut buffer = Vec::with_capacity(16);
    let mut next_tick = Uptime::default();
    let mut drain_began = None;
    loop {
        let result;
        (result, buffer) = chime.read(buffer).await;
        result?;
        core.doorbell.answered();
        core.responder.borrow_mut().refresh();
        core.sleepers.wake_all();

        let now = Uptime::read();
        core.handshakes.begin_round(now);
        let mut idle_limit = None;
        if let Some(drain) = parts.drain.get() {
            let began = *drain_began.get_or_insert_with(|| {
                core.draining.set(true);
                if !drain.listeners_live_on {
                    parts.listeners.iter().for_each(|listener| accept::close(&core, listener));
                }
                now
            });
            if core.timeouts.borrow().len() == 0 && core.metrics.quic_open.get() == 0
                || now.since(began) >= drain.timeout
            {
                return Ok(());
            }
            idle_limit = Some(drain.idle_grace);
        }
        if now >= next_tick {
            next_tick = now.after(TICK / 2);
            core.tick();
            let idle_limit = idle_limit.or(core.full.get().then_some(TICK));
            let mut timeouts = core.timeouts.borrow_mut();
            let mut closed = timeouts.sweep(now, idle_limit, core.idle_timeout, core.request_timeout);
            if core.full.get() && closed < timeouts.len().div_ceil(8) as u64 {
                closed += timeouts.make_way(now);
            }
            core.metrics.connections_timed_out.add(closed);
        }
    }
}

/// The runtime's copy of a descriptor of any kind, only to wait on.
fn watched(descriptor: impl AsFd) -> std::io::Result<monoio::net::udp::UdpSocket> {
    monoio::net::udp::UdpSocket::from_std(descriptor.as_fd().try_clone_to_owned()?.into())
}
