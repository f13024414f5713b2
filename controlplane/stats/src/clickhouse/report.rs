//! Answers from the roll-ups of whole days, and from the rows of the clicks that those lack.

use std::collections::HashMap;

use carom_engines::Result;
use carom_model::limits::TOTALS_TIMEOUT;

use super::client::{Client, Reader, quoted};
use super::facts::{
    AGENT, BOT, BOTS, Conditions, Fact, LIFETIME, Level, PERSON, QUARTER, ROLLED, UNKNOWN, most_frequent,
};
use crate::question::{Dimension, LinkTotal, Question, Report, StatsKey};
use crate::rollup::{Extents, KeptFrom, MINUTE_MS, ReportBuilder, Resolution, damaged};

const DAY_MINUTES: i64 = 1440;

/// Answers as of the commit `last`.
pub async fn report(client: &Client, question: &Question, last: u64, kept_from: KeptFrom) -> Result<Report> {
    let mut builder = ReportBuilder::new(question, Extents::rolled_up(kept_from));
    let Conditions { level, of_roll_ups, of_clicks } = Conditions::new(&question.subjects);
    let (start, end) = (builder.minutes.start.max(kept_from[2]), builder.minutes.end);
    let (first_day, end_day) = (Resolution::Day.ceiling(start) / DAY_MINUTES, end / DAY_MINUTES);
    let whole_days = format!("day >= {first_day} AND day < {end_day}");
    let between = |start: i64, end: i64| {
        let days = format!("day >= {} AND day <= {}", start / DAY_MINUTES, end / DAY_MINUTES);
        format!("{days} AND time_ms >= {} AND time_ms < {}", start * MINUTE_MS, end * MINUTE_MS)
    };

    // One statement reads the sums and how far they reach, so that no roll-up can come in between.
    let rolled_up = format!(
        "SELECT dimension, day, value, total FROM days WHERE scope = '' OR {of_roll_ups} AND dimension != {LIFETIME} AND {whole_days}"
    );
    let rolled = add(&mut builder, client.select(&summed(&rolled_up)).await?)?;
    let mut parts = vec![format!("{whole_days} AND turn > {rolled}")];
    let rest = if first_day <= end_day {
        vec![(start, first_day * DAY_MINUTES), (end_day * DAY_MINUTES, end)]
    } else {
        vec![(start, end)]
    };
    parts.extend(rest.into_iter().filter(|(start, end)| start < end).map(|(start, end)| between(start, end)));
    let parts: Vec<_> = parts.into_iter().map(|part| format!("{part} AND {of_clicks} AND turn <= {last}")).collect();
    let facts = level.facts().into_iter().filter(|fact| fact.dimension != LIFETIME).flat_map(|Fact { dimension, value, only }| {
        parts.iter().map(move |part| {
            let inner = format!("SELECT day, {value} AS fact, sum(weight) AS total FROM clicks WHERE {part} AND {only} GROUP BY day, fact");
            format!("SELECT toUInt8({dimension}) AS dimension, day, toString(fact) AS value, total FROM ({inner})")
        })
    });
    let unrolled = summed(&facts.collect::<Vec<_>>().join(" UNION ALL "));
    let sketches = parts.iter().map(|part| {
        format!(" UNION ALL SELECT uniqCombinedState(visitor) AS sketch FROM clicks WHERE {part} AND kind = {PERSON}")
    });
    let uniques = format!(
        "SELECT uniqCombinedMerge(sketch) FROM (SELECT sketch FROM visitors WHERE {of_roll_ups} AND {whole_days}{})",
        sketches.collect::<String>()
    );
    let (unrolled, mut uniques) = tokio::try_join!(client.select(&unrolled), client.select(&uniques))?;
    add(&mut builder, unrolled)?;

    if let Some(minutes) = builder.by_minute.clone() {
        let (within, kind) =
            (between(minutes.start, minutes.end), if level == Level::UnknownCodes { UNKNOWN } else { PERSON });
        let sql = format!(
            "SELECT intDiv(time_ms, {MINUTE_MS}) AS at, sum(weight) FROM clicks WHERE {within} AND {of_clicks} AND kind = {kind} AND turn <= {} GROUP BY at
            UNION ALL SELECT toUInt64(minute) AS at, sum(total) FROM carried WHERE {of_roll_ups} AND resolution = 0 AND minute >= {} AND minute < {} GROUP BY at",
            last.max(rolled), minutes.start, minutes.end
        );
        let mut rows = client.select(&format!("SELECT * FROM ({sql})")).await?;
        while rows.has_more() {
            builder.points.push((rows.number::<8>()? as i64, rows.number::<8>()?));
        }
    }
    add_imported(client, &mut builder, &of_roll_ups).await?;
    let report = builder.finish();
    // The two kinds of sketch do not merge, so a visitor from both before and after a migration counts twice.
    Ok(Report { uniques: report.uniques + uniques.number::<8>()?, ..report })
}

