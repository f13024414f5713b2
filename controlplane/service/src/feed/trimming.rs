//! Drops the changes that a snapshot has made unnecessary, and the saved replies of idempotency keys that have expired.

use std::sync::Arc;

use carom_engines::{Progress, Result};
use carom_model::feed::Log;
use carom_model::limits::{IDEMPOTENCY_TTL, SLOW_EDGE_CHANGES, SLOW_EDGE_SILENCE};
use carom_store::{ChangeLog, Edges, LinkWrites};
use carom_wire::Sequence;
use jiff::Timestamp;

use crate::jobs::Lease;

pub struct Trimmer {
    pub log: Arc<dyn ChangeLog>,
    pub edges: Arc<dyn Edges>,
    pub links: Arc<dyn LinkWrites>,
}

impl Trimmer {
    /// How far the log can be trimmed on the way to `through`. An edge on a slow connection holds it back. Otherwise such
    /// an edge could find each snapshot out of date by the time that it had fetched it.
    pub(super) async fn allowed(&self, log: Log, through: Sequence, now: Timestamp) -> Result<Sequence> {
        if through <= log.trimmed {
            return Ok(through);
        }
        let heard_since_ms = now.as_millisecond() - SLOW_EDGE_SILENCE.as_millis() as i64;
        let edges = self.edges.edges().await?.into_iter().filter(|edge| edge.seen_at_ms >= heard_since_ms);
        let needs = edges.filter_map(|edge| edge.report.needs_log_after.map(Sequence));
        let can_be_met =
            |&after: &Sequence| after >= log.trimmed && log.head.sequence.changes_since(after) <= SLOW_EDGE_CHANGES;
        Ok(needs.filter(can_be_met).fold(through, Sequence::min))
    }

    pub(super) async fn trim(&self, through: Sequence, now: Timestamp, lease: &Lease) -> Result<()> {
        let expired_before = now.as_second() - IDEMPOTENCY_TTL.as_secs() as i64;
        while lease.is_held() && self.links.forget_replies(expired_before).await? == Progress::More {}
        while lease.is_held() && self.log.trim(through).await? == Progress::More {}
        Ok(())
    }
}
