//! Goes through all links a page at a time, and blocks many at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use carom_engines::{Clock, Result as EngineResult};
use carom_formats::blocklist::Blocklist;
use carom_model::change::Change;
use carom_model::limits::{PAGE_BYTES, REASON_CHARS, SCREENED_LINKS, TOMBSTONE_STEP};
use carom_model::link::{Link, LinkId, Status};
use carom_model::list::Filter;
use carom_model::refusal::{Refusal, check_text};
use carom_store::{LinkWrites, Put};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::Result;
use crate::archive::Archive;
use crate::feed::Publisher;

/// Links that are blocked on the word of Safe Browsing are read, and asked about again, this many at a time.
pub(super) const ADVISORY_PAGE_LINKS: usize = 500;

pub struct Blocker {
    pub store: Arc<dyn LinkWrites>,
    pub archive: Arc<Archive>,
    pub publisher: Arc<Publisher>,
    pub clock: Clock,
}

/// Takes `owner`, `host`, or both for the links that match both.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkBlock {
    owner: Option<String>,
    /// Links that can lead to this host or a subdomain of it, by a rule or a split too.
    host: Option<String>,
    #[schema(min_length = 1, max_length = 1024)]
    reason: String,
}

/// Some of the links of a list, and where the list goes on.
pub(super) struct Page {
    pub links: Vec<Link>,
    /// The next page has the links below this.
    pub last_id: LinkId,
}

/// What [`Blocker::set_reasons`] has done.
pub(super) struct Revised {
    pub stored: usize,
    /// Links that had changed since they were read, and so stay as they are.
    pub missed: usize,
}

/// Whether a pass over the links needs the targets of archived ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Targets {
    Needed,
    NotNeeded,
}

impl Blocker {
    /// Returns how many links were not blocked before. It goes on if the caller goes away.
    pub async fn block_in_bulk(self: Arc<Self>, request: BulkBlock, by: String) -> Result<u64> {
        let BulkBlock { owner, host, reason } = request;
        let reason = check_text("reason", &reason, REASON_CHARS)?;
        if owner.is_none() && host.is_none() {
            return Err(Refusal::invalid("body", "needs an owner or a host").into());
        }
        let list_of = |host: String| {
            let list = Blocklist::of_host(host.trim()).filter(|_| host.trim_matches('.').contains(['.', ':']));
            list.ok_or_else(|| Refusal::invalid("host", "must be a name like bad.example, without https:// or a path"))
        };
        let list = host.map(list_of).transpose()?;
        let block = async move {
            let _hold = self.publisher.hold_back();
            let matches = |link: &Link| list.as_ref().is_none_or(|list| link.urls().any(|url| list.lists(url)));
            let targets = if list.is_some() { Targets::Needed } else { Targets::NotNeeded };
            // Blocks by Safe Browsing are taken over before the pass, so that none is lifted once the pass has skipped its
            // link; and again after it, for the links that Safe Browsing has blocked meanwhile.
            self.take_over_advisories(owner.as_deref(), &matches, &reason, &by).await?;
            let blocked =
                self.block_where(owner.clone(), targets, &by, |link| matches(link).then(|| reason.clone())).await?;
            self.take_over_advisories(owner.as_deref(), &matches, &reason, &by).await.map(|()| blocked)
        };
        tokio::spawn(block).await?
    }

    /// Blocks each link, of one owner or of all, for which `reason` has one. Returns how many it has blocked.
    pub(super) async fn block_where(
        &self,
        owner: Option<String>,
        targets: Targets,
        by: &str,
        reason: impl Fn(&Link) -> Option<String>,
    ) -> Result<u64> {
        let (mut next, mut blocked) = (open_links(self.store.clone(), owner.clone(), LinkId::END).await?, 0);
        // The links that are not archived are blocked even if the archive is away.
        let mut archive_failure = None;
        while let Some(Page { mut links, last_id }) = next {
            // The next page is read while this one is judged.
            let reading = tokio::spawn(open_links(self.store.clone(), owner.clone(), last_id));
            if targets == Targets::Needed && archive_failure.is_none() {
                archive_failure = self.archive.fill_in(&mut links.iter_mut().collect::<Vec<_>>()).await.err();
            }
            let readable = links.iter().filter(|link| targets == Targets::NotNeeded || !link.is_archived());
            let found: Vec<_> = readable.filter_map(|link| Some((link.id, reason(link)?))).collect();
            // One step is prepared while the store writes another.
            let steps: Vec<_> = found.chunks(TOMBSTONE_STEP).map(|step| self.block(step, by)).collect();
            blocked += stream::iter(steps).buffered(2).try_collect::<Vec<_>>().await?.iter().sum::<u64>();
            next = reading.await??;
        }
        let Some(error) = archive_failure else { return Ok(blocked) };
        Err(Refusal::unavailable(format_args!("{blocked} links are blocked, but no archived ones: {error}")).into())
    }

