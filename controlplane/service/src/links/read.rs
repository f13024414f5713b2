//! Finding links: one link and its history, lists, and the index of words that a search uses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::Progress;
use carom_link::{Code, KeyBuf};
use carom_model::access::Caller;
use carom_model::history::Revision;
use carom_model::limits::{PAGE_BYTES, RECALL_TIMEOUT, SCAN_LINKS, SUGGESTING_LINKS};
use carom_model::link::{Link, LinkId};
use carom_model::list::words::Block;
use carom_model::list::{Filter, Index, Scan};
use carom_model::refusal::Refusal;
use carom_stats::{Stats, StatsKey};
use carom_store::{LinkReads, WordIndex};

use crate::Result;
use crate::archive::Archive;
use crate::feed::Publisher;
use crate::jobs::Jobs;
use crate::site::Site;

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct LinkReader {
    pub store: Arc<dyn LinkReads>,
    pub stats: Arc<dyn Stats>,
    pub archive: Arc<Archive>,
    pub site: Arc<Site>,
}

/// A link with its target, even if that is archived, and with the clicks that the stats have counted.
pub struct CountedLink {
    pub link: Link,
    pub clicks: u64,
}

impl LinkReader {
    /// The link, which may be archived. Another owner's link is as unknown as one that does not exist.
    pub async fn visible(&self, caller: &Caller, domain: Option<&str>, code: &str) -> Result<Link> {
        let unknown = || Refusal::NotFound("code: there is no such link");
        let key = KeyBuf::new(self.site.domains().id_of(domain)?, &Code::parse(code).map_err(|_| unknown())?, false);
        let link = self.store.by_keys(vec![key.into_bytes()]).await?.pop().flatten();
        Ok(link.filter(|link| caller.sees_link(link)).ok_or_else(unknown)?)
    }

    pub async fn get(&self, caller: &Caller, domain: Option<&str>, code: &str) -> Result<CountedLink> {
        Ok(self.counted(vec![self.visible(caller, domain, code).await?]).await?.remove(0))
    }

    /// The links may be archived. The caller has seen to it that the filter shows nothing forbidden.
    pub async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        Ok(self.store.list(filter).await?)
    }

    /// In the order of `ids`. The links may be archived.
    pub async fn by_ids(&self, ids: Vec<LinkId>) -> Result<Vec<Link>> {
        Ok(self.store.by_ids(ids).await?)
    }

    /// Up to `limit` of the link's revisions below that version, newest first.
    pub async fn history(&self, link: &Link, before_version: u64, limit: u32) -> Result<Vec<Revision>> {
        Ok(self.store.history(link.id, before_version, limit).await?)
    }

    pub async fn counted(&self, mut links: Vec<Link>) -> Result<Vec<CountedLink>> {
        self.archive.read(links.iter_mut().collect()).await?;
        let totals = self.totals(&links).await?;
        Ok(links.into_iter().zip(totals).map(|(link, clicks)| CountedLink { link, clicks }).collect())
    }

    /// For the reply to a change, which must get through even if the archive or the stats cannot be read.
    pub async fn counted_if_possible(&self, mut link: Link) -> CountedLink {
        let _ = tokio::time::timeout(RECALL_TIMEOUT, self.archive.read(vec![&mut link])).await;
        CountedLink { clicks: self.totals(std::slice::from_ref(&link)).await.map_or(0, |totals| totals[0]), link }
    }

    pub(super) async fn totals(&self, links: &[Link]) -> Result<Vec<u64>> {
        let parts = self.stats.totals(links.iter().flat_map(StatsKey::all_of).collect()).await?;
        Ok(StatsKey::combine(links, parts, u64::saturating_add))
    }

    /// Calls `visit` for the links of a list, up to the filter's limit, without holding them all in memory.
    pub async fn for_each(&self, filter: Filter, mut visit: impl FnMut(Link)) -> Result<()> {
        let mut filter = Filter { limit_bytes: Some(PAGE_BYTES), ..filter };
        loop {
            let links = self.list(filter.clone()).await?;
            let may_have_more = filter.is_filled_by(&links);
            (filter.limit, filter.before_id) = (filter.limit - links.len() as u32, links.last().map(|last| last.id));
            links.into_iter().for_each(&mut visit);
            if !may_have_more || filter.limit == 0 {
                return Ok(());
            }
        }
    }

    /// The owners of the newest links.
    pub(crate) async fn newest_owners(&self) -> Result<BTreeSet<String>> {
        let (filter, mut owners) = (Filter { limit: SUGGESTING_LINKS, ..Filter::default() }, BTreeSet::new());
        self.for_each(filter, |link| _ = owners.insert(link.owner)).await.map(|()| owners)
    }

    /// Each link's clicks, or nothing if the stats cannot be read.
    pub async fn totals_if_possible(&self, links: Vec<StatsKey>) -> Vec<u64> {
        self.stats.totals(links).await.unwrap_or_default()
    }
}

/// The job that keeps the index of words up to date, one block of links at a time.
pub struct WordIndexer {
    pub index: Arc<dyn WordIndex>,
    pub links: Arc<dyn LinkReads>,
    /// Indexing waits while an import holds the publisher back.
    pub publisher: Arc<Publisher>,
}

impl WordIndexer {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone("indexing words", CHECK_EVERY, Arc::new(self), Self::index_one_block);
    }

    async fn index_one_block(self: Arc<Self>) -> Result<Progress> {
        let stale = if self.publisher.is_held_back() { None } else { self.index.stale_block().await? };
        let Some(stale) = stale else { return Ok(Progress::Done) };
        let (mut block, mut after) = (Block::new(stale.bounds), LinkId(stale.bounds.first.0 - 1));
        loop {
            let scan = Scan { before: stale.bounds.end, ..Scan::oldest(Index::All, after, SCAN_LINKS) };
            let links = self.links.scan(scan).await?;
            let Some(last) = links.last() else { break };
            after = last.id;
            tokio::task::block_in_place(|| links.iter().for_each(|link| block.add(link)));
        }
        let progress = Progress::more_if(stale.is_urgent());
        self.index.save_block(stale, tokio::task::block_in_place(|| block.finish())).await?;
        Ok(progress)
    }
}
