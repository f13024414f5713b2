//! Keeps the blocks that rest on Safe Browsing up to date. Its terms forbid blocking on information that is more than 30
//! minutes old, so each such block is confirmed twice in that time. It is lifted when Google no longer lists the
//! destination, and also when Google cannot be asked in time; it then returns as soon as Google confirms it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::budget::{Budget, Purpose};
use super::safe_browsing::{SafeBrowsing, SearchError};
use super::screen::Objections;
use super::{AbuseSettings, Blocklist, block_reason, is_safe_browsing_reason};
use crate::background::repeat_alone;
use crate::control::App;
use crate::links::{Link, Revision, Status};
use crate::store::{Filter, Result};

const NOTE: &str = "safe browsing blocks";
const PAGE_LINKS: usize = 500;

/// How many links that lost their blocks in an outage are remembered. The next round through all links finds the others.
const LAPSED_LINKS: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
struct Confirmations {
    /// When the last pass that got through all the blocks began.
    confirmed_at_ms: i64,
    /// The keys of the links whose blocks were lifted for want of an answer.
    lapsed: BTreeSet<Vec<u8>>,
}

struct Advisories {
    service: Arc<SafeBrowsing>,
    budget: Arc<Budget>,
    confirm_after: Duration,
    /// Short of the greatest age by the time for which a listing may have been cached, and the time that lifting takes.
    lapse_after: Duration,
}

pub fn start(app: &App, service: Arc<SafeBrowsing>, budget: Arc<Budget>, settings: &AbuseSettings) {
    let max_age = settings.safe_browsing_max_age;
    let confirm_after = settings.rescreen_interval.min(max_age / 2);
    let advisories = Arc::new(Advisories { service, budget, confirm_after, lapse_after: max_age * 5 / 6 });
    repeat_alone(app, "confirming blocks with Safe Browsing", confirm_after.min(max_age / 30), move |app| {
        let advisories = advisories.clone();
        async move { advisories.tend(&app).await.map(|()| false) }
    });
}

impl Advisories {
    async fn tend(&self, app: &App) -> Result<()> {
        let (mut state, began_ms) =
            (app.store.json_note::<Confirmations>(NOTE).await?, Timestamp::now().as_millisecond());
        let confirmed_at_ms = state.confirmed_at_ms;
        let age = || Duration::from_millis(Timestamp::now().as_millisecond().abs_diff(confirmed_at_ms));
        if age() < self.confirm_after {
            return Ok(());
        }
        match self.confirm(app, &mut state).await {
            Ok(()) => app.store.save_json_note(NOTE, &Confirmations { confirmed_at_ms: began_ms, ..state }).await,
            Err(SearchError::Store(error)) => Err(error),
            Err(_) if age() < self.lapse_after => Ok(()),
            Err(cause) => lapse(app, state, &cause).await,
        }
    }

    async fn confirm(&self, app: &App, state: &mut Confirmations) -> std::result::Result<(), SearchError> {
        let mut blocks = Blocks::default();
        while let Some(links) = blocks.next(app).await? {
            self.judge(app, links).await?;
        }
        for keys in Vec::from_iter(state.lapsed.clone()).chunks(PAGE_LINKS) {
            let links = app.store.links_by_key(keys.to_vec()).await?.into_iter().flatten();
            let open = links.filter(|link| link.block_reason.is_none() && !link.is_erased()).collect();
            // A link that has changed meanwhile is judged again in the next pass.
            if self.judge(app, with_targets(app, open).await).await?.missed == 0 {
                keys.iter().for_each(|key| _ = state.lapsed.remove(key));
            }
        }
        Ok(())
    }

    async fn judge(&self, app: &App, links: Vec<Link>) -> std::result::Result<Revised, SearchError> {
        let urls = links.iter().flat_map(Link::urls).map(String::from).collect();
        let objections = self.service.search(urls, Some((&self.budget, Purpose::Confirmation))).await?;
        Ok(revise(app, links, Revision::SERVER, |link| reason_for(app, link, &objections)).await?)
    }
}

