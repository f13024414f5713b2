//! Parses a request line and its fields (RFC 9112, sections 2 to 6), keeping only what a redirect needs.
//!
//! Where the RFC lets a server either repair or refuse a request, this refuses it, because a proxy in front might
//! repair it differently.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use memchr::{memchr, memchr2, memchr3};

use crate::limits::HEAD_BYTES;
use crate::request::scan::{PlainField, find_control, find_token_end};
use crate::request::{Header, Method, is_host};

#[derive(Debug)]
pub struct Head<'a> {
    pub size_bytes: usize,
    pub method: Method,
    pub path: &'a [u8],
    pub query: &'a [u8],
    pub is_http_10: bool,
    pub host: &'a [u8],
    pub user_agent: &'a [u8],
    pub referrer: &'a [u8],
    pub accept_language: &'a [u8],
    pub prefetch: bool,
    pub keep_alive: bool,
    pub expects_continue: bool,
    pub framing: Framing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
}

/// Why parsing ended without a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Partial,
    /// Answer with this status and cause, and close.
    Refuse(u16, &'static str),
}

pub const fn bad(cause: &'static str) -> Stop {
    Stop::Refuse(400, cause)
}

#[inline]
pub fn parse(input: &[u8]) -> Result<Head<'_>, Stop> {
    let bytes = &input[..input.len().min(HEAD_BYTES)];
    let beyond_limit = |status, cause| {
        move |stop| if stop == Stop::Partial && input.len() >= HEAD_BYTES { Stop::Refuse(status, cause) } else { stop }
    };
    let mut head = request_line(bytes).map_err(beyond_limit(414, "the request line is longer than 16 KiB"))?;
    fields(bytes, &mut head).map_err(beyond_limit(431, "the header fields are longer than 16 KiB"))?;
    Ok(head)
}

/// Guesses the code of a request that has not been parsed, so that its link can be prefetched. Returns `None` if the
/// code is long.
#[inline]
pub fn peek_path(input: &[u8]) -> Option<&[u8]> {
    let rest = input.strip_prefix(b"GET /")?;
    Some(&rest[..rest.iter().take(32).position(|&byte| byte == b' ' || byte == b'?')?])
}

/// Guesses the code of each request in a pipeline.
#[inline]
pub fn peek_pipelined_paths(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    static START: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("GET /"));
    START.find_iter(input).filter_map(|at| peek_path(&input[at..]))
}

/// Returns the value of each field called `name`, which is in lower case, in a head that has been parsed.
pub fn values_of<'a>(head: &'a [u8], name: &'a [u8]) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    head.split(|&byte| byte == b'\n').filter_map(move |line| {
        let (start, value) = line.split_at_checked(name.len())?;
        start.eq_ignore_ascii_case(name).then_some(value.strip_prefix(b":")?.trim_ascii())
    })
}

/// Returns the position of the CR that ends the line in which `from` lies.
#[inline]
pub fn line_end(bytes: &[u8], mut from: usize) -> Result<usize, Stop> {
    loop {
        let at = find_control(bytes, from).ok_or(Stop::Partial)?;
        match bytes[at..] {
            [b'\r', b'\n', ..] => return Ok(at),
            [b'\r'] => return Err(Stop::Partial),
            [b'\t', ..] => from = at + 1,
            _ => return Err(bad("a line holds a control character, or does not end in CR LF")),
        }
    }
}

/// Returns the length of the empty lines that may come before a request (RFC 9112, section 2.2).
#[inline]
pub fn empty_line_bytes(bytes: &[u8]) -> usize {
    2 * bytes.chunks_exact(2).take_while(|pair| pair == b"\r\n").count()
}

