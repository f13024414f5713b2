//! A reply as a list of fields.

use crate::clock::Now;
use crate::decide::{CORS_FIELDS, PAGE_POLICY, Reply, cache_control, format_in};
use crate::request::{Method, Peer};
use crate::responder::Responder;

/// Passes each of the reply's fields to `field`, `:status` first, and returns the content. `reply` must be the last one
/// that `responder` decided.
#[inline]
pub fn describe(
    reply: Reply,
    method: Method,
    peer: Peer,
    responder: &mut Responder,
    now: Now,
    mut field: impl FnMut(&str, &[u8]),
) -> &[u8] {
    let status = reply.status();
    field(":status", &[100, 10, 1].map(|unit| b'0' + (status / unit % 10) as u8));
    field("date", &responder.date(now));
    if peer.is_secure {
        responder.policy.secure_fields.iter().for_each(|(name, value)| field(name, value.as_bytes()));
    }
    if responder.allows_any_origin {
        CORS_FIELDS.iter().for_each(|(name, value)| field(name, value.as_bytes()));
    }
    let (text, mut buffer) = (responder.decider.text(), [0; 64]);
    let content = match reply {
        Reply::Redirect { .. } | Reply::Fallback => {
            field("location", text);
            field("cache-control", cache_control(&mut buffer, reply));
            return &[];
        }
        Reply::Document | Reply::Text | Reply::Json | Reply::Form(_) => text,
        Reply::Page(page) => {
            page.extra_field()
                .into_iter()
                .for_each(|(name, value)| field(&name.to_ascii_lowercase(), value.as_bytes()));
            page.html().as_bytes()
        }
    };
    field("content-type", reply.content_type().as_bytes());
    field("content-security-policy", PAGE_POLICY.as_bytes());
    field("cache-control", b"no-store");
    field("content-length", format_in(&mut buffer, format_args!("{}", content.len())));
    if method == Method::Head { &[] } else { content }
}
