//! A seeded simulation that runs the edge's real replica, journal, snapshots and decisions against a model of the
//! store.
//!
//! Replies are delayed, lost, repeated and reordered. Downloads take time. Edges are cut off, are rejected and crash.
//! The store publishes complete snapshots and hot sets, trims its log, is restored, and is silently rolled back.

mod store;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use carom_wire::{Commit, Entry, FeedReply, FeedRequest, Sequence};
use fastrand::Rng;
use parking_lot::Mutex;

use self::store::{CODES, Store};
use super::follower::JOURNAL_FILE;
use super::journal::Journal;
use super::mapping::{SNAPSHOT_FILE, map_installed};
use super::replica::{Applied, FeedError};
use super::{Replica, restore};
use crate::bench::get;
use crate::decide::{CatchUp, Decider, Decision, EdgeView, Lookups, Reply};
use crate::handover::Position;
use crate::links::Links;
use crate::testing::{NOW, serving};

/// The position that an edge has confirmed, and the head at which the control plane checked that edge's history.
#[derive(Clone, Copy, Default)]
struct Confirmation {
    position: Position,
    checked_at: Commit,
}

struct Visit {
    link: usize,
    /// The store's epoch and head, and the edge's confirmation, when the request arrived.
    epoch: u64,
    head: Commit,
    confirmed: Confirmation,
    stage: Stage,
}

enum Stage {
    Deciding(Option<Lookups>),
    Waiting(Vec<Bytes>, Box<(FeedRequest, FeedReply)>),
}

struct Edge {
    directory: PathBuf,
    links: Arc<Links>,
    replica: Mutex<Replica>,
    journal: Journal,
    /// This survives a crash of the edge, because the control plane holds it.
    confirmed: Confirmation,
    cut_off: bool,
    is_downloading: bool,
    exchanges: Vec<(FeedRequest, FeedReply)>,
    visits: Vec<Visit>,
}

impl Edge {
    fn start(directory: &Path, confirmed: Confirmation) -> Self {
        std::fs::create_dir_all(directory).unwrap();
        let links = Arc::new(Links::default());
        let mut replica = Replica::new(links.clone(), 1024);
        restore(directory, &mut replica).unwrap();
        let (replica, journal) = (Mutex::new(replica), Journal::new(&directory.join(JOURNAL_FILE)));
        Self {
            directory: directory.into(),
            links,
            replica,
            journal,
            confirmed,
            cut_off: false,
            is_downloading: false,
            exchanges: Vec::new(),
            visits: Vec::new(),
        }
    }

    fn ask(&mut self, store: &mut Store, most_entries: usize) {
        self.journal.sync(&self.replica).unwrap();
        if !self.cut_off {
            self.replica.lock().set_rejected(false);
            let request = self.replica.lock().request([], NOW.uptime);
            let (reply, position) = (store.reply(&request, most_entries), self.journal.synced());
            if position.epoch == store.epoch && !reply.needs_snapshot {
                self.confirmed = Confirmation { position, checked_at: store.log.head() };
            }
            self.exchanges.push((request, reply));
        }
    }

    fn receive(&mut self, rng: &mut Rng) {
        if !self.exchanges.is_empty() {
            let at = rng.usize(..self.exchanges.len());
            let (request, reply) =
                if rng.u8(..5) == 0 { self.exchanges[at].clone() } else { self.exchanges.swap_remove(at) };
            let applied = self.replica.lock().apply(&request, &reply, NOW.uptime);
            assert!(matches!(applied, Ok(_) | Err(FeedError::NeedsSnapshot)), "{applied:?}");
        }
    }

    /// Makes one exchange with the store, without any fault.
    fn follow(&self, store: &mut Store) -> Result<Applied, FeedError> {
        let request = self.replica.lock().request([], NOW.uptime);
        self.replica.lock().apply(&request, &store.reply(&request, usize::MAX), NOW.uptime)
    }

