//! Receipts: which of the known edges have confirmed a change.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;

use axum::http::HeaderValue;
use axum::response::{IntoResponseParts, ResponseParts};
use carom_wire::Commit;
use tokio::time::{Instant, timeout_at};

use super::{Fleet, has_confirmed};
use crate::limits::{PENDING_NAMES, RECEIPT_TIMEOUT};
use crate::store::{ChangesQuery, KnownEdge, Membership, Position, Result};

/// How often a receipt that hears nothing looks in the store, for confirmations that went to another process.
const STORE_POLL: std::time::Duration = std::time::Duration::from_millis(25);

pub struct Receipt {
    edges: usize,
    pub pending: Vec<String>,
}

impl Fleet {
    /// Waits until every known edge has confirmed `position`, or for [`RECEIPT_TIMEOUT`].
    pub async fn receipt(&self, position: Position) -> Result<Receipt> {
        let (deadline, mut next_poll) = (Instant::now() + RECEIPT_TIMEOUT, Instant::now() + STORE_POLL);
        let mut confirmations = self.confirmations.subscribe();
        self.wanted.send_modify(|wanted| *wanted = position.sequence.max(*wanted));
        let mut pending = self.store.edges().await?;
        let edges = pending.len();
        let mut stored: HashMap<String, KnownEdge> = HashMap::new();
        loop {
            let claims = self.claims(&pending, &stored, position);
            let kept = self.kept_commits(claims.values().copied(), position, deadline).await;
            pending.retain(|edge| !claims.get(&edge.report.name).is_some_and(|commit| kept.contains(commit)));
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

    /// Those of the `pending` edges whose numbers have reached `position`, each with the commit at which it was checked.
    fn claims(
        &self,
        pending: &[KnownEdge],
        stored: &HashMap<String, KnownEdge>,
        position: Position,
    ) -> HashMap<String, Commit> {
        let heard = self.heard.lock();
        let claim = |awaited: &KnownEdge| {
            let name = &awaited.report.name;
            // A namesake confirms for it only once the store has given it the name.
            let instance = stored.get(name).unwrap_or(awaited).report.instance;
            let reports = [heard.get(name).map(|heard| &heard.edge), stored.get(name)].into_iter().flatten();
            let confirming = reports.filter(|edge| edge.report.instance == instance && has_confirmed(edge, position));
            // A control plane of version 0.1 notes no commit.
            let checked_at =
                confirming.max_by_key(|edge| edge.seen_at_ms)?.report.checked_at.unwrap_or(position.commit());
            Some((name.clone(), checked_at))
        };
        pending.iter().filter_map(claim).collect()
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
            let log = timeout_at(deadline + STORE_POLL, self.store.read_feed(query)).await.ok().and_then(Result::ok);
            let log = log.filter(|log| log.membership(position.commit()) != Membership::Lost);
            let is_kept = |commit: Commit| log.as_ref().is_some_and(|log| log.membership(commit) == Membership::Kept);
            commits.retain(|&commit| commit == position.commit() || is_kept(commit));
        }
        commits
    }

    /// Returns once a receipt waits for a change that follows `sequence`.
    pub async fn wanted_beyond(&self, sequence: u64) {
        let _ = self.wanted.subscribe().wait_for(|&wanted| wanted > sequence).await;
    }
}

impl IntoResponseParts for Receipt {
    type Error = Infallible;

    fn into_response_parts(self, mut parts: ResponseParts) -> std::result::Result<ResponseParts, Infallible> {
        let confirmed = format!("{}/{}", self.edges - self.pending.len(), self.edges);
        let pending = self.pending[..self.pending.len().min(PENDING_NAMES)].join(",");
        for (name, text) in [("carom-edges-confirmed", confirmed), ("carom-edges-pending", pending)] {
            if let Some(value) = HeaderValue::try_from(text).ok().filter(|value| !value.is_empty()) {
                parts.headers_mut().insert(name, value);
            }
        }
        Ok(parts)
    }
}
