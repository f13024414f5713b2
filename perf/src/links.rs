//! The links that every server holds. They are made through Carom's API once, and kept.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::Options;
use crate::carom::Control;
use crate::targets::target;

/// How many random links are drawn beforehand, so that drawing costs the load generator nothing.
pub const DRAWS: usize = 1 << 22;

pub struct Links {
    /// Codes and targets, the most popular first.
    pub all: Vec<(String, String)>,
    /// Positions in `all`, by Zipf's law with exponent 1.
    pub draws: Vec<u32>,
    pub directory: PathBuf,
    /// For each link, the sum of the weights of all links up to it.
    cumulative: Vec<f64>,
}

impl Links {
    pub fn prepare(options: &Options, count: usize) -> Result<Self> {
        let directory = options.directory.join(format!("{count}-links"));
        let table = directory.join("links.csv");
        if !table.exists() {
            eprintln!("Creating {count} links through the API.");
            remove(&directory)?;
            fs::write(&table, create(options, &directory.join("data"), count)?)?;
        }
        let text = fs::read_to_string(&table)?;
        let pairs = text.lines().skip(1).filter_map(|line| line.split_once(','));
        let mut all: Vec<(String, String)> = pairs.map(|(code, url)| (code.into(), url.into())).collect();
        let mut rng = fastrand::Rng::with_seed(1);
        rng.shuffle(&mut all);

        let mut sum = 0.0;
        let running = (1..=all.len()).map(|rank| {
            sum += 1.0 / rank as f64;
            sum
        });
        let mut links = Self { cumulative: running.collect(), all, draws: Vec::new(), directory };
        links.draws = (0..DRAWS).map(|_| links.rank_at(rng.f64()) as u32).collect();
        Ok(links)
    }

    /// Returns a set whose links are asked for one after another.
    pub fn in_turn(all: Vec<(String, String)>, directory: PathBuf) -> Self {
        Self { draws: (0..all.len() as u32).collect(), all, directory, cumulative: Vec::new() }
    }

    /// Turns an even draw from 0 to 1 into one by Zipf's law.
    pub fn rank_at(&self, fraction: f64) -> usize {
        let point = fraction * self.cumulative[self.all.len() - 1];
        self.cumulative.partition_point(|&below| below < point)
    }

    pub fn content_bytes(&self) -> f64 {
        self.all.iter().map(|(code, url)| code.len() + url.len()).sum::<usize>() as f64
    }

    /// Makes a fresh folder, with a copy of the control plane's data in `control` that a run may change.
    pub fn scratch(&self) -> Result<PathBuf> {
        let scratch = self.directory.join("scratch");
        remove(&scratch)?;
        fs::create_dir(&scratch)?;
        let copied = std::process::Command::new("cp")
            .arg("-a")
            .arg(self.directory.join("data"))
            .arg(scratch.join("control"))
            .status()?;
        anyhow::ensure!(copied.success(), "cannot copy the data");
        rustix::fs::sync();
        Ok(scratch)
    }
}

pub fn remove(directory: &Path) -> Result<()> {
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    Ok(())
}

fn create(options: &Options, data: &Path, count: usize) -> Result<String> {
    let control = Control::start(options, data, "")?;
    let mut rng = fastrand::Rng::with_seed(2);
    let (mut table, mut seen) = (String::from("code,url\n"), HashSet::new());
    while seen.len() < count {
        let links: Vec<_> =
            (0..(count - seen.len()).min(10_000)).map(|_| json!({ "url": target(&mut rng), "reuse": false })).collect();
        let reply = control.call("POST", "/v1/batch", &json!({ "links": links }))?.into_body();
        for link in reply["results"].as_array().into_iter().flatten().map(|result| &result["link"]) {
            let (code, url) = link["code"].as_str().zip(link["url"].as_str()).context("a link was refused")?;
            // nginx's map ignores case, so the few codes that differ from another only in case are left out.
            if seen.insert(code.to_ascii_lowercase()) {
                writeln!(table, "{code},{url}")?;
            }
        }
    }
    control.call("POST", "/v1/snapshots", &Value::Null)?;
    Ok(table)
}

pub fn bytes_in(directory: &Path) -> Result<f64> {
    let listed = std::process::Command::new("du").arg("-sb").arg(directory).output()?;
    Ok(String::from_utf8(listed.stdout)?.split('\t').next().unwrap_or_default().parse()?)
}