    /// Begins to fetch the snapshot that a reply offers, or installs the one that it has fetched.
    fn advance_download(&mut self, store: &mut Store) {
        let (draft, path) = (self.directory.join("download"), self.directory.join(SNAPSHOT_FILE));
        if std::mem::take(&mut self.is_downloading) {
            std::fs::rename(draft, &path).unwrap();
            self.replica.lock().install(Arc::new(map_installed(&self.directory).unwrap()));
            self.journal.rewrite_next_time();
        } else if !self.cut_off {
            store.check_snapshot();
            let _ = self.follow(store);
            self.is_downloading = self.replica.lock().would_take(store.epoch, Sequence(store.snapshot.sequence));
            std::fs::copy(&store.snapshot.path, &draft).unwrap();
        }
    }

    fn arrive(&self, link: usize, store: &Store) -> Visit {
        let (epoch, head) = (store.epoch, store.log.head());
        Visit { link, epoch, head, confirmed: self.confirmed, stage: Stage::Deciding(None) }
    }

    /// Advances a visit by one step. Once it has a reply, returns the status and the stamp of the change that
    /// redirected it.
    fn advance(&self, visit: &mut Visit, store: &mut Store) -> Option<(u16, Option<u64>)> {
        let lookups = match &visit.stage {
            Stage::Waiting(keys, exchange) => {
                let (mut replica, (request, reply)) = (self.replica.lock(), &**exchange);
                if replica.apply(request, reply, NOW.uptime) != Ok(Applied::CaughtUp) {
                    return Some((503, None));
                }
                visit.stage = Stage::Deciding(Some(replica.answer(keys, request, reply, NOW.uptime)));
                return None;
            }
            Stage::Deciding(lookups) => lookups,
        };
        let (generation, mut decider, path) =
            (self.links.current.load_full(), Decider::default(), format!("C{}", visit.link));
        let unasked = if self.cut_off { CatchUp::Unreachable } else { CatchUp::NotAsked };
        let catch_up = lookups.as_ref().map_or(unasked, CatchUp::Done);
        let view = EdgeView {
            links: &self.links,
            generation: generation.as_deref(),
            max_stale: None,
            site: &Default::default(),
            shared_seconds: 0,
            fetched: catch_up.into(),
        };
        match decider.decide(&get(path.as_bytes()), &view, NOW) {
            Decision::Reply(Reply::Redirect { .. }) => {
                Some((302, str::from_utf8(decider.text()).unwrap().parse().ok()))
            }
            Decision::Reply(reply) => Some((reply.status(), None)),
            Decision::Need(_) => {
                let keys: Vec<_> = decider.missing_keys().map(Bytes::copy_from_slice).collect();
                let request = self.replica.lock().request(&keys, NOW.uptime);
                let reply = store.reply(&request, usize::MAX);
                visit.stage = Stage::Waiting(keys, (request, reply).into());
                None
            }
        }
    }

    /// Checks that a reply is no older than what the edge had confirmed, and that no created link is unknown. This
    /// holds within one epoch, for changes that the store has not lost.
    fn check(&self, visit: &Visit, (status, stamp): (u16, Option<u64>), store: &Store) {
        let replica = self.replica.lock();
        if [visit.epoch, replica.position().epoch] != [store.epoch; 2] {
            return;
        }
        let Confirmation { position, checked_at } = visit.confirmed;
        let is_receipted = position.epoch == store.epoch && store.log.has(checked_at);
        let confirmed = if is_receipted { position.sequence } else { 0 };
        let floor = store.log.link_at(visit.link, confirmed);
        // Until a rewind is noticed, an edge may serve what was lost in it, if that came after all that it has confirmed.
        let stamp_at =
            |log: &store::History| log.0.get((confirmed as usize).wrapping_sub(1)).map(|change| change.stamp);
        let logs = store.lost.iter().chain([&store.log]).filter(|log| stamp_at(log) == stamp_at(&store.log));
        let mut allowed = logs
            .flat_map(|log| &log.0)
            .filter(|change| change.link == visit.link && floor.is_none_or(|floor| change.version >= floor.version));
        // A reply from before a rewind can arrive while the edge is catching up. Only the next request reveals that.
        let is_unsettled = !store.log.has(visit.head)
            || replica.commits.iter().any(|&commit| !store.log.has(commit)) && replica.commits.len() > 1;
        match status {
            302 => assert!(allowed.any(|change| !change.revoked && Some(change.stamp) == stamp), "an old answer"),
            410 => assert!(allowed.any(|change| change.revoked), "an old revocation"),
            404 if is_unsettled => {}
            404 => {
                assert!(store.log.link_at(visit.link, visit.head.sequence).is_none(), "an acknowledged link is unknown")
            }
            _ => assert_eq!(status, 503),
        }
    }

