//! What a list may cost. Each engine counts its own work.

use carom_engines::sqlite::open_reader;
use carom_model::limits::SEARCHED_LINKS;
use carom_model::link::Status;
use carom_model::list::Filter;

use super::lists::{filters, index_block, link_with};
use super::*;
use crate::{postgres, sqlite};

/// Stores the links of two owners, and then many of a third. Returns the lists of the first two.
async fn fill(store: &dyn Store) -> Vec<Filter> {
    add(store, (0..4).map(|n| link_with(&format!("few{n}"), "few", n * 21))).await;
    // This owner has enough links for a search to go on to the index of words.
    add(store, (0..SEARCHED_LINKS + 500).map(|n| link_with(&format!("many{n}"), "many", 0))).await;
    index_block(store, store.stale_block().await.unwrap().unwrap()).await;
    add_crowd(store, 0..2100).await;
    let mut filters = [filters(Some("few"), 50), filters(Some("many"), 50)].concat();
    // The default domain and the active links have no index, so those lists read what the others do.
    filters.retain(|filter| filter.status != Some(Status::Active) && filter.domain != Some(DomainId::DEFAULT));
    filters
}

async fn add_crowd(store: &dyn Store, numbers: std::ops::Range<usize>) {
    // Ids take the shards in turn, so with an even period each kind of link would be in only half of them.
    let traits = [0b00_1111, 0b11_1111, 0b11_1111];
    add(store, numbers.map(|n| link_with(&format!("crowd{n}"), "crowd", traits[n % traits.len()]))).await;
}

/// `work` runs a list, and returns the rows or pages that the database has read for it. `slack` is what deeper trees may
/// add. `prepare` runs whenever links have been added.
async fn check(store: &dyn Store, slack: u64, prepare: impl AsyncFn(), work: impl AsyncFn(&Filter) -> u64) {
    let (filters, mut before, mut grown) = (fill(store).await, Vec::new(), Vec::new());
    prepare().await;
    for filter in &filters {
        before.push(work(filter).await);
    }
    assert!(before.iter().all(|&work| work > 0), "the work is counted");
    add_crowd(store, 2100..6000).await;
    prepare().await;
    for (filter, before) in filters.iter().zip(before) {
        let after = work(filter).await;
        grown.extend((after > before + slack).then(|| format!("{before} to {after}: {filter:?}")));
    }
    assert!(grown.is_empty(), "{} of {} lists have grown:\n{}", grown.len(), filters.len(), grown.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owners_lists_read_no_more_pages_of_sqlite_when_another_owner_has_more_links() {
    // SQLite reads one page with each call.
    let read_calls = || -> u64 {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse().ok()).unwrap()
    };
    let directory = tempfile::tempdir().unwrap();
    let store = open_sqlite(&directory).await;
    let pages_read = async |filter: &Filter| {
        // A new connection has no page in its cache.
        let db = open_reader(&store.file).unwrap();
        db.execute_batch("BEGIN; SELECT 1 FROM installation").unwrap();
        let before = read_calls();
        sqlite::reads::list(&db, filter).unwrap();
        read_calls() - before
    };
    check(&store, 4, async || {}, pages_read).await;
}

/// The planner is tried without statistics and with them, and with its plans for any values as well as for given ones.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn an_owners_lists_read_no_more_rows_of_postgresql_when_another_owner_has_more_links() {
    const ROWS_READ: &str = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::INT8 FROM pg_class WHERE relnamespace = 'public'::regnamespace";
    let engine = Engine::start("postgres");
    for preparation in ["SELECT 1", "ANALYZE links, labels"] {
        let store = open_postgres(&engine.url()).await.unwrap();
        let run = async |sql: &str| store.database.slow(async |db: Db| db.script(sql).await).await.unwrap();
        run("ALTER TABLE links SET (autovacuum_enabled = off); ALTER TABLE labels SET (autovacuum_enabled = off)")
            .await;
        let rows_read = async |filter: &Filter| {
            let count = async |db: Db| {
                db.script("BEGIN").await?;
                let before = db.one::<i64>(ROWS_READ, &[]).await?.unwrap();
                for plans in ["custom", "generic"] {
                    db.script(&format!("SET LOCAL plan_cache_mode = force_{plans}_plan")).await?;
                    postgres::reads::list(db.clone(), store.shards, filter).await?;
                }
                let after = db.one::<i64>(ROWS_READ, &[]).await?.unwrap();
                db.script("COMMIT").await.map(|()| (after - before).cast_unsigned())
            };
            store.database.slow(count).await.unwrap()
        };
        eprintln!("after {preparation}");
        check(&store, 20, async || run(preparation).await, rows_read).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn an_owners_lists_read_no_more_rows_of_cockroachdb_when_another_owner_has_more_links() {
    let engine = Engine::start("cockroach");
    let store = open_postgres(&engine.url()).await.unwrap();
    let rows_read = async |filter: &Filter| {
        let count = async |db: Db| {
            db.script("SET tracing = on, kv").await?;
            postgres::reads::list(db.clone(), store.shards, filter).await?;
            db.script("SET tracing = off").await?;
            let sql = "SELECT count(*) FROM [SHOW KV TRACE FOR SESSION] WHERE message LIKE 'fetched:%'";
            Ok(db.one::<i64>(sql, &[]).await?.unwrap().cast_unsigned())
        };
        store.database.slow(count).await.unwrap()
    };
    check(&store, 20, async || {}, rows_read).await;
}
