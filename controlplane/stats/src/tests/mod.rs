//! The suite that every implementation of [`Stats`] must pass: its answers are compared with plain sums of the clicks.

mod cluster;
mod kafka;
mod queue;
mod rows;
mod shared;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::Progress;
use carom_link::{Code, DomainId, KeyBuf};
use carom_testing::Engine;
use carom_wire::{BatchId, Click, ClickBatch};
use tokio::sync::mpsc;

use self::queue::*;
use self::rows::*;
use crate::BatchOutcome::{Counted, Repeated};
use crate::*;

const DAY: i64 = 1440;
const START: i64 = 20_000 * DAY;
/// When every batch is delivered. It is far from the times at which the stats are tended, so a roll-up is always due.
const DELIVERED_MS: i64 = 2 * START * 60_000;
const AGENTS: [&str; 3] =
    ["Mozilla/5.0 (Windows NT 10.0) Firefox/133.0", "Mozilla/5.0 (iPhone) Safari/604.1", "curl/8.5.0"];

const QUERIES: [&str; 5] =
    ["", "", "qr", "utm_source=mail&utm_campaign=a+b", "qr=1&utm_source=poster&utm_medium=print"];

fn open_embedded(directory: &std::path::Path) -> SqliteStats {
    SqliteStats::open(directory, Staging::new(true, 1 << 20)).unwrap()
}

trait Counting: Stats {
    async fn apply(&self, batches: Arc<[EnrichedBatch]>, now_ms: i64) -> carom_engines::Result<Vec<BatchOutcome>> {
        Ok(self.count(Input::Batches(batches), now_ms).await?.outcomes)
    }

    async fn apply_log(&self, segments: Vec<LogSegment>, now_ms: i64) -> carom_engines::Result<usize> {
        Ok(self.count(Input::Segments(segments), now_ms).await?.rows.rows.len())
    }
}

impl<T: Stats + ?Sized> Counting for T {}

#[derive(Clone)]
struct Plain {
    link: usize,
    minute: i64,
    visitor: u64,
    agent: usize,
    referrer: String,
    query: &'static str,
}

fn key(link: usize) -> KeyBuf {
    KeyBuf::new(DomainId::DEFAULT, &Code::parse(&format!("c{link}")).unwrap(), false)
}

fn owner(link: usize) -> OwnerId {
    OwnerId::of(["ann", "bob", "cy"][link % 3])
}

fn stats_key(link: usize) -> StatsKey {
    StatsKey { owner: owner(link), key: key(link) }
}

fn click(link: usize, minute: i64) -> Plain {
    Plain { link, minute, visitor: 1, agent: 0, referrer: String::new(), query: "" }
}

/// Even links have the tag `even`.
fn batch(boot: u64, number: u64, clicks: &[Plain]) -> EnrichedBatch {
    let mut batch = ClickBatch::default();
    batch.id = BatchId { edge: "edge".into(), boot, number };
    batch.texts = AGENTS.map(|agent| agent.as_bytes().to_vec()).into();
    let mut attributions = Vec::new();
    for plain in clicks {
        batch.texts.extend([plain.query.into(), plain.referrer.clone().into_bytes()]);
        batch.push(&Click {
            key: key(plain.link).as_key(),
            time_ms: plain.minute * 60_000 + 59_999,
            visitor: plain.visitor,
            agent: plain.agent as u32,
            referrer: batch.texts.len() as u32 - 1,
            country: [*b"SE", [0; 2]][plain.visitor as usize % 2],
            prefetch: false,
            bot_address: false,
            destination: plain.visitor as u16 % 3 * 300,
            query: Some(batch.texts.len() as u32 - 2),
            version: 1,
        });
        let tags = if plain.link % 2 == 0 { vec!["even".to_owned()] } else { Vec::new() };
        let (owner, domain, campaign) = (owner(plain.link), DomainId::DEFAULT, Default::default());
        attributions.push(Some(Arc::new(Attribution { owner, domain, tags, campaign, own_target: 0 })));
    }
    EnrichedBatch::new(batch, attributions, &mut Default::default(), i64::MAX / 2).unwrap()
}

