//! Hands a running server over to a new binary, with no connection refused.
//!
//! On SIGUSR2 the old process runs its own command line again, with one end of a socket pair as standard input. Over
//! that it sends a version byte, then each listener and lock with a byte that names its role, and then a zero. From
//! then until it exits, it keeps sending its position in the feed as two little-endian 64-bit numbers. The new process
//! answers with one byte once it serves, and only then does the old one stop accepting.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use carom_dataplane::{Edge, Position, Predecessor};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use sd_notify::NotifyState;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::resources::{Inherited, Resources};
use crate::data_dir::{DataDir, Plane};

const VARIABLE: &str = "CAROM_HANDOVER";
const VERSION: u8 = 1;
const END_OF_DESCRIPTORS: u8 = 0;

/// How long the new process gets to be ready.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the old process reports its place in the feed. A receipt can be delayed by this much during an upgrade.
const REPORT_INTERVAL: Duration = Duration::from_millis(2);
/// How often `carom upgrade` reads the lock file. It has no channel to the server, which could tell it the outcome.
const LOCK_FILE_POLL: Duration = Duration::from_millis(10);

/// Runs the old process's side of an upgrade. Returns the id of the new process, once that serves.
pub async fn hand_over(
    resources: &Resources,
    edge: Option<Arc<Edge>>,
    predecessor_running: &watch::Sender<()>,
    drain_timeout: Duration,
) -> Result<u32> {
    ensure!(
        std::process::id() != 1,
        "this is process 1, whose exit would end its container: replace the container instead"
    );
    // Wait for any earlier upgrade to end, because a third process could not tell how far the first has followed the
    // feed.
    let exited = timeout(drain_timeout + START_TIMEOUT, predecessor_running.closed()).await;
    ensure!(exited.is_ok(), "the process before this one has not exited");

    // Run the path as it was given, so that a new file or a new symbolic link there is followed.
    let mut arguments = std::env::args_os();
    let program = arguments.next().context("the program has no name")?;
    let (mut channel, theirs) = UnixStream::pair()?;
    let mut command = std::process::Command::new(&program);
    command.args(arguments).env(VARIABLE, "1").stdin(Stdio::from(OwnedFd::from(theirs)));
    edge.iter().for_each(|edge| edge.release_files(true));
    let mut attempt = Attempt { child: None, edge: edge.clone() };
    let child = attempt.child.insert(command.spawn().with_context(|| format!("cannot run {}", program.display()))?);
    drop(command);

    channel.set_write_timeout(Some(START_TIMEOUT))?;
    let mut send_all = || {
        channel.write_all(&[VERSION])?;
        resources.descriptors().try_for_each(|(role, descriptor)| send(&channel, role as u8, descriptor))?;
        channel.write_all(&[END_OF_DESCRIPTORS])
    };
    // If that fails the new process has gone, and its exit status says more.
    if send_all().is_ok() {
        let channel = channel.try_clone()?;
        std::thread::spawn(move || report_positions(channel, edge.as_deref()));
    }

    let ready = on_thread(move || channel.read_exact(&mut [0]));
    // `NOWAIT` leaves the exit status for `child` to collect.
    let (pid, options) = (Pid::from_child(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    let ended = on_thread(move || rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options)).map(drop));
    tokio::select! {
        biased;
        Ok(Ok(())) = ready => {}
        Ok(Ok(())) = ended => bail!("the new process ended with {}; the log has its message", child.wait()?),
        () = sleep(START_TIMEOUT) => bail!("the new process was not ready within {START_TIMEOUT:?}"),
    }
    let pid = child.id();
    let _ = sd_notify::notify(&[NotifyState::MainPid(pid)]);
    (attempt.child, attempt.edge) = (None, None);
    Ok(pid)
}

/// Runs a blocking call on a thread of its own. Unlike a blocking task of the runtime, it does not delay a stop.
fn on_thread<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || _ = sender.send(call()));
    receiver
}

/// Undoes a handover that did not finish.
struct Attempt {
    child: Option<std::process::Child>,
    edge: Option<Arc<Edge>>,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
        self.edge.iter().for_each(|edge| edge.release_files(false));
    }
}

