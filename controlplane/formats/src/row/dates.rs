//! Times, as products, spreadsheets and people spell them.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

const MONTHS: &str = "january february march april may june july august september october november december";
/// Words that may stand in a date, and are passed over.
const FILLERS: &str = "t at of st nd rd th monday tuesday wednesday thursday friday saturday sunday";

/// Which comes first in a date like 3/4/2026.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// A time in Unix seconds, read once for each [`DateOrder`]. The two differ only for a date like 3/4/2026 or 25/4/2026.
pub type Readings = [Option<i64>; 2];

/// Whether the text stands for no date. MySQL, Go and .NET each have a date of their own for that.
pub(crate) fn is_none(text: &str) -> bool {
    ["0000-00-00", "0001-01-01", "9999-12-31"].iter().any(|day| text.starts_with(day))
        || text.bytes().all(|digit| digit == b'0')
        || ["never", "none", "null", "n/a", "-", "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// `zone` is for a time that names none.
pub(crate) fn read(text: &str, zone: &TimeZone) -> Readings {
    if let Ok(time) = text.parse::<Timestamp>() {
        return [Some(time.as_second()); 2];
    }
    // An offset that the text names outranks the zone.
    let second_of = |local, offset: Option<Offset>| {
        let time = offset.map_or_else(|| zone.to_timestamp(local), |offset| offset.to_timestamp(local));
        time.ok().map(Timestamp::as_second)
    };
    let text = &*as_plain_digits(text);
    if let Some(local) = read_compact(text.trim_end_matches('Z')) {
        let second = second_of(local, text.ends_with('Z').then_some(Offset::UTC));
        // Ten digits are just as well the Unix seconds of a time in the 2030s.
        return [second.filter(|_| text.len() != 10); 2];
    } else if let Ok(number) = text.replace(',', ".").parse::<f64>() {
        let second = match number {
            // A spreadsheet's count of days, from 1970 on.
            25_569.0..100_000.0 => {
                let since_day_zero = SignedDuration::from_secs((number * 86_400.0).round() as i64);
                second_of(jiff::civil::date(1899, 12, 30).at(0, 0, 0, 0) + since_day_zero, None)
            }
            1e8..1e11 => Some(number as i64),
            // Milliseconds, microseconds and nanoseconds, each from 2001 to 2286.
            1e12..1e13 => Some((number / 1e3) as i64),
            1e15..1e16 => Some((number / 1e6) as i64),
            1e18..1e19 => Some((number / 1e9) as i64),
            _ => None,
        };
        return [second; 2];
    }
    let text = text.split('(').next().unwrap_or_default().to_lowercase();
    let Some((day, time, offset)) = cut_off_time(&text) else { return [None; 2] };
    read_day(day).map(|date| second_of(date?.to_datetime(time), offset))
}

/// Undoes what a spreadsheet does to a long number, where no digit was lost: `20,240,131`, `20240131.0` or `2.0240131E+07`.
fn as_plain_digits(text: &str) -> String {
    let text: String = text.nfkc().collect();
    let (number, exponent) = text.split_once("E+").unwrap_or((&text, ""));
    let groups: Vec<&str> = number.split([',', '.', ' ']).collect();
    let digits = groups.concat();
    match groups[..] {
        _ if !digits.bytes().all(|digit| digit.is_ascii_digit()) => text.clone(),
        [first, _] if first.len() == 1 && exponent.parse() == Ok(digits.len() - 1) => digits,
        _ if !exponent.is_empty() => text.clone(),
        [whole, "0" | "00"] => whole.into(),
        [_, _, _, ..] if groups[1..].iter().all(|group| group.len() == 3) => digits,
        _ => text.clone(),
    }
}

/// Reads a time like `20240131`, `202401311504` or `20240131T150400`.
fn read_compact(text: &str) -> Option<DateTime> {
    let (day, clock) = text.split_at_checked(8)?;
    let clock = clock.strip_prefix(['T', ' ', '_', '-']).unwrap_or(clock);
    if !day.bytes().chain(clock.bytes()).all(|digit| digit.is_ascii_digit())
        || !matches!(clock.len(), 0 | 2 | 4 | 6 | 9)
    {
        return None;
    }
    let date = day.parse::<Date>().ok().filter(|date| (1970..3000).contains(&date.year()))?;
    let part = |at: usize| clock.get(at..at + 2).map_or(Some(0), |digits| digits.parse().ok());
    Some(date.to_datetime(Time::new(part(0)?, part(2)?, part(4)?, 0).ok()?))
}

fn cut_off_time(text: &str) -> Option<(&str, Time, Option<Offset>)> {
    let Some((before, _)) = text.split_once(':') else { return Some((text, Time::midnight(), None)) };
    let (day, rest) = text.split_at(before.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let (clock, rest) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(rest.len()));
    let mut parts = clock.split(['.', ',']).next()?.split(':').map(|part| part.parse::<i8>().ok());
    let (mut hour, minute, second) = (parts.next()??, parts.next()??, parts.next().unwrap_or(Some(0))?);

    let rest: String = rest.chars().filter(|&c| !c.is_whitespace() && c != '.' && c != ':').collect();
    let mut rest = rest.as_str();
    for (half, start) in [("am", 0), ("pm", 12)] {
        if let Some(after) = rest.strip_prefix(half) {
            (hour, rest) = (hour % 12 + start, after);
        }
    }
    let digits =
        rest.trim_start_matches("gmt").trim_start_matches("utc").trim_end_matches("utc").trim_start_matches('z');
    let offset = match digits.parse::<i32>() {
        _ if digits.is_empty() => (!rest.is_empty()).then_some(0),
        Ok(hours) if digits.starts_with(['+', '-']) && digits.len() <= 3 => Some(hours * 3600),
        Ok(both @ -2400..2400) if digits.starts_with(['+', '-']) => Some(both / 100 * 3600 + both % 100 * 60),
        _ => return None,
    };
    Some((day, Time::new(hour, minute, second, 0).ok()?, offset.map(Offset::from_seconds).transpose().ok()?))
}

fn read_day(text: &str) -> [Option<Date>; 2] {
    let numbers: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty()).collect();
    let abbreviates = |word: &str, name: &str| word == name || word.len() >= 3 && name.starts_with(word);
    let words = text
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|word| !word.is_empty() && !FILLERS.split(' ').any(|filler| abbreviates(word, filler)));
    let months: Vec<Option<i8>> = words
        .map(|word| (1..).zip(MONTHS.split(' ')).find(|(_, name)| abbreviates(word, name)).map(|month| month.0))
        .collect();
    let date = |year: &str, month: Option<i8>, day: &str| {
        let year = match (year.len(), year.parse::<i16>().ok()?) {
            (2, year) => year + if year < 70 { 2000 } else { 1900 },
            (4, year) => year,
            _ => return None,
        };
        Date::new(year, month?, day.parse().ok()?).ok()
    };
    match (&months[..], &numbers[..]) {
        (&[month], &[year, day]) if year.len() == 4 => [date(year, month, day); 2],
        (&[month], &[day, year]) => [date(year, month, day); 2],
        ([], &[compact]) if compact.len() == 8 => [compact.parse().ok(); 2],
        ([], &[year, month, day]) if year.len() == 4 => [date(year, month.parse().ok(), day); 2],
        // Nobody who puts the month first writes dots.
        ([], &[day, month, year]) if text.contains('.') => [date(year, month.parse().ok(), day); 2],
        ([], &[first, second, year]) => {
            [date(year, second.parse().ok(), first), date(year, first.parse().ok(), second)]
        }
        _ => [None; 2],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> [String; 2] {
        read(text, &TimeZone::UTC)
            .map(|second| second.map_or("-".into(), |second| Timestamp::from_second(second).unwrap().to_string()))
    }

    #[test]
    fn many_spellings_give_one_time() {
        let spellings = "2024-01-31T15:04:00.000Z|2024-01-31 15:04|2024/1/31 3:04 PM|31.01.2024 15:04:00|31 Jan 2024 15:04|January 31st, 2024 at 3:04\u{202f}p.m.|\
            31-Jan-24 15:04|Wed, 31 Jan 2024 15:04:00 GMT|Wed Jan 31 2024 16:04:00 GMT+0100 (Central European Time)|2024-01-31 20:34:00 +05:30|\
            2024-01-31 10:04:00 -0500|2024-01-31 15:04:00 +0000 UTC|2024年1月31日 15:04|1706713440|1706713440000|45322.62777778|\
            20240131150400|202401311504|20240131T150400|20240131 15:04|20240131150400000|1706713440000000|1706713440000000000|\
            20240131150400Z|202401311504.0|2.0240131150400E+13|20,240,131,150,400|２０２４０１３１１５０４|1.706.713.440";
        spellings.split('|').for_each(|text| assert_eq!(shown(text), ["2024-01-31T15:04:00Z"; 2], "{text}"));
    }

    #[test]
    fn a_date_of_numbers_has_the_readings_that_it_can_have() {
        assert_eq!(shown("3/4/26 12:00 AM"), ["2026-04-03T00:00:00Z", "2026-03-04T00:00:00Z"]);
        assert_eq!(shown("05/25/2022"), ["-", "2022-05-25T00:00:00Z"]);
        for text in [
            "soon",
            "31/31/2024",
            "2024-01-31 15:04 IST",
            "2024",
            "1 Foo 2024",
            "2024-01-31 25:00",
            "1e300",
            ":",
            "20241331150400",
            "2.02401E+13",
            "2024013115",
            "253402300799",
        ] {
            assert_eq!(shown(text), ["-"; 2], "{text}");
        }
    }
}
