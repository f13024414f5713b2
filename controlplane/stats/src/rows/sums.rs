//! Adds rows up to a report.

use hashbrown::HashMap;

use super::{Row, Rows, Text};
use crate::question::{Dimension, Report};
use crate::rollup::{Aggregate, MINUTE_MS, Resolution};

const NUMBERED: [Dimension; 3] = [Dimension::Device, Dimension::Browser, Dimension::System];

pub struct Sums {
    sum: Aggregate,
    /// The clicks of each bucket, by its number from 1970.
    buckets: HashMap<i64, u64>,
    bucket_ms: i64,
    counts_links: bool,
    /// Beyond this many distinct values, the rare ones are forgotten.
    most_values: usize,
}

impl Sums {
    pub fn new(by_minute: bool, counts_links: bool, most_values: usize) -> Self {
        let bucket_ms = MINUTE_MS * if by_minute { 1 } else { Resolution::Quarter.minutes() };
        Self { sum: Aggregate::default(), buckets: HashMap::new(), bucket_ms, counts_links, most_values }
    }

    /// `rows` are some of `all`.
    pub fn add<'a>(&mut self, all: &'a Rows, rows: impl Iterator<Item = &'a Row>) {
        let mut people: Vec<&Row> = rows.collect();
        self.sum.bots += people.extract_if(.., |row| row.is_bot).count() as u64;
        self.sum.clicks += people.len() as u64;
        self.sum.visitors.extend(people.iter().map(|row| row.visitor));
        self.sum.count_marked(Dimension::Via, people.iter().filter(|row| row.is_qr).count() as u64);
        for dimension in NUMBERED {
            let mut counts = [0; 256];
            people.iter().for_each(|row| counts[usize::from(row.number(dimension))] += 1);
            let counted = (0..=u8::MAX).zip(counts).filter(|&(_, clicks)| clicks > 0);
            counted.for_each(|(number, clicks)| self.sum.count(dimension, &[number], clicks));
        }
        let mut counts = vec![0_u32; all.text_count()];
        for (text, dimension) in Text::DIMENSIONS {
            people.iter().for_each(|row| counts[row.texts[text as usize] as usize] += 1);
            for position in people.iter().map(|row| row.texts[text as usize]) {
                if let clicks @ 1.. = std::mem::take(&mut counts[position as usize]) {
                    self.sum.count_text(dimension, all.text_at(position), clicks.into());
                }
            }
        }
        let bucket = |row: &Row| row.time_ms / self.bucket_ms;
        for alike in people.chunk_by(|a, b| bucket(a) == bucket(b)) {
            *self.buckets.entry(bucket(alike[0])).or_default() += alike.len() as u64;
        }
        for alike in people.chunk_by(|a, b| a.destination == b.destination).filter(|alike| alike[0].destination != 0) {
            self.sum.count(Dimension::Destination, &alike[0].destination.to_le_bytes(), alike.len() as u64);
        }
        let link = |row: &Row| (row.domain, row.texts[Text::Code as usize]);
        for alike in people.chunk_by(|a, b| link(a) == link(b)).take_while(|_| self.counts_links) {
            let key = all.key(alike[0]);
            self.sum.count(Dimension::Link, key.as_key().as_bytes(), alike.len() as u64);
        }
        if self.sum.value_count() > self.most_values {
            self.sum.keep_most_frequent(self.most_values / 16);
        }
    }

    /// Adds up the sums of different rows.
    pub fn report(shares: Vec<Self>) -> Report {
        let (mut sum, mut points) = (Aggregate::default(), Vec::new());
        for share in shares {
            points.extend(share.buckets.iter().map(|(bucket, &clicks)| (bucket * share.bucket_ms / MINUTE_MS, clicks)));
            sum.absorb(share.sum);
        }
        Report { points, ..sum.into_report() }
    }
}
