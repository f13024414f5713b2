//! Answers requests, and keeps the few that cannot be finished at once (RFC 9113, sections 5 and 8).

use super::frame::{self, Code, ConnectionError, DATA, END_STREAM, PAYLOAD_BYTES, RST_STREAM};
use super::{Context, Engine, hpack};
use crate::clock::Uptime;
use crate::decide::Reply;
use crate::exchange::{Exchange, describe};
use crate::limits::{HELD_BYTES, OUTPUT_BYTES, RESET_PRICE, STREAMS};
use crate::request::Method;

pub struct Stream {
    pub id: u32,
    pub state: State,
    pub window_bytes: i64,
    /// Its body was too long, so the client may still be sending.
    pub is_cut_short: bool,
    since: Uptime,
}

pub enum State {
    Receiving(Exchange),
    /// The request is complete, and waits for the control plane.
    Waiting(Exchange),
    /// The content that flow control has held back.
    Sending(Vec<u8>),
}

impl Stream {
    pub fn waits_for_control_plane(&self) -> bool {
        matches!(self.state, State::Waiting(_))
    }

    pub fn can_resume(&self) -> bool {
        matches!(&self.state, State::Waiting(exchange) if !exchange.is_waiting())
    }

    pub fn waiting_for_client_since(&self) -> Option<Uptime> {
        (!self.waits_for_control_plane()).then_some(self.since)
    }

    fn size_bytes(&self) -> usize {
        match &self.state {
            State::Receiving(exchange) | State::Waiting(exchange) => exchange.size_bytes(),
            State::Sending(content) => content.len(),
        }
    }
}

impl Engine {
    /// Starts on the request whose fields have just been decoded.
    #[inline]
    pub(super) fn begin(&mut self, id: u32, has_ended: bool, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        let state = if !has_ended {
            State::Receiving(std::mem::take(&mut self.incoming))
        } else if !self.incoming.is_whole() {
            return self.reset(id, Code::Protocol, context);
        } else if let Some(reply) = self.incoming.answer(self.peer, context.responder, context.now) {
            let Some(content) = self.reply(id, reply, self.incoming.fields.method(), context) else { return Ok(()) };
            State::Sending(content)
        } else {
            State::Waiting(std::mem::take(&mut self.incoming))
        };
        self.proceed(
            Stream {
                id,
                state,
                window_bytes: self.initial_window_bytes,
                is_cut_short: false,
                since: context.now.uptime,
            },
            context,
        )
    }

    pub(super) fn add_content(
        &mut self,
        id: u32,
        content: &[u8],
        has_ended: bool,
        context: &mut Context<'_>,
    ) -> Result<(), ConnectionError> {
        let Some(at) = self.streams.iter().position(|stream| stream.id == id) else { return Ok(()) };
        let mut stream = self.streams.remove(at);
        if let State::Receiving(exchange) = &mut stream.state {
            let fits = exchange.add_body(content);
            if has_ended && !exchange.is_whole() {
                return self.reset(id, Code::Protocol, context);
            } else if has_ended || !fits {
                (stream.state, stream.is_cut_short) = (State::Waiting(std::mem::take(exchange)), !has_ended);
            }
        }
        self.proceed(stream, context)
    }

    /// Advances every stream that is no longer blocked.
    #[inline]
    pub(super) fn resume(&mut self, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        let mut at = 0;
        for _ in 0..self.streams.len() {
            let stream = &self.streams[at];
            let can_send =
                matches!(stream.state, State::Sending(_)) && stream.window_bytes.min(self.send_window_bytes) > 0;
            if (can_send || stream.can_resume()) && context.output.len() < OUTPUT_BYTES {
                let stream = self.streams.remove(at);
                self.proceed(stream, context)?;
            } else {
                at += 1;
            }
        }
        Ok(())
    }

    pub(super) fn reset(&mut self, id: u32, code: Code, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        self.budget.spend(RESET_PRICE, context.now.uptime)?;
        self.streams.retain(|stream| stream.id != id);
        if self.resets.len() >= STREAMS {
            self.resets.pop_front();
        }
        self.resets.push_back(id);
        frame::write(context.output, RST_STREAM, 0, id, &(code as u32).to_be_bytes());
        Ok(())
    }

    /// Advances a stream as far as possible. If it is not finished, it goes to the end of the list.
    fn proceed(&mut self, mut stream: Stream, context: &mut Context<'_>) -> Result<(), ConnectionError> {
        if let State::Waiting(exchange) = &mut stream.state
            && let Some(reply) = exchange.answer(self.peer, context.responder, context.now)
        {
            let content = self.reply(stream.id, reply, exchange.fields.method(), context);
            (stream.state, stream.since) = (State::Sending(content.unwrap_or_default()), context.now.uptime);
        }
        let mut refusal = Code::RefusedStream;
        if let State::Sending(content) = &mut stream.state {
            let room_bytes = stream.window_bytes.min(self.send_window_bytes).max(0) as usize;
            let (sent_bytes, mut left_bytes) = (content.len().min(room_bytes), content.len());
            for part in content[..sent_bytes].chunks(PAYLOAD_BYTES) {
                left_bytes -= part.len();
                frame::write(context.output, DATA, if left_bytes == 0 { END_STREAM } else { 0 }, stream.id, part);
            }
            content.drain(..sent_bytes);
            stream.window_bytes -= sent_bytes as i64;
            self.send_window_bytes -= sent_bytes as i64;
            if content.is_empty() {
                return if stream.is_cut_short { self.reset(stream.id, Code::NoError, context) } else { Ok(()) };
            }
            refusal = Code::EnhanceYourCalm;
        }
        if self.streams.iter().chain([&stream]).map(Stream::size_bytes).sum::<usize>() > HELD_BYTES {
            return self.reset(stream.id, refusal, context);
        }
        self.streams.push(stream);
        Ok(())
    }

    /// Writes the reply's fields, and returns its content if it has any.
    #[inline]
    fn reply(&mut self, id: u32, reply: Reply, method: Method, context: &mut Context<'_>) -> Option<Vec<u8>> {
        let (start, output) = (frame::begin_block(context.output), &mut *context.output);
        if std::mem::take(&mut self.must_empty_table) {
            output.push(hpack::EMPTY_TABLE);
        }
        let content = describe(reply, method, self.peer, context.responder, context.now, |name, value| {
            hpack::encode(output, name, value)
        });
        frame::end_block(output, start, id, content.is_empty());
        self.budget.earn();
        (self.replied_at, context.replies) = (context.now.uptime, context.replies + 1);
        (!content.is_empty()).then(|| content.to_vec())
    }
}
