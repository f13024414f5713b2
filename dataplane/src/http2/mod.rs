//! The HTTP/2 engine (RFC 9113). It takes bytes and a time and returns bytes, so any runtime can drive it.
//!
//! A redirect is sent as soon as its request's header block ends, so no state has to be kept for its stream.

mod budget;
mod field_cache;
mod frame;
mod hpack;
mod peek;
mod receive;
mod streams;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use self::budget::Budget;
use self::field_cache::RequestDecoder;
pub use self::frame::PREFACE;
use self::frame::{Code, ConnectionError, DEFAULT_WINDOW_BYTES, Frame, LAST_STREAM};
pub use self::hpack::FieldDecoder;
pub use self::peek::PathPeeker;
use self::receive::Block;
use self::streams::Stream;
use crate::clock::{Now, Uptime};
use crate::decide::Need;
use crate::exchange::Exchange;
use crate::limits::{HEAD_BYTES, OUTPUT_BYTES, STREAMS};
use crate::request::Peer;
use crate::responder::{Next, Progress, Responder};

const DRAIN_PING: [u8; 8] = *b"draining";

/// The state of one connection.
pub struct Engine {
    peer: Peer,
    stage: Stage,
    decoder: RequestDecoder,
    /// The header block that has begun and not ended, and its fields so far.
    block: Option<Block>,
    incoming: Exchange,
    streams: Vec<Stream>,
    /// The highest stream that the client has opened, and, after a final GOAWAY, the highest that will be answered.
    last_stream: u32,
    final_stream: Option<u32>,
    /// The streams that we have reset of late, whose frames may still be on their way.
    resets: VecDeque<u32>,
    send_window_bytes: i64,
    initial_window_bytes: i64,
    /// Content that has been received and not yet given back to the connection's window.
    received_bytes: u32,
    must_empty_table: bool,
    budget: Budget,
    /// Since when the input has ended in an incomplete frame.
    partial_since: Option<Uptime>,
    replied_at: Uptime,
    has_announced_drain: bool,
    /// Ask the client to stop using the connection, and close it once its requests are answered.
    pub draining: bool,
}

#[derive(PartialEq, Eq)]
enum Stage {
    Silent,
    Preface,
    Settings,
    Open,
}

/// What one call to [`Engine::advance`] works with.
struct Context<'a> {
    output: &'a mut Vec<u8>,
    responder: &'a mut Responder,
    now: Now,
    replies: u32,
}

impl Engine {
    pub fn new(peer: Peer, now: Uptime) -> Self {
        Self {
            peer,
            stage: Stage::Silent,
            decoder: RequestDecoder::default(),
            block: None,
            incoming: Exchange::default(),
            streams: Vec::new(),
            last_stream: 0,
            final_stream: None,
            resets: VecDeque::new(),
            send_window_bytes: DEFAULT_WINDOW_BYTES,
            initial_window_bytes: DEFAULT_WINDOW_BYTES,
            received_bytes: 0,
            must_empty_table: false,
            budget: Budget::new(now),
            partial_since: None,
            replied_at: now,
            has_announced_drain: false,
            draining: false,
        }
    }

    /// Handles the whole frames in `input`. After [`Next::Wait`], only some streams are waiting, so the driver should
    /// go on reading.
    pub fn advance(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        responder: &mut Responder,
        peeker: &mut PathPeeker,
        now: Now,
    ) -> Progress {
        let (mut rest, mut context) = (input, Context { output, responder, now, replies: 0 });
        let outcome = self.take_frames(&mut rest, peeker, &mut context);
        let consumed_bytes = input.len() - rest.len();
        let since = self.partial_since.filter(|_| consumed_bytes == 0).unwrap_or(now.uptime);
        self.partial_since = (!rest.is_empty()).then_some(since);
        let next = match outcome {
            Err(error) => {
                context.responder.metrics.connections_cut_off.increment();
                frame::write_goaway(context.output, self.final_stream.unwrap_or(self.last_stream), error);
                Next::Close { linger: true }
            }
            Ok(()) if context.output.len() >= OUTPUT_BYTES => Next::Advance,
            Ok(()) if self.final_stream.is_some() && self.streams.is_empty() && self.block.is_none() => {
                Next::Close { linger: true }
            }
            Ok(()) if self.streams.iter().any(Stream::waits_for_control_plane) => Next::Wait(Need::CatchUp),
            Ok(()) => Next::Read,
        };
        Progress { consumed_bytes, replies: context.replies, next }
    }

