//! Binds the listeners. That happens outside any runtime, so that they can be handed to a new process.

use std::io;
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// Gives `count` or more listeners that share `address`, starting from those inherited in an upgrade.
///
/// None that was inherited is closed, because that would reset the connections queued on it.
pub fn bind(address: SocketAddr, count: usize, mut listeners: Vec<TcpListener>) -> io::Result<Vec<TcpListener>> {
    let address = match listeners.first() {
        Some(inherited) => inherited.local_addr()?,
        // SO_REUSEPORT would let us silently join another server, and take half of its visitors. Without it, this fails.
        None => TcpListener::from(bound_socket(address, false)?).local_addr()?,
    };
    while listeners.len() < count {
        let socket = bound_socket(address, true)?;
        socket.listen(BACKLOG)?;
        listeners.push(socket.into());
    }
    Ok(listeners)
}

fn bound_socket(address: SocketAddr, shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shared)?;
    // Connections inherit this, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}
