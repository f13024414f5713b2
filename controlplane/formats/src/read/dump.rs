//! The table of links in a dump of YOURLS's database, as mysqldump, phpMyAdmin and Adminer write it.

use std::io::{BufRead, Bytes};
use std::iter::Peekable;

use carom_model::limits::ROW_BYTES;

use super::Pass;
use super::columns::Columns;
use crate::events::ImportError;
use crate::row::Field;

/// mysqldump names no columns unless it is asked to.
const COLUMNS: [&str; 6] = ["keyword", "url", "title", "timestamp", "ip", "clicks"];

const MOST_CELLS: usize = 64;

pub fn is_statement(line: &str) -> bool {
    let starts = ["INSERT INTO ", "INSERT IGNORE INTO ", "REPLACE INTO ", "CREATE TABLE "];
    starts.iter().any(|start| line.get(..start.len()).is_some_and(|first| first.eq_ignore_ascii_case(start)))
}

#[derive(PartialEq)]
enum Token {
    /// A keyword, a name or a number.
    Word(String),
    /// What stood in quotation marks of any kind.
    Quoted(String),
    Mark(u8),
}

struct Tokens<R: BufRead> {
    input: Peekable<Bytes<R>>,
    line: u64,
}

pub fn read(input: impl BufRead, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    pass.info.format = "a dump of YOURLS";
    let (mut tokens, mut has_table) = (Tokens { input: input.bytes().peekable(), line: 1 }, false);
    while let Some(token) = tokens.next()? {
        if matches!(token, Token::Word(word) if word.eq_ignore_ascii_case("into")) {
            has_table |= read_insert(&mut tokens, pass)?;
        }
    }
    let cause = "it is SQL, but inserts nothing into YOURLS's table of links; export your table of links as CSV";
    if has_table { Ok(()) } else { Err(ImportError::Unreadable(cause.into())) }
}

/// Reads what follows `INTO`, and returns whether it was of the table of links. That has a prefix of the operator's choice.
fn read_insert(tokens: &mut Tokens<impl BufRead>, pass: &mut Pass<'_>) -> Result<bool, ImportError> {
    let (mut table, mut names) = (String::new(), COLUMNS.map(String::from).to_vec());
    loop {
        match tokens.next()? {
            Some(Token::Word(word)) if word.eq_ignore_ascii_case("values") => break,
            Some(Token::Word(name) | Token::Quoted(name)) => table = name,
            Some(Token::Mark(b'(')) => names = tokens.cells()?,
            Some(Token::Mark(b'.')) => {}
            _ => return Ok(false),
        }
    }
    let columns = Columns::new(names.iter().map(String::as_str), pass.options);
    if !table.ends_with("url") || !columns.has(Field::Url) {
        return Ok(false);
    }
    pass.use_columns(&columns)?;
    loop {
        match tokens.next()? {
            Some(Token::Mark(b'(')) => {
                let (line, cells) = (tokens.line, tokens.cells()?);
                pass.push(columns.row(line, cells.iter().map(String::as_str), false))?;
            }
            Some(Token::Mark(b',')) => {}
            _ => return Ok(true),
        }
    }
}

impl<R: BufRead> Tokens<R> {
    /// Reads up to the bracket that closes a list. `NULL` is an empty cell.
    fn cells(&mut self) -> Result<Vec<String>, ImportError> {
        let mut cells = vec![String::new()];
        loop {
            match self.next()? {
                Some(Token::Mark(b')')) => return Ok(cells),
                Some(Token::Mark(b',')) if cells.len() < MOST_CELLS => cells.push(String::new()),
                Some(Token::Word(word)) if word.eq_ignore_ascii_case("null") => {}
                Some(Token::Word(text) | Token::Quoted(text)) => *cells.last_mut().unwrap_or(&mut String::new()) = text,
                _ => return Err(self.unreadable("a row is cut short, or holds more than plain values")),
            }
        }
    }

    fn next(&mut self) -> Result<Option<Token>, ImportError> {
        let is_of_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        while let Some(byte) = self.byte()? {
            let mut text = Vec::new();
            match byte {
                b'\'' | b'"' | b'`' => return self.quoted(byte).map(|text| Some(Token::Quoted(text))),
                b'#' | b'-' if byte == b'#' || self.skip(b'-') => while !matches!(self.byte()?, None | Some(b'\n')) {},
                b'/' if self.skip(b'*') => while self.byte()?.is_some_and(|byte| byte != b'*' || !self.skip(b'/')) {},
                _ if byte.is_ascii_whitespace() => {}
                _ if is_of_word(byte) => {
                    text.push(byte);
                    while (text.len() as u64) < ROW_BYTES
                        && let Some(Ok(byte)) =
                            self.input.next_if(|next| next.as_ref().is_ok_and(|&next| is_of_word(next)))
                    {
                        text.push(byte);
                    }
                    return Ok(Some(Token::Word(String::from_utf8_lossy(&text).into())));
                }
                _ => return Ok(Some(Token::Mark(byte))),
            }
        }
        Ok(None)
    }

    /// Only the start of a text that is too long for a row is kept, since other tables may have such.
    fn quoted(&mut self, quote: u8) -> Result<String, ImportError> {
        let mut text = Vec::new();
        loop {
            let byte = match self.byte()? {
                None => return Err(self.unreadable("a quotation mark is never closed")),
                Some(byte) if byte == quote && !self.skip(quote) => return Ok(String::from_utf8_lossy(&text).into()),
                Some(b'\\') => match self.byte()?.unwrap_or_default() {
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    b'0' => 0,
                    other => other,
                },
                Some(byte) => byte,
            };
            text.extend(((text.len() as u64) < ROW_BYTES).then_some(byte));
        }
    }

    fn byte(&mut self) -> Result<Option<u8>, ImportError> {
        let byte = self.input.next().transpose()?;
        self.line += u64::from(byte == Some(b'\n'));
        Ok(byte)
    }

    fn skip(&mut self, wanted: u8) -> bool {
        self.input.next_if(|next| next.as_ref().is_ok_and(|&next| next == wanted)).is_some()
    }

    fn unreadable(&self, cause: &str) -> ImportError {
        ImportError::Unreadable(format!("line {}: {cause}", self.line))
    }
}
