//! Ledgers, job leases, peers and notes. The check of ledgers also runs on etcd.

use carom_model::codes::{BLOCK_IDS, Ledger};
use futures_util::future::join_all;

use super::*;
use crate::etcd::EtcdLedgers;
use crate::traits::{CatchUpNumber, Ledgers, Notes};

/// Leases one block, and returns its first id.
async fn lease(ledgers: &dyn Ledgers, region: u8) -> u64 {
    loop {
        let old = ledgers.ledger(region).await.unwrap();
        if ledgers.swap_ledger(region, old, old.lease(old.at_ms).unwrap()).await.unwrap() == Put::Stored {
            return old.next;
        }
    }
}

pub async fn a_ledger_is_swapped_once_from_each_state(ledgers: Arc<dyn Ledgers>) {
    let old = Ledger::new(NOW.as_millisecond());
    let new = old.lease(old.at_ms + 1).unwrap();
    for expected in [Put::Stored, Put::Rejected] {
        assert_eq!(ledgers.swap_ledger(5, old, new).await.unwrap(), expected);
    }
    assert_eq!([ledgers.ledger(5).await.unwrap(), ledgers.ledger(15).await.unwrap()], [new, old]);
    let mut blocks = join_all([0; 6].map(|region| lease(&*ledgers, region))).await;
    blocks.sort_unstable();
    assert!(blocks.is_sorted_by(|a, b| a + BLOCK_IDS <= *b), "{blocks:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn etcd_leases_each_id_once_even_after_losing_its_data() {
    let (directory, etcd) = (tempfile::tempdir().unwrap(), Engine::start("etcd"));
    let store = Arc::new(open_sqlite(&directory).await);
    // The first member of the address hangs up on every request.
    let broken = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let members = format!("//{},", broken.local_addr().unwrap());
    tokio::spawn(async move { while broken.accept().await.is_ok() {} });
    let empty = || EtcdLedgers::new(&Form::ETCD.parse(&etcd.url().replace("//", &members)).unwrap(), 1, store.clone());
    let ledgers = Arc::new(empty().unwrap());
    a_ledger_is_swapped_once_from_each_state(ledgers.clone()).await;
    ledgers.health.check().await.unwrap();
    assert_eq!(lease(&empty().unwrap(), 5).await, BLOCK_IDS);
    assert_eq!([lease(&*store, 5).await, lease(&*ledgers, 5).await], [2 * BLOCK_IDS, 3 * BLOCK_IDS]);
}

pub async fn a_job_has_one_holder_until_it_expires_or_is_released(store: Arc<dyn Store>) {
    let take =
        async |job, holder, now_ms| store.take_job(job, holder, now_ms, now_ms + 10).await.unwrap() == Put::Stored;
    for (holder, now_ms, is_given) in [(1, 0, true), (2, 9, false), (1, 9, true), (2, 18, false), (2, 19, true)] {
        assert_eq!(take("job", holder, now_ms).await, is_given, "{holder} at {now_ms}");
    }
    assert!(take("other", 2, 19).await);
    store.release_job("job", 1).await.unwrap();
    assert!(!take("job", 1, 20).await);
    store.release_job("job", 2).await.unwrap();
    assert!(take("job", 1, 20).await && !take("other", 1, 20).await);
}

pub async fn a_peer_is_behind_until_it_acknowledges_or_expires(store: Arc<dyn Store>) {
    let none = store.last_catch_up().await.unwrap();
    for (peer, until_ms) in [(1, 10), (u64::MAX, 20)] {
        store.acknowledge(peer, none, until_ms).await.unwrap();
    }
    store.take_job("job", 0, 0, 99).await.unwrap();
    let (first, second) = (store.request_catch_up().await.unwrap(), store.request_catch_up().await.unwrap());
    assert!(none == CatchUpNumber::default() && none < first && first < second);
    assert_eq!(store.last_catch_up().await.unwrap(), second);
    store.acknowledge(1, first, 30).await.unwrap();
    let behind = async |request, now_ms| store.peers_behind(request, now_ms).await.unwrap();
    assert_eq!(
        [behind(first, 19).await, behind(first, 20).await, behind(second, 20).await],
        [vec![u64::MAX], vec![], vec![1]]
    );
}

pub async fn a_note_keeps_its_last_value(notes: Arc<dyn Notes>) {
    assert_eq!(notes.note("name").await.unwrap(), None);
    notes.save_note("name", "no JSON").await.unwrap();
    assert_eq!(notes.note("name").await.unwrap().as_deref(), Some("no JSON"));
    assert_eq!(notes.json_note::<u8>("name").await.unwrap(), 0);
    notes.save_json_note("name", &7).await.unwrap();
    assert_eq!(notes.json_note::<u8>("name").await.unwrap(), 7);
}

pub async fn records_are_swapped_together_and_appended_with_rising_numbers(store: Arc<dyn Store>) {
    let key = |name: &str| RecordKey::new("list", name);
    let swap =
        |name, old: Option<&str>, new: &str| Swap { key: key(name), old: old.map(String::from), new: new.into() };
    assert!(store.swap_records(vec![swap("a", None, "1"), swap("b", None, "1")]).await.unwrap());
    for stale in [swap("b", None, "2"), swap("b", Some("0"), "2"), swap("d", Some("1"), "2")] {
        assert!(!store.swap_records(vec![swap("a", Some("1"), "2"), swap("c", None, "2"), stale]).await.unwrap());
    }
    assert!(store.swap_records(vec![swap("a", Some("1"), "2"), swap("c", None, "2")]).await.unwrap());
    let found = store.find_records(vec![key("a"), key("d"), RecordKey::new("other", "b")]).await.unwrap();
    assert_eq!(found, [(key("a"), "2".into())].into());

    for at_least in [7, 1, 20] {
        store.append_record("list", at_least, format!("from {at_least}")).await.unwrap();
    }
    store.remove_records("list", Some(["a", "b", "7"].map(String::from).into())).await.unwrap();
    let left = [("", "20"), ("8", "from 1"), ("20", "from 20"), ("c", "2")];
    assert_eq!(store.records("list").await.unwrap(), left.map(|(name, value)| (name.into(), value.into())).into());
    store.remove_records("list", None).await.unwrap();
    assert!(store.records("list").await.unwrap().is_empty());
}
