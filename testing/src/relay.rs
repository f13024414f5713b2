//! A bad network on loopback: a TCP relay that delays, has a bandwidth which all its connections share, cuts
//! connections, loses replies and delivers requests late.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a connection stays open after a late request, since a server may abandon the work of a client that has gone.
const LINGER: Duration = Duration::from_millis(250);

/// When this is dropped, it stops listening and cuts its connections.
pub struct Relay {
    pub url: String,
    address: SocketAddr,
    conditions: Arc<Conditions>,
}

/// What can go wrong with one request. Either way, the client sees its connection break.
#[derive(Clone, Copy)]
pub enum RequestFault {
    /// The server gets the request, and the connection breaks in place of the reply.
    LoseReply,
    /// The client is cut off at once, and the server gets the request this much later.
    DeliverLate(Duration),
}

/// Sees the bytes of each read from a client.
type ChooseFault = Box<dyn FnMut(&[u8]) -> Option<RequestFault> + Send>;

#[derive(Default)]
struct Conditions {
    /// In each direction. Zero is no limit.
    bytes_per_second: AtomicUsize,
    round_trip_ms: AtomicUsize,
    /// For each direction, when all that has been queued will have been sent.
    busy_until: [Mutex<Option<Instant>>; 2],
    choose_fault: Mutex<Option<ChooseFault>>,
    replies_left_to_lose: Arc<AtomicUsize>,
    /// From the clients, and from the server.
    carried_bytes: [AtomicUsize; 2],
    connections: Mutex<Vec<Weak<Connection>>>,
    is_closed: AtomicBool,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    loses_reply: AtomicBool,
}

impl Relay {
    /// Connecting is never delayed, so TCP's own round trip does not show.
    pub fn to(upstream: SocketAddr) -> Self {
        let (listener, conditions) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Conditions>::default());
        let address = listener.local_addr().unwrap();
        let relay = Self { url: format!("http://{address}"), address, conditions: conditions.clone() };
        spawn(move || {
            for client in listener.incoming().flatten() {
                if conditions.is_closed.load(SeqCst) {
                    return;
                }
                let Ok(server) = TcpStream::connect_timeout(&upstream, CONNECT_TIMEOUT) else { continue };
                let _ = (client.set_nodelay(true), server.set_nodelay(true));
                let connection = Arc::new(Connection { client, server, loses_reply: AtomicBool::new(false) });
                let mut connections = conditions.connections.lock().unwrap();
                connections.retain(|other| other.strong_count() > 0);
                connections.push(Arc::downgrade(&connection));
                for is_reply in [false, true] {
                    let (conditions, connection) = (conditions.clone(), connection.clone());
                    spawn(move || conditions.carry(is_reply, &connection));
                }
            }
        });
        relay
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn slow_down(&self, bits_per_second: usize, round_trip_ms: usize) {
        self.conditions.bytes_per_second.store(bits_per_second / 8, SeqCst);
        self.conditions.round_trip_ms.store(round_trip_ms, SeqCst);
    }

    /// Adds `round_trip`, with no limit on the bandwidth.
    pub fn delay(&self, round_trip: Duration) {
        self.slow_down(0, round_trip.as_millis() as usize);
    }

    /// Breaks every open connection at both ends, and returns how many there were.
    pub fn cut(&self) -> usize {
        let connections = std::mem::take(&mut *self.conditions.connections.lock().unwrap());
        let open: Vec<_> = connections.iter().filter_map(Weak::upgrade).collect();
        for connection in &open {
            let _ = (connection.client.shutdown(Shutdown::Both), connection.server.shutdown(Shutdown::Both));
        }
        open.len()
    }

    /// From now on, `choose` sees each read from a client, and says what goes wrong with it.
    pub fn fail_requests(&self, choose: impl FnMut(&[u8]) -> Option<RequestFault> + Send + 'static) {
        *self.conditions.choose_fault.lock().unwrap() = Some(Box::new(choose));
    }

    /// Passes on the next `count` requests that begin with `start`, and breaks each connection in place of its reply.
    pub fn lose_replies(&self, start: &'static str, count: usize) {
        let left = self.conditions.replies_left_to_lose.clone();
        left.store(count, SeqCst);
        self.fail_requests(move |request| {
            (request.starts_with(start.as_bytes()) && left.load(SeqCst) > 0).then(|| {
                left.fetch_sub(1, SeqCst);
                RequestFault::LoseReply
            })
        });
    }

    pub fn replies_left_to_lose(&self) -> usize {
        self.conditions.replies_left_to_lose.load(SeqCst)
    }

    pub fn downloaded_bytes(&self) -> usize {
        self.conditions.carried_bytes[1].load(SeqCst)
    }

    /// Returns the bytes to the server and those from it, and starts both counts again.
    pub fn take_bytes(&self) -> [usize; 2] {
        self.conditions.carried_bytes.each_ref().map(|bytes| bytes.swap(0, SeqCst))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.conditions.is_closed.store(true, SeqCst);
        // This wakes the thread that accepts.
        let _ = TcpStream::connect_timeout(&self.address, CONNECT_TIMEOUT);
        self.cut();
    }
}

impl Conditions {
    /// Carries one direction of a connection until it ends.
    fn carry(&self, is_reply: bool, connection: &Connection) {
        let (client, server) = (&connection.client, &connection.server);
        let (mut from, mut to) = if is_reply { (server, client) } else { (client, server) };
        std::thread::scope(|scope| {
            let (queue, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
            scope.spawn(move || {
                let _ = in_flight.into_iter().try_for_each(|(due, piece)| {
                    sleep(due.saturating_duration_since(Instant::now()));
                    to.write_all(&piece)
                });
                let _ = to.shutdown(Shutdown::Write);
            });
            let mut buffer = [0; 8192];
            while let Ok(size_bytes @ 1..) = from.read(&mut buffer) {
                let piece = &buffer[..size_bytes];
                if is_reply && connection.loses_reply.load(SeqCst) {
                    let _ = client.shutdown(Shutdown::Both);
                    return;
                }
                self.carried_bytes[usize::from(is_reply)].fetch_add(size_bytes, SeqCst);
                match if is_reply { None } else { self.fault_for(piece) } {
                    Some(RequestFault::LoseReply) => connection.loses_reply.store(true, SeqCst),
                    Some(RequestFault::DeliverLate(delay)) => {
                        let (_, due) = (client.shutdown(Shutdown::Both), Instant::now() + delay);
                        let _ = (queue.send((due, piece.to_vec())), queue.send((due + LINGER, Vec::new())));
                        return;
                    }
                    None => {}
                }
                sleep(self.time_to_send(is_reply, size_bytes));
                let delay = Duration::from_millis(self.round_trip_ms.load(SeqCst) as u64) / 2;
                if queue.send((Instant::now() + delay, piece.to_vec())).is_err() {
                    return;
                }
            }
        });
    }

    fn fault_for(&self, request: &[u8]) -> Option<RequestFault> {
        self.choose_fault.lock().unwrap().as_mut().and_then(|choose| choose(request))
    }

    /// With the wait behind what other connections have queued.
    fn time_to_send(&self, is_reply: bool, size_bytes: usize) -> Duration {
        let rate @ 1.. = self.bytes_per_second.load(SeqCst) else { return Duration::ZERO };
        let (mut busy_until, now) = (self.busy_until[usize::from(is_reply)].lock().unwrap(), Instant::now());
        let start = busy_until.map_or(now, |until| until.max(now));
        *busy_until.insert(start + Duration::from_secs_f64(size_bytes as f64 / rate as f64)) - now
    }
}
