//! The known edges, how far each has confirmed, and the receipts that say so.
//!
//! The store keeps which edges are known, so one that has dropped off is still waited for after a restart. How far each
//! has confirmed is mostly in memory. Forgetting that can make a receipt partial, but never false.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use carom_engines::{Clock, Progress};
use carom_model::feed::{ChangesQuery, KnownEdge, Membership, Position, is_edge_name};
use carom_model::limits::{EDGE_SILENCE, EDGES, HEAD_POLL, QUICK_POLL, RECEIPT_TIMEOUT, poll_pause};
use carom_model::refusal::Refusal;
use carom_store::{ChangeLog, Edges, Put, Removal};
use carom_wire::{Commit, EdgeReport, Sequence};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::Result;
use crate::jobs::Jobs;
use crate::metrics::Metrics;

const SAVE_PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// In the embedded store, writes that wait together share a commit, and each commit makes the feed read its log.
const SAVED_TOGETHER: usize = 256;

/// Other processes learn only through the store what an edge has told this one.
pub struct FleetSettings {
    /// How often an edge's report is written to the store, even if it has confirmed nothing new.
    pub save_every: Duration,
    /// Whether another process may be waiting for a receipt. Each confirmation is then written at once.
    pub others_wait: Box<dyn Fn() -> bool + Send + Sync>,
    /// How long a Worker may go on answering for a link that has changed, if there is one.
    pub worker_lifetime: Option<Duration>,
}

pub struct Fleet {
    store: Arc<dyn Edges>,
    log: Arc<dyn ChangeLog>,
    settings: FleetSettings,
    clock: Clock,
    heard: Mutex<HashMap<String, Heard>>,
    /// For a name that is taken, the last other instance that has asked for it.
    rivals: Mutex<HashMap<String, Rival>>,
    /// The boots of the last edges that have left. A request of theirs may still be on its way.
    departed: Mutex<VecDeque<u64>>,
    /// Held while an edge is written to the store or removed from it, so that memory and store agree on who is known.
    registering: tokio::sync::Mutex<()>,
    confirmations: watch::Sender<()>,
    /// The latest change that a receipt has waited for.
    wanted: watch::Sender<Sequence>,
    started: Instant,
    metrics: Arc<Metrics>,
}

/// What this process has last heard from an edge.
struct Heard {
    edge: KnownEdge,
    saved_at_ms: i64,
    /// It has confirmed more since then.
    has_unsaved_progress: bool,
    /// A save is waiting, and will write whatever is newest when it runs.
    is_queued: bool,
    awaited: Option<SentHead>,
}

/// A head that was sent to an edge. Confirming it shows that the edge was current when it was sent.
struct SentHead {
    sequence: Sequence,
    at_ms: i64,
}

struct Rival {
    instance: u64,
    first_asked_at_ms: i64,
}

pub struct Standing {
    pub edge: KnownEdge,
    pub connected: bool,
    pub lag_seconds: f64,
}

impl Fleet {
    pub fn new(
        store: Arc<dyn Edges>,
        log: Arc<dyn ChangeLog>,
        settings: FleetSettings,
        metrics: Arc<Metrics>,
        clock: Clock,
    ) -> Self {
        Self {
            store,
            log,
            settings,
            clock,
            heard: Mutex::default(),
            rivals: Mutex::default(),
            departed: Mutex::default(),
            registering: tokio::sync::Mutex::new(()),
            confirmations: watch::Sender::new(()),
            wanted: watch::Sender::new(Sequence(0)),
            started: Instant::now(),
            metrics,
        }
    }

    /// Notes that an edge is there. A new one is durably known when this returns.
    pub(super) async fn hear(&self, report: &EdgeReport) -> Result<()> {
        let now_ms = self.clock.millisecond();
        let note_seen = || holder(&mut self.heard.lock(), report).map(|heard| heard.edge.seen_at_ms = now_ms);
        while note_seen().is_none() {
            self.register(report, now_ms).await?;
        }
        Ok(())
    }

