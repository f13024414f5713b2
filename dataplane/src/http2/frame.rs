//! Frames as bytes (RFC 9113, sections 4.1 and 6).

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const HEADER_BYTES: usize = 9;

/// The size that every endpoint must take, and the most that we take or send.
pub const PAYLOAD_BYTES: usize = 16_384;

pub const LAST_STREAM: u32 = (1 << 31) - 1;
pub const DEFAULT_WINDOW_BYTES: i64 = 65_535;
pub const LARGEST_WINDOW_BYTES: i64 = (1 << 31) - 1;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;
pub const PADDED: u8 = 8;
pub const HAS_PRIORITY: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    NoError = 0,
    Protocol = 1,
    FlowControl = 3,
    StreamClosed = 5,
    FrameSize = 6,
    RefusedStream = 7,
    Compression = 9,
    EnhanceYourCalm = 11,
}

/// An error that ends the connection: a code, and a cause for whoever debugs the client.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionError {
    pub code: Code,
    pub cause: &'static str,
}

impl Code {
    pub const fn because(self, cause: &'static str) -> ConnectionError {
        ConnectionError { code: self, cause }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes a frame off `input`, once all of it is there.
    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>, ConnectionError> {
        let Some((&[high, middle, low, kind, flags, ref stream @ ..], rest)) =
            input.split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let size_bytes = u32::from_be_bytes([0, high, middle, low]) as usize;
        if size_bytes > PAYLOAD_BYTES {
            return Err(Code::FrameSize.because("a frame is longer than 16 KiB"));
        }
        let Some((payload, rest)) = rest.split_at_checked(size_bytes) else { return Ok(None) };
        *input = rest;
        Ok(Some(Self { kind, flags, stream: number(stream), payload }))
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Returns the payload without its padding, split after `fixed_bytes`.
    #[inline]
    pub fn unpadded(&self, fixed_bytes: usize) -> Result<(&'a [u8], &'a [u8]), ConnectionError> {
        let too_short = Code::FrameSize.because("a frame is too short for its flags");
        let (length, rest) = self.payload.split_at_checked(self.has(PADDED).into()).ok_or(too_short)?;
        let (fixed, rest) = rest.split_at_checked(fixed_bytes).ok_or(too_short)?;
        let content_bytes = rest.len().checked_sub(length.first().map_or(0, |&length| length.into()));
        Ok((fixed, &rest[..content_bytes.ok_or(Code::Protocol.because("the padding is longer than its frame"))?]))
    }

    /// Returns the payload of a frame that has a fixed size.
    pub fn exactly<const N: usize>(&self) -> Result<[u8; N], ConnectionError> {
        self.payload.try_into().map_err(|_| Code::FrameSize.because("a frame has the wrong size for its type"))
    }
}

/// Returns the 31-bit number that `bytes` begins with.
#[inline]
pub fn number(bytes: &[u8]) -> u32 {
    bytes.first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes) & LAST_STREAM)
}

#[inline]
fn header(kind: u8, flags: u8, stream: u32, size_bytes: usize) -> [u8; HEADER_BYTES] {
    let ([_, high, middle, low], [a, b, c, d]) = ((size_bytes as u32).to_be_bytes(), stream.to_be_bytes());
    [high, middle, low, kind, flags, a, b, c, d]
}

pub fn write(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.extend_from_slice(&header(kind, flags, stream, payload.len()));
    out.extend_from_slice(payload);
}

pub fn write_goaway(out: &mut Vec<u8>, last_stream: u32, ConnectionError { code, cause }: ConnectionError) {
    write(out, GOAWAY, 0, 0, &[&last_stream.to_be_bytes(), &(code as u32).to_be_bytes(), cause.as_bytes()].concat());
}

/// Reserves room for a frame's header. The caller then appends the header block, and passes this function's result to
/// [`end_block`].
#[inline]
pub fn begin_block(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; HEADER_BYTES]);
    out.len()
}

#[inline]
pub fn end_block(out: &mut Vec<u8>, start: usize, stream: u32, ends_stream: bool) {
    let rest = if out.len() - start > PAYLOAD_BYTES { out.split_off(start + PAYLOAD_BYTES) } else { Vec::new() };
    let flags = if ends_stream { END_STREAM } else { 0 } | if rest.is_empty() { END_HEADERS } else { 0 };
    let header = header(HEADERS, flags, stream, out.len() - start);
    out[start - HEADER_BYTES..start].copy_from_slice(&header);
    let mut parts = rest.chunks(PAYLOAD_BYTES).peekable();
    while let Some(part) = parts.next() {
        write(out, CONTINUATION, if parts.peek().is_none() { END_HEADERS } else { 0 }, stream, part);
    }
}
