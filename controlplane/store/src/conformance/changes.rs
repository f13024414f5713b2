//! Changing links, and what is written along with a change.

use std::collections::HashSet;

use carom_model::change::History;
use carom_model::claims::Claim;
use carom_model::feed::ChangesQuery;
use carom_model::list::Filter;
use carom_model::visits::spend;
use carom_wire::REPEAT_WINDOW;

use super::claims::held_claim;
use super::*;

fn titled(old: &Link, title: &str) -> Change {
    revision(old, |link| link.title = Some(title.into()))
}

fn spending(link: &Link, checks: &[u64], now: Timestamp) -> Change {
    spend(link.clone(), checks, HashSet::new(), now).change
}

async fn versions(store: &dyn Store, link: LinkId, before_version: u64, limit: u32) -> Vec<u64> {
    store.history(link, before_version, limit).await.unwrap().iter().map(|revision| revision.version).collect()
}

pub async fn a_change_is_made_only_to_the_link_that_it_was_decided_on(store: Arc<dyn Store>) {
    let (a, b) = (make(&*store, link("a", "ann")).await, make(&*store, link("b", "ann")).await);
    let missing = Link { id: LinkId(9), ..a.clone() };
    let changes = vec![titled(&missing, "none"), titled(&b, "first"), titled(&b, "second"), titled(&a, "other")];
    let updated = store.update(changes.clone()).await.unwrap();
    assert_eq!(updated.outcomes, [Put::Rejected, Put::Stored, Put::Rejected, Put::Stored]);
    assert_eq!(updated.head.map(|head| (head, head.sequence.0)), Some((store.log().await.unwrap().head, 4)));
    let again = store.update(vec![titled(&b, "late")]).await.unwrap();
    assert_eq!((again.outcomes, again.head), (vec![Put::Rejected], None));
    assert_eq!(store.by_ids(vec![b.id, a.id]).await.unwrap(), [changes[1].new.clone(), changes[3].new.clone()]);
}

pub async fn a_move_to_the_archive_is_no_new_version_and_outdates_edits(store: Arc<dyn Store>) {
    let whole = make(&*store, link("cold", "ann")).await;
    let (stub, head) = (Link { url: "#1stub".into(), ..whole.clone() }, store.log().await.unwrap().head);
    let archiving = Change::in_place(whole.clone(), stub.clone(), NOW);
    assert_eq!(apply(&*store, archiving.clone()).await, stub);
    assert_eq!((store.log().await.unwrap().head, versions(&*store, whole.id, u64::MAX, 9).await), (head, vec![]));
    assert_eq!(
        [try_change(&*store, archiving).await, try_change(&*store, titled(&whole, "a")).await],
        [Put::Rejected; 2]
    );
    assert!(apply(&*store, revision(&stub, |link| link.revoked = true)).await.revoked);
}

pub async fn a_history_is_read_in_pages_and_drops_its_oldest_revisions(store: Arc<dyn Store>) {
    let mut link = make(&*store, link("a", "ann")).await;
    for title in ["two", "three", "four"] {
        link = apply(&*store, titled(&link, title)).await;
    }
    assert_eq!(
        [versions(&*store, link.id, u64::MAX, 2).await, versions(&*store, link.id, 3, 2).await],
        [vec![4, 3], vec![2]]
    );
    let mut change = titled(&link, "five");
    let History::Add { drops_through, .. } = &mut change.history else { panic!("an edit adds a revision") };
    *drops_through = 3;
    apply(&*store, change).await;
    assert_eq!(versions(&*store, link.id, u64::MAX, 9).await, [5, 4]);
}

pub async fn an_edit_keeps_the_visits_that_were_spent_since_its_link_was_read(store: Arc<dyn Store>) {
    let read = make(&*store, Link { max_visits: Some(9), ..link("a", "ann") }).await;
    apply(&*store, spending(&read, &[0, 0], NOW)).await;
    let spent = apply(&*store, spending(&read, &[0], NOW)).await;
    let head = store.log().await.unwrap().head.sequence;
    assert_eq!((spent.visits, spent.version, head.0), (3, 1, 1));
    let edited = apply(&*store, titled(&read, "edited")).await;
    assert_eq!((edited.visits, edited.version), (3, 2));
    let exhausted = apply(&*store, spending(&edited, &[0; 7], NOW)).await;
    assert_eq!((exhausted.visits, exhausted.version), (9, 3));
    let entries = store.changes(ChangesQuery { after: head, ..ChangesQuery::default() }).await.unwrap().entries;
    assert!(entries.iter().map(|entry| entry.value.to_vec()).eq([edited.record(), exhausted.record()]));
}

