//! Relays on loopback that delay what passes through them, and count its bytes.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::Result;

pub const ROUND_TRIP: Duration = Duration::from_millis(100);

pub struct Relay {
    pub port: u16,
    /// The bytes sent to the server, and those received from it.
    bytes: [Arc<AtomicUsize>; 2],
}

impl Relay {
    /// Starts a TCP relay. The connection itself is not delayed, so TCP's own round trip does not show.
    pub fn tcp(server_port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self { port: listener.local_addr()?.port(), bytes: Default::default() };
        let bytes = relay.bytes.clone();
        spawn(move || -> Result<()> {
            loop {
                let (client, server) = (listener.accept()?.0, TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?);
                for ((from, to), bytes) in [(&client, &server), (&server, &client)].into_iter().zip(&bytes) {
                    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
                    to.set_nodelay(true)?;
                    let send = move |piece: &[u8]| {
                        if piece.is_empty() { to.shutdown(Shutdown::Write) } else { to.write_all(piece) }
                    };
                    delay(move |buffer| from.read(buffer), send, bytes.clone());
                }
            }
        });
        Ok(relay)
    }

    /// Starts a UDP relay, which serves one client socket at a time.
    #[cfg(feature = "http3")]
    pub fn udp(server_port: u16) -> Result<Self> {
        let [near, far] = [super::quic::socket()?, super::quic::socket()?].map(Arc::new);
        far.connect((Ipv4Addr::LOCALHOST, server_port))?;
        let relay = Self { port: near.local_addr()?.port(), bytes: Default::default() };
        let client_port = Arc::new(std::sync::atomic::AtomicU16::new(0));
        let (from, to, heard_from) = (near.clone(), far.clone(), client_port.clone());
        let receive = move |buffer: &mut [u8]| {
            from.recv_from(buffer).inspect(|(_, client)| heard_from.store(client.port(), SeqCst))
        };
        delay(move |buffer| Ok(receive(buffer)?.0), move |packet| to.send(packet).map(drop), relay.bytes[0].clone());
        let send = move |packet: &[u8]| near.send_to(packet, (Ipv4Addr::LOCALHOST, client_port.load(SeqCst))).map(drop);
        delay(move |buffer| far.recv(buffer), send, relay.bytes[1].clone());
        Ok(relay)
    }

    /// Waits for what is on its way, and returns the bytes to the server and from it since the last call.
    pub fn take_bytes(&self) -> [usize; 2] {
        sleep(2 * ROUND_TRIP);
        self.bytes.each_ref().map(|bytes| bytes.swap(0, SeqCst))
    }
}

/// Passes on each piece from `receive` half a round trip later. It ends after passing on an empty one.
fn delay(
    mut receive: impl FnMut(&mut [u8]) -> std::io::Result<usize> + Send + 'static,
    mut send: impl FnMut(&[u8]) -> std::io::Result<()> + Send + 'static,
    bytes: Arc<AtomicUsize>,
) {
    let (queue, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
    spawn(move || {
        let (mut buffer, mut size_bytes) = (vec![0; 1 << 16], 1);
        while size_bytes > 0 {
            size_bytes = receive(&mut buffer).unwrap_or(0);
            bytes.fetch_add(size_bytes, SeqCst);
            let _ = queue.send((Instant::now() + ROUND_TRIP / 2, buffer[..size_bytes].to_vec()));
        }
    });
    spawn(move || {
        for (due, piece) in in_flight {
            sleep(due.saturating_duration_since(Instant::now()));
            let _ = send(&piece);
        }
    });
}
