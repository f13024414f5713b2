//! What only a store that several processes share must do.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use carom_engines::EngineError;
use carom_engines::postgres::{Part, Postgres};
use carom_model::access::Identity;
use carom_model::claims::Claim;
use carom_model::complaints::ComplaintKind;
use carom_model::limits::QUEUE_TIMEOUT;
use carom_model::list::Filter;
use carom_model::visits::spend;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use super::claims::held_claim;
use super::*;
use crate::moving::{compare_stores, copy_store};
use crate::shared::Shards;
use crate::traits::{CatchUpNumber, ChangeLog, Complaints, Edges, JobLeases, Keys, LinkReads, Outbox, Peers, Sessions};

/// The checks follow each other in one new database.
pub async fn run_all_checks(engine: &Engine) {
    let url = engine.url();
    let [first, second] = processes_that_start_at_once_make_one_installation(&url).await;
    an_embedded_store_is_copied_whole_and_only_into_an_unused_one(&first).await;
    one_of_two_processes_gets_an_alias([&first, &second]).await;
    a_process_gets_a_hint_of_anothers_write(&first, &second).await;
    a_link_that_commits_within_a_sealed_block_is_marked_for_its_index(&first).await;
    jobs_and_peers_are_shared_and_long_stopped_peers_are_dropped(&first, &second).await;
    a_commit_that_is_cut_off_is_made_once(engine, &url).await;
    a_newer_schema_is_refused(&url).await;
}

async fn processes_that_start_at_once_make_one_installation(url: &str) -> [PostgresStore; 2] {
    let mut stores: Vec<_> = join_all([url; 3].map(open_postgres)).await.into_iter().map(Result::unwrap).collect();
    let origins = join_all(stores.iter().map(async |store| store.installation().await.unwrap().origin)).await;
    assert_eq!(origins, [origins[0]; 3]);
    [stores.remove(0), stores.remove(0)]
}

async fn an_embedded_store_is_copied_whole_and_only_into_an_unused_one(target: &PostgresStore) {
    let directory = tempfile::tempdir().unwrap();
    let (source, copied) = (open_sqlite(&directory).await, Cell::new(0));
    let session = access::session(Identity::Key([1; 32]), 9);
    source.add_webhook(outbox::hook("ann")).await.unwrap();
    source.add_key(access::key("key", "ann"), [1; 32]).await.unwrap();
    source.add_session([2; 32], session.clone(), 0, 9).await.unwrap();
    source.register_edge(feed::edge("edge", 1, 1)).await.unwrap();
    add(&source, [link("~paypal", "ann"), lists::link_with("full", "ann", 0x7f)]).await;
    apply(&source, revision(&reread(&source, LinkId(1)).await, |link| link.revoked = true)).await;
    let complaint = complaints::file(&source, LinkId(1), ComplaintKind::Report).await;
    // The second copy starts afresh, as after a crash.
    for _ in 0..2 {
        copy_store(&source, target, &|links| copied.set(links)).await.unwrap();
        assert!(target.is_unfinished().await.unwrap());
    }
    assert_eq!([compare_stores(&source, target).await.unwrap(), copied.get()], [2, 2]);
    target.finish_moving().await.unwrap();
    assert!(!target.is_unfinished().await.unwrap());
    assert!(target.installation().await.unwrap() == source.installation().await.unwrap());
    assert_eq!(target.webhooks().await.unwrap(), source.webhooks().await.unwrap());
    assert_eq!(outbox::messages(target, "ann").await, outbox::messages(&source, "ann").await);
    assert_eq!(target.complaints(i64::MAX, 9).await.unwrap(), [complaint]);
    assert_eq!(target.session([2; 32]).await.unwrap(), Some(session));
    assert_eq!(held_claim(target, link("~paypa1", "bob")).await, Some(Claim::Shape));
    assert!(make(target, link("next", "ann")).await.id > LinkId(2));
    assert_eq!(codes(&target.list(Filter { limit: 9, ..Filter::default() }).await.unwrap()), "next full paypal");
    assert!(compare_stores(&source, target).await.unwrap_err().to_string().contains("differs"));
    assert!(copy_store(&source, target, &|_| {}).await.unwrap_err().to_string().contains("in use already"));
}

async fn one_of_two_processes_gets_an_alias(stores: [&PostgresStore; 2]) {
    for number in 0..10 {
        let claims = join_all(stores.map(|store| held_claim(store, link(&format!("~alias-{number}"), "bob")))).await;
        assert!(claims.into_iter().flatten().eq([Claim::Code]));
    }
}

async fn a_process_gets_a_hint_of_anothers_write(writer: &PostgresStore, reader: &PostgresStore) {
    let mut hints = reader.hints();
    // The first hint may be of an earlier write.
    for code in ["hint-1", "hint-2"] {
        add(writer, [link(code, "bob")]).await;
        tokio::time::timeout(QUEUE_TIMEOUT, hints.changed()).await.unwrap().unwrap();
    }
}