pub async fn a_visit_check_is_granted_once_until_it_is_forgotten(store: Arc<dyn Store>) {
    let limited = |code| Link { max_visits: Some(99), ..link(code, "ann") };
    let (a, b) = (make(&*store, limited("a")).await, make(&*store, limited("b")).await);
    let granted = async |link: &Link, since| store.granted_visits(link.id, vec![7, 8, u64::MAX], since).await.unwrap();
    apply(&*store, spending(&a, &[7, u64::MAX], NOW)).await;
    assert_eq!(granted(&a, NOW.as_second()).await, HashSet::from([7, u64::MAX]));
    assert!(granted(&a, NOW.as_second() + 1).await.is_empty() && granted(&b, 0).await.is_empty());
    let last_second = NOW + REPEAT_WINDOW;
    assert_eq!(try_change(&*store, spending(&a, &[8, 7], last_second)).await, Put::Rejected);
    assert_eq!(apply(&*store, spending(&b, &[7], last_second)).await.visits, 1);
    assert_eq!(apply(&*store, spending(&a, &[7], last_second + std::time::Duration::from_secs(1))).await.visits, 3);
    assert_eq!(granted(&a, 0).await, HashSet::from([7]));
}

pub async fn an_expired_link_is_listed_until_it_has_lost_its_target(store: Arc<dyn Store>) {
    add(&*store, [link("lasting", "ann")]).await;
    for (code, second) in [("old", 50), ("new", 60)] {
        let link = make(&*store, link(code, "ann")).await;
        apply(&*store, revision(&link, |link| link.behaviour.expires_at = Some(second))).await;
    }
    let expired = async |before, limit| store.expired(before, limit).await.unwrap();
    assert_eq!([expired(50, 9).await.len(), expired(61, 1).await.len(), expired(61, 9).await.len()], [0, 1, 2]);
    let old = apply(&*store, Change::forget_target(expired(51, 9).await.remove(0), NOW)).await;
    assert_eq!((old.url.as_str(), codes(&expired(61, 9).await).as_str()), ("", "new"));
    assert!(versions(&*store, old.id, u64::MAX, 9).await.is_empty());
}

pub async fn an_erased_link_keeps_nothing_but_its_code(store: Arc<dyn Store>) {
    let link_of_ann = make(&*store, Link { max_visits: Some(9), tags: vec!["t".into()], ..link("~sale", "ann") }).await;
    let edited = apply(&*store, titled(&link_of_ann, "secret")).await;
    apply(&*store, spending(&edited, &[0], NOW)).await;
    let erasure = Change::erase(edited, NOW);
    assert_eq!(apply(&*store, erasure.clone()).await, erasure.new);
    assert!(versions(&*store, link_of_ann.id, u64::MAX, 9).await.is_empty());
    assert_eq!(store.list(Filter { limit: 9, ..Filter::default() }).await.unwrap(), []);
    assert_eq!(held_claim(&*store, link("~SALE", "bob")).await, Some(Claim::Code));
}

pub async fn the_sums_of_imported_clicks_follow_the_links(store: Arc<dyn Store>) {
    let tagged =
        |code, owner, imported_clicks| Link { imported_clicks, tags: vec!["t".into()], ..imported(code, owner) };
    add(&*store, [tagged("a", "ann", 1), tagged("b", "ann", 10), tagged("c", "ann", 100), tagged("d", "bob", 1000)])
        .await;
    add(&*store, [Link { domain: DomainId(1), ..tagged("e", "ann", 10_000) }]).await;
    apply(&*store, revision(&find(&*store, "b").await.unwrap(), |link| link.tags.clear())).await;
    apply(&*store, Change::erase(find(&*store, "c").await.unwrap(), NOW)).await;
    for (owner, domains, tag, clicks) in [
        (None, &[0, 1][..], None, 11_011),
        (None, &[0], Some("t"), 1001),
        (Some("ann"), &[0], None, 11),
        (Some("ann"), &[0], Some("t"), 1),
        (Some("cyd"), &[0], None, 0),
    ] {
        let domains = domains.iter().copied().map(DomainId).collect();
        assert_eq!(
            store.imported_clicks(owner.map(String::from), domains, tag.map(String::from)).await.unwrap(),
            clicks
        );
    }
}
