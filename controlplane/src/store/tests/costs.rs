//! What a list may cost, and that it is right whichever indexes it goes along. Each engine counts its own work.

use super::*;
use crate::links::Status;

const NOW: i64 = 100;

/// A link that has what the bits of `traits` say.
fn link(code: String, owner: &str, traits: u8) -> Link {
    let has = |bit: u8| traits >> bit & 1 == 1;
    let mut link = Link { source: Source::Import, ..draft(&code, owner).link };
    link.tags.extend(has(0).then(|| "x".to_owned()));
    link.domain = DomainId(if has(1) { 2 } else { 0 });
    link.title = has(2).then(|| "needle".into());
    link.behaviour.expires_at = has(3).then_some(NOW - 1);
    link.revoked = has(4);
    link.block_reason = has(5).then(|| "bad".into());
    link
}

async fn add(store: &dyn Store, links: Vec<Link>) {
    for part in links.chunks(1000) {
        assert!(store.import(Arc::new(part.to_vec()), false).await.unwrap().iter().all(Option::is_none));
    }
    while store.index_words().await.unwrap() {}
}

/// Each combination of a tag, a domain, a status and a search, and the exports among them.
fn filters(owner: Option<&str>, limit: u32) -> Vec<Filter> {
    let mut filters = Vec::new();
    for tag in [None, Some("x".to_owned())] {
        for domain in [None, Some(DomainId::DEFAULT), Some(DomainId(2))] {
            let owner = owner.map(String::from);
            let base = Filter { owner, tag: tag.clone(), domain, limit, now: NOW, ..Filter::default() };
            filters.push(Filter { after_id: Some(0), ..base.clone() });
            for status in
                [None, Some(Status::Active), Some(Status::Expired), Some(Status::Revoked), Some(Status::Blocked)]
            {
                filters.extend([None, Some("needle".to_owned())].map(|text| Filter { status, text, ..base.clone() }));
            }
        }
    }
    filters
}

/// `work` runs a list, and gives the rows or pages that the database has read for it. `slack` is what deeper trees may add.
pub async fn an_owners_lists_read_no_more_when_another_owner_has_more_links(
    store: &dyn Store,
    slack: u64,
    work: impl AsyncFn(&Filter) -> u64,
) {
    // The second owner has enough links for a search to go on to the index of words.
    let few = (0..4).map(|n| link(format!("few{n}"), "few", n * 21));
    add(store, few.chain((0..1100).map(|n| link(format!("many{n}"), "many", 0))).collect()).await;
    let of_crowd = |n: usize| link(format!("crowd{n}"), "crowd", [0b00_1111, 0b11_1111][n % 2]);
    let mut filters = [filters(Some("few"), 50), filters(Some("many"), 50)].concat();
    filters.retain(|filter| filter.status != Some(Status::Active));

    add(store, (0..4200).map(of_crowd).collect()).await;
    let mut before = Vec::new();
    for filter in &filters {
        before.push(work(filter).await);
    }
    assert!(before.iter().all(|&work| work > 0), "the work is counted");
    add(store, (4200..10_000).map(of_crowd).collect()).await;
    let mut grown = Vec::new();
    for (filter, before) in filters.iter().zip(before) {
        let after = work(filter).await;
        grown.extend((after > before + slack).then(|| format!("{before} to {after}: {filter:?}")));
    }
    assert!(grown.is_empty(), "{} of {} lists have grown:\n{}", grown.len(), filters.len(), grown.join("\n"));
}

pub async fn every_combination_of_filters_finds_what_a_scan_of_all_links_finds(store: Arc<dyn Store>) {
    let mut rng = fastrand::Rng::with_seed(14);
    // Each trait is on one link in four. The first owner is rare among the oldest links, and common among the rest.
    let mut random = |n: usize| {
        let owner = if rng.usize(..20) < if n < 600 { 1 } else { 16 } { "ann" } else { "bob" };
        link(format!("c{n}"), owner, rng.u8(..) & rng.u8(..))
    };
    let links: Vec<_> = (0..2300).map(&mut random).collect();
    add(&*store, links.clone()).await;
    for mut filter in [filters(Some("ann"), 400), filters(None, 7)].concat() {
        let passes = |link: &&Link| {
            filter.owner.as_ref().is_none_or(|owner| *owner == link.owner)
                && filter.tag.as_ref().is_none_or(|tag| link.tags.contains(tag))
                && filter.domain.is_none_or(|domain| domain == link.domain)
                && filter.status.is_none_or(|status| status == link.status(NOW))
                && (filter.text.is_none() || link.title.is_some())
        };
        let mut expected: Vec<_> = links.iter().filter(passes).map(|link| link.code.clone()).collect();
        if filter.after_id.is_none() {
            expected.reverse();
        }
        expected.truncate(filter.limit as usize);
        let found = store.list(filter.clone()).await.unwrap();
        assert!(found.iter().map(|link| &link.code).eq(&expected), "{filter:?}");
        if filter.text.is_some() && filter.tag.is_none() {
            filter.limit_bytes = Some(1);
            assert_eq!(store.list(filter).await.unwrap(), found[..found.len().min(1)]);
        }
    }
}
