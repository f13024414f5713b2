//! Turns the cells of one row into a link.

use carom_link::{
    Behaviour, Code, DomainId, KeyBuf, MAX_CACHE_SECONDS, MAX_PREFIX_SEGMENTS, Record, RedirectStatus, State, Target,
    TargetRules,
};
use csv::ByteRecord;
use jiff::{Timestamp, civil, tz};

use super::ImportError;

const USED: [&str; 11] = [
    "code",
    "url",
    "status",
    "ignore_case",
    "starts_at",
    "expires_at",
    "redirect_status",
    "cache_seconds",
    "forward_query",
    "forward_path",
    "strict",
];

/// A link that would be served without one of these would be served wrongly, so its row is refused.
const UNSUPPORTED: [&str; 5] = ["password", "max_visits", "rules", "split", "ttl_seconds"];

/// Passing over an expiry because of its heading would keep the link alive for ever.
const EXPIRY_NAMES: [&str; 5] = ["expires", "expiresat", "expiry", "expiration", "expiration_date"];

/// A link, as a snapshot holds it.
pub struct Row {
    pub line: u64,
    pub key: KeyBuf,
    pub record: Vec<u8>,
}

pub(super) struct Columns {
    names: Vec<String>,
    pub unused: Vec<String>,
}

impl Columns {
    /// `None` if `header` is none. Case, spaces and hyphens in its names do not matter.
    pub fn from_header(header: &ByteRecord) -> Result<Option<Self>, ImportError> {
        let plain =
            |cell| String::from_utf8_lossy(cell).trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_");
        let usual = |name: String| if EXPIRY_NAMES.contains(&name.as_str()) { "expires_at".into() } else { name };
        let names: Vec<String> = header.iter().map(plain).map(usual).collect();
        let count = |name: &str| names.iter().filter(|column| *column == name).count();
        if count("code") == 0 || count("url") == 0 {
            return Ok(None);
        } else if let Some(repeated) = USED.into_iter().find(|name| count(name) > 1) {
            return Err(ImportError::RepeatedColumn(repeated.into()));
        }
        let is_unused =
            |name: &&String| !name.is_empty() && !USED.iter().chain(&UNSUPPORTED).any(|known| known == name);
        Ok(Some(Self { unused: names.iter().filter(is_unused).cloned().collect(), names }))
    }

    pub fn parse(&self, record: &ByteRecord, line: u64, rules: &TargetRules) -> Result<Row, String> {
        if record.iter().skip(self.names.len()).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(
                "the row has more cells than the header; put quotation marks around a cell that holds the separator"
                    .into(),
            );
        }
        let cells = Cells { names: &self.names, record };
        for name in UNSUPPORTED {
            cells.get(name, |_| Err::<(), _>("cannot be put into a snapshot from a file"))?;
        }
        let code = cells.get("code", Code::parse)?.ok_or("code: is empty")?;
        let target = cells.get("url", |text| Target::parse(text, rules))?.ok_or("url: is empty")?;
        let flag = |name| cells.get(name, parse_flag).map(Option::unwrap_or_default);
        let default = Behaviour::default();
        let behaviour = Behaviour {
            starts_at: cells.get("starts_at", parse_time)?,
            expires_at: cells.get("expires_at", parse_time)?,
            redirect_status: cells.get("redirect_status", parse_status)?.unwrap_or(default.redirect_status),
            cache_seconds: cells.get("cache_seconds", parse_cache_seconds)?.unwrap_or(default.cache_seconds),
            forward_query: flag("forward_query")?,
            forward_path: flag("forward_path")?,
            strict: flag("strict")?,
        };
        if behaviour.forward_path && code.as_str().split('/').count() > MAX_PREFIX_SEGMENTS {
            return Err(format!("forward_path: needs a code of at most {MAX_PREFIX_SEGMENTS} segments"));
        } else if code.as_str().starts_with('/') || code.as_str().contains("://") {
            return Err("code: is a path or a whole address; write only what follows the host's slash".into());
        }
        let state = cells.get("status", |text| parse_state(text, &behaviour))?.unwrap_or(State::Active);
        let key = KeyBuf::new(DomainId::DEFAULT, &code, flag("ignore_case")?);
        Ok(Row { line, key, record: Record::encode(1, state, &behaviour, target.as_str()) })
    }
}

struct Cells<'a> {
    names: &'a [String],
    record: &'a ByteRecord,
}

impl Cells<'_> {
    /// `None` if the column is missing or the cell is empty.
    fn get<T, E: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, String> {
        let cell = self.names.iter().position(|column| column == name).and_then(|at| self.record.get(at));
        let text = str::from_utf8(cell.unwrap_or_default())
            .map_err(|_| format!("{name}: is not UTF-8; save the file as UTF-8"))?;
        Some(text.trim())
            .filter(|text| !text.is_empty())
            .map(parse)
            .transpose()
            .map_err(|cause| format!("{name}: {cause}"))
    }
}

fn parse_flag(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        _ => Err("must be true or false"),
    }
}

/// A time without a zone is in UTC.
fn parse_time(text: &str) -> Result<i64, &'static str> {
    let time = text.parse::<Timestamp>().or_else(|_| tz::Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?));
    time.map(Timestamp::as_second).map_err(|_| "must be written like 2030-01-31 or 2030-01-31T09:00:00Z")
}

/// A column with empty cells comes out of pandas as `301.0`.
fn whole_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

fn parse_status(text: &str) -> Result<RedirectStatus, &'static str> {
    whole_number(text).and_then(RedirectStatus::new).ok_or("must be 301, 302, 307 or 308")
}

fn parse_cache_seconds(text: &str) -> Result<u32, &'static str> {
    whole_number(text).filter(|&seconds| seconds <= MAX_CACHE_SECONDS).ok_or("must be a whole number from 0 to 86400")
}

fn parse_state(text: &str, behaviour: &Behaviour) -> Result<State, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "scheduled" if behaviour.starts_at.is_none() => Err("is scheduled, but the row has no starts_at"),
        "active" | "scheduled" => Ok(State::Active),
        "revoked" | "expired" => Ok(State::Revoked),
        "exhausted" => Ok(State::Exhausted),
        "blocked" => Ok(State::Blocked),
        _ => Err("must be active, scheduled, expired, exhausted, revoked or blocked"),
    }
}
