//! Times as they are stored. They are Unix seconds, unless a name ends in `_ms`.

use jiff::Timestamp;

use crate::refusal::Refusal;

pub const DAY_SECONDS: i64 = 86_400;

/// Turns a stored second back into a timestamp. It came from one, so it is in range.
pub fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}

/// Reads a time that a request gives in `field`.
pub fn parse_time(field: &str, text: &str) -> Result<i64, Refusal> {
    let second = text.parse().ok().map(Timestamp::as_second).filter(|&second| second >= 0);
    second.ok_or_else(|| {
        Refusal::invalid(field, "must be an RFC 3339 time with a zone, like 2030-01-31T09:00:00Z, from 1970 to 9998")
    })
}

/// Reads the `expires_at` of something new.
pub fn parse_expiry(text: Option<&str>, now: i64) -> Result<Option<i64>, Refusal> {
    match text.map(|text| parse_time("expires_at", text)).transpose()? {
        Some(at) if at <= now => Err(Refusal::invalid("expires_at", "has already passed")),
        at => Ok(at),
    }
}
