//! The sum of some clicks, which can be stored and merged.
//!
//! Its encoding begins with three varints: the clicks, the bots and the size of the values. Each value follows behind its
//! length, with its count. The sketch of the visitors takes the rest. A value's first byte is its dimension.
//!
//! Most clicks have no value in the dimensions of [`Dimension::MARKS`], and those clicks are not stored there. The empty
//! value counts the clicks that do have one.

use std::cmp::Reverse;

use carom_engines::Result;
use carom_link::varint;
use carom_model::limits::KEPT_VALUES;
use carom_model::referrers::site_of;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::damaged;
use super::visitors::Visitors;
use crate::enrich::EnrichedClick;
use crate::question::{Dimension, Report};

/// The dimension with which a day's aggregate keeps its clicks by quarter of an hour, so that any zone's days can be cut.
const QUARTER: u8 = 0;

type Value = SmallVec<[u8; 32]>;

/// A value of up to three bytes, and then its length.
type Short = [u8; 4];

#[derive(Default)]
pub struct Aggregate {
    pub clicks: u64,
    pub bots: u64,
    /// The [`Short`] values and their counts, sorted. Most aggregates have few, and then need no allocation and no hash.
    short: SmallVec<[(u32, u64); 8]>,
    long: HashMap<Value, u64>,
    pub visitors: Visitors,
}

impl Aggregate {
    #[inline]
    pub fn add(&mut self, click: &EnrichedClick<'_>) {
        if click.agent.is_bot {
            self.bots += 1;
            return;
        }
        self.clicks += 1;
        self.visitors.add(click.visitor);
        self.count_whole(&[Dimension::Country as u8, click.country[0], click.country[1]], 1);
        self.count_whole(&[Dimension::Device as u8, click.agent.device as u8], 1);
        self.count_whole(&[Dimension::Browser as u8, click.agent.browser as u8], 1);
        self.count_whole(&[Dimension::System as u8, click.agent.system as u8], 1);
        self.count(Dimension::Referrer, click.referrer.as_bytes(), 1);
        if click.destination != 0 {
            self.count(Dimension::Destination, &click.destination.to_le_bytes(), 1);
        }
        if click.is_marked() {
            self.count_marked(Dimension::Via, click.is_qr.into());
            let values = Dimension::MARKS[1..].iter().zip(click.utm);
            values.for_each(|(&dimension, value)| self.count_text(dimension, value.as_bytes(), 1));
        }
    }

    /// Counts a value as a row has it, which is empty if the click has none.
    pub fn count_text(&mut self, dimension: Dimension, value: &[u8], clicks: u64) {
        match (Dimension::MARKS.contains(&dimension), value) {
            (true, []) => {}
            (true, _) => [value, &[]].into_iter().for_each(|value| self.count(dimension, value, clicks)),
            (false, []) if dimension == Dimension::Country => self.count(dimension, &[0; 2], clicks),
            (false, _) => self.count(dimension, value, clicks),
        }
    }

    /// Counts clicks that have some value in one of [`Dimension::MARKS`].
    pub fn count_marked(&mut self, dimension: Dimension, clicks: u64) {
        self.count_whole(&[dimension as u8], clicks);
    }

    #[inline]
    pub fn count(&mut self, dimension: Dimension, value: &[u8], clicks: u64) {
        let mut whole = Value::from_slice(&[dimension as u8]);
        whole.extend_from_slice(value);
        self.count_whole(&whole, clicks);
    }

    pub fn count_quarter(&mut self, quarter: u8, clicks: u64) {
        self.count_whole(&[QUARTER, quarter], clicks);
    }

    pub fn absorb(&mut self, mut other: Self) {
        if other.value_count() > self.value_count() {
            std::mem::swap(self, &mut other);
        }
        self.clicks += other.clicks;
        self.bots += other.bots;
        other.for_each(|value, clicks| self.count_whole(value, clicks));
        let mut visitors = Vec::new();
        other.visitors.encode(&mut visitors);
        self.visitors.merge_encoded(&visitors);
    }

    /// Adds an encoded aggregate, and returns its clicks.
    pub fn merge(&mut self, encoded: &[u8]) -> Result<u64> {
        let mut quarters = Vec::new();
        let clicks = self.merge_apart(encoded, |quarter, clicks| quarters.push((quarter, clicks)))?;
        quarters.into_iter().for_each(|(quarter, clicks)| self.count_quarter(quarter, clicks));
        Ok(clicks)
    }

    /// The same, but a day's clicks by the quarter of an hour are handed to `quarters` and not kept.
    pub fn merge_apart(&mut self, mut encoded: &[u8], mut quarters: impl FnMut(u8, u64)) -> Result<u64> {
        let mut merge = || {
            let clicks = varint::read(&mut encoded)?;
            self.clicks += clicks;
            self.bots += varint::read(&mut encoded)?;
            let mut values = varint::read_bytes(&mut encoded)?;
            if self.long.is_empty() {
                self.long.reserve(values.len() / 32);
            }
            while !values.is_empty() {
                match (varint::read_bytes(&mut values)?, varint::read(&mut values)?) {
                    (&[QUARTER, quarter], clicks) => quarters(quarter, clicks),
                    ([], _) => return None,
                    (value, clicks) => self.count_whole(value, clicks),
                }
            }
            self.visitors.merge_encoded(encoded);
            Some(clicks)
        };
        merge().ok_or_else(damaged)
    }

