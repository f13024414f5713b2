//! Reads the click logs of edges that have no control plane, and the logs of a CDN.
//!
//! Logs are rotated, copied and sent again in any order, so a watermark cannot tell what has been counted. Instead each
//! click has a number, and the stats remember the ranges of numbers that they have counted.

mod cdn;

use carom_link::{Code, CodeError, DomainId, KeyBuf};
use carom_model::limits::LISTED_REFUSALS;
use carom_wire::{CLICK_LOG_VERSION, Click, ClickBatch, LoggedClick, VisitorKey};
use jiff::Timestamp;

use crate::dedup::LogSegment;

/// Turns lines into clicks. Its fields supply what an edge knows and a CDN's log lacks.
pub struct LogReader<'a> {
    pub domain_of_host: &'a dyn Fn(&str) -> DomainId,
    /// Its links may live beneath a path.
    pub default_domain: &'a carom_wire::Domain,
    pub visitor_key: VisitorKey,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct ParsedLog {
    pub lines: Vec<Line>,
    /// Requests in a CDN's log that its cache did not answer with a redirect.
    pub skipped: u64,
    pub refused: u64,
    /// The first [`LISTED_REFUSALS`] of the lines that were refused.
    pub refusals: Vec<RefusedLine>,
}

/// A line that holds a click.
pub struct Line {
    /// Counted from 1.
    position: usize,
    boot: u64,
    visitor: u64,
    pub key: KeyBuf,
    click: LoggedClick<'static>,
}