    /// Takes the report of an edge that has been heard. `checked_at` is the store's head if the edge has been found to
    /// follow the store's history. Without that, what the edge says that it has confirmed counts for nothing.
    pub(super) fn confirm(self: &Arc<Self>, report: &EdgeReport, checked_at: Option<Position>) {
        let (now_ms, epoch) = (self.clock.millisecond(), checked_at.map_or(0, |head| head.epoch));
        let mut all = self.heard.lock();
        let Some(heard) = holder(&mut all, report) else { return };
        let report = EdgeReport { checked_at: checked_at.map(Position::commit), ..report.clone() };
        let has_moved = (heard.edge.epoch, heard.edge.report.confirmed) != (epoch, report.confirmed);
        let is_settled = |sent: &mut SentHead| Sequence(report.confirmed) >= sent.sequence || heard.edge.epoch != epoch;
        if let Some(sent) = heard.awaited.take_if(is_settled) {
            heard.edge.current_at_ms = sent.at_ms;
        }
        let is_news_for_trimming = heard.edge.report.needs_log_after.is_some() != report.needs_log_after.is_some();
        (heard.edge.report, heard.edge.epoch) = (report.clone(), epoch);
        let is_due = now_ms - heard.saved_at_ms >= self.settings.save_every.as_millis() as i64
            || is_news_for_trimming
            || has_moved && (self.settings.others_wait)();
        if is_due && !std::mem::replace(&mut heard.is_queued, true) {
            heard.saved_at_ms = now_ms;
            tokio::spawn(self.clone().save(vec![report.name.clone()]));
        }
        heard.has_unsaved_progress |= has_moved;
        if has_moved {
            self.confirmations.send_replace(());
        }
    }

    /// Starts the job that writes down what would be missed after a restart, of an edge that is not heard again.
    pub fn start(self: &Arc<Self>, jobs: &Jobs) {
        jobs.repeat("saving the edges' progress", SAVE_PROGRESS_EVERY, self.clone(), |fleet| async move {
            let (now_ms, mut names) = (fleet.clock.millisecond(), Vec::new());
            for (name, heard) in fleet.heard.lock().iter_mut() {
                let has_gone_silent = !heard.edge.is_connected(now_ms) && heard.edge.seen_at_ms > heard.saved_at_ms;
                if heard.has_unsaved_progress || has_gone_silent {
                    heard.saved_at_ms = now_ms;
                    names.push(name.clone());
                }
            }
            for some in names.chunks(SAVED_TOGETHER) {
                fleet.clone().save(some.to_vec()).await;
            }
            Ok(Progress::Done)
        });
    }

    /// False if some edge has said that it cannot tell a visitor's country.
    pub async fn knows_countries(&self) -> Result<bool> {
        Ok(self.known().await?.iter().all(|edge| !edge.report.lacks_countries))
    }

    async fn save(self: Arc<Self>, names: Vec<String>) {
        let _registering = self.registering.lock().await;
        join_all(names.into_iter().map(|name| self.save_one(name))).await;
    }

    async fn save_one(&self, name: String) {
        let edge = self.heard.lock().get_mut(&name).map(|heard| {
            (heard.is_queued, heard.has_unsaved_progress) = (false, false);
            heard.edge.clone()
        });
        // A failure leaves an older confirmation in the store, which is still true.
        if let Some(edge) = edge
            && let Ok(Put::Rejected) = self.store.update_edge(edge).await
        {
            // Another control plane has forgotten it or given its name away, so it must register again.
            self.heard.lock().remove(&name);
        }
    }

    async fn register(&self, report: &EdgeReport, now_ms: i64) -> Result<()> {
        if !is_edge_name(&report.name) || report.version.len() > 64 {
            return Err(Refusal::invalid("name", "must be 1 to 64 letters, digits, '-', '_' and '.'").into());
        }
        let _registering = self.registering.lock().await;
        if self.departed.lock().contains(&report.boot) {
            return Err(Refusal::conflict("name: this edge has left the fleet").into());
        }
        let known = self.known().await?;
        let namesake = known.iter().find(|edge| edge.report.name == report.name);
        let edge = match namesake {
            Some(edge) if edge.report.instance == report.instance => {
                // Its registration may be one that the store never acknowledged, which a failover would lose.
                if edge.epoch == 0 {
                    self.store.register_edge(edge.clone()).await?;
                }
                edge.clone()
            }
            Some(edge) if self.ran_alongside(report, edge, now_ms) || edge.is_connected(now_ms) => {
                let cause = "name: another edge has it; give each edge its own --name, or `carom fleet forget` one that is gone";
                return Err(Refusal::conflict(cause).into());
            }
            // What the store says of when the holder was last seen is too old to go by.
            Some(_) if self.started.elapsed() < EDGE_SILENCE => {
                let cause = "name: the control plane has just started, and waits to hear if it is in use";
                return Err(Refusal::unavailable(cause).into());
            }
            None if known.len() >= EDGES => {
                let cause = format!("{EDGES} edges are known; forget some with `carom fleet forget`");
                return Err(Refusal::conflict(cause).into());
            }
            _ => {
                let edge = KnownEdge { report: report.clone(), epoch: 0, seen_at_ms: now_ms, current_at_ms: now_ms };
                self.store.register_edge(edge.clone()).await?;
                self.rivals.lock().remove(&report.name);
                let news = namesake.map_or("has joined", |_| "is back, after a reboot or on another data directory");
                tracing::info!("edge {} {news}", report.name);
                edge
            }
        };
        let heard = Heard { edge, saved_at_ms: now_ms, has_unsaved_progress: false, awaited: None, is_queued: false };
        self.heard.lock().insert(report.name.clone(), heard);
        Ok(())
    }