fn summed(facts: &str) -> String {
    let sums = format!(
        "SELECT dimension, toUInt32(if(dimension = {QUARTER}, day, 0)) AS at, value, sum(total) AS clicks FROM ({facts}) GROUP BY dimension, at, value"
    );
    format!("SELECT * FROM ({sums}) {}", most_frequent("at", "clicks"))
}

/// Adds rows of sums. Returns the last commit that has been rolled up, or zero if the rows do not say.
fn add(builder: &mut ReportBuilder, mut rows: Reader) -> Result<u64> {
    let mut rolled = 0;
    while rows.has_more() {
        let (dimension, day, value, clicks) =
            (rows.number::<1>()? as u8, rows.number::<4>()? as i64, rows.bytes()?, rows.number::<8>()?);
        let number = || str::from_utf8(&value).ok().and_then(|text| text.parse::<u32>().ok()).ok_or_else(damaged);
        let sum = &mut builder.sum;
        match (dimension, Dimension::numbered(dimension)) {
            (ROLLED, _) => rolled = clicks,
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
            (_, Some(Dimension::Country)) if value.is_empty() => sum.count(Dimension::Country, &[0; 2], clicks),
            (_, Some(Dimension::Destination)) => {
                sum.count(Dimension::Destination, &number()?.to_le_bytes()[..2], clicks)
            }
            (_, Some(dimension)) => sum.count(dimension, &value, clicks),
            (_, None) => {}
        }
    }
    Ok(rolled)
}

/// Adds the aggregates that came from the embedded stats.
async fn add_imported(client: &Client, builder: &mut ReportBuilder, of_roll_ups: &str) -> Result<()> {
    let part = |(resolution, minutes): (Resolution, std::ops::Range<i64>)| {
        format!(" OR resolution = {} AND minute >= {} AND minute < {}", resolution as u8, minutes.start, minutes.end)
    };
    let parts: String = builder.parts(&[]).into_iter().map(part).collect();
    let wanted = format!("FROM carried WHERE {of_roll_ups} AND (resolution > 2{parts})");
    // Those of all owners may be many, so they are read some owners at a time.
    let pages = client.select(&format!("SELECT sum(length(cell)) {wanted}")).await?.number::<8>()?.div_ceil(32 << 20);
    for page in 0..pages {
        let mut rows =
            client.select(&format!("SELECT resolution, minute, cell {wanted} AND owner % {pages} = {page}")).await?;
        while rows.has_more() {
            let resolution = *Resolution::ALL.get(rows.number::<1>()? as usize).ok_or_else(damaged)?;
            builder.add(resolution, rows.number::<4>()? as i64, &rows.bytes()?)?;
        }
    }
    Ok(())
}

pub async fn link_totals(client: &Client, links: &[StatsKey]) -> Result<Vec<LinkTotal>> {
    if links.is_empty() {
        return Ok(Vec::new());
    }
    let keys = |prefix: &[u8]| {
        links.iter().map(|link| quoted(&[prefix, link.key.as_key().as_bytes()].concat())).collect::<Vec<_>>().join(",")
    };
    let owners = links.iter().map(|link| link.owner.0.to_string()).collect::<std::collections::BTreeSet<_>>();
    let owners = owners.into_iter().collect::<Vec<_>>().join(",");
    let mut totals: HashMap<Vec<u8>, LinkTotal> = HashMap::new();
    let mut add = |mut rows: Reader| {
        while rows.has_more() {
            totals.entry(rows.bytes()?).or_default().add(rows.number::<8>()?, rows.number::<4>()? as i64);
        }
        Result::<u64>::Ok(totals.get(&[][..]).map_or(0, |rolled| rolled.clicks))
    };
    let sql = format!(
        "SELECT scope, sumIf(total, value != '{BOT}'), max(day) FROM days WHERE scope IN ('', {}) AND dimension IN ({LIFETIME}, {ROLLED}) GROUP BY scope",
        keys(b"l")
    );
    let rolled = add(client.select_within(&sql, TOTALS_TIMEOUT).await?)?;
    let sql = format!(
        "SELECT concat('l', link), countIf(kind = {PERSON}), max(day) FROM clicks WHERE turn > {rolled} AND owner IN ({owners}) AND link IN ({}) AND kind <= {BOT} GROUP BY link",
        keys(b"")
    );
    add(client.select_within(&sql, TOTALS_TIMEOUT).await?)?;
    let total = |link: &StatsKey| totals.get(&[b"l", link.key.as_key().as_bytes()].concat()).copied();
    Ok(links.iter().map(|link| total(link).unwrap_or_default()).collect())
}
