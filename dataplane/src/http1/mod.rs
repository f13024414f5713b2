//! The HTTP/1.1 and 1.0 engine. It takes bytes and a time and returns bytes, so any runtime can drive it.

mod body;
mod encode;
pub mod head;
#[cfg(test)]
mod tests;

use self::body::Body;
use self::encode::{Persistence, ReplyOptions};
use self::head::Stop;
use crate::clock::Now;
use crate::decide::{Decision, Fetched};
use crate::limits::OUTPUT_BYTES;
use crate::request::{FORWARDED_FOR, Method, Peer, Request};
use crate::responder::{Next, Progress, Responder};

/// How many pipelined requests have their links prefetched together.
const PREFETCHED_REQUESTS: u32 = 32;

/// The state of one connection.
pub struct Engine {
    peer: Peer,
    /// Close once the requests that have arrived are answered.
    pub draining: bool,
}

impl Engine {
    pub fn new(peer: Peer) -> Self {
        Self { peer, draining: false }
    }

    /// Answers the whole requests in `input`, in order. Any catch-up in `fetched` must have begun after all of `input`
    /// arrived. Its verdict applies only to the first request.
    pub fn advance<'a>(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        responder: &mut Responder,
        fetched: impl Into<Fetched<'a>>,
        now: Now,
    ) -> Progress {
        let (mut rest, mut replies, mut fetched) = (input, 0, fetched.into());
        let mut step = Ok(None);
        let next = loop {
            match step {
                Ok(None) if rest.is_empty() => break Next::Read,
                Ok(None) if output.len() >= OUTPUT_BYTES => break Next::Advance,
                Ok(None) => {}
                Ok(Some(next)) => break next,
                // Old clients send an empty line after a body. It is dropped, so that it does not start the timeout of
                // another request.
                Err(Stop::Partial) if rest == b"\r\n" => {
                    rest = &[];
                    break Next::Read;
                }
                Err(Stop::Partial) => break Next::Read,
                Err(Stop::Refuse(status, cause)) => {
                    let is_head = rest[head::empty_line_bytes(rest)..].starts_with(b"HEAD ");
                    refuse(status, cause, !is_head, output, responder, now);
                    break Next::Close { linger: true };
                }
            }
            let before_bytes = output.len();
            step = self.answer(&mut rest, output, responder, fetched, now);
            fetched.verdict = None;
            replies += u32::from(output.len() > before_bytes);
            if replies % PREFETCHED_REQUESTS == 1 && !rest.is_empty() {
                responder.prefetch_links(head::peek_pipelined_paths(rest).take(PREFETCHED_REQUESTS as usize));
            }
        };
        Progress { consumed_bytes: input.len() - rest.len(), replies, next }
    }

    /// Answers the first request of `input` and removes it. Returns `None` if the next request may be answered too.
    #[inline]
    fn answer(
        &self,
        input: &mut &[u8],
        output: &mut Vec<u8>,
        responder: &mut Responder,
        fetched: Fetched<'_>,
        now: Now,
    ) -> Result<Option<Next>, Stop> {
        let head = head::parse(input)?;
        let (head_bytes, after_head) = input.split_at(head.size_bytes);
        let body = body::read(&head, after_head)?;
        let (content, rest) = match &body {
            Body::Whole { content, size_bytes } => (&content[..], Some(&after_head[*size_bytes..])),
            Body::Unread => (&[][..], None),
        };
        let policy = &*responder.policy;
        let (client, country) = self.peer.visitor(policy, || {
            let country = policy
                .country_header
                .as_ref()
                .and_then(|name| head::values_of(head_bytes, name.as_bytes()).next_back());
            (head::values_of(head_bytes, FORWARDED_FOR), country)
        });
        let request = Request {
            method: head.method,
            host: head.host,
            path: head.path,
            query: head.query,
            user_agent: head.user_agent,
            referrer: head.referrer,
            accept_language: head.accept_language,
            prefetch: head.prefetch,
            body: content,
            client,
            is_secure: self.peer.is_secure,
            country,
        };
        let reply = match responder.respond(&request, fetched, now) {
            Decision::Reply(reply) => reply,
            Decision::Need(need) => return Ok(Some(Next::Wait(need))),
        };

        let stays = head.keep_alive && rest.is_some_and(|rest| !self.draining || !rest.is_empty());
        let persistence = match (stays, head.is_http_10) {
            (false, _) => Persistence::Close,
            (true, true) => Persistence::KeepAlive,
            (true, false) => Persistence::Implied,
        };
        let (date, with_body) = (responder.date(now), head.method != Method::Head);
        let more_fields = if self.peer.is_secure { &responder.policy.secure_fields[..] } else { &[] };
        let options =
            ReplyOptions { date, persistence, with_body, more_fields, allows_any_origin: responder.allows_any_origin };
        encode::reply(output, reply, responder.decider.text(), &options);
        *input = rest.unwrap_or_default();
        // Only a client that asked for the close, and has sent nothing more, is known to be done.
        Ok((!stays).then(|| Next::Close { linger: head.keep_alive || rest.is_none_or(|rest| !rest.is_empty()) }))
    }
}

/// Writes the last reply of a connection that has sent no request which could be answered.
pub fn refuse(status: u16, cause: &str, with_body: bool, output: &mut Vec<u8>, responder: &mut Responder, now: Now) {
    responder.metrics.count_reply(status);
    let options = ReplyOptions {
        date: responder.date(now),
        persistence: Persistence::Close,
        with_body,
        more_fields: &[],
        allows_any_origin: false,
    };
    encode::refusal(output, status, cause, &options);
}
