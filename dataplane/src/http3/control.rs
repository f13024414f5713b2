//! The one-way streams of an HTTP/3 connection: each side's control stream, and the client's for QPACK (RFC 9114, section 6.2).

use quiche::Shutdown;

use super::frames::{self, Code, ConnectionError, FrameReader, take_varint};
use crate::limits::QUIC_FIELDS_BYTES;

/// The server's first one-way stream.
const OUR_STREAM: u64 = 3;

const CONTROL: u64 = 0;
const PUSH: u64 = 1;
const QPACK_ENCODER: u64 = 2;
const QPACK_DECODER: u64 = 3;

const MAX_FIELD_SECTION_SIZE: u8 = 6;
const SETTINGS_OF_HTTP2: [u64; 5] = [0, 2, 3, 4, 5];

/// The one instruction that an encoder may send when there is no dynamic table.
const SET_CAPACITY_TO_ZERO: u8 = 0x20;

pub struct Control {
    /// Bytes for our control stream that flow control has held back.
    unsent: Vec<u8>,
    /// The client's streams, by their types.
    streams: [Option<u64>; 4],
    /// Streams whose type has only begun to arrive.
    untyped: Vec<(u64, Vec<u8>)>,
    frames: FrameReader,
    has_settings: bool,
}

impl Default for Control {
    fn default() -> Self {
        let mut unsent = vec![CONTROL as u8];
        frames::write_frame(&mut unsent, frames::SETTINGS, |out| {
            out.push(MAX_FIELD_SECTION_SIZE);
            out.extend(frames::varint(QUIC_FIELDS_BYTES as u64));
        });
        Self { unsent, streams: [None; 4], untyped: Vec::new(), frames: FrameReader::default(), has_settings: false }
    }
}

impl Control {
    pub fn go_away(&mut self, refused_from: u64) {
        frames::write_frame(&mut self.unsent, frames::GOAWAY, |out| out.extend(frames::varint(refused_from)));
    }

    #[inline]
    pub fn flush(&mut self, quic: &mut quiche::Connection) -> Result<(), ConnectionError> {
        if !self.unsent.is_empty() {
            match quic.stream_send(OUR_STREAM, &self.unsent, false) {
                Ok(sent_bytes) => drop(self.unsent.drain(..sent_bytes)),
                Err(quiche::Error::Done) => {}
                Err(_) => return Err(Code::ClosedCriticalStream.into()),
            }
        }
        Ok(())
    }

    /// Handles the next bytes of one of the client's one-way streams. `has_ended` is also true after a reset.
    pub fn receive(
        &mut self,
        id: u64,
        input: &[u8],
        has_ended: bool,
        quic: &mut quiche::Connection,
    ) -> Result<(), ConnectionError> {
        if let Some(kind) = self.streams.iter().position(|&stream| stream == Some(id)) {
            return self.read(kind as u64, input, has_ended);
        }
        let mut start = self.untyped.extract_if(.., |(untyped, _)| *untyped == id).next().unwrap_or_default().1;
        start.extend_from_slice(input);
        let mut rest = &start[..];
        match take_varint(&mut rest) {
            None if has_ended => {}
            None => self.untyped.push((id, start)),
            Some(kind @ (CONTROL | QPACK_ENCODER | QPACK_DECODER)) if self.streams[kind as usize].is_none() => {
                self.streams[kind as usize] = Some(id);
                return self.read(kind, rest, has_ended);
            }
            Some(CONTROL | PUSH | QPACK_ENCODER | QPACK_DECODER) => return Err(Code::StreamCreationError.into()),
            Some(_) => _ = quic.stream_shutdown(id, Shutdown::Read, Code::StreamCreationError as u64),
        }
        Ok(())
    }

    fn read(&mut self, kind: u64, input: &[u8], has_ended: bool) -> Result<(), ConnectionError> {
        if kind == CONTROL {
            self.frames.read(input, |kind, payload| {
                check_frame(kind, payload, &mut self.has_settings).map_err(ConnectionError::from)
            })?;
        } else if kind == QPACK_ENCODER && input.iter().any(|&instruction| instruction != SET_CAPACITY_TO_ZERO) {
            return Err(ConnectionError::QPACK_ENCODER_STREAM_ERROR);
        }
        if has_ended { Err(Code::ClosedCriticalStream.into()) } else { Ok(()) }
    }
}

/// Checks a frame of the client's control stream. No such frame changes what the edge does, since it uses neither push
/// nor a dynamic table.
fn check_frame(kind: u64, mut payload: &[u8], has_settings: &mut bool) -> Result<(), Code> {
    match (kind, std::mem::replace(has_settings, true)) {
        (frames::SETTINGS, false) => {
            while !payload.is_empty() {
                let (name, _value) =
                    take_varint(&mut payload).zip(take_varint(&mut payload)).ok_or(Code::FrameError)?;
                if SETTINGS_OF_HTTP2.contains(&name) {
                    return Err(Code::SettingsError);
                }
            }
            Ok(())
        }
        (_, false) => Err(Code::MissingSettings),
        (frames::SETTINGS | frames::DATA | frames::HEADERS, true) => Err(Code::FrameUnexpected),
        (frames::CANCEL_PUSH, true) => Err(Code::IdError),
        (frames::GOAWAY | frames::MAX_PUSH_ID, true) if take_varint(&mut payload).is_none() || !payload.is_empty() => {
            Err(Code::FrameError)
        }
        _ => Ok(()),
    }
}
