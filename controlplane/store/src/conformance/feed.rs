//! What edges are fed from, and what is known of them.

use std::collections::HashMap;

use carom_engines::Progress;
use carom_link::Record;
use carom_model::feed::{ChangesQuery, KnownEdge, Membership, SiteChange};
use carom_model::limits::QUEUE_TIMEOUT;
use carom_model::list::{Index, Scan};
use carom_wire::{Commit, Domain, EdgeReport, Entry, EntryKind, Fill, Sequence, Site};

use super::*;
use crate::traits::Removal;

async fn entries(store: &dyn Store, after: u64) -> Vec<Entry> {
    store.changes(ChangesQuery { after: Sequence(after), ..ChangesQuery::default() }).await.unwrap().entries
}

pub fn edge(name: &str, instance: u64, epoch: u64) -> KnownEdge {
    let report = EdgeReport { name: name.into(), instance, ..EdgeReport::default() };
    KnownEdge { report, epoch, seen_at_ms: 1, current_at_ms: 2 }
}

pub async fn the_log_has_no_gaps_and_replays_to_the_stored_links(store: Arc<dyn Store>) {
    let writers = (0..8).map(|seed| {
        let (store, mut rng) = (store.clone(), fastrand::Rng::with_seed(seed));
        tokio::spawn(async move {
            for _ in 0..40 {
                let code = format!("c{}", rng.u8(..30));
                match find(&*store, &code).await {
                    Some(old) => _ = try_change(&*store, revision(&old, |link| link.revoked = rng.bool())).await,
                    None => _ = store.insert(insertion([link(&format!("~{code}"), "ann")])).await.unwrap(),
                }
            }
        })
    });
    for writer in writers.collect::<Vec<_>>() {
        writer.await.unwrap();
    }
    let (entries, mut replayed) = (entries(&*store, 0).await, HashMap::<_, Vec<u8>>::new());
    assert!(entries.iter().map(|entry| entry.sequence).eq(1..=store.log().await.unwrap().head.sequence.0));
    for entry in entries {
        let before = replayed.insert(entry.key.to_vec(), entry.value.to_vec());
        let version = |record: &[u8]| Record::parse(record).unwrap().version();
        assert_eq!(version(&entry.value), before.map_or(0, |record| version(&record)) + 1);
    }
    let stored = store.scan(Scan::newest(Index::All, LinkId::END, 99)).await.unwrap();
    assert_eq!(replayed, stored.iter().map(|link| (link.key().into_bytes(), link.record())).collect::<HashMap<_, _>>());
}

pub async fn a_commit_is_known_by_its_stamp_until_it_is_trimmed(store: Arc<dyn Store>) {
    let mut commits = vec![store.log().await.unwrap().head.commit()];
    for code in ["a", "b", "c"] {
        add(&*store, [link(code, "ann"), link(&code.repeat(2), "ann")]).await;
        commits.push(store.log().await.unwrap().head.commit());
    }
    let revoking = revision(&find(&*store, "a").await.unwrap(), |link| link.revoked = true);
    commits.push(store.update(vec![revoking]).await.unwrap().head.unwrap().commit());
    let memberships = async |commits: Vec<Commit>| {
        let changes =
            store.changes(ChangesQuery { commits: commits.clone(), ..ChangesQuery::default() }).await.unwrap();
        commits.into_iter().map(|commit| changes.membership(commit)).collect::<Vec<_>>()
    };
    assert_eq!(memberships(commits.clone()).await, [Membership::Kept; 5]);
    let read = store.changes(ChangesQuery { after: Sequence(0), ..ChangesQuery::default() }).await.unwrap();
    assert_eq!(read.stamps, commits[1..].iter().map(|commit| (Sequence(commit.sequence), commit.stamp)).collect());
    let others = commits[1..].iter().map(|commit| Commit { stamp: commit.stamp ^ 1, ..*commit });
    assert_eq!(memberships(others.chain([Commit { sequence: 8, stamp: 0 }]).collect()).await, [Membership::Lost; 5]);
    for (through, trimmed, entries_left) in [(4, 2, 3), (99, 4, 0)] {
        while store.trim(Sequence(through)).await.unwrap() == Progress::More {}
        let expected = [vec![Membership::Trimmed; trimmed], vec![Membership::Kept; 5 - trimmed]].concat();
        assert_eq!(memberships(commits.clone()).await, expected);
        assert_eq!([entries(&*store, 3).await.len(), entries(&*store, 4).await.len()], [0, entries_left]);
    }
}

