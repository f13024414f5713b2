//! Scans, lists and searches, and the index of words.

use carom_model::limits::SEARCHED_LINKS;
use carom_model::link::Status;
use carom_model::list::words::{BLOCK_LINKS, Block, StaleBlock};
use carom_model::list::{Filter, Index, Scan};

use super::*;

/// Returns a link that has what the bits of `traits` say.
pub fn link_with(code: &str, owner: &str, traits: u8) -> Link {
    let (has, mut link) = (|bit: u8| traits >> bit & 1 == 1, link(code, owner));
    link.tags.extend(has(0).then(|| "x".to_owned()));
    link.domain = DomainId(if has(1) { 2 } else { 0 });
    // A link with a title cannot be reused, so it takes fewer rows and is quicker to make.
    link.title = Some(if has(2) { "needle" } else { "hay" }.into());
    link.behaviour.expires_at = has(3).then_some(NOW.as_second() - 1);
    link.revoked = has(4);
    link.block_reason = has(5).then(|| "bad".into());
    link.pinned = has(6);
    link
}

/// Returns each combination of a tag, a domain, a status and a search, and the exports among them.
pub fn filters(owner: Option<&str>, limit: u32) -> Vec<Filter> {
    let mut filters = Vec::new();
    for tag in [None, Some("x".to_owned())] {
        for domain in [None, Some(DomainId::DEFAULT), Some(DomainId(2))] {
            let owner = owner.map(String::from);
            let base = Filter { owner, tag: tag.clone(), domain, limit, now: NOW.as_second(), ..Filter::default() };
            filters.push(Filter { after_id: Some(LinkId::NONE), ..base.clone() });
            for status in
                [None, Some(Status::Active), Some(Status::Expired), Some(Status::Revoked), Some(Status::Blocked)]
            {
                filters.extend([None, Some("needle".to_owned())].map(|text| Filter { status, text, ..base.clone() }));
            }
        }
    }
    filters
}

pub async fn index_block(store: &dyn Store, stale: StaleBlock) {
    let after = LinkId(stale.bounds.first.0 - 1);
    let scan = Scan { before: stale.bounds.end, ..Scan::oldest(Index::All, after, 2 * BLOCK_LINKS as usize) };
    let mut block = Block::new(stale.bounds);
    store.scan(scan).await.unwrap().iter().for_each(|link| block.add(link));
    store.save_block(stale, block.finish()).await.unwrap();
}

pub async fn each_index_has_its_links_in_either_order_also_after_an_edit(store: Arc<dyn Store>) {
    let rows = [("a", "ann", 0x7f), ("b", "bob", 0), ("c", "ann", 0x7f), ("d", "ann", 0x7f)];
    add(&*store, rows.map(|(code, owner, traits)| link_with(code, owner, traits))).await;
    let all = store.scan(Scan::oldest(Index::All, LinkId::NONE, 9)).await.unwrap();
    let (a, d) = (all[0].id, all[3].id);
    let scan = async |scan| codes(&store.scan(scan).await.unwrap());
    let changeable = [Index::Tag("x".into()), Index::Blocked, Index::Revoked, Index::Limited, Index::Pinned];
    for index in changeable.iter().chain(&[Index::Owner("ann".into()), Index::Domain(DomainId(2))]) {
        assert_eq!(scan(Scan::newest(index.clone(), d, 9)).await, "c a", "{index:?}");
        assert_eq!(scan(Scan::oldest(index.clone(), a, 1)).await, "c", "{index:?}");
    }
    assert_eq!(scan(Scan::newest(Index::All, LinkId::END, 3)).await, "d c b");
    assert_eq!(scan(Scan { before: d, ..Scan::oldest(Index::All, a, 9) }).await, "b c");
    assert_eq!(scan(Scan::newest(Index::Owner("ann\0".into()), LinkId::END, 9)).await, "");
    for (old, traits) in all.into_iter().zip([0, 0x7f]) {
        let new = Link { id: old.id, domain: old.domain, ..link_with(old.code.as_str(), &old.owner, traits) };
        apply(&*store, Change::revise(old, new, "editor", NOW)).await;
    }
    for index in changeable {
        assert_eq!(scan(Scan::oldest(index, LinkId::NONE, 9)).await, "b c d");
    }
}

