//! What every implementation of [`Store`] must do. Each check takes an empty store.

mod beside_links;
pub mod costs;
mod feed;
mod shared;

use std::collections::HashMap;
use std::sync::Arc;

use carom_link::Record;

use carom_testing::Engine;

use self::beside_links::*;
use self::costs::every_combination_of_filters_finds_what_a_scan_of_all_links_finds;
use self::feed::*;
use super::*;
use crate::engines::Form;
use crate::links::Source;

macro_rules! conformance {
    ($($check:ident),* $(,)?) => {
        mod on_sqlite {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $check() {
                let directory = tempfile::tempdir().unwrap();
                super::$check(std::sync::Arc::new(super::SqliteStore::open(directory.path()).await.unwrap())).await;
            }
        )*}

        async fn all_checks(engine: &Engine) {$(
            eprintln!(stringify!($check));
            $check(Arc::new(PostgresStore::open(&Form::STORE.parse(&engine.url()).unwrap()).await.unwrap())).await;
        )*}
    };
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn on_postgresql() {
    let engine = Engine::start("postgres");
    all_checks(&engine).await;
    shared::all_checks(&engine).await;
    shared::tls_is_verified(&engine).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn on_cockroachdb() {
    let engine = Engine::start("cockroach");
    all_checks(&engine).await;
    shared::all_checks(&engine).await;
}

conformance!(
    the_log_has_no_gaps_and_replays_to_the_stored_links,
    a_generated_code_that_is_taken_makes_nothing,
    an_alias_loses_to_codes_that_it_equals_or_resembles,
    only_the_next_version_replaces_a_link,
    an_import_meets_the_links_that_are_in_its_way_and_keeps_look_alikes_out_later,
    a_search_finds_old_links_by_their_words_also_after_an_edit,
    trimming_drops_old_changes_and_expired_idempotency_keys,
    lists_follow_each_filter_and_tombstones_keep_only_their_codes,
    every_combination_of_filters_finds_what_a_scan_of_all_links_finds,
    visits_run_out_and_a_swap_of_contents_is_no_change,
    a_commit_is_known_by_its_stamp_until_it_is_trimmed,
    visits_run_out_and_a_repeated_request_spends_none,
    the_outbox_and_the_complaints_follow_the_links,
    keys_sessions_edges_notes_and_the_site_come_back_as_they_were_stored,
);

/// A code that begins with `~` is an alias.
fn draft(code: &str, owner: &str) -> Draft {
    let parsed = Code::parse(code.trim_start_matches('~')).unwrap();
    Draft { link: Link::new(parsed, code.starts_with('~'), owner, "https://example.com/".into(), 0), reuse: false }
}

async fn create(store: &dyn Store, drafts: Vec<Draft>) -> Created {
    store.create(Creation { drafts: Arc::new(drafts), idempotency: None }).await.unwrap()
}

async fn claim(store: &dyn Store, draft: Draft) -> Option<Conflict> {
    match create(store, vec![draft]).await {
        Created::Done(outcomes) => match outcomes[..] {
            [Outcome::Refused(conflict)] => Some(conflict),
            _ => None,
        },
        other => panic!("{other:?}"),
    }
}

async fn find(store: &dyn Store, code: &str) -> Option<Link> {
    store.link(DomainId::DEFAULT, Code::parse(code).unwrap()).await.unwrap()
}

async fn the_log_has_no_gaps_and_replays_to_the_stored_links(store: Arc<dyn Store>) {
    let writers = (0..8).map(|seed| {
        let (store, mut rng) = (store.clone(), fastrand::Rng::with_seed(seed));
        tokio::spawn(async move {
            for _ in 0..40 {
                let code = format!("c{}", rng.u8(..30));
                match find(&*store, &code).await {
                    Some(link) => drop(
                        store
                            .replace(Link { version: link.version + 1, revoked: rng.bool(), ..link }, "ann".into())
                            .await
                            .unwrap(),
                    ),
                    None => drop(claim(&*store, draft(&format!("~{code}"), "o")).await),
                }
            }
        })
    });
    for writer in writers.collect::<Vec<_>>() {
        writer.await.unwrap();
    }
    let changes = store.changes(0, Vec::new()).await.unwrap();
    assert!(changes.entries.iter().map(|entry| entry.sequence).eq(1..=changes.log.head.sequence));
    let mut replayed = HashMap::<_, Vec<u8>>::new();
    for entry in changes.entries {
        let before = replayed.insert(entry.key.to_vec(), entry.value.to_vec());
        let version = |record: &[u8]| Record::parse(record).unwrap().version();
        assert_eq!(version(&entry.value), before.map_or(0, |record| version(&record)) + 1);
    }
    let stored = store.records(Selection::Before { id: i64::MAX, pinned_only: false }).await.unwrap();
    assert_eq!(
        replayed,
        stored.into_iter().map(|link| (link.key.into_bytes(), link.record)).collect::<HashMap<_, _>>()
    );
}

async fn a_generated_code_that_is_taken_makes_nothing(store: Arc<dyn Store>) {
    create(&*store, vec![draft("~abcdefg", "o"), draft("Hijklmn", "o")]).await;
    let drafts = ["free000", "ABCDEFG", "Hijklmn", "hijklmn"].map(|code| draft(code, "o"));
    assert!(matches!(create(&*store, drafts.into()).await, Created::CodesTaken(taken) if taken == [1, 2]));
    assert_eq!(find(&*store, "free000").await, None);
    assert_eq!(find(&*store, "hijklmn").await, None);
    assert_eq!(find(&*store, "ABCDEFG").await.unwrap().code.as_str(), "abcdefg");
}

async fn an_alias_loses_to_codes_that_it_equals_or_resembles(store: Arc<dyn Store>) {
    let mut forwarding = draft("~Docs", "one");
    forwarding.link.behaviour.forward_path = true;
    create(&*store, vec![draft("Ab1xK0m", "one"), draft("~paypal", "one"), forwarding]).await;
    for (alias, owner, expected) in [
        ("~AB1XK0M", "one", Some(Conflict::Taken)),
        ("~PayPal", "one", Some(Conflict::Taken)),
        ("~paypa1", "two", Some(Conflict::LooksAlike)),
        ("~AblxKOrn", "two", Some(Conflict::LooksAlike)),
        ("~docs/a/b", "two", Some(Conflict::BeneathAnotherOwner)),
        ("~paypa1", "one", None),
        ("~docs/a/b", "one", None),
        ("~paypal/help", "two", None),
    ] {
        assert_eq!(claim(&*store, draft(alias, owner)).await, expected, "{alias} for {owner}");
    }
    let Created::Done(outcomes) = create(&*store, vec![draft("~zzzzzzz", "o"), draft("ZzZzZzZ", "o")]).await else {
        panic!()
    };
    assert!(matches!(outcomes[..], [Outcome::Refused(Conflict::Taken), Outcome::New(_)]));
}

async fn only_the_next_version_replaces_a_link(store: Arc<dyn Store>) {
    claim(&*store, draft("a", "o")).await;
    let edited =
        Link { version: 2, title: Some("first".into()), tags: vec!["t".into()], ..find(&*store, "a").await.unwrap() };
    assert_eq!(store.replace(edited.clone(), "ann".into()).await.unwrap().unwrap().sequence, 2);
    assert_eq!(store.replace(Link { title: None, ..edited.clone() }, "ann".into()).await.unwrap(), None);
    assert_eq!(find(&*store, "a").await, Some(edited));
}

async fn trimming_drops_old_changes_and_expired_idempotency_keys(store: Arc<dyn Store>) {
    let attempt = async |code: &str| {
        let remember = Box::new(|_: &[Outcome]| Some("reply".into()));
        let idempotency =
            Some(Idempotency { owner: "o".into(), key: "k".into(), fingerprint: [0; 32], now: 100, remember });
        store.create(Creation { drafts: Arc::new(vec![draft(code, "o")]), idempotency }).await.unwrap()
    };
    attempt("a").await;
    claim(&*store, draft("b", "o")).await;
    while store.trim(1, 100).await.unwrap() {}
    assert!(store.changes(0, Vec::new()).await.unwrap().entries.is_empty());
    assert_eq!(store.changes(1, Vec::new()).await.unwrap().entries.len(), 1);
    assert!(matches!(attempt("c").await, Created::Repeated(reply) if reply == "reply"));
    while store.trim(1, 101).await.unwrap() {}
    assert!(matches!(attempt("c").await, Created::Done(_)));
}

async fn an_import_meets_the_links_that_are_in_its_way_and_keeps_look_alikes_out_later(store: Arc<dyn Store>) {
    let mut forwarding = draft("~docs", "two");
    forwarding.link.behaviour.forward_path = true;
    create(&*store, vec![draft("Abcdefg", "one"), draft("~paypal", "two"), forwarding]).await;
    let imported =
        |code| Link { source: Source::Import, imported_clicks: 5, tags: vec!["t".into()], ..draft(code, "one").link };
    let links = Arc::new(
        ["Abcdefg", "~ABCDEFG", "PayPal", "Docs/a", "abcdefg", "paypa1", "Spring-Sale", "menü"].map(imported).to_vec(),
    );
    for dry_run in [true, false] {
        let met = store.import(links.clone(), dry_run).await.unwrap();
        let met: Vec<_> = met.iter().map(|link| link.as_ref().map_or("-", |link| link.code.as_str())).collect();
        assert_eq!(met, ["Abcdefg", "Abcdefg", "paypal", "docs", "-", "-", "-", "-"]);
    }
    for alias in ["~spring-sa1e", "~rnenü"] {
        assert_eq!(claim(&*store, draft(alias, "two")).await, Some(Conflict::LooksAlike), "{alias}");
    }
    store
        .replace(Link { version: 2, tags: Vec::new(), ..find(&*store, "menü").await.unwrap() }, "one".into())
        .await
        .unwrap();
    for (owner, tag, clicks) in [(None, None, 20), (Some("one"), Some("t"), 15), (Some("two"), None, 0)] {
        assert_eq!(
            store
                .imported_clicks(owner.map(String::from), vec![DomainId::DEFAULT], tag.map(String::from))
                .await
                .unwrap(),
            clicks
        );
    }
}

async fn a_search_finds_old_links_by_their_words_also_after_an_edit(store: Arc<dyn Store>) {
    let link = |n: u32| Link {
        source: Source::Import,
        url: format!("https://example.com/{}/{n}", if n % 600 == 7 { "caf%C3%A9" } else { "page" }),
        title: (n == 9).then(|| "Große 東京 Tour".into()),
        ..draft(&format!("c{n}"), if n == 8 { "rare" } else { "o" }).link
    };
    store.import(Arc::new((0..2100).map(link).collect()), false).await.unwrap();
    let search = async |text: &str, owner: Option<&str>| {
        let filter = Filter { text: Some(text.into()), owner: owner.map(String::from), limit: 5, ..Filter::default() };
        store.list(filter).await.unwrap().iter().map(|link| link.code.as_str()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(search("afé", None).await, "c1807 c1207 c607 c7");
    while store.index_words().await.unwrap() {}
    assert_eq!(search("afé", None).await, "c1807 c1207", "part of a word is found among the newest");
    for (text, owner, found) in [
        ("CAFÉ", None, "c1807 c1207 c607 c7"),
        ("gross 京", Some("o"), "c9"),
        ("example.com/page/102", None, "c1029 c1028 c1027 c1026 c1025"),
        ("page", Some("rare"), "c8"),
        ("tour café", None, ""),
    ] {
        assert_eq!(search(text, owner).await, found, "{text}");
    }
    store
        .replace(Link { version: 2, title: Some("Renamed".into()), ..find(&*store, "c9").await.unwrap() }, "o".into())
        .await
        .unwrap();
    for _ in 0..2 {
        assert_eq!([search("renamed", None).await, search("tour", None).await], ["c9", ""]);
        store.index_words().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_link_is_reused_across_restarts_and_processes_wherever_its_hash_is() {
    let (directory, mut rng, mut codes) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1), HashMap::new());
    let mut stores = Vec::new();
    for step in 0..1500 {
        if step % 200 == 0 {
            stores.insert(0, SqliteStore::open(directory.path()).await.unwrap());
            stores.truncate(2);
        }
        let (mut wanted, target) = (draft(&format!("c{step}"), "o"), rng.u32(..600));
        (wanted.link.url, wanted.reuse) = (format!("https://example.com/{target}"), true);
        let Created::Done(outcomes) = create(rng.choice(&stores).unwrap(), vec![wanted]).await else { panic!() };
        let (Outcome::New(link) | Outcome::Reused(link)) = &outcomes[0] else { panic!() };
        assert_eq!(*codes.entry(target).or_insert(link.code.clone()), link.code);
    }
    let db = crate::database::open_reader(&directory.path().join(SCHEMA.file_name)).unwrap();
    assert!(db.query_row("SELECT reuse_through FROM installation", [], |row| row.get::<_, i64>(0)).unwrap() > 100);
}
