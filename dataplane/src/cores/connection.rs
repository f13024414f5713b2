//! Finds out what a new connection speaks: a PROXY header, TLS, and then HTTP/1.1 or HTTP/2.

use std::net::IpAddr;
use std::rc::Rc;

use monoio::net::TcpStream;

use super::drive_http1::Ended;
use super::socket::Socket;
use super::timeouts::Phase;
use super::{Core, TlsSetup, drive_http1, drive_http2};
use crate::client::{ProxyHeader, parse_proxy_header};
use crate::clock::Uptime;
use crate::http2::PREFACE;
use crate::limits::{INPUT_BYTES, INPUT_START_BYTES};
use crate::request::Peer;
use crate::tls::{Hello, Session};
use crate::{http1, http2};

/// The length of the first line of HTTP/2's preface, which no HTTP/1.1 request begins with.
const HTTP2_LINE_BYTES: usize = 16;

/// A ClientHello is parsed from its start after each read. If it needs more reads than this, the default TLS settings
/// are used.
const HELLO_READS: usize = 16;

/// The state of a connection without TLS, as it moves between a task and the multishot loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    New,
    /// It speaks HTTP/1.1.
    Open,
    /// As in [`Next::Close`](crate::responder::Next::Close).
    Closing {
        linger: bool,
    },
}

pub fn start(core: &Rc<Core>, stream: TcpStream, address: IpAddr, secure: Option<TlsSetup>) {
    let peer = Peer::new(address, secure.is_some(), &core.responder.borrow().policy);
    let socket = Box::new(Socket::new(core.clone(), stream, peer));
    match &mut *core.multishot.borrow_mut() {
        Some(multishot) if !peer.is_proxy && !peer.is_secure => multishot.admit(socket, peer, Stage::New),
        _ => drop(monoio::spawn(run(socket, peer, Stage::New, secure))),
    }
}

/// Starts a task for a connection that leaves the multishot loop. It may have unanswered input and unsent output.
pub fn resume_as_task(socket: Box<Socket>, peer: Peer, stage: Stage) {
    if stage != (Stage::Closing { linger: false }) || !socket.output.is_empty() {
        monoio::spawn(run(socket, peer, stage, None));
    }
}

async fn run(mut socket: Box<Socket>, mut peer: Peer, stage: Stage, secure: Option<TlsSetup>) -> Option<()> {
    socket.prepare_for_task().await?;
    // The rarer paths are boxed, so that a plain connection does not carry their state.
    match stage {
        Stage::New => {
            if peer.is_proxy {
                peer = Box::pin(take_proxy_header(&mut socket, peer)).await?;
            }
            if speaks_http2(&mut socket, secure).await? {
                socket.core.metrics.connections_http2.increment();
                let engine = http2::Engine::new(peer, socket.core.now().uptime);
                Box::pin(drive_http2::run(&mut socket, Box::new(engine))).await;
                return None;
            }
        }
        Stage::Open => {}
        Stage::Closing { linger } => {
            linger.then(|| Box::pin(socket.linger()))?.await;
            return None;
        }
    }
    if drive_http1::run(&mut socket, http1::Engine::new(peer)).await == Ended::Idle {
        socket.core.clone().multishot.borrow_mut().as_mut()?.admit(socket, peer, Stage::Open);
    }
    None
}

async fn speaks_http2(socket: &mut Socket, secure: Option<TlsSetup>) -> Option<bool> {
    if let Some(secure) = secure {
        return Box::pin(tls_handshake(socket, secure)).await;
    }
    while socket.input.len() < HTTP2_LINE_BYTES && PREFACE.starts_with(&socket.input) {
        socket.read().await.then_some(())?;
    }
    Some(socket.input.starts_with(&PREFACE[..HTTP2_LINE_BYTES]))
}

async fn take_proxy_header(socket: &mut Socket, peer: Peer) -> Option<Peer> {
    loop {
        match parse_proxy_header(&socket.input) {
            ProxyHeader::Absent => return Some(peer),
            ProxyHeader::Partial => socket.read().await.then_some(())?,
            ProxyHeader::Malformed => return refuse(socket, "the PROXY header is malformed or too long").await,
            ProxyHeader::Whole { size_bytes, client } => {
                socket.input.drain(..size_bytes);
                return Some(Peer::new(
                    client.unwrap_or(peer.address),
                    peer.is_secure,
                    &socket.core.responder.borrow().policy,
                ));
            }
        }
    }
}

/// Performs the TLS handshake, and returns whether the client has chosen HTTP/2. The handshake counts against the
/// timeout of the first request.
async fn tls_handshake(socket: &mut Socket, secure: TlsSetup) -> Option<bool> {
    if socket.input.is_empty() {
        socket.read().await.then_some(())?;
    }
    if socket.input[0].is_ascii_uppercase() {
        return refuse(socket, "this port speaks HTTPS").await;
    }
    let mut reads = 1;
    let hello = loop {
        match Hello::read(&socket.input) {
            Some(hello) => break hello,
            None if reads == HELLO_READS || socket.input.len() >= INPUT_BYTES => break Hello::default(),
            None if socket.read().await => reads += 1,
            None => {
                socket.core.metrics.handshakes_failed.increment();
                return None;
            }
        }
    };
    if let Some((admin, host)) = secure.admin.as_ref().zip(hello.host.as_ref())
        && host.eq_ignore_ascii_case(admin.host.as_bytes())
    {
        (admin.take_over)(socket.duplicate().ok()?, std::mem::take(&mut socket.input));
        return None;
    }

    let (core, began) = (socket.core.clone(), socket.enter_keeping_time(Phase::Waiting));
    let answer_hello = || {
        let received = std::mem::replace(&mut socket.input, Vec::with_capacity(INPUT_START_BYTES));
        let session = socket.tls.insert(Box::new(Session::new(secure.configs.for_hello(&hello), received)?));
        Some(session.decrypt(&mut socket.input))
    };
    let queued_at = Uptime::read();
    let mut is_open = core.handshakes.run_when_admitted(&core.notifier, answer_hello).await?;
    // The time spent in the queue does not count against the client's timeout.
    socket.enter(Phase::Reading, began.after(Uptime::read().since(queued_at)));
    while is_open && socket.tls.as_ref()?.is_handshaking() {
        is_open = socket.read().await;
    }
    if !is_open {
        core.metrics.handshakes_failed.increment();
        socket.finish().await;
        return None;
    }
    let session = socket.tls.as_ref()?;
    core.metrics.handshakes_resumed.add(session.is_resumed().into());
    Some(session.speaks_http2())
}

async fn refuse<T>(socket: &mut Socket, cause: &str) -> Option<T> {
    http1::refuse(400, cause, true, &mut socket.output, &mut socket.core.responder.borrow_mut(), socket.core.now());
    socket.finish().await;
    socket.linger().await;
    None
}
