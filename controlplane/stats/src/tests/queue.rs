//! How many commits the deliveries take on their way through a [`DeliveryQueue`].

use futures_util::future::try_join_all;
use tokio::task::JoinHandle;

use super::*;

/// Longer than any test, so a test ends only if no delivery waits for the linger to be over.
const ENDLESS_LINGER: Duration = Duration::from_secs(86_400);

/// A test that is stuck in the linger fails after this long.
const STUCK: Duration = Duration::from_secs(300);

/// These fill an edge's delivery.
const FULL_CLICKS: usize = 10_000;

/// Counts the deliveries. Once the sender is dropped, the task returns how many of them each commit had.
fn start(stats: Arc<dyn Stats>) -> (DeliverySender, JoinHandle<Vec<usize>>) {
    let (sender, mut queue) = DeliveryQueue::open(ENDLESS_LINGER);
    let (tags, campaign, own_target) = Default::default();
    let attribution =
        Some(Arc::new(Attribution { owner: owner(0), domain: DomainId::DEFAULT, tags, campaign, own_target }));
    let enrich = move |batch: ClickBatch| {
        let attributions = vec![attribution.clone(); batch.len()];
        EnrichedBatch::new(batch, attributions, &mut AgentCache::default(), DELIVERED_MS).unwrap()
    };
    let count = async move {
        let mut commits = Vec::new();
        while let Some(group) = queue.next_group().await {
            commits.push(group.len());
            let (batches, replies): (Vec<_>, Vec<_>) = group.into_iter().map(|one| (one.batches, one.reply)).unzip();
            let batches = batches.into_iter().flatten().map(&enrich).collect();
            let outcome = stats.apply(batches, DELIVERED_MS).await.map(drop);
            replies.into_iter().for_each(|reply| reply.send(outcome.clone()).unwrap());
        }
        commits
    };
    (sender, tokio::spawn(count))
}

/// Sends one delivery from each boot at the same time, and waits for all acknowledgements.
async fn deliver(sender: &DeliverySender, boots: Range<u64>, number: u64, clicks: usize) {
    let all = boots.map(|boot| sender.deliver(vec![batch(boot, number, &vec![click(0, START); clicks]).batch]));
    tokio::time::timeout(STUCK, try_join_all(all)).await.unwrap().unwrap();
}

pub async fn an_edge_with_a_backlog_waits_for_nothing_but_its_commits(rig: Rig) {
    let (sender, commits) = start(rig.stats.clone());
    for number in 1..=10 {
        deliver(&sender, 1..2, number, FULL_CLICKS).await;
    }
    drop(sender);
    assert_eq!(commits.await.unwrap(), [1; 10]);
    assert_eq!(rig.stats.totals(vec![stats_key(0)]).await.unwrap(), [10 * FULL_CLICKS as u64]);
}

pub async fn small_deliveries_share_a_commit_and_go_on_as_soon_as_it_is_full(rig: Rig) {
    let (sender, commits) = start(rig.stats.clone());
    deliver(&sender, 1..2, 1, 1).await;
    for number in 2..=3 {
        deliver(&sender, 1..257, number, 1).await;
    }
    tokio::join!(biased; deliver(&sender, 1..4, 4, 1), deliver(&sender, 4..5, 4, FULL_CLICKS));
    drop(sender);
    assert_eq!(commits.await.unwrap(), [1, 256, 256, 4]);
    assert_eq!(rig.stats.totals(vec![stats_key(0)]).await.unwrap(), [516 + FULL_CLICKS as u64]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make test-cluster"]
async fn clickhouse_gets_one_insert_for_each_commit_of_the_queue() {
    let engine = Engine::start("clickhouse");
    let stats = shared::Installation::new(&engine).open().await;
    small_deliveries_share_a_commit_and_go_on_as_soon_as_it_is_full(Rig::new(stats.clone(), 0)).await;
    let last = PageQuery { is_newest_first: true, ..PageQuery::after(None, 1) };
    let page = stats.clicks(&Selection::all_of(OwnerId::EVERYONE), last).await.unwrap().unwrap();
    // An id begins with its insert's number, and making the ledger takes the first.
    assert_eq!(page.rows.rows[0].id.0 >> 24, 1 + 4);
}

#[tokio::test]
async fn a_small_delivery_that_nothing_joins_is_committed_after_the_linger() {
    let (sender, mut queue) = DeliveryQueue::open(Duration::from_millis(250));
    for _ in 0..2 {
        let commit = async { queue.next_group().await.unwrap().remove(0).reply.send(Ok(())).unwrap() };
        assert!(tokio::join!(sender.deliver(Vec::new()), commit).0.is_ok());
    }
}
