//! The store whose links are in DynamoDB, on dynalite. `testing/dynalite.js` says what stands in for throttling.

use aws_sdk_dynamodb::types::Tag;
use carom_engines::Address;
use carom_link::{Arm, MAX_TARGET_BYTES, Routing};
use carom_model::list::{Filter, Index, Scan};
use futures_util::future::join_all;

use super::*;
use crate::dynamodb::{DynamoStore, move_to_table};
use crate::intents::SqlStore;
use crate::traits::{ChangeLog, LinkReads, LinkWrites};

/// The table has no index of words.
fn suits_a_table(check: &str) -> bool {
    !check.starts_with("lists::a_search")
}

/// The other checks ask nothing more of the SQL store beside the table, and one kind of that is enough for them.
fn tries_intents(check: &str) -> bool {
    let starts = [
        "claims::of_",
        "claims::an_idempotency",
        "changes::",
        "lists::tags",
        "complaints::blocking",
        "outbox::a_write",
    ];
    starts.iter().any(|start| check.starts_with(start))
}

pub fn new_table(dynalite: &Engine) -> Address {
    Form::LINKS.parse(&dynalite.url()).unwrap()
}

pub async fn open_table(sql: impl SqlStore + 'static, table: &Address) -> Arc<DynamoStore> {
    Arc::new(DynamoStore::open(Arc::new(sql), table).await.unwrap())
}

