//! A bad network on loopback: a TCP relay that delays, has a bandwidth which all its connections share, and loses replies.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

pub struct Relay {
    pub url: String,
    conditions: Arc<Conditions>,
}

#[derive(Default)]
struct Conditions {
    /// In each direction. Zero is no limit.
    bytes_per_second: AtomicUsize,
    round_trip_ms: AtomicUsize,
    /// For each direction, when all that has been queued will have been sent.
    busy_until: [Mutex<Option<Instant>>; 2],
    /// The start of some requests, and how many of their replies are still to be lost.
    losing: Mutex<(&'static str, usize)>,
    downloaded_bytes: AtomicUsize,
}

impl Relay {
    pub fn to(upstream: SocketAddr) -> Self {
        let (listener, conditions) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Conditions>::default());
        let relay = Self { url: format!("http://{}", listener.local_addr().unwrap()), conditions: conditions.clone() };
        spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(upstream) else { continue };
                let is_doomed = Arc::<AtomicBool>::default();
                for (is_reply, from, to) in [(false, &near, &far), (true, &far, &near)] {
                    let (conditions, is_doomed) = (conditions.clone(), is_doomed.clone());
                    let ends = [from, to].map(|end| end.try_clone().unwrap());
                    spawn(move || conditions.carry(is_reply, ends, &is_doomed));
                }
            }
        });
        relay
    }

    pub fn slow_down(&self, bits_per_second: usize, round_trip_ms: usize) {
        self.conditions.bytes_per_second.store(bits_per_second / 8, SeqCst);
        self.conditions.round_trip_ms.store(round_trip_ms, SeqCst);
    }

    /// Passes on the next `count` requests that begin with `start`, and breaks each connection in place of its reply.
    pub fn lose_replies(&self, start: &'static str, count: usize) {
        *self.conditions.losing.lock().unwrap() = (start, count);
    }

    pub fn replies_left_to_lose(&self) -> usize {
        self.conditions.losing.lock().unwrap().1
    }

    pub fn downloaded_bytes(&self) -> usize {
        self.conditions.downloaded_bytes.load(SeqCst)
    }
}

impl Conditions {
    fn carry(&self, is_reply: bool, [mut from, mut to]: [TcpStream; 2], is_doomed: &AtomicBool) {
        let (queue, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
        to.set_nodelay(true).unwrap();
        spawn(move || {
            let _ = in_flight.into_iter().try_for_each(|(due, piece)| {
                sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&piece)
            });
            let _ = to.shutdown(Shutdown::Both);
        });
        let mut buffer = [0; 8192];
        while let Ok(size_bytes @ 1..) = from.read(&mut buffer) {
            let piece = &buffer[..size_bytes];
            if is_reply && is_doomed.load(SeqCst) {
                return;
            } else if is_reply {
                self.downloaded_bytes.fetch_add(size_bytes, SeqCst);
            } else if let (start, left @ 1..) = &mut *self.losing.lock().unwrap()
                && piece.starts_with(start.as_bytes())
            {
                *left -= 1;
                is_doomed.store(true, SeqCst);
            }
            sleep(self.time_to_send(is_reply, size_bytes));
            let delay = Duration::from_millis(self.round_trip_ms.load(SeqCst) as u64 / 2);
            if queue.send((Instant::now() + delay, piece.to_vec())).is_err() {
                return;
            }
        }
    }

    /// With the wait behind what other connections have queued.
    fn time_to_send(&self, is_reply: bool, size_bytes: usize) -> Duration {
        let rate @ 1.. = self.bytes_per_second.load(SeqCst) else { return Duration::ZERO };
        let (mut busy_until, now) = (self.busy_until[usize::from(is_reply)].lock().unwrap(), Instant::now());
        let start = busy_until.map_or(now, |until| until.max(now));
        *busy_until.insert(start + Duration::from_secs_f64(size_bytes as f64 / rate as f64)) - now
    }
}
