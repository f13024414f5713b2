//! `carom stats`: totals, a small chart and the top breakdowns.

use std::io::Read;

use anyhow::Result;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::api::{Api, Connection, query_of};
use super::filters::Filters;
use super::links::Which;
use super::output::{print_json, print_line, print_table, text};
use crate::data_dir::DataDir;

const CHART_COLUMNS: usize = 60;
const CHART_ROWS: u64 = 5;
const TOP_VALUES: usize = 5;
const BAR_COLUMNS: u64 = 20;

#[derive(clap::Args)]
pub struct Stats {
    /// A link's code, or its whole short address [default: all your links]
    code: Option<String>,
    /// The step of the chart
    #[arg(long, default_value = "day", value_parser = ["minute", "hour", "day", "week", "month"])]
    interval: String,
    /// The code's domain; without a code, only the links of this domain
    #[arg(long)]
    domain: Option<String>,
    /// List the unknown codes that visitors ask for most
    #[arg(long, conflicts_with_all = ["code", "tag", "owner"])]
    unknown: bool,
    /// Print CSV, which is safe to open in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    connection: Connection,
}

impl Stats {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let api = self.connection.open(data_dir)?;
        let zone = self.filters.zone();
        if self.csv {
            let mut csv = String::new();
            api.download(&(self.path(&api) + "&format=csv"))?.read_to_string(&mut csv)?;
            return print_line(format_args!("{}", csv.trim_end_matches('\n')));
        }
        let stats = api.get(&self.path(&api))?;
        if self.connection.json {
            return print_json(&stats);
        } else if self.unknown {
            return print_table(
                &stats["codes"],
                &[("CODE", "/name"), ("REQUESTS", "/requests")],
                "No unknown code has been asked for.",
            );
        }
        for name in ["clicks", "uniques", "bots", "imported_clicks"] {
            if name != "imported_clicks" || count(&stats[name]) > 0 {
                print_line(format_args!("{name:7} {}", stats[name]))?;
            }
        }
        if let Some(from) = stats["from"].as_str().filter(|_| self.filters.narrows_clicks()) {
            print_line(format_args!("from    {from}"))?;
        }
        if count(&stats["clicks"]) == 0 {
            if count(&stats["bots"]) > 0 {
                eprintln!("Scripts such as curl count as bots. Open the link in a browser to see a click.");
            }
            return Ok(());
        }
        let clock = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(&zone).unwrap_or(TimeZone::UTC);
        chart(items(&stats["series"]), &self.interval, &zone, &clock).iter().try_for_each(print_line)?;
        for name in ["links", "destinations", "countries", "referrers", "devices", "browsers", "systems"] {
            breakdown(name, items(&stats[name]), count(&stats["clicks"])).iter().try_for_each(print_line)?;
        }
        // Most links have no QR code and no campaign.
        for name in ["via", "utm_sources", "utm_mediums", "utm_campaigns"] {
            if items(&stats[name]).iter().any(|share| share["name"] != if name == "via" { "link" } else { "none" }) {
                breakdown(name, items(&stats[name]), count(&stats["clicks"])).iter().try_for_each(print_line)?;
            }
        }
        Ok(())
    }

    fn path(&self, api: &Api) -> String {
        let path = match &self.code {
            Some(code) => Which { code: code.clone(), domain: self.domain.clone() }.path(api, "/stats"),
            None => if self.unknown { "/v1/stats/unknown?" } else { "/v1/stats?" }.to_owned(),
        };
        let own = [
            ("interval", Some(self.interval.clone())),
            ("domain", self.domain.clone().filter(|_| self.code.is_none())),
        ];
        path + &query_of(self.filters.parameters().into_iter().chain(own))
    }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the lines of a bar chart. If the series is too long for the page, several of its steps share a column.
fn chart(series: &[Value], interval: &str, zone: &str, clock: &TimeZone) -> Vec<String> {
    let steps = series.len().div_ceil(CHART_COLUMNS).max(1);
    let columns: Vec<u64> =
        series.chunks(steps).map(|points| points.iter().map(|point| count(&point["clicks"])).sum()).collect();
    let Some(&highest) = columns.iter().max().filter(|&&highest| highest > 0) else { return Vec::new() };
    let (width, margin) = ((CHART_COLUMNS / columns.len()).min(3), highest.to_string().len());
    let unit = if steps == 1 { interval.to_owned() } else { format!("{steps} {interval}s") };
    let mut lines = vec![format!("\nClicks per {unit} ({zone})")];
    for row in (0..CHART_ROWS).rev() {
        let block = |&clicks: &u64| {
            let eighths = (clicks * CHART_ROWS * 8).div_ceil(highest).saturating_sub(row * 8).min(8);
            [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"][eighths as usize].repeat(width)
        };
        let label = if row == CHART_ROWS - 1 { highest.to_string() } else { String::new() };
        lines.push(format!("  {label:>margin$} │{}", columns.iter().map(block).collect::<String>().trim_end()));
    }
    let start = |point: Option<&Value>| {
        let time = point.and_then(|point| point["start"].as_str()?.parse().ok()).unwrap_or_default();
        clock
            .to_datetime(time)
            .strftime(if !matches!(interval, "minute" | "hour") { "%Y-%m-%d" } else { "%Y-%m-%d %H:%M" })
            .to_string()
    };
    let span = if series.len() == 1 {
        start(series.first())
    } else {
        format!("{} to {}", start(series.first()), start(series.last()))
    };
    lines.extend([
        format!("  {:>margin$} └{}", 0, "─".repeat(columns.len() * width)),
        format!("  {:margin$}  {span}", ""),
    ]);
    lines
}

fn breakdown(name: &str, shares: &[Value], all: u64) -> Vec<String> {
    let shares: Vec<_> =
        shares.iter().take(TOP_VALUES).map(|share| (text(&share["name"]), count(&share["clicks"]))).collect();
    let Some(width) = shares.iter().map(|share| share.0.chars().count()).max() else { return Vec::new() };
    let (width, digits) = (width.max(20), all.to_string().len());
    let line = |(name, clicks): (String, u64)| {
        let (percent, bar) =
            (100.0 * clicks as f64 / all as f64, "▇".repeat((clicks * BAR_COLUMNS).div_ceil(all) as usize));
        format!("  {name:width$}  {clicks:>digits$} {percent:>4.0}%  {bar}")
    };
    [format!("\nTop {name}")].into_iter().chain(shares.into_iter().map(line)).collect()
}
