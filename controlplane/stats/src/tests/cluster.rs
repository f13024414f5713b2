//! ClickHouse with two shards of two replicas.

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
}