#[inline]
fn request_line(bytes: &[u8]) -> Result<Head<'_>, Stop> {
    const MALFORMED: Stop = bad("the request line is not METHOD, a space, the target, a space and HTTP/1.1");
    let start = empty_line_bytes(bytes);
    let end = line_end(bytes, start)?;
    let line = &bytes[start..end];
    let (method, rest) = match line.strip_prefix(b"GET ") {
        Some(rest) => (&line[..3], rest),
        None => {
            let (method, rest) = line.split_at(find_token_end(line, 0).filter(|&at| at > 0).ok_or(MALFORMED)?);
            (method, rest.strip_prefix(b" ").ok_or(MALFORMED)?)
        }
    };
    let (target, is_http_10) = match rest.split_last_chunk() {
        Some((target, &[b' ', b'H', b'T', b'T', b'P', b'/', major @ b'0'..=b'9', b'.', minor @ b'0'..=b'9'])) => {
            if major != b'1' {
                return Err(Stop::Refuse(505, "this is not the start of HTTP/1.0, 1.1 or 2"));
            }
            (target, minor == b'0')
        }
        _ => return Err(MALFORMED),
    };

    let (host, mut path) = match target {
        [b'/', path @ ..] => (&[][..], path),
        _ => other_target(method, target)?,
    };
    let mut query = &[][..];
    // Most targets are a short code and nothing else, and one pass is enough to see that.
    if path.iter().any(|&byte| byte <= b'#' || byte == b'?') {
        if memchr2(b' ', b'\t', path).is_some() {
            return Err(MALFORMED);
        }
        path = &path[..memchr(b'#', path).unwrap_or(path.len())];
        if let Some(mark) = memchr(b'?', path) {
            (path, query) = (&path[..mark], &path[mark + 1..]);
        }
    }
    Ok(Head {
        size_bytes: end + 2,
        method: Method::of(method),
        path,
        query,
        is_http_10,
        host,
        user_agent: &[],
        referrer: &[],
        accept_language: &[],
        prefetch: false,
        // What follows a CONNECT may be meant for a tunnel.
        keep_alive: method != b"CONNECT",
        expects_continue: false,
        framing: Framing::Length(0),
    })
}

/// Returns the host and the path of a target in absolute, authority or asterisk form.
#[cold]
fn other_target<'a>(method: &[u8], target: &'a [u8]) -> Result<(&'a [u8], &'a [u8]), Stop> {
    if (method == b"OPTIONS" && target == b"*") || (method == b"CONNECT" && is_host(target)) {
        return Ok((&[], &[]));
    }
    let after =
        |scheme: &[u8]| target.split_at_checked(scheme.len()).filter(|(start, _)| start.eq_ignore_ascii_case(scheme));
    let (_, rest) = after(b"http://").or(after(b"https://")).ok_or(bad("the target is no path and no http address"))?;
    let (host, path) = rest.split_at(memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len()));
    if host.is_empty() || !is_host(host) {
        return Err(bad("the target's host is not valid"));
    }
    Ok((host, path.strip_prefix(b"/").unwrap_or(path)))
}

#[inline]
fn fields<'a>(bytes: &'a [u8], head: &mut Head<'a>) -> Result<(), Stop> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<'a>(bytes: &'a [u8], head: &mut Head<'a>) -> Result<(), Stop> {
            fields_with(bytes, head, |at| crate::request::scan::find_plain_field(bytes, at))
        }
        #[allow(unsafe_code)]
        // SAFETY: the processor has AVX2.
        return unsafe { wide(bytes, head) };
    }
    fields_with(bytes, head, |_| None)
}

