//! One connection's TLS. It encrypts and decrypts buffers, and does no I/O.

use std::io::{BufRead, ErrorKind, Write};
use std::sync::Arc;

use rustls::{ServerConfig, ServerConnection};

pub struct Session {
    connection: ServerConnection,
    /// What has been received and not yet decrypted.
    pub received: Vec<u8>,
    pub to_send: Vec<u8>,
    /// `decrypt` may yield more without another read: it stopped for lack of room, or has not run yet.
    pub has_more: bool,
}

impl Session {
    pub fn new(config: Arc<ServerConfig>, received: Vec<u8>) -> Option<Self> {
        let mut connection = ServerConnection::new(config).ok()?;
        // The HTTP engines limit their own output.
        connection.set_buffer_limit(None);
        Some(Self { connection, received, to_send: Vec::new(), has_more: true })
    }

    pub fn speaks_http2(&self) -> bool {
        self.connection.alpn_protocol() == Some(b"h2")
    }

    pub fn is_resumed(&self) -> bool {
        self.connection.handshake_kind() == Some(rustls::HandshakeKind::Resumed)
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// Whether the session has bytes to send, such as the alert after a failure.
    pub fn wants_to_send(&self) -> bool {
        self.connection.wants_write()
    }

    /// Appends to `plain` within its capacity. Returns false if the session has failed, or has ended with nothing to
    /// add.
    #[inline]
    pub fn decrypt(&mut self, plain: &mut Vec<u8>) -> bool {
        let (held_bytes, mut rest) = (plain.len(), &self.received[..]);
        let is_open = loop {
            let room_bytes = plain.capacity() - plain.len();
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok([]) => break false,
                Ok(_) if room_bytes == 0 => break true,
                Ok(text) => {
                    let taken_bytes = text.len().min(room_bytes);
                    plain.extend_from_slice(&text[..taken_bytes]);
                    reader.consume(taken_bytes);
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => break false,
                Err(_) if rest.is_empty() => break true,
                Err(_) => {
                    if !matches!(self.connection.read_tls(&mut rest), Ok(1..))
                        || self.connection.process_new_packets().is_err()
                    {
                        return false;
                    }
                }
            }
        };
        self.received.drain(..self.received.len() - rest.len());
        self.has_more = !is_open || plain.len() == plain.capacity();
        is_open || plain.len() > held_bytes
    }

    /// Adds `plain` to [`to_send`](Self::to_send), after whatever the handshake has to say.
    #[inline]
    pub fn encrypt(&mut self, plain: &[u8], is_last: bool) {
        if !plain.is_empty() {
            let _ = self.connection.writer().write_all(plain);
        }
        if is_last {
            self.connection.send_close_notify();
        }
        while self.connection.wants_write() && self.connection.write_tls(&mut self.to_send).is_ok() {}
    }
}
