//! `carom snapshot`: builds, verifies and examines snapshot files.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use carom_controlplane::{ImportError, RowReader, Status};
use carom_link::{Code, DomainId, KeyBuf, TargetRules};
use carom_snapshot::{Builder, Lineage, Snapshot, Summary};
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde_json::json;

use crate::client::{Connection, print_json, print_line, print_record};
use crate::data_dir::DataDir;
use crate::settings::{SchemeOptions, UsageError};

/// Further bad rows are only counted.
const REPORTED_ROWS: u64 = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a snapshot from a CSV file, or from the server
    Build {
        /// A CSV file with the columns `code` and `url`, or - for standard input. Without it, the server's links
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        /// The file to write. It is replaced in one step, so an edge may be serving it
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        schemes: SchemeOptions,
        #[command(flatten)]
        connection: Connection,
    },
    /// Check every byte of a snapshot
    Verify { file: PathBuf },
    /// Show what a snapshot says about itself
    Inspect {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the target of one code
    Get {
        file: PathBuf,
        #[arg(allow_hyphen_values = true)]
        code: String,
        /// Print all that the snapshot holds about the link, as JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        match self {
            Self::Build { from, output, schemes, connection } => {
                let (summary, refused_rows) = match from {
                    Some(from) => {
                        build(&from, &output, TargetRules { own: Vec::new(), extra_schemes: schemes.allow_scheme })?
                    }
                    None => (download(&connection, data_dir, &output)?, 0),
                };
                eprintln!("Wrote {} to {} ({}).", count(&summary), output.display(), ByteSize(summary.size_bytes));
                if connection.json {
                    print_json(&describe(&summary))?;
                }
                if refused_rows > 0 {
                    bail!("{refused_rows} of the rows could not be used, and are not in the snapshot");
                }
                Ok(())
            }
            Self::Verify { file } => print_line(format_args!("{}: ok, {}", file.display(), count(&verify(&file)?))),
            Self::Inspect { file, json } => print_record(&describe(&verify(&file)?), json),
            Self::Get { file, code, json } => get(&file, &code, json),
        }
    }
}

fn count(summary: &Summary) -> String {
    format!("{} link{}", summary.links, if summary.links == 1 { "" } else { "s" })
}

fn verify(file: &Path) -> Result<Summary> {
    Snapshot::verify_file(file).with_context(|| file.display().to_string())
}

/// Gives the number of rows that were refused, too.
fn build(from: &Path, output: &Path, rules: TargetRules) -> Result<(Summary, u64)> {
    let reading = || if from == Path::new("-") { "standard input".into() } else { from.display().to_string() };
    if from.canonicalize().is_ok_and(|from| output.canonicalize().is_ok_and(|output| from == output)) {
        bail!(UsageError("--output would replace the file of --from".into()));
    }
    let writing = || format!("cannot write {}", output.display());
    let (progress, input): (_, Box<dyn Read>) = if from == Path::new("-") {
        (ProgressBar::new_spinner(), Box::new(io::stdin()))
    } else {
        let file = File::open(from).with_context(reading)?;
        (ProgressBar::new(file.metadata().with_context(reading)?.len()), Box::new(file))
    };
    let rows = RowReader::new(progress.wrap_read(input), rules).with_context(reading)?;
    if !rows.unused_columns().is_empty() {
        progress.suspend(|| eprintln!("A snapshot has no use for the columns {:?}.", rows.unused_columns()));
    }
    let (mut refused, mut accepted) = (0, 0);
    let mut refuse = |cause: &dyn std::fmt::Display| {
        refused += 1;
        if refused <= REPORTED_ROWS {
            progress.suspend(|| eprintln!("{}: {cause}", reading()));
        }
    };
    let mut builder = Builder::new(output).with_context(writing)?;
    let mut any_row = false;
    for row in rows {
        any_row = true;
        match row {
            Ok(row) => {
                builder.add(row.key.as_key(), &row.record, row.line).with_context(writing)?;
                accepted += 1;
            }
            Err(error @ ImportError::BadRow { .. }) => refuse(&error),
            Err(error) => return Err(error).with_context(reading),
        }
    }
    progress.finish_and_clear();
    if any_row && accepted == 0 {
        bail!("no row could be used, so {} was not written", output.display());
    }
    let summary = builder.finish(Lineage::default(), true, |twice| {
        let code = twice.key.parts().map_or("", |(_, code, _)| code);
        refuse(&format_args!("line {}: code: '{code}' is on an earlier line, too, which stays", twice.label));
    });
    Ok((summary.with_context(writing)?, refused))
}

