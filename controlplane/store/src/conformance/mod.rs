//! What every engine must do. Each check takes an empty store, and runs on SQLite, PostgreSQL, CockroachDB and
//! DynamoDB's API.

mod access;
mod changes;
mod claims;
mod complaints;
mod coordination;
mod costs;
mod embedded;
mod feed;
mod lists;
mod outbox;
mod shared;
mod spread;
#[cfg(feature = "dynamodb")]
mod table;
#[cfg(feature = "dynamodb")]
mod table_crashes;

use std::sync::Arc;
use std::time::Instant;

use carom_engines::postgres::Db;
use carom_engines::{Form, RecordKey, Result, Swap};
use carom_link::{Code, DomainId, KeyBuf};
use carom_model::change::Change;
use carom_model::claims::Draft;
use carom_model::link::{Link, LinkId, Source};
use carom_testing::Engine;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use tokio::task::LocalSet;

use crate::postgres::PostgresStore;
use crate::sqlite::SqliteStore;
use crate::traits::{Inserted, Insertion, Put, Store};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

type Check = fn(Arc<dyn Store>) -> LocalBoxFuture<'static, ()>;

macro_rules! conformance {
    ($($module:ident::$check:ident,)*) => {
        mod on_sqlite {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $check() {
                let directory = tempfile::tempdir().unwrap();
                super::$module::$check(std::sync::Arc::new(super::open_sqlite(&directory).await)).await;
            }
        )*}

        const CHECKS: &[(&str, Check)] = &[$((concat!(stringify!($module), "::", stringify!($check)), |store| Box::pin($module::$check(store))),)*];
    };
}

