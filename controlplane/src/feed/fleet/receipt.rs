//! Receipts: which of the known edges have confirmed a change.

use std::collections::HashMap;
use std::convert::Infallible;

use axum::http::HeaderValue;
use axum::response::{IntoResponseParts, ResponseParts};
use tokio::time::{Instant, timeout_at};

use super::{Fleet, has_confirmed};
use crate::limits::{PENDING_NAMES, RECEIPT_TIMEOUT};
use crate::store::{KnownEdge, Position, Result};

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
        // A namesake confirms for it only once the store has given it the name.
        let confirms = |edge: &KnownEdge, holder: &KnownEdge| {
            edge.report.instance == holder.report.instance && has_confirmed(edge, position)
        };
        let mut stored: HashMap<String, KnownEdge> = HashMap::new();
        loop {
            {
                let heard = self.heard.lock();
                pending.retain(|awaited| {
                    let name = &awaited.report.name;
                    ![heard.get(name).map(|heard| &heard.edge), stored.get(name)]
                        .into_iter()
                        .flatten()
                        .any(|edge| confirms(edge, stored.get(name).unwrap_or(awaited)))
                });
            }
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
