//! Stops a write to DynamoDB between any two of its steps, for good or for a while, and has another process carry on.

use std::pin::Pin;
use std::task::Poll;

use carom_model::feed::ChangesQuery;
use carom_model::list::{Index, Scan};
use carom_wire::Sequence;

use super::table::{new_table, open_table};
use super::*;
use crate::dynamodb::DynamoStore;
use crate::traits::{ChangeLog, LinkReads, LinkWrites};

/// Lets the work wait for that many answers at most. Returns whether it has ended.
pub async fn run_for(mut polls: usize, work: &mut Pin<Box<impl Future>>) -> bool {
    std::future::poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if polls == 0 => Poll::Ready(false),
        Poll::Pending => {
            polls -= 1;
            Poll::Pending
        }
    })
    .await
}

/// Does at once what its watch would do after a silence, to requests that are still on their way too.
async fn take_over_all(store: &DynamoStore) {
    for _ in 0..2 {
        for state in store.intents.sql.intents().await.unwrap() {
            store.intents.take_over(state.key).await.unwrap();
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
}

/// The links of one owner must be the same by their keys, their ids, their lists and the log. Returns them.
async fn agreed_links(store: &DynamoStore, owner: &str, codes: &[String]) -> Vec<Link> {
    let mut links = Vec::new();
    for code in codes {
        links.extend(find(store, code).await);
    }
    let listed = async |index| store.scan(Scan::oldest(index, LinkId::NONE, 9)).await.unwrap();
    assert_eq!(store.by_ids(links.iter().map(|link| link.id).collect()).await.unwrap(), links);
    assert_eq!(listed(Index::Owner(owner.into())).await, links);
    let tagged: Vec<_> = links.iter().filter(|link| !link.tags.is_empty()).cloned().collect();
    assert_eq!(listed(Index::Tag(owner.into())).await, tagged);
    let counted = store.tag_counts(Some(owner.into()), None).await.unwrap();
    assert_eq!(counted.first().map_or(0, |count| count.links), tagged.len() as u64);
    let entries = store.changes(ChangesQuery { after: Sequence(0), ..ChangesQuery::default() }).await.unwrap().entries;
    for link in &links {
        let own: Vec<_> = entries.iter().filter(|entry| entry.key == link.key().into_bytes()).collect();
        assert_eq!((own.len() as u64, own.last().unwrap().value.to_vec()), (link.version, link.record()));
    }
    links
}

fn tagged(code: &str, owner: &str) -> Link {
    Link { tags: vec![owner.into()], ..link(code, owner) }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn a_write_that_dies_or_freezes_after_any_step_is_made_wholly_or_not_at_all_and_undoes_no_later_one() {
    let (dynalite, postgres) = (Engine::start("dynalite"), Engine::start("postgres"));
    let (url, table) = (postgres.url(), new_table(&dynalite));
    let victim = open_table(open_postgres(&url).await.unwrap(), &table).await;
    let survivor = open_table(open_postgres(&url).await.unwrap(), &table).await;
    let mut outcomes = Vec::new();
    for polls in 0.. {
        let (owner, codes) = (format!("made-{polls}"), ["a", "b"].map(|code| format!("{code}{polls}")));
        let both = || insertion(codes.iter().map(|code| tagged(&format!("~{code}"), &owner)));
        let has_ended = run_for(polls, &mut Box::pin(victim.writer.clone().insert_all([both()].into()))).await;
        take_over_all(&survivor).await;
        let made = agreed_links(&survivor, &owner, &codes).await.len();
        assert_eq!(survivor.insert(both()).await.unwrap() == Inserted::Stored, made == 0);
        assert_eq!(agreed_links(&survivor, &owner, &codes).await.len(), 2);
        outcomes.push((made, has_ended));
        if has_ended {
            break;
        }
    }
    assert!(outcomes.contains(&(0, false)) && outcomes.contains(&(2, false)), "{outcomes:?}");

    let mut finished_by_the_other = 0;
    for polls in 0.. {
        let (owner, codes) = (format!("edited-{polls}"), [format!("e{polls}")]);
        let old = make(&*survivor, tagged(&codes[0], &owner)).await;
        let untagging = revision(&old, |link| (link.tags, link.title) = (Vec::new(), Some("secret".into())));
        let mut frozen = Box::pin(victim.writer.clone().update(vec![untagging]));
        if run_for(polls, &mut frozen).await {
            break;
        }
        take_over_all(&survivor).await;
        let found = agreed_links(&survivor, &owner, &codes).await.remove(0);
        finished_by_the_other += found.version - 1;
        // This puts back the entry that the frozen write deletes, and deletes the history that it stores.
        let tagged_again = apply(&*survivor, revision(&found, |link| link.tags = old.tags.clone())).await;
        let last = apply(&*survivor, Change::forget_target(tagged_again, NOW)).await;
        assert_eq!(frozen.await.unwrap().outcomes == [Put::Stored], found.version == 2);
        assert_eq!(agreed_links(&survivor, &owner, &codes).await, [last]);
        assert!(survivor.history(old.id, u64::MAX, 9).await.unwrap().is_empty());
    }
    assert!(finished_by_the_other > 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn a_receipt_for_the_head_waits_for_a_dead_writers_revocation_which_is_finished_unasked() {
    let (dynalite, directory) = (Engine::start("dynalite"), tempfile::tempdir().unwrap());
    let store = open_table(open_sqlite(&directory).await, &new_table(&dynalite)).await;
    let old = make(&*store, link("a", "ann")).await;
    let mut dying = Box::pin(store.writer.clone().update(vec![revision(&old, |link| link.revoked = true)]));
    run_until_committed(&store, &mut dying).await;
    drop(dying);
    assert_eq!(store.log().await.unwrap().head.sequence, Sequence(1));
    assert_eq!(store.settled_log().await.unwrap().head.sequence, Sequence(2));
    assert!(reread(&*store, old.id).await.revoked);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn a_backup_of_the_store_neither_revives_a_link_with_its_unfinished_write_nor_is_moved_over_a_table_in_use() {
    let (dynalite, directories) = (Engine::start("dynalite"), [(); 3].map(|()| tempfile::tempdir().unwrap()));
    let (table, sql) = (new_table(&dynalite), open_sqlite(&directories[0]).await);
    let back_up = |to: &tempfile::TempDir| {
        let path = |directory: &tempfile::TempDir| directory.path().join(crate::SQLITE_SCHEMA.file_name);
        let file = rusqlite::Connection::open(path(&directories[0])).unwrap();
        file.execute("VACUUM INTO ?", [path(to).to_str()]).unwrap();
    };
    back_up(&directories[1]);
    let store = open_table(sql, &table).await;
    let mut creating = Box::pin(store.writer.clone().insert_all([insertion([link("a", "ann")])].into()));
    run_until_committed(&store, &mut creating).await;
    back_up(&directories[2]);
    creating.await.unwrap();
    let revoked = apply(&*store, revision(&find(&*store, "a").await.unwrap(), |link| link.revoked = true)).await;

    let restored = open_table(open_sqlite(&directories[2]).await, &table).await;
    take_over_all(&restored).await;
    assert_eq!(
        (restored.log().await.unwrap().head.sequence, find(&*restored, "a").await),
        (Sequence(0), Some(revoked))
    );
    let (from_before, clock) = (Arc::new(open_sqlite(&directories[1]).await), carom_engines::Clock::system());
    let refusal = crate::move_to_table(from_before, &table, &clock, &|_| {}).await.unwrap_err();
    assert!(refusal.to_string().contains("keep it"), "{refusal}");
}

async fn run_until_committed(store: &DynamoStore, write: &mut Pin<Box<impl Future>>) {
    while !store.intents.sql.intents().await.unwrap().iter().any(|intent| intent.is_committed) {
        run_for(0, write).await;
        // It returns once all earlier writes to SQLite are committed.
        store.intents.sql.beat(Vec::new()).await.unwrap();
    }
}