fn group(owner: OwnerId, tag: Option<&str>) -> Subject {
    Subject::Group { owner, domain: DomainId::DEFAULT, tag: tag.map(String::from) }
}

macro_rules! conformance {
    ($($check:ident),* $(,)?) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $check() {
                let directory = tempfile::tempdir().unwrap();
                super::$check(super::Rig::new(std::sync::Arc::new(super::open_embedded(directory.path())), 60)).await;
            }
        )*}

        async fn all_checks(engine: &impl shared::Place) {$(
            eprintln!(stringify!($check));
            $check(Rig::new(shared::Installation::new(engine).open().await, 8)).await;
        )*}
    };
}

conformance!(
    every_range_has_its_exact_sums_through_late_clicks_half_done_roll_ups_retention_and_an_erasure,
    a_batch_is_counted_once_however_often_it_arrives,
    an_empty_batch_announces_a_boot_and_tells_how_many_of_its_clicks_have_not_arrived,
    a_flood_of_referrers_is_bounded_and_keeps_the_frequent_ones,
    days_past_their_retention_leave_reports_but_not_the_total,
    clicks_are_kept_again_once_a_clock_that_ran_ahead_is_right,
    recent_clicks_outrank_many_old_ones,
    a_batch_that_was_overtaken_counts_once,
    filters_and_pages_find_exactly_their_clicks_wherever_the_rows_are,
    old_rows_go_first_and_leave_their_sums,
    an_edge_with_a_backlog_waits_for_nothing_but_its_commits,
    small_deliveries_share_a_commit_and_go_on_as_soon_as_it_is_full,
);

pub struct Rig {
    stats: Arc<dyn Stats>,
    clicks: Vec<Plain>,
    batches: u64,
    /// How many rounds the longest check has.
    rounds: usize,
    delivered_ms: i64,
}

impl Rig {
    fn new(stats: Arc<dyn Stats>, rounds: usize) -> Self {
        Self { stats, clicks: Vec::new(), batches: 0, rounds, delivered_ms: DELIVERED_MS }
    }

    async fn add(&mut self, clicks: Vec<Plain>) {
        self.batches += 1;
        assert_eq!(
            self.stats.apply([batch(1, self.batches, &clicks)].into(), self.delivered_ms).await.unwrap(),
            [Counted]
        );
        self.clicks.extend(clicks);
    }

    async fn tend(&self, minute: i64, retention: Retention, steps: usize) {
        for _ in 0..steps {
            if self.stats.tend(minute * 60_000, retention).await.unwrap() == Progress::Done {
                return;
            }
        }
    }

    async fn report(&self, subject: Subject, minutes: Range<i64>, by_minute: bool) -> Report {
        self.stats.report(Question { subjects: vec![subject], minutes, by_minute }).await.unwrap()
    }

    /// Checks a link, an owner, a tag and everyone. Returns the range that was summed.
    async fn check(&self, link: usize, asked: Range<i64>, by_minute: bool) -> Range<i64> {
        let subjects: [(Subject, &(dyn Fn(usize) -> bool + Sync)); 4] = [
            (Subject::Link(stats_key(link)), &|other| other == link),
            (group(owner(link), None), &|other| other % 3 == link % 3),
            (group(OwnerId::EVERYONE, Some("even")), &|other| other % 2 == 0),
            (group(OwnerId::EVERYONE, None), &|_| true),
        ];
        let mut summed = asked.clone();
        for (subject, covers) in subjects {
            let report = self.report(subject.clone(), asked.clone(), by_minute).await;
            summed = report.minutes.clone();
            let within = self.clicks.iter().filter(|click| covers(click.link) && summed.contains(&click.minute));
            let (bots, people): (Vec<_>, Vec<_>) = within.partition(|click| click.agent == 2);
            let visitors: BTreeSet<_> = people.iter().map(|click| click.visitor).collect();
            let expected = [people.len(), bots.len(), visitors.len()].map(|count| count as u64);
            assert_eq!([report.clicks, report.bots, report.uniques], expected, "{subject:?} in {summed:?}");

            let (step, shown_from) = if by_minute { (1, report.minutes_kept_from) } else { (15, 0) };
            let shown = people.iter().filter(|click| click.minute >= shown_from);
            let points = report.points.iter().map(|&(minute, clicks)| (minute / step, clicks));
            assert_eq!(sums(points), sums(shown.map(|click| (click.minute / step, 1))), "{subject:?} in {summed:?}");
            let referrers = report.values.iter().filter(|value| value.0 == Dimension::Referrer);
            let expected = people.iter().map(|click| (click.referrer.as_bytes(), 1));
            assert_eq!(sums(referrers.map(|value| (&value.1[..], value.2))), sums(expected));
        }
        assert!(summed.start <= asked.start && asked.end <= summed.end);
        summed
    }
}

