//! Changes links. The first try takes each link to be as its change has read it, and so needs no read of its own.

use std::collections::HashSet;

use carom_engines::{EngineError, Result};
use carom_model::change::Change;
use carom_model::limits::QUEUE_TIMEOUT;
use tokio::time::Instant;

use super::{Contents, Tables, Writer};
use crate::sql::Batch;
use crate::traits::{Put, Updated};

impl<T: Tables> Writer<T> {
    /// Returns once the changes are in the log.
    pub async fn update(&self, changes: &[Change]) -> Result<Updated> {
        let (numberer, started) = (&self.numberer, Instant::now());
        let mut stored: Vec<_> = changes.iter().map(|change| change.old.clone()).collect();
        // Of two changes that have read one link, the first is the one that may be made.
        stored.reverse();
        let mut granted = vec![HashSet::new(); changes.len()];
        while started.elapsed() < QUEUE_TIMEOUT {
            let batch = Batch::new(changes, stored, &granted);
            if batch.updates.is_empty() {
                return Ok(Updated { outcomes: batch.outcomes, head: None });
            }
            let contents = Contents::new(batch.new_versions(), &batch.notices(), batch.click_sums());
            let unnumbered = numberer.prepare(&contents).await?;
            if numberer.tables.update(&batch.updates, unnumbered.as_ref()).await? == Put::Stored {
                let log = if unnumbered.is_some() { Some(numberer.number_all().await) } else { None };
                let log = log.transpose().map_err(EngineError::of_unsure_commit)?;
                let head = log.filter(|_| !contents.entries.is_empty()).map(|log| log.head);
                return Ok(Updated { outcomes: batch.outcomes, head });
            }
            (stored, granted) = numberer.tables.current(changes).await?;
        }
        Err(EngineError::Busy)
    }
}
