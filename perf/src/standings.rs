//! What a contest has measured. It is printed as a table, and kept for the plot.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::load::Outcome;
use crate::report::{median, milliseconds, print_table, spread};

#[derive(Serialize, Deserialize)]
pub struct Standings {
    pub title: String,
    pub rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    /// The server holds no links, and answers with a constant.
    pub is_constant: bool,
    /// One for each round.
    pub samples: Vec<Sample>,
}

#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub per_second: f64,
    pub cpu_us: f64,
    /// Zero if the load does not time its requests.
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Sample {
    pub fn new(outcome: &Outcome, cpu_seconds: f64) -> Self {
        let [p50_ms, p99_ms] = [0.5, 0.99].map(|fraction| milliseconds(&outcome.latencies, fraction).max(0.0));
        let replies = outcome.replies as f64;
        Self { per_second: replies / outcome.seconds, cpu_us: cpu_seconds * 1e6 / replies, p50_ms, p99_ms }
    }
}

impl Row {
    pub fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        median(self.samples.iter().map(figure))
    }

    /// Ratios are taken within each round, so that a change in the machine's speed cancels out.
    pub fn ratios(&self, under: &Self, figure: impl Fn(&Sample) -> f64) -> Vec<f64> {
        self.samples.iter().zip(&under.samples).map(|(over, under)| figure(over) / figure(under)).collect()
    }
}

impl Standings {
    pub fn save(&self, directory: &Path) -> Result<()> {
        let name: String = self.title.chars().filter(char::is_ascii_alphanumeric).collect();
        std::fs::create_dir_all(directory.join("results"))?;
        Ok(std::fs::write(directory.join(format!("results/{name}.json")), serde_json::to_vec(self)?)?)
    }

    /// Loads the saved results, in the order in which they were run.
    pub fn load_all(directory: &Path) -> Result<Vec<Self>> {
        let mut files: Vec<_> = std::fs::read_dir(directory.join("results")).into_iter().flatten().flatten().collect();
        files.sort_by_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
        files.iter().map(|file| Ok(serde_json::from_slice(&std::fs::read(file.path())?)?)).collect()
    }

    pub fn print_costs(&self) {
        self.print_costs_beside_last(self.rows.last().is_some_and(|last| last.is_constant));
    }

    pub fn print_costs_beside_last(&self, compares_with_last: bool) {
        let (second, last) = (&self.rows[1], self.rows[2..].last().filter(|_| compares_with_last));
        let cells = |row: &Row| {
            let start = [
                row.name.clone(),
                format!("{:.0}", row.median(|sample| sample.per_second)),
                format!("{:.2}", row.median(|sample| sample.cpu_us)),
                spread(second.ratios(row, |sample| sample.cpu_us), 2),
            ];
            let latencies = [row.median(|sample| sample.p50_ms), row.median(|sample| sample.p99_ms)];
            let to_last = last.map(|last| spread(row.ratios(last, |sample| sample.cpu_us), 2));
            start
                .into_iter()
                .chain(to_last)
                .chain(latencies.map(|ms| if ms > 0.0 { format!("{ms:.2}") } else { String::new() }))
                .collect()
        };
        let to_second = format!("Requests per CPU second, {} = 1", second.name);
        let to_last = last.map(|last| format!("CPU per request, {} = 1", last.name));
        let headings = ["Server", "Requests/s", "CPU per request, µs", &to_second]
            .into_iter()
            .chain(to_last.as_deref())
            .chain(["p50, ms", "p99, ms"]);
        print_table(&self.title, &headings.collect::<Vec<_>>(), &self.rows.iter().map(cells).collect::<Vec<_>>());
    }

    pub fn print_latencies(&self) {
        let cells = |row: &Row| {
            vec![
                row.name.clone(),
                format!("{:.0}", row.median(|sample| sample.per_second)),
                format!("{:.3}", row.median(|sample| sample.p50_ms)),
                spread(row.samples.iter().map(|sample| sample.p99_ms), 3),
                spread(row.ratios(&self.rows[1], |sample| sample.p99_ms), 2),
            ]
        };
        let to_second = format!("p99, {} = 1", self.rows[1].name);
        let headings = ["Server", "Requests/s", "p50, ms", "p99, ms", &to_second];
        print_table(&self.title, &headings, &self.rows.iter().map(cells).collect::<Vec<_>>());
    }
}
