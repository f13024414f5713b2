//! Starts a core's thread: pins it, and gives it the best runtime that the kernel allows.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use monoio::{FusionRuntime, IoUringDriver, LegacyDriver, RuntimeBuilder};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::CoreSetup;
use crate::error::Error;
use crate::settings::Io;

/// The size of the submission queue. A full queue is flushed early, and the kernel keeps completions that overflow, so
/// nothing is lost.
const RING_ENTRIES: u32 = 2048;

type Runtime = FusionRuntime<IoUringDriver, LegacyDriver>;

/// Starts core number `index`. Returns its thread, and a description of the kind of I/O that it uses.
pub fn spawn(index: usize, io: Io, setup: CoreSetup) -> Result<(JoinHandle<()>, String), Error> {
    let (started, outcome) = mpsc::channel();
    let run = move || {
        pin(index);
        let (mut runtime, description) = match build(io) {
            Ok(built) => built,
            Err(error) => return drop(started.send(Err(error))),
        };
        let _ = started.send(Ok(description));
        let uses_epoll = matches!(runtime, FusionRuntime::Legacy(_));
        let served = catch_unwind(AssertUnwindSafe(|| runtime.block_on(super::serve(setup, uses_epoll))));
        if !matches!(served, Ok(Ok(()))) {
            // The kernel would go on sending visitors to this core's listener, where nobody would answer them.
            let cause = served.ok().and_then(Result::err).map_or("a panic".into(), |error| error.to_string());
            tracing::error!("serving thread {index} failed ({cause}), so the process ends");
            std::process::abort();
        }
        // Operations that are still pending point into buffers that the runtime owns.
        std::mem::forget(runtime);
    };
    let thread = thread::Builder::new().name(format!("carom-core-{index}")).spawn(run).map_err(Error::Thread)?;
    let description = outcome.recv().map_err(|_| Error::Thread(io::Error::other("it ended at once")))??;
    Ok((thread, description))
}

fn build(io: Io) -> Result<(Runtime, String), Error> {
    let uring =
        |builder| RuntimeBuilder::<IoUringDriver>::new().with_entries(RING_ENTRIES).uring_builder(builder).build();
    let mut description = "epoll".to_owned();
    if io != Io::Epoll {
        let mut deferred = io_uring::IoUring::builder();
        deferred.setup_single_issuer().setup_defer_taskrun();
        let no_deferral = match uring(deferred) {
            Ok(runtime) => return Ok((FusionRuntime::Uring(runtime), "io_uring with deferred task work".into())),
            Err(error) => error,
        };
        // Before Linux 5.6 a ring can be made, but cannot receive or send.
        let plain = uring(io_uring::IoUring::builder()).and_then(|runtime| {
            monoio::utils::detect_uring().then_some(runtime).ok_or(io::Error::other("it lacks socket operations"))
        });
        match plain {
            Ok(runtime) => {
                let description = format!("plain io_uring (deferred task work needs Linux 6.1: {no_deferral})");
                return Ok((FusionRuntime::Uring(runtime), description));
            }
            Err(error) if io == Io::Uring => return Err(Error::Uring(error)),
            Err(error) => {
                description += &format!(
                    ", as io_uring is refused ({error}); a seccomp profile such as Docker's default, \
                     or kernel.io_uring_disabled, does that"
                );
            }
        }
    }
    let runtime = RuntimeBuilder::<LegacyDriver>::new().build().map_err(Error::Thread)?;
    Ok((FusionRuntime::Legacy(runtime), description))
}

/// Pins this thread to one of the processors that the process may use, so `taskset` and cpusets choose them.
fn pin(index: usize) {
    let pinned = sched_getaffinity(None).and_then(|allowed| {
        let mut only = CpuSet::new();
        (0..CpuSet::MAX_CPU)
            .filter(|&cpu| allowed.is_set(cpu))
            .cycle()
            .skip(index)
            .take(1)
            .for_each(|cpu| only.set(cpu));
        sched_setaffinity(None, &only)
    });
    if let Err(error) = pinned {
        tracing::warn!("serving thread {index} runs unpinned, since the kernel refuses to pin it: {error}");
    }
}
