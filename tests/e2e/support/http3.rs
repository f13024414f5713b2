//! An HTTP/3 client whose every packet a test can decide on.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use quiche::h3::{self, Event, Header, NameValue};

use super::visitor::{Fields, Visitor, request_fields};
use super::{PATIENCE, Reply};

pub struct Client {
    pub quic: quiche::Connection,
    http: Option<h3::Connection>,
    socket: UdpSocket,
    /// What quiche believes it to be. A NAT changes the real one unbeknown to it.
    local: SocketAddr,
    /// Packets that have been made and not sent.
    hello: Vec<Vec<u8>>,
    pub has_goaway: bool,
    /// While this is set, it sends nothing.
    pub is_mute: bool,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        Self::begin(address, |_| {}).finish()
    }

    /// Has sent nothing yet.
    pub fn begin(address: SocketAddr, adjust: impl FnOnce(&mut quiche::Config)) -> Self {
        let mut config = Self::config();
        adjust(&mut config);
        Self::begin_with(address, &mut config)
    }

    /// This is slow, as quiche reads the system's certificates.
    pub fn config() -> quiche::Config {
        let mut config = quiche::Config::new(quiche::PROTOCOL_VERSION).unwrap();
        config.set_application_protos(h3::APPLICATION_PROTOCOL).unwrap();
        config.verify_peer(false);
        config.enable_early_data();
        config.set_initial_max_data(1 << 30);
        config.set_initial_max_stream_data_bidi_local(1 << 20);
        config.set_initial_max_stream_data_uni(1 << 20);
        config.set_initial_max_streams_uni(8);
        config.set_send_capacity_factor(10.0);
        config
    }

    pub fn begin_with(address: SocketAddr, config: &mut quiche::Config) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(address).unwrap();
        let (local, id) = (
            socket.local_addr().unwrap(),
            std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0).to_le_bytes(),
        );
        let quic =
            quiche::connect(Some("s.example"), &quiche::ConnectionId::from_ref(&id), local, address, config).unwrap();
        Self { quic, http: None, socket, local, hello: Vec::new(), has_goaway: false, is_mute: false }
    }

    /// It has sent nothing yet, and what it asks before its next flush goes out as early data.
    pub fn returning(address: SocketAddr, ticket: &[u8]) -> Self {
        let mut client = Self::begin(address, |_| {});
        client.quic.set_session(ticket).unwrap();
        client.hello = client.packets();
        assert!(client.quic.is_in_early_data());
        client.finish()
    }

    pub fn finish(mut self) -> Self {
        self.until(|client| client.quic.is_established() || client.quic.is_in_early_data());
        let mut config = h3::Config::new().unwrap();
        config.set_max_field_section_size(1 << 20);
        self.http = Some(h3::Connection::with_transport(&mut self.quic, &config).unwrap());
        self
    }

    pub fn change_port(&mut self) {
        let server = self.socket.peer_addr().unwrap();
        self.socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        self.socket.connect(server).unwrap();
    }

    /// Gives the packets that it has sent.
    pub fn flush(&mut self) -> Vec<Vec<u8>> {
        let packets =
            if self.is_mute { Vec::new() } else { [std::mem::take(&mut self.hello), self.packets()].concat() };
        packets.iter().for_each(|packet| _ = self.socket.send(packet));
        packets
    }

    fn packets(&mut self) -> Vec<Vec<u8>> {
        let mut packet = [0; 1350];
        std::iter::from_fn(|| self.quic.send(&mut packet).ok().map(|(size_bytes, _)| packet[..size_bytes].to_vec()))
            .collect()
    }

    pub fn receive(&mut self, packet: &mut [u8], from: SocketAddr) {
        let _ = self.quic.recv(packet, quiche::RecvInfo { from, to: self.local });
    }

    /// Exchanges packets until `is_done`.
    #[track_caller]
    pub fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let (began, mut packet) = (Instant::now(), [0; 2048]);
        while !is_done(self) {
            assert!(began.elapsed() < PATIENCE, "gave up: {:?}", self.quic.peer_error());
            self.flush();
            self.socket.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
            if let Ok((size_bytes, from)) = self.socket.recv_from(&mut packet) {
                self.receive(&mut packet[..size_bytes], from);
            }
            self.quic.on_timeout();
        }
    }

    /// `line` is the method and the target. Gives the stream.
    pub fn request(&mut self, line: &str, ends: bool) -> h3::Result<u64> {
        self.send(&request_fields(line, &[]), ends)
    }

    pub fn request_with_body(&mut self, line: &str, body: &[u8]) {
        self.send_with_body(&request_fields(line, &[]), body);
    }

    fn send_with_body(&mut self, fields: Fields<'_>, body: &[u8]) {
        let stream = self.send(fields, body.is_empty()).unwrap();
        if !body.is_empty() {
            assert_eq!(self.http.as_mut().unwrap().send_body(&mut self.quic, stream, body, true), Ok(body.len()));
        }
    }

    pub fn send(&mut self, fields: Fields<'_>, ends: bool) -> h3::Result<u64> {
        let fields: Vec<_> =
            fields.iter().map(|(name, value)| Header::new(name.as_bytes(), value.as_bytes())).collect();
        self.http.as_mut().unwrap().send_request(&mut self.quic, &fields, ends)
    }

    /// The next whole reply and its stream. `None` if a stream is reset or the connection closed first.
    pub fn reply(&mut self) -> Option<(u64, Reply)> {
        let (mut reply, mut finished, mut buffer) = (Reply::default(), None, [0; 4096]);
        self.until(|Self { quic, http, has_goaway, .. }| {
            let http = http.as_mut().unwrap();
            while let Ok((stream, event)) = http.poll(quic) {
                match event {
                    Event::Headers { list, .. } => {
                        list.iter().for_each(|field| reply.add_field(field.name(), field.value()))
                    }
                    Event::Data => {
                        while let Ok(size_bytes) = http.recv_body(quic, stream, &mut buffer) {
                            reply.body += str::from_utf8(&buffer[..size_bytes]).unwrap();
                        }
                    }
                    Event::GoAway => *has_goaway = true,
                    Event::PriorityUpdate => {}
                    Event::Finished | Event::Reset(_) => {
                        finished = (event == Event::Finished).then_some(stream);
                        return true;
                    }
                }
            }
            quic.peer_error().is_some() || quic.is_closed()
        });
        Some((finished?, reply))
    }

    /// Does `meanwhile` until the server closes, and gives the code with which it did.
    pub fn close_code(&mut self, mut meanwhile: impl FnMut(&mut Self)) -> u64 {
        self.until(|client| (meanwhile(client), client.quic.peer_error().is_some()).1);
        self.quic.peer_error().unwrap().error_code
    }
}

impl Visitor for Client {
    fn try_ask(&mut self, fields: Fields<'_>, body: &[u8]) -> Option<Reply> {
        self.send_with_body(fields, body);
        Some(self.reply().unwrap_or_else(|| panic!("{:?} was lost: {:?}", fields[2], self.quic.peer_error())).1)
    }

    fn is_told_to_leave(&mut self) -> bool {
        self.has_goaway
    }
}
