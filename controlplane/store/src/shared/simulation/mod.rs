//! Several control planes, their numbering and some edges, on a fake clock and from a seed.
//!
//! The writers, the numbering and the rules are the real ones. The database is a model of what [`Tables`](super::Tables)
//! promises, and each of its guards can be taken away, to show that the simulation would notice.

mod audit;
mod cache;
mod clients;
mod database;
mod edges;
mod planes;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use self::audit::{Acknowledged, Violation};
use self::database::{Database, Guard};
use self::edges::Edge;
use self::planes::Plane;

/// How far each control plane is from the database, in milliseconds each way.
const DISTANCES_MS: [u64; 3] = [1, 2, 35];
const EDGES: usize = 3;
const CLIENTS: usize = 6;
const SEEDS: u64 = 30;

struct World {
    rng: Mutex<fastrand::Rng>,
    database: Mutex<Database>,
    planes: Mutex<Vec<Arc<Plane>>>,
    edges: [Mutex<Edge>; EDGES],
    cache: Mutex<cache::Cache>,
    acknowledged: Mutex<Acknowledged>,
    violations: Mutex<Vec<Violation>>,
}

impl World {
    fn below(&self, end: u64) -> u64 {
        self.rng.lock().u64(..end)
    }

    fn any_plane(&self) -> Arc<Plane> {
        self.planes.lock()[self.below(DISTANCES_MS.len() as u64) as usize].clone()
    }

    async fn pause(&self, below_ms: u64) {
        sleep(Duration::from_millis(self.below(below_ms))).await;
    }

    fn require(&self, holds: bool, otherwise: Violation) {
        self.violations.lock().extend((!holds).then_some(otherwise));
    }
}

fn simulate(seed: u64, without: Option<Guard>) -> Arc<World> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = Arc::new(World {
            rng: Mutex::new(fastrand::Rng::with_seed(seed)),
            database: Mutex::new(Database::new(without)),
            planes: Mutex::default(),
            edges: Default::default(),
            cache: Mutex::default(),
            acknowledged: Mutex::default(),
            violations: Mutex::default(),
        });
        *world.planes.lock() = DISTANCES_MS.map(|distance_ms| Plane::start(&world, distance_ms)).into();
        let faults = tokio::spawn(planes::inject_faults(world.clone()));
        (0..EDGES).for_each(|edge| _ = tokio::spawn(edges::follow(world.clone(), edge)));
        (0..EDGES).for_each(|_| _ = tokio::spawn(cache::look_up_cold_links(world.clone())));
        join_all((0..CLIENTS).map(|_| clients::work(&world))).await;
        faults.abort();
        sleep(Duration::from_secs(10)).await;
        audit::audit(&world);
        world
    })
}

#[test]
fn every_promise_holds_through_lost_replies_freezes_crashes_and_stale_numberers() {
    let (mut stale_numberings, mut log_entries, mut cached_answers) = (0, 0, 0);
    for seed in 0..SEEDS {
        let world = simulate(seed, None);
        assert_eq!(*world.violations.lock(), [], "seed {seed}");
        let database = world.database.lock();
        stale_numberings += database.stale_numberings;
        log_entries += database.entries.len();
        cached_answers += world.cache.lock().answers_used;
    }
    assert!(stale_numberings > 100 && log_entries > 1000, "{stale_numberings}, {log_entries}");
    assert!(cached_answers > 300, "{cached_answers}");
}

#[test]
fn the_removal_of_each_guard_is_caught() {
    for (guard, violation) in [
        (Guard::ClaimTurn, Violation::TwoWinnersOfAnAlias),
        (Guard::ClaimTurn, Violation::TargetNotReused),
        (Guard::IdempotencyKey, Violation::TwoLinksForAKey),
        (Guard::UniqueId, Violation::LinkLost),
        (Guard::Version, Violation::EditLost),
        (Guard::VisitCount, Violation::TooManyVisits),
        (Guard::GrantedCheck, Violation::VisitSpentTwice),
        (Guard::Fence, Violation::EdgeDiffers),
        (Guard::WholeBacklog, Violation::FalseReceipt),
        (Guard::BacklogBeforeHead, Violation::NewLinkMissing),
        (Guard::BacklogBeforeHead, Violation::StrictLinkOutdated),
        (Guard::HeadBelow, Violation::FleetReset),
        (Guard::Vouching, Violation::CachedAnswerOutlivesReceipt),
        (Guard::HeadBeforeLink, Violation::CachedAnswerOutlivesReceipt),
    ] {
        let is_caught = |seed| simulate(seed, Some(guard)).violations.lock().contains(&violation);
        assert!((0..SEEDS).any(is_caught), "no {violation:?} without {guard:?}");
    }
}

#[test]
fn a_seed_gives_one_history() {
    let [first, again, other] = [1, 1, 2].map(|seed| simulate(seed, None).database.lock().entries.clone());
    assert!(first == again && first != other);
}
