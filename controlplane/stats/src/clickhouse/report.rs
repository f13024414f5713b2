//! Answers from a chain of rolls, and from the rows of the clicks that it lacks.

use std::collections::HashMap;
use std::ops::Range;

use carom_engines::Result;
use carom_model::limits::{RANKED_LINKS, TOTALS_TIMEOUT};

use super::client::{Session, listed, quoted};
use super::facts::{
    AGENT, BOT, BOTS, Conditions, Fact, LIFETIME, Level, MARKED, PERSON, QUARTER, UNKNOWN, most_frequent, selected,
};
use super::ledger::View;
use super::rolls::{Rolls, Series};
use super::rowbinary::Reader;
use crate::question::{Dimension, LinkTotal, Question, Report, StatsKey};
use crate::rollup::{Extents, MINUTE_MS, ReportBuilder, Resolution, damaged};
use crate::selection::Selection;

const DAY_MINUTES: i64 = 1440;

/// Queries whose rows are to be added up.
#[derive(Default)]
struct Sources {
    /// Each gives a dimension, a day, a value and a total.
    facts: Vec<String>,
    sketches: Vec<String>,
    /// Each gives a minute and its clicks.
    minutes: Vec<String>,
}

impl Sources {
    /// `clicks` is the expression that counts some rows.
    fn add_rows(&mut self, level: Level, condition: &str, clicks: &str) {
        for Fact { dimension, value, only } in level.facts(false) {
            let inner = format!(
                "SELECT day, {value} AS fact, {clicks} AS total FROM clicks WHERE {condition} AND {only} GROUP BY day, fact"
            );
            self.facts.push(format!(
                "SELECT toUInt8({dimension}) AS dimension, day, toString(fact) AS value, total FROM ({inner})"
            ));
        }
        self.sketches.push(format!(
            "SELECT uniqCombinedState(visitor) AS sketch FROM clicks WHERE {condition} AND kind = {PERSON}"
        ));
    }

    fn add_minutes_of_rows(&mut self, level: Level, condition: &str, clicks: &str) {
        let kind = if level == Level::UnknownCodes { UNKNOWN } else { PERSON };
        self.minutes.push(format!(
            "SELECT intDiv(time_ms, {MINUTE_MS}) AS at, {clicks} AS clicks FROM clicks WHERE {condition} AND kind = {kind} GROUP BY at"
        ));
    }

    async fn sum(self, session: Session<'_>, mut builder: ReportBuilder) -> Result<Report> {
        let [facts, sketches, minutes] =
            [&self.facts, &self.sketches, &self.minutes].map(|all| all.join(" UNION ALL "));
        let sums = format!(
            "SELECT dimension, toUInt32(if(dimension = {QUARTER}, day, 0)) AS at, value, sum(total) AS clicks FROM ({facts}) GROUP BY dimension, at, value"
        );
        let select = async |source: &str, sql: String| {
            if source.is_empty() { Ok(Reader(vec![].into())) } else { session.select(&sql).await }
        };
        let (sums, mut uniques, mut minutes) = tokio::try_join!(
            select(&facts, format!("SELECT * FROM ({sums}) {}", most_frequent("at", "clicks"))),
            select(&sketches, format!("SELECT uniqCombinedMerge(sketch) FROM ({sketches})")),
            select(&minutes, format!("SELECT * FROM ({minutes})")),
        )?;
        add(&mut builder, sums)?;
        while minutes.has_more() {
            builder.points.push((minutes.number::<8>()? as i64, minutes.number::<8>()?));
        }
        let report = builder.finish();
        // The two kinds of sketch do not merge, so a visitor from both before and after a migration counts twice.
        Ok(Report { uniques: report.uniques + if uniques.has_more() { uniques.number::<8>()? } else { 0 }, ..report })
    }
}

