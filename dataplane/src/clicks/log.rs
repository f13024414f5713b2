//! Appends clicks to a file as JSON Lines, for an edge that has no control plane to send them to.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use carom_wire::{CLICK_LOG_VERSION, ClickBatch, LoggedClick};
use jiff::Timestamp;

pub struct ClickLog {
    path: PathBuf,
    last_number: u64,
}

impl ClickLog {
    /// Fails if the file cannot be written.
    pub fn new(path: &Path) -> io::Result<Self> {
        open(path).map(|_| Self { path: path.to_owned(), last_number: 0 })
    }

    /// Appends all of a batch or none of it. The file is opened anew each time, so it can be rotated by renaming it.
    pub fn append(&mut self, batch: &ClickBatch) -> io::Result<()> {
        let lines = self.lines_of(batch)?;
        let mut file = open(&self.path)?;
        // During an upgrade two processes write here.
        file.lock()?;
        let (size_bytes, mut last) = (file.metadata()?.len(), [b'\n']);
        if size_bytes > 0 {
            file.read_exact_at(&mut last, size_bytes - 1)?;
        }
        // If a crash cut the last line short, end it first, so that the next line stays readable.
        let mend: &[u8] = if last == [b'\n'] { b"" } else { b"\n" };
        file.write_all(mend).and_then(|()| file.write_all(&lines)).inspect_err(|_| _ = file.set_len(size_bytes))
    }

    fn lines_of(&mut self, batch: &ClickBatch) -> io::Result<Vec<u8>> {
        let (boot, mut lines) = (format!("{:016x}", batch.id.boot), Vec::new());
        let text = |at: u32| String::from_utf8_lossy(&batch.texts[at as usize]);
        for click in batch.clicks().flatten() {
            let Some((domain, code, ignore_case)) = click.key.parts() else { continue };
            self.last_number += 1;
            let line = LoggedClick {
                version: CLICK_LOG_VERSION,
                boot: boot.as_str().into(),
                number: self.last_number,
                time: Timestamp::from_millisecond(click.time_ms).unwrap_or_default(),
                domain: domain.0,
                code: code.into(),
                ignore_case,
                visitor: format!("{:016x}", click.visitor).into(),
                user_agent: text(click.agent),
                referrer: text(click.referrer),
                prefetch: click.prefetch,
                country: str::from_utf8(&click.country).unwrap_or_default().trim_matches('\0').to_owned().into(),
                bot_address: click.bot_address,
                destination: click.destination,
                query: click.query.map(text).unwrap_or_default(),
            };
            serde_json::to_writer(&mut lines, &line)?;
            lines.push(b'\n');
        }
        Ok(lines)
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).mode(0o640).open(path)
}