    /// Checks that, once the faults stop, the edge comes to answer as the store would.
    fn converge(&mut self, store: &mut Store) {
        self.cut_off = false;
        self.replica.lock().set_rejected(false);
        for attempt in 0.. {
            match self.follow(store) {
                Ok(Applied::CaughtUp) if !self.is_downloading => break,
                _ => self.advance_download(store),
            }
            assert!(attempt < 8, "it never catches up");
        }
        for link in 0..CODES {
            let mut visit = self.arrive(link, store);
            let expected = match store.log.link_at(link, u64::MAX) {
                None => (404, None),
                Some(change) if change.revoked => (410, None),
                Some(change) => (302, Some(change.stamp)),
            };
            assert_eq!(
                (0..4).find_map(|_| self.advance(&mut visit, store)),
                Some(expected),
                "link {link} did not converge"
            );
        }
    }
}

fn simulate(seed: u64, checks_commits: bool, tally: &mut HashMap<u16, usize>) {
    let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let rng = &mut Rng::with_seed(seed);
    let store = &mut Store::new(directory.path().join("published"), checks_commits, rng.fork());
    let mut edges = ["a", "b", "c"].map(|name| Edge::start(&directory.path().join(name), Confirmation::default()));
    for _ in 0..4000 {
        let edge = &mut edges[rng.usize(..3)];
        match rng.u16(..1000) {
            0..38 => store.write(),
            38..40 => store.rewind(),
            40..50 => store.publish(),
            50 => store.restore(),
            51..60 => *edge = Edge::start(&edge.directory, edge.confirmed),
            60..70 => edge.cut_off = rng.u8(..3) == 0,
            70..76 => edge.exchanges.clear(),
            76..80 => edge.replica.lock().set_rejected(true),
            80..150 => edge.advance_download(store),
            150..260 => edge.ask(store, rng.usize(1..20)),
            260..400 => edge.receive(rng),
            400..600 => edge.visits.push(edge.arrive(rng.usize(..CODES), store)),
            _ if edge.visits.is_empty() => {}
            _ => {
                let mut visit = edge.visits.swap_remove(rng.usize(..edge.visits.len()));
                match edge.advance(&mut visit, store) {
                    Some(answer) => {
                        edge.check(&visit, answer, store);
                        *tally.entry(answer.0).or_default() += 1;
                    }
                    None => edge.visits.push(visit),
                }
            }
        }
    }
    edges.iter_mut().for_each(|edge| edge.converge(store));
}

#[test]
fn edges_converge_on_the_store_and_never_go_back_on_a_confirmation() {
    let mut tally = HashMap::new();
    for seed in 0..60 {
        println!("seed {seed}");
        simulate(seed, true, &mut tally);
    }
    assert!([302, 404, 410, 503].iter().all(|status| tally[status] > 200), "{tally:?}");
}

#[test]
fn the_simulation_catches_a_control_plane_that_goes_by_sequence_numbers_alone() {
    let fails = |seed: u64| std::panic::catch_unwind(|| simulate(seed, false, &mut HashMap::new())).is_err();
    assert!((0..10).any(fails));
}

#[test]
fn an_edge_stops_before_a_required_change_that_it_does_not_know_and_at_another_installation() {
    let mut replica = Replica::new(Arc::default(), 1024);
    replica.install(serving(&[], true).current.load_full().unwrap().snapshot.clone());
    let unknown = |sequence, skippable| Entry { sequence, kind: 99, skippable, ..Entry::default() };
    let mut reply = FeedReply {
        origin: 1,
        epoch: 1,
        head: 12,
        entries: vec![unknown(11, true), unknown(12, false)],
        ..FeedReply::default()
    };
    assert_eq!(
        replica.apply(&FeedRequest::default(), &reply, NOW.uptime),
        Err(FeedError::UnknownKind(Sequence(12), 99))
    );
    assert_eq!(replica.position().sequence, 11);
    reply.origin = 2;
    assert_eq!(replica.apply(&FeedRequest::default(), &reply, NOW.uptime), Err(FeedError::OtherInstallation));
}
