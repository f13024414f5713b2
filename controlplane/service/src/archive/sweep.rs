//! Goes through all links again and again, and archives those that nobody has clicked for long.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::Progress;
use carom_model::limits::SCAN_LINKS;
use carom_model::link::LinkId;
use carom_model::list::{Index, Scan};
use carom_stats::{DAY_MS, Stats, StatsKey};
use carom_store::Notes;

use super::Archive;
use crate::Result;
use crate::jobs::Jobs;

/// It holds the id that the present round has reached, and when the next step is due.
const NOTE: &str = "archive";
const LONGEST_REST: Duration = Duration::from_secs(86_400);
const CHECK_EVERY: Duration = Duration::from_secs(60);

pub struct Sweeper {
    pub archive: Arc<Archive>,
    pub stats: Arc<dyn Stats>,
    pub notes: Arc<dyn Notes>,
    /// How long a link must have gone without a click.
    pub idle: Duration,
}

impl Sweeper {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone("archiving links", self.rest().min(CHECK_EVERY), Arc::new(self), Self::step);
    }

    /// The pause between two rounds.
    fn rest(&self) -> Duration {
        (self.idle / 8).min(LONGEST_REST)
    }

    async fn step(self: Arc<Self>) -> Result<Progress> {
        let (after, due_ms): (LinkId, i64) = self.notes.json_note(NOTE).await?;
        let (now_ms, rest_ms) = (self.archive.clock.millisecond(), self.rest().as_millis() as i64);
        if (1..=rest_ms).contains(&(due_ms - now_ms)) {
            return Ok(Progress::Done);
        }
        let mut links = self.archive.store.scan(Scan::oldest(Index::All, after, SCAN_LINKS)).await?;
        let (reached, idle_since_ms) = (links.last().map(|last| last.id), now_ms - self.idle.as_millis() as i64);
        links.retain(|link| link.may_be_archived() && link.created_at * 1000 < idle_since_ms);
        let days = self.stats.last_days(links.iter().map(StatsKey::of).collect()).await?;
        let idle =
            links.into_iter().zip(days).filter(|(_, day)| day.is_none_or(|day| (day + 1) * DAY_MS <= idle_since_ms));
        self.archive.put(idle.map(|(link, _)| link).collect()).await?;
        self.notes.save_json_note(NOTE, &reached.map_or((LinkId::NONE, now_ms + rest_ms), |id| (id, 0))).await?;
        Ok(Progress::more_if(reached.is_some()))
    }
}
