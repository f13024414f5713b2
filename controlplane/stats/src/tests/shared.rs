//! The suite on the real engines, and what only shared stats must do.

use carom_engines::Form;
use carom_store::SqliteStore;
use carom_wire::UnknownCode;
use futures_util::future::join_all;

use super::*;

/// Where new stats can be made.
pub trait Place {
    fn url(&self) -> String;

    /// Returns once every replica has what a migration has copied to that address.
    fn await_replicas(&self, _url: &str) {}
}

impl Place for Engine {
    fn url(&self) -> String {
        self.url()
    }
}

/// New stats, with a store for ClickHouse's ledger.
pub struct Installation {
    pub url: String,
    store: tokio::sync::OnceCell<Arc<SqliteStore>>,
}

impl Installation {
    pub fn new(place: &impl Place) -> Self {
        Self::at(place.url())
    }

    pub fn at(url: String) -> Self {
        Self { url, store: Default::default() }
    }

    /// As one more control plane would.
    pub async fn open(&self) -> Arc<dyn SharedStats> {
        if let Ok(address) = Form::STORE.parse(&self.url) {
            return Arc::new(PostgresStats::open(&address, Staging::new(true, 0)).await.unwrap());
        }
        // The folder is left behind, since the stats outlive this.
        let open = async || {
            Arc::new(SqliteStore::open(&tempfile::tempdir().unwrap().keep(), Default::default()).await.unwrap())
        };
        let store = self.store.get_or_init(open).await.clone();
        Arc::new(ClickHouseStats::new(&Form::CLICKHOUSE.parse(&self.url).unwrap(), store).unwrap())
    }
}

macro_rules! on_each_engine {
    ($($test:ident: $name:literal),*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "make test-cluster"]
        async fn $test() {
            let engine = Engine::start($name);
            all_checks(&engine).await;
            the_answers_are_those_of_the_embedded_stats_also_after_a_move(&engine).await;
            rivals_count_each_batch_once(&engine).await;
        }
    )*};
}

on_each_engine!(on_postgresql: "postgres", on_cockroachdb: "cockroach", on_clickhouse: "clickhouse", on_current_clickhouse: "chdb");

/// Each visitor comes in one round only.
async fn deliver(stats: &dyn Stats, round: u64) -> (Vec<BatchOutcome>, usize) {
    let mut rng = fastrand::Rng::with_seed(round);
    let mut clicks = |count| -> Vec<_> {
        let plain = |_| Plain {
            link: rng.usize(..9),
            minute: START + rng.i64(0..3 * DAY),
            visitor: round * 100 + rng.u64(..100),
            agent: rng.usize(..3),
            referrer: ["", "a.example", "b.example"][rng.usize(..3)].into(),
            query: QUERIES[rng.usize(..QUERIES.len())],
        };
        (0..count).map(plain).collect()
    };
    let mut sent = batch(1, round, &clicks(300));
    let unknown = |path: &[u8]| UnknownCode { path: path.into(), requests: 3, time_ms: (START + 5) * 60_000 };
    sent.batch.unknown = vec![unknown(b"/it's%00%5C%FF"), unknown(b"")];
    let segments = [65_500 + 30 * round, 65_520].map(|first_number| LogSegment {
        boot: u64::MAX,
        first_number,
        clicks: batch(0, 0, &clicks(40)),
    });
    (
        stats.apply([sent].into(), DELIVERED_MS).await.unwrap(),
        stats.apply_log(segments.into(), DELIVERED_MS).await.unwrap(),
    )
}

async fn answers(stats: &dyn Stats) -> Vec<String> {
    let boots =
        stats.boots().await.unwrap().into_iter().map(|boot| (boot.edge, boot.boot, boot.counted)).collect::<Vec<_>>();
    let totals = stats.totals((0..10).map(stats_key).collect()).await.unwrap();
    let mut answers = vec![format!("{boots:?} {totals:?}")];
    for subject in [
        Subject::Link(stats_key(2)),
        group(owner(0), Some("even")),
        group(OwnerId::EVERYONE, None),
        Subject::UnknownCodes,
    ] {
        for (minutes, step) in [(0..LAST_MINUTE, 15), (START + 3..START + 2 * DAY + 700, 1)] {
            let question = Question { subjects: vec![subject.clone()], minutes, by_minute: step == 1 };
            let Report { clicks, bots, uniques, points, values, .. } = stats.report(question).await.unwrap();
            let points = sums(points.into_iter().map(|point| (point.0 / step, point.1)));
            let values = sums(values.into_iter().map(|value| ((value.0 as u8, value.1), value.2)));
            answers.push(format!("{subject:?}: {clicks} {bots} {uniques} {values:?} {points:?}"));
        }
    }
    let scans = Selection {
        filters: vec![Dimension::Via.filter("via", "qr").unwrap()],
        ..Selection::all_of(OwnerId::EVERYONE)
    };
    // Visitors from before and after a move to ClickHouse are told apart, and no visitor comes in both here.
    let Report { clicks, bots, uniques, values, .. } = stats.filtered_report(&scans, false).await.unwrap();
    answers.push(format!(
        "{clicks} {bots} {uniques} {:?}",
        sums(values.into_iter().map(|value| ((value.0 as u8, value.1), value.2)))
    ));
    answers.push(format!("{:?}", read_log(stats, &scans, 170).await));
    answers
}

pub async fn the_answers_are_those_of_the_embedded_stats_also_after_a_move(engine: &impl Place) {
    let (directory, installation) = (tempfile::tempdir().unwrap(), Installation::new(engine));
    let (embedded, shared) = (open_embedded(directory.path()), installation.open().await);
    let compare = async || {
        answers(&embedded)
            .await
            .iter()
            .zip(answers(&*shared).await)
            .for_each(|(ours, theirs)| assert_eq!(*ours, theirs))
    };
    deliver(&embedded, 1).await;
    for _ in 0..2 {
        embedded.copy_to(&*shared, DELIVERED_MS).await.unwrap();
        engine.await_replicas(&installation.url);
    }
    compare_domain(&embedded, &*shared, DomainId::DEFAULT).await.unwrap();
    let empty = Installation::new(engine).open().await;
    assert!(compare_domain(&embedded, &*empty, DomainId::DEFAULT).await.is_err());
    for round in [1, 2, 3, 2] {
        assert_eq!(deliver(&embedded, round).await, deliver(&*shared, round).await);
        while round == 3
            && shared.tend((START + 4 * DAY) * 60_000, Retention::default()).await.unwrap() == Progress::More
        {}
        if round == 2 {
            compare().await;
        }
    }
    tokio::try_join!(embedded.erase(owner(1)), shared.erase(owner(1))).unwrap();
    compare().await;
}

pub async fn rivals_count_each_batch_once(engine: &impl Place) {
    let installation = Installation::new(engine);
    let rivals = [installation.open().await, installation.open().await, installation.open().await];
    let count = async |stats: &Arc<dyn SharedStats>| {
        let mut new = 0;
        for number in 1..=8 {
            new += usize::from(
                stats.apply([batch(1, number, &vec![click(0, START); 5])].into(), DELIVERED_MS).await.unwrap()
                    == [Counted],
            );
            stats.tend(START * 60_000, Retention::default()).await.unwrap();
        }
        new
    };
    assert_eq!(join_all(rivals.iter().map(count)).await.into_iter().sum::<usize>(), 8);
    assert_eq!(rivals[0].totals(vec![stats_key(0)]).await.unwrap(), [40]);
}
