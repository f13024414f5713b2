//! Chooses the faults and carries them out, several at a time. Each fault heals what it has broken.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{ScopedJoinHandle, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::client::{CONTROL_PLANES, EDGES};
use super::cluster::Cluster;
use super::ledger::Ledger;
use super::process::Process;
use super::{Check, Database};
use crate::{Relay, RequestFault};

/// The most faults that are under way, or waiting for their victim, at one time.
const OVERLAP: usize = 4;

/// The faults wait for the writes to keep up. On a slow machine, they would otherwise meet nothing but each other.
const WRITES_PER_FAULT: usize = 5;

/// For this long, a relay fails one request in three. Failing only the next one would seldom reach a commit.
const FAILING_REQUESTS: Duration = Duration::from_millis(120);

/// Outlasts a receipt's wait, a client's timeout and the 5 seconds of a strict link.
const LONG_FREEZE: Duration = Duration::from_secs(7);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    CutConnections,
    LoseReplies,
    DeliverLate,
    FreezeControlPlane,
    KillControlPlane,
    FreezeEdge,
    KillEdge,
    FreezeDatabase,
    KillDatabase,
}

impl FaultKind {
    /// How often each comes in a round of 50 faults. So even a short run has every kind.
    const PER_ROUND: [(Self, usize); 9] = [
        (Self::CutConnections, 8),
        (Self::LoseReplies, 12),
        (Self::DeliverLate, 10),
        (Self::FreezeControlPlane, 7),
        (Self::KillControlPlane, 4),
        (Self::FreezeEdge, 4),
        (Self::KillEdge, 3),
        (Self::FreezeDatabase, 1),
        (Self::KillDatabase, 1),
    ];

    pub fn description(self) -> &'static str {
        match self {
            Self::CutConnections => "A control plane's connections to the database are cut",
            Self::LoseReplies => "The database's replies are lost",
            Self::DeliverLate => "Requests reach the database after their connections broke",
            Self::FreezeControlPlane => "A control plane is frozen",
            Self::KillControlPlane => "A control plane is killed",
            Self::FreezeEdge => "An edge is frozen",
            Self::KillEdge => "An edge is killed",
            Self::FreezeDatabase => "A database node is frozen",
            Self::KillDatabase => "A database node is killed",
        }
    }
}

/// Returns once at least `count` faults have struck, and all have healed.
pub fn run(cluster: &Cluster, ledger: &Ledger, rng: &mut Rng, count: usize) {
    // CockroachDB is slower to write, and takes many seconds to get over the loss of a node.
    let (longest_pause_ms, rounds_per_node_fault) = match cluster.database {
        Database::Postgres | Database::DynamoDb => (400, 1),
        Database::Cockroach => (800, 3),
    };
    let deadline = Instant::now() + Duration::from_secs(240 + 3 * count as u64);
    std::thread::scope(|scope| {
        let mut under_way = Vec::<ScopedJoinHandle<'_, ()>>::new();
        for round in 0.. {
            for kind in shuffled_round(rng, round % rounds_per_node_fault == 0) {
                let (pause, own_rng) = (milliseconds(rng, 0..longest_pause_ms), rng.fork());
                sleep(pause);
                loop {
                    assert!(Instant::now() < deadline, "{count} faults take too long");
                    under_way.retain(|fault| !fault.is_finished());
                    let (struck, writes) = {
                        let report = ledger.report();
                        (report.total_faults(), report.acknowledged_writes)
                    };
                    if struck >= count {
                        return;
                    } else if under_way.len() < OVERLAP.min(count - struck) && writes >= WRITES_PER_FAULT * struck {
                        break;
                    }
                    sleep(Duration::from_millis(10));
                }
                under_way.push(scope.spawn(move || {
                    if strike(cluster, ledger, kind, own_rng) {
                        *ledger.report().faults.entry(kind).or_default() += 1;
                    }
                }));
            }
        }
    });
}

fn shuffled_round(rng: &mut Rng, with_database: bool) -> Vec<FaultKind> {
    let mut round: Vec<_> = FaultKind::PER_ROUND.into_iter().flat_map(|(kind, times)| vec![kind; times]).collect();
    round.retain(|kind| with_database || !matches!(kind, FaultKind::FreezeDatabase | FaultKind::KillDatabase));
    rng.shuffle(&mut round);
    round
}

/// Returns whether the fault met anything. The relay of a dead control plane, for one, has nothing to cut.
fn strike(cluster: &Cluster, ledger: &Ledger, kind: FaultKind, mut rng: Rng) -> bool {
    let (plane, edge) = (rng.usize(..CONTROL_PLANES), rng.usize(..EDGES));
    let (relays, outage) = (&cluster.relays[plane], milliseconds(&mut rng, 20..600));
    let freeze_duration = if rng.u8(..20) == 0 { LONG_FREEZE } else { outage };
    let freeze = |process: &mut Process| process.freeze_for(freeze_duration);
    let kill = |process: &mut Process| {
        process.kill();
        sleep(outage);
        process.restart();
    };
    match kind {
        FaultKind::CutConnections => return relays.lock().unwrap().iter().map(Relay::cut).sum::<usize>() > 0,
        FaultKind::LoseReplies => return fail_requests(relays, RequestFault::LoseReply, &mut rng),
        FaultKind::DeliverLate => return fail_requests(relays, RequestFault::DeliverLate(outage), &mut rng),
        FaultKind::FreezeControlPlane => with_running(&cluster.control_planes[plane], ledger, freeze),
        FaultKind::KillControlPlane => with_running(&cluster.control_planes[plane], ledger, kill),
        FaultKind::FreezeEdge => with_running(&cluster.edges[edge], ledger, freeze),
        FaultKind::KillEdge => with_running(&cluster.edges[edge], ledger, kill),
        FaultKind::FreezeDatabase | FaultKind::KillDatabase => {
            let mut nodes = cluster.nodes.lock().unwrap();
            let node = rng.choice(nodes.iter_mut()).unwrap();
            if kind == FaultKind::FreezeDatabase {
                node.freeze();
                sleep(freeze_duration.max(3 * outage));
                node.thaw();
            } else {
                node.crash();
                sleep(Duration::from_millis(300) + outage);
                node.restart();
            }
        }
    }
    true
}

/// Calls `act` on a process that should be running. One that has ended by itself is reported, and started again first.
pub fn with_running(process: &Mutex<Process>, ledger: &Ledger, act: impl FnOnce(&mut Process)) {
    let mut process = process.lock().unwrap();
    let is_running = process.is_running();
    ledger.check(Check::NoCrash, is_running, || {
        format!("{} has ended after: {}", process.name, process.log().lines().last().unwrap_or_default())
    });
    if !is_running {
        process.restart();
    }
    act(&mut process);
}

/// Returns whether any request was failed.
fn fail_requests(relays: &Mutex<Vec<Relay>>, fault: RequestFault, rng: &mut Rng) -> bool {
    let (relays, has_struck) = (relays.lock().unwrap(), Arc::new(AtomicBool::new(false)));
    for relay in relays.iter() {
        let (mut rng, has_struck) = (rng.fork(), has_struck.clone());
        relay.fail_requests(move |_| (rng.u8(..3) == 0).then_some(fault).inspect(|_| has_struck.store(true, SeqCst)));
    }
    sleep(FAILING_REQUESTS);
    relays.iter().for_each(|relay| relay.fail_requests(|_| None));
    has_struck.load(SeqCst)
}

fn milliseconds(rng: &mut Rng, range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}
