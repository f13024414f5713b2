//! `carom export`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use super::api::{Connection, query_of};
use super::output::OutputError;
use crate::data_dir::DataDir;

#[derive(Args)]
pub struct Export {
    /// Only jsonl has the hashes of passwords [default: as --output ends, or csv]
    #[arg(long, value_parser = ["csv", "jsonl"])]
    format: Option<String>,
    /// Write this file, which appears only once it is whole. - is standard output, the default
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[arg(long)]
    owner: Option<String>,
    #[arg(long)]
    tag: Option<String>,
    #[arg(long)]
    domain: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Export {
    pub fn run(self, data_dir: &DataDir) -> Result<()> {
        let is_json = self.connection.json
            || self
                .output
                .as_deref()
                .and_then(Path::extension)
                .is_some_and(|ending| ending.to_string_lossy().contains("json"));
        let given = [
            ("format", self.format.or(is_json.then(|| "jsonl".into()))),
            ("owner", self.owner),
            ("tag", self.tag),
            ("domain", self.domain),
        ];
        let query = query_of(given);
        let mut body = self.connection.open(data_dir)?.download(&format!("/v1/export?{query}"))?;
        let Some(output) = self.output.filter(|path| path != Path::new("-")) else {
            return copy(&mut body, &mut io::stdout().lock()).context("the export is not whole");
        };
        let mut write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(&output)?.with_file_name(""))?;
            copy(&mut body, &mut file)?;
            file.as_file().sync_all()?;
            Ok(file.persist(&output).map(drop)?)
        };
        write().with_context(|| format!("{} was not written", output.display()))
    }
}

/// As `io::copy`, but an error says which side has failed.
fn copy(body: &mut impl Read, output: &mut impl Write) -> Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match body.read(&mut buffer).context("the server broke off; its log says why")? {
            0 => return Ok(()),
            size_bytes => output.write_all(&buffer[..size_bytes]).context(OutputError)?,
        }
    }
}