    /// An edge that was rebooted or rebuilt may take its name back. One that ran at the same time as the name's holder
    /// is a second edge, and if it ever took the name, receipts would pass over the first.
    fn ran_alongside(&self, report: &EdgeReport, holder: &KnownEdge, now_ms: i64) -> bool {
        let mut rivals = self.rivals.lock();
        if rivals.get(&report.name).is_none_or(|rival| rival.instance != report.instance) {
            rivals.insert(report.name.clone(), Rival { instance: report.instance, first_asked_at_ms: now_ms });
        }
        holder.seen_at_ms > rivals[&report.name].first_asked_at_ms
    }

    pub(super) fn note_head_sent(&self, name: &str, sequence: Sequence) {
        if let Some(heard) = self.heard.lock().get_mut(name) {
            heard.awaited.get_or_insert(SentHead { sequence, at_ms: self.clock.millisecond() });
        }
    }

    /// An edge that is still running comes back with its next request.
    pub async fn forget(&self, name: &str) -> Result<()> {
        let _registering = self.registering.lock().await;
        self.heard.lock().remove(name);
        match self.store.remove_edge(name.to_owned()).await? {
            Removal::Removed => Ok(()),
            Removal::NotFound => Err(Refusal::NotFound("name: there is no such edge").into()),
        }
    }

    /// Forgets an edge that has stopped serving, unless another has its name by now.
    pub async fn leave(&self, report: &EdgeReport) -> Result<()> {
        let _registering = self.registering.lock().await;
        let is_it = |edge: &KnownEdge| (&edge.report.name, edge.report.instance) == (&report.name, report.instance);
        if self.store.edges().await?.iter().any(is_it) {
            self.store.remove_edge(report.name.clone()).await?;
            self.heard.lock().remove(&report.name);
            let mut departed = self.departed.lock();
            departed.truncate(EDGES);
            departed.push_front(report.boot);
            tracing::info!("edge {} has left", report.name);
        }
        Ok(())
    }

    /// The last committed change.
    pub async fn head(&self) -> Result<Position> {
        Ok(self.log.log().await?.head)
    }

    /// How each known edge stands, compared with `head`.
    pub async fn standings(&self, head: Position) -> Result<Vec<Standing>> {
        let (known, now_ms) = (self.known().await?, self.clock.millisecond());
        let standing = |edge: KnownEdge| {
            let connected = edge.is_connected(now_ms);
            let lag_ms = if connected && edge.has_confirmed(head) { 0 } else { (now_ms - edge.current_at_ms).max(0) };
            Standing { edge, connected, lag_seconds: lag_ms as f64 / 1000.0 }
        };
        Ok(known.into_iter().map(standing).collect())
    }

    pub(crate) async fn update_metrics(&self) -> Result<()> {
        let head = self.head().await?;
        let standings = self.standings(head).await?;
        self.metrics.head.set(head.sequence.0.cast_signed());
        self.metrics.edges.set(standings.len() as i64);
        self.metrics.edges_connected.set(standings.iter().filter(|standing| standing.connected).count() as i64);
        self.metrics.edge_lag_seconds.reset();
        for standing in standings {
            self.metrics.edge_lag_seconds.with_label_values(&[&standing.edge.report.name]).set(standing.lag_seconds);
        }
        Ok(())
    }

    /// The stored edges, with whatever has been heard from them since.
    async fn known(&self) -> Result<Vec<KnownEdge>> {
        let (stored, heard) = (self.store.edges().await?, self.heard.lock());
        let newest = |edge: KnownEdge| match heard.get(&edge.report.name) {
            Some(heard) if heard.edge.seen_at_ms >= edge.seen_at_ms => heard.edge.clone(),
            _ => edge,
        };
        Ok(stored.into_iter().map(newest).collect())
    }
}

/// The record of the edge that sent `report`, if that edge holds its name.
fn holder<'a>(all: &'a mut HashMap<String, Heard>, report: &EdgeReport) -> Option<&'a mut Heard> {
    all.get_mut(&report.name).filter(|heard| heard.edge.report.instance == report.instance)
}