/// The same table, behind the stand-in for one at its limits.
fn throttled(dynalite: &Engine, name: &str) -> Address {
    let url = format!("dynamodb://key:secret@{name}?region=local&endpoint=http://127.0.0.1:{}", dynalite.port() + 1);
    Form::LINKS.parse(&url).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn beside_sqlite() {
    let dynalite = Engine::start("dynalite");
    run_checks(suits_a_table, async || {
        // It goes with dynalite's own folder.
        let directory = tempfile::tempdir_in(dynalite.path("")).unwrap().keep();
        open_table(SqliteStore::open(&directory, NOW).await.unwrap(), &new_table(&dynalite)).await as _
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn beside_postgresql() {
    let postgres = Engine::start("postgres");
    beside_a_shared_store(&postgres.url()).await;
}

/// The checks share one database, which is emptied before each.
pub async fn beside_a_shared_store(url: &str) {
    let (dynalite, janitor) = (Engine::start("dynalite"), open_postgres(url).await.unwrap());
    run_checks(tries_intents, async || {
        janitor.database.slow(delete_all_rows).await.unwrap();
        open_table(open_postgres(url).await.unwrap(), &new_table(&dynalite)).await as _
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn the_largest_links_and_a_busy_owners_come_back_whole_through_throttling_pages_and_unprocessed_items() {
    let (dynalite, directory) = (Engine::start("dynalite"), tempfile::tempdir().unwrap());
    let store = open_table(open_sqlite(&directory).await, &throttled(&dynalite, "limits")).await;
    // Quotes double in size as JSON. These share a partition, and take more than two pages of it.
    let url = |n: usize| format!("https://example.com/{n}{}", "\"".repeat(MAX_TARGET_BYTES - 30));
    let routing = |n| Routing { split: vec![Arm { url: url(n), weight: 1 }; 2], ..Routing::default() };
    let spelling = |n: usize| (0..4).map(|bit| ["a", "A"][n >> bit & 1]).collect::<String>();
    add(&*store, (0..12).map(|n| Link { url: url(0), routing: routing(0), ..imported(&spelling(n), "ann") })).await;
    for n in [0, 11] {
        let old = find(&*store, &spelling(n)).await.unwrap();
        let new = apply(&*store, revision(&old, |link| (link.url, link.routing) = (url(1), routing(1)))).await;
        assert_eq!((new.url, store.history(new.id, u64::MAX, 9).await.unwrap().len()), (url(1), 1));
    }
    let too_large = Link { title: Some("a".repeat(400_000)), ..link("large", "ann") };
    assert!(store.insert(insertion([too_large])).await.unwrap_err().to_string().contains("too large"));
    assert_eq!(store.intents.sql.intents().await.unwrap(), []);

    add(&*store, (0..400).map(|n| Link { title: Some("a".into()), ..link(&format!("c{n}"), "bob") })).await;
    let all = store.scan(Scan::oldest(Index::All, LinkId::NONE, 999)).await.unwrap();
    assert!(
        all.iter().map(|link| link.code.to_string()).eq((0..12).map(spelling).chain((0..400).map(|n| format!("c{n}"))))
    );
    let newest = store.scan(Scan::newest(Index::Owner("bob".into()), all[400].id, 150)).await.unwrap();
    assert!(newest.iter().eq(all[250..400].iter().rev()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn a_migration_goes_on_after_a_crash_and_keeps_the_order_of_links_that_were_made_hours_apart() {
    let (dynalite, postgres) = (Engine::start("dynalite"), Engine::start("postgres"));
    let (sql, table) = (Arc::new(open_postgres(&postgres.url()).await.unwrap()), new_table(&dynalite));
    // Each forty have a bucket of their own, and those beyond the first few hundred are spread within it.
    let id = |n: i64| LinkId((1 << 50) + ((n / 40) << 43) + (n << 11));
    let links: Vec<_> = (0..560).map(|n| Link { id: id(n), ..lists::link_with(&format!("c{n}"), "ann", 1) }).collect();
    let new: Vec<_> =
        links.iter().map(|link| crate::shared::NewLink { id: link.id, link, has_target_claim: false }).collect();
    sql.commit(|transaction| crate::postgres::links::insert(transaction, &new)).await.unwrap();
    let edited = apply(&*sql, revision(&links[5], |link| link.tags.clear())).await;
    let all = sql.scan(Scan::oldest(Index::All, LinkId::NONE, 999)).await.unwrap();
    let refusal = DynamoStore::open(sql.clone(), &table).await.err().unwrap();
    assert!(refusal.to_string().contains("carom migrate"), "{refusal}");

    let clock = carom_engines::Clock::system();
    for polls in [20, 150, 400] {
        table_crashes::run_for(polls, &mut Box::pin(move_to_table(sql.clone(), &table, &clock, &|_| {}))).await;
    }
    move_to_table(sql.clone(), &table, &clock, &|_| {}).await.unwrap();
    assert_eq!(sql.scan(Scan::oldest(Index::All, LinkId::NONE, 1)).await.unwrap(), []);
    let store = DynamoStore::open(sql, &table).await.unwrap();
    for (from, limit) in [(0, 999), (270, 7), (300, 170)] {
        let rising = store.scan(Scan::oldest(Index::Owner("ann".into()), all[from].id, limit)).await.unwrap();
        assert!(rising.iter().eq(all[from + 1..].iter().take(limit)));
        let falling = store.scan(Scan::newest(Index::All, all[559 - from / 9].id, limit)).await.unwrap();
        assert!(falling.iter().eq(all[..559 - from / 9].iter().rev().take(limit)));
    }
    assert_eq!(store.history(edited.id, u64::MAX, 9).await.unwrap().len(), 1);
    assert_eq!(store.tag_counts(None, None).await.unwrap()[0].links, 559);
    let search = Filter { text: Some("c55".into()), limit: 99, ..Filter::default() };
    assert_eq!(store.list(search).await.unwrap().len(), 11);
    assert!(make(&store, link("next", "ann")).await.id > all[559].id);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn a_table_in_which_a_claim_could_be_lost_is_refused() {
    let (dynalite, directory) = (Engine::start("dynalite"), tempfile::tempdir().unwrap());
    let (sql, table) = (Arc::new(open_sqlite(&directory).await), throttled(&dynalite, "alternator"));
    let store = DynamoStore::open(sql.clone(), &table).await.unwrap();
    let refusal = async |sql: Arc<SqliteStore>, url: &str| {
        let url = format!("dynamodb://key:secret@{url}&endpoint=http://127.0.0.1:{}", dynalite.port() + 1);
        DynamoStore::open(sql, &Form::LINKS.parse(&url).unwrap()).await.err().unwrap().to_string()
    };
    assert!(refusal(sql.clone(), "alternator?region=elsewhere").await.contains("the last writer wins"));
    assert!(refusal(sql.clone(), "other?region=local").await.contains("kept in dynamodb://alternator?region=local"));
    let other = tempfile::tempdir().unwrap();
    assert!(
        refusal(open_sqlite(&other).await.into(), "alternator?region=local").await.contains("another installation")
    );

    let client = &store.intents.table.client;
    let arn = client.describe_table().table_name("alternator").send().await.unwrap().table.unwrap().table_arn.unwrap();
    let tags = client.list_tags_of_resource().resource_arn(&arn).send().await.unwrap();
    assert_eq!((&tags.tags()[0].key[..], &tags.tags()[0].value[..]), ("system:write_isolation", "only_rmw_uses_lwt"));
    let unsafe_tag = Tag::builder().key("system:write_isolation").value("unsafe_rmw").build().unwrap();
    client.tag_resource().resource_arn(arn).tags(unsafe_tag).send().await.unwrap();
    assert!(refusal(sql.clone(), "alternator?region=local").await.contains("not safe"));
    client.delete_table().table_name("alternator").send().await.unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert!(refusal(sql, "alternator?region=local").await.contains("gone or empty"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn of_two_processes_one_gets_an_alias_and_no_visit_is_spent_twice() {
    let (dynalite, postgres) = (Engine::start("dynalite"), Engine::start("postgres"));
    let (url, table) = (postgres.url(), new_table(&dynalite));
    let stores = join_all([(); 2].map(async |()| open_table(open_postgres(&url).await.unwrap(), &table).await)).await;
    for number in 0..10 {
        let rivals = [link(&format!("~sale-{number}"), "ann"), link(&format!("~SA1E-{number}"), "bob")];
        let claims = join_all(stores.iter().zip(rivals).map(|(store, link)| claims::held_claim(&**store, link))).await;
        assert_eq!(claims.into_iter().flatten().count(), 1);
    }
    let limited = make(&*stores[0], Link { max_visits: Some(99), ..link("few", "ann") }).await;
    let visit = |check| carom_model::visits::spend(limited.clone(), &[check], Default::default(), NOW).change;
    join_all((1..=10).flat_map(|check| stores.iter().map(move |store| try_change(&**store, visit(check))))).await;
    assert_eq!(
        (reread(&*stores[1], limited.id).await.visits, stores[1].log().await.unwrap().head.sequence.0),
        (10, 11)
    );
}
