//! Writes replies as HTTP/1.1.

use crate::decide::{CORS_FIELDS, PAGE_POLICY, Reply, cache_control};

/// What a reply says about its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Persistence {
    /// The connection stays open, which HTTP/1.1 needs no header for.
    Implied,
    KeepAlive,
    Close,
}

pub struct ReplyOptions<'a> {
    pub date: [u8; 29],
    pub persistence: Persistence,
    /// False for `HEAD`.
    pub with_body: bool,
    pub more_fields: &'a [(&'static str, String)],
    pub allows_any_origin: bool,
}

/// Writes a reply. `text` is the location of a redirect, or the content of a document.
#[inline]
pub fn reply(out: &mut Vec<u8>, reply: Reply, text: &[u8], options: &ReplyOptions<'_>) {
    start(out, reply.status(), options);
    match reply {
        Reply::Redirect { .. } | Reply::Fallback => {
            out.extend_from_slice(b"Location: ");
            out.extend_from_slice(text);
            out.extend_from_slice(b"\r\nCache-Control: ");
            out.extend_from_slice(cache_control(&mut [0; 64], reply));
            out.extend_from_slice(b"\r\nContent-Length: 0\r\n\r\n");
        }
        Reply::Document | Reply::Text | Reply::Json | Reply::Form(_) => {
            content(out, reply.content_type(), &[text], options)
        }
        Reply::Page(page) => {
            page.extra_field().into_iter().for_each(|(name, value)| field(out, name, value));
            content(out, reply.content_type(), &[page.html().as_bytes()], options);
        }
    }
}

/// Writes the error reply to input that is not a valid request.
#[cold]
pub fn refusal(out: &mut Vec<u8>, status: u16, cause: &str, options: &ReplyOptions<'_>) {
    start(out, status, options);
    content(out, "text/plain", &[cause.as_bytes(), b"\n"], options);
}

#[inline]
fn start(out: &mut Vec<u8>, status: u16, options: &ReplyOptions<'_>) {
    if status == 302 {
        out.extend_from_slice(b"HTTP/1.1 302 Found\r\nDate: ");
    } else {
        out.extend_from_slice(b"HTTP/1.1 ");
        number(out, status.into());
        out.extend_from_slice(reason(status).as_bytes());
        out.extend_from_slice(b"\r\nDate: ");
    }
    out.extend_from_slice(&options.date);
    match options.persistence {
        Persistence::Implied => out.extend_from_slice(b"\r\n"),
        Persistence::KeepAlive => out.extend_from_slice(b"\r\nConnection: keep-alive\r\n"),
        Persistence::Close => out.extend_from_slice(b"\r\nConnection: close\r\n"),
    }
    options.more_fields.iter().for_each(|(name, value)| field(out, name, value));
    if options.allows_any_origin {
        CORS_FIELDS.iter().for_each(|(name, value)| field(out, name, value));
    }
}

fn field(out: &mut Vec<u8>, name: &str, value: &str) {
    [name, ": ", value, "\r\n"].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

fn content(out: &mut Vec<u8>, content_type: &str, body: &[&[u8]], options: &ReplyOptions<'_>) {
    field(out, "Content-Type", content_type);
    field(out, "Content-Security-Policy", PAGE_POLICY);
    out.extend_from_slice(b"Cache-Control: no-store\r\nContent-Length: ");
    number(out, body.iter().map(|piece| piece.len()).sum());
    out.extend_from_slice(b"\r\n\r\n");
    if options.with_body {
        body.iter().for_each(|piece| out.extend_from_slice(piece));
    }
}

fn number(out: &mut Vec<u8>, value: usize) {
    if value >= 10 {
        number(out, value / 10);
    }
    out.push(b'0' + (value % 10) as u8);
}

fn reason(status: u16) -> &'static str {
    match status {
        200 => " OK",
        301 => " Moved Permanently",
        303 => " See Other",
        307 => " Temporary Redirect",
        308 => " Permanent Redirect",
        400 => " Bad Request",
        403 => " Forbidden",
        404 => " Not Found",
        405 => " Method Not Allowed",
        408 => " Request Timeout",
        410 => " Gone",
        414 => " URI Too Long",
        421 => " Misdirected Request",
        429 => " Too Many Requests",
        431 => " Request Header Fields Too Large",
        501 => " Not Implemented",
        503 => " Service Unavailable",
        505 => " HTTP Version Not Supported",
        _ => " ",
    }
}
