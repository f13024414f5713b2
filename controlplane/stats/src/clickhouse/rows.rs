//! The rows of one commit, as the table `clicks` takes them.

use carom_model::limits::UNKNOWN_PATHS;

use super::client::Writer;
use crate::dedup::Unseen;
use crate::enrich::EnrichedClick;
use crate::rollup::{DAY_MS, summary};

/// The stored values of `clicks.kind`.
pub const PERSON: u64 = 0;
pub const BOT: u64 = 1;
pub const UNKNOWN: u64 = 2;
pub const COMMIT: u64 = 3;

pub const CLICKS: &str = "turn UInt64, kind UInt8, day UInt32, time_ms UInt64, owner UInt64, link String, domain UInt32, \
    tags Array(String), visitor UInt64, country String, referrer String, device UInt8, browser UInt8, os UInt8, \
    destination UInt16, weight UInt64, marks String";

/// Returns the rows, and how many they are. They are sorted as the table is, which costs the server several times as much.
pub fn rows(commit: u64, token: u64, unseen: &Unseen<'_>, now_ms: i64) -> (Writer, usize) {
    let checkpoints = serde_json::json!(unseen.checkpoints).to_string();
    let mut others = vec![Other {
        kind: COMMIT,
        day: 0,
        time_ms: now_ms,
        path: Vec::new(),
        token,
        weight: unseen.clicks.len() as u64,
        checkpoints: &checkpoints,
    }];
    for enriched in &unseen.batches {
        for unknown in enriched.batch.unknown.iter().take(UNKNOWN_PATHS) {
            let (time_ms, path) = (enriched.clamp_time(unknown.time_ms), summary::unknown_path(unknown));
            let (day, weight) = (time_ms / DAY_MS, unknown.requests);
            others.push(Other { kind: UNKNOWN, day, time_ms, path, token: 0, weight, checkpoints: "" });
        }
    }
    let of_clicks =
        unseen.clicks.iter().map(|click| (click.time_ms / DAY_MS, click.attribution.owner.0, click.key.as_bytes()));
    let places = of_clicks.chain(others.iter().map(|other| (other.day, 0, &other.path[..])));
    let mut order: Vec<_> = places
        .enumerate()
        .map(|(index, (day, owner, link))| ((day, owner, leading_bytes(link)), link, index))
        .collect();
    order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.cmp(b.1)));

    let mut out = Writer(Vec::with_capacity(100 * order.len()));
    for &(.., index) in &order {
        out.number::<8>(commit);
        match unseen.clicks.get(index) {
            Some(click) => write_click(&mut out, click),
            None => others[index - unseen.clicks.len()].write(&mut out),
        }
    }
    (out, order.len())
}

/// The first eight bytes as a number, which decides most comparisons without reading the keys.
fn leading_bytes(key: &[u8]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|place| key.get(place).copied().unwrap_or(0)))
}

fn write_click(out: &mut Writer, click: &EnrichedClick<'_>) {
    let (attribution, agent, time_ms) = (click.attribution, click.agent, click.time_ms as u64);
    out.number::<1>(if agent.is_bot { BOT } else { PERSON }).number::<4>(time_ms / DAY_MS as u64).number::<8>(time_ms);
    out.number::<8>(attribution.owner.0)
        .text(click.key.as_bytes())
        .number::<4>(attribution.domain.0.into())
        .texts(&attribution.tags);
    let country = if click.country == [0; 2] { &[] } else { &click.country[..] };
    out.number::<8>(click.visitor).text(country).text(click.referrer);
    out.number::<1>(agent.device as u64).number::<1>(agent.browser as u64).number::<1>(agent.system as u64);
    out.number::<2>(click.destination.into()).number::<8>(1).text("");
}

/// A row that is not a click: the commit's own, or the requests for one unknown code.
struct Other<'a> {
    kind: u64,
    day: i64,
    time_ms: i64,
    path: Vec<u8>,
    token: u64,
    weight: u64,
    checkpoints: &'a str,
}

impl Other<'_> {
    fn write(&self, out: &mut Writer) {
        out.number::<1>(self.kind).number::<4>(self.day as u64).number::<8>(self.time_ms as u64);
        out.number::<8>(0).text(&self.path).number::<4>(0).texts(&[]);
        out.number::<8>(self.token).text("").text("").number::<5>(0).number::<8>(self.weight).text(self.checkpoints);
    }
}
