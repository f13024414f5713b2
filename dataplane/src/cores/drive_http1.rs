//! Drives the HTTP/1.1 engine over one socket.

use super::socket::Socket;
use super::timeouts::Phase;
use crate::clock::Now;
use crate::http1::{self, Engine};
use crate::responder::{Next, Wait};

#[derive(PartialEq, Eq)]
pub enum Ended {
    /// The connection can wait for its next request in the multishot loop.
    Idle,
    Closed,
}

pub async fn run(socket: &mut Socket, mut engine: Engine) -> Ended {
    loop {
        match answer(socket, &mut engine).await {
            Some(Next::Read) if socket.can_return_to_multishot() => return Ended::Idle,
            Some(Next::Read) if socket.read().await => {}
            Some(Next::Read) => break,
            Some(Next::Close { linger: true }) => {
                Box::pin(socket.linger()).await;
                return Ended::Closed;
            }
            _ => return Ended::Closed,
        }
    }
    if !socket.input.is_empty() && socket.has_timed_out() {
        let (cause, now) = ("the request took too long to arrive", socket.core.now());
        http1::refuse(408, cause, true, &mut socket.output, &mut socket.core.responder.borrow_mut(), now);
    }
    socket.finish().await;
    Ended::Closed
}

/// Answers the whole requests in the input, and leaves the rest there. Returns `None` if the client is gone.
#[inline]
async fn answer(socket: &mut Socket, engine: &mut Engine) -> Option<Next> {
    let arrived = socket.core.now();
    let (mut now, mut done_bytes) = (arrived, 0);
    let (mut wait, mut has_replied) = (Wait::default(), false);
    loop {
        engine.draining = socket.core.draining.get();
        let progress = {
            let responder = &mut *socket.core.responder.borrow_mut();
            let fetched = wait.fetched(responder);
            let progress = engine.advance(&socket.input[done_bytes..], &mut socket.output, responder, fetched, now);
            if progress.replies > 0 {
                wait.start_next_request();
            }
            if let Next::Wait(need) = progress.next {
                wait.ask(need, responder);
            }
            progress
        };
        done_bytes += progress.consumed_bytes;
        has_replied |= progress.replies > 0;
        if !socket.output.is_empty() {
            now = socket.write(now.uptime, matches!(progress.next, Next::Close { .. })).await?;
            socket.core.record_latency(arrived.uptime, now.uptime, progress.replies);
        }
        match progress.next {
            Next::Advance => {}
            Next::Wait(_) => {
                socket.enter(Phase::Waiting, now.uptime);
                while wait.is_pending() {
                    socket.core.waiters.next_wakeup().await;
                }
                now = socket.core.now();
            }
            Next::Read => {
                await_more(socket, done_bytes, has_replied, now);
                return Some(Next::Read);
            }
            close @ Next::Close { .. } => return Some(close),
        }
    }
}

/// Starts the timeout for what the connection now waits for. A request's timeout runs from its first byte, so more
/// bytes of the same request do not restart it.
#[inline]
fn await_more(socket: &mut Socket, done_bytes: usize, has_replied: bool, now: Now) {
    socket.input.drain(..done_bytes);
    match (socket.input.is_empty(), has_replied) {
        (true, true) => socket.enter(Phase::Idle, now.uptime),
        (false, true) => socket.enter(Phase::Reading, now.uptime),
        (false, false) => socket.core.timeouts.borrow_mut().begin_request(socket.slot, now.uptime),
        // Only an empty line or a TLS record without data has arrived, and neither extends the timeout.
        (true, false) => {}
    }
}
