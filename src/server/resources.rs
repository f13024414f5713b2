//! The listeners and locks of a server: taken at the start, or inherited from the process that it replaces.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use backon::{BlockingRetryable, ConstantBuilder};
use carom_dataplane::{Mailbox, QuicSockets};

use crate::data_dir::{DataDir, Plane, sign_lock};

/// What a descriptor is for. The numbers pass between releases in an upgrade, so they never change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Visitors = 1,
    Api = 2,
    Operations = 3,
    ControlLock = 4,
    EdgeLock = 5,
    SecureVisitors = 6,
    Quic = 7,
    /// The socket pairs through which cores forward QUIC packets, as two descriptors each. These are the old process's
    /// own, and the next role is for those of the new process.
    Mailboxes = 8,
    SiblingMailboxes = 9,
}

pub type Inherited = Vec<(u8, OwnedFd)>;

pub struct Resources {
    inherited: Inherited,
    listeners: Vec<(Role, OwnedFd)>,
    locks: Vec<(Role, File)>,
}

impl Resources {
    pub fn new(inherited: Inherited) -> Self {
        Self { inherited, listeners: Vec::new(), locks: Vec::new() }
    }

    pub fn lock(&mut self, data_dir: &DataDir, plane: Plane) -> Result<()> {
        let role = if plane == Plane::Control { Role::ControlLock } else { Role::EdgeLock };
        let lock = match self.inherit(role).pop() {
            Some(inherited) => inherited.into(),
            None => data_dir.lock(plane).inspect(|lock| sign_lock(lock, ""))?,
        };
        self.locks.push((role, lock));
        Ok(())
    }

    /// Binds or inherits one listener or, for visitors, at least `count`.
    pub fn listen(&mut self, role: Role, flag: &str, address: SocketAddr, count: usize) -> Result<Vec<TcpListener>> {
        let inherited: Vec<TcpListener> = self.inherit(role).into_iter().map(TcpListener::from).collect();
        if let Some(old) = inherited.first().map(TcpListener::local_addr).transpose()?
            && (old.ip() != address.ip() || address.port() != 0 && old.port() != address.port())
        {
            bail!("{flag} was {old}, and an upgrade cannot move it: restart instead");
        }
        let listeners = match (role, inherited.is_empty()) {
            (Role::Visitors | Role::SecureVisitors, true) => {
                retry_while_in_use(|| carom_dataplane::bind(address, count, Vec::new()))
            }
            (Role::Visitors | Role::SecureVisitors, false) => carom_dataplane::bind(address, count, inherited),
            (_, true) => bind_one(address).map(|listener| vec![listener]),
            (_, false) => Ok(inherited),
        };
        let listeners = listeners.map_err(|error| cannot_listen(flag, address, &error))?;
        self.keep(role, &listeners)?;
        Ok(listeners)
    }

    /// Binds or inherits the sockets for HTTP/3. `address` is that of the TCP listeners for TLS, which `listen` has
    /// already checked.
    pub fn listen_for_quic(&mut self, address: SocketAddr, count: usize) -> Result<QuicSockets> {
        let inherited: Vec<_> = self.inherit(Role::Quic).into_iter().map(Into::into).collect();
        let sockets = match inherited.is_empty() {
            true => retry_while_in_use(|| carom_dataplane::bind_quic(address, count, Vec::new())),
            false => carom_dataplane::bind_quic(address, count, inherited),
        };
        let sockets = sockets.map_err(|error| cannot_listen("UDP at --tls-listen", address, &error))?;
        self.keep(Role::Quic, &sockets)?;
        let mailboxes = self.mailboxes(Role::SiblingMailboxes, Role::Mailboxes, count)?;
        Ok(QuicSockets {
            sockets,
            mailboxes,
            sibling_mailboxes: self.mailboxes(Role::Mailboxes, Role::SiblingMailboxes, count)?,
        })
    }

    fn mailboxes(&mut self, was: Role, is: Role, count: usize) -> io::Result<Vec<Mailbox>> {
        let mut ends = self.inherit(was).into_iter().map(UnixDatagram::from);
        let mut mailboxes: Vec<_> = std::iter::from_fn(|| ends.next().zip(ends.next())).collect();
        while mailboxes.len() < count {
            mailboxes.push(UnixDatagram::pair()?);
        }
        mailboxes.iter().try_for_each(|(input, output)| self.keep(is, &[input, output]))?;
        Ok(mailboxes)
    }

    /// Keeps copies of the sockets, to hand to a new process in an upgrade.
    fn keep(&mut self, role: Role, sockets: &[impl AsFd]) -> io::Result<()> {
        sockets
            .iter()
            .try_for_each(|socket| socket.as_fd().try_clone_to_owned().map(|copy| self.listeners.push((role, copy))))
    }

    /// Writes this process's id into its lock files, with a note for `carom upgrade`.
    pub fn sign_locks(&mut self, note: &str) {
        // Any inherited descriptor that is still unused belongs to a setting that has been removed.
        self.inherited.clear();
        self.locks.iter().for_each(|(_, lock)| sign_lock(lock, note));
    }

    pub fn descriptors(&self) -> impl Iterator<Item = (Role, BorrowedFd<'_>)> {
        let listeners = self.listeners.iter().map(|(role, listener)| (*role, listener.as_fd()));
        listeners.chain(self.locks.iter().map(|(role, lock)| (*role, lock.as_fd())))
    }

    pub fn into_locks(self) -> Vec<(Role, File)> {
        self.locks
    }

    fn inherit(&mut self, role: Role) -> Vec<OwnedFd> {
        self.inherited.extract_if(.., |(number, _)| *number == role as u8).map(|(_, descriptor)| descriptor).collect()
    }
}

fn cannot_listen(place: &str, address: SocketAddr, error: &io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::AddrInUse => "; another program, perhaps another Carom, is listening there",
        ErrorKind::PermissionDenied => "; ports below 1024 need CAP_NET_BIND_SERVICE",
        _ => "",
    };
    anyhow!("cannot listen on {place} {address}: {error}{advice}")
}

/// Tries to bind for up to a second. The kernel tears down a dead process's io_uring in the background, that process's
/// listeners stay open until then, and nothing tells another process when they have closed.
fn retry_while_in_use<T>(bind: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(100);
    bind.retry(pauses).sleep(std::thread::sleep).when(|error| error.kind() == ErrorKind::AddrInUse).call()
}

fn bind_one(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    // The standard library's queue of 128 would overflow when a fleet reconnects.
    rustix::net::listen(&listener, 4096)?;
    Ok(listener)
}
