//! The baseline server, called the floor: an io_uring loop that counts the ends of requests and sends a constant reply
//! for each. Its cost is that of the kernel's TCP path, which no server can avoid.

#![allow(unsafe_code)]

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::Result;
use io_uring::types::Fd;
use io_uring::{IoUring, opcode, squeue};

use crate::first_visit::Cryptography;
use crate::processors::Processors;

/// As long as an average target.
pub const LOCATION: &str =
    "https://www.springgarden.example/travel/kitchen-review-budget-weekend-guide-energy-1234567890";

const BUFFER_BYTES: usize = 16 * 1024;
const END: &[u8] = b"\r\n\r\n";

/// The end of a request may be cut anywhere, so this much of one read stays in front of the next.
const CARRIED_BYTES: usize = END.len() - 1;

/// Flags in an operation's user data. The low 32 bits hold the descriptor.
const ACCEPT: u64 = 1 << 32;
const SEND: u64 = 1 << 33;

/// `MSG_WAITALL`, with which the kernel finishes a partial send by itself.
const WHOLE: i32 = 0x100;

pub fn serve(port: u16, cores: u16, handshake: Option<&Cryptography>) -> Result<()> {
    let listeners = carom_dataplane::bind((Ipv4Addr::LOCALHOST, port).into(), cores.into(), Vec::new())?;
    Processors::of_servers(cores).on_each(|index| serve_one(&listeners[index as usize], handshake)).map(drop)
}

fn serve_one(listener: &TcpListener, handshake: Option<&Cryptography>) -> Result<()> {
    let reply = format!(
        "HTTP/1.1 302 Found\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nLocation: {LOCATION}\r\n\
         Cache-Control: private, max-age=60\r\nContent-Length: 0\r\n\r\n"
    );
    let replies = reply.repeat(BUFFER_BYTES / END.len());
    let finder = memchr::memmem::Finder::new(END);
    let mut buffers: Vec<Box<[u8]>> = Vec::new();
    let mut ring: IoUring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(4096)?;

    let accept = || {
        opcode::Accept::new(Fd(listener.as_raw_fd()), std::ptr::null_mut(), std::ptr::null_mut())
            .build()
            .user_data(ACCEPT)
    };
    let receive = |socket: i32, buffer: &mut [u8]| {
        let room = &mut buffer[CARRIED_BYTES..];
        opcode::Recv::new(Fd(socket), room.as_mut_ptr(), room.len() as u32).build().user_data(socket as u64)
    };
    let mut next: Vec<squeue::Entry> = vec![accept()];
    loop {
        // SAFETY: `replies` and each buffer live as long as the ring, and a socket has one operation at a time.
        unsafe { ring.submission().push_multiple(&next)? };
        next.clear();
        ring.submit_and_wait(1)?;
        for completion in ring.completion() {
            let (data, result) = (completion.user_data(), completion.result());
            let socket = data as u32 as i32;
            if data == ACCEPT {
                next.push(accept());
                if let Ok(index) = usize::try_from(result) {
                    handshake.into_iter().try_for_each(Cryptography::perform)?;
                    buffers.resize_with(buffers.len().max(index + 1), || vec![0; BUFFER_BYTES].into());
                    buffers[index][..CARRIED_BYTES].fill(0);
                    next.push(receive(result, &mut buffers[index]));
                }
            } else if result <= 0 {
                // SAFETY: the socket came from our accept, and its one operation has just ended.
                drop(unsafe { OwnedFd::from_raw_fd(socket) });
            } else if data & SEND != 0 {
                next.push(receive(socket, &mut buffers[socket as usize]));
            } else {
                let (buffer, read_bytes) = (&mut buffers[socket as usize], result as usize);
                let requests = finder.find_iter(&buffer[..CARRIED_BYTES + read_bytes]).count();
                buffer.copy_within(read_bytes..read_bytes + CARRIED_BYTES, 0);
                let send =
                    opcode::Send::new(Fd(socket), replies.as_ptr(), (requests * reply.len()) as u32).flags(WHOLE);
                next.push(if requests == 0 { receive(socket, buffer) } else { send.build().user_data(data | SEND) });
            }
        }
    }
}
