//! The load generator: many connections on one io_uring thread, with every reply checked.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sketches_ddsketch::{Config, DDSketch};

use crate::links::Links;
use crate::pacer::{Pace, Pacer};
use crate::transport::Transport;

/// A server that has not answered this long after the end of a run has failed.
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);

/// How the error for a wrong reply begins.
pub const WRONG: &str = "a wrong reply";

/// What is asked, and what the answer must be.
pub trait Script {
    /// What one connection has to remember.
    type Session: Default;

    /// Appends a request, and returns what [`take_reply`](Self::take_reply) needs to know about it.
    fn request(&mut self, session: &mut Self::Session, output: &mut Vec<u8>) -> usize;

    /// Takes the reply to one of the requests `asked` off `input`, and checks it. `done` replies have been taken
    /// before. Returns whether the server will close, or `None` if the reply is incomplete.
    fn take_reply(
        &self,
        session: &mut Self::Session,
        asked: &[usize],
        done: usize,
        input: &mut &[u8],
    ) -> Result<Option<bool>>;
}

pub struct Reply<'a> {
    pub status: &'a [u8],
    pub location: &'a [u8],
    closes: bool,
    size_bytes: usize,
}

/// [`Script::take_reply`] for HTTP/1.1.
pub fn take_http1_reply(input: &mut &[u8], is_right: impl FnOnce(&Reply<'_>) -> bool) -> Result<Option<bool>> {
    let Some(reply) = parse(input) else { return Ok(None) };
    let (whole, rest) = input.split_at(reply.size_bytes);
    if !is_right(&reply) {
        bail!("{WRONG}: {}", whole.escape_ascii());
    }
    *input = rest;
    Ok(Some(reply.closes))
}

#[derive(Clone, Default)]
pub struct Shape {
    /// The connections are divided among these ports.
    pub ports: Vec<u16>,
    pub connections: usize,
    pub depth: usize,
    pub duration: Duration,
    /// The rate of requests or pipelines, over all connections. Without it, each connection asks again as soon as it
    /// has its answers.
    pub pace: Option<Pace>,
    pub tls: Option<Arc<rustls::ClientConfig>>,
    /// Make a new connection after each reply, or each pipeline of them.
    pub reconnects: bool,
}

#[derive(Clone)]
pub struct Outcome {
    pub replies: u64,
    /// The replies that came on a resumed TLS session.
    pub resumed: u64,
    pub seconds: f64,
    /// From when a request, or a pipeline of them, was due, to its last reply.
    pub latencies: DDSketch,
}

impl Default for Outcome {
    fn default() -> Self {
        Self { replies: 0, resumed: 0, seconds: 0.0, latencies: DDSketch::new(Config::defaults()) }
    }
}

impl Outcome {
    /// Adds up the outcomes of loads that ran at the same time.
    pub fn sum(outcomes: Vec<Self>) -> Result<Self> {
        outcomes.into_iter().try_fold(Self::default(), |mut sum, outcome| {
            sum.latencies.merge(&outcome.latencies)?;
            let (replies, resumed) = (sum.replies + outcome.replies, sum.resumed + outcome.resumed);
            Ok(Self { replies, resumed, seconds: sum.seconds.max(outcome.seconds), ..sum })
        })
    }
}

/// Runs until the duration is over or `stop` is set. A wrong reply, or a refused or broken connection, is an error.
pub fn run(shape: &Shape, script: impl Script + 'static, stop: &'static AtomicBool) -> Result<Outcome> {
    let mut ring = io_uring::IoUring::builder();
    ring.setup_single_issuer().setup_defer_taskrun();
    let builder = monoio::RuntimeBuilder::<monoio::IoUringDriver>::new().with_entries(2048).uring_builder(ring);
    builder.enable_timer().build().context("the load needs io_uring, from Linux 6.1")?.block_on(async {
        let mut streams = Vec::new();
        for port in shape.ports.iter().cycle().take(shape.connections) {
            streams.push((*port, Transport::connect(*port, shape.tls.as_ref()).await?));
        }
        let began = Instant::now();
        let run = Rc::new(Run {
            shape: shape.clone(),
            script: RefCell::new(script),
            outcome: RefCell::default(),
            pacer: shape.pace.map(|pace| Pacer::start(pace, shape.connections, began)).transpose()?,
            began,
            stop,
        });
        let start = |(index, (port, stream))| monoio::spawn(run.clone().drive(index, port, stream));
        for task in streams.into_iter().enumerate().map(start).collect::<Vec<_>>() {
            monoio::time::timeout(shape.duration + REPLY_TIMEOUT, task)
                .await
                .context("the server stopped answering")??;
        }
        Ok(Outcome { seconds: run.began.elapsed().as_secs_f64(), ..run.outcome.take() })
    })
}

pub static NEVER: AtomicBool = AtomicBool::new(false);

struct Run<S> {
    shape: Shape,
    script: RefCell<S>,
    outcome: RefCell<Outcome>,
    pacer: Option<Rc<Pacer>>,
    began: Instant,
    stop: &'static AtomicBool,
}

impl<S: Script> Run<S> {
    async fn drive(self: Rc<Self>, index: usize, port: u16, stream: Transport) -> Result<()> {
        let (mut open, mut session) = (Some(stream), S::Session::default());
        let Shape { connections, depth, duration, .. } = self.shape;
        let (mut output, mut input, mut asked) = (Vec::new(), Vec::with_capacity(32 * 1024), Vec::new());
        for tick in 0.. {
            let due = match &self.pacer {
                Some(pacer) => pacer.wait(tick * connections + index).await,
                None => Instant::now(),
            };
            if due - self.began >= duration || self.stop.load(Ordering::Relaxed) {
                break;
            }
            let mut stream = match open.take() {
                Some(stream) => stream,
                None => Transport::connect(port, self.shape.tls.as_ref()).await?,
            };
            asked.clear();
            asked.extend((0..depth).map(|_| self.script.borrow_mut().request(&mut session, &mut output)));
            output = stream.send(output).await?;

            let (mut done, mut closes) = (0, self.shape.reconnects);
            while done < depth {
                input = stream.receive(input).await?;
                let mut rest = &input[..];
                while done < depth
                    && let Some(is_last) = self.script.borrow().take_reply(&mut session, &asked, done, &mut rest)?
                {
                    (done, closes) = (done + 1, closes || is_last);
                }
                input.drain(..input.len() - rest.len());
            }
            self.record(due, stream.is_resumed());
            if closes {
                session = S::Session::default();
                input.clear();
            } else {
                open = Some(stream);
            }
        }
        Ok(())
    }

    fn record(&self, due: Instant, is_resumed: bool) {
        let mut outcome = self.outcome.borrow_mut();
        outcome.replies += self.shape.depth as u64;
        outcome.resumed += self.shape.depth as u64 * u64::from(is_resumed);
        outcome.latencies.add(due.elapsed().as_secs_f64());
    }
}

/// Returns `None` until the whole reply is there.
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

/// Returns the same fields as HTTP/2 and HTTP/3 send them, without `:path`.
pub fn browser_field_list() -> Vec<(String, String)> {
    let start = [(":method", "GET"), (":scheme", "https"), (":authority", crate::transport::HOST)];
    let fields = BROWSER_FIELDS
        .lines()
        .filter_map(|line| line.split_once(": "))
        .filter(|(name, _)| !["Host", "Connection"].contains(name));
    start.into_iter().chain(fields).map(|(name, value)| (name.to_ascii_lowercase(), value.into())).collect()
}

/// The number of kinds of visitor. Between them they have 100 user agents and 100 referrers.
const VISITORS: usize = 300;

/// Follows links as browsers do, and checks each `Location`.
pub struct Visits {
    links: Arc<Links>,
    next: usize,
    /// What follows the path, for each kind of visitor.
    tails: Vec<Vec<u8>>,
    /// The constant location that a server without links must answer with.
    constant: Option<&'static str>,
}

impl Visits {
    pub fn new(links: Arc<Links>, seed: u32, constant: Option<&'static str>) -> Self {
        let tail = |kind: usize| {
            let fields = BROWSER_FIELDS.replace("140.0.0.0", &format!("1{:02}.0.0.0", kind % 100));
            let fields = fields.replace("//news.", &format!("//n{:03}.", kind / 3));
            format!(" HTTP/1.1\n{fields}\n").replace('\n', "\r\n").into_bytes()
        };
        Self { next: seed as usize * 600_011, links, tails: (0..VISITORS).map(tail).collect(), constant }
    }

    /// Returns the next link to ask for, and its code.
    pub fn draw(&mut self) -> (usize, &str) {
        self.next += 1;
        let link = self.links.draws[self.next % self.links.draws.len()] as usize;
        (link, &self.links.all[link].0)
    }

    /// Whether a reply is correct. h2o appends the path to its constant location, which is allowed for.
    pub fn is_right(&self, link: usize, status: &[u8], location: &[u8]) -> bool {
        status == b"302"
            && self.constant.map_or(location == self.links.all[link].1.as_bytes(), |constant| {
                location.starts_with(constant.as_bytes())
            })
    }
}

impl Script for Visits {
    /// The kind of visitor.
    type Session = Option<usize>;

    fn request(&mut self, kind: &mut Option<usize>, output: &mut Vec<u8>) -> usize {
        let (link, code) = self.draw();
        output.extend_from_slice(b"GET /");
        output.extend_from_slice(code.as_bytes());
        output.extend_from_slice(&self.tails[*kind.get_or_insert(self.next % VISITORS)]);
        link
    }

    fn take_reply(
        &self,
        _: &mut Option<usize>,
        asked: &[usize],
        done: usize,
        input: &mut &[u8],
    ) -> Result<Option<bool>> {
        take_http1_reply(input, |reply| self.is_right(asked[done], reply.status, reply.location))
    }
}
