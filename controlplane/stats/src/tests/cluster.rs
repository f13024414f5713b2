//! ClickHouse with two shards of two replicas.
//!
//! The tests' version, 18.16, has two rare faults of its own. When both replicas of a shard take up one `ALTER`, one of them
//! may stop following statements `ON CLUSTER`. And a `TRUNCATE` may hang while a replica is fetching a part.

use carom_engines::Form;
use carom_testing::ClickHouseCluster;
use parking_lot::Mutex;

use super::shared::{Installation, Place};
use super::*;

/// Its databases have their tables before any check alters one.
struct PreparedCluster {
    cluster: ClickHouseCluster,
    unused_urls: Mutex<Vec<String>>,
}

impl PreparedCluster {
    async fn start(databases: usize) -> Self {
        let (cluster, mut urls) = (ClickHouseCluster::start(), Vec::new());
        for _ in 0..databases {
            let installation = Installation::at(cluster.url());
            installation.open().await.boots().await.unwrap();
            urls.push(installation.url);
        }
        Self { cluster, unused_urls: urls.into() }
    }

    fn run_on_each_server(&self, url: &str, sql: &str) {
        let database = Form::CLICKHOUSE.parse(url).unwrap().path;
        for server in &self.cluster.servers {
            ureq::post(format!("http://127.0.0.1:{}/?database={database}", server.port())).send(sql).unwrap();
        }
    }
}

impl Place for PreparedCluster {
    fn url(&self) -> String {
        self.unused_urls.lock().pop().unwrap()
    }

    fn await_replicas(&self, url: &str) {
        for table in ["carried", "days", "clicks"] {
            self.run_on_each_server(url, &format!("SYSTEM SYNC REPLICA {table}_shard"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn a_cluster_gives_the_answers_of_one_server() {
    let cluster = PreparedCluster::start(5).await;
    shared::the_answers_are_those_of_the_embedded_stats_also_after_a_move(&cluster).await;
    shared::rivals_count_each_batch_once(&cluster).await;
    old_rows_go_first_and_leave_their_sums(Rig::new(Installation::new(&cluster).open().await, 8)).await;
    rows_are_looked_for_whatever_the_sizes_of_their_columns(&cluster).await;
}

/// ClickHouse plans a query by the sizes of the columns, so the plans of its shards may differ.
async fn rows_are_looked_for_whatever_the_sizes_of_their_columns(cluster: &PreparedCluster) {
    let installation = Installation::new(cluster);
    let rows = "SELECT toUInt8(intHash32(number)), toUInt64(1) FROM numbers(10000)";
    cluster.run_on_each_server(&installation.url, &format!("INSERT INTO clicks_shard (kind, weight) {rows}"));
    let refusal = installation.open().await.clear().await.unwrap_err().to_string();
    assert!(refusal.contains("has counted clicks already"), "{refusal}");
}
