//! The checks of what edges ask of a store: which commits it has, replies of a given size, and visits.

use carom_wire::{Commit, REPEAT_WINDOW};

use super::*;
use crate::links::Status;

pub async fn a_commit_is_known_by_its_stamp_until_it_is_trimmed(store: Arc<dyn Store>) {
    let mut commits = vec![store.log().await.unwrap().head.commit()];
    for code in ["a", "b", "c"] {
        create(&*store, vec![draft(code, "o"), draft(&code.repeat(2), "o")]).await;
        commits.push(store.log().await.unwrap().head.commit());
    }
    let link = Link { version: 2, revoked: true, ..find(&*store, "a").await.unwrap() };
    commits.push(store.replace(link, "o".into()).await.unwrap().unwrap().commit());
    let memberships = async |commits: Vec<Commit>| {
        let changes =
            store.read_feed(ChangesQuery { commits: commits.clone(), ..ChangesQuery::default() }).await.unwrap();
        commits.into_iter().map(|commit| changes.membership(commit)).collect::<Vec<_>>()
    };
    assert_eq!(memberships(commits.clone()).await, [Membership::Kept; 5]);
    let others = commits[1..].iter().map(|commit| Commit { stamp: commit.stamp ^ 1, ..*commit });
    assert_eq!(memberships(others.chain([Commit { sequence: 8, stamp: 0 }]).collect()).await, [Membership::Lost; 5]);

    let few = ChangesQuery { after: 0, budget_bytes: 1, ..ChangesQuery::default() };
    assert_eq!(store.read_feed(few).await.unwrap().entries.len(), 1);
    for (through, trimmed) in [(4, 2), (7, 4)] {
        while store.trim(through, 0).await.unwrap() {}
        let expected = [vec![Membership::Trimmed; trimmed], vec![Membership::Kept; 5 - trimmed]].concat();
        assert_eq!(memberships(commits.clone()).await, expected);
    }
}

pub async fn visits_run_out_and_a_repeated_request_spends_none(store: Arc<dyn Store>) {
    let mut limited = draft("limited", "o");
    limited.link.max_visits = Some(4);
    create(&*store, vec![limited]).await;
    let link = find(&*store, "limited").await.unwrap();
    let spend = async |requests: &[(&Link, &[u64])], now: i64| {
        let requests = requests.iter().map(|(link, ids)| VisitRequest { link: (*link).clone(), ids: ids.to_vec() });
        let grants = store.spend_visits(requests.collect(), now).await.unwrap();
        grants.into_iter().map(|grants| Some(grants?.granted)).collect::<Vec<_>>()
    };
    let outdated = Link { password_hash: Some("other".into()), ..link.clone() };
    assert_eq!(
        spend(&[(&link, &[7, 7, 0]), (&outdated, &[8]), (&link, &[0, u64::MAX, 7, 9]), (&link, &[0])], 100).await,
        [Some(vec![true; 3]), None, Some(vec![true, true, true, false]), Some(vec![false])]
    );
    let spent = find(&*store, "limited").await.unwrap();
    assert_eq!((spent.status(0), spent.version, spent.visits), (Status::Exhausted, 2, 4));
    let last_second = 100 + REPEAT_WINDOW.as_secs().cast_signed();
    assert_eq!(spend(&[(&link, &[u64::MAX, 9])], last_second).await, [Some(vec![true, false])]);
    assert_eq!(spend(&[(&link, &[u64::MAX])], last_second + 1).await, [Some(vec![false])]);
}