fn sums<K: Ord>(parts: impl Iterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    parts.filter(|part| part.1 > 0).for_each(|(key, count)| *sums.entry(key).or_default() += count);
    sums
}

async fn every_range_has_its_exact_sums_through_late_clicks_half_done_roll_ups_retention_and_an_erasure(mut rig: Rig) {
    let (mut rng, mut now) = (fastrand::Rng::with_seed(4), START);
    let hours = |hours: u64| Some(Duration::from_secs(hours * 3600));
    let retention = Retention { minutes: hours(5), hours: hours(50), ..Retention::default() };
    let mut widened = 0;
    for round in 0..rig.rounds {
        now += [1, 9, 40, 30_000 / rig.rounds as i64][rng.usize(..4)];
        // Now and then enough links for one bucket to take several steps.
        let (count, links) = if round % 10 == 9 { (900, 900) } else { (40, 12) };
        let clicks = (0..count).map(|_| Plain {
            link: rng.usize(..links),
            minute: now - if rng.u8(..8) == 0 { rng.i64(0..4 * DAY) } else { 0 },
            visitor: rng.u64(..500),
            agent: rng.usize(..3),
            referrer: format!("r{}.example", rng.u8(..20)),
            query: QUERIES[rng.usize(..QUERIES.len())],
        });
        rig.add(clicks.collect()).await;
        rig.tend(now, retention, [0, 3, 76, 80, 1000][rng.usize(..5)]).await;
        if round % 20 == 5 {
            rig.stats.erase(owner(1)).await.unwrap();
            rig.clicks.retain(|click| click.link % 3 != 1);
        }
        let from = now - [20, 400, 6 * DAY].map(|span| rng.i64(0..span))[rng.usize(..3)];
        let asked = from..rng.i64(from + 1..now + 30);
        widened += usize::from(rig.check(rng.usize(..12), asked.clone(), round % 3 == 0).await != asked);
        rig.check(rng.usize(..12), 0..LAST_MINUTE, false).await;

        let people = |link| rig.clicks.iter().filter(|click| click.link == link && click.agent != 2).count() as u64;
        let totals = rig.stats.totals((0..12).map(stats_key).collect()).await.unwrap();
        assert_eq!(totals, (0..12).map(people).collect::<Vec<_>>());
    }
    assert!((1..rig.rounds * 3 / 4).contains(&widened), "{widened}");
}

async fn a_batch_is_counted_once_however_often_it_arrives(rig: Rig) {
    let of = |boot, number, link, count| batch(boot, number, &vec![click(link, START); count]);
    rig.stats.apply([of(1, 1, 0, 3)].into(), DELIVERED_MS).await.unwrap();
    let again = [of(1, 1, 0, 3), of(1, 2, 1, 5), of(1, 2, 1, 5), of(2, 1, 0, 1)];
    assert_eq!(rig.stats.apply(again.into(), DELIVERED_MS).await.unwrap(), [Repeated, Counted, Repeated, Counted]);
    assert_eq!(rig.stats.totals([0, 2, 1].map(stats_key).into()).await.unwrap(), [4, 0, 5]);
}

