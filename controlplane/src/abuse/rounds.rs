//! Asks Safe Browsing about all links again, a request at a time. A round can take days of the budget, so the store keeps
//! how far it has got.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::block_reason;
use super::budget::{Budget, Purpose};
use super::safe_browsing::{SafeBrowsing, SearchError, URLS_PER_REQUEST};
use crate::background::repeat_alone;
use crate::control::App;
use crate::domains;
use crate::links::Revision;

const NOTE: &str = "safe browsing round";

/// How often to see whether a round is due, or can go on after an outage or on a new day's budget.
const CHECK_EVERY: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// The links below this id are still to be asked about. `None` between rounds.
    before_id: Option<i64>,
    last_ended_at_ms: i64,
}

struct Rounds {
    service: Arc<SafeBrowsing>,
    budget: Arc<Budget>,
    interval: Duration,
    /// So that a spent budget is logged once, and not at every check.
    is_over_budget: AtomicBool,
}

pub fn start(app: &App, service: Arc<SafeBrowsing>, budget: Arc<Budget>, interval: Duration) {
    let rounds = Arc::new(Rounds { service, budget, interval, is_over_budget: AtomicBool::new(false) });
    repeat_alone(app, "asking Safe Browsing again", interval.min(CHECK_EVERY), move |app| {
        let rounds = rounds.clone();
        async move {
            let step = rounds.step(&app).await;
            let is_over_budget = matches!(step, Err(SearchError::OverBudget));
            if !rounds.is_over_budget.swap(is_over_budget, Relaxed) && is_over_budget {
                tracing::warn!(
                    "today's share of --safe-browsing-budget is spent, so the check of all links goes on tomorrow"
                );
            }
            match step {
                Ok(has_more) => Ok(has_more),
                Err(SearchError::Store(error)) => Err(error),
                Err(SearchError::OverBudget | SearchError::Outage(_)) => Ok(false),
            }
        }
    });
}

impl Rounds {
    /// Screens the domains' own pages, with which a round begins, or one page of links. True if the round goes on.
    async fn step(&self, app: &App) -> Result<bool, SearchError> {
        let (mut progress, now_ms) = (app.store.json_note::<Progress>(NOTE).await?, Timestamp::now().as_millisecond());
        let Some(before_id) = progress.before_id else {
            let is_due = now_ms.abs_diff(progress.last_ended_at_ms) >= self.interval.as_millis() as u64;
            if is_due {
                self.screen_domains(app).await?;
                progress.before_id = Some(i64::MAX);
                app.store.save_json_note(NOTE, &progress).await?;
            }
            return Ok(is_due);
        };
        let mut page = app.store.destinations(None, before_id).await?;
        let Some(&(last_id, _)) = page.last() else {
            app.store.save_json_note(NOTE, &Progress { before_id: None, last_ended_at_ms: now_ms }).await?;
            return Ok(false);
        };
        // Or a round that waits for the next day would read the archive at every check.
        self.budget.check(Purpose::Round).await?;
        if let Err(error) = app.archive.spell_out(&mut page).await {
            tracing::error!("archived links are left out of this check with Safe Browsing: {error}");
        }
        page.sort_by_key(|&(id, _)| std::cmp::Reverse(id));
        let mut rest = &page[..];
        while !rest.is_empty() {
            let (part, later) = rest.split_at(whole_links(rest));
            self.screen_links(app, part).await?;
            progress.before_id = part.last().map(|&(id, _)| id);
            app.store.save_json_note(NOTE, &progress).await?;
            rest = later;
        }
        if progress.before_id != Some(last_id) {
            app.store.save_json_note(NOTE, &Progress { before_id: Some(last_id), ..progress }).await?;
        }
        Ok(true)
    }

    async fn screen_domains(&self, app: &App) -> Result<(), SearchError> {
        let objections = self.service.search(app.site.pages(), Some((&self.budget, Purpose::Round))).await?;
        if let Err(problem) = domains::drop_pages(app, &objections).await {
            tracing::error!("a domain keeps a listed page until the next round: {}", problem.detail);
        }
        Ok(())
    }

    async fn screen_links(&self, app: &App, destinations: &[(i64, String)]) -> Result<(), SearchError> {
        let urls = destinations.iter().map(|(_, url)| url.clone()).collect();
        let objections = self.service.search(urls, Some((&self.budget, Purpose::Round))).await?;
        let found: Vec<_> =
            destinations.iter().filter_map(|(id, url)| Some((*id, block_reason(objections.get(url)?)))).collect();
        if !found.is_empty() {
            let blocked = app.store.block(found, Revision::SERVER.into()).await?;
            tracing::warn!("links blocked because Safe Browsing lists their destinations: {blocked}");
        }
        Ok(())
    }
}

/// How many of the destinations to ask about together: what fits in a request, and ends where a link's do.
fn whole_links(destinations: &[(i64, String)]) -> usize {
    let Some(&(first_left_out, _)) = destinations.get(URLS_PER_REQUEST) else { return destinations.len() };
    match destinations.partition_point(|&(id, _)| id > first_left_out) {
        0 => destinations.partition_point(|&(id, _)| id == first_left_out),
        fitting => fitting,
    }
}