#[inline(always)]
fn fields_with<'a>(
    bytes: &'a [u8],
    head: &mut Head<'a>,
    find_plain: impl Fn(usize) -> Option<PlainField>,
) -> Result<(), Stop> {
    let (mut host, mut length, mut encoding) = (None, None, None);
    let mut asked_to_stay = false;
    let mut at = head.size_bytes;
    while let Some((name, value, next)) = match find_plain(at) {
        Some(PlainField { colon, end }) => Some((&bytes[at..colon], &bytes[colon + 1..end], end + 2)),
        None => field(bytes, at)?,
    } {
        at = next;
        match Header::of_token(name) {
            Header::Host => set_once(&mut host, value, "there is more than one Host")?,
            Header::Expect => head.expects_continue = !head.is_http_10,
            Header::Referrer => head.referrer = value.trim_ascii(),
            Header::Prefetch => head.prefetch = true,
            Header::UserAgent => head.user_agent = value.trim_ascii(),
            Header::Connection => {
                if value == b" keep-alive" {
                    asked_to_stay = true;
                    continue;
                }
                for option in value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
                    head.keep_alive &= !option.eq_ignore_ascii_case(b"close");
                    asked_to_stay |= option.eq_ignore_ascii_case(b"keep-alive");
                }
            }
            Header::ContentLength => set_once(&mut length, value, "there is more than one Content-Length")?,
            Header::AcceptLanguage => head.accept_language = value.trim_ascii(),
            Header::TransferEncoding => set_once(&mut encoding, value, "there is more than one Transfer-Encoding")?,
            Header::ForwardedFor | Header::Te | Header::ConnectionSpecific | Header::Other => {}
        }
    }
    head.size_bytes = at + 2;
    head.keep_alive &= asked_to_stay || !head.is_http_10;
    match host {
        Some(host) if !is_host(host) => return Err(bad("the Host is not valid")),
        Some(host) if head.host.is_empty() => head.host = host,
        None if !head.is_http_10 => return Err(bad("there is no Host")),
        _ => {}
    }
    if length.is_some() || encoding.is_some() {
        head.framing = framing(length, encoding, head.is_http_10)?;
    }
    Ok(())
}

/// A field's name, its untrimmed value, and where the next line starts.
type Field<'a> = (&'a [u8], &'a [u8], usize);

/// Returns the field whose line starts at `at`, or `None` for the empty line.
#[inline(always)]
pub fn field(bytes: &[u8], at: usize) -> Result<Option<Field<'_>>, Stop> {
    let end = line_end(bytes, at)?;
    if end == at {
        return Ok(None);
    }
    match find_token_end(bytes, at) {
        Some(colon) if colon > at && bytes[colon] == b':' => {
            Ok(Some((&bytes[at..colon], &bytes[colon + 1..end], end + 2)))
        }
        _ => Err(bad("a header field is not a name, a colon and a value on one line")),
    }
}

#[inline]
fn set_once<'a>(slot: &mut Option<&'a [u8]>, value: &'a [u8], cause: &'static str) -> Result<(), Stop> {
    slot.replace(value.trim_ascii()).map_or(Ok(()), |_| Err(bad(cause)))
}

#[cold]
fn framing(length: Option<&[u8]>, encoding: Option<&[u8]>, is_http_10: bool) -> Result<Framing, Stop> {
    match (length, encoding) {
        (Some(_), Some(_)) => Err(bad("there is both a Content-Length and a Transfer-Encoding")),
        (None, Some(_)) if is_http_10 => Err(bad("HTTP/1.0 has no Transfer-Encoding")),
        (None, Some(codings)) => {
            let is_chunked = |coding: &[u8]| coding.trim_ascii().eq_ignore_ascii_case(b"chunked");
            let mut codings = codings.rsplit(|&byte| byte == b',').peekable();
            if !codings.next().is_some_and(is_chunked) {
                Err(bad("the last transfer coding is not chunked"))
            } else if codings.peek().is_none() {
                Ok(Framing::Chunked)
            } else if codings.any(is_chunked) {
                Err(bad("the body is chunked twice"))
            } else {
                Err(Stop::Refuse(501, "only the chunked transfer coding is understood"))
            }
        }
        (length, None) => length
            .filter(|digits| digits.iter().all(u8::is_ascii_digit))
            .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok())
            .map(Framing::Length)
            .ok_or(bad("the Content-Length is not a number")),
    }
}