    /// Whether advancing would answer a request that has waited for the control plane.
    pub fn can_resume(&self) -> bool {
        self.streams.iter().any(Stream::can_resume)
    }

    /// Returns since when the connection has waited for the client: for the rest of a request or a frame, or for room
    /// to send a reply.
    pub fn waiting_for_client_since(&self) -> Option<Uptime> {
        let first = (self.last_stream == 0).then_some(self.replied_at);
        let others = [first, self.partial_since, self.block.as_ref().map(|block| block.since)];
        self.streams.iter().map(Stream::waiting_for_client_since).chain(others).flatten().min()
    }

    /// Returns when the last reply was sent. Pings do not keep a connection from being idle.
    pub fn idle_since(&self) -> Uptime {
        self.replied_at
    }

    /// Sends GOAWAY, which tells the client which of its requests were accepted, before a close that it has not asked
    /// for.
    pub fn send_goaway(&self, output: &mut Vec<u8>) {
        let taken = self
            .block
            .as_ref()
            .filter(|block| block.is_new())
            .map_or(self.last_stream, |block| block.stream.saturating_sub(2));
        frame::write_goaway(output, self.final_stream.unwrap_or(taken), Code::NoError.because(""));
    }

    #[inline]
    fn take_frames(
        &mut self,
        input: &mut &[u8],
        peeker: &mut PathPeeker,
        context: &mut Context<'_>,
    ) -> Result<(), ConnectionError> {
        if self.stage != Stage::Open {
            self.take_preface(input, context.output)?;
            if self.stage == Stage::Preface {
                return Ok(());
            }
        }
        // The first GOAWAY refuses nothing, so requests on their way are still answered. The final one is sent when
        // this ping comes back.
        if self.draining && !std::mem::replace(&mut self.has_announced_drain, true) && self.final_stream.is_none() {
            frame::write_goaway(context.output, LAST_STREAM, Code::NoError.because(""));
            frame::write(context.output, frame::PING, 0, 0, &DRAIN_PING);
        }
        context.responder.prefetch_links(peeker.of(input));
        while context.output.len() < OUTPUT_BYTES
            && let Some(frame) = Frame::take(input)?
        {
            self.receive(frame, context)?;
        }
        self.resume(context)
    }

    /// Sends our settings, and takes the client's preface off `input` once all of it has arrived.
    fn take_preface(&mut self, input: &mut &[u8], output: &mut Vec<u8>) -> Result<(), ConnectionError> {
        if self.stage == Stage::Silent {
            let setting = |id: u16, value: usize| [&id.to_be_bytes()[..], &(value as u32).to_be_bytes()].concat();
            // The most streams at once, the longest list of fields, and that priorities are ignored.
            frame::write(
                output,
                frame::SETTINGS,
                0,
                0,
                &[setting(3, STREAMS), setting(6, HEAD_BYTES), setting(9, 1)].concat(),
            );
            self.stage = Stage::Preface;
        }
        if self.stage == Stage::Preface {
            if let Some(rest) = input.strip_prefix(PREFACE) {
                (*input, self.stage) = (rest, Stage::Settings);
            } else if !PREFACE.starts_with(input) {
                return Err(Code::Protocol.because("the connection does not begin with the preface"));
            }
        }
        Ok(())
    }
}
