//! The checks of filters and the click log, and of the files in which the embedded stats keep their rows.

use carom_model::click::ClickId;

use super::*;

/// A click's link, minute, referrer, via, source and bot, as the log shows them.
type Shown = (Vec<u8>, i64, String, String, String, bool);

fn shown(click: &Plain) -> Shown {
    let via = if click.query.starts_with("qr") { "qr" } else { "link" };
    let source = ["mail", "poster"].into_iter().find(|name| click.query.contains(name)).unwrap_or("none");
    (key(click.link).into_bytes(), click.minute, click.referrer.clone(), via.into(), source.into(), click.agent == 2)
}

fn shown_rows(all: &Rows) -> Vec<Shown> {
    let shown = |row: &Row| {
        let [referrer, via, source] =
            [Dimension::Referrer, Dimension::Via, Dimension::UtmSource].map(|one| all.name(row, one));
        (all.key(row).into_bytes(), row.time_ms / 60_000, referrer, via, source, row.is_bot)
    };
    all.rows.iter().map(shown).collect()
}

async fn read_on(stats: &dyn Stats, selection: &Selection, after: &mut Option<ClickId>, limit: usize) -> Vec<Shown> {
    let mut clicks = Vec::new();
    loop {
        let page = stats.clicks(selection, PageQuery::after(*after, limit)).await.unwrap().unwrap();
        assert!(page.rows.rows.len() <= limit && page.rows.rows.is_sorted_by(|a, b| a.id < b.id));
        clicks.extend(shown_rows(&page.rows));
        *after = Some(page.next);
        if !page.has_more {
            return clicks;
        }
    }
}

pub async fn read_log(stats: &dyn Stats, selection: &Selection, limit: usize) -> Vec<Shown> {
    read_on(stats, selection, &mut None, limit).await
}

pub fn random_clicks(rng: &mut fastrand::Rng, count: usize, minutes: Range<i64>) -> Vec<Plain> {
    let plain = |_| Plain {
        link: rng.usize(..12),
        minute: rng.i64(minutes.clone()),
        visitor: rng.u64(..500),
        agent: rng.usize(..3),
        referrer: format!("r{}.example", rng.u8(..3)),
        query: QUERIES[rng.usize(..QUERIES.len())],
    };
    (0..count).map(plain).collect()
}

fn everything() -> Selection {
    Selection::all_of(OwnerId::EVERYONE)
}

pub async fn filters_and_pages_find_exactly_their_clicks_wherever_the_rows_are(mut rig: Rig) {
    let filtered = |names: &[(Dimension, &str)], base: Selection| Selection {
        filters: names.iter().map(|(dimension, name)| dimension.filter("", name).unwrap()).collect(),
        ..base
    };
    let one_link = Selection { link: Some(key(4)), ..Selection::all_of(owner(4)) };
    let one_hour =
        Selection { tag: Some("even".into()), times_ms: (START + 60) * 60_000..(START + 120) * 60_000, ..everything() };
    type Takes = fn(&Plain) -> bool;
    let cases: [(Selection, Takes); 4] = [
        (filtered(&[(Dimension::Via, "qr"), (Dimension::Country, "se")], everything()), |click| {
            click.query.starts_with("qr") && click.visitor % 2 == 0
        }),
        (filtered(&[(Dimension::Referrer, "www.r1.example")], one_link), |click| {
            click.link == 4 && click.referrer == "r1.example"
        }),
        (filtered(&[(Dimension::UtmSource, "none"), (Dimension::Country, "unknown")], one_hour), |click| {
            click.link % 2 == 0
                && (60..120).contains(&(click.minute - START))
                && click.query.len() < 3
                && click.visitor % 2 == 1
        }),
        (
            filtered(&[(Dimension::UtmCampaign, "a b"), (Dimension::Browser, "Safari")], Selection::all_of(owner(0))),
            |click| click.link % 3 == 0 && click.query.contains("a+b") && click.agent == 1,
        ),
    ];
    let (mut rng, mut cursor) = (fastrand::Rng::with_seed(18), None);
    for round in 0..6 {
        // The embedded stats have several row groups in a file from the second round on.
        let new = random_clicks(&mut rng, if round == 1 && rig.rounds > 8 { 40_000 } else { 600 }, START..START + 180);
        rig.add(new[..200].to_vec()).await;
        rig.add(new[200..].to_vec()).await;
        assert!(
            read_on(&*rig.stats, &everything(), &mut cursor, new.len() / 4).await
                == Vec::from_iter(new.iter().map(shown))
        );
        rig.tend(START + 200, Retention::default(), [0, 1000][round % 2]).await;
        if round == 4 {
            rig.stats.erase(owner(2)).await.unwrap();
            rig.clicks.retain(|click| click.link % 3 != 2);
        }
        for (selection, takes) in &cases {
            let taken: Vec<_> = rig.clicks.iter().filter(|click| takes(click)).collect();
            let mut expected: Vec<_> = taken.iter().map(|click| shown(click)).collect();
            assert!(!taken.is_empty() && read_log(&*rig.stats, selection, 1 + taken.len() / 3).await == expected);
            let newest = PageQuery { is_newest_first: true, ..PageQuery::after(None, 3) };
            let page = rig.stats.clicks(selection, newest).await.unwrap().unwrap();
            expected.reverse();
            assert_eq!((shown_rows(&page.rows), page.has_more), (expected[..expected.len().min(3)].to_vec(), false));

            let report = rig.stats.filtered_report(selection, true).await.unwrap();
            let people = || taken.iter().filter(|click| click.agent != 2);
            let visitors = people().map(|click| click.visitor).collect::<BTreeSet<_>>().len();
            let expected = [people().count(), taken.len() - people().count(), visitors].map(|count| count as u64);
            assert_eq!([report.clicks, report.bots, report.uniques], expected, "{selection:?}");
            assert_eq!(sums(report.points.iter().copied()), sums(people().map(|click| (click.minute, 1))));
            let sources = top(&report, Dimension::UtmSource, 9).into_iter();
            let sources = sources.map(|(value, clicks)| (Dimension::UtmSource.name_of(value), clicks));
            assert_eq!(sums(sources), sums(people().map(|click| (shown(click).4, 1))));
        }
    }
    assert_eq!(read_log(&*rig.stats, &everything(), 10_000).await.len(), rig.clicks.len());
}