fn report_positions(mut channel: UnixStream, edge: Option<&Edge>) {
    loop {
        let Position { epoch, sequence } = edge.map(Edge::position).unwrap_or_default();
        if channel.write_all(&[epoch.to_le_bytes(), sequence.to_le_bytes()].concat()).is_err() {
            return;
        }
        std::thread::sleep(REPORT_INTERVAL);
    }
}

/// The new process's side of an upgrade.
pub struct Handover(UnixStream);

impl Handover {
    /// Receives the listeners and locks of the old process. Returns `None` on an ordinary start.
    ///
    /// `running` is dropped once the old process has exited, or at once if there is none.
    pub fn accept(predecessor: Arc<Predecessor>, running: watch::Receiver<()>) -> Result<Option<(Self, Inherited)>> {
        if std::env::var_os(VARIABLE).is_none() {
            return Ok(None);
        }
        let channel = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let next = || receive(&channel).context("the old process did not hand over its listeners");
        let (version, _) = next()?;
        ensure!(
            version <= VERSION,
            "the old process hands over in version {version}, which is newer than this Carom: restart instead"
        );
        let mut inherited = Vec::new();
        while let (role @ 1.., descriptor) = next()? {
            inherited.push((
                role,
                descriptor.context("a listener was lost in the handover; is the limit on open files reached?")?,
            ));
        }

        predecessor.set(Some(Position::default()));
        let mut reports = channel.try_clone()?;
        std::thread::spawn(move || {
            let (mut epoch, mut sequence) = ([0; 8], [0; 8]);
            while reports.read_exact(&mut epoch).and_then(|()| reports.read_exact(&mut sequence)).is_ok() {
                predecessor
                    .set(Some(Position { epoch: u64::from_le_bytes(epoch), sequence: u64::from_le_bytes(sequence) }));
            }
            predecessor.set(None);
            drop(running);
        });
        Ok(Some((Self(channel), inherited)))
    }

    /// Tells the old process that this one serves. A failure is ignored: if the old process has died, this one must
    /// serve anyway.
    pub fn take_over(mut self) {
        tracing::info!("Carom {} has taken over", env!("CARGO_PKG_VERSION"));
        let _ = self.0.write_all(&[1]);
    }
}

fn send(channel: &UnixStream, role: u8, descriptor: BorrowedFd<'_>) -> std::io::Result<()> {
    let (mut space, descriptors) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [descriptor]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(channel, &[IoSlice::new(&[role])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn receive(channel: &UnixStream) -> Result<(u8, Option<OwnedFd>)> {
    let (mut space, mut byte) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received =
        rustix::net::recvmsg(channel, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    ensure!(received.bytes == 1, "it has gone");
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((byte[0], descriptor))
}

/// `carom upgrade`: signals the servers of a data directory, the edge first, and waits for the outcome.
pub fn request_upgrade(data_dir: &DataDir) -> Result<()> {
    let mut servers: Vec<_> =
        Plane::ALL.into_iter().filter_map(|plane| Some((plane, data_dir.holder(plane)?))).collect();
    servers.dedup_by_key(|(_, holder)| holder.pid);
    ensure!(
        !servers.is_empty(),
        "no server is running on {}; give its --data-dir, or send it SIGUSR2 if it has none",
        data_dir.path()?.display()
    );
    for (plane, old) in servers {
        let pid = Pid::from_raw(old.pid.max(0)).context("the lock file names no process")?;
        kill_process(pid, Signal::USR2).with_context(|| format!("cannot signal process {}", old.pid))?;
        let began = Instant::now();
        let new = loop {
            match data_dir.holder(plane) {
                Some(holder) if holder != old => break holder,
                _ => ensure!(began.elapsed() < 3 * START_TIMEOUT, "process {} did not answer; see its log", old.pid),
            }
            std::thread::sleep(LOCK_FILE_POLL);
        };
        ensure!(new.pid != old.pid, "the upgrade failed, and process {} goes on serving: {}", old.pid, new.note);
        eprintln!("Process {} has taken over from {}, which is finishing its connections.", new.pid, old.pid);
    }
    Ok(())
}
