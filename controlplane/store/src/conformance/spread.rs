//! CockroachDB cuts each index into ranges of equal size, and one node takes all the writes to a range.

use std::collections::{BTreeMap, HashSet};

use carom_model::idempotency::SavedReply;
use carom_model::visits::spend;

use super::*;
use crate::traits::{KeyedReply, LinkReads, LinkWrites, Outbox};

const RANGES: usize = 16;
const WRITES: usize = 150;

/// One owner's links with one tag, as time goes on. That is the worst case, since their keys begin alike.
async fn write(store: &PostgresStore, numbers: std::ops::Range<usize>) {
    for number in numbers {
        let at = Timestamp::from_second(NOW.as_second() + number as i64 / 10).unwrap();
        let random = format!("{:016x}", fastrand::Rng::with_seed(number as u64).u64(..));
        let mut new = Link { tags: vec!["sms".into()], max_visits: Some(9), ..link(&random, "ann") };
        new.behaviour.expires_at = Some(at.as_second() + 86_400);
        let to_save = Some(SavedReply { fingerprint: [0; 32], results: String::new() });
        let reply = Some(KeyedReply { owner: "ann".into(), key: random.clone(), to_save });
        assert_eq!(store.insert(Insertion { reply, at, ..insertion([new]) }).await.unwrap(), Inserted::Stored);
        let made = find(store, &random).await.unwrap();
        let visit = spend(made.clone(), &[u64::from_str_radix(&random, 16).unwrap()], HashSet::new(), at).change;
        for change in [visit, revision(&made, |link| link.title = Some("new".into()))] {
            assert_eq!(try_change(store, change).await, Put::Stored);
        }
    }
    assert!(store.by_ids(vec![LinkId(1)]).await.unwrap().is_empty(), "ids are not counted");
}

/// The keys of every index in the database, each in its own order.
async fn keys_by_index(db: Db) -> Result<BTreeMap<String, Vec<String>>> {
    // CockroachDB lists the columns that it has added from the primary key in a random order.
    let sql = "SELECT table_name::TEXT, index_name::TEXT, column_name::TEXT FROM information_schema.statistics
        WHERE table_schema = 'public' AND storing = 'NO'
        ORDER BY 1, 2, implicit, CASE WHEN implicit = 'NO' THEN seq_in_index END, 3";
    let (mut columns, mut keys) = (BTreeMap::<(String, String), Vec<String>>::new(), BTreeMap::new());
    for row in db.rows(sql, &[]).await? {
        columns.entry((row.get(0), row.get(1))).or_default().push(format!("\"{}\"", row.get::<_, &str>(2)));
    }
    for ((table, index), columns) in columns {
        let columns = columns.join(", ");
        let sql = format!("SELECT json_build_array({columns})::TEXT FROM {table} ORDER BY {columns}");
        keys.insert(format!("{table}@{index}"), db.all(&sql, &[]).await?);
    }
    Ok(keys)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn no_index_of_cockroachdb_sends_most_of_its_inserts_to_one_range() {
    let engine = Engine::start("cockroach");
    let store = open_postgres(&engine.url()).await.unwrap();
    store.add_webhook(outbox::hook("ann")).await.unwrap();
    write(&store, 0..WRITES).await;
    let before = store.database.slow(keys_by_index).await.unwrap();
    write(&store, WRITES..2 * WRITES).await;

    let mut busiest_percents = BTreeMap::new();
    for (index, keys) in store.database.slow(keys_by_index).await.unwrap() {
        let (old, mut passed, mut inserts) = (before[&index].iter().collect::<HashSet<_>>(), 0, [0; RANGES]);
        for key in &keys {
            if old.contains(key) {
                passed += 1;
            } else {
                inserts[passed * RANGES / (old.len() + 1)] += 1;
            }
        }
        let (all, busiest) = (inserts.iter().sum::<usize>(), inserts.iter().max().unwrap());
        busiest_percents.extend((all >= WRITES / 2).then(|| (index, busiest * 100 / all)));
    }
    eprintln!("The busiest of {RANGES} ranges gets this percentage of the inserts: {busiest_percents:#?}");
    let tables: HashSet<_> = busiest_percents.keys().filter_map(|index| index.split('@').next()).collect();
    let growing = "changes claims granted_visits idempotency_keys labels link_history links messages stale_words";
    assert_eq!(tables, growing.split(' ').collect());
    assert!(busiest_percents.values().all(|&percent| percent <= 30));
}
