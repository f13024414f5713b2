//! ClickHouse with two shards of two replicas.

use carom_engines::Form;
use carom_testing::ClickHouseCluster;

use super::shared::{Installation, Place};
use super::*;

impl Place for ClickHouseCluster {
    fn url(&self) -> String {
        self.url()
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn a_cluster_gives_the_answers_of_one_server() {
    let cluster = ClickHouseCluster::start();
    shared::the_answers_are_those_of_the_embedded_stats_also_after_a_move(&cluster).await;
    shared::rivals_count_each_batch_once(&cluster).await;
    old_rows_go_first_and_leave_their_sums(Rig::new(Installation::new(&cluster).open().await, 8)).await;
    rows_are_looked_for_whatever_the_sizes_of_their_columns(&cluster).await;
}

/// ClickHouse plans a query by the sizes of the columns, so the plans of its shards may differ.
async fn rows_are_looked_for_whatever_the_sizes_of_their_columns(cluster: &ClickHouseCluster) {
    let installation = Installation::new(cluster);
    let (stats, address) = (installation.open().await, Form::CLICKHOUSE.parse(&installation.url).unwrap());
    stats.boots().await.unwrap();
    let rows = "SELECT toUInt8(intHash32(number)), toUInt64(1) FROM numbers(1000)";
    let insert = format!("INSERT INTO {}.clicks_shard (kind, weight) {rows}", address.path);
    for server in &cluster.servers {
        ureq::post(format!("http://127.0.0.1:{}/", server.port())).send(&insert).unwrap();
    }
    let refusal = stats.clear().await.unwrap_err().to_string();
    assert!(refusal.contains("has counted clicks already"), "{refusal}");
}
