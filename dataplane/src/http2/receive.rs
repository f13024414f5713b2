//! What each type of frame does (RFC 9113, section 6).

use super::frame::{self, *};
use super::streams::State;
use super::{Context, DRAIN_PING, Engine, Stage};
use crate::clock::Uptime;
use crate::limits::{BLOCK_BYTES, BLOCK_FRAMES, RESET_PRICE, STREAMS};

/// A header block that is being decoded.
pub struct Block {
    pub stream: u32,
    pub since: Uptime,
    role: Role,
    ends_stream: bool,
    frames: usize,
    size_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Request,
    Trailer,
    Refused(Code),
    /// The block is decoded all the same, as it may change the dynamic table.
    Ignored,
}

impl Block {
    pub fn is_new(&self) -> bool {
        self.role == Role::Request
    }
}

impl Engine {
    #[inline]
    pub(super) fn receive(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        let refuse = |cause| Err(Code::Protocol.because(cause));
        if self.stage == Stage::Settings && (frame.kind != SETTINGS || frame.has(ACK)) {
            return refuse("the first frame is not SETTINGS");
        }
        match (frame.kind, self.block.take()) {
            (CONTINUATION, Some(block)) if block.stream == frame.stream => {
                self.budget.spend(1, context.now.uptime)?;
                return self.decode(block, frame.payload, frame.has(END_HEADERS), context);
            }
            (CONTINUATION, _) | (_, Some(_)) => return refuse("a header block is interrupted, or has not begun"),
            (HEADERS, None) => return self.headers(frame, context),
            _ => {}
        }

        self.budget.spend(if frame.kind == RST_STREAM { RESET_PRICE } else { 1 }, context.now.uptime)?;
        let is_idle = frame.stream > self.last_stream || frame.stream.is_multiple_of(2);
        match frame.kind {
            PUSH_PROMISE => refuse("a client cannot push"),
            SETTINGS | PING | GOAWAY if frame.stream != 0 => refuse("a frame for the connection names a stream"),
            PRIORITY if frame.stream == 0 => refuse("a frame for a stream names none"),
            DATA | RST_STREAM if is_idle => refuse("a frame names a stream that has not been opened"),
            WINDOW_UPDATE if is_idle && frame.stream != 0 => refuse("a frame names a stream that has not been opened"),
            DATA => self.data(frame, context),
            PRIORITY if frame::number(&frame.exactly::<5>()?) == frame.stream => refuse("a stream depends on itself"),
            RST_STREAM => frame.exactly::<4>().map(|_| self.streams.retain(|stream| stream.id != frame.stream)),
            SETTINGS => self.settings(frame, context),
            PING => frame.exactly().map(|payload| self.ping(frame, payload, context)),
            GOAWAY if frame.payload.len() < 8 => Err(Code::FrameSize.because("GOAWAY is too short")),
            WINDOW_UPDATE => self.window_update(frame, context),
            // A client that is leaving closes by itself, and an unknown type is to be ignored.
            _ => Ok(()),
        }
    }

    #[inline]
    fn headers(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        let (priority, part) = frame.unpadded(if frame.has(HAS_PRIORITY) { 5 } else { 0 })?;
        let (id, is_new) = (frame.stream, frame.stream > self.last_stream);
        let role = if id.is_multiple_of(2) {
            return Err(Code::Protocol.because("a client's streams have odd numbers"));
        } else if self.final_stream.is_some_and(|last| id > last) {
            Role::Ignored
        } else if frame::number(priority) == id {
            Role::Refused(Code::Protocol)
        } else if is_new {
            if self.streams.len() < STREAMS { Role::Request } else { Role::Refused(Code::RefusedStream) }
        } else {
            match self.streams.iter().find(|stream| stream.id == id) {
                Some(stream) if matches!(stream.state, State::Receiving(_)) => Role::Trailer,
                Some(stream) if stream.is_cut_short => Role::Ignored,
                Some(_) => Role::Refused(Code::StreamClosed),
                None if self.resets.contains(&id) => Role::Ignored,
                None => return Err(Code::Protocol.because("a stream's number is not higher than those before it")),
            }
        };
        self.last_stream = self.last_stream.max(id);
        self.incoming.clear();
        let block = Block {
            stream: id,
            since: context.now.uptime,
            role,
            ends_stream: frame.has(END_STREAM),
            frames: 0,
            size_bytes: 0,
        };
        self.decode(block, part, frame.has(END_HEADERS), context)
    }