pub async fn report(session: Session<'_>, view: &View, question: &Question) -> Result<Report> {
    let (kept_from, rolls, mut sources) = (view.state.kept_from, Rolls::read(session).await?, Sources::default());
    let mut builder = ReportBuilder::new(question, Extents::rolled_up(kept_from));
    let Conditions { level, of_roll_ups, of_clicks } = Conditions::new(&question.subjects);
    // The conditions for some minutes among the sums or the sketches, for their chain, and among the rows beyond it.
    let conditions = |resolution: Resolution, Range { start, end }: &Range<i64>| {
        let (chain, start) = (rolls.chain(Series::of(resolution)), *start.max(&kept_from[2]));
        let days = format!("day >= {} AND day <= {}", start / DAY_MINUTES, end / DAY_MINUTES);
        let times = format!("{days} AND time_ms >= {} AND time_ms < {}", start * MINUTE_MS, end * MINUTE_MS);
        let buckets =
            format!("{of_roll_ups} AND resolution = {} AND minute >= {start} AND minute < {end}", resolution as u8);
        (
            buckets,
            chain.sums(),
            format!("{times} AND {of_clicks} AND turn > {} AND {} AND weight > 0", chain.through, view.counted()),
        )
    };
    for (resolution, minutes) in builder.parts(&[]) {
        let (buckets, chain, rows) = conditions(resolution, &minutes);
        sources.add_rows(level, &rows, "sum(weight)");
        sources.facts.push(format!(
            "SELECT dimension, toUInt32(intDiv(minute, {DAY_MINUTES})) AS day, value, total FROM sums WHERE {buckets} AND {chain} AND dimension != {LIFETIME}"
        ));
        sources.sketches.push(format!("SELECT sketch FROM sketches WHERE {buckets}"));
        if resolution == Resolution::Day {
            let (first, end) = (minutes.start.max(kept_from[2]) / DAY_MINUTES, minutes.end / DAY_MINUTES);
            let days = format!("{of_roll_ups} AND day >= {first} AND day < {end}");
            sources.facts.push(format!(
                "SELECT dimension, day, value, total FROM days WHERE {days} AND dimension != {LIFETIME}"
            ));
            sources.sketches.push(format!("SELECT sketch FROM visitors WHERE {days}"));
        }
    }
    if let Some(minutes) = &builder.by_minute {
        let (buckets, chain, rows) = conditions(Resolution::Minute, minutes);
        sources.add_minutes_of_rows(level, &rows, "sum(weight)");
        for table in [format!("sums WHERE {chain} AND dimension = {QUARTER} AND"), "carried WHERE".into()] {
            sources.minutes.push(format!(
                "SELECT toUInt64(minute) AS at, sum(total) AS clicks FROM {table} {buckets} GROUP BY at"
            ));
        }
    }
    add_imported(session, &mut builder, &of_roll_ups).await?;
    sources.sum(session, builder).await
}

pub async fn filtered_report(
    session: Session<'_>,
    view: &View,
    selection: &Selection,
    by_minute: bool,
) -> Result<Report> {
    let (gone, mut sources) = (Rolls::read(session).await?.gone(), Sources::default());
    let rows_from_ms = gone.before_ms.max(view.state.rows_from_ms);
    let rows = format!(
        "{} AND id > {} AND time_ms >= {rows_from_ms} AND {}",
        selected(selection),
        gone.through.0,
        view.counted()
    );
    let level = if selection.link.is_some() { Level::Links } else { Level::Groups };
    sources.add_rows(level, &rows, "count()");
    if by_minute {
        sources.add_minutes_of_rows(level, &rows, "count()");
    }
    let question = Question { subjects: Vec::new(), minutes: 0..0, by_minute };
    let report = sources.sum(session, ReportBuilder::new(&question, Extents::rolled_up([0; 3]))).await?;
    Ok(Report { rows_from_ms, ..report })
}

fn add(builder: &mut ReportBuilder, mut rows: Reader) -> Result<()> {
    while rows.has_more() {
        let (dimension, day, value, clicks) =
            (rows.number::<1>()? as u8, rows.number::<4>()? as i64, rows.bytes()?, rows.number::<8>()?);
        let number = || str::from_utf8(&value).ok().and_then(|text| text.parse::<u32>().ok()).ok_or_else(damaged);
        let sum = &mut builder.sum;
        match (dimension, Dimension::numbered(dimension)) {
            (BOTS, _) => sum.bots += clicks,
            (QUARTER, _) => {
                sum.clicks += clicks;
                let minute = day * DAY_MINUTES + i64::from(number()?) * Resolution::Quarter.minutes();
                builder.points.extend(builder.by_minute.is_none().then_some((minute, clicks)));
            }
            (AGENT, _) => {
                let parts =
                    [Dimension::System, Dimension::Browser, Dimension::Device].into_iter().zip(number()?.to_le_bytes());
                parts.for_each(|(dimension, value)| sum.count(dimension, &[value], clicks));
            }
            (MARKED, _) => {
                let bits = number()?;
                let marks = (0..).zip(Dimension::MARKS).filter(|(bit, _)| bits >> bit & 1 == 1);
                marks.for_each(|(_, dimension)| sum.count_marked(dimension, clicks));
            }
            (_, Some(Dimension::Country)) => sum.count_text(Dimension::Country, &value, clicks),
            (_, Some(Dimension::Destination)) => {
                sum.count(Dimension::Destination, &number()?.to_le_bytes()[..2], clicks)
            }
            (_, Some(dimension)) => sum.count(dimension, &value, clicks),
            (_, None) => {}
        }
    }
    Ok(())
}

