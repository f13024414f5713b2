//! The load generator: many connections on one io_uring thread, with every reply checked.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use monoio::buf::IoBufMut;
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::TcpStream;
use sketches_ddsketch::{Config, DDSketch};

use crate::links::Links;

/// A server that has not answered this long after the end of a run has failed.
const PATIENCE: Duration = Duration::from_secs(20);

/// What is asked, and what the answer must be.
pub trait Script {
    /// Appends a request, and gives what [`check`](Self::check) needs to know about it.
    fn request(&mut self, output: &mut Vec<u8>) -> usize;
    fn check(&self, request: usize, reply: &Reply<'_>) -> bool;
}

pub struct Reply<'a> {
    pub status: &'a [u8],
    pub location: &'a [u8],
    closes: bool,
    size_bytes: usize,
}

#[derive(Clone)]
pub struct Shape {
    /// Connections are dealt out over these.
    pub ports: Vec<u16>,
    pub connections: usize,
    pub depth: usize,
    pub duration: Duration,
    /// Requests a second in all. Without it, each connection asks again as soon as it has its answers.
    pub rate: Option<f64>,
}

pub struct Outcome {
    pub replies: u64,
    pub seconds: f64,
    /// From sending a request, or a pipeline of them, to its last reply.
    pub latencies: DDSketch,
}

/// Runs until the duration is over or `stop` is set. A wrong reply, or a refused or broken connection, is an error.
pub fn run(shape: &Shape, script: impl Script + 'static, stop: &'static AtomicBool) -> Result<Outcome> {
    let mut ring = io_uring::IoUring::builder();
    ring.setup_single_issuer().setup_defer_taskrun();
    let builder = monoio::RuntimeBuilder::<monoio::IoUringDriver>::new().with_entries(2048).uring_builder(ring);
    builder.enable_timer().build().context("the load needs io_uring, from Linux 6.1")?.block_on(async {
        let mut streams = Vec::new();
        for port in shape.ports.iter().cycle().take(shape.connections) {
            streams.push((*port, connect(*port).await?));
        }
        let outcome = Outcome { replies: 0, seconds: 0.0, latencies: DDSketch::new(Config::defaults()) };
        let run = Rc::new(Run {
            shape: shape.clone(),
            script: RefCell::new(script),
            outcome: RefCell::new(outcome),
            began: Instant::now(),
            stop,
        });
        let start = |(index, (port, stream))| monoio::spawn(run.clone().drive(index, port, stream));
        for task in streams.into_iter().enumerate().map(start).collect::<Vec<_>>() {
            monoio::time::timeout(shape.duration + PATIENCE, task).await.context("the server stopped answering")??;
        }
        let outcome = run.outcome.borrow();
        Ok(Outcome {
            replies: outcome.replies,
            seconds: run.began.elapsed().as_secs_f64(),
            latencies: outcome.latencies.clone(),
        })
    })
}

pub static NEVER: AtomicBool = AtomicBool::new(false);

struct Run<S> {
    shape: Shape,
    script: RefCell<S>,
    outcome: RefCell<Outcome>,
    began: Instant,
    stop: &'static AtomicBool,
}

impl<S: Script> Run<S> {
    async fn drive(self: Rc<Self>, index: usize, port: u16, mut stream: TcpStream) -> Result<()> {
        let Shape { connections, depth, duration, rate, .. } = self.shape;
        let (mut output, mut input, mut asked) = (Vec::new(), Vec::with_capacity(32 * 1024), Vec::new());
        for turn in 0.. {
            if let Some(rate) = rate {
                let due = self.began + Duration::from_secs_f64(((turn * connections + index) * depth) as f64 / rate);
                monoio::time::sleep_until(due.into()).await;
            }
            let sent = Instant::now();
            if sent - self.began >= duration || self.stop.load(Ordering::Relaxed) {
                break;
            }
            output.clear();
            asked.clear();
            asked.extend((0..depth).map(|_| self.script.borrow_mut().request(&mut output)));
            let written;
            (written, output) = stream.write_all(output).await;
            written?;

            input.clear();
            let (mut parsed_bytes, mut closes) = (0, false);
            for &request in &asked {
                while self.take_reply(request, &input, &mut parsed_bytes, &mut closes)?.is_none() {
                    let held_bytes = input.len();
                    let (read, buffer) = stream.read(input.slice_mut(held_bytes..)).await;
                    input = buffer.into_inner();
                    ensure!(read? > 0, "the connection was closed before its reply");
                }
            }
            self.record(sent);
            if closes {
                stream = connect(port).await?;
            }
        }
        Ok(())
    }

    fn take_reply(
        &self,
        request: usize,
        input: &[u8],
        parsed_bytes: &mut usize,
        closes: &mut bool,
    ) -> Result<Option<()>> {
        let rest = &input[*parsed_bytes..];
        let Some(reply) = parse(rest) else { return Ok(None) };
        if !self.script.borrow().check(request, &reply) {
            bail!("a wrong reply: {}", rest[..reply.size_bytes].escape_ascii());
        }
        (*parsed_bytes, *closes) = (*parsed_bytes + reply.size_bytes, reply.closes);
        Ok(Some(()))
    }

    fn record(&self, sent: Instant) {
        let mut outcome = self.outcome.borrow_mut();
        outcome.replies += self.shape.depth as u64;
        outcome.latencies.add(sent.elapsed().as_secs_f64());
    }
}

async fn connect(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect_addr(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// `None` until the whole reply is there.
fn parse(input: &[u8]) -> Option<Reply<'_>> {
    let mut reply = Reply { status: input.get(9..12)?, location: &[], closes: false, size_bytes: 0 };
    let (mut start, mut body_bytes) = (0, 0);
    for end in memchr::memchr_iter(b'\n', input) {
        let line = input[start..end].trim_ascii_end();
        start = end + 1;
        let value = |name: &[u8]| {
            line.split_at_checked(name.len()).filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        };
        if line.is_empty() {
            reply.size_bytes = start + body_bytes;
            return (reply.size_bytes <= input.len()).then_some(reply);
        } else if let Some(location) = value(b"location: ") {
            reply.location = location;
        } else if let Some(length) = value(b"content-length: ") {
            body_bytes = str::from_utf8(length).ok()?.parse().ok()?;
        } else if let Some(option) = value(b"connection: ") {
            reply.closes = option == b"close";
        }
    }
    None
}

/// The fields of a desktop browser that follows a link from another site.
pub const BROWSER_FIELDS: &str = include_str!("browser-fields.txt");

/// Follows links as browsers do, and checks each `Location`.
pub struct Visits {
    links: std::sync::Arc<Links>,
    next: usize,
    tail: Vec<u8>,
    /// What a server that knows no links must answer.
    constant: Option<&'static str>,
}

impl Visits {
    pub fn new(links: std::sync::Arc<Links>, round: u32, constant: Option<&'static str>) -> Self {
        let tail = format!(" HTTP/1.1\n{BROWSER_FIELDS}\n").replace('\n', "\r\n").into_bytes();
        Self { next: round as usize * 600_011, links, tail, constant }
    }
}

impl Script for Visits {
    fn request(&mut self, output: &mut Vec<u8>) -> usize {
        self.next += 1;
        let link = self.links.draws[self.next % self.links.draws.len()] as usize;
        for piece in [b"GET /", self.links.all[link].0.as_bytes(), &self.tail] {
            output.extend_from_slice(piece);
        }
        link
    }

    fn check(&self, link: usize, reply: &Reply<'_>) -> bool {
        reply.status == b"302" && reply.location == self.constant.unwrap_or(&self.links.all[link].1).as_bytes()
    }
}
