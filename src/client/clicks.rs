//! `carom clicks`, and the loading of logs.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::api::{Api, Connection};
use super::click_export::ClickExport;
use super::output::{print_json, text};
use crate::data_dir::DataDir;
use crate::plural::count;

/// A request's body stays under the 1 MiB that reverse proxies accept.
const PART_BYTES: usize = 768 << 10;

/// Several times the longest line that an edge writes.
const LINE_BYTES: u64 = 64 << 10;

#[derive(clap::Subcommand)]
pub enum Clicks {
    /// Write single clicks as JSON Lines, CSV or Parquet, in the order in which they were counted
    Export(Box<ClickExport>),
    /// Load the --click-log files of edges without a control plane, or Cloudflare's or CloudFront's logs. A click counts once, however often it is loaded
    Ingest {
        /// In any order. - is standard input
        #[arg(required = true)]
        files: Vec<PathBuf>,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Default)]
struct Totals {
    counted: u64,
    repeated: u64,
    skipped: u64,
    refused: u64,
}

impl Clicks {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (files, connection) = match self {
            Self::Export(export) => return export.run(data_dir),
            Self::Ingest { files, connection } => (files, connection),
        };
        let (api, mut totals) = (connection.open(data_dir)?, Totals::default());
        for file in &files {
            totals.ingest(&api, file).with_context(|| format!("{} (it is safe to run this again)", file.display()))?;
        }
        let Totals { counted, repeated, skipped, refused } = totals;
        eprintln!("Counted {}. {repeated} more had been counted before.", count(counted, "click"));
        if skipped > 0 {
            eprintln!("Passed over {} that the CDN's cache did not answer with a redirect.", count(skipped, "request"));
        }
        if connection.json {
            print_json(&json!({ "counted": counted, "repeated": repeated, "skipped": skipped, "refused": refused }))?;
        }
        ensure!(refused == 0, "{refused} of the lines are no clicks");
        Ok(())
    }
}

impl Totals {
    fn ingest(&mut self, api: &Api, path: &Path) -> Result<()> {
        let input: Box<dyn Read> =
            if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut input = BufReader::new(input);
        ensure!(
            !input.fill_buf()?.starts_with(b"\x1f\x8b"),
            "it is compressed; use `zcat FILE | carom clicks ingest -`"
        );
        // Each part begins with the last line that named CloudFront's columns, or with an empty one.
        let (mut lines_before, mut columns) = (0, b"\n".to_vec());
        loop {
            let (mut part, mut lines, mut is_too_long) = (columns.clone(), 0, false);
            while part.len() < PART_BYTES {
                let line_bytes = input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut part)? as u64;
                is_too_long = line_bytes == LINE_BYTES && !part.ends_with(b"\n");
                if line_bytes == 0 || is_too_long {
                    part.truncate(part.len() - line_bytes as usize);
                    break;
                }
                lines += 1;
                let line = &part[part.len() - line_bytes as usize..];
                if line.starts_with(b"#Fields:") {
                    columns = line.to_vec();
                }
            }
            if lines == 0 && !is_too_long {
                return Ok(());
            }
            let outcome = api.upload("/v1/clicks", "application/x-ndjson", part)?;
            let count = |value: &serde_json::Value| value.as_u64().unwrap_or(0);
            for refusal in outcome["refusals"].as_array().into_iter().flatten() {
                eprintln!(
                    "{}: line {}: {}",
                    path.display(),
                    lines_before + count(&refusal["line"]) - 1,
                    text(&refusal["cause"])
                );
            }
            self.counted += count(&outcome["counted"]);
            self.repeated += count(&outcome["repeated"]);
            self.skipped += count(&outcome["skipped"]);
            self.refused += count(&outcome["refused"]);
            ensure!(
                !is_too_long,
                "line {} is longer than 64 KiB, so the rest is no click log",
                lines_before + lines + 1
            );
            lines_before += lines;
        }
    }
}