    /// Writes what [`add`](Self::add) and [`encode`](Self::encode) would for one person with no mark and no destination.
    /// It is a shortcut for the most common case in a delivery.
    #[inline]
    pub fn encode_one(click: &EnrichedClick<'_>, out: &mut Vec<u8>) {
        let (agent, [a, b], referrer) = (click.agent, click.country, click.referrer.as_bytes());
        out.extend_from_slice(&[1, 0]);
        varint::write(out, (17 + varint_size(referrer.len() as u64 + 1) + referrer.len() + 2) as u64);
        out.extend_from_slice(&[3, Dimension::Country as u8, a, b, 1]);
        for (dimension, value) in [
            (Dimension::Device, agent.device as u8),
            (Dimension::Browser, agent.browser as u8),
            (Dimension::System, agent.system as u8),
        ] {
            out.extend_from_slice(&[2, dimension as u8, value, 1]);
        }
        varint::write(out, referrer.len() as u64 + 1);
        out.push(Dimension::Referrer as u8);
        out.extend_from_slice(referrer);
        out.push(1);
        out.extend_from_slice(&Visitors::entry(click.visitor).to_le_bytes());
    }

    /// Reads only the number of bots from an encoded aggregate.
    pub fn bots_in(mut encoded: &[u8]) -> u64 {
        varint::read(&mut encoded).and_then(|_| varint::read(&mut encoded)).unwrap_or(0)
    }

    pub fn encode(&mut self, out: &mut Vec<u8>) {
        varint::write(out, self.clicks);
        varint::write(out, self.bots);
        let mut size_bytes = 0;
        self.for_each(|value, clicks| {
            size_bytes += varint_size(value.len() as u64) + value.len() + varint_size(clicks)
        });
        varint::write(out, size_bytes as u64);
        self.for_each(|value, clicks| {
            varint::write_bytes(out, value);
            varint::write(out, clicks);
        });
        self.visitors.encode(out);
    }

    /// Forgets the rarest values of each dimension that has too many.
    pub fn trim(&mut self) {
        self.keep_most_frequent(KEPT_VALUES);
    }

    pub fn value_count(&self) -> usize {
        self.short.len() + self.long.len()
    }

    pub fn keep_most_frequent(&mut self, most: usize) {
        if self.value_count() <= most {
            return;
        }
        let mut counts_by_dimension: [Vec<_>; Dimension::ALL.len() + 1] = Default::default();
        self.for_each(|value, clicks| {
            counts_by_dimension
                .get_mut(usize::from(value[0]))
                .into_iter()
                .for_each(|counts| counts.push(Reverse(clicks)))
        });
        for (dimension, mut counts) in (0..).zip(counts_by_dimension) {
            if counts.len() > most {
                let (kept, &mut Reverse(least), _) = counts.select_nth_unstable(most);
                let mut ties = kept.iter().filter(|kept| kept.0 == least).count();
                let mut keeps = |of: u8, clicks: u64| {
                    of != dimension
                        || clicks > least
                        || clicks == least && ties.checked_sub(1).map(|left| ties = left).is_some()
                };
                self.short.retain(|(value, clicks)| keeps(value.to_le_bytes()[0], *clicks));
                self.long.retain(|value, clicks| keeps(value[0], *clicks));
            }
        }
    }

    /// Returns a report that lacks only its range and its points.
    pub fn into_report(mut self) -> Report {
        self.group_referrers();
        self.trim();
        let (mut values, mut marked) = (Vec::new(), [0; Dimension::MARKS.len()]);
        self.for_each(|value, clicks| match Dimension::MARKS.iter().position(|&mark| [mark as u8] == value) {
            Some(place) => marked[place] = clicks,
            None => {
                values.extend(Dimension::numbered(value[0]).map(|dimension| (dimension, value[1..].to_vec(), clicks)))
            }
        });
        values.push((Dimension::Via, vec![1], marked[0]));
        let unmarked = |(dimension, marked)| (dimension, Vec::new(), self.clicks.saturating_sub(marked));
        values.extend(Dimension::MARKS.into_iter().zip(marked).map(unmarked));
        values.retain(|&(.., clicks)| clicks > 0);
        Report { clicks: self.clicks, bots: self.bots, uniques: self.visitors.estimate(), values, ..Report::default() }
    }

    /// Earlier versions have stored each host of a site apart.
    fn group_referrers(&mut self) {
        let other_name = |value: &Value| {
            let host = str::from_utf8(value.strip_prefix(&[Dimension::Referrer as u8])?).ok()?;
            Some(site_of(host)).filter(|&site| site != host).map(String::from)
        };
        for (value, clicks) in self.long.extract_if(|value, _| other_name(value).is_some()).collect::<Vec<_>>() {
            self.count(Dimension::Referrer, other_name(&value).unwrap_or_default().as_bytes(), clicks);
        }
    }

    #[inline]
    fn for_each(&self, mut visit: impl FnMut(&[u8], u64)) {
        for &(value, clicks) in &self.short {
            let value: Short = value.to_le_bytes();
            visit(&value[..usize::from(value[3])], clicks);
        }
        self.long.iter().for_each(|(value, clicks)| visit(value, *clicks));
    }

    #[inline]
    fn count_whole(&mut self, value: &[u8], clicks: u64) {
        let short = u32::from_le_bytes(match *value {
            _ if clicks == 0 => return,
            [a] => [a, 0, 0, 1],
            [a, b] => [a, b, 0, 2],
            [a, b, c] => [a, b, c, 3],
            _ => {
                return match self.long.get_mut(value) {
                    Some(sum) => *sum += clicks,
                    None => _ = self.long.insert(Value::from_slice(value), clicks),
                };
            }
        });
        match self.short.binary_search_by_key(&short, |known| known.0) {
            Ok(at) => self.short[at].1 += clicks,
            Err(at) => self.short.insert(at, (short, clicks)),
        }
    }
}

#[inline]
fn varint_size(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}
