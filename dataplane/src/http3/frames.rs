//! The frames on an HTTP/3 stream (RFC 9114, section 7).

pub use quiche::h3::WireErrorCode as Code;

use crate::limits::BLOCK_BYTES;

pub const DATA: u64 = 0;
pub const HEADERS: u64 = 1;
pub const CANCEL_PUSH: u64 = 3;
pub const SETTINGS: u64 = 4;
pub const GOAWAY: u64 = 7;
pub const MAX_PUSH_ID: u64 = 0xd;

/// PUSH_PROMISE, which only a server sends, and the types that HTTP/2 alone has.
const NEVER_FROM_A_CLIENT: [u64; 5] = [5, 2, 6, 8, 9];

/// An error that ends the connection, as the code that says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionError(pub u64);

impl ConnectionError {
    pub const QPACK_DECOMPRESSION_FAILED: Self = Self(0x200);
    pub const QPACK_ENCODER_STREAM_ERROR: Self = Self(0x201);
}

impl From<Code> for ConnectionError {
    fn from(code: Code) -> Self {
        Self(code as u64)
    }
}

/// Cuts a stream into frames, however its bytes arrive.
#[derive(Default)]
pub struct FrameReader {
    /// The start of a frame that is handed on only when it is whole.
    held: Vec<u8>,
    /// The type of a frame that is handed on as it comes, and how much of it is still to come.
    streaming: Option<(u64, u64)>,
}

impl FrameReader {
    /// Calls `take` with the type and the payload of each frame. DATA, and frames of unknown types, may come in several
    /// parts.
    #[inline]
    pub fn read(
        &mut self,
        input: &[u8],
        take: impl FnMut(u64, &[u8]) -> Result<(), ConnectionError>,
    ) -> Result<(), ConnectionError> {
        if self.held.is_empty() {
            self.held = self.cut(input, take)?.to_vec();
        } else {
            let mut held = std::mem::take(&mut self.held);
            held.extend_from_slice(input);
            let left_bytes = self.cut(&held, take)?.len();
            if left_bytes > 0 {
                held.drain(..held.len() - left_bytes);
                self.held = held;
            }
        }
        Ok(())
    }

    pub fn is_between_frames(&self) -> bool {
        self.held.is_empty() && self.streaming.is_none()
    }

    pub fn size_bytes(&self) -> usize {
        self.held.capacity()
    }

    /// Passes on the frames in `input`, and returns the incomplete rest.
    #[inline]
    fn cut<'a>(
        &mut self,
        mut input: &'a [u8],
        mut take: impl FnMut(u64, &[u8]) -> Result<(), ConnectionError>,
    ) -> Result<&'a [u8], ConnectionError> {
        loop {
            if let Some((kind, left_bytes)) = self.streaming {
                let part;
                (part, input) = input.split_at(left_bytes.min(input.len() as u64) as usize);
                take(kind, part)?;
                self.streaming = Some((kind, left_bytes - part.len() as u64)).filter(|(_, left_bytes)| *left_bytes > 0);
            }
            let mut rest = input;
            let (Some(kind), Some(size_bytes)) = (take_varint(&mut rest), take_varint(&mut rest)) else {
                return Ok(input);
            };
            if NEVER_FROM_A_CLIENT.contains(&kind) {
                return Err(Code::FrameUnexpected.into());
            } else if ![HEADERS, CANCEL_PUSH, SETTINGS, GOAWAY, MAX_PUSH_ID].contains(&kind) {
                self.streaming = Some((kind, size_bytes));
            } else if size_bytes > BLOCK_BYTES as u64 {
                return Err(Code::ExcessiveLoad.into());
            } else if let Some(payload) = rest.split_off(..size_bytes as usize) {
                take(kind, payload)?;
            } else {
                return Ok(input);
            }
            input = rest;
        }
    }
}

/// Takes a variable-length integer off `bytes` (RFC 9000, section 16). If it is cut short, `bytes` is left empty.
#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let Some((number, rest)) = bytes.split_at_checked(1 << (bytes.first()? >> 6)) else {
        *bytes = &[];
        return None;
    };
    *bytes = rest;
    Some(number[1..].iter().fold(u64::from(number[0] & 0x3f), |value, &byte| value << 8 | u64::from(byte)))
}

/// Encodes a variable-length integer in four bytes, which is enough for every number that the edge sends.
pub fn varint(value: u64) -> [u8; 4] {
    (0x8000_0000 | value.min(0x3fff_ffff) as u32).to_be_bytes()
}

/// Appends a frame whose payload `write` appends, and returns the result of `write`.
#[inline]
pub fn write_frame<T>(out: &mut Vec<u8>, kind: u64, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.extend_from_slice(&[kind as u8, 0, 0, 0, 0]);
    let (start, result) = (out.len(), write(out));
    let size = varint((out.len() - start) as u64);
    out[start - size.len()..start].copy_from_slice(&size);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_out_the_same_however_their_bytes_arrive() {
        let stream = b"\x01\x03abc\x00\x40\x02de\x40\x21\x01?\x00\x00\x01\x80\0\0\x01f";
        for piece_bytes in 1..=stream.len() {
            let (mut reader, mut seen) = (FrameReader::default(), Vec::<(u64, Vec<u8>)>::new());
            let mut take = |kind: u64, payload: &[u8]| {
                match seen.last_mut().filter(|last| last.0 == kind && kind != HEADERS) {
                    Some(last) => last.1.extend(payload),
                    None => seen.push((kind, payload.into())),
                }
                Ok(())
            };
            stream.chunks(piece_bytes).for_each(|piece| reader.read(piece, &mut take).unwrap());
            assert_eq!(
                seen,
                [(1, "abc"), (0, "de"), (0x21, "?"), (0, ""), (1, "f")].map(|(kind, text)| (kind, text.into()))
            );
            assert!(reader.is_between_frames());
        }
    }
}
