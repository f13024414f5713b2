//! Asks Safe Browsing about all links again, a request at a time. Such a *round* can take days of the budget, so the store
//! keeps how far it has got.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use carom_engines::Progress;
use carom_model::history::Revision;
use carom_model::link::{Link, LinkId};
use carom_store::Notes;
use serde::{Deserialize, Serialize};

use super::blocker::{Blocker, Page, open_links};
use crate::Result;
use crate::domains::DomainAdmin;
use crate::jobs::Jobs;
use crate::screening::{Budget, Objections, Purpose, SafeBrowsing, SearchError, URLS_PER_REQUEST, block_reason};

const NOTE: &str = "safe browsing round";
/// How often to see whether a round is due, or can go on after an outage or on a new day's budget.
const CHECK_EVERY: Duration = Duration::from_secs(60);

pub struct Rounds {
    pub service: Arc<SafeBrowsing>,
    pub budget: Arc<Budget>,
    pub blocker: Arc<Blocker>,
    pub domains: Arc<DomainAdmin>,
    pub notes: Arc<dyn Notes>,
    /// From the end of one round to the start of the next.
    pub interval: Duration,
    /// So that a spent budget is logged once, and not at every check.
    pub is_over_budget: AtomicBool,
}

#[derive(Default, Serialize, Deserialize)]
struct Round {
    /// The links below this id are still to be asked about. `None` between rounds.
    before_id: Option<LinkId>,
    last_ended_at_ms: i64,
}

impl Rounds {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone(
            "asking Safe Browsing again",
            self.interval.min(CHECK_EVERY),
            &Arc::new(self),
            Self::step_if_possible,
        );
    }

    async fn step_if_possible(self: Arc<Self>) -> Result<Progress> {
        let step = self.step().await;
        let is_over_budget = matches!(step, Err(SearchError::OverBudget));
        if !self.is_over_budget.swap(is_over_budget, Relaxed) && is_over_budget {
            tracing::warn!(
                "today's share of --safe-browsing-budget is spent, so the check of all links goes on tomorrow"
            );
        }
        match step {
            Ok(progress) => Ok(progress),
            Err(SearchError::Engine(error)) => Err(error.into()),
            Err(SearchError::OverBudget | SearchError::Outage(_)) => Ok(Progress::Done),
        }
    }

    /// Screens the domains' own pages, with which a round begins, or else one page of links.
    async fn step(&self) -> Result<Progress, SearchError> {
        let (round, now_ms): (Round, _) = (self.notes.json_note(NOTE).await?, self.blocker.clock.millisecond());
        let go_on_below = async |id| self.notes.save_json_note(NOTE, &Round { before_id: Some(id), ..round }).await;
        let Some(before) = round.before_id else {
            let is_due = now_ms.abs_diff(round.last_ended_at_ms) >= self.interval.as_millis() as u64;
            if is_due {
                self.screen_domains().await?;
                go_on_below(LinkId::END).await?;
            }
            return Ok(Progress::more_if(is_due));
        };
        let Some(Page { mut links, last_id }) = open_links(self.blocker.store.clone(), None, before).await? else {
            self.notes.save_json_note(NOTE, &Round { before_id: None, last_ended_at_ms: now_ms }).await?;
            return Ok(Progress::Done);
        };
        if !links.is_empty() {
            // Otherwise a round that waits for the next day would read the archive at every check.
            self.budget.check(Purpose::Round).await?;
        }
        if let Err(error) = self.blocker.archive.fill_in(&mut links.iter_mut().collect::<Vec<_>>()).await {
            tracing::error!("archived links are left out of this check with Safe Browsing: {error}");
        }
        links.retain(|link| !link.is_archived());
        let mut rest = &links[..];
        while !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(links_for_one_request(rest));
            self.screen_links(part).await?;
            go_on_below(part[part.len() - 1].id).await?;
        }
        go_on_below(last_id).await?;
        Ok(Progress::More)
    }

    async fn screen_domains(&self) -> Result<(), SearchError> {
        let objections = self.search(self.domains.site.domains().pages()).await?;
        if let Err(error) = self.domains.drop_pages(&objections).await {
            tracing::error!("a domain keeps a listed page until the next round: {error}");
        }
        Ok(())
    }

    async fn screen_links(&self, links: &[Link]) -> Result<(), SearchError> {
        let objections = self.search(links.iter().flat_map(Link::urls).map(String::from).collect()).await?;
        let listed = |link: &Link| Some((link.id, block_reason(link.urls().find_map(|url| objections.get(url))?)));
        let found: Vec<_> = links.iter().filter_map(listed).collect();
        if !found.is_empty() {
            let blocked = self.blocker.block(&found, Revision::SERVER).await?;
            tracing::warn!("links blocked because Safe Browsing lists their destinations: {blocked}");
        }
        Ok(())
    }

    async fn search(&self, urls: Vec<String>) -> Result<Objections, SearchError> {
        self.service.search(urls, Some((&self.budget, Purpose::Round))).await
    }
}

/// How many of the first links have addresses that fit into one request together. It is at least one.
fn links_for_one_request(links: &[Link]) -> usize {
    let mut urls = 0;
    let fits = |link: &&Link| {
        urls += link.urls().count();
        urls <= URLS_PER_REQUEST
    };
    links.iter().take_while(fits).count().max(1)
}
