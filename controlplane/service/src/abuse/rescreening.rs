//! Keeps the blocks of stored links in line with Safe Browsing, in two jobs.
//!
//! A *round* asks about all links again, a request at a time. It can take days of the budget, so the store keeps how far
//! it has got.
//!
//! The service's terms forbid blocking on information that is more than 30 minutes old, so the other job *confirms* each
//! block twice in that time. A block is lifted when Google no longer lists the destination. It also *lapses* when Google
//! cannot be asked in time, and then returns as soon as Google confirms it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use carom_engines::Progress;
use carom_model::history::Revision;
use carom_model::link::{Link, LinkId};
use carom_store::Notes;
use serde::{Deserialize, Serialize};

use super::blocker::{ADVISORY_PAGE_LINKS, Blocker, Page, Revised, open_links};
use crate::Result;
use crate::domains::DomainAdmin;
use crate::jobs::Jobs;
use crate::screening::{
    Budget, LISTED, Objections, Purpose, SafeBrowsing, SearchError, URLS_PER_REQUEST, block_reason,
};

const ROUND_NOTE: &str = "safe browsing round";
const BLOCKS_NOTE: &str = "safe browsing blocks";
/// How often to see whether a round is due, or can go on after an outage or on a new day's budget.
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// How many links whose blocks have lapsed are remembered. The next round finds the others.
const LAPSED_LINKS: usize = 10_000;

pub struct Rescreener {
    pub service: Arc<SafeBrowsing>,
    pub budget: Budget,
    pub blocker: Arc<Blocker>,
    pub domains: Arc<DomainAdmin>,
    pub notes: Arc<dyn Notes>,
    /// From the end of one round to the start of the next.
    pub interval: Duration,
    /// How old a listing may be while it keeps a link blocked.
    pub max_age: Duration,
    /// So that a spent budget is logged once, and not at every check.
    pub is_over_budget: AtomicBool,
}

#[derive(Default, Serialize, Deserialize)]
struct Round {
    /// The links below this id are still to be asked about. `None` between rounds.
    before_id: Option<LinkId>,
    last_ended_at_ms: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Confirmations {
    /// When the last pass that got through all the blocks began.
    confirmed_at_ms: i64,
    /// The keys of the links whose blocks have lapsed.
    lapsed: BTreeSet<Vec<u8>>,
}

impl Rescreener {
    pub fn start(self, jobs: &Jobs) {
        let (round_pause, pause) = (self.interval.min(CHECK_EVERY), self.confirm_after().min(self.max_age / 30));
        let this = Arc::new(self);
        jobs.repeat_alone("asking Safe Browsing again", round_pause, this.clone(), Self::go_on_with_round);
        jobs.repeat_alone("confirming blocks with Safe Browsing", pause, this, Self::confirm_if_due);
    }

    async fn go_on_with_round(self: Arc<Self>) -> Result<Progress> {
        let step = self.round_step().await;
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
    async fn round_step(&self) -> Result<Progress, SearchError> {
        let (round, now_ms): (Round, _) = (self.notes.json_note(ROUND_NOTE).await?, self.blocker.clock.millisecond());
        let go_on_below =
            async |id| self.notes.save_json_note(ROUND_NOTE, &Round { before_id: Some(id), ..round }).await;
        let Some(before) = round.before_id else {
            let is_due = now_ms.abs_diff(round.last_ended_at_ms) >= self.interval.as_millis() as u64;
            if is_due {
                self.screen_domains().await?;
                go_on_below(LinkId::END).await?;
            }
            return Ok(Progress::more_if(is_due));
        };
        let Some(Page { mut links, last_id }) = open_links(self.blocker.store.clone(), None, before).await? else {
            self.notes.save_json_note(ROUND_NOTE, &Round { before_id: None, last_ended_at_ms: now_ms }).await?;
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

    fn confirm_after(&self) -> Duration {
        self.interval.min(self.max_age / 2)
    }

    async fn confirm_if_due(self: Arc<Self>) -> Result<Progress> {
        let (mut state, clock): (Confirmations, _) = (self.notes.json_note(BLOCKS_NOTE).await?, &self.blocker.clock);
        let (began_ms, confirmed_at_ms) = (clock.millisecond(), state.confirmed_at_ms);
        let age = || Duration::from_millis(clock.millisecond().abs_diff(confirmed_at_ms));
        if age() >= self.confirm_after() {
            match self.confirm(&mut state).await {
                Ok(()) => {
                    self.notes
                        .save_json_note(BLOCKS_NOTE, &Confirmations { confirmed_at_ms: began_ms, ..state })
                        .await?
                }
                Err(SearchError::Engine(error)) => return Err(error.into()),
                // The last sixth covers the time for which a listing may have been cached, and the time that lifting takes.
                Err(_) if age() < self.max_age * 5 / 6 => {}
                Err(cause) => self.lapse(state, &cause).await?,
            }
        }
        Ok(Progress::Done)
    }

    async fn confirm(&self, state: &mut Confirmations) -> Result<(), SearchError> {
        let mut before = LinkId::END;
        while let Some(Page { links, last_id }) = self.blocker.advisory_blocks(None, before).await? {
            self.judge(links).await?;
            before = last_id;
        }
        for keys in Vec::from_iter(state.lapsed.clone()).chunks(ADVISORY_PAGE_LINKS) {
            let links = self.blocker.store.by_keys(keys.to_vec()).await?;
            let open = links.into_iter().flatten().filter(Link::is_blockable).collect();
            // A link that has changed meanwhile is judged again in the next pass.
            if self.judge(self.blocker.with_targets(open).await).await?.missed == 0 {
                keys.iter().for_each(|key| _ = state.lapsed.remove(key));
            }
        }
        Ok(())
    }

    async fn judge(&self, links: Vec<Link>) -> Result<Revised, SearchError> {
        let urls = links.iter().flat_map(Link::urls).map(String::from).collect();
        let objections = self.service.search(urls, Some((&self.budget, Purpose::Confirmation))).await?;
        Ok(self.blocker.set_reasons(links, Revision::SERVER, |link| self.reason_for(link, &objections)).await?)
    }

    async fn lapse(&self, mut state: Confirmations, cause: &SearchError) -> Result<()> {
        let mut before = LinkId::END;
        while let Some(Page { links, last_id }) = self.blocker.advisory_blocks(None, before).await? {
            before = last_id;
            if links.is_empty() {
                continue;
            }
            let room = LAPSED_LINKS.saturating_sub(state.lapsed.len());
            state.lapsed.extend(links.iter().take(room).map(|link| link.key().into_bytes()));
            self.notes.save_json_note(BLOCKS_NOTE, &state).await?;
            let unconfirmed = |link: &Link| self.reason_for(link, &Objections::new());
            let revised = self.blocker.set_reasons(links, Revision::SERVER, unconfirmed).await?;
            tracing::error!("blocks lifted until Safe Browsing confirms them again ({cause}): {}", revised.stored);
        }
        Ok(())
    }

    /// Why the link is to be blocked, if it is. The operator's lists come first, since they need no confirming.
    fn reason_for(&self, link: &Link, objections: &Objections) -> Option<String> {
        let of_safe_browsing = || link.urls().find_map(|url| objections.get(url)).map(String::as_str);
        self.domains.screen.is_on_the_blocklist(link).then_some(LISTED).or_else(of_safe_browsing).map(block_reason)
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
