//! Rations the requests to Safe Browsing that Carom makes by itself, so that the rest of the quota is left for new links.

use std::sync::Arc;

use carom_engines::Clock;
use carom_store::Notes;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::safe_browsing::SearchError;

const NOTE: &str = "safe browsing budget";

/// Google's daily quotas begin anew at midnight in this zone.
const QUOTA_ZONE: &str = "America/Los_Angeles";

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Going through all links. It gets half of the budget at most, since a block ends unless it can be confirmed.
    Round,
    /// Asking whether the destinations of blocked links are still listed.
    Confirmation,
}

pub struct Budget {
    notes: Arc<dyn Notes>,
    clock: Clock,
    requests_per_day: u32,
    /// Held while the count in the store is raised.
    spending: Mutex<()>,
}

#[derive(Default, Serialize, Deserialize)]
struct Spent {
    day: Date,
    in_all: u32,
    on_rounds: u32,
}

impl Budget {
    pub fn new(notes: Arc<dyn Notes>, clock: Clock, requests_per_day: u32) -> Self {
        Self { notes, clock, requests_per_day, spending: Mutex::default() }
    }

    /// Fails as [`spend`](Self::spend) would, and counts nothing.
    pub(crate) async fn check(&self, purpose: Purpose) -> Result<(), SearchError> {
        self.after_one_more(purpose).await.map(drop)
    }

    /// Counts one request. It is stored before the request is made, so a crash cannot make Carom exceed the budget.
    pub(crate) async fn spend(&self, purpose: Purpose) -> Result<(), SearchError> {
        let _spending = self.spending.lock().await;
        let spent = self.after_one_more(purpose).await?;
        Ok(self.notes.save_json_note(NOTE, &spent).await?)
    }

    async fn after_one_more(&self, purpose: Purpose) -> Result<Spent, SearchError> {
        let mut spent: Spent = self.notes.json_note(NOTE).await?;
        let has_room = spent.add(purpose, self.requests_per_day, self.clock.now());
        has_room.then_some(spent).ok_or(SearchError::OverBudget)
    }
}

impl Spent {
    /// Counts another request, and returns true, if the day's budget has room for it.
    fn add(&mut self, purpose: Purpose, requests_per_day: u32, now: Timestamp) -> bool {
        let day = TimeZone::get(QUOTA_ZONE).unwrap_or(TimeZone::UTC).to_datetime(now).date();
        if day != self.day {
            *self = Self { day, ..Self::default() };
        }
        let is_round = purpose == Purpose::Round;
        if self.in_all >= requests_per_day || is_round && self.on_rounds >= requests_per_day / 2 {
            return false;
        }
        self.in_all += 1;
        self.on_rounds += u32::from(is_round);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_leave_half_for_confirmations_and_the_budget_returns_at_midnight_in_california() {
        let mut spent = Spent::default();
        let mut granted = |purpose, at: &str| (0..20).filter(|_| spent.add(purpose, 10, at.parse().unwrap())).count();
        assert_eq!(granted(Purpose::Round, "2026-01-05T20:00:00Z"), 5);
        assert_eq!(granted(Purpose::Confirmation, "2026-01-06T07:59:00Z"), 5);
        assert_eq!(granted(Purpose::Confirmation, "2026-01-06T08:00:00Z"), 10);
        assert_eq!(granted(Purpose::Round, "2026-01-06T09:00:00Z"), 0);
    }
}