async fn lapse(app: &App, mut state: Confirmations, cause: &SearchError) -> Result<()> {
    let mut blocks = Blocks::default();
    while let Some(links) = blocks.next(app).await? {
        if links.is_empty() {
            continue;
        }
        let room = LAPSED_LINKS.saturating_sub(state.lapsed.len());
        state.lapsed.extend(links.iter().take(room).map(|link| link.key().into_bytes()));
        app.store.save_json_note(NOTE, &state).await?;
        let revised = revise(app, links, Revision::SERVER, |link| reason_for(app, link, &Objections::new())).await?;
        tracing::error!("blocks lifted until Safe Browsing confirms them again ({cause}): {}", revised.stored);
    }
    Ok(())
}

/// Gives an admin's reason to the links of `owner` to `host` that Safe Browsing has blocked, so that they stay blocked
/// whatever it says later.
pub async fn take_over(app: &App, owner: Option<&str>, host: Option<&Blocklist>, reason: &str, by: &str) -> Result<()> {
    let mut blocks = Blocks { owner: owner.map(String::from), before_id: None };
    while let Some(mut links) = blocks.next(app).await? {
        links.retain(|link| host.is_none_or(|host| link.urls().any(|url| host.lists(url))));
        revise(app, links, by, |_| Some(reason.into())).await?;
    }
    Ok(())
}

/// Why the link is to be blocked, if it is. The operator's lists come first, since they need no confirming.
fn reason_for(app: &App, link: &Link, objections: &Objections) -> Option<String> {
    let urls: Vec<_> = link.urls().collect();
    let listed = app.screen.on_the_blocklist(&urls);
    let objection = listed.values().next().or_else(|| urls.iter().find_map(|url| objections.get(*url)));
    objection.map(|objection| block_reason(objection))
}

struct Revised {
    stored: usize,
    /// Links that had changed since they were read.
    missed: usize,
}

/// Stores a new version of each link whose block is not what `reason` says that it should be.
async fn revise(app: &App, links: Vec<Link>, by: &str, reason: impl Fn(&Link) -> Option<String>) -> Result<Revised> {
    let next_version = |link: Link| {
        let block_reason = reason(&link);
        (block_reason != link.block_reason).then(|| Link { version: link.version + 1, block_reason, ..link })
    };
    let changed: Vec<_> = links.into_iter().filter_map(next_version).collect();
    let outcomes = if changed.is_empty() { Vec::new() } else { app.store.replace_all(changed, by.into()).await? };
    let stored = outcomes.iter().filter(|&&is_stored| is_stored).count();
    Ok(Revised { stored, missed: outcomes.len() - stored })
}

/// Goes through the links that are blocked on the word of Safe Browsing, newest first.
#[derive(Default)]
struct Blocks {
    owner: Option<String>,
    before_id: Option<i64>,
}

impl Blocks {
    /// Those among the next page of all blocked links, which may be none.
    async fn next(&mut self, app: &App) -> Result<Option<Vec<Link>>> {
        let filter = Filter {
            owner: self.owner.clone(),
            status: Some(Status::Blocked),
            before_id: self.before_id,
            limit: PAGE_LINKS as u32,
            ..Filter::default()
        };
        let mut links = app.store.list(filter).await?;
        let Some(last) = links.last() else { return Ok(None) };
        self.before_id = Some(last.id);
        links.retain(|link| link.block_reason.as_deref().is_some_and(is_safe_browsing_reason));
        Ok(Some(with_targets(app, links).await))
    }
}

/// Recalls those that are archived. One that cannot be recalled is left out: it leads nowhere meanwhile.
async fn with_targets(app: &App, mut links: Vec<Link>) -> Vec<Link> {
    if let Err(error) = app.archive.recall(links.iter_mut().collect()).await {
        tracing::error!("archived links cannot be checked with Safe Browsing: {error}");
    }
    links.retain(|link| !link.is_archived());
    links
}