/// Adds the aggregates that came from the embedded stats.
async fn add_imported(session: Session<'_>, builder: &mut ReportBuilder, of_roll_ups: &str) -> Result<()> {
    let part = |(resolution, minutes): (Resolution, std::ops::Range<i64>)| {
        format!(" OR resolution = {} AND minute >= {} AND minute < {}", resolution as u8, minutes.start, minutes.end)
    };
    let parts: String = builder.parts(&[]).into_iter().map(part).collect();
    let wanted = format!("FROM carried WHERE {of_roll_ups} AND (resolution > 2{parts})");
    // Those of all owners may be many, so they are read some owners at a time.
    let pages = session.select(&format!("SELECT sum(length(cell)) {wanted}")).await?.number::<8>()?.div_ceil(32 << 20);
    for page in 0..pages {
        let mut rows =
            session.select(&format!("SELECT resolution, minute, cell {wanted} AND owner % {pages} = {page}")).await?;
        while rows.has_more() {
            let resolution = *Resolution::ALL.get(rows.number::<1>()? as usize).ok_or_else(damaged)?;
            builder.add(resolution, rows.number::<4>()? as i64, &rows.bytes()?)?;
        }
    }
    Ok(())
}

/// A query for the scope, the owner, the day, the kind and the number of the clicks of some links.
async fn lifetimes(session: Session<'_>, view: &View, of_roll_ups: &str, of_clicks: &str) -> Result<String> {
    let (chain, counted) = (Rolls::read(session).await?.chain(Series::Days), view.counted());
    let (sums, through, dated) = (chain.sums(), chain.through, format!("dimension = {LIFETIME} AND {of_roll_ups}"));
    let rows = format!(
        "SELECT link, owner, day, kind, sum(weight) AS total FROM clicks WHERE turn > {through} AND {counted} AND {of_clicks} AND kind <= {BOT} AND weight > 0 GROUP BY link, owner, day, kind"
    );
    Ok(format!(
        "SELECT scope, owner, day, value, total FROM days WHERE {dated}
        UNION ALL SELECT scope, owner, toUInt32(intDiv(minute, {DAY_MINUTES})) AS day, value, total FROM sums WHERE {dated} AND {sums}
        UNION ALL SELECT concat('l', link) AS scope, owner, day, toString(kind) AS value, total FROM ({rows})"
    ))
}

pub async fn link_totals(session: Session<'_>, view: &View, links: &[StatsKey]) -> Result<Vec<LinkTotal>> {
    let scope = |link: &StatsKey| [b"l", link.key.as_key().as_bytes()].concat();
    let keys = |from: usize| links.iter().map(|link| quoted(&scope(link)[from..])).collect::<Vec<_>>().join(",");
    let owners = listed(links.iter().map(|link| link.owner.0).collect::<std::collections::BTreeSet<_>>());
    let (of_roll_ups, of_clicks) =
        (format!("scope IN ({})", keys(0)), format!("owner IN {owners} AND link IN ({})", keys(1)));
    let all = lifetimes(session, view, &of_roll_ups, &of_clicks).await?;
    let sql =
        format!("SELECT scope, owner, sumIf(total, value != '{BOT}'), max(day) FROM ({all}) GROUP BY scope, owner");
    let (mut rows, mut totals) = (session.select_within(&sql, TOTALS_TIMEOUT).await?, HashMap::<_, LinkTotal>::new());
    while rows.has_more() {
        totals
            .entry((rows.bytes()?, rows.number::<8>()?))
            .or_default()
            .add(rows.number::<8>()?, rows.number::<4>()? as i64);
    }
    Ok(links.iter().map(|link| totals.get(&(scope(link), link.owner.0)).copied().unwrap_or_default()).collect())
}

/// The scopes of links, those with the most recent clicks first.
pub async fn ranking(session: Session<'_>, view: &View, today: i64) -> Result<Reader> {
    let all = lifetimes(session, view, "1", "1").await?;
    let heat = format!("sum(total * exp2(least(0, toInt64(day) - {today})))");
    let sql = format!(
        "SELECT scope FROM ({all}) WHERE day + 64 > {today} GROUP BY scope ORDER BY {heat} DESC LIMIT {RANKED_LINKS}"
    );
    session.select(&sql).await
}
