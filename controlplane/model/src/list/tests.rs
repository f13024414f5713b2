//! Lists over links in memory.

use std::cell::Cell;
use std::convert::Infallible;

use futures_util::FutureExt;

use super::words::{Block, BlockBounds, Search};
use super::*;
use crate::testing::alias;

/// Link `n` is at place `n - 1`.
#[derive(Default)]
struct Memory {
    links: Vec<Link>,
    edited: Vec<LinkId>,
    links_read: Cell<usize>,
}

impl Memory {
    fn of(count: i64, mut set: impl FnMut(i64, &mut Link)) -> Self {
        let link = |id| {
            let mut link = Link { id: LinkId(id), ..alias("a", "ann") };
            set(id, &mut link);
            link
        };
        Self { links: (1..=count).map(link).collect(), ..Self::default() }
    }

    fn list(&self, filter: &Filter) -> Vec<i64> {
        list(self, filter).now_or_never().unwrap().unwrap().iter().map(|link| link.id.0).collect()
    }
}

impl Indexes for Memory {
    type Error = Infallible;

    async fn ids(&self, scan: &Scan) -> Result<Vec<LinkId>, Infallible> {
        let has = |link: &&Link| match &scan.index {
            Index::All => true,
            Index::Owner(owner) => link.owner == *owner,
            index => Index::all_with(link).any(|other| other == *index),
        };
        let end = self.links.len().min(scan.before.0 as usize - 1);
        let ids = self.links[end.min(scan.after.0 as usize)..end].iter().filter(has).map(|link| link.id);
        Ok(if scan.oldest_first { ids.take(scan.limit).collect() } else { ids.rev().take(scan.limit).collect() })
    }

    async fn links(&self, ids: &[LinkId], _: Option<&str>, _: Option<&mut Search>) -> Result<Vec<Link>, Infallible> {
        self.links_read.update(|count| count + ids.len());
        Ok(ids.iter().map(|id| self.links[id.0 as usize - 1].clone()).collect())
    }

    async fn indexed_below(&self) -> Result<LinkId, Infallible> {
        Ok(BlockBounds::dense_around(LinkId(self.links.len() as i64)).first)
    }

    async fn block_around(&self, id: LinkId) -> Result<BlockBounds, Infallible> {
        Ok(BlockBounds::dense_around(id))
    }

    async fn block_index(&self, block: BlockBounds, _: &[&str]) -> Result<BlockIndex, Infallible> {
        let (mut index, ids) = (Block::new(block), block.first..block.end);
        let is_indexed = |link: &&Link| ids.contains(&link.id) && !self.edited.contains(&link.id);
        self.links.iter().filter(is_indexed).for_each(|link| index.add(link));
        Ok(BlockIndex {
            blobs: index.finish(),
            edited: self.edited.iter().copied().filter(|id| ids.contains(id)).collect(),
        })
    }
}

#[test]
fn pages_in_either_order_add_up_to_the_links_that_pass_the_filter() {
    let mut rng = fastrand::Rng::with_seed(16);
    let store = Memory::of(600, |_, link| {
        link.owner = rng.choice(["ann", "ann", "bob", ""]).unwrap().into();
        link.tags.extend((rng.u8(..5) == 0).then(|| "tag".into()));
        (link.domain, link.revoked, link.max_visits) =
            (DomainId(rng.u32(..2)), rng.u8(..4) == 0, rng.bool().then_some(0));
    });
    for _ in 0..200 {
        let mut filter = Filter {
            owner: rng.bool().then(|| "bob".into()),
            tag: rng.bool().then(|| "tag".into()),
            domain: rng.bool().then(|| DomainId(rng.u32(..2))),
            status: rng.bool().then(|| rng.choice([Status::Active, Status::Revoked, Status::Exhausted]).unwrap()),
            after_id: rng.bool().then_some(LinkId::NONE),
            limit: rng.u32(1..60),
            ..Filter::default()
        };
        let (passing, mut found) = (store.links.iter().filter(|link| filter.passes(link)), Vec::new());
        let mut expected: Vec<_> = passing.map(|link| link.id.0).collect();
        expected.sort_by_key(|&id| if filter.after_id.is_some() { id } else { -id });
        while let page @ [.., last] = &store.list(&filter)[..] {
            assert!(page.len() == filter.limit as usize || Some(last) == expected.last());
            *(if filter.after_id.is_some() { &mut filter.after_id } else { &mut filter.before_id }) =
                Some(LinkId(*last));
            found.extend_from_slice(page);
        }
        assert_eq!(found, expected, "{filter:?}");
    }
}

#[test]
fn a_block_whose_ids_have_gaps_finds_its_links_and_offers_those_that_overfill_it() {
    let bounds = BlockBounds { number: 3, first: LinkId(1 << 50), end: LinkId(1 << 51) };
    let (id, mut block) = (|place: i64| LinkId(bounds.first.0 + place * place), Block::new(bounds));
    for place in 0..16_385 {
        let title = [0, 9, 16_383].contains(&place).then(|| "needle".into());
        block.add(&Link { id: id(place), title, ..alias("a", if place == 5 { "" } else { "ann" }) });
    }
    let candidates = Search::new("need", None, None).candidates(bounds, &block.finish());
    assert_eq!(candidates, [0, 9, 16_383, 16_384].map(id));
}

#[test]
fn a_page_ends_with_the_link_that_reaches_its_size() {
    let store = Memory::of(10, |_, link| link.url = "a".repeat(10_000));
    assert_eq!(store.list(&Filter { limit: 50, limit_bytes: Some(25_000), ..Filter::default() }), [10, 9, 8]);
}

#[test]
fn a_search_finds_any_part_of_a_word_in_new_links_and_the_start_of_one_in_old_links() {
    let mut store = Memory::of(40_000, |id, link| {
        link.title = [5, 6, 16_384, 39_000].contains(&id).then(|| "Grand Café".into());
        link.owner = if id == 5 { "bob" } else { "ann" }.into();
    });
    store.edited.push(LinkId(6));
    let search = |text: &str, owner: Option<&str>| {
        store.list(&Filter { text: Some(text.into()), owner: owner.map(String::from), limit: 50, ..Filter::default() })
    };
    assert_eq!(search("CAFÉ gra", None), [39_000, 16_384, 6, 5]);
    assert!(store.links_read.get() < 21_000);
    assert_eq!(search("café", Some("ann")), [39_000, 16_384, 6]);
    assert_eq!(search("rand", None), [39_000, 6]);
    assert_eq!(search("rand", Some("bob")), [5]);
}
