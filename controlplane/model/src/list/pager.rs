//! Finds one page of a list.
//!
//! Each step reads some ids from every index that the filter has, follows the one whose ids reach farthest, and checks
//! the filter on their links. So the cost is bounded by the index with the fewest links. In particular, an owner's list
//! costs no more when other owners have more links.
//!
//! A search reads the newest [`SEARCHED_LINKS`] one by one, and asks the index of words about older ones.

use super::words::{Blobs, BlockBounds, Search, texts};
use super::{Filter, Index, Scan, size_bytes};
use crate::limits::{SCAN_LINKS, SEARCHED_LINKS};
use crate::link::{Link, LinkId};

/// Whole links that are read at a time. The largest take 16 MiB together.
const STEP_LINKS: usize = 200;

/// An owner's links that share a block with fewer than this many others of theirs are searched one by one. Reading the
/// block's index, which is mostly of other owners' links, would cost more.
const LINKS_WORTH_THE_INDEX: usize = 256;

/// The reads that a list needs. A store offers them on one connection.
#[expect(async_fn_in_trait, reason = "only `list` calls these, and SQLite's futures need not be `Send`")]
pub trait Indexes {
    type Error;

    async fn ids(&self, scan: &Scan) -> Result<Vec<LinkId>, Self::Error>;

    /// The links with these ids, in their order. To save work, it may leave out any that have another owner or do not
    /// match the search.
    async fn links(
        &self,
        ids: &[LinkId],
        owner: Option<&str>,
        search: Option<&mut Search>,
    ) -> Result<Vec<Link>, Self::Error>;

    /// The links below this id are in blocks that have an index of words.
    async fn indexed_below(&self) -> Result<LinkId, Self::Error>;

    /// The one of those blocks that covers this id.
    async fn block_around(&self, id: LinkId) -> Result<BlockBounds, Self::Error>;

    async fn block_index(&self, block: BlockBounds, starts: &[&str]) -> Result<BlockIndex, Self::Error>;
}

/// The part of one block's index that a search has asked for.
pub struct BlockIndex {
    pub blobs: Blobs,
    /// The links whose words have changed since the index was built.
    pub edited: Vec<LinkId>,
}

/// Newest first, unless the filter has an `after_id`.
pub async fn list<I: Indexes>(store: &I, filter: &Filter) -> Result<Vec<Link>, I::Error> {
    let search = filter.text.as_deref().map(|text| Search::new(text, filter.owner.as_deref(), filter.tag.as_deref()));
    let indexed_below = if search.is_some() { store.indexed_below().await? } else { LinkId::NONE };
    let indexes = filter.indexes();
    let is_one_index = indexes.len() == 1 && filter.status.is_none() && filter.domain.is_none();
    let mut page = Page { store, filter, search, is_one_index, links: Vec::new(), size_bytes: 0, searched: 0 };
    let mut scan = Scan {
        index: Index::All,
        after: filter.after_id.unwrap_or(LinkId::NONE),
        before: filter.before_id.unwrap_or(LinkId::END),
        oldest_first: filter.after_id.is_some(),
        limit: (filter.limit as usize).max(1),
    };
    loop {
        let step = next_step(store, &indexes, &mut scan).await?;
        for part in step.ids.chunks(STEP_LINKS) {
            page.add(part, !step.has_one_owner).await?;
            let last = part[part.len() - 1];
            if page.is_full() {
                return Ok(page.links);
            } else if page.searched >= SEARCHED_LINKS && last <= indexed_below {
                return page.add_from_word_index(last).await.map(|()| page.links);
            }
        }
        let Some(reached) = step.reached else { return Ok(page.links) };
        *(if scan.oldest_first { &mut scan.after } else { &mut scan.before }) = reached;
        scan.limit = (scan.limit * 4).min(SCAN_LINKS);
    }
}

/// The next links that may pass a filter.
struct Step {
    ids: Vec<LinkId>,
    /// The last id that was considered. `None` if there can be no more.
    reached: Option<LinkId>,
    /// Whether the ids come from an owner's index.
    has_one_owner: bool,
}

