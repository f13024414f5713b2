//! The known edges, and how far each has confirmed.
//!
//! Who is known is durable, so an edge that has dropped off counts across restarts. How far it has confirmed is
//! mostly in memory: forgetting that can make a receipt partial, but never false.

mod receipt;

use std::collections::HashMap;
use std::sync::Arc;

use carom_wire::EdgeReport;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::receipt::Receipt;
use crate::http::Problem;
use crate::limits::{EDGE_SILENCE, EDGES};
use crate::metrics::Metrics;
use crate::store::{KnownEdge, Position, Result, Store};

/// How often what an edge has said is written to the store.
const SAVE_EVERY_MS: i64 = 30_000;

/// The same in a shared store, where the other control planes read whether it is connected.
const SHARE_EVERY_MS: i64 = 500;

/// Names go into a header, a path and a metric's label, so they are kept plain.
pub fn is_edge_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain && name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric())
}

pub struct Fleet {
    store: Arc<dyn Store>,
    heard: Mutex<HashMap<String, Heard>>,
    /// For a name that is taken: another instance that asked for it, and when it first did.
    rivals: Mutex<HashMap<String, (u64, i64)>>,
    /// Held while an edge is written to the store or removed from it, so that memory and store agree on who is known.
    registering: tokio::sync::Mutex<()>,
    confirmations: watch::Sender<()>,
    /// The latest change that a receipt has waited for.
    wanted: watch::Sender<u64>,
    started: Instant,
    /// While another process waits for receipts, it can learn of confirmations only through the store.
    has_predecessor: Box<dyn Fn() -> bool + Send + Sync>,
    metrics: Arc<Metrics>,
}

struct Heard {
    edge: KnownEdge,
    saved_at_ms: i64,
    /// A save is waiting for its turn, and will write whatever is newest by then.
    is_queued: bool,
    /// A head that was sent to the edge, and when. Confirming it shows that the edge was current as of then.
    awaited: Option<(u64, i64)>,
}

pub struct Standing {
    pub edge: KnownEdge,
    pub connected: bool,
    pub lag_seconds: f64,
}

