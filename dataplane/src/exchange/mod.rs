//! One request and its reply as lists of fields, which is what HTTP/2 and HTTP/3 have in common.

mod fields;
mod response;

pub use self::fields::{CheckedField, Fields, Role};
pub use self::response::describe;
use crate::clock::Now;
use crate::decide::{Decision, Need, Page, Reply};
use crate::limits::BODY_BYTES;
use crate::request::Peer;
use crate::responder::{Responder, Wait};

#[derive(Default)]
pub struct Exchange {
    pub fields: Fields,
    body: Vec<u8>,
    body_bytes: usize,
    wait: Wait,
}

impl Exchange {
    /// Prepares for the next request, and keeps the allocated memory.
    #[inline]
    pub fn clear(&mut self) {
        self.fields.clear();
        self.body.clear();
        (self.body_bytes, self.wait) = (0, Wait::default());
    }

    /// Appends to the body. Returns false once the body is too long. The request is then answered without it.
    pub fn add_body(&mut self, content: &[u8]) -> bool {
        self.body_bytes += content.len();
        if self.body_bytes <= BODY_BYTES {
            self.body.extend_from_slice(content);
        } else {
            self.body = Vec::new();
        }
        self.body_bytes <= BODY_BYTES
    }

    /// Whether the body of a finished request is as long as its `Content-Length` said.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.fields.content_length().is_none_or(|length| length == self.body_bytes as u64)
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_pending()
    }

    pub fn size_bytes(&self) -> usize {
        self.fields.size_bytes() + self.body.len()
    }

    /// Returns the reply, or `None` while the request waits for the control plane.
    #[inline]
    pub fn answer(&mut self, peer: Peer, responder: &mut Responder, now: Now) -> Option<Reply> {
        if self.fields.is_too_long() {
            responder.metrics.count_reply(Page::FieldsTooLong.status());
            return Some(Reply::Page(Page::FieldsTooLong));
        }
        let request = self.fields.request(&self.body, peer, &responder.policy);
        while !self.wait.is_pending() {
            match responder.respond(&request, self.wait.fetched(responder), now) {
                Decision::Reply(reply) => return Some(reply),
                // Early data can be replayed, and a replay must not spend a visit, try a password or file a report. So
                // these wait until the handshake is complete.
                Decision::Need(need) if responder.is_early && need != Need::CatchUp => return None,
                Decision::Need(need) => self.wait.ask(need, responder),
            }
        }
        None
    }
}
