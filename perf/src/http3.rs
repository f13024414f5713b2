//! The load generator's HTTP/3 client, since no packaged tool has one. Each connection has a socket, and one thread
//! polls them.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use quiche::h3::{self, Event, HeaderRef, NameValue};
use rustix::event::{PollFd, PollFlags, poll};

use crate::load::{Outcome, Shape, Visits, WRONG, browser_field_list};
use crate::transport::HOST;

const REPLY_TIMEOUT: Duration = Duration::from_secs(20);

struct Connection {
    socket: UdpSocket,
    info: quiche::RecvInfo,
    quic: quiche::Connection,
    http: Option<h3::Connection>,
    /// The stream and the link of each request that is under way, and when they were sent.
    asked: Vec<(u64, usize)>,
    sent: Instant,
    must_leave: bool,
}

pub fn run(shape: &Shape, mut visits: Visits) -> Result<Outcome> {
    let mut config = quiche::Config::new(quiche::PROTOCOL_VERSION)?;
    config.set_curves_list("X25519")?;
    configure(&mut config)?;
    let mut connect = || Connection::new(shape.ports[0], &mut config);
    let mut connections = (0..shape.connections).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    let (fields, mut outcome, began) = (browser_field_list(), Outcome::default(), Instant::now());
    let mut buffer = vec![0; 1 << 16];
    while began.elapsed() < shape.duration || connections.iter().any(|connection| !connection.asked.is_empty()) {
        ensure!(began.elapsed() < shape.duration + REPLY_TIMEOUT, "the server stopped answering");
        let mut sockets: Vec<_> =
            connections.iter().map(|connection| PollFd::new(&connection.socket, PollFlags::IN)).collect();
        poll(&mut sockets, Some(&Duration::from_millis(2).try_into()?))?;
        let readable: Vec<bool> = sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
        for (connection, is_readable) in connections.iter_mut().zip(readable) {
            if is_readable {
                connection.receive(&mut buffer, &visits, &mut outcome)?;
            } else if connection.quic.timeout() == Some(Duration::ZERO) {
                connection.quic.on_timeout();
            }
            if connection.asked.is_empty() && connection.must_leave {
                connection.close(&mut buffer);
                *connection = connect()?;
            } else if connection.asked.is_empty() && began.elapsed() < shape.duration {
                connection.ask(shape.depth, &fields, &mut visits)?;
            }
            connection.flush(&mut buffer);
        }
    }
    connections.iter_mut().for_each(|connection| connection.close(&mut buffer));
    Ok(Outcome { seconds: began.elapsed().as_secs_f64(), ..outcome })
}

pub fn configure(config: &mut quiche::Config) -> Result<()> {
    config.set_application_protos(h3::APPLICATION_PROTOCOL)?;
    config.verify_peer(false);
    config.set_max_send_udp_payload_size(1350);
    config.set_initial_max_data(1 << 30);
    config.set_initial_max_stream_data_bidi_local(1 << 20);
    config.set_initial_max_stream_data_uni(1 << 20);
    config.set_initial_max_streams_uni(8);
    config.grease(false);
    Ok(())
}

/// Sends a request, and returns its stream. `fields` are all of its fields but the path.
pub fn send_request(
    http: &mut h3::Connection,
    quic: &mut quiche::Connection,
    fields: &[(String, String)],
    code: &str,
) -> h3::Result<u64> {
    let path = format!("/{code}");
    let mut list: Vec<_> =
        fields.iter().map(|(name, value)| HeaderRef::new(name.as_bytes(), value.as_bytes())).collect();
    list.insert(3, HeaderRef::new(b":path", path.as_bytes()));
    http.send_request(quic, &list, true)
}

impl Connection {
    fn new(port: u16, config: &mut quiche::Config) -> Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nonblocking(true)?;
        let (info, id) =
            (quiche::RecvInfo { from: socket.peer_addr()?, to: socket.local_addr()? }, fastrand::u64(..).to_le_bytes());
        let quic = quiche::connect(Some(HOST), &quiche::ConnectionId::from_ref(&id), info.to, info.from, config)?;
        Ok(Self { socket, info, quic, http: None, asked: Vec::new(), sent: Instant::now(), must_leave: false })
    }

    fn ask(&mut self, depth: usize, fields: &[(String, String)], visits: &mut Visits) -> Result<()> {
        let Some(http) = &mut self.http else { return Ok(()) };
        self.sent = Instant::now();
        for _ in 0..depth {
            let (link, code) = visits.draw();
            match send_request(http, &mut self.quic, fields, code) {
                Ok(stream) => self.asked.push((stream, link)),
                Err(h3::Error::StreamBlocked | h3::Error::TransportError(quiche::Error::StreamLimit)) => break,
                Err(error) => bail!("a request cannot be sent: {error}"),
            }
        }
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8], visits: &Visits, outcome: &mut Outcome) -> Result<()> {
        while let Ok(size_bytes) = self.socket.recv(buffer) {
            self.quic.recv(&mut buffer[..size_bytes], self.info)?;
        }
        ensure!(self.quic.peer_error().is_none(), "the server closed: {:?}", self.quic.peer_error());
        if self.http.is_none() && self.quic.is_established() {
            self.http = Some(h3::Connection::with_transport(&mut self.quic, &h3::Config::new()?)?);
        }
        while let Some(http) = &mut self.http
            && let Ok((stream, event)) = http.poll(&mut self.quic)
        {
            let at = self.asked.iter().position(|asked| asked.0 == stream);
            match (event, at) {
                (Event::Headers { list, .. }, Some(at)) => {
                    let value =
                        |name: &[u8]| list.iter().find(|field| field.name() == name).map_or(&[][..], NameValue::value);
                    ensure!(
                        visits.is_right(self.asked[at].1, value(b":status"), value(b"location")),
                        "{WRONG}: {list:?}"
                    );
                }
                (Event::Data, _) => while http.recv_body(&mut self.quic, stream, buffer).is_ok() {},
                (Event::Finished, Some(at)) => {
                    self.asked.swap_remove(at);
                    outcome.replies += 1;
                    self.asked.is_empty().then(|| outcome.latencies.add(self.sent.elapsed().as_secs_f64()));
                }
                (Event::GoAway, _) => self.must_leave = true,
                (other, _) => bail!("the server sent {other:?}"),
            }
        }
        Ok(())
    }

    fn flush(&mut self, buffer: &mut [u8]) {
        while let Ok((size_bytes, _)) = self.quic.send(buffer) {
            let _ = self.socket.send(&buffer[..size_bytes]);
        }
    }

    fn close(&mut self, buffer: &mut [u8]) {
        let _ = self.quic.close(true, h3::WireErrorCode::NoError as u64, b"");
        self.flush(buffer);
    }
}
