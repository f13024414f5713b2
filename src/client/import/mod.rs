//! `carom import`.

mod remote;
mod report;

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use carom_controlplane::{DateOrder, ImportEvent, ImportOptions, ImportTally, try_import};
use clap::Args;

use self::remote::Remote;
pub use self::report::Report;
use super::api::{Api, Connection};
use super::output::print_json;
use crate::data_dir::DataDir;
use crate::plural::count;
use crate::settings::{SchemeOptions, UsageError};

/// How a file is read, for an import and for a snapshot.
#[derive(Args)]
#[command(next_help_heading = "Reading the file")]
pub struct Reading {
    /// The domain for rows whose host is no domain here, and for rows without a host
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,
    /// Add the hosts that are no domains yet
    #[arg(long)]
    create_domains: bool,
    /// Match the codes in any letter case [default: as the file's source did]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    ignore_case: Option<bool>,
    /// Which comes first in a date like 3/4/2026 [default: as the other dates show]
    #[arg(long, value_parser = ["dmy", "mdy"])]
    date_order: Option<String>,
    /// The zone of times that name none, like Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    tz: Option<String>,
    /// Like windows-1251 [default: guessed from the file]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Headings that Carom does not know, like code=Kurz,url=Ziel. Without a header, their numbers
    #[arg(long, value_name = "FIELD=HEADING,...")]
    column: Vec<String>,
    /// The address that relative targets are relative to, like https://example.com
    #[arg(long, value_name = "URL")]
    site: Option<String>,
    #[command(flatten)]
    pub schemes: SchemeOptions,
}

impl Reading {
    pub fn options(&self) -> ImportOptions {
        let mut options = ImportOptions::default();
        (options.domain, options.create_domains, options.ignore_case) =
            (self.domain.clone(), self.create_domains, self.ignore_case);
        (options.tz, options.encoding, options.site) = (self.tz.clone(), self.encoding.clone(), self.site.clone());
        options.date_order =
            self.date_order.as_ref().map(|order| if order == "dmy" { DateOrder::Dmy } else { DateOrder::Mdy });
        options.column = Some(self.column.join(",")).filter(|columns| !columns.is_empty());
        options
    }
}

/// Opens the input so that it can be read more than once, and returns it with its name for messages.
pub fn open(path: &Path) -> Result<(File, String)> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
    if is_stdin && io::stdin().is_terminal() {
        bail!(UsageError("standard input is a terminal; name a file, or pipe one in".into()));
    }
    let open = || -> io::Result<File> {
        let given = (!is_stdin).then(|| File::open(path)).transpose()?;
        let mut input: Box<dyn io::Read> = match given {
            Some(file) if file.metadata()?.is_file() => return Ok(file),
            Some(pipe) => Box::new(pipe),
            None => Box::new(io::stdin()),
        };
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut input, &mut copy).and_then(|_| copy.rewind()).map(|()| copy)
    };
    Ok((open().with_context(|| name.clone())?, name))
}

#[derive(Args)]
pub struct Import {
    /// CSV, xlsx, JSON, YAML, another shortener's export or dump, an nginx map, an .htaccess, _redirects, vercel.json or a list of addresses. - is standard input
    #[arg(required_unless_present = "running", conflicts_with = "running")]
    file: Option<PathBuf>,
    /// Say what would happen, and change nothing. It needs no server. With --json, print each link
    #[arg(long)]
    dry_run: bool,
    /// Make links that exist already match their rows, also links that were made by hand
    #[arg(long)]
    update: bool,
    /// Whose the links are to be [default: the key's owner, or whom an export of Carom names]
    #[arg(long)]
    owner: Option<String>,
    /// Generate a code for a row that has none
    #[arg(long)]
    new_codes: bool,
    /// Where the rows go that cannot be imported [default: FILE.rejects.csv in this folder]
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    connection: Connection,
}

impl Import {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let (mut options, as_json) = (self.reading.options(), self.connection.json);
        (options.dry_run, options.update, options.owner, options.new_codes) =
            (self.dry_run, self.update, self.owner, self.new_codes);
        options.list = self.dry_run.then_some(if as_json { u64::MAX } else { report::PREVIEW_LINKS });
        let api = match self.connection.open(data_dir).and_then(|api| api.get("/v1/domains").map(|_| api)) {
            Err(_) if self.dry_run && !self.connection.names_a_server() => None,
            reached => Some(reached?),
        };
        let (file, name) = self.file.as_deref().map_or_else(|| self.remote.fetch(), open)?;
        let stem =
            self.file.as_deref().and_then(Path::file_name).filter(|name| *name != "-").unwrap_or("carom".as_ref());
        let rejects = self.rejects.or((!self.dry_run).then(|| Path::new(stem).with_added_extension("rejects.csv")));
        if self.file.as_ref().zip(rejects.as_ref()).is_some_and(|(file, rejects)| {
            file.canonicalize().is_ok_and(|file| rejects.canonicalize().is_ok_and(|rejects| file == rejects))
        }) {
            bail!(UsageError("--rejects would replace the file that is being imported".into()));
        }

        let mut report = Report::new(&name, rejects, self.dry_run, as_json);
        let tally = match &api {
            Some(api) => send(api, file, &options, &mut report),
            None => try_import(&file, &options, self.reading.schemes.rules(), &mut |event| report.take(event))
                .map_err(Into::into),
        };
        let tally = report.finish(tally)?;
        let (created, updated, unchanged) = (count(tally.created, "link"), tally.updated, tally.unchanged);
        let tense = if self.dry_run {
            "would be"
        } else if tally.created == 1 {
            "was"
        } else {
            "were"
        };
        eprintln!(
            "Read {name} as {}: {created} {tense} created, {updated} updated and {unchanged} left as they are.",
            tally.format
        );
        if api.is_none() {
            eprintln!("No server was asked, so its domains, links and blocklists are not taken into account.");
        }
        if as_json && !self.dry_run {
            print_json(&report.summary(&tally))?;
        }
        if tally.rejected > 0 {
            bail!("{} of the rows cannot be imported{}", tally.rejected, report.rejects_location());
        } else if !tally.pending_edges.is_empty() {
            bail!(
                "the changes are stored, but these edges have not confirmed them: {}",
                tally.pending_edges.join(", ")
            );
        }
        Ok(())
    }
}

fn send(api: &Api, file: File, options: &ImportOptions, report: &mut Report) -> Result<ImportTally> {
    for line in
        BufReader::new(api.stream(&format!("/v1/imports?{}", serde_urlencoded::to_string(options)?), file)?).lines()
    {
        // An event of a later version is passed over.
        match serde_json::from_str(&line.context("the server went away; it is safe to run this again")?) {
            Ok(ImportEvent::Done(tally)) => return Ok(tally),
            Ok(ImportEvent::Error { detail }) => bail!("{}", detail.trim_start_matches("file: ")),
            Ok(event) => report.take(event)?,
            Err(_) => {}
        }
    }
    bail!("the server went away; it is safe to run this again")
}
