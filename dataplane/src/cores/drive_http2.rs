//! Drives the HTTP/2 engine over one socket.

use super::socket::Socket;
use super::timeouts::Phase;
use crate::http2::Engine;
use crate::responder::Next;

pub async fn run(socket: &mut Socket, mut engine: Box<Engine>) {
    let mut asked_at = None;
    loop {
        let now = socket.core.now();
        engine.draining = socket.core.draining.get();
        let resumed_from = asked_at.filter(|_| engine.can_resume());
        let progress = {
            let (mut responder, mut peeker) = (socket.core.responder.borrow_mut(), socket.core.peeker.borrow_mut());
            engine.advance(&socket.input, &mut socket.output, &mut responder, &mut peeker, now)
        };
        socket.input.drain(..progress.consumed_bytes);
        if !socket.output.is_empty() {
            let Some(sent) = socket.write(now.uptime, matches!(progress.next, Next::Close { .. })).await else {
                return;
            };
            socket.core.record_latency(resumed_from.unwrap_or(now.uptime), sent.uptime, progress.replies);
        }

        let is_waiting = matches!(progress.next, Next::Wait(_));
        asked_at = is_waiting.then(|| asked_at.filter(|_| resumed_from.is_none()).unwrap_or(now.uptime));
        match engine.waiting_for_client_since() {
            Some(since) => socket.enter(Phase::Reading, since),
            None if is_waiting => socket.enter(Phase::Waiting, now.uptime),
            None => socket.enter(Phase::Idle, engine.idle_since()),
        }
        match progress.next {
            Next::Advance => {}
            Next::Close { .. } => return socket.linger().await,
            Next::Wait(_) if !socket.readable_or(|| engine.can_resume()).await => {}
            Next::Read | Next::Wait(_) if socket.read().await && !socket.has_timed_out() => {}
            Next::Read | Next::Wait(_) => break,
        }
    }
    let has_timed_out = socket.has_timed_out();
    // Most clients close as soon as they have their redirect. Sending GOAWAY then would only get a TCP reset.
    if !has_timed_out && socket.tls.as_ref().is_some_and(|tls| !tls.wants_to_send()) {
        return;
    }
    engine.send_goaway(&mut socket.output);
    socket.finish().await;
    if has_timed_out {
        socket.linger().await;
    }
}
