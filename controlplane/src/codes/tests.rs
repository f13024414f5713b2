//! What every implementation of [`Leases`] must do. The store's suite runs it, too.

use std::collections::HashSet;

use carom_testing::Engine;

use super::*;
use crate::engines::Form;
use crate::store::SqliteStore;

#[test]
fn offensive_and_reserved_codes_are_skipped_in_any_disguise() {
    assert!(["xxFuCkx", "a5h1tbb", "Metrics"].into_iter().all(is_unwanted));
    assert!(!is_unwanted("Ab3xK9q"));
}

/// What a store must do. With etcd, a lease that loses a race may waste its block.
pub async fn never_repeat_a_code_nor_waste_a_block(leases: Arc<dyn Leases>) {
    never_repeat_a_code(leases.clone()).await;
    assert_eq!(leases.ledger(0).await.unwrap().next, 4 * BLOCK_IDS);
}

async fn never_repeat_a_code(leases: Arc<dyn Leases>) {
    let old = leases.ledger(5).await.unwrap();
    let new = old.lease(old.at_ms).unwrap();
    assert_eq!(
        [leases.swap_ledger(5, old, new).await.unwrap(), leases.swap_ledger(5, old, new).await.unwrap()],
        [true, false]
    );
    assert_eq!(leases.ledger(5).await.unwrap(), new);

    let tasks = [(0, 104), (0, 2), (0, 2), (1, 2)].map(|(region, rounds)| {
        let allocator = Arc::new(Allocator::new(leases.clone(), &[7; 16], region, Arc::default()));
        tokio::spawn(async move {
            let mut codes = Vec::new();
            for _ in 0..rounds {
                codes.extend(allocator.codes(1000).await.unwrap());
            }
            codes
        })
    });
    let mut all = HashSet::new();
    for task in tasks {
        all.extend(task.await.unwrap());
    }
    assert_eq!(all.len(), 110_000);
    assert!(leases.ledger(0).await.unwrap().next >= 4 * BLOCK_IDS);
}

#[tokio::test(flavor = "multi_thread")]
async fn scarce_ids_reach_a_small_request_first_and_those_of_one_that_is_given_up_are_used_once() {
    let directory = tempfile::tempdir().unwrap();
    let store = Arc::new(SqliteStore::open(directory.path()).await.unwrap());
    let old = store.ledger(0).await.unwrap();
    let restored = old.after_restore(Timestamp::now().as_millisecond());
    assert!(store.swap_ledger(0, old, restored).await.unwrap());
    let allocator = Arc::new(Allocator::new(store.clone(), &[7; 16], 0, Arc::default()));

    let mut codes = tokio::select! {
        biased;
        _ = allocator.codes(100_000) => panic!("the large request was served first"),
        small = async {
            while store.ledger(0).await.unwrap().next < restored.next + 1000 {
                sleep(LEASE_PAUSE).await;
            }
            allocator.codes(1).await.unwrap()
        } => small,
    };
    codes.extend(allocator.codes(2000).await.unwrap());
    let distinct: HashSet<_> = codes.iter().map(Code::as_str).collect();
    assert_eq!(distinct.len(), 2001);
    let first_leased = (restored.next..restored.next + 500).map(|id| allocator.permutation.code(id));
    assert!(first_leased.filter(|code| !is_unwanted(code.as_str())).all(|code| distinct.contains(code.as_str())));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn etcd_leases_each_id_once_even_after_losing_its_data() {
    let (directory, etcd) = (tempfile::tempdir().unwrap(), Engine::start("etcd"));
    let store = Arc::new(SqliteStore::open(directory.path()).await.unwrap());
    // Nothing answers at the first address.
    let empty = || {
        Arc::new(
            EtcdLeases::new(&Form::ETCD.parse(&etcd.url().replace("//", "//127.0.0.1:1,")).unwrap(), 1, store.clone())
                .unwrap(),
        )
    };
    let leases = empty();
    never_repeat_a_code(leases.clone()).await;
    assert_eq!(empty().ledger(5).await.unwrap(), leases.ledger(5).await.unwrap());
}
