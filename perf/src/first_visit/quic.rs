//! First visits over QUIC: each a new connection with one request. They share one socket, and are told apart by their ids.

use std::collections::HashMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use quiche::h3::{self, Event, NameValue};
use rustix::event::{PollFd, PollFlags, poll};

use super::Hello;
use crate::http3::send_request;
use crate::load::{Outcome, Visits, WRONG, browser_field_list};
use crate::transport::HOST;

const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
const TIMER_STEP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub enum Arrivals {
    /// This many are under way at any time.
    AtOnce(usize),
    /// This many begin each second, whether or not earlier ones have been answered.
    PerSecond(f64),
    One,
}

pub struct Visitors {
    config: quiche::Config,
    /// A ticket from an earlier visit, with which every later one resumes and sends its request as early data.
    session: Option<Vec<u8>>,
    fields: Vec<(String, String)>,
}

struct Visit {
    quic: quiche::Connection,
    http: Option<h3::Connection>,
    link: usize,
    began: Instant,
    took: Option<Duration>,
}

pub fn socket() -> Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    Ok(socket)
}

impl Visitors {
    pub fn new(hello: Hello) -> Result<Self> {
        Ok(Self { config: hello.quic_config()?, session: None, fields: browser_field_list() })
    }

    /// With `resumes`, the visits after the first that has ended come back with its ticket.
    pub fn run(
        &mut self,
        port: u16,
        arrivals: Arrivals,
        resumes: bool,
        duration: Duration,
        visits: &mut Visits,
    ) -> Result<Outcome> {
        let socket = socket()?;
        socket.connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nonblocking(true)?;
        let info = quiche::RecvInfo { from: socket.peer_addr()?, to: socket.local_addr()? };
        let (mut open, mut stirred, mut outcome) = (HashMap::<u64, Visit>::new(), Vec::new(), Outcome::default());
        let (began, mut timers_due, mut started, mut buffer) = (Instant::now(), Instant::now(), 0, vec![0; 1 << 16]);
        loop {
            let elapsed = began.elapsed();
            ensure!(elapsed < duration + REPLY_TIMEOUT, "the server stopped answering");
            let due = match arrivals {
                Arrivals::One => 1 - started,
                _ if elapsed >= duration => 0,
                Arrivals::AtOnce(count) => count - open.len(),
                Arrivals::PerSecond(rate) => (elapsed.as_secs_f64() * rate) as usize + 1 - started,
            };
            if due == 0 && open.is_empty() && elapsed >= duration {
                return Ok(Outcome { seconds: elapsed.as_secs_f64(), ..outcome });
            }
            for id in (0..due.min(4)).map(|_| fastrand::u64(..)) {
                let mut quic = quiche::connect(
                    Some(HOST),
                    &id.to_le_bytes().to_vec().into(),
                    info.to,
                    info.from,
                    &mut self.config,
                )?;
                self.session.iter().filter(|_| resumes).try_for_each(|session| quic.set_session(session))?;
                open.insert(id, Visit { quic, http: None, link: 0, began: Instant::now(), took: None });
                stirred.push(id);
                started += 1;
            }
            let wait = if due > 0 { Duration::ZERO } else { Duration::from_micros(500) };
            poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&wait.try_into()?))?;
            while let Ok(size_bytes) = socket.recv(&mut buffer) {
                let id = quiche::Header::from_slice(&mut buffer[..size_bytes], 8)
                    .map(|header| header.dcid.first_chunk().copied());
                if let Ok(Some(id)) = id
                    && let Some(visit) = open.get_mut(&u64::from_le_bytes(id))
                {
                    visit.quic.recv(&mut buffer[..size_bytes], info)?;
                    stirred.push(u64::from_le_bytes(id));
                }
            }
            if Instant::now() >= timers_due {
                timers_due = Instant::now() + TIMER_STEP;
                for (id, visit) in open.iter_mut().filter(|(_, visit)| visit.quic.timeout() == Some(Duration::ZERO)) {
                    visit.quic.on_timeout();
                    stirred.push(*id);
                }
            }
            stirred.dedup();
            for id in stirred.drain(..) {
                let Some(visit) = open.get_mut(&id) else { continue };
                if let Some(took) = self.advance(visit, resumes, &socket, &mut buffer, visits)? {
                    (outcome.replies, outcome.resumed) =
                        (outcome.replies + 1, outcome.resumed + u64::from(visit.quic.is_resumed()));
                    outcome.latencies.add(took.as_secs_f64());
                    open.remove(&id);
                }
            }
        }
    }

    /// Once the visit is over and closed, returns the time until its reply.
    fn advance(
        &mut self,
        visit: &mut Visit,
        resumes: bool,
        socket: &UdpSocket,
        buffer: &mut [u8],
        visits: &mut Visits,
    ) -> Result<Option<Duration>> {
        let mut flush = |quic: &mut quiche::Connection| {
            while let Ok((size_bytes, _)) = quic.send(buffer) {
                let _ = socket.send(&buffer[..size_bytes]);
            }
        };
        let quic = &mut visit.quic;
        ensure!(quic.peer_error().is_none() && !quic.is_closed(), "the server closed: {:?}", quic.peer_error());
        if quic.stats().sent == 0 {
            flush(quic);
        }
        if visit.http.is_none() && (quic.is_established() || quic.is_in_early_data()) {
            let (http, (link, code)) =
                (visit.http.insert(h3::Connection::with_transport(quic, &h3::Config::new()?)?), visits.draw());
            send_request(http, quic, &self.fields, code)?;
            visit.link = link;
        }
        while let Some(http) = &mut visit.http
            && let Ok((stream, event)) = http.poll(quic)
        {
            match event {
                Event::Headers { list, .. } => {
                    let value =
                        |name: &[u8]| list.iter().find(|field| field.name() == name).map_or(&[][..], NameValue::value);
                    ensure!(visits.is_right(visit.link, value(b":status"), value(b"location")), "{WRONG}: {list:?}");
                }
                Event::Data => while http.recv_body(quic, stream, &mut [0; 1024]).is_ok() {},
                Event::Finished => visit.took = Some(visit.began.elapsed()),
                other => bail!("the server sent {other:?}"),
            }
        }
        flush(quic);
        if self.session.is_none() {
            self.session = quic.session().map(<[u8]>::to_vec);
        }
        let took = visit.took.filter(|_| quic.is_established() && (self.session.is_some() || !resumes));
        if took.is_some() {
            let _ = quic.close(true, h3::WireErrorCode::NoError as u64, b"");
            flush(quic);
        }
        Ok(took)
    }
}
