//! The serving threads: one pinned monoio runtime each, with listeners and connections of its own.

mod accept;
mod connection;
mod drive_http1;
mod drive_http2;
#[cfg(feature = "http3")]
mod drive_http3;
mod handshakes;
mod listen;
mod multishot;
mod runtime;
mod socket;
#[cfg(test)]
mod tests;
mod timeouts;
mod uring;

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
use self::handshakes::HandshakeShare;
pub use self::listen::{Listeners, Mailbox, QuicSockets, bind, bind_quic};
use self::multishot::MultishotLoop;
pub use self::runtime::spawn;
use self::timeouts::Timeouts;
use crate::clock::{Clock, Now, Uptime};
use crate::http2::PathPeeker;
use crate::limits::TICK;
use crate::metrics::{CoreMetrics, Latencies};
use crate::notifier::{Notifier, Waiters};
use crate::responder::Responder;
use crate::settings::{AdminHost, Drain};
use crate::tls::Configs;

/// What a core starts with. It is made before the core's thread, so that other threads can notify the core.
pub struct CoreSetup {
    pub responder: Responder,
    pub listeners: Vec<Listener>,
    #[cfg(feature = "http3")]
    pub quic: Option<Quic>,
    pub notifier: Arc<Notifier>,
    pub notifications: UnixStream,
    pub drain: Arc<OnceLock<Drain>>,
    pub max_connections: usize,
    pub idle_timeout: Duration,
    pub request_timeout: Duration,
}

pub struct Listener {
    pub socket: TcpListener,
    pub secure: Option<TlsSetup>,
}

/// What a listener with TLS needs.
#[derive(Clone)]
pub struct TlsSetup {
    pub configs: Arc<Configs>,
    pub admin: Option<Arc<AdminHost>>,
}

/// What the tasks of one core share. No borrow of its cells is held across an `await`.
struct Core {
    responder: RefCell<Responder>,
    peeker: RefCell<PathPeeker>,
    metrics: Arc<CoreMetrics>,
    latencies: RefCell<Latencies>,
    timeouts: RefCell<Timeouts>,
    /// `None` under epoll, and before Linux 6.0.
    multishot: RefCell<Option<MultishotLoop>>,
    clock: Cell<Clock>,
    waiters: Waiters,
    handshakes: HandshakeShare,
    draining: Cell<bool>,
    /// The core can take no more connections, and an accepting task waits for one to end.
    full: Cell<bool>,
    uses_epoll: bool,
    notifier: Arc<Notifier>,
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
    async fn yield_now(&self) {
        self.notifier.notify();
        self.waiters.next_wakeup().await;
    }

    #[inline]
    fn record_latency(&self, arrived: Uptime, sent: Uptime, replies: u32) {
        if replies > 0 {
            self.metrics.record_latency(&mut self.latencies.borrow_mut(), sent.0 - arrived.0, replies);
        }
    }

    fn tick(&self) {
        self.clock.set(Clock::synchronised());
        self.metrics.submit_latencies(&mut self.latencies.borrow_mut());
    }
}

/// Serves until a drain has ended. The core uses no runtime timers: whatever is not I/O is done when another thread
/// notifies it.
async fn serve(setup: CoreSetup, uses_epoll: bool) -> std::io::Result<()> {
    let core = Rc::new(Core {
        metrics: setup.responder.metrics.clone(),
        responder: RefCell::new(setup.responder),
        peeker: RefCell::default(),
        latencies: RefCell::default(),
        timeouts: RefCell::default(),
        multishot: RefCell::default(),
        clock: Cell::new(Clock::synchronised()),
        waiters: Waiters::default(),
        handshakes: HandshakeShare::default(),
        draining: Cell::new(false),
        full: Cell::new(false),
        uses_epoll,
        notifier: setup.notifier,
        max_connections: setup.max_connections,
        idle_timeout: setup.idle_timeout,
        request_timeout: setup.request_timeout,
    });
    if !uses_epoll && let Err(error) = multishot::start(&core) {
        tracing::info!("plain connections cost more, without the multishot receives of Linux 6.0: {error}");
    }
    for Listener { socket, secure } in &setup.listeners {
        socket.set_nonblocking(true)?;
        let readiness = monoio::net::TcpListener::from_std(socket.try_clone()?)?;
        monoio::spawn(accept::run(
            core.clone(),
            Listener { socket: socket.try_clone()?, secure: secure.clone() },
            readiness,
        ));
    }
    #[cfg(feature = "http3")]
    setup.quic.map(|quic| drive_http3::start(&core, quic, setup.drain.clone())).transpose()?;
    setup.notifications.set_nonblocking(uses_epoll)?;
    let mut notifications = monoio::net::UnixStream::from_std(setup.notifications)?;

    let mut buffer = Vec::with_capacity(16);
    let mut next_tick = Uptime::default();
    let mut drain_began = None;
    loop {
        let result;
        (result, buffer) = notifications.read(buffer).await;
        result?;
        core.notifier.acknowledge();
        core.responder.borrow_mut().refresh();
        core.waiters.wake_all();

        let now = Uptime::read();
        core.handshakes.begin_round(now);
        let mut idle_limit = None;
        if let Some(drain) = setup.drain.get() {
            let began = *drain_began.get_or_insert_with(|| {
                core.draining.set(true);
                if !drain.listeners_live_on {
                    setup.listeners.iter().for_each(|listener| accept::close(&core, listener));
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
                closed += timeouts.evict_stalled(now);
            }
            core.metrics.connections_timed_out.add(closed);
        }
    }
}

/// Duplicates a descriptor of any kind into the runtime, only so that a task can wait for its readiness.
fn pollable(descriptor: impl AsFd) -> std::io::Result<monoio::net::udp::UdpSocket> {
    monoio::net::udp::UdpSocket::from_std(descriptor.as_fd().try_clone_to_owned()?.into())
}
