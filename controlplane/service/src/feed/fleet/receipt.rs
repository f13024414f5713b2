//! Receipts: which of the known edges have confirmed a change.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use carom_model::feed::{ChangesQuery, KnownEdge, Membership, Position};
use carom_model::limits::RECEIPT_TIMEOUT;
use carom_wire::{Commit, Sequence};
use tokio::time::{Instant, timeout_at};

use super::Fleet;
use crate::Result;

/// How often a receipt that hears nothing looks in the store, for confirmations that went to another process.
const STORE_POLL: Duration = Duration::from_millis(25);

pub struct Receipt {
    /// How many edges are known.
    pub edges: usize,
    /// The names of those that have not confirmed the change.
    pub pending: Vec<String>,
}

impl Fleet {
    /// A receipt for every change that has been committed so far.
    pub async fn receipt_for_head(&self) -> Result<Receipt> {
        self.receipt(self.head().await?).await
    }

    /// Waits until every known edge has confirmed `position`, or for [`RECEIPT_TIMEOUT`].
    pub async fn receipt(&self, position: Position) -> Result<Receipt> {
        let (deadline, mut next_poll) = (Instant::now() + RECEIPT_TIMEOUT, Instant::now() + STORE_POLL);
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
                next_poll = Instant::now() + STORE_POLL;
            }
        }
        let pending: Vec<_> = pending.into_iter().map(|edge| edge.report.name).collect();
        self.metrics.receipts.with_label_values(&[if pending.is_empty() { "full" } else { "partial" }]).inc();
        Ok(Receipt { edges, pending })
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
            let log = timeout_at(deadline + STORE_POLL, self.log.changes(query)).await.ok().and_then(Result::ok);
            let log = log.filter(|log| log.membership(position.commit()) != Membership::Lost);
            let is_kept = |commit: Commit| log.as_ref().is_some_and(|log| log.membership(commit) == Membership::Kept);
            commits.retain(|&commit| commit == position.commit() || is_kept(commit));
        }
        commits
    }

    /// Returns once a receipt waits for a change that follows `sequence`.
    pub(in crate::feed) async fn wanted_beyond(&self, sequence: Sequence) {
        let _ = self.wanted.subscribe().wait_for(|&wanted| wanted > sequence).await;
    }
}