conformance!(
    claims::a_link_comes_back_with_every_field_by_its_key_and_its_id,
    claims::one_code_that_is_taken_stores_none_of_the_drafts,
    claims::an_alias_loses_to_codes_that_it_equals_or_resembles_or_lies_beneath,
    claims::another_owners_look_alike_is_found_behind_any_number_of_ones_own,
    claims::a_target_is_held_by_the_oldest_plain_link_in_its_domain,
    claims::an_import_meets_the_links_in_its_way_and_keeps_look_alikes_out_later,
    claims::of_insertions_that_race_for_a_claim_one_wins_and_the_others_get_its_link,
    claims::a_link_that_is_made_after_another_has_a_higher_id,
    claims::an_idempotency_key_is_used_once_until_its_reply_is_forgotten,
    changes::a_change_is_made_only_to_the_link_that_it_was_decided_on,
    changes::a_move_to_the_archive_is_no_new_version_and_outdates_edits,
    changes::a_history_is_read_in_pages_and_drops_its_oldest_revisions,
    changes::an_edit_keeps_the_visits_that_were_spent_since_its_link_was_read,
    changes::a_visit_check_is_granted_once_until_it_is_forgotten,
    changes::an_expired_link_is_listed_until_it_has_lost_its_target,
    changes::an_erased_link_keeps_nothing_but_its_code,
    changes::the_sums_of_imported_clicks_follow_the_links,
    lists::each_index_has_its_links_in_either_order_also_after_an_edit,
    lists::tags_are_counted_by_owner_through_edits_and_erasure,
    lists::every_combination_of_filters_finds_what_a_scan_of_all_links_finds,
    feed::the_log_has_no_gaps_and_replays_to_the_stored_links,
    feed::a_commit_is_known_by_its_stamp_until_it_is_trimmed,
    feed::a_reply_of_the_feed_keeps_to_its_budget_and_answers_look_ups,
    feed::a_write_wakes_those_who_wait_for_hints,
    feed::an_epoch_is_left_once_unless_the_head_was_stale_and_a_rewind_skips_ids,
    feed::the_site_keeps_its_items_in_the_order_in_which_they_were_first_stored,
    feed::an_acme_account_is_kept_under_its_name,
    feed::only_the_instance_that_registered_last_updates_an_edge,
    access::keys_are_found_by_their_hash_and_listed_oldest_first,
    access::a_session_is_taken_once,
    access::a_new_session_drops_the_expired_ones_and_the_oldest_of_its_identity,
    access::removing_an_owners_access_leaves_that_of_others,
    access::an_erasure_is_listed_until_it_ends_and_takes_the_saved_replies_along,
    complaints::a_complaint_is_stored_only_on_top_of_the_one_that_was_read_and_while_there_is_room,
    complaints::a_dismissed_report_is_deleted_and_a_dismissed_flag_is_hidden_until_it_is_forgotten,
    complaints::blocking_a_link_settles_its_complaints,
    outbox::a_webhook_is_added_once_and_removed_with_its_messages,
    outbox::a_write_queues_messages_for_the_webhooks_that_hear_of_it,
    outbox::clicks_join_a_message_that_has_room_and_is_not_nearly_due,
    outbox::a_delayed_message_falls_due_later,
    outbox::a_settled_message_leaves_the_queue_and_counts_as_dropped_if_it_was_given_up,
    coordination::a_ledger_is_swapped_once_from_each_state,
    coordination::a_job_has_one_holder_until_it_expires_or_is_released,
    coordination::a_peer_is_behind_until_it_acknowledges_or_expires,
    coordination::a_note_keeps_its_last_value,
    coordination::records_are_swapped_together_and_appended_with_rising_numbers,
    // It leaves the most rows behind, so it is the last.
    lists::a_search_finds_old_links_by_their_words_also_after_an_edit,
);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn on_postgresql() {
    let engine = Engine::start("postgres");
    run_all_checks(&engine).await;
    shared::run_all_checks(&engine).await;
    shared::tls_is_verified(&engine).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn through_pgbouncer_in_transaction_mode() {
    let postgres = Engine::start("postgres");
    let pooler = postgres.pooler();
    run_all_checks(&pooler).await;
    shared::run_all_checks(&pooler).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn on_cockroachdb() {
    let engine = Engine::start("cockroach");
    run_all_checks(&engine).await;
    shared::run_all_checks(&engine).await;
    #[cfg(feature = "dynamodb")]
    table::beside_a_shared_store(&engine.url()).await;
}

/// CockroachDB takes seconds to make the tables, so the checks share one database, which is emptied before each.
async fn run_all_checks(engine: &Engine) {
    let url = engine.url();
    let janitor = open_postgres(&url).await.unwrap();
    run_checks(
        |_| true,
        async || {
            janitor.database.slow(delete_all_rows).await.unwrap();
            Arc::new(open_postgres(&url).await.unwrap()) as _
        },
    )
    .await;
}

async fn run_checks(is_wanted: fn(&str) -> bool, empty_store: impl AsyncFn() -> Arc<dyn Store>) {
    let mut failed = Vec::new();
    for &(name, check) in CHECKS.iter().filter(|(name, _)| is_wanted(name)) {
        let (started, store, tasks) = (Instant::now(), empty_store().await, LocalSet::new());
        // As a task of its own, a check that panics does not keep the others from running.
        failed.extend(tasks.run_until(tasks.spawn_local(check(store.clone()))).await.is_err().then_some(name));
        // A numbering that is still under way would leave its rows in the database after that has been emptied.
        store.log().await.unwrap();
        eprintln!("{name}: {:.1?}", started.elapsed());
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

async fn delete_all_rows(db: Db) -> Result<()> {
    let sql = "SELECT table_name::TEXT FROM information_schema.tables
        WHERE table_schema = 'public' AND table_name NOT IN ('versions', 'turns', 'commits')";
    let tables = db.all::<String>(sql, &[]).await?;
    db.script(&tables.iter().map(|table| format!("DELETE FROM {table} WHERE true;")).collect::<String>()).await
}

async fn open_sqlite(directory: &tempfile::TempDir) -> SqliteStore {
    SqliteStore::open(directory.path(), NOW).await.unwrap()
}

async fn open_postgres(url: &str) -> Result<PostgresStore> {
    PostgresStore::open(&Form::STORE.parse(url).unwrap(), NOW).await
}

/// A code that begins with `~` is an alias.
fn link(code: &str, owner: &str) -> Link {
    let parsed = Code::parse(code.trim_start_matches('~')).unwrap();
    Link::new(parsed, code.starts_with('~'), owner, "https://example.com/".into(), 1)
}

fn imported(code: &str, owner: &str) -> Link {
    Link { source: Source::Import, ..link(code, owner) }
}

/// Each link makes the claims that its source calls for, but none to its target.
fn insertion(links: impl IntoIterator<Item = Link>) -> Insertion {
    let draft = |link: Link| match link.source {
        Source::Api | Source::Caseless => Draft::requested(link, false),
        Source::Import | Source::List => Draft::imported(link, false),
    };
    Insertion { drafts: Arc::new(links.into_iter().map(draft).collect()), notifies: true, reply: None, at: NOW }
}

/// Returns once the links are in the log too.
async fn add(store: &dyn Store, links: impl IntoIterator<Item = Link>) {
    for step in Vec::from_iter(links).chunks(2000) {
        assert_eq!(store.insert(insertion(step.to_vec())).await.unwrap(), Inserted::Stored);
    }
    store.log().await.unwrap();
}

/// Returns the link with the id that it got.
async fn make(store: &dyn Store, link: Link) -> Link {
    let key = link.key().into_bytes();
    add(store, [link]).await;
    store.by_keys(vec![key]).await.unwrap().remove(0).unwrap()
}

async fn find(store: &dyn Store, code: &str) -> Option<Link> {
    let key = KeyBuf::new(DomainId::DEFAULT, &Code::parse(code).unwrap(), false);
    store.by_keys(vec![key.into_bytes()]).await.unwrap().remove(0)
}

async fn reread(store: &dyn Store, id: LinkId) -> Link {
    store.by_ids(vec![id]).await.unwrap().remove(0)
}

fn revision(old: &Link, edit: impl FnOnce(&mut Link)) -> Change {
    let mut new = old.clone();
    edit(&mut new);
    Change::revise(old.clone(), new, "editor", NOW)
}

async fn try_change(store: &dyn Store, change: Change) -> Put {
    store.update(vec![change]).await.unwrap().outcomes[0]
}

/// Returns the link as it is stored afterwards.
async fn apply(store: &dyn Store, change: Change) -> Link {
    let id = change.old.id;
    assert_eq!(try_change(store, change).await, Put::Stored);
    reread(store, id).await
}

/// Returns the links' codes, with spaces between them.
fn codes(links: &[Link]) -> String {
    links.iter().map(|link| link.code.as_str()).collect::<Vec<_>>().join(" ")
}
