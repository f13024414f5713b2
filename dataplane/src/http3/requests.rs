//! The requests of one HTTP/3 connection (RFC 9114). Those that cannot be finished at once are kept.

use std::collections::BTreeMap;

use quiche::Shutdown;

use super::control::Control;
use super::frames::{Code, ConnectionError};
use super::qpack;
use super::stream::{Stage, Stream};
use crate::clock::{Now, Uptime};
use crate::limits::{HELD_BYTES, QUIC_ABANDONED, QUIC_PARTIAL_HEADS, QUIC_REQUESTS, STREAMS};
use crate::request::Peer;
use crate::responder::Responder;

/// The ids of a client's request streams are multiples of this.
const STREAM_STEP: u64 = 4;

/// Buffers that all connections of a core share, so that a request which arrives whole needs no memory of its own.
pub struct Scratch {
    input: Box<[u8]>,
    decoder: qpack::Decoder,
    stream: Stream,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { input: vec![0; 4096].into(), decoder: qpack::Decoder::default(), stream: Stream::default() }
    }
}

pub struct Requests {
    control: Control,
    /// The unfinished streams, each with the time at which it entered its stage.
    streams: BTreeMap<u64, (Box<Stream>, Uptime)>,
    /// Streams that have been answered, and perhaps not acknowledged.
    answered: Vec<u64>,
    /// How many streams ended without a reply. quiche never frees their buffers.
    abandoned: u64,
    last_stream: u64,
    replied_at: Uptime,
    goaway: Option<Goaway>,
}

/// The GOAWAY frame that has been sent, to ask the client to make a new connection.
#[derive(Clone, Copy)]
struct Goaway {
    /// The first stream that will not be answered.
    refused_from: u64,
    sent_at: Uptime,
}

struct Context<'a> {
    quic: &'a mut quiche::Connection,
    peer: Peer,
    responder: &'a mut Responder,
    now: Now,
    replies: u32,
}

impl Requests {
    pub fn new(now: Uptime) -> Self {
        Self {
            control: Control::default(),
            streams: BTreeMap::new(),
            answered: Vec::new(),
            abandoned: 0,
            last_stream: 0,
            replied_at: now,
            goaway: None,
        }
    }

    /// Whether a request waits for the control plane. One in early data may be waiting for the handshake instead, whose
    /// last packet resumes it.
    pub fn waits_for_control_plane(&self, is_early: bool) -> bool {
        let mut unanswered =
            self.streams.values().filter(|(stream, _)| matches!(stream.stage, Stage::Answering { .. }));
        unanswered.any(|(stream, _)| !is_early || stream.has_asked_control_plane())
    }

    /// Returns since when the connection has waited for the client: for the rest of a request, or for room to send a
    /// reply.
    pub fn waiting_for_client_since(&self) -> Option<Uptime> {
        let stalled = self.streams.values().filter(|(stream, _)| !matches!(stream.stage, Stage::Answering { .. }));
        stalled.map(|(_, since)| *since).min()
    }

    /// Whether a reply has yet to be acknowledged. quiche forgets a stream once the client has acknowledged all of it.
    pub fn has_replies_in_flight(&mut self, quic: &mut quiche::Connection) -> bool {
        self.answered.retain(|&id| quic.stream_capacity(id).is_ok());
        !self.answered.is_empty()
    }

    pub fn idle_since(&self) -> Option<Uptime> {
        self.streams.is_empty().then(|| self.replied_at.max(self.goaway_sent_at().unwrap_or_default()))
    }

    pub fn goaway_sent_at(&self) -> Option<Uptime> {
        self.goaway.map(|goaway| goaway.sent_at)
    }

    /// Sends GOAWAY with room for all the requests that may be on their way, so that none has to be sent again.
    pub fn send_goaway(&mut self, now: Uptime) {
        let refused_from = self.last_stream + STREAM_STEP * (STREAMS as u64 + 1);
        self.control.go_away(refused_from);
        self.goaway = Some(Goaway { refused_from, sent_at: now });
    }

    /// Answers the requests that have arrived, and returns the number of replies.
    pub fn serve(
        &mut self,
        quic: &mut quiche::Connection,
        peer: Peer,
        responder: &mut Responder,
        scratch: &mut Scratch,
        now: Now,
    ) -> u32 {
        let context = &mut Context { quic, peer, responder, now, replies: 0 };
        if let Err(ConnectionError(code)) = self.advance(scratch, context) {
            self.streams.clear();
            let closed = context.quic.close(true, code, b"");
            context
                .responder
                .metrics
                .connections_cut_off
                .add((closed.is_ok() && code == Code::ExcessiveLoad as u64).into());
        }
        context.replies
    }