pub async fn a_reply_of_the_feed_keeps_to_its_budget_and_answers_look_ups(store: Arc<dyn Store>) {
    add(&*store, [link("a", "ann"), link("b", "ann")]).await;
    let alias = make(&*store, link("~Sale", "ann")).await;
    let lookups = vec![b"\0SALE".to_vec().into(), b"\0\0".to_vec().into()];
    let query = ChangesQuery { after: Sequence(1), budget_bytes: 1, lookups, ..ChangesQuery::default() };
    let changes = store.changes(query).await.unwrap();
    assert!(changes.entries.iter().map(|entry| entry.sequence).eq([2]));
    assert_eq!((changes.log.head.sequence.0, changes.fills), (3, vec![alias.fill(), Fill::default()]));
}

pub async fn a_write_wakes_those_who_wait_for_hints(store: Arc<dyn Store>) {
    let mut hints = store.hints();
    add(&*store, [link("a", "ann")]).await;
    tokio::time::timeout(QUEUE_TIMEOUT, hints.changed()).await.unwrap().unwrap();
}

pub async fn an_epoch_is_left_once_unless_the_head_was_stale_and_a_rewind_skips_ids(store: Arc<dyn Store>) {
    let state = async || (store.log().await.unwrap().head.epoch, store.ledger(3).await.unwrap());
    let (installation, (first, ledger)) = (store.installation().await.unwrap(), state().await);
    let later_ms = NOW.as_millisecond() + 5000;
    let leave = async |epoch, head_below, at_ms| store.leave_epoch(epoch, Sequence(head_below), at_ms).await.unwrap();
    assert_eq!(leave(first, u64::MAX, None).await, Put::Stored);
    let (second, _) = state().await;
    add(&*store, [link("a", "ann")]).await;
    assert_eq!(
        [leave(first, u64::MAX, Some(later_ms)).await, leave(second, 1, Some(later_ms)).await],
        [Put::Rejected; 2]
    );
    assert_eq!(state().await, (second, ledger));
    assert_eq!(leave(second, 2, Some(later_ms)).await, Put::Stored);
    let (third, skipped) = state().await;
    assert!(first != second && second != third && skipped == ledger.after_restore(later_ms));
    assert!(store.installation().await.unwrap() == installation);
}

pub async fn the_site_keeps_its_items_in_the_order_in_which_they_were_first_stored(store: Arc<dyn Store>) {
    let domain = |id, host: &str| Domain { id, host: host.into(), ..Domain::default() };
    assert_eq!([store.next_domain_id().await.unwrap(), store.next_domain_id().await.unwrap()], [1, 2]);
    for (id, host) in [(2, Some("b")), (1, Some("a")), (3, Some("c")), (2, Some("d")), (3, None)] {
        let position = store.change_site(SiteChange::domain(id, host.map(|host| domain(id, host)))).await.unwrap();
        assert_eq!(position, store.log().await.unwrap().head);
    }
    add(&*store, [link("a", "ann")]).await;
    let expected = Site { sequence: 5, domains: vec![domain(2, "d"), domain(1, "a")], ..Site::default() };
    assert_eq!(store.site().await.unwrap(), expected);
    assert!(
        entries(&*store, 4).await.iter().map(|entry| entry.kind).eq([EntryKind::Site as i32, EntryKind::Link as i32])
    );
}

pub async fn an_acme_account_is_kept_under_its_name(store: Arc<dyn Store>) {
    for credentials in ["first", "second"] {
        store.save_acme_account("authority".into(), credentials.into()).await.unwrap();
    }
    assert_eq!(store.acme_account("authority".into()).await.unwrap().as_deref(), Some("second"));
    assert_eq!(store.acme_account("other".into()).await.unwrap(), None);
}

pub async fn only_the_instance_that_registered_last_updates_an_edge(store: Arc<dyn Store>) {
    assert_eq!(store.update_edge(edge("a", 8, 1)).await.unwrap(), Put::Rejected);
    for edge in [edge("a", 8, 1), edge("Z", 8, 1), edge("a", u64::MAX, 2)] {
        store.register_edge(edge).await.unwrap();
    }
    assert_eq!(store.update_edge(edge("a", u64::MAX, 3)).await.unwrap(), Put::Stored);
    assert_eq!(store.update_edge(edge("a", 8, 4)).await.unwrap(), Put::Rejected);
    assert_eq!(store.edges().await.unwrap(), [edge("Z", 8, 1), edge("a", u64::MAX, 3)]);
    for expected in [Removal::Removed, Removal::NotFound] {
        assert_eq!(store.remove_edge("Z".into()).await.unwrap(), expected);
    }
}