    /// Takes the ids of links, each with its reason. A link is blocked even if it was edited after it was screened.
    pub(super) async fn block(&self, found: &[(LinkId, String)], by: &str) -> EngineResult<u64> {
        let (reasons, mut blocked) = (BTreeMap::from_iter(found.iter().cloned()), 0);
        loop {
            let (links, now) = (self.store.by_ids(reasons.keys().copied().collect()).await?, self.clock.now());
            let block = |link: Link| {
                let reason = &reasons[&link.id];
                Change::block(link, reason, by, now)
            };
            let Revised { stored, missed } = self.store_all(links.into_iter().filter_map(block).collect()).await?;
            blocked += stored as u64;
            if missed == 0 {
                return Ok(blocked);
            }
        }
    }

    /// Stores a new version of each link whose block is not what `reason` says that it should be.
    pub(super) async fn set_reasons(
        &self,
        links: Vec<Link>,
        by: &str,
        reason: impl Fn(&Link) -> Option<String>,
    ) -> EngineResult<Revised> {
        let change = |old: Link| {
            let new = Link { block_reason: reason(&old), ..old.clone() };
            (new != old).then(|| Change::revise(old, new, by, self.clock.now()))
        };
        self.store_all(links.into_iter().filter_map(change).collect()).await
    }

    async fn store_all(&self, changes: Vec<Change>) -> EngineResult<Revised> {
        let outcomes = if changes.is_empty() { Vec::new() } else { self.store.update(changes).await?.outcomes };
        let stored = outcomes.iter().filter(|&&outcome| outcome == Put::Stored).count();
        Ok(Revised { stored, missed: outcomes.len() - stored })
    }

    /// Those of the next page of blocked links that are blocked on the word of Safe Browsing, which may be none.
    pub(super) async fn advisory_blocks(&self, owner: Option<&str>, before: LinkId) -> EngineResult<Option<Page>> {
        let (owner, limit) = (owner.map(String::from), ADVISORY_PAGE_LINKS as u32);
        let filter =
            Filter { owner, status: Some(Status::Blocked), before_id: Some(before), limit, ..Filter::default() };
        let mut links = self.store.list(filter).await?;
        let Some(last_id) = links.last().map(|last| last.id) else { return Ok(None) };
        links.retain(Link::is_blocked_by_safe_browsing);
        Ok(Some(Page { links: self.with_targets(links).await, last_id }))
    }

    /// Recalls the links that are archived. One that cannot be recalled is left out, since it leads nowhere meanwhile.
    pub(super) async fn with_targets(&self, mut links: Vec<Link>) -> Vec<Link> {
        if let Err(error) = self.archive.recall(links.iter_mut().collect()).await {
            tracing::error!("archived links cannot be checked with Safe Browsing: {error}");
        }
        links.retain(|link| !link.is_archived());
        links
    }

    /// Gives an admin's reason to the matching links that Safe Browsing has blocked, so that they stay blocked whatever
    /// it says later.
    async fn take_over_advisories(
        &self,
        owner: Option<&str>,
        matches: &impl Fn(&Link) -> bool,
        reason: &str,
        by: &str,
    ) -> Result<()> {
        let mut before = LinkId::END;
        while let Some(Page { mut links, last_id }) = self.advisory_blocks(owner, before).await? {
            links.retain(matches);
            self.set_reasons(links, by, |_| Some(reason.into())).await?;
            before = last_id;
        }
        Ok(())
    }
}

/// Those of the next page of links, newest first, that have a target and are not blocked. `None` after the last page.
pub(super) async fn open_links(
    store: Arc<dyn LinkWrites>,
    owner: Option<String>,
    before: LinkId,
) -> EngineResult<Option<Page>> {
    let page = Filter { limit: SCREENED_LINKS, limit_bytes: Some(PAGE_BYTES), ..Filter::default() };
    let mut links = store.list(Filter { owner, before_id: Some(before), ..page }).await?;
    let last_id = links.last().map(|last| last.id);
    links.retain(|link| link.is_blockable() && !link.url.is_empty());
    Ok(last_id.map(|last_id| Page { links, last_id }))
}