    fn advance(&mut self, scratch: &mut Scratch, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        if context.quic.local_error().is_some() {
            return Ok(());
        }
        self.control.flush(context.quic)?;
        let mut kept = std::mem::take(&mut self.streams);
        kept.retain(|&id, (stream, since)| self.proceed(id, stream, since, context));
        self.streams = kept;
        while let Some(id) = context.quic.stream_readable_next() {
            if id.is_multiple_of(STREAM_STEP) {
                self.read_request(id, scratch, context)?;
            } else {
                while let Some((size_bytes, has_ended)) = read(context.quic, id, &mut scratch.input).map(Read::or_end) {
                    self.control.receive(id, &scratch.input[..size_bytes], has_ended, context.quic)?;
                    if has_ended {
                        break;
                    }
                }
            }
        }
        // quiche does not free a stream that the client has stopped until this has been called on it.
        while let Some(id) = context.quic.stream_writable_next() {
            let _ = context.quic.stream_capacity(id);
        }
        if self.answered.len() > 2 * STREAMS {
            self.has_replies_in_flight(context.quic);
        }
        if self.is_excessive() {
            return Err(Code::ExcessiveLoad.into());
        } else if self.goaway.is_none()
            && (self.last_stream >= STREAM_STEP * QUIC_REQUESTS || self.abandoned >= QUIC_ABANDONED)
        {
            self.send_goaway(context.now.uptime);
        }
        self.control.flush(context.quic)
    }

    fn is_excessive(&self) -> bool {
        let streams = || self.streams.values().map(|(stream, _)| stream);
        streams().filter(|stream| stream.stage == Stage::Head).count() > QUIC_PARTIAL_HEADS
            || self.abandoned > 2 * QUIC_ABANDONED
            || streams().map(|stream| stream.size_bytes()).sum::<usize>() > HELD_BYTES
            || self.goaway.is_some_and(|Goaway { refused_from, .. }| {
                self.last_stream > refused_from + STREAM_STEP * STREAMS as u64
            })
    }

    #[inline]
    fn read_request(
        &mut self,
        id: u64,
        scratch: &mut Scratch,
        context: &mut Context<'_>,
    ) -> Result<(), ConnectionError> {
        let Scratch { input, decoder, stream: fresh } = scratch;
        let (mut kept, mut since) =
            self.streams.remove(&id).map_or((None, context.now.uptime), |(kept, since)| (Some(kept), since));
        let stream = kept.as_deref_mut().unwrap_or_else(|| {
            fresh.clear();
            &mut *fresh
        });
        self.last_stream = self.last_stream.max(id);
        if self.goaway.is_some_and(|Goaway { refused_from, .. }| id >= refused_from) {
            stream.stage = Stage::Failed(Code::RequestRejected);
        }
        let mut has_read = false;
        while stream.is_receiving() || !has_read {
            match read(context.quic, id, input) {
                Some(Read::Bytes { size_bytes, is_last }) => {
                    stream.receive(&input[..size_bytes], is_last, decoder, &context.responder.policy)?
                }
                Some(Read::Reset) => stream.stage = Stage::Failed(Code::RequestCancelled),
                None => break,
            }
            has_read = true;
        }
        if stream.stage == (Stage::Answering { is_cut: true }) {
            let _ = context.quic.stream_shutdown(id, Shutdown::Read, Code::NoError as u64);
        }
        if self.proceed(id, stream, &mut since, context) {
            self.streams.insert(id, (kept.unwrap_or_else(|| Box::new(std::mem::take(fresh))), since));
        }
        Ok(())
    }

    /// Advances a stream as far as possible. Returns true if it is not finished.
    #[inline]
    fn proceed(&mut self, id: u64, stream: &mut Stream, since: &mut Uptime, context: &mut Context<'_>) -> bool {
        let Context { quic, peer, responder, now, replies } = context;
        // Notice an end that quiche does not report as readable: a reset after the stream's end, or an end that arrives
        // with bytes already read.
        if stream.is_receiving() && quic.stream_finished(id) && !quic.stream_readable(id) {
            stream.end();
        }
        if matches!(stream.stage, Stage::Answering { .. }) && stream.answer(*peer, responder, *now) {
            (*since, self.replied_at, *replies) = (now.uptime, now.uptime, *replies + 1);
        }
        match stream.stage {
            Stage::Sending => match quic.stream_send(id, &stream.unsent, true) {
                Ok(sent_bytes) if sent_bytes == stream.unsent.len() => self.answered.push(id),
                Ok(sent_bytes) => {
                    stream.unsent.drain(..sent_bytes);
                    return true;
                }
                Err(quiche::Error::Done) => return true,
                // The client has stopped the stream.
                Err(_) => self.abandoned += 1,
            },
            Stage::Failed(code) => {
                self.abandoned += 1;
                for direction in [Shutdown::Read, Shutdown::Write] {
                    let _ = quic.stream_shutdown(id, direction, code as u64);
                }
            }
            _ => return true,
        }
        false
    }
}

enum Read {
    Bytes { size_bytes: usize, is_last: bool },
    Reset,
}

impl Read {
    /// Returns how many bytes came, and whether the stream has ended or been reset.
    fn or_end(self) -> (usize, bool) {
        if let Self::Bytes { size_bytes, is_last } = self { (size_bytes, is_last) } else { (0, true) }
    }
}

/// Returns `None` if nothing more has arrived.
#[inline]
fn read(quic: &mut quiche::Connection, id: u64, buffer: &mut [u8]) -> Option<Read> {
    match quic.stream_recv(id, buffer) {
        Ok((size_bytes, is_last)) => Some(Read::Bytes { size_bytes, is_last }),
        Err(quiche::Error::StreamReset(_)) => Some(Read::Reset),
        Err(_) => None,
    }
}
