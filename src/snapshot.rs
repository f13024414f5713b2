//! `carom snapshot`: builds, verifies and examines snapshot files.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use carom_controlplane::{Blocklist, Status, build_snapshot};
use carom_link::{Code, DomainId, KeyBuf};
use carom_snapshot::{Reader, Snapshot, Summary};
use carom_wire::{Message, Site};
use jiff::Timestamp;
use serde_json::json;

use crate::client::import::{self, Reading, Report};
use crate::client::{Connection, print_json, print_line, print_record};
use crate::data_dir::DataDir;
use crate::plural::count;
use crate::settings::UsageError;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a snapshot from a file of links, or from the server
    Build {
        /// Any file that `carom import` reads, or - for standard input. Without it, the server's links
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        /// The file to write. It is replaced in one step, so an edge may be serving it
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// With --from, leave out the links to what these lists have
        #[arg(long, env = "CAROM_BLOCKLIST", value_name = "FILE,...", value_delimiter = ',')]
        blocklist: Vec<PathBuf>,
        #[command(flatten)]
        reading: Box<Reading>,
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
        /// The link's domain [default: the default one]
        #[arg(long, value_name = "HOST")]
        domain: Option<String>,
        /// Print all that the snapshot holds about the link, as JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        match self {
            Self::Build { from, output, blocklist, reading, connection } => {
                let (summary, refused_rows) = match from {
                    Some(from) => build(&from, &output, &reading, &blocklist)?,
                    None => (download(&connection, data_dir, &output)?, 0),
                };
                eprintln!(
                    "Wrote {} to {} ({}).",
                    count(summary.links, "link"),
                    output.display(),
                    ByteSize(summary.size_bytes)
                );
                if connection.json {
                    print_json(&describe(&summary))?;
                }
                if refused_rows > 0 {
                    bail!("{refused_rows} of the rows could not be used, and are not in the snapshot");
                }
                Ok(())
            }
            Self::Verify { file } => {
                print_line(format_args!("{}: ok, {}", file.display(), count(verify(&file)?.links, "link")))
            }
            Self::Inspect { file, json } => print_record(&describe(&verify(&file)?), json),
            Self::Get { file, code, domain, json } => get(&file, &code, domain.as_deref(), json),
        }
    }
}

fn verify(file: &Path) -> Result<Summary> {
    Snapshot::verify_file(file).with_context(|| file.display().to_string())
}

/// Builds a snapshot from a file of links. Returns its summary, and the number of rows that were refused.
fn build(from: &Path, output: &Path, reading: &Reading, blocklists: &[PathBuf]) -> Result<(Summary, u64)> {
    if from.canonicalize().is_ok_and(|from| output.canonicalize().is_ok_and(|output| from == output)) {
        bail!(UsageError("--output would replace the file of --from".into()));
    }
    let ((file, name), blocklist) = (import::open(from)?, Blocklist::read(blocklists).map_err(anyhow::Error::msg)?);
    blocklist.warnings().iter().for_each(|warning| eprintln!("{warning}"));
    let mut report = Report::new(&name, None, false, false);
    let built = build_snapshot(&file, &reading.options(), reading.schemes.rules(), &blocklist, output, &mut |event| {
        report.take(event)
    });
    report.finish(built.map_err(Into::into)).map(|(summary, tally)| (summary, tally.rejected))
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

fn get(file: &Path, code: &str, host: Option<&str>, json: bool) -> Result<()> {
    let snapshot = Reader::open(file).and_then(|mut snapshot| snapshot.verify().map(|_| snapshot));
    let mut snapshot = snapshot.with_context(|| file.display().to_string())?;
    let code = Code::parse(code).context("the code")?;
    let domains = Site::decode(&snapshot.domains()?[..]).context("its domains cannot be read")?.domains;
    // As on an edge, a host that is not registered means the default domain.
    let named = domains.iter().find(|domain| host.is_some_and(|host| domain.host.eq_ignore_ascii_case(host)));
    let domain = named.map_or(DomainId::DEFAULT, |domain| DomainId(domain.id));
    let key = |ignore_case| KeyBuf::new(domain, &code, ignore_case);
    let ignore_case = snapshot.get(key(false).as_key())?.is_none();
    let record =
        snapshot.get(key(ignore_case).as_key())?.with_context(|| format!("'{code}' is not in the snapshot"))?;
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
