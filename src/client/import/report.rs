//! Shows the events of an import: its progress, its notes, its links and its rejected rows.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use carom_controlplane::{ImportEvent, ImportTally};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::client::output::{LINK_COLUMNS, OutputError, print_table, text};

pub const PREVIEW_LINKS: u64 = 10;

/// How many rejected rows are printed. Further ones are only in the file of rejects.
const SHOWN_REJECTS: u64 = 1000;

pub struct Report {
    name: String,
    progress: ProgressBar,
    rejects_path: Option<PathBuf>,
    rejects_file: Option<BufWriter<File>>,
    rejects: u64,
    is_dry_run: bool,
    as_json: bool,
    preview: Vec<Value>,
    output: BufWriter<io::Stdout>,
    output_error: Option<io::Error>,
}

impl Report {
    pub fn new(name: &str, rejects_path: Option<PathBuf>, is_dry_run: bool, as_json: bool) -> Self {
        let progress = ProgressBar::no_length().with_style(style("{spinner} Reading: {human_pos} rows"));
        progress.enable_steady_tick(std::time::Duration::from_millis(100));
        let output = BufWriter::new(io::stdout());
        Self {
            name: name.into(),
            progress,
            rejects_path,
            rejects_file: None,
            rejects: 0,
            is_dry_run,
            as_json,
            preview: Vec::new(),
            output,
            output_error: None,
        }
    }

    pub fn take(&mut self, event: ImportEvent) -> io::Result<()> {
        match event {
            ImportEvent::Progress { done, total } => {
                if let Some(total) = total.filter(|_| self.progress.length().is_none()) {
                    self.progress.set_length(total);
                    self.progress.set_style(style("{wide_bar} {human_pos} of {human_len} rows, {eta} left"));
                    self.progress.reset();
                }
                self.progress.set_position(done);
            }
            ImportEvent::Note { text } => self.say(&text),
            ImportEvent::Link { link } if self.is_dry_run && !self.as_json => self.preview.push(link.into()),
            ImportEvent::Link { link } => {
                let line = if self.as_json {
                    Value::from(link).to_string()
                } else {
                    ["short_url", "url"].map(|name| link.get(name).map(text).unwrap_or_default()).join("\t")
                };
                self.output_error = writeln!(self.output, "{line}").err();
                return self.output_error.as_ref().map_or(Ok(()), |error| Err(error.kind().into()));
            }
            ImportEvent::Reject(reject) => {
                self.rejects += 1;
                if self.rejects <= SHOWN_REJECTS {
                    let code = reject
                        .row
                        .get("code")
                        .map(text)
                        .filter(|code| !code.is_empty())
                        .map(|code| format!(" ({code:.60})"));
                    self.say(&format!(
                        "{}: line {}: {}{}",
                        self.name,
                        reject.line,
                        reject.cause,
                        code.unwrap_or_default()
                    ));
                }
                if let Err(error) = self.keep(&reject.to_csv(self.rejects == 1)) {
                    self.say(&format!("The file of rejects cannot be written ({error}); --rejects names another."));
                    self.rejects_path = None;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn keep(&mut self, row: &[u8]) -> io::Result<()> {
        match (&self.rejects_path, &mut self.rejects_file) {
            (None, _) => Ok(()),
            (_, Some(file)) => file.write_all(row),
            (Some(path), file) => file.insert(BufWriter::new(File::create(path)?)).write_all(row),
        }
    }

    fn say(&self, message: &str) {
        self.progress.suspend(|| eprintln!("{}", text(&message.into())));
    }

    /// Finishes the output, and then returns the import's outcome.
    pub fn finish<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.progress.finish_and_clear();
        self.output_error.take().map_or_else(|| self.output.flush(), Err).context(OutputError)?;
        self.rejects_file.iter_mut().try_for_each(Write::flush).context("cannot write the file of rejects")?;
        if !self.preview.is_empty() {
            print_table(&std::mem::take(&mut self.preview).into(), &LINK_COLUMNS, "")?;
        }
        outcome.with_context(|| self.name.clone())
    }

    pub fn summary(&self, tally: &ImportTally) -> Value {
        let mut summary = json!(tally);
        summary["rejects_file"] =
            json!(self.rejects_path.as_ref().filter(|_| self.rejects > 0).map(|path| path.to_string_lossy()));
        summary
    }

    /// Returns the end of a sentence that says where the rejected rows were written.
    pub fn rejects_location(&self) -> String {
        self.rejects_path.as_ref().map(|path| format!("; they are in {}", path.display())).unwrap_or_default()
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