    #[inline]
    fn decode(
        &mut self,
        mut block: Block,
        part: &[u8],
        is_last: bool,
        context: &mut Context<'_>,
    ) -> Result<(), ConnectionError> {
        (block.frames, block.size_bytes) = (block.frames + 1, block.size_bytes + part.len());
        if block.frames > BLOCK_FRAMES || block.size_bytes > BLOCK_BYTES {
            return Err(Code::EnhanceYourCalm.because("a header block is too long, or has too many frames"));
        }
        let (fields, policy) = (&mut self.incoming.fields, &*context.responder.policy);
        let decoded = self.decoder.decode(part, is_last, fields, policy);
        decoded.ok_or(Code::Compression.because("a header block cannot be decoded"))?;
        if !is_last {
            self.block = Some(block);
            return Ok(());
        } else if fields.is_too_long() {
            self.budget.spend(RESET_PRICE, context.now.uptime)?;
        }
        match block.role {
            Role::Request if fields.is_request() => self.begin(block.stream, block.ends_stream, context),
            Role::Trailer if fields.is_trailer() && block.ends_stream => {
                self.add_content(block.stream, &[], true, context)
            }
            Role::Request | Role::Trailer => self.reset(block.stream, Code::Protocol, context),
            Role::Refused(code) => self.reset(block.stream, code, context),
            Role::Ignored => self.budget.spend(1, context.now.uptime),
        }
    }

    /// Handles a DATA frame. Only the connection's window is replenished: a stream's body is cut short, or the frame
    /// budget is spent, long before its own window runs out.
    fn data(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        let (_, content) = frame.unpadded(0)?;
        self.received_bytes += frame.payload.len() as u32;
        if i64::from(self.received_bytes) > DEFAULT_WINDOW_BYTES / 2 {
            frame::write(context.output, WINDOW_UPDATE, 0, 0, &std::mem::take(&mut self.received_bytes).to_be_bytes());
        }
        let is_late = self.resets.contains(&frame.stream) || self.final_stream.is_some_and(|last| frame.stream > last);
        match self.streams.iter().find(|stream| stream.id == frame.stream) {
            Some(stream) if matches!(stream.state, State::Receiving(_)) => {
                self.add_content(frame.stream, content, frame.has(END_STREAM), context)
            }
            Some(stream) if stream.is_cut_short => Ok(()),
            None if is_late => Ok(()),
            _ => self.reset(frame.stream, Code::StreamClosed, context),
        }
    }

    fn settings(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        let (settings, rest) = frame.payload.as_chunks::<6>();
        if !rest.is_empty() || frame.has(ACK) && !settings.is_empty() {
            return Err(Code::FrameSize.because("SETTINGS has the wrong size"));
        }
        self.budget.spend(settings.len() as u64 / 4, context.now.uptime)?;
        for &[high, low, value @ ..] in settings {
            match (u16::from_be_bytes([high, low]), i64::from(u32::from_be_bytes(value))) {
                (1, ..4096) => self.must_empty_table = true,
                (2, 2..) => return Err(Code::Protocol.because("ENABLE_PUSH is neither 0 nor 1")),
                (4, window_bytes) => {
                    let change = window_bytes - std::mem::replace(&mut self.initial_window_bytes, window_bytes);
                    self.streams.iter_mut().for_each(|stream| stream.window_bytes += change);
                    if self.streams.iter().map(|stream| stream.window_bytes).fold(window_bytes, i64::max)
                        > LARGEST_WINDOW_BYTES
                    {
                        return Err(Code::FlowControl.because("INITIAL_WINDOW_SIZE is too large"));
                    }
                }
                (5, ..16_384 | 16_777_216..) => return Err(Code::Protocol.because("MAX_FRAME_SIZE is out of range")),
                _ => {}
            }
        }
        if !frame.has(ACK) {
            self.stage = Stage::Open;
            frame::write(context.output, SETTINGS, ACK, 0, &[]);
        }
        Ok(())
    }

    fn ping(&mut self, frame: Frame<'_>, payload: [u8; 8], context: &mut Context<'_>) {
        if !frame.has(ACK) {
            frame::write(context.output, PING, ACK, 0, &payload);
        } else if self.has_announced_drain && payload == DRAIN_PING && self.final_stream.is_none() {
            self.final_stream = Some(self.last_stream);
            self.send_goaway(context.output);
        }
    }

    fn window_update(&mut self, frame: Frame<'_>, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        let more_bytes = i64::from(frame::number(&frame.exactly::<4>()?));
        let window_bytes = match self.streams.iter_mut().find(|stream| stream.id == frame.stream) {
            Some(stream) => &mut stream.window_bytes,
            None if frame.stream == 0 => &mut self.send_window_bytes,
            None => return Ok(()),
        };
        *window_bytes += more_bytes;
        let error = match (more_bytes, *window_bytes) {
            (0, _) => Code::Protocol.because("a window grows by nothing"),
            (_, ..=LARGEST_WINDOW_BYTES) => return Ok(()),
            _ => Code::FlowControl.because("a window is too large"),
        };
        if frame.stream == 0 { Err(error) } else { self.reset(frame.stream, error.code, context) }
    }
}
