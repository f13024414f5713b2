//! A fault run: clients write through three control planes and visit three edges, while connections, processes and the
//! database fail at random. Every promise that a reply makes is checked, at once and again after the last fault.
//!
//! It sees only what users see: the binary, its HTTP API and its log. The seed fixes the order of the faults and each
//! client's choices. It cannot fix their timing, so a violation may take several runs to show again.

mod audit;
mod checks;
mod client;
mod cluster;
mod inject;
mod ledger;
mod process;
mod report;
mod workload;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use self::cluster::Cluster;
pub use self::inject::FaultKind;
use self::ledger::Ledger;
pub use self::report::{Check, Report, Violation};
use self::workload::Writer;

const WRITERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    /// One server.
    Postgres,
    /// Three nodes.
    Cockroach,
    /// PostgreSQL, with the links in dynalite and with Redis as the cache.
    DynamoDb,
}

/// Starts a cluster of `binary`, and injects at least `faults` faults. It panics if the cluster cannot be started, or
/// if a process does not come back.
pub fn run(binary: &Path, database: Database, seed: u64, faults: usize) -> Report {
    let (cluster, ledger, stop) = (Cluster::start(binary, database), Ledger::default(), AtomicBool::new(false));
    let mut rng = fastrand::Rng::with_seed(seed);
    let writers: Vec<_> = (0..WRITERS).map(|index| Writer::new(index, &cluster.client, &ledger, rng.fork())).collect();
    let began = Instant::now();
    std::thread::scope(|scope| {
        let _stop_even_on_a_panic = SetOnDrop(&stop);
        for writer in writers {
            scope.spawn(|| writer.run(&stop));
        }
        inject::run(&cluster, &ledger, &mut rng, faults);
    });
    let duration = began.elapsed();
    audit::run(&cluster, &ledger);
    let mut report = Report { duration, ..ledger.into_report() };
    if report.failure().is_some() {
        report.logs = Some(cluster.keep_logs());
    }
    report
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `work` on `N` threads that start together.
fn race<const N: usize, T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; N] {
    let (start, work) = (&std::sync::Barrier::new(N), &work);
    std::thread::scope(|scope| {
        let racers: [_; N] = std::array::from_fn(|index| scope.spawn(move || (start.wait(), work(index)).1));
        racers.map(|racer| racer.join().unwrap())
    })
}