pub async fn old_rows_go_first_and_leave_their_sums(mut rig: Rig) {
    let rows = RowRetention { period: Some(Duration::from_secs(3 * 3600)), size_bytes: None };
    let (mut rng, mut cursors) = (fastrand::Rng::with_seed(19), Vec::new());
    // More rounds than the rolls that ClickHouse merges.
    for hour in 0..16 {
        let start = START + 60 * hour;
        rig.delivered_ms = (start + 30) * 60_000;
        rig.add(random_clicks(&mut rng, 50, start..start + 30)).await;
        rig.tend(start + 59, Retention { rows, ..Retention::default() }, 1000).await;
        let page = rig.stats.clicks(&everything(), PageQuery::after(None, 1000)).await.unwrap().unwrap();
        let kept: Vec<_> = rig.clicks.iter().filter(|click| click.minute >= start - 120).map(shown).collect();
        assert_eq!(shown_rows(&page.rows), kept, "{hour}");
        cursors.push(page.next);
    }
    let follows =
        async |hour: usize| rig.stats.clicks(&everything(), PageQuery::after(Some(cursors[hour]), 1)).await.unwrap();
    assert!(follows(11).await.is_none() && follows(12).await.is_some());
    let report = rig.stats.filtered_report(&everything(), false).await.unwrap();
    assert!((START + 12 * 60..=START + 13 * 60).contains(&(report.rows_from_ms / 60_000)), "{}", report.rows_from_ms);
    assert_eq!(report.clicks + report.bots, 150);
    for asked in [0..LAST_MINUTE, START + 67..START + 14 * 60 + 7] {
        assert_eq!(rig.check(1, asked.clone(), true).await, asked);
    }
}

fn files_in(directory: &std::path::Path) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(directory.join(CLICKS_FOLDER)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn files_stay_few_and_within_their_size_and_a_crash_leaves_no_second_copy() {
    let (directory, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(20));
    let mut rig = Rig::new(Arc::new(open_embedded(directory.path())), 0);
    for _ in 0..40 {
        rig.add(random_clicks(&mut rng, 100, START..START + 9)).await;
        rig.tend(START + 9, Retention::default(), 1000).await;
    }
    let files = files_in(directory.path());
    assert!(files.len() <= 6, "{files:?}");
    // As if a file had been written, and its commit had not followed.
    let orphan = files[0].with_file_name("0-1.parquet");
    std::fs::copy(&files[0], &orphan).unwrap();
    rig.stats = Arc::new(open_embedded(directory.path()));
    assert_eq!(read_log(&*rig.stats, &everything(), 1500).await.len(), 4000);

    let rows = RowRetention { period: None, size_bytes: Some(40_000) };
    for _ in 0..40 {
        rig.add(random_clicks(&mut rng, 100, START..START + 9)).await;
        rig.tend(START + 9, Retention { rows, ..Retention::default() }, 1000).await;
    }
    let size_bytes: u64 = files_in(directory.path()).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!((25_000..=40_000).contains(&size_bytes) && !orphan.exists(), "{size_bytes}");
    let kept = read_log(&*rig.stats, &everything(), 1500).await;
    assert!(!kept.is_empty() && Vec::from_iter(rig.clicks.iter().map(shown)).ends_with(&kept));
}
