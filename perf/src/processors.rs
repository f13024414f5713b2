//! Assigns processors. Servers get the first ones to themselves. The load generator and the control plane share the
//! next.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::process::words;

/// The processors that this program was started with, so `taskset` chooses them.
static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).expect("a process may read its own affinity");
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
});

pub struct Processors(Vec<usize>);

impl Processors {
    pub fn of_servers(cores: u16) -> Self {
        Self::from(0, cores)
    }

    pub fn of_load(cores: u16) -> Self {
        Self::from(cores, cores)
    }

    pub fn from(first: u16, count: u16) -> Self {
        Self(ALLOWED.iter().cycle().skip(first.into()).take(count.into()).copied().collect())
    }

    /// Returns the words that pin a command to these processors.
    pub fn prefix(&self) -> String {
        format!("taskset -c {}", self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }

    pub fn command(&self, command: Vec<String>) -> Vec<String> {
        [words(&self.prefix(), &[]), command].concat()
    }

    /// Runs `work` with this thread on the first of them.
    pub fn on_first<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        pinned(self.0[0], work)
    }

    /// Runs `work` on all of them at once. Each call gets its number.
    pub fn on_each<T: Send>(&self, work: impl Fn(u32) -> Result<T> + Sync) -> Result<Vec<T>> {
        std::thread::scope(|scope| {
            let work = &work;
            let threads: Vec<_> =
                (0..).zip(&self.0).map(|(number, &cpu)| scope.spawn(move || pinned(cpu, || work(number)))).collect();
            threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("the load panicked"))?).collect()
        })
    }
}

fn pinned<T>(cpu: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (before, mut only) = (sched_getaffinity(None)?, CpuSet::new());
    only.set(cpu);
    sched_setaffinity(None, &only)?;
    let outcome = work();
    sched_setaffinity(None, &before)?;
    outcome
}