pub struct RefusedLine {
    /// Counted from 1.
    pub position: usize,
    pub cause: LineError,
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("is no click of a Carom, Cloudflare or CloudFront log: {:.200}", .0.to_string().replace(" line 1", ""))]
    Malformed(#[from] serde_json::Error),
    #[error("has version {0}, and this Carom reads up to {CLICK_LOG_VERSION}: upgrade Carom")]
    Newer(u64),
    #[error("{field}: is missing; add that field to {add_to}")]
    MissingField { field: &'static str, add_to: &'static str },
    #[error("{0}: is not hexadecimal")]
    NotHexadecimal(&'static str),
    #[error("number: is out of range")]
    Number,
    #[error("the client's address is none")]
    Address,
    #[error("the time cannot be read, or lies ahead")]
    Time,
    #[error("code: {0}")]
    Code(#[from] CodeError),
    #[error("code: there is no such link")]
    UnknownLink,
}

/// `None` stands for a request that is no click.
type ParsedLine = Result<Option<LoggedClick<'static>>, LineError>;

impl LogReader<'_> {
    pub fn read(&self, text: &[u8]) -> ParsedLog {
        let (mut log, mut columns) = (ParsedLog::default(), Vec::new());
        let lines = (1..).zip(text.split(|&byte| byte == b'\n'));
        for (position, text) in lines.filter(|(_, text)| !text.trim_ascii().is_empty()) {
            let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
            if let Some(comment) = text.strip_prefix(b"#") {
                if let Some(names) = comment.strip_prefix(b"Fields:") {
                    columns = String::from_utf8_lossy(names).split_whitespace().map(String::from).collect();
                }
                continue;
            }
            match self.parse(&columns, text).and_then(|click| click.map(|click| Line::new(position, click)).transpose())
            {
                Ok(Some(line)) => log.lines.push(line),
                Ok(None) => log.skipped += 1,
                Err(cause) => {
                    log.refused += 1;
                    log.refusals
                        .extend((log.refusals.len() < LISTED_REFUSALS).then_some(RefusedLine { position, cause }));
                }
            }
        }
        log
    }

    /// `columns` are those of the last `#Fields` line.
    fn parse(&self, columns: &[String], text: &[u8]) -> ParsedLine {
        if !columns.is_empty() && !text.starts_with(b"{") {
            return cdn::cloudfront(self, columns, &String::from_utf8_lossy(text));
        }
        let line: serde_json::Value = serde_json::from_slice(text)?;
        match line["version"].as_u64() {
            None if cdn::is_cloudflare(&line) => cdn::cloudflare(self, &line),
            Some(version) if version > CLICK_LOG_VERSION.into() => Err(LineError::Newer(version)),
            _ => Ok(Some(serde_json::from_value(line)?)),
        }
    }
}

impl Line {
    fn new(position: usize, click: LoggedClick<'static>) -> Result<Self, LineError> {
        let hexadecimal =
            |field, text: &str| u64::from_str_radix(text, 16).map_err(|_| LineError::NotHexadecimal(field));
        let code = Code::parse(&click.code)?;
        if !(1..1 << 62).contains(&click.number) {
            return Err(LineError::Number);
        }
        Ok(Line {
            position,
            boot: hexadecimal("boot", &click.boot)?,
            visitor: hexadecimal("visitor", &click.visitor)?,
            key: KeyBuf::new(DomainId(click.domain), &code, click.ignore_case),
            click,
        })
    }
}

impl ParsedLog {
    /// Replaces each line's key with the one under which its link is stored. They differ if a snapshot that was built from
    /// a file matches a code exactly, and the store has that code as an alias.
    ///
    /// A line without a link is refused, so that it can be sent again once the link has been imported.
    pub fn resolve_keys(&mut self, stored_key: impl Fn(&KeyBuf) -> Option<KeyBuf>) {
        for line in self.lines.extract_if(.., |line| stored_key(&line.key).map(|key| line.key = key).is_none()) {
            self.refused += 1;
            self.refusals.push(RefusedLine { position: line.position, cause: LineError::UnknownLink });
        }
        self.refusals.sort_by_key(|refusal| refusal.position);
        self.refusals.truncate(LISTED_REFUSALS);
    }
}

/// Sorts the lines, drops those that repeat another, and groups those whose numbers are consecutive.
pub fn segments(mut lines: Vec<Line>) -> Vec<LogSegment<ClickBatch>> {
    lines.sort_by_key(|line| (line.boot, line.click.number));
    lines.dedup_by_key(|line| (line.boot, line.click.number));
    let segment = |lines: &[Line]| {
        let mut clicks = ClickBatch::default();
        for Line { visitor, key, click, .. } in lines {
            let agent = clicks.texts.len() as u32;
            clicks
                .texts
                .extend([&click.user_agent, &click.referrer, &click.query].map(|text| text.as_bytes().to_vec()));
            clicks.push(&Click {
                key: key.as_key(),
                time_ms: click.time.as_millisecond(),
                visitor: *visitor,
                agent,
                referrer: agent + 1,
                country: click.country.as_bytes().try_into().unwrap_or_default(),
                bot_address: click.bot_address,
                prefetch: click.prefetch,
                destination: click.destination,
                query: Some(agent + 2),
                version: 0,
            });
        }
        LogSegment { boot: lines[0].boot, first_number: lines[0].click.number, clicks }
    };
    lines.chunk_by(|a, b| a.boot == b.boot && a.click.number + 1 == b.click.number).map(segment).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(lines: &[String]) -> ParsedLog {
        let now = "2030-01-31T12:00:00Z".parse().unwrap();
        let reader = LogReader {
            domain_of_host: &|_| DomainId(7),
            default_domain: &Default::default(),
            visitor_key: VisitorKey::new("secret"),
            now,
        };
        reader.read(lines.join("\n").as_bytes())
    }

    fn of_edge(number: u64, code: &str) -> String {
        let line = json!({
            "version": 1, "boot": "ffff0000", "number": number, "time": "2030-01-31T09:00:00Z", "domain": 0, "code": code,
            "ignore_case": false, "visitor": "1", "user_agent": "", "referrer": "", "prefetch": false,
        });
        line.to_string()
    }

    fn causes(log: &ParsedLog) -> Vec<String> {
        log.refusals.iter().map(|refusal| format!("{} {}", refusal.position, refusal.cause)).collect()
    }

    #[test]
    fn lines_in_any_order_become_segments_and_each_bad_one_is_named_with_its_cause() {
        let mut log = read(&[5, 2, 1, 2].map(|number| of_edge(number, "a")));
        let found: Vec<_> = segments(log.lines).iter().map(|one| (one.first_number, one.clicks.len())).collect();
        assert_eq!(found, [(1, 2), (5, 1)]);

        log = read(&[of_edge(1, "gone"), String::new(), of_edge(0, "a"), r#"{"version":9}"#.into(), "[".into()]);
        log.resolve_keys(|_| None);
        let expected = [
            "1 code: there is no such link",
            "3 number: is out of range",
            "4 has version 9, and this Carom reads up to 1: upgrade Carom",
            "5 is no click of a Carom, Cloudflare or CloudFront log: EOF while parsing a list at column 1",
        ];
        assert_eq!((causes(&log), log.refused), (expected.map(String::from).into(), 4));
    }

    #[test]
    fn a_cdns_line_is_a_click_only_if_its_cache_answered_and_its_time_has_come() {
        let line = |cache: &str, time: &str| {
            let line = json!({
                "RayID": "r", "CacheCacheStatus": cache, "ClientRequestMethod": "GET", "EdgeResponseStatus": 302,
                "ClientRequestHost": "a.example", "ClientRequestURI": "/a?b", "ClientIP": "192.0.2.1",
                "ClientRequestUserAgent": "", "EdgeStartTimestamp": time,
            });
            line.to_string()
        };
        let (past, ahead) = ("2030-01-31T09:00:00Z", "2030-02-01T12:00:00Z");
        let log = read(&[line("hit", past), line("miss", past), line("hit", ahead)]);
        assert_eq!((log.lines.len(), log.lines[0].click.domain, log.skipped), (1, 7, 1));
        assert_eq!(causes(&log), ["3 the time cannot be read, or lies ahead"]);
    }
}
