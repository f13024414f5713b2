//! Binds the listeners. That happens outside any runtime, so that they can be handed to a new process.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::UnixDatagram;

use socket2::{Domain, Socket, Type};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// A burst of packets waits here while a core is busy. The kernel lowers this to `net.core.rmem_max`.
const DATAGRAM_BUFFER_BYTES: usize = 4 << 20;

/// The sockets at which visitors connect. Those of each kind are divided among the cores.
#[derive(Default)]
pub struct Listeners {
    pub plain: Vec<TcpListener>,
    pub secure: Vec<TcpListener>,
    pub quic: Option<QuicSockets>,
}

/// The UDP sockets for HTTP/3.
///
/// The kernel picks a socket by the client's address, which may change. A packet that reaches the wrong core or, in an
/// upgrade, the wrong process, is forwarded to the mailbox of the right one.
pub struct QuicSockets {
    pub sockets: Vec<UdpSocket>,
    /// At least one for each core.
    pub mailboxes: Vec<Mailbox>,
    /// The mailboxes of the other process in an upgrade. Two sets alternate, so the process that this one replaces and
    /// the one that will replace it use the same set.
    pub sibling_mailboxes: Vec<Mailbox>,
}

/// A socket pair that carries forwarded packets to a core: the end that is written to, and the end that is read.
pub type Mailbox = (UnixDatagram, UnixDatagram);

/// Returns `count` or more sockets that share `address`, starting from those inherited in an upgrade.
pub fn bind_quic(address: SocketAddr, count: usize, mut sockets: Vec<UdpSocket>) -> io::Result<Vec<UdpSocket>> {
    if sockets.is_empty() {
        bound_socket(address, Type::DGRAM, false)?;
    }
    while sockets.len() < count {
        let socket = bound_socket(address, Type::DGRAM, true)?;
        socket.set_recv_buffer_size(DATAGRAM_BUFFER_BYTES)?;
        sockets.push(socket.into());
    }
    Ok(sockets)
}

/// Returns `count` or more listeners that share `address`, starting from those inherited in an upgrade.
///
/// No inherited listener is closed, because that would reset the connections queued on it.
pub fn bind(address: SocketAddr, count: usize, mut listeners: Vec<TcpListener>) -> io::Result<Vec<TcpListener>> {
    let address = match listeners.first() {
        Some(inherited) => inherited.local_addr()?,
        // Bind once without SO_REUSEPORT, which fails if another server has the address. With it, we would silently
        // share the address and take half of that server's visitors.
        None => TcpListener::from(bound_socket(address, Type::STREAM, false)?).local_addr()?,
    };
    while listeners.len() < count {
        let socket = bound_socket(address, Type::STREAM, true)?;
        socket.listen(BACKLOG)?;
        listeners.push(socket.into());
    }
    Ok(listeners)
}

fn bound_socket(address: SocketAddr, kind: Type, shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_reuse_port(shared)?;
    if kind == Type::STREAM {
        socket.set_reuse_address(true)?;
        // Connections inherit this, which saves a call for each.
        socket.set_tcp_nodelay(true)?;
    }
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}
