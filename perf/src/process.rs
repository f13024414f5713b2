//! A server under test: how it is started, what it uses, and its end.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};

/// A process group, so that workers and successors are counted and ended, too.
pub struct Server(Child);

impl Server {
    pub fn start(words: &[String], log: &Path) -> Result<Self> {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(log)?)
            .process_group(0);
        Ok(Self(command.spawn().with_context(|| format!("cannot run {}", words[0]))?))
    }

    /// Waits for the process to succeed. Returns the seconds that it took, and its peak memory as last seen.
    pub fn finish(mut self) -> Result<(f64, f64)> {
        let (began, mut peak_bytes) = (Instant::now(), 0.0);
        loop {
            if let Some(status) = self.0.try_wait()? {
                anyhow::ensure!(status.success(), "a command has failed; its log is beside the links");
                return Ok((began.elapsed().as_secs_f64(), peak_bytes));
            }
            peak_bytes = self.peak_bytes().unwrap_or(peak_bytes);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// SIGSTOP, and SIGCONT after `duration`.
    pub fn freeze_for(&self, duration: Duration) -> Result<()> {
        kill_process_group(Pid::from_child(&self.0), Signal::STOP)?;
        std::thread::sleep(duration);
        Ok(kill_process_group(Pid::from_child(&self.0), Signal::CONT)?)
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count())
    }

    /// User and system time of all its processes and threads.
    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds(self.0.id())
    }

    /// Waits until the server is idle after its start. Carom first verifies, and so touches, every page of its
    /// snapshot.
    pub fn await_rest(&self) -> Result<()> {
        let mut before = f64::MIN;
        wait_for("a server to rest", Duration::from_millis(500), || {
            let now = self.cpu_seconds();
            Ok(now - std::mem::replace(&mut before, now) < 0.025)
        })
    }

    /// The resident memory of its largest process, mapped files included. A worker shares its master's pages.
    pub fn resident_bytes(&self) -> f64 {
        members(self.0.id()).map(|(_, fields)| fields[21]).fold(0.0, f64::max) * rustix::param::page_size() as f64
    }

    /// The most resident memory that its first process has had.
    pub fn peak_bytes(&self) -> Result<f64> {
        self.status_bytes("VmHWM:")
    }

    /// The resident memory of its first process, without mapped files.
    pub fn own_bytes(&self) -> Result<f64> {
        self.status_bytes("RssAnon:")
    }

    fn status_bytes(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<f64>().ok());
        Ok(1024.0 * kib.with_context(|| format!("no {name}"))?)
    }
}

/// User and system time of a process group, and of the children of its leader.
pub fn cpu_seconds(group: u32) -> f64 {
    members(group).map(|(process, _)| cpu_clock(process)).sum()
}

/// Returns a process's CPU time to the nanosecond, where /proc has only hundredths of a second. It is zero if the
/// process has ended.
#[allow(unsafe_code)]
fn cpu_clock(process: i32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each pointer is valid for one write.
    unsafe {
        if libc::clock_getcpuclockid(process, &raw mut clock) == 0 {
            libc::clock_gettime(clock, &raw mut time);
        }
    }
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Each member's id, and the fields of its /proc/PID/stat from the state on.
fn members(group: u32) -> impl Iterator<Item = (i32, Vec<f64>)> {
    let group = f64::from(group);
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<f64> = stat.rsplit_once(") ")?.1.split(' ').map(|field| field.parse().unwrap_or(0.0)).collect();
        (fields.len() > 21 && fields[1..=2].contains(&group))
            .then_some((entry.file_name().to_str()?.parse().ok()?, fields))
    })
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
        // The kernel lets go of a killed process's rings, and the listeners in them, a moment later.
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Builds a command line from words that hold no spaces, and paths that may.
pub fn words(text: &str, paths: &[&Path]) -> Vec<String> {
    let mut paths = paths.iter().map(|path| path.display().to_string());
    text.split_whitespace()
        .map(|word| if word == "{}" { paths.next().unwrap_or_default() } else { word.into() })
        .collect()
}

pub fn wait_for(what: &str, pause: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    loop {
        let outcome = is_done();
        if matches!(outcome, Ok(true)) {
            return Ok(());
        } else if began.elapsed() > Duration::from_secs(120) {
            bail!("gave up waiting for {what} ({outcome:?}); the logs are beside the links");
        }
        std::thread::sleep(pause);
    }
}
