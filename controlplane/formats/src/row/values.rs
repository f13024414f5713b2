//! Numbers, switches, titles and tags, as products, spreadsheets and people spell them.

use carom_model::limits::{TAG_CHARS, TAGS};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" | "1.0" | "wahr" | "vrai" | "verdadero" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" | "0.0" | "falsch" | "faux" | "falso" => Ok(false),
        _ => Err("must be true or false"),
    }
}

/// Whether a cell holds something other than an empty list, an empty object, null or false.
pub fn is_set(text: &str) -> bool {
    !matches!(text, "" | "[]" | "{}" | "null" | "NULL" | "\\N") && switch(text) != Ok(false)
}

/// Reads a count of clicks. Words like `n/a` are zero, and anything else that is no whole number is `None`.
pub fn clicks(text: &str) -> Option<u64> {
    let is_none = ["n/a", "nan", "null", "-"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_none {
        Some(0)
    } else {
        text.parse().ok().filter(|&count: &u64| count < 1 << 40).or_else(|| whole_number(text).ok())
    }
}

/// Reads a number in any grouping. No fraction is expected, so a comma or a dot before three digits separates thousands.
pub fn whole_number(text: &str) -> Result<u64, &'static str> {
    let text: String = text.nfkc().filter(|c| !c.is_whitespace() && !"'’_+".contains(*c)).collect();
    let mut groups: Vec<&str> = text.split([',', '.']).collect();
    let is_fraction = |last: &mut &str| {
        last.bytes().all(|digit| digit == b'0') && (last.len() != 3 || text.contains(',') && text.contains('.'))
    };
    if groups.len() > 1 {
        groups.pop_if(is_fraction);
    }
    // In India, digits are grouped by two, except for the last three.
    let is_grouped = groups.len() == 1
        || groups[1..].iter().all(|group| (2..=3).contains(&group.len())) && groups[groups.len() - 1].len() == 3;
    let scientific = || {
        text.contains(['e', 'E'])
            .then(|| text.replace(',', ".").parse::<f64>().ok())?
            .filter(|number| number.fract() == 0.0 && *number >= 0.0)
    };
    let number =
        groups.concat().parse().ok().filter(|_| is_grouped).or_else(|| scientific().map(|number| number as u64));
    number.filter(|&number| number < 1 << 40).ok_or("must be a whole number, from 0 to a million million")
}

/// Returns the text on one line, and cut short if it is too long, so that no link is rejected because of its title.
pub fn line_of(text: &str, most_chars: usize) -> String {
    if text.len() <= most_chars && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.trim().to_owned();
    }
    let parts: Vec<_> = text.split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect();
    parts.join(" ").nfc().take(most_chars).collect::<String>().trim_end().to_owned()
}

pub fn tags(text: &str) -> Vec<String> {
    let listed = text.starts_with('[').then(|| serde_json::from_str::<Vec<Value>>(text).ok()).flatten();
    let separator = ['|', ',', ';'].into_iter().find(|&mark| text.contains(mark)).unwrap_or(',');
    let name_of = |item: &Value| match item.get("name").unwrap_or(item) {
        Value::String(name) => Some(name.clone()),
        plain @ (Value::Number(_) | Value::Bool(_)) => Some(plain.to_string()),
        _ => None,
    };
    let given: Vec<String> = match &listed {
        Some(items) => items.iter().filter_map(name_of).collect(),
        None => text.split(separator).map(String::from).collect(),
    };
    let mut tags = Vec::new();
    for tag in given.iter().map(|tag| line_of(tag, TAG_CHARS)) {
        if !tag.is_empty() && tags.len() < TAGS && !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    tags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_read_in_any_grouping_and_a_fraction_is_refused() {
        for text in [
            "1204000",
            "1,204,000",
            "1.204.000",
            "1\u{202f}204 000",
            "1'204'000",
            "12,04,000",
            "1204000.0",
            "1.204.000,00",
            "1,204,000.000",
            "1.204E+06",
        ] {
            assert_eq!(whole_number(text), Ok(1_204_000), "{text}");
        }
        assert!(["1.5", "12,34", "-3", "1.2K", "inf", "1e30", "."].iter().all(|text| whole_number(text).is_err()));
    }
}
