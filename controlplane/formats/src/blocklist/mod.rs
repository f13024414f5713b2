//! Hosts and addresses that no link may lead to, from files in the forms that such lists come in.

mod address;
mod dns;
mod entries;
mod filter;
mod line;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use carom_link::trim_pasted;
use carom_model::limits::{BLOCKLIST_BYTES, BLOCKLIST_LINE_BYTES};

use self::entries::{Entries, Entry};
use self::line::{Effect, Line, Parser, Unused};

#[derive(Default)]
pub struct Blocklist {
    lists: Vec<List>,
    /// The files that hold only exceptions. They apply to every list, while other exceptions apply to their own file.
    allowlists: Vec<List>,
    warnings: Vec<String>,
}

/// One file's entries, by their [`Effect`].
#[derive(Default)]
struct List {
    blocked: Entries,
    always_blocked: Entries,
    excepted: Entries,
    passed_through: Entries,
}

/// The lines of a file that have one cause for a warning.
struct Lines {
    count: u64,
    first: u64,
}

/// How a file's lines were understood.
#[derive(Default)]
struct Tally {
    used: u64,
    unused: BTreeMap<Unused, Lines>,
    /// A word alone is a top-level domain, but more often a heading or an error message that was saved as the list.
    single_words: Option<Lines>,
}

/// Why a whole file is refused.
#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than 1 GiB")]
    TooLarge,
    #[error("it is no list of hosts or addresses: see line {line}")]
    NoList { line: u64 },
    #[error("it blocks nothing: {warning}")]
    NoEffect { warning: String },
}

impl Blocklist {
    /// Reads the files. The error names the one at fault. Lines that have no effect are logged with their cause, and
    /// do not spoil the rest.
    pub fn read(paths: &[PathBuf]) -> Result<Self, String> {
        let mut list = Self::default();
        paths.iter().try_for_each(|path| {
            list.add_file(path).map_err(|cause| format!("--blocklist {}: {cause}", path.display()))
        })?;
        list.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(list)
    }

    /// Returns a list of one host and its subdomains, or `None` if the text is no host.
    pub fn of_host(host: &str) -> Option<Self> {
        let mut list = List::default();
        list.blocked.add(Entry::Host(address::listed_host(host)?)).ok()?;
        Some(Self { lists: vec![list], ..Self::default() })
    }

    /// What [`read`](Self::read) has logged, for a program that has no log.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn len(&self) -> usize {
        self.lists.iter().map(List::blocks).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    /// Whether the address is blocked. It must have passed the checks on a target.
    pub fn lists(&self, url: &str) -> bool {
        let Some(address) = (!self.is_empty()).then(|| address::Address::of(url)).flatten() else { return false };
        self.lists.iter().any(|list| {
            let lets_pass = |other: &List, blocked_labels| {
                other.excepted.closest(&address).is_some()
                    || other.passed_through.closest(&address) >= Some(blocked_labels)
            };
            list.always_blocked.closest(&address).is_some()
                || list.blocked.closest(&address).is_some_and(|labels| {
                    !lets_pass(list, labels) && !self.allowlists.iter().any(|other| lets_pass(other, labels))
                })
        })
    }

    fn add_file(&mut self, path: &Path) -> Result<(), FileError> {
        if std::fs::metadata(path)?.len() > BLOCKLIST_BYTES {
            return Err(FileError::TooLarge);
        }
        let (list, tally) = List::read(path)?;
        if let Some(lines) = tally.unused.get(&Unused::Unreadable).filter(|lines| lines.count > tally.used) {
            return Err(FileError::NoList { line: lines.first });
        }
        let causes = tally.unused.iter().map(|(cause, lines)| (format!("left out, because {cause}"), lines));
        let words =
            tally.single_words.iter().map(|lines| ("one word, which blocks a whole top-level domain".into(), lines));
        for (what, Lines { count, first }) in causes.chain(words) {
            let lines = if *count == 1 {
                format!("line {first} is")
            } else {
                format!("line {first} and {} more are", count - 1)
            };
            if tally.used == 0 {
                return Err(FileError::NoEffect { warning: format!("{lines} {what}") });
            }
            self.warnings.push(format!("{}: {lines} {what}", path.display()));
        }
        match (tally.used, list.blocks()) {
            (0, _) => {}
            (_, 0) => self.allowlists.push(list),
            _ => self.lists.push(list),
        }
        Ok(())
    }
}

impl List {
    fn read(path: &Path) -> io::Result<(Self, Tally)> {
        let mut input = BufReader::new(encoding_rs_io::DecodeReaderBytesBuilder::new().build(File::open(path)?));
        let (mut list, mut tally, mut parser) = (Self::default(), Tally::default(), Parser::default());
        let (mut bytes, mut number) = (Vec::new(), 0);
        while input.by_ref().take(BLOCKLIST_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
            if bytes.len() as u64 == BLOCKLIST_LINE_BYTES && !bytes.ends_with(b"\n") {
                input.skip_until(b'\n')?;
                number += 1;
                tally.count_unused(Unused::Unreadable, number);
            } else {
                // A carriage return alone ends a line, too.
                for text in String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).split('\r') {
                    number += 1;
                    let text = trim_pasted(text);
                    match parser.parse(text).and_then(|line| list.add(line)) {
                        Ok(0) => {}
                        Ok(_) if text.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                            tally.used += 1;
                            tally.single_words.get_or_insert(Lines { count: 0, first: number }).count += 1;
                        }
                        Ok(_) => tally.used += 1,
                        Err(cause) => tally.count_unused(cause, number),
                    }
                }
            }
            bytes.clear();
        }
        [&mut list.blocked, &mut list.always_blocked, &mut list.excepted, &mut list.passed_through]
            .into_iter()
            .for_each(Entries::finish);
        Ok((list, tally))
    }

    /// Returns the number of the line's entries.
    fn add(&mut self, line: Line) -> Result<usize, Unused> {
        let entries = match line.effect {
            Effect::Block => &mut self.blocked,
            Effect::AlwaysBlock => &mut self.always_blocked,
            Effect::Except => &mut self.excepted,
            Effect::PassThrough => &mut self.passed_through,
        };
        let count = line.entries.len();
        line.entries.into_iter().try_for_each(|entry| entries.add(entry)).map(|()| count)
    }

    fn blocks(&self) -> usize {
        self.blocked.len() + self.always_blocked.len()
    }
}

impl Tally {
    fn count_unused(&mut self, cause: Unused, line: u64) {
        self.unused.entry(cause).or_insert(Lines { count: 0, first: line }).count += 1;
    }
}
