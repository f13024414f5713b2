//! Keeps the blocks that rest on Safe Browsing up to date.
//!
//! Its terms forbid blocking on information that is more than 30 minutes old, so each such block is confirmed twice in
//! that time. A block is lifted when Google no longer lists the destination. It also *lapses* when Google cannot be
//! asked in time, and then returns as soon as Google confirms it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::Progress;
use carom_model::history::Revision;
use carom_model::link::{Link, LinkId};
use carom_store::Notes;
use serde::{Deserialize, Serialize};

use super::blocker::{ADVISORY_PAGE_LINKS, Blocker, Page, Revised};
use crate::Result;
use crate::jobs::Jobs;
use crate::screening::{Budget, LISTED, Objections, Purpose, SafeBrowsing, Screen, SearchError, block_reason};

const NOTE: &str = "safe browsing blocks";
/// How many links whose blocks have lapsed are remembered. The next round through all links finds the others.
const LAPSED_LINKS: usize = 10_000;

pub struct Advisories {
    pub service: Arc<SafeBrowsing>,
    pub budget: Arc<Budget>,
    pub blocker: Arc<Blocker>,
    pub screen: Arc<Screen>,
    pub notes: Arc<dyn Notes>,
    /// How old a listing may be while it keeps a link blocked.
    pub max_age: Duration,
    pub rescreen_interval: Duration,
}

#[derive(Default, Serialize, Deserialize)]
struct Confirmations {
    /// When the last pass that got through all the blocks began.
    confirmed_at_ms: i64,
    /// The keys of the links whose blocks have lapsed.
    lapsed: BTreeSet<Vec<u8>>,
}

impl Advisories {
    pub fn start(self, jobs: &Jobs) {
        let pause = self.confirm_after().min(self.max_age / 30);
        jobs.repeat_alone("confirming blocks with Safe Browsing", pause, &Arc::new(self), Self::confirm_if_due);
    }

    fn confirm_after(&self) -> Duration {
        self.rescreen_interval.min(self.max_age / 2)
    }

    async fn confirm_if_due(self: Arc<Self>) -> Result<Progress> {
        let (mut state, clock): (Confirmations, _) = (self.notes.json_note(NOTE).await?, &self.blocker.clock);
        let (began_ms, confirmed_at_ms) = (clock.millisecond(), state.confirmed_at_ms);
        let age = || Duration::from_millis(clock.millisecond().abs_diff(confirmed_at_ms));
        if age() >= self.confirm_after() {
            match self.confirm(&mut state).await {
                Ok(()) => {
                    self.notes.save_json_note(NOTE, &Confirmations { confirmed_at_ms: began_ms, ..state }).await?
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
            let open = self
                .blocker
                .store
                .by_keys(keys.to_vec())
                .await?
                .into_iter()
                .flatten()
                .filter(Link::is_blockable)
                .collect();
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
            self.notes.save_json_note(NOTE, &state).await?;
            let revised = self
                .blocker
                .set_reasons(links, Revision::SERVER, |link| self.reason_for(link, &Objections::new()))
                .await?;
            tracing::error!("blocks lifted until Safe Browsing confirms them again ({cause}): {}", revised.stored);
        }
        Ok(())
    }

    /// Why the link is to be blocked, if it is. The operator's lists come first, since they need no confirming.
    fn reason_for(&self, link: &Link, objections: &Objections) -> Option<String> {
        let of_safe_browsing = || link.urls().find_map(|url| objections.get(url)).map(String::as_str);
        self.screen.is_on_the_blocklist(link).then_some(LISTED).or_else(of_safe_browsing).map(block_reason)
    }
}
