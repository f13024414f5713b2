//! The stages of answering a request, without sockets, for the benchmarks. This interface is not stable.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use carom_snapshot::Snapshot;

use crate::clicks::{self, Batcher, RingReader};
use crate::client::UNKNOWN_COUNTRY;
use crate::clock::{Clock, Now};
use crate::decide::{CatchUp, Decision, EdgeView};
use crate::http1::{self, Engine};
pub use crate::http2::FieldDecoder;
use crate::http2::PathPeeker;
use crate::links::{Generation, Links, Site};
use crate::request::{Method, Peer, Request};
use crate::responder::Responder;

const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Returns the size of the HTTP/1.1 request head that `input` begins with.
pub fn parse(input: &[u8]) -> Option<usize> {
    std::hint::black_box(http1::head::parse(input)).ok().map(|head| head.size_bytes)
}

/// Everything that one serving core of an edge has, except its sockets.
pub struct Rig {
    links: Arc<Links>,
    generation: Arc<Generation>,
    site: Site,
    responder: Responder,
    engine: Engine,
    peeker: PathPeeker,
    ring: RingReader,
    batcher: Batcher,
    now: Now,
}

impl Rig {
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        let (links, generation) = (Arc::new(Links::default()), Arc::new(Generation::new(snapshot, None)));
        links.publish(Some(generation.clone()));
        let (writer, ring) = clicks::ring();
        let responder = Responder::new(links.clone(), Arc::default(), Arc::default(), Some(writer));
        let engine = Engine::new(Peer::new(CLIENT, false, &responder.policy));
        let (batcher, now) =
            (Batcher::new("bench", 1, "secret", Arc::default(), Default::default()), Clock::synchronised().now());
        Self {
            links,
            generation,
            site: Site::default(),
            responder,
            engine,
            peeker: PathPeeker::default(),
            ring,
            batcher,
            now,
        }
    }

    /// Looks up visitors' countries in this MaxMind DB file from now on.
    pub fn read_geoip(&self, path: &std::path::Path) -> Result<(), crate::error::Error> {
        crate::reload::Reloader::new(path, self.links.geography.clone(), crate::client::Countries::load).map(drop)
    }

    /// Returns the status of a `GET` of `path`, which has no leading slash.
    pub fn decide(&mut self, path: &[u8]) -> Option<u16> {
        let generation = Some(&*self.generation);
        let view = EdgeView {
            links: &self.links,
            generation,
            max_stale: None,
            site: &self.site,
            shared_seconds: 0,
            fetched: CatchUp::Standalone.into(),
        };
        match self.responder.decider.decide(&get(path), &view, self.now) {
            Decision::Reply(reply) => Some(reply.status()),
            Decision::Need(_) => None,
        }
    }

    /// Answers the whole requests in `input`, and returns how many bytes they took.
    pub fn advance(&mut self, input: &[u8], output: &mut Vec<u8>) -> usize {
        self.engine.advance(input, output, &mut self.responder, CatchUp::Standalone, self.now).consumed_bytes
    }

    /// Answers a whole HTTP/2 connection, and returns the number of replies.
    pub fn converse_in_http2(&mut self, mut input: &[u8], output: &mut Vec<u8>) -> u32 {
        let mut engine = crate::http2::Engine::new(Peer::new(CLIENT, false, &self.responder.policy), self.now.uptime);
        let mut replies = 0;
        while !input.is_empty() {
            output.clear();
            let progress = engine.advance(input, output, &mut self.responder, &mut self.peeker, self.now);
            assert!(progress.consumed_bytes > 0, "the input ends within a frame");
            (input, replies) = (&input[progress.consumed_bytes..], replies + progress.replies);
        }
        replies
    }

    pub fn discard_clicks(&mut self) {
        self.ring.take(|_| {});
    }

    /// Turns the clicks in the ring buffer into an encoded batch, as the shipper does, and returns their number.
    pub fn ship(&mut self) -> usize {
        while self.ring.take(|click| self.batcher.add(&click)) > 0 {}
        let batch = self.batcher.seal();
        std::hint::black_box(carom_wire::Message::encode_to_vec(&batch));
        batch.len()
    }
}

pub(crate) fn get(path: &[u8]) -> Request<'_> {
    Request {
        method: Method::Get,
        host: b"",
        path,
        query: b"",
        user_agent: b"",
        referrer: b"",
        accept_language: b"",
        prefetch: false,
        body: b"",
        client: CLIENT,
        is_secure: false,
        country: UNKNOWN_COUNTRY,
    }
}
