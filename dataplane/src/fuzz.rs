//! The edge's parsers, without sockets, for the targets in `fuzz/`. This interface is not stable.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use carom_link::{Arm, Behaviour, Gate, Record, Routing, Rule, State};
use carom_snapshot::{Lineage, Snapshot};
use carom_wire::FeedReply;

pub use crate::client::{ProxyHeader, parse_proxy_header};
use crate::decide::CatchUp;
use crate::feed::{Journal, Replica};
pub use crate::frames::frame;
#[cfg(feature = "http3")]
pub use crate::http3::fuzz::{read_http3_stream, write_http3_field};
use crate::links::{Generation, Links};
use crate::policy::Policy;
use crate::request::Peer;
use crate::responder::{Next, Progress, Responder};
use crate::testing::{NOW, TestLink, dead, key, live, serving, with, write_snapshot};
use crate::{frames, http1, http2};

/// A request path for each kind of link.
pub const PATHS: [&str; 7] = ["a", "CAF%C3%89", "docs/x/y?q=1", "ruled?v=1", "secret", "gone", "a+"];

static LINKS: LazyLock<Arc<Links>> = LazyLock::new(|| serving(&links(), true));

fn links() -> Vec<TestLink> {
    let forwarding = Behaviour { forward_path: true, forward_query: true, ..Behaviour::default() };
    let rule = Rule { language: vec!["de".into()], url: "https://example.com/de".into(), ..Rule::default() };
    let routing = Routing { rules: vec![rule], split: vec![Arm { url: "https://example.com/b".into(), weight: 1 }] };
    let record =
        |routing, gate| Record::encode_with(1, State::Active, &forwarding, "https://example.com/", routing, gate);
    vec![
        live("a", "https://example.com/a"),
        live("~café", "https://www.example.com/"),
        with("docs", "https://example.com/docs?a#b", forwarding.clone()),
        (key("ruled"), record(&routing, Gate::default())),
        (key("secret"), record(&Routing::default(), Gate { has_password: true, has_visit_limit: false })),
        dead("gone", State::Revoked),
    ]
}

/// Writes a snapshot of the links of [`PATHS`], and of `more` plain links.
pub fn write_sample_snapshot(path: &Path, more: usize) {
    let others = (0..more).map(|n| live(&n.to_string(), "https://example.com/a"));
    write_snapshot(path, &links().into_iter().chain(others).collect::<Vec<_>>(), Lineage::default(), true);
}

/// The size of the HTTP/1.1 head that `input` begins with.
pub use crate::bench::parse as head_bytes;

/// Returns all that a connection from a trusted proxy is sent, if `input` arrives in pieces of this size.
pub fn converse(is_http2: bool, input: &[u8], piece_bytes: usize) -> Vec<u8> {
    converse_with(&LINKS, is_http2, input, piece_bytes)
}

fn converse_with(links: &Arc<Links>, is_http2: bool, input: &[u8], piece_bytes: usize) -> Vec<u8> {
    let trusted_proxies = vec![ipnet::IpNet::new_assert([127, 0, 0, 0].into(), 8)];
    let policy = Policy { trusted_proxies, country_header: Some("x-country".into()), ..Policy::default() };
    let mut responder = Responder::new(links.clone(), Arc::new(policy), Arc::default(), None);
    let peer = Peer::new([127, 0, 0, 1].into(), false, &responder.policy);
    let (mut first, mut second) = (http1::Engine::new(peer), is_http2.then(|| http2::Engine::new(peer, NOW.uptime)));
    let (mut held, mut said, mut peeker) = (Vec::new(), Vec::new(), http2::PathPeeker::default());
    for piece in input.chunks(piece_bytes) {
        held.extend_from_slice(piece);
        responder.prefetch_links(http1::head::peek_path(&held).into_iter());
        loop {
            let mut output = Vec::new();
            let Progress { consumed_bytes, next, .. } = match &mut second {
                Some(engine) => engine.advance(&held, &mut output, &mut responder, &mut peeker, NOW),
                None => first.advance(&held, &mut output, &mut responder, CatchUp::Standalone, NOW),
            };
            held.drain(..consumed_bytes);
            said.append(&mut output);
            match next {
                Next::Advance => {}
                Next::Read => break,
                Next::Close { .. } => return said,
                Next::Wait(need) => panic!("there is no control plane to wait for: {need:?}"),
            }
        }
        assert!(held.len() < crate::limits::INPUT_BYTES, "a full buffer must hold a whole request");
    }
    said
}

/// Returns the replies to requests for [`PATHS`].
fn visit(links: &Arc<Links>) -> Vec<u8> {
    let requests = PATHS.map(|path| format!("GET /{path} HTTP/1.1\r\nHost: h\r\nAccept-Language: de\r\n\r\n")).concat();
    converse_with(links, false, requests.as_bytes(), usize::MAX)
}

pub fn visit_snapshot(snapshot: Snapshot) -> Vec<u8> {
    let links = Arc::<Links>::default();
    links.publish(Some(Arc::new(Generation::new(Arc::new(snapshot), None))));
    visit(&links)
}

/// Applies `change` to an edge that is at sequence 10 of origin 1 and epoch 1, and then requests [`PATHS`] from it.
fn visit_after(change: impl FnOnce(&mut Replica)) -> Vec<u8> {
    let links = Arc::<Links>::default();
    let mut replica = Replica::new(links.clone(), 1 << 20);
    LINKS.current.load().iter().for_each(|generation| replica.install(generation.snapshot.clone()));
    replica.start_serving();
    change(&mut replica);
    visit(&links)
}

pub fn visit_after_reply(reply: &FeedReply) -> Vec<u8> {
    visit_after(|replica| _ = replica.apply(&Default::default(), reply, NOW.uptime))
}

pub fn visit_after_journal(path: &Path) -> Vec<u8> {
    visit_after(|replica| _ = Journal::replay(path, replica))
}

/// Returns a spool file's batches, up to the first that is damaged.
pub fn read_spool(file: &File) -> Vec<Vec<u8>> {
    let mut offset = frames::HEADER_BYTES;
    let batches = std::iter::from_fn(|| frames::read(file, &mut offset).ok()?);
    crate::clicks::SPOOL_FORMAT.check(file).map(|()| batches.collect()).unwrap_or_default()
}
