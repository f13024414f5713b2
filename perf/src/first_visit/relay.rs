//! A UDP relay on loopback that delays what passes through it, and counts its bytes.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::Instant;

use anyhow::Result;

use super::ROUND_TRIP;

pub struct UdpRelay {
    pub port: u16,
    /// The bytes sent to the server, and those received from it.
    bytes: [Arc<AtomicUsize>; 2],
}

impl UdpRelay {
    /// It serves one client socket at a time.
    pub fn to(server_port: u16) -> Result<Self> {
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

    /// Returns the bytes to the server and from it since the last call.
    pub fn take_bytes(&self) -> [usize; 2] {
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