async fn next_step<I: Indexes>(store: &I, indexes: &[Index], scan: &mut Scan) -> Result<Step, I::Error> {
    let mut steps = Vec::new();
    for index in indexes {
        scan.index = index.clone();
        let ids = store.ids(scan).await?;
        let reached = ids.last().copied().filter(|_| ids.len() == scan.limit);
        steps.push(Step { ids, reached, has_one_owner: matches!(index, Index::Owner(_)) });
        if reached.is_none() {
            break;
        }
    }
    // A number that rises along the scan, whichever way that goes.
    let distance = |id: LinkId| if scan.oldest_first { id.0 } else { -id.0 };
    let reach = |step: &Step| step.reached.map_or(i64::MAX, distance);
    steps.sort_by_key(|step| std::cmp::Reverse(reach(step)));
    let mut farthest = steps.remove(0);
    // As far as another index has been read, it rules out the links that it lacks.
    for other in steps {
        let has = |id| other.ids.binary_search_by_key(&distance(id), |&id| distance(id)).is_ok();
        farthest.ids.retain(|&id| distance(id) > reach(&other) || has(id));
    }
    Ok(farthest)
}

/// The links that a list has found so far.
struct Page<'a, I> {
    store: &'a I,
    filter: &'a Filter,
    search: Option<Search>,
    /// Whether one index is all of the filter but its text. The store can then search, without reading whole links.
    is_one_index: bool,
    links: Vec<Link>,
    size_bytes: usize,
    /// The links that have passed all of the filter but its text.
    searched: usize,
}

impl<I: Indexes> Page<'_, I> {
    fn is_full(&self) -> bool {
        self.filter.is_reached(self.links.len(), self.size_bytes)
    }

    async fn add(&mut self, ids: &[LinkId], may_be_others: bool) -> Result<(), I::Error> {
        let owner = self.filter.owner.as_deref().filter(|_| may_be_others);
        let mut links = self.store.links(ids, owner, self.search.as_mut().filter(|_| self.is_one_index)).await?;
        links.retain(|link| self.filter.passes(link));
        self.searched += if self.is_one_index { ids.len() } else { links.len() };
        for link in links {
            if !self.is_full() && self.search.as_mut().is_none_or(|search| search.matches(texts(&link))) {
                self.size_bytes += size_bytes(&link);
                self.links.push(link);
            }
        }
        Ok(())
    }

    async fn add_from_word_index(&mut self, mut before: LinkId) -> Result<(), I::Error> {
        while !self.is_full() && before > LinkId(1) {
            let ids;
            (ids, before) = match &self.filter.owner {
                None => self.candidates(self.store.block_around(LinkId(before.0 - 1)).await?, before).await?,
                Some(owner) => {
                    let scan = Scan::newest(Index::Owner(owner.clone()), before, LINKS_WORTH_THE_INDEX);
                    let own = self.store.ids(&scan).await?;
                    let Some((&first, &last)) = own.first().zip(own.last()) else { break };
                    let block = self.store.block_around(first).await?;
                    let is_worth_it = own.len() == LINKS_WORTH_THE_INDEX && last >= block.first;
                    if is_worth_it { self.candidates(block, before).await? } else { (own, last) }
                }
            };
            for part in ids.chunks(STEP_LINKS) {
                if !self.is_full() {
                    self.add(part, true).await?;
                }
            }
        }
        Ok(())
    }

    /// Returns the block's links below `before` that may match the search, newest first, and the block's first id.
    async fn candidates(&self, block: BlockBounds, before: LinkId) -> Result<(Vec<LinkId>, LinkId), I::Error> {
        let Some(search) = &self.search else { return Ok(Default::default()) };
        let BlockIndex { blobs, edited } = self.store.block_index(block, &search.starts(block)).await?;
        let mut ids: Vec<_> =
            search.candidates(block, &blobs).into_iter().chain(edited).filter(|&id| id < before).collect();
        ids.sort_unstable_by_key(|&id| std::cmp::Reverse(id));
        ids.dedup();
        Ok((ids, block.first))
    }
}