/// Which of the known edges have confirmed a change.
pub struct Receipt {
    /// How many edges are known.
    pub edges: usize,
    /// The names of those that have not confirmed the change.
    pub pending: Vec<String>,
    /// A Worker confirms nothing. From this second on, it gives no answer from before the change.
    pub worker_until: Option<i64>,
}

impl Fleet {
    /// A receipt for every change that has been committed so far.
    pub async fn receipt_for_head(&self) -> Result<Receipt> {
        self.receipt(self.log.settled_log().await?.head).await
    }

    /// Waits until every known edge has confirmed `position`, or for [`RECEIPT_TIMEOUT`].
    pub async fn receipt(&self, position: Position) -> Result<Receipt> {
        let began = Instant::now();
        // No edge confirms sooner than this, and those of this process need no look in the store.
        let (deadline, mut next_poll) = (began + RECEIPT_TIMEOUT, began + 3 * QUICK_POLL);
        let mut confirmations = self.confirmations.subscribe();
        self.wanted.send_modify(|wanted| *wanted = position.sequence.max(*wanted));
        let mut pending = self.store.edges().await?;
        let edges = pending.len();
        let mut stored: HashMap<String, KnownEdge> = HashMap::new();
        loop {
            let confirmed = self.confirmed_by_number(&pending, &stored, position);
            let kept = self.kept_commits(confirmed.values().copied(), position, deadline).await;
            pending.retain(|edge| !confirmed.get(&edge.report.name).is_some_and(|commit| kept.contains(commit)));
            if pending.is_empty() || Instant::now() >= deadline {
                break;
            } else if timeout_at(deadline.min(next_poll), confirmations.changed()).await.is_err()
                || Instant::now() >= next_poll
            {
                let edges =
                    timeout_at(deadline, self.store.edges()).await.ok().and_then(Result::ok).unwrap_or_default();
                stored = edges.into_iter().map(|edge| (edge.report.name.clone(), edge)).collect();
                next_poll = Instant::now() + poll_pause(began.elapsed());
            }
        }
        let pending: Vec<_> = pending.into_iter().map(|edge| edge.report.name).collect();
        self.metrics.receipts.with_label_values(&[if pending.is_empty() { "full" } else { "partial" }]).inc();
        let worker_until = self
            .settings
            .worker_lifetime
            .map(|lifetime| self.clock.second() + 1 + lifetime.as_secs_f64().ceil() as i64);
        Ok(Receipt { edges, pending, worker_until })
    }

    /// The names of the `pending` edges that have confirmed the sequence of `position`, each with the head at which its
    /// history was checked.
    fn confirmed_by_number(
        &self,
        pending: &[KnownEdge],
        stored: &HashMap<String, KnownEdge>,
        position: Position,
    ) -> HashMap<String, Commit> {
        let heard = self.heard.lock();
        let confirmation = |awaited: &KnownEdge| {
            let name = &awaited.report.name;
            // Another instance with its name confirms in its place only once the store has given that one the name.
            let instance = stored.get(name).unwrap_or(awaited).report.instance;
            let reports = [heard.get(name).map(|heard| &heard.edge), stored.get(name)].into_iter().flatten();
            let confirming = reports.filter(|edge| edge.report.instance == instance && edge.has_confirmed(position));
            // A control plane of version 0.1 notes no commit.
            let checked_at =
                confirming.max_by_key(|edge| edge.seen_at_ms)?.report.checked_at.unwrap_or(position.commit());
            Some((name.clone(), checked_at))
        };
        pending.iter().filter_map(confirmation).collect()
    }

    /// Those of `commits` that are in one history with `position`. An edge that was checked before the store went back
    /// in time has confirmed other changes with the same numbers.
    async fn kept_commits(
        &self,
        commits: impl Iterator<Item = Commit>,
        position: Position,
        deadline: Instant,
    ) -> HashSet<Commit> {
        let mut commits: HashSet<_> = commits.chain([position.commit()]).collect();
        if commits.len() > 1 {
            let query = ChangesQuery { commits: commits.iter().copied().collect(), ..ChangesQuery::default() };
            let log = timeout_at(deadline + HEAD_POLL, self.log.changes(query)).await.ok().and_then(Result::ok);
            let log = log.filter(|log| log.membership(position.commit()) != Membership::Lost);
            let is_kept = |commit: Commit| log.as_ref().is_some_and(|log| log.membership(commit) == Membership::Kept);
            commits.retain(|&commit| commit == position.commit() || is_kept(commit));
        }
        commits
    }

    /// Returns once a receipt waits for a change that follows `sequence`.
    pub(super) async fn wanted_beyond(&self, sequence: Sequence) {
        let _ = self.wanted.subscribe().wait_for(|&wanted| wanted > sequence).await;
    }
}
