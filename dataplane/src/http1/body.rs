//! Finds the end of a small request body (RFC 9112, sections 6 and 7).

use std::borrow::Cow;

use super::head::{Framing, Head, Stop, bad, field, line_end};
use crate::limits::BODY_BYTES;

pub enum Body<'a> {
    Whole {
        content: Cow<'a, [u8]>,
        size_bytes: usize,
    },
    /// The body is too long, or the client waits for `100 Continue` before it sends it. The request is answered without
    /// the body, and the connection is closed.
    Unread,
}

/// Reads the body that `head` announces from the start of `input`.
#[inline]
pub fn read<'a>(head: &Head<'_>, input: &'a [u8]) -> Result<Body<'a>, Stop> {
    let bytes = &input[..input.len().min(BODY_BYTES)];
    let body = match head.framing {
        Framing::Length(length) if length > BODY_BYTES as u64 => return Ok(Body::Unread),
        Framing::Length(length) => bytes
            .get(..length as usize)
            .map(|content| Body::Whole { content: content.into(), size_bytes: content.len() })
            .ok_or(Stop::Partial),
        Framing::Chunked => chunks(bytes),
    };
    match body {
        Err(Stop::Partial) if head.expects_continue || input.len() >= BODY_BYTES => Ok(Body::Unread),
        other => other,
    }
}

#[cold]
fn chunks(bytes: &[u8]) -> Result<Body<'static>, Stop> {
    let mut content = Vec::new();
    let mut at = 0;
    loop {
        let end = line_end(bytes, at)?;
        let size = chunk_size(&bytes[at..end]).ok_or(bad("a chunk does not begin with its size"))?;
        at = end + 2;
        if size == 0 {
            break;
        } else if size > BODY_BYTES as u64 {
            return Ok(Body::Unread);
        }
        let chunk = bytes.get(at..at + size as usize + 2).ok_or(Stop::Partial)?;
        content.extend_from_slice(chunk.strip_suffix(b"\r\n").ok_or(bad("a chunk is longer than its size"))?);
        at += chunk.len();
    }
    while let Some((_, _, next)) = field(bytes, at)? {
        at = next;
    }
    Ok(Body::Whole { content: content.into(), size_bytes: at + 2 })
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let (digits, rest) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    if !rest.is_empty() && !rest.trim_ascii_start().starts_with(b";") {
        return None;
    }
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
