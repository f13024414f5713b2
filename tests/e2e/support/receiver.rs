//! A small HTTP server on loopback, for the calls that Carom makes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use super::{Reply, eventually};

/// A request has the parts of a reply, with its own line first in the head.
pub type Call = Reply;

pub struct Receiver {
    pub address: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Receiver {
    /// `answer` gives a status and a body. The status is noted in the call.
    pub fn start(answer: impl Fn(&Call) -> (u16, Vec<u8>) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { address: listener.local_addr().unwrap(), calls: Arc::default() };
        let calls = receiver.calls.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(call) = Self::read_call(&stream) else { continue };
                let (status, body) = answer(&call);
                calls.lock().unwrap().push(Call { status, ..call });
                let head =
                    format!("HTTP/1.1 {status} Answer\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        receiver
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    /// All calls so far, once there are `count`.
    #[track_caller]
    pub fn await_calls(&self, count: usize) -> Vec<Call> {
        eventually(&format!("there are {count} calls"), || self.calls().len() >= count);
        self.calls()
    }

    pub fn read_call(stream: impl Read) -> Option<Call> {
        let (mut input, mut call) = (BufReader::new(stream), Call::default());
        while !call.head.ends_with("\r\n\r\n") {
            input.read_line(&mut call.head).ok().filter(|&size_bytes| size_bytes > 0)?;
        }
        let length = call.header("content-length").map_or(0, |length| length.parse().unwrap());
        input.take(length).read_to_string(&mut call.body).ok()?;
        Some(call)
    }
}