async fn a_link_that_commits_within_a_sealed_block_is_marked_for_its_index(store: &PostgresStore) {
    let run = async |sql: &str| store.database.slow(async |db: Db| db.all::<i64>(sql, &[]).await).await.unwrap();
    let marked = run("SELECT link_id FROM stale_words").await;
    make(store, link("in-time", "bob")).await;
    run("UPDATE store_state SET sealed_below = 9223372036854775807 WHERE id = 1").await;
    let late = Shards::stored_id(make(store, link("late", "bob")).await.id);
    assert_eq!(run("SELECT link_id FROM stale_words ORDER BY link_id").await, [marked, vec![late]].concat());
}

async fn jobs_and_peers_are_shared_and_long_stopped_peers_are_dropped(first: &PostgresStore, second: &PostgresStore) {
    assert_eq!(first.take_job("job", 1, 0, 10).await.unwrap(), Put::Stored);
    first.acknowledge(1, CatchUpNumber::default(), 10).await.unwrap();
    let request = second.request_catch_up().await.unwrap();
    assert_eq!(
        (first.last_catch_up().await.unwrap(), second.peers_behind(request, 0).await.unwrap()),
        (request, vec![1])
    );
    second.acknowledge(2, request, NOW.as_millisecond()).await.unwrap();
    assert!(second.peers_behind(request, 0).await.unwrap().is_empty());
    assert_eq!(second.take_job("job", 2, 0, 10).await.unwrap(), Put::Rejected);
}

async fn a_newer_schema_is_refused(url: &str) {
    Postgres::open(&Form::STORE.parse(url).unwrap(), &Part { name: "store", migrations: &[""; 20] }).await.unwrap();
    assert!(matches!(open_postgres(url).await, Err(EngineError::Newer { found: 20, .. })));
}

/// A relay drops the connection at some commits: before the database has it, after that, or while it is on its way.
async fn a_commit_that_is_cut_off_is_made_once(engine: &Engine, url: &str) {
    let (listener, port, commits) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), engine.port(), Arc::new(AtomicUsize::new(0)));
    let relayed = url.replace(&port.to_string(), &listener.local_addr().unwrap().port().to_string());
    let counted = commits.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (commits, (mut requests, mut back)) = (counted.clone(), client.into_split());
            let (mut replies, mut forth) = TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            let answering = tokio::spawn(async move { tokio::io::copy(&mut replies, &mut back).await });
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(size @ 1..) = requests.read(&mut buffer).await {
                    let turn = buffer[..size]
                        .windows(12)
                        .any(|text| text == b"INTO commits")
                        .then(|| commits.fetch_add(1, SeqCst) % 11);
                    if matches!(turn, Some(0 | 4 | 7)) {
                        answering.abort();
                    }
                    if turn == Some(7) {
                        sleep(Duration::from_millis(100)).await;
                    }
                    if turn == Some(0) || forth.write_all(&buffer[..size]).await.is_err() {
                        return;
                    } else if matches!(turn, Some(4 | 7)) {
                        return sleep(Duration::from_millis(50)).await;
                    }
                }
            });
        }
    });
    let store = open_postgres(&relayed).await.unwrap();
    let before = store.log().await.unwrap().head.sequence.0;
    for number in 0..9 {
        assert_eq!(held_claim(&store, link(&format!("~cut-{number}"), "bob")).await, None);
        assert!(find(&store, &format!("cut-{number}")).await.is_some());
    }
    assert_eq!(store.log().await.unwrap().head.sequence.0, before + 9);
    // Nothing but its attempt's number keeps such a change from being made twice.
    let limited = make(&store, Link { max_visits: Some(99), ..link("cut", "bob") }).await;
    for _ in 0..20 {
        apply(&store, spend(limited.clone(), &[0], HashSet::new(), NOW).change).await;
    }
    sleep(Duration::from_millis(300)).await;
    assert_eq!(reread(&store, limited.id).await.visits, 20);
    assert!(commits.load(SeqCst) >= 44, "the relay has cut commits off");
}

pub async fn tls_is_verified(engine: &Engine) {
    let (url, authority) = (engine.url(), format!("?sslrootcert={}", engine.path("ca.pem").display()));
    assert_eq!(held_claim(&open_postgres(&format!("{url}{authority}")).await.unwrap(), link("a", "bob")).await, None);
    for wrong in [format!("{url}?sslmode=require"), url.replace("127.0.0.1", "localhost") + &authority] {
        let error = open_postgres(&wrong).await.err().unwrap().to_string();
        assert!(error.contains("certificate"), "{error}");
    }
}