fn download(connection: &Connection, data_dir: &DataDir, output: &Path) -> Result<Summary> {
    let writing = || format!("cannot write {}", output.display());
    let directory = std::path::absolute(output)?.with_file_name("");
    let file = tempfile::Builder::new()
        .prefix(".building-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(&directory);
    let mut file = file.with_context(writing)?;
    let mut body = connection.open(data_dir)?.download("/v1/snapshots/complete")?;
    io::copy(&mut body, &mut file).and_then(|_| file.as_file().sync_all()).with_context(writing)?;
    let summary = Snapshot::verify_file(file.path()).context("the server's snapshot did not arrive whole")?;
    file.persist(output).with_context(writing)?;
    File::open(directory)?.sync_all()?;
    Ok(summary)
}

fn describe(summary: &Summary) -> serde_json::Value {
    let overhead = (summary.size_bytes as f64 - summary.content_bytes as f64) / summary.links as f64;
    json!({
        "id": format!("{:016x}", summary.id),
        "format_version": summary.format_version,
        "created_at": Timestamp::from_second(summary.created_at_ms / 1000).ok(),
        "links": summary.links,
        "complete": summary.complete,
        "origin": format!("{:016x}", summary.lineage.origin),
        "epoch": format!("{:016x}", summary.lineage.epoch),
        "sequence": summary.lineage.sequence,
        "segments": summary.segments,
        "size_bytes": summary.size_bytes,
        "code_and_target_bytes": summary.content_bytes,
        "overhead_bytes_per_link": (overhead * 10.0).round() / 10.0,
    })
}

fn get(file: &Path, code: &str, json: bool) -> Result<()> {
    let snapshot = Snapshot::open(file).and_then(|snapshot| snapshot.verify().map(|()| snapshot));
    let snapshot = snapshot.with_context(|| file.display().to_string())?;
    let code = Code::parse(code).context("the code")?;
    let find =
        |ignore_case| Some((snapshot.get(KeyBuf::new(DomainId::DEFAULT, &code, ignore_case).as_key())?, ignore_case));
    let (record, ignore_case) =
        find(false).or_else(|| find(true)).with_context(|| format!("'{code}' is not in the snapshot"))?;
    let behaviour = record.behaviour().context("the link has settings that this Carom does not know: upgrade Carom")?;
    let mut target = Vec::new();
    record.write_target(&mut target);
    let target = String::from_utf8_lossy(&target);

    let status = Status::of(record.state(), &behaviour, Timestamp::now().as_second());
    if !json {
        return if status == Status::Active { print_line(target) } else { bail!("'{code}' is {}", status.name()) };
    }
    let time = |second: Option<i64>| Timestamp::from_second(second?).ok();
    print_json(&json!({
        "code": code.as_str(),
        "url": (!target.is_empty()).then_some(target),
        "status": status,
        "ignore_case": ignore_case,
        "version": record.version(),
        "starts_at": time(behaviour.starts_at),
        "expires_at": time(behaviour.expires_at),
        "redirect_status": behaviour.redirect_status.get(),
        "cache_seconds": behaviour.cache_seconds,
        "forward_query": behaviour.forward_query,
        "forward_path": behaviour.forward_path,
        "strict": behaviour.strict,
    }))
}
