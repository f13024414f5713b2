//! A control plane or an edge that can be frozen, killed and started again.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::PATIENCE;

/// It is killed when this is dropped.
pub struct Process {
    pub name: String,
    command: Command,
    /// One file for all its starts.
    log: PathBuf,
    child: Option<Child>,
}

impl Process {
    /// Its data and its log go into `directory`, under its name.
    pub fn start(binary: &Path, directory: &Path, name: String, arguments: &str) -> Self {
        let log = directory.join(format!("{name}.log"));
        let mut command = Command::new(binary);
        command.args(arguments.split_whitespace()).arg("--data-dir").arg(directory.join(&name));
        command.env_clear().stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(File::options().create(true).append(true).open(&log).unwrap());
        let mut process = Self { name, command, log, child: None };
        process.restart();
        process
    }

    /// Tries again as a service manager would, since a control plane does not start while its database is out of reach.
    pub fn restart(&mut self) {
        let (began, earlier_bytes) = (Instant::now(), self.log().len());
        self.kill();
        loop {
            let log = self.log().split_off(earlier_bytes);
            if log.contains("is running") {
                return;
            }
            assert!(began.elapsed() < PATIENCE, "{} does not start:\n{log}", self.name);
            if !self.is_running() {
                self.child = Some(self.command.spawn().unwrap());
            }
            sleep(Duration::from_millis(50));
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
    }

    /// SIGSTOP, and SIGCONT after `duration`.
    pub fn freeze_for(&self, duration: Duration) {
        let pid = Pid::from_child(self.child.as_ref().unwrap());
        kill_process(pid, Signal::STOP).unwrap();
        sleep(duration);
        kill_process(pid, Signal::CONT).unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