impl Fleet {
    pub fn new(
        store: Arc<dyn Store>,
        has_predecessor: Box<dyn Fn() -> bool + Send + Sync>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            store,
            has_predecessor,
            heard: Mutex::default(),
            rivals: Mutex::default(),
            registering: tokio::sync::Mutex::new(()),
            confirmations: watch::Sender::new(()),
            wanted: watch::Sender::new(0),
            started: Instant::now(),
            metrics,
        }
    }

    /// Notes that an edge is there. A new one is durably known when this returns.
    pub async fn hear(&self, report: &EdgeReport) -> std::result::Result<(), Problem> {
        let now_ms = Timestamp::now().as_millisecond();
        let note_seen = || holder(&mut self.heard.lock(), report).map(|heard| heard.edge.seen_at_ms = now_ms);
        while note_seen().is_none() {
            self.register(report, now_ms).await?;
        }
        Ok(())
    }

    /// Takes the report of an edge that has been heard. `checked_at` is the store's head if the edge has been found to
    /// follow the store's history. Without that, what the edge says that it has confirmed counts for nothing.
    pub fn confirm(self: &Arc<Self>, report: &EdgeReport, checked_at: Option<Position>) {
        let (now_ms, epoch) = (Timestamp::now().as_millisecond(), checked_at.map_or(0, |head| head.epoch));
        let mut all = self.heard.lock();
        let Some(heard) = holder(&mut all, report) else { return };
        let report = EdgeReport { checked_at: checked_at.map(Position::commit), ..report.clone() };
        let has_moved = (heard.edge.epoch, heard.edge.report.confirmed) != (epoch, report.confirmed);
        if let Some((_, sent_at_ms)) =
            heard.awaited.take_if(|(head, _)| report.confirmed >= *head || heard.edge.epoch != epoch)
        {
            heard.edge.current_at_ms = sent_at_ms;
        }
        let is_news_for_trimming = heard.edge.report.needs_log_after.is_some() != report.needs_log_after.is_some();
        (heard.edge.report, heard.edge.epoch) = (report.clone(), epoch);
        let period_ms = if self.store.is_shared() { SHARE_EVERY_MS } else { SAVE_EVERY_MS };
        let is_due = now_ms - heard.saved_at_ms >= period_ms
            || is_news_for_trimming
            || has_moved && (self.store.is_shared() || (self.has_predecessor)());
        if is_due && !std::mem::replace(&mut heard.is_queued, true) {
            heard.saved_at_ms = now_ms;
            tokio::spawn(self.clone().save(report.name.clone()));
        }
        if has_moved {
            self.confirmations.send_replace(());
        }
    }

    async fn save(self: Arc<Self>, name: String) {
        let _registering = self.registering.lock().await;
        let edge = self.heard.lock().get_mut(&name).map(|heard| {
            heard.is_queued = false;
            heard.edge.clone()
        });
        // A failure leaves an older confirmation in the store, which is still true.
        if let Some(edge) = edge
            && let Ok(false) = self.store.save_edge(edge, false).await
        {
            // Another control plane has forgotten it or given its name away, so it must register again.
            self.heard.lock().remove(&name);
        }
    }

    async fn register(&self, report: &EdgeReport, now_ms: i64) -> std::result::Result<(), Problem> {
        if !is_edge_name(&report.name) || report.version.len() > 64 {
            return Err(Problem::invalid("name", "must be 1 to 64 letters, digits, '-', '_' and '.'"));
        }
        let _registering = self.registering.lock().await;
        let known = self.known().await?;
        let namesake = known.iter().find(|edge| edge.report.name == report.name);
        let edge = match namesake {
            Some(edge) if edge.report.instance == report.instance => {
                // Its registration may be one that the store never acknowledged, which a failover would lose.
                if edge.epoch == 0 {
                    self.store.save_edge(edge.clone(), true).await?;
                }
                edge.clone()
            }
            Some(edge) if self.ran_alongside(report, edge, now_ms) || is_connected(edge, now_ms) => {
                return Err(Problem::conflict(
                    "name: another edge has it; give each edge its own --name, or `carom fleet forget` one that is gone",
                ));
            }
            // What the store says of when the holder was last seen is too old to go by.
            Some(_) if self.started.elapsed() < EDGE_SILENCE => {
                return Err(Problem::unavailable(
                    "name: the control plane has just started, and waits to hear if it is in use",
                ));
            }
            None if known.len() >= EDGES => {
                return Err(Problem::conflict(format!(
                    "{EDGES} edges are known; forget some with `carom fleet forget`"
                )));
            }
            _ => {
                let edge = KnownEdge { report: report.clone(), epoch: 0, seen_at_ms: now_ms, current_at_ms: now_ms };
                self.store.save_edge(edge.clone(), true).await?;
                self.rivals.lock().remove(&report.name);
                match namesake {
                    Some(_) => {
                        tracing::info!("edge {} is back, after a reboot or on another data directory", report.name)
                    }
                    None => tracing::info!("edge {} has joined", report.name),
                }
                edge
            }
        };
        self.heard
            .lock()
            .insert(report.name.clone(), Heard { edge, saved_at_ms: now_ms, awaited: None, is_queued: false });
        Ok(())
    }

    /// An edge that was rebooted or rebuilt may take its name back. One that ran at the same time as the name's holder
    /// is a second edge, and if it ever took the name, receipts would pass over the first.
    fn ran_alongside(&self, report: &EdgeReport, holder: &KnownEdge, now_ms: i64) -> bool {
        let mut rivals = self.rivals.lock();
        let rival = rivals.entry(report.name.clone()).or_insert((report.instance, now_ms));
        if rival.0 != report.instance {
            *rival = (report.instance, now_ms);
        }
        holder.seen_at_ms > rival.1
    }

    pub fn note_head_sent(&self, name: &str, head: u64) {
        if let Some(heard) = self.heard.lock().get_mut(name) {
            heard.awaited.get_or_insert((head, Timestamp::now().as_millisecond()));
        }
    }

    /// An edge that is still running comes back with its next request.
    pub async fn forget(&self, name: &str) -> Result<bool> {
        let _registering = self.registering.lock().await;
        self.heard.lock().remove(name);
        self.store.remove_edge(name.to_owned()).await
    }

    pub async fn standings(&self, head: Position) -> Result<Vec<Standing>> {
        let known = self.known().await?;
        let now_ms = Timestamp::now().as_millisecond();
        let standing = |edge: KnownEdge| {
            let connected = is_connected(&edge, now_ms);
            let lag_ms = if connected && has_confirmed(&edge, head) { 0 } else { (now_ms - edge.current_at_ms).max(0) };
            Standing { edge, connected, lag_seconds: lag_ms as f64 / 1000.0 }
        };
        Ok(known.into_iter().map(standing).collect())
    }

    pub async fn update_metrics(&self) -> Result<()> {
        let head = self.store.log().await?.head;
        let standings = self.standings(head).await?;
        self.metrics.head.set(head.sequence.cast_signed());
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
        let stored = self.store.edges().await?;
        let heard = self.heard.lock();
        Ok(stored
            .into_iter()
            .map(|edge| {
                heard
                    .get(&edge.report.name)
                    .filter(|heard| heard.edge.seen_at_ms >= edge.seen_at_ms)
                    .map_or(edge, |heard| heard.edge.clone())
            })
            .collect())
    }
}

/// The record of the edge that sent `report`, if that edge holds its name.
fn holder<'a>(all: &'a mut HashMap<String, Heard>, report: &EdgeReport) -> Option<&'a mut Heard> {
    all.get_mut(&report.name).filter(|heard| heard.edge.report.instance == report.instance)
}

fn is_connected(edge: &KnownEdge, now_ms: i64) -> bool {
    now_ms - edge.seen_at_ms < EDGE_SILENCE.as_millis() as i64
}

fn has_confirmed(edge: &KnownEdge, position: Position) -> bool {
    edge.epoch == position.epoch && edge.report.confirmed >= position.sequence
}
