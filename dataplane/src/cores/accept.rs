//! Accepts connections from a listener.
//!
//! It waits for readiness and then calls `accept4` itself. monoio's accept takes one connection each time that the
//! runtime parks, which starves new visitors on a busy core, and it leaves out `CLOEXEC`.

use std::net::{Shutdown, SocketAddr, TcpStream};
use std::rc::Rc;

use rustix::io::Errno;
use rustix::net::{SocketFlags, acceptfrom_with};

use super::{Core, Listener, connection};
use crate::limits::OPERATIONS_BEFORE_YIELD;

enum Accepted {
    One,
    NoneWaiting,
    /// Out of descriptors or memory. The listener stays readable, so trying again at once would spin.
    Exhausted,
}

/// Accepts connections until the edge drains. `readiness` is a duplicate of `listener` that the runtime can wait on.
pub async fn run(core: Rc<Core>, listener: Listener, readiness: monoio::net::TcpListener) {
    let mut in_a_row = 0;
    while !core.draining.get() {
        let has_room = core.timeouts.borrow().len() < core.max_connections;
        match if has_room { accept(&core, &listener) } else { Accepted::Exhausted } {
            Accepted::One if in_a_row < 4 * OPERATIONS_BEFORE_YIELD => {
                in_a_row += 1;
                continue;
            }
            Accepted::One => core.yield_now().await,
            Accepted::NoneWaiting => _ = readiness.readable(false).await,
            Accepted::Exhausted => {
                // Only a visitor who is really waiting is a reason to close idle connections.
                let _ = readiness.readable(false).await;
                if has_room || core.timeouts.borrow().len() >= core.max_connections {
                    core.metrics.accept_pauses.increment();
                    core.full.set(true);
                    core.waiters.next_wakeup().await;
                    core.full.set(false);
                }
            }
        }
        in_a_row = 0;
    }
}

/// Accepts the connections that are already queued, because closing would reset them, and then stops listening.
pub fn close(core: &Rc<Core>, listener: &Listener) {
    for _ in 0..core.max_connections {
        if !matches!(accept(core, listener), Accepted::One) {
            break;
        }
    }
    let _ = socket2::SockRef::from(&listener.socket).shutdown(Shutdown::Read);
}

fn accept(core: &Rc<Core>, listener: &Listener) -> Accepted {
    let flags = if core.uses_epoll { SocketFlags::CLOEXEC | SocketFlags::NONBLOCK } else { SocketFlags::CLOEXEC };
    match acceptfrom_with(&listener.socket, flags) {
        Ok((socket, peer)) => {
            let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok());
            if let (Some(peer), Ok(stream)) = (peer, monoio::net::TcpStream::from_std(TcpStream::from(socket))) {
                connection::start(core, stream, peer.ip(), listener.secure.clone());
            }
            Accepted::One
        }
        Err(Errno::AGAIN) => Accepted::NoneWaiting,
        Err(Errno::CONNABORTED | Errno::INTR | Errno::PROTO) => Accepted::One,
        Err(_) => Accepted::Exhausted,
    }
}
