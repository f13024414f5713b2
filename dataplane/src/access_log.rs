//! A line for each request, which says why it got its answer. A serving core only copies a few fields into a buffer of its
//! own. Another thread makes the lines and writes them, so a slow disk costs lines and never a redirect.
//!
//! No query is logged, of a request or of its target, since queries hold keys and people's names.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use carom_link::varint;
use carom_wire::referrer_host;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::decide::{Decider, Reply};
use crate::limits::{ACCESS_LOG_BYTES, ACCESS_LOG_FIELD_BYTES, ACCESS_LOG_PAUSE};
use crate::request::{Method, Request};
use crate::settings::AccessLogSettings;
use crate::worker::Signal;

/// The names of a request's texts, in the order in which a buffer holds them.
const TEXTS: [&str; 6] = ["host", "path", "code", "location", "referrer", "user_agent"];

#[derive(Clone, Copy)]
pub struct Answered {
    /// The reply, before its domain has put a page of its own in its place.
    pub cause: Reply,
    pub reply: Reply,
    pub unix_ms: i64,
}

#[derive(Default)]
struct Buffer {
    requests: Vec<(Method, IpAddr, Answered)>,
    /// The [`TEXTS`] of each request, each behind its length.
    texts: Vec<u8>,
    dropped: u64,
}

/// One core's end of the log.
pub struct AccessRecorder {
    buffer: Arc<Mutex<Buffer>>,
    one_in: u32,
}

impl AccessRecorder {
    #[inline(never)]
    pub fn record(&mut self, request: &Request<'_>, answered: Answered, decider: &Decider) {
        if self.one_in > 1 && fastrand::u32(..self.one_in) != 0 {
            return;
        }
        let mut buffer = self.buffer.lock();
        if buffer.texts.len() + size_of_val(&buffer.requests[..]) >= ACCESS_LOG_BYTES {
            buffer.dropped += 1;
            return;
        }
        let (code, location) = match answered.reply {
            Reply::Redirect { .. } => (decider.key().parts().map_or("", |(_, code, _)| code), decider.text()),
            Reply::Fallback => ("", decider.text()),
            _ => ("", &[][..]),
        };
        let location = &location[..memchr::memchr2(b'?', b'#', location).unwrap_or(location.len())];
        for text in
            [request.host, request.path, code.as_bytes(), location, referrer_host(request.referrer), request.user_agent]
        {
            varint::write_bytes(&mut buffer.texts, &text[..text.len().min(ACCESS_LOG_FIELD_BYTES)]);
        }
        buffer.requests.push((request.method, request.client, answered));
    }
}

pub struct AccessLog {
    settings: AccessLogSettings,
    buffers: Vec<Arc<Mutex<Buffer>>>,
}

impl AccessLog {
    /// Fails if the file cannot be written.
    pub fn new(settings: &AccessLogSettings) -> io::Result<Self> {
        settings.path.as_deref().map(open).transpose()?;
        Ok(Self { settings: settings.clone(), buffers: Vec::new() })
    }

    pub fn add_core(&mut self) -> AccessRecorder {
        AccessRecorder { buffer: self.buffers.push_mut(Arc::default()).clone(), one_in: self.settings.one_in }
    }

    /// Runs until `stop`, and then writes what is left.
    pub fn run(self, stop: &Signal) {
        let (mut taken, mut lines, mut lost, mut is_failing) = (Buffer::default(), Vec::new(), 0, false);
        loop {
            let is_last = stop.wait(ACCESS_LOG_PAUSE);
            let lost_before = lost;
            for buffer in &self.buffers {
                std::mem::swap(&mut taken, &mut buffer.lock());
                lost += std::mem::take(&mut taken.dropped);
                if taken.requests.is_empty() {
                    continue;
                }
                self.format(&taken, &mut lines);
                let failure = self.append(&lines).err();
                if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
                    tracing::error!("the access log cannot be written: {error}");
                }
                is_failing = failure.is_some();
                lost += if is_failing { taken.requests.len() as u64 } else { 0 };
                taken.requests.clear();
                taken.texts.clear();
                lines.clear();
            }
            if lost > 0 && !is_failing && (lost == lost_before || is_last) {
                tracing::warn!(
                    "the access log lacks {} lines, which could not be written in time",
                    std::mem::take(&mut lost)
                );
            }
            if is_last {
                return;
            }
        }
    }

    /// The file is opened anew each time, so it can be rotated by renaming it.
    fn append(&self, lines: &[u8]) -> io::Result<()> {
        match &self.settings.path {
            Some(path) => open(path)?.write_all(lines),
            None => io::stdout().lock().write_all(lines),
        }
    }

    fn format(&self, buffer: &Buffer, out: &mut Vec<u8>) {
        let (mut texts, mut time, mut scratch) = (&buffer.texts[..], (i64::MIN, String::new()), Vec::new());
        for &(method, client, Answered { cause, reply, unix_ms }) in &buffer.requests {
            if time.0 != unix_ms {
                time = (unix_ms, format!("{:.3}", Timestamp::from_millisecond(unix_ms).unwrap_or_default()));
            }
            let mut line = Line { out, is_json: self.settings.is_json, is_empty: true };
            line.text("time", time.1.as_bytes());
            line.name("status").extend([100, 10, 1].map(|unit| b'0' + (reply.status() / unit % 10) as u8));
            scratch.clear();
            cause.write_reason(&mut scratch);
            line.text("reason", &scratch);
            line.text("method", method.name().as_bytes());
            for name in TEXTS {
                scratch.clear();
                scratch.extend((name == "path").then_some(b'/'));
                scratch.extend_from_slice(varint::read_bytes(&mut texts).unwrap_or_default());
                line.text(name, &scratch);
            }
            if self.settings.has_addresses {
                line.text("address", client.to_canonical().to_string().as_bytes());
            }
            out.extend_from_slice(if self.settings.is_json { b"}\n" } else { b"\n" });
        }
    }
}

/// A JSON object, or pairs like `name="value"`.
struct Line<'a> {
    out: &'a mut Vec<u8>,
    is_json: bool,
    is_empty: bool,
}

impl Line<'_> {
    fn name(&mut self, name: &str) -> &mut Vec<u8> {
        let [before, after] = match (self.is_json, std::mem::take(&mut self.is_empty)) {
            (true, true) => ["{\"", "\":"],
            (true, false) => [",\"", "\":"],
            (false, true) => ["", "="],
            (false, false) => [" ", "="],
        };
        [before, name, after].iter().for_each(|piece| self.out.extend_from_slice(piece.as_bytes()));
        self.out
    }

    /// An empty one is left out.
    fn text(&mut self, name: &str, text: &[u8]) {
        if !text.is_empty() {
            let _ = serde_json::to_writer(self.name(name), &String::from_utf8_lossy(text));
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}
