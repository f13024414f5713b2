//! Accounts for the clicks of each start of an edge: served = counted + in flight + dropped.

use std::sync::Arc;

use carom_stats::{Boot, Stats};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Result;
use crate::feed::{Fleet, Standing};

pub struct DeliveryAccounts {
    pub stats: Arc<dyn Stats>,
    pub fleet: Arc<Fleet>,
}

pub struct BootAccount {
    /// What the stats know, with the dropped clicks that the edge has reported since.
    pub boot: Boot,
    pub state: BootState,
    /// `None` if the boot has not ended cleanly and no longer reports.
    pub served: Option<u64>,
}

/// A run with `unknown_loss` has gone silent without sending its last tally. It was killed, and lost its last moments;
/// or it is cut off or stopped, and the rest is in its spool.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BootState {
    Running,
    Ended,
    UnknownLoss,
}

impl DeliveryAccounts {
    /// Returns the accounts of the latest boots, newest first.
    pub async fn list(&self) -> Result<Vec<BootAccount>> {
        let mut boots = self.stats.boots().await?;
        let standings = self.fleet.standings(self.fleet.head().await?).await?;
        // An edge of 0.1.0, or one whose deliveries fail, may have a boot that is known only from its reports on the feed.
        for report in standings.iter().map(|standing| &standing.edge.report) {
            if !boots.iter().any(|boot| boot.boot == report.boot) {
                boots.insert(0, Boot { edge: report.name.clone(), boot: report.boot, ..Boot::default() });
            }
        }
        Ok(boots.into_iter().map(|boot| BootAccount::new(boot, &standings)).collect())
    }
}

impl BootAccount {
    fn new(mut boot: Boot, standings: &[Standing]) -> Self {
        let standing = standings.iter().find(|standing| standing.edge.report.boot == boot.boot && !boot.ended_cleanly);
        boot.dropped = standing.map_or(0, |standing| standing.edge.report.clicks_dropped).max(boot.dropped);
        let settled = boot.counted + boot.dropped;
        let (state, served) = match standing.filter(|standing| standing.connected) {
            // A batch can be counted before the report that includes it arrives.
            Some(standing) => (BootState::Running, Some(standing.edge.report.clicks_served.max(settled))),
            None if boot.ended_cleanly => (BootState::Ended, Some(settled)),
            None => (BootState::UnknownLoss, None),
        };
        Self { boot, state, served }
    }

    pub fn in_flight(&self) -> Option<u64> {
        self.served.map(|served| served - self.boot.counted - self.boot.dropped)
    }
}
