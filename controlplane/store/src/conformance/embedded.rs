//! What only the embedded store must do.

use std::collections::HashMap;

use carom_engines::Progress;
use carom_engines::sqlite::open_reader;
use carom_wire::Sequence;

use super::claims::{keyed, reusing};
use super::feed::edge;
use super::*;
use crate::sqlite::prepare_restored;
use crate::traits::{ChangeLog, Edges, Erasures, Ledgers, LinkReads, LinkWrites};

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_link_is_reused_across_restarts_and_processes_wherever_its_hash_is() {
    let (directory, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (mut stores, mut first_codes) = (Vec::new(), HashMap::new());
    for step in 0..1500 {
        if step % 200 == 0 {
            stores.insert(0, SqliteStore::with_waiting_hashes(directory.path(), NOW, 50).await.unwrap());
            stores.truncate(2);
        }
        let (code, target, store) = (format!("c{step}"), rng.u32(..600), rng.choice(&stores).unwrap());
        let wanted = reusing(Link { url: format!("https://example.com/{target}"), ..link(&code, "ann") });
        let holders = store.holders(wanted.drafts.clone()).await.unwrap();
        assert_eq!(codes(&holders), first_codes.get(&target).cloned().unwrap_or_default());
        let expected = if holders.is_empty() { Inserted::Stored } else { Inserted::Held(holders) };
        assert_eq!(store.insert(wanted).await.unwrap(), expected);
        first_codes.entry(target).or_insert(code);
    }
    let db = open_reader(&stores[0].file).unwrap();
    assert!(db.query_row("SELECT reuse_through FROM installation", [], |row| row.get::<_, i64>(0)).unwrap() > 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_directory_holds_links_once_its_store_has_one() {
    let directory = tempfile::tempdir().unwrap();
    assert!(!SqliteStore::holds_links(directory.path()));
    let store = open_sqlite(&directory).await;
    assert!(!SqliteStore::holds_links(directory.path()));
    add(&store, [link("a", "ann")]).await;
    assert!(SqliteStore::holds_links(directory.path()));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_file_keeps_an_erased_target_once_the_log_is_trimmed() {
    let directory = tempfile::tempdir().unwrap();
    let (store, url) = (open_sqlite(&directory).await, "https://example.com/very-secret");
    let is_on_disk = || {
        let mut files = std::fs::read_dir(directory.path()).unwrap().map(|file| file.unwrap().path());
        files.any(|path| {
            !path.ends_with("store.db-shm")
                && String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("very-secret")
        })
    };
    let reply = carom_model::idempotency::SavedReply { fingerprint: [0; 32], results: url.into() };
    store.insert(keyed("ann", "b", Some(reply))).await.unwrap();
    apply(&store, Change::erase(make(&store, Link { url: url.into(), ..link("a", "ann") }).await, NOW)).await;
    store.end_erasure("ann".into()).await.unwrap();
    assert!(is_on_disk(), "the change log still has it");
    while store.trim(Sequence::MAX).await.unwrap() == Progress::More {}
    assert!(!is_on_disk());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_copy_has_a_new_epoch_and_the_edges_and_used_ids_of_the_store_that_it_replaces() {
    let (directory, restored) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (store, copy) = (open_sqlite(&directory).await, restored.path().join("store.db"));
    store.register_edge(edge("old", 1, 1)).await.unwrap();
    open_reader(&store.file).unwrap().execute("VACUUM INTO ?", [copy.to_str()]).unwrap();
    store.remove_edge("old".into()).await.unwrap();
    store.register_edge(edge("new", 1, 1)).await.unwrap();
    let ledger = store.ledger(0).await.unwrap();
    store.swap_ledger(0, ledger, carom_model::codes::Ledger { next: 1 << 35, ..ledger }).await.unwrap();
    prepare_restored(&copy, &store.file, NOW.as_millisecond()).unwrap();
    let copy = open_sqlite(&restored).await;
    assert_ne!(copy.log().await.unwrap().head.epoch, store.log().await.unwrap().head.epoch);
    assert_eq!(copy.edges().await.unwrap(), [edge("new", 1, 1)]);
    assert_eq!(copy.ledger(0).await.unwrap().next, 1 << 35);
    assert_eq!(copy.ledger(1).await.unwrap(), ledger.after_restore(NOW.as_millisecond()));
}
