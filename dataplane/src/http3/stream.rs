//! One request on its stream (RFC 9114, section 4.1): its frames as they arrive, and its reply as there is room.

use super::frames::{self, Code, ConnectionError, FrameReader};
use super::qpack;
use crate::clock::Now;
use crate::exchange::{Exchange, Fields, Role, describe};
use crate::limits::QUIC_FIELDS_BYTES;
use crate::policy::Policy;
use crate::request::Peer;
use crate::responder::Responder;

/// A field section up to this size is far from the limit on decoded size, so values that nothing reads need not be
/// decoded.
const SMALL_SECTION_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Head,
    Body,
    /// Only the stream's end may follow its trailers.
    Ending,
    /// The request is all there or, with `is_cut`, its body is too long and the rest is not wanted.
    Answering {
        is_cut: bool,
    },
    Sending,
    /// The stream is to be reset.
    Failed(Code),
}

#[derive(Default)]
pub struct Stream {
    pub stage: Stage,
    /// The part of the reply that the client has had no room for.
    pub unsent: Vec<u8>,
    frames: FrameReader,
    exchange: Exchange,
}

impl Stream {
    /// Prepares for the next request, and keeps the allocated memory.
    #[inline]
    pub fn clear(&mut self) {
        (self.stage, self.frames) = (Stage::Head, FrameReader::default());
        self.unsent.clear();
        self.exchange.clear();
    }

    pub fn size_bytes(&self) -> usize {
        if self.stage == Stage::Sending {
            self.unsent.len()
        } else {
            self.frames.size_bytes() + self.exchange.size_bytes()
        }
    }

    pub fn is_receiving(&self) -> bool {
        matches!(self.stage, Stage::Head | Stage::Body | Stage::Ending)
    }

    #[inline]
    pub fn receive(
        &mut self,
        input: &[u8],
        is_last: bool,
        decoder: &mut qpack::Decoder,
        policy: &Policy,
    ) -> Result<(), ConnectionError> {
        let Self { stage, exchange, .. } = self;
        self.frames.read(input, |kind, payload| {
            *stage = match (kind, *stage) {
                (_, Stage::Answering { .. } | Stage::Sending | Stage::Failed(_)) => return Ok(()),
                (frames::HEADERS, Stage::Head) => {
                    decode(payload, &mut exchange.fields, decoder, policy)?;
                    if exchange.fields.is_request() { Stage::Body } else { Stage::Failed(Code::MessageError) }
                }
                (frames::HEADERS, Stage::Body) => {
                    let mut trailers = Fields::default();
                    decode(payload, &mut trailers, decoder, policy)?;
                    if trailers.is_trailer() { Stage::Ending } else { Stage::Failed(Code::MessageError) }
                }
                (frames::DATA, Stage::Body) if exchange.add_body(payload) => Stage::Body,
                (frames::DATA, Stage::Body) => Stage::Answering { is_cut: true },
                (
                    frames::DATA
                    | frames::HEADERS
                    | frames::CANCEL_PUSH
                    | frames::SETTINGS
                    | frames::GOAWAY
                    | frames::MAX_PUSH_ID,
                    _,
                ) => {
                    return Err(Code::FrameUnexpected.into());
                }
                (_, unchanged) => unchanged,
            };
            Ok(())
        })?;
        if is_last && self.is_receiving() {
            if !self.frames.is_between_frames() {
                return Err(Code::FrameError.into());
            }
            self.end();
        }
        Ok(())
    }

    /// Notes that no more of the request will come.
    #[inline]
    pub fn end(&mut self) {
        self.stage = if self.stage == Stage::Head || !self.frames.is_between_frames() {
            Stage::Failed(Code::RequestIncomplete)
        } else if self.exchange.is_whole() {
            Stage::Answering { is_cut: false }
        } else {
            Stage::Failed(Code::MessageError)
        };
    }

    pub fn has_asked_control_plane(&self) -> bool {
        self.exchange.is_waiting()
    }

    /// Writes the reply to [`unsent`](Self::unsent). Returns false while the request waits, for the control plane or
    /// the handshake.
    #[inline]
    pub fn answer(&mut self, peer: Peer, responder: &mut Responder, now: Now) -> bool {
        let Some(reply) = self.exchange.answer(peer, responder, now) else { return false };
        let content = frames::write_frame(&mut self.unsent, frames::HEADERS, |out| {
            out.extend_from_slice(&qpack::SECTION_PREFIX);
            describe(reply, self.exchange.fields.method(), peer, responder, now, |name, value| {
                qpack::encode(out, name, value)
            })
        });
        if !content.is_empty() {
            frames::write_frame(&mut self.unsent, frames::DATA, |out| out.extend_from_slice(content));
        }
        self.stage = Stage::Sending;
        true
    }
}

#[inline]
fn decode(
    section: &[u8],
    fields: &mut Fields,
    decoder: &mut qpack::Decoder,
    policy: &Policy,
) -> Result<(), ConnectionError> {
    let mut size_bytes = 0;
    let add = |role, name: &[u8], value: &[u8]| {
        size_bytes += Fields::measure(name, value);
        fields.add(role, name, value);
    };
    let is_wanted = |role: Role| section.len() > SMALL_SECTION_BYTES || role.reads_value();
    decoder
        .decode(section, |name| Role::of(name, policy), is_wanted, add)
        .ok_or(ConnectionError::QPACK_DECOMPRESSION_FAILED)?;
    if size_bytes > QUIC_FIELDS_BYTES { Err(Code::ExcessiveLoad.into()) } else { Ok(()) }
}