pub async fn tags_are_counted_by_owner_through_edits_and_erasure(store: Arc<dyn Store>) {
    let tagged =
        |code, owner, tags: &str| Link { tags: tags.split(' ').map(String::from).collect(), ..link(code, owner) };
    add(
        &*store,
        [tagged("a", "ann", "x é"), tagged("b", "ann", "x"), tagged("c", "bob", "x Z"), tagged("d", "cyd", "y")],
    )
    .await;
    apply(&*store, revision(&find(&*store, "b").await.unwrap(), |link| link.owner = "bob".into())).await;
    apply(&*store, Change::erase(find(&*store, "d").await.unwrap(), NOW)).await;
    for (owner, tag, expected) in [
        (None, None, "Z bob 1, x ann 1, x bob 2, é ann 1"),
        (Some("ann"), None, "x ann 1, é ann 1"),
        (None, Some("x"), "x ann 1, x bob 2"),
        (Some("cyd"), Some("y"), ""),
    ] {
        let counts = store.tag_counts(owner.map(String::from), tag.map(String::from)).await.unwrap();
        let counts: Vec<_> = counts.iter().map(|one| format!("{} {} {}", one.tag, one.owner, one.links)).collect();
        assert_eq!(counts.join(", "), expected);
    }
}

pub async fn every_combination_of_filters_finds_what_a_scan_of_all_links_finds(store: Arc<dyn Store>) {
    let mut rng = fastrand::Rng::with_seed(14);
    // Each trait is on one link in four. The first owner is rare among the oldest links, and common among the rest.
    let mut random = |n: usize| {
        let owner = if rng.usize(..20) < if n < 300 { 1 } else { 16 } { "ann" } else { "bob" };
        link_with(&format!("c{n}"), owner, rng.u8(..) & rng.u8(..))
    };
    let links: Vec<_> = (0..900).map(&mut random).collect();
    add(&*store, links.clone()).await;
    for mut filter in [filters(Some("ann"), 250), filters(None, 7)].concat() {
        let passes = |link: &&Link| {
            filter.owner.as_ref().is_none_or(|owner| *owner == link.owner)
                && filter.tag.as_ref().is_none_or(|tag| link.tags.contains(tag))
                && filter.domain.is_none_or(|domain| domain == link.domain)
                && filter.status.is_none_or(|status| status == link.status(filter.now))
                && (filter.text.is_none() || link.title == filter.text)
        };
        let mut expected: Vec<_> = links.iter().filter(passes).cloned().collect();
        if filter.after_id.is_none() {
            expected.reverse();
        }
        expected.truncate(filter.limit as usize);
        let found = store.list(filter.clone()).await.unwrap();
        assert_eq!(codes(&found), codes(&expected), "{filter:?}");
        if filter.text.is_some() && filter.tag.is_none() {
            filter.limit_bytes = Some(1);
            assert_eq!(store.list(filter).await.unwrap(), found[..found.len().min(1)]);
        }
    }
}

pub async fn a_search_finds_old_links_by_their_words_also_after_an_edit(store: Arc<dyn Store>) {
    let numbered = |n: usize| Link {
        url: format!("https://example.com/{}", if n % 10_000 == 7 { "caf%C3%A9" } else { "page" }),
        title: Some(if n == 9 { "Große 東京 Tour" } else { "hay" }.into()),
        ..link(&format!("c{n}"), if n == 8 { "rare" } else { "ann" })
    };
    let search = async |text: &str, owner: Option<&str>| {
        let filter = Filter { text: Some(text.into()), owner: owner.map(String::from), limit: 5, ..Filter::default() };
        codes(&store.list(filter).await.unwrap())
    };
    assert_eq!(store.stale_block().await.unwrap(), None);
    add(&*store, (0..SEARCHED_LINKS + 500).map(numbered)).await;
    assert_eq!(search("afé", None).await, "c20007 c10007 c7", "without an index, all links are read");
    let stale = store.stale_block().await.unwrap().unwrap();
    let bounds = stale.bounds;
    assert_eq!(stale, StaleBlock { bounds, is_new: true, edited: Vec::new() });
    index_block(&*store, stale).await;
    assert_eq!(store.stale_block().await.unwrap(), None);
    assert_eq!(search("afé", None).await, "c20007 c10007", "a part of a word is found only among the newest");
    assert_eq!(search("gross 京", Some("ann")).await, "c9");
    assert_eq!(search("page", Some("rare")).await, "c8");

    let edited = apply(&*store, revision(&find(&*store, "c9").await.unwrap(), |link| link.title = None)).await;
    let outdated = store.stale_block().await.unwrap().unwrap();
    assert_eq!(outdated, StaleBlock { bounds, is_new: false, edited: vec![(edited.id, 2)] });
    apply(&*store, revision(&edited, |link| link.title = Some("Café".into()))).await;
    assert_eq!(search("CAFÉ", None).await, "c20007 c10007 c9 c7");
    store.save_block(outdated, Default::default()).await.unwrap();
    let stale = store.stale_block().await.unwrap().expect("the link has been edited again");
    index_block(&*store, stale).await;
    assert_eq!(
        (store.stale_block().await.unwrap(), search("CAFÉ", None).await.as_str()),
        (None, "c20007 c10007 c9 c7")
    );
}