async fn a_batch_that_was_overtaken_counts_once(rig: Rig) {
    let numbers = [1, 5, 3, 3, 6, 2, 4, 2, 1];
    let outcomes =
        rig.stats.apply(numbers[..4].iter().map(|&number| batch(1, number, &[click(0, START)])).collect(), 0).await;
    assert_eq!(outcomes.unwrap(), [Counted, Counted, Counted, Repeated]);
    let outcomes =
        rig.stats.apply(numbers[4..].iter().map(|&number| batch(1, number, &[click(0, START)])).collect(), 0).await;
    assert_eq!(outcomes.unwrap(), [Counted, Counted, Counted, Repeated, Repeated]);
    assert_eq!(rig.stats.totals(vec![stats_key(0)]).await.unwrap(), [6]);
}

async fn an_empty_batch_announces_a_boot_and_tells_how_many_of_its_clicks_have_not_arrived(rig: Rig) {
    let one = [click(0, START)];
    // Each batch's number, clicks, and counts of served and dropped ones; and then what is known of its boot.
    for (number, clicks, served, dropped, expected) in [
        (0, &one[..0], 0, 0, (0, 0)),
        (1, &one[..], 3, 2, (1, 2)),
        (1, &one[..0], 3, 2, (1, 2)),
        (3, &one[..], 14, 2, (2, 12)),
        (4, &one[..0], 19, 7, (2, 17)),
    ] {
        let mut enriched = batch(1, number, clicks);
        (enriched.batch.served, enriched.batch.dropped) = (served, dropped);
        rig.stats.apply([enriched].into(), DELIVERED_MS).await.unwrap();
        let boots = rig.stats.boots().await.unwrap();
        assert_eq!(boots.iter().map(|boot| (boot.counted, boot.dropped)).collect::<Vec<_>>(), [expected], "{number}");
    }
}

async fn a_flood_of_referrers_is_bounded_and_keeps_the_frequent_ones(mut rig: Rig) {
    for round in 0..3 {
        let from =
            |n: u64| if n.is_multiple_of(10) { "real.example".into() } else { format!("spam{round}-{n}.example") };
        rig.add((0..2000).map(|n| Plain { referrer: from(n), visitor: round * 2000 + n, ..click(0, START) }).collect())
            .await;
        rig.tend(START + 2 * DAY, Retention::default(), 1000).await;
    }
    let report = rig.report(Subject::Link(stats_key(0)), 0..START + DAY, false).await;
    let referrers = top(&report, Dimension::Referrer, usize::MAX);
    assert_eq!((report.clicks, referrers.len(), referrers[0]), (6000, 250, (&b"real.example"[..], 600)));
}

async fn days_past_their_retention_leave_reports_but_not_the_total(mut rig: Rig) {
    rig.add(vec![click(0, START), click(0, START + 9 * DAY)]).await;
    let retention = Retention { days: Some(Duration::from_secs(5 * 86_400)), ..Retention::default() };
    rig.tend(START + 10 * DAY, retention, 1000).await;
    for minutes in [0..START + 11 * DAY, START..START + 9 * DAY + 1] {
        assert_eq!(rig.report(group(owner(0), None), minutes, true).await.points, [(START + 9 * DAY, 1)]);
    }
    assert_eq!(rig.stats.totals(vec![stats_key(0)]).await.unwrap(), [2]);
}

async fn clicks_are_kept_again_once_a_clock_that_ran_ahead_is_right(mut rig: Rig) {
    let retention = Retention { days: Some(Duration::from_secs(86_400)), ..Retention::default() };
    rig.tend(START + 365 * DAY, retention, 1000).await;
    rig.tend(START, retention, 1000).await;
    rig.add(vec![click(0, START + 1)]).await;
    rig.tend(START + 5, retention, 1000).await;
    rig.check(0, 0..LAST_MINUTE, true).await;
}

async fn recent_clicks_outrank_many_old_ones(mut rig: Rig) {
    rig.add([vec![click(0, 0); 100], vec![click(1, 10 * DAY); 2], vec![click(2, 8 * DAY); 30]].concat()).await;
    let (pages, mut ranked) = mpsc::channel(4);
    rig.stats.rank(10 * DAY * 60_000, pages).await.unwrap();
    assert_eq!(ranked.recv().await.unwrap(), [2, 1, 0].map(|link| key(link).into_bytes()));
    assert_eq!(rig.stats.last_days([2, 3].map(stats_key).into()).await.unwrap(), [Some(8), None]);
}
