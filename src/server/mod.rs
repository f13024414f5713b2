//! `carom serve`, `control` and `edge`: starts the planes that the command asks for, and stops or replaces them.

mod banner;
mod check;
mod edge;
mod https;
mod mirror;
mod planes;
mod resources;
mod upgrade;

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use carom_dataplane::{Drain, Predecessor};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

pub use self::check::check;
use self::planes::Planes;
use self::resources::Resources;
use self::upgrade::Handover;
pub use self::upgrade::request_upgrade;
use crate::data_dir::DataDir;
use crate::settings::{ControlOptions, EdgeOptions, LogFormat, ServerOptions, SourceOptions};

/// On a stop, an idle connection is closed soon. In an upgrade there is no hurry, so its client gets longer to send one
/// more request, whose reply tells it to close.
const STOP_IDLE_GRACE: Duration = Duration::from_secs(1);
const UPGRADE_IDLE_GRACE: Duration = Duration::from_secs(5);

/// The planes that a command asks for.
#[derive(Default)]
pub struct Wanted {
    pub control: Option<ControlOptions>,
    pub edge: Option<EdgeOptions>,
    /// An edge without this follows the control plane of this process.
    pub source: Option<SourceOptions>,
    pub admin_host: Option<String>,
}

pub fn run(data_dir: &DataDir, wanted: Wanted, options: ServerOptions) -> Result<()> {
    let logs =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(options.log_level);
    // A failure to write the log, as on a full disk, is not reported. That report would fail too, and end the process.
    let logs = logs.log_internal_errors(false);
    if options.log_format == LogFormat::Json {
        logs.json().flatten_event(true).init()
    } else if std::io::stderr().is_terminal() {
        logs.without_time().init()
    } else {
        logs.init()
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    // An edge's own work never runs on tokio, which is there for signals and the ops listener.
    let mut builder = if wanted.control.is_some() {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let runtime = builder.thread_name("carom-tokio").enable_all().build().context("cannot start the runtime")?;
    if wanted.control.is_some() {
        runtime.spawn(crate::allocator::return_free_pages());
    }
    let outcome = runtime.block_on(serve(data_dir, wanted, options));
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

async fn serve(data_dir: &DataDir, wanted: Wanted, options: ServerOptions) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_requested = async move || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let mut upgrade_requested = signal(SignalKind::user_defined2())?;

    let predecessor = Arc::new(Predecessor::default());
    let predecessor_running = tokio::sync::watch::Sender::new(());
    let (handover, inherited) = Handover::accept(predecessor.clone(), predecessor_running.subscribe())?.unzip();
    let mut resources = Resources::new(inherited.unwrap_or_default());
    let drain_delay = wanted.edge.as_ref().and_then(|edge| edge.drain_delay);
    let start = Planes::start(data_dir, &mut resources, wanted, &options, predecessor);
    let planes = tokio::select! {
        planes = start => planes?,
        () = stop_requested() => return Ok(()),
    };
    resources.sign_locks("");
    match handover {
        Some(handover) => handover.take_over(),
        None => {
            banner::print(data_dir, &planes.addresses, options.log_format);
            let _ = sd_notify::notify(&[NotifyState::Ready]);
        }
    }

    let upgraded = loop {
        tokio::select! {
            () = stop_requested() => break false,
            _ = upgrade_requested.recv() => {}
        }
        let handed_over = tokio::select! {
            () = stop_requested() => break false,
            outcome = upgrade::hand_over(&resources, planes.edge.clone(), &predecessor_running, options.drain_timeout) => outcome,
        };
        match handed_over {
            Ok(pid) => {
                tracing::info!("process {pid} has taken over; this one finishes its connections");
                break true;
            }
            Err(error) => {
                tracing::error!("the upgrade failed, and this process goes on serving: {error:#}");
                resources.sign_locks(&format!("{error:#} (at {})", jiff::Timestamp::now()));
            }
        }
    };
    if let Some((edge, delay)) = planes.edge.as_ref().zip(drain_delay).filter(|_| !upgraded) {
        tracing::info!("no longer ready, and serving for {delay:?} more; a second signal ends that wait");
        edge.announce_stop();
        let _ = tokio::time::timeout(delay, stop_requested()).await;
    }
    if !upgraded {
        tracing::info!("finishing the open connections; a second signal stops at once");
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
    }
    let idle_grace = if upgraded { UPGRADE_IDLE_GRACE } else { STOP_IDLE_GRACE };
    let drain = Drain { listeners_live_on: upgraded, idle_grace, timeout: options.drain_timeout };
    // Keep the locks until the process exits, but close the copies of the listeners, which would queue connections that
    // nobody accepts.
    let _locks = resources.into_locks();
    tokio::select! {
        () = planes.stop(drain) => Ok(()),
        () = stop_requested() => anyhow::bail!("stopped before the connections had finished"),
    }
}
