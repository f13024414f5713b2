//! `carom clicks export`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use carom_controlplane::{ClickFormat, ClickList, ClickWriter};

use super::api::{Api, Connection, query_of};
use super::filters::Filters;
use super::links::Which;
use super::output::OutputError;
use crate::data_dir::DataDir;
use crate::plural::count;
use crate::settings::UsageError;

const PAGE_CLICKS: &str = "10000";
const FOLLOW_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct ClickExport {
    /// [default: by the ending of --output, or jsonl]
    #[arg(long, value_parser = ["jsonl", "csv", "parquet"])]
    format: Option<String>,
    /// [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Go on with new clicks as they are counted, until interrupted
    #[arg(long)]
    follow: bool,
    /// Begin after the click with this id, or where an earlier export has ended
    #[arg(long)]
    cursor: Option<String>,
    /// Only this link: its code, or its whole short address
    #[arg(long)]
    code: Option<String>,
    /// The code's domain; without a code, only the links of this domain
    #[arg(long)]
    domain: Option<String>,
    /// false for people only, true for bots only [default: both]
    #[arg(long, value_name = "BOOL")]
    bot: Option<bool>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    connection: Connection,
}

impl ClickExport {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let output = self.output.as_deref().filter(|path| *path != Path::new("-"));
        let name = self.format.as_deref().or_else(|| output?.extension()?.to_str());
        let format = name.and_then(ClickFormat::named).unwrap_or(ClickFormat::JsonLines);
        if self.follow && format == ClickFormat::Parquet {
            bail!(UsageError(
                "--follow needs jsonl or csv, since a Parquet file can be read only once it has ended".into()
            ));
        }
        let api = self.connection.open(data_dir)?;
        let Some(path) = output else { return self.copy(&api, format, io::stdout()) };
        let write = || -> Result<()> {
            if self.follow {
                return self.copy(&api, format, File::create(path)?);
            }
            let file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
            self.copy(&api, format, file.as_file())?;
            file.as_file().sync_all()?;
            Ok(file.persist(path).map(drop)?)
        };
        write().with_context(|| format!("cannot export to {}", path.display()))
    }

    fn copy(&self, api: &Api, format: ClickFormat, output: impl Write + Send) -> Result<()> {
        let mut parameters = self.filters.parameters();
        let link = self.code.clone().map(|code| Which { code, domain: self.domain.clone() }.parts(api));
        let (code, domain) = link.map_or((None, self.domain.clone()), |(code, domain)| (Some(code), domain));
        parameters.extend([("code", code), ("domain", domain), ("bot", self.bot.map(|bot| bot.to_string()))]);
        let read = |cursor: &Option<String>| -> Result<ClickList> {
            let own = [("limit", Some(PAGE_CLICKS.into())), ("cursor", cursor.clone())];
            let body = api.download(&format!("/v1/clicks?{}", query_of(parameters.iter().cloned().chain(own))))?;
            serde_json::from_slice(io::read_to_string(body)?.as_bytes())
                .context("the server's reply is no page of clicks")
        };
        let (mut page, mut written) = (read(&self.cursor)?, 0);
        let mut writer = ClickWriter::new(format, BufWriter::new(output)).context(OutputError)?;
        loop {
            writer.write(&page.clicks).context(OutputError)?;
            written += page.clicks.len() as u64;
            if !page.has_more && !self.follow {
                writer.finish().context(OutputError)?;
                eprintln!("Exported {}. To go on later, add --cursor {}", count(written, "click"), page.next_cursor);
                return Ok(());
            } else if !page.has_more {
                std::thread::sleep(FOLLOW_PAUSE);
            }
            let cursor = page.next_cursor;
            page = read(&Some(cursor.clone())).with_context(|| format!("stopped; to go on, add --cursor {cursor}"))?;
        }
    }
}
