//! Sends visitors of one link to different places: by rules, and by a weighted split. The edge reads both in place.
//!
//! ```text
//! rules        for each: its conditions, then its destination, both behind their lengths
//! conditions   (tag, varint length, value) each
//! split        for each arm: its weight as a varint, then its destination behind its length
//! destination  its number (2 bytes), then its address
//! ```

use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use crate::varint;

const COUNTRY: u8 = 1;
const DEVICE: u8 = 2;
const LANGUAGE: u8 = 3;
const QUERY: u8 = 4;
const AFTER: u8 = 5;
const BEFORE: u8 = 6;

/// The names of devices in rules. A visitor on `ios` or `android` is also `mobile`.
pub const RULE_DEVICES: [&str; 4] = ["ios", "android", "mobile", "desktop"];

/// A link's rules and split. The store keeps this as JSON, so the names of the fields must not change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Routing {
    /// The first rule that matches wins.
    pub rules: Vec<Rule>,
    /// Divides the visitors that no rule matches. Without a split, they go to the link's own target.
    pub split: Vec<Arm>,
}

/// A rule matches a visitor if each of its lists that is not empty has an item that matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    /// Two capital letters each.
    pub country: Vec<String>,
    /// Names from [`RULE_DEVICES`].
    pub device: Vec<String>,
    /// `pt` also matches `pt-BR`. Only the visitor's first preference counts, except that `pt;q=0.9` matches any
    /// preference with that weight or more.
    pub language: Vec<String>,
    /// `name=value`, or `name` for any value, both decoded.
    pub query: Vec<String>,
    /// The rule applies from `after` and until `before`, both in Unix seconds.
    pub after: Option<i64>,
    pub before: Option<i64>,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arm {
    pub url: String,
    pub weight: u32,
}

/// Returns the number under which clicks record a destination, which is never zero. It is a hash of the address, so
/// editing the rules moves no clicks to another destination.
pub fn destination_number(url: &str) -> u16 {
    (xxhash_rust::xxh3::xxh3_64(url.as_bytes()) as u16).max(1)
}

impl Routing {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.split.is_empty()
    }

    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| &rule.url).chain(self.split.iter().map(|arm| &arm.url)).map(String::as_str)
    }

    /// Within each rule, the conditions that are cheapest to check come first.
    pub(crate) fn encode_rules(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for rule in &self.rules {
            let time = |at: Option<i64>| at.iter().flat_map(|at| at.to_le_bytes()).collect();
            let list = |items: &[String]| {
                let mut list = Vec::new();
                items.iter().for_each(|item| varint::write_bytes(&mut list, item.as_bytes()));
                list
            };
            let devices = (0..4)
                .filter(|&bit| rule.device.iter().any(|name| name == RULE_DEVICES[bit]))
                .map(|bit| 1 << bit)
                .reduce(|a, b| a | b);
            let all: [(u8, Vec<u8>); 6] = [
                (AFTER, time(rule.after)),
                (BEFORE, time(rule.before)),
                (LANGUAGE, list(&rule.language)),
                (QUERY, list(&rule.query)),
                (DEVICE, devices.into_iter().collect()),
                (COUNTRY, rule.country.concat().into()),
            ];
            let mut conditions = Vec::new();
            for (tag, value) in all.iter().filter(|(_, value)| !value.is_empty()) {
                conditions.push(*tag);
                varint::write_bytes(&mut conditions, value);
            }
            varint::write_bytes(&mut out, &conditions);
            write_destination(&mut out, &rule.url);
        }
        out
    }

    pub(crate) fn encode_split(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for arm in &self.split {
            varint::write(&mut out, arm.weight.into());
            write_destination(&mut out, &arm.url);
        }
        out
    }
}

fn write_destination(out: &mut Vec<u8>, url: &str) {
    varint::write_bytes(out, &[&destination_number(url).to_le_bytes(), url.as_bytes()].concat());
}

/// What rules and splits need to know about a visitor. The two functions are called only if they are needed.
pub struct Visitor<'a, C, S> {
    pub user_agent: &'a [u8],
    pub accept_language: &'a [u8],
    pub query: &'a [u8],
    /// Unix seconds.
    pub now: i64,
    pub country: C,
    /// A number that is the same whenever this visitor follows this link.
    pub steady_hash: S,
}

/// A link's rules and split, as its record holds them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Routes<'a> {
    pub(crate) rules: &'a [u8],
    pub(crate) split: &'a [u8],
}

/// A destination's number and address. `None` is the link's own target.
pub type Chosen<'a> = Option<(u16, &'a [u8])>;

impl<'a> Routes<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.split.is_empty()
    }

    /// Chooses the visitor's destination. Returns `None` if a rule has a condition that this version does not know.
    pub fn choose(mut self, visitor: &Visitor<'_, impl Fn() -> [u8; 2], impl Fn() -> u64>) -> Option<Chosen<'a>> {
        let destination =
            |bytes: &'a [u8]| bytes.split_first_chunk().map(|(number, url)| Some((u16::from_le_bytes(*number), url)));
        let (mut country, mut devices, mut language) = (None, None, None);
        while !self.rules.is_empty() {
            let (mut conditions, to) = (varint::read_bytes(&mut self.rules)?, varint::read_bytes(&mut self.rules)?);
            let mut holds = true;
            while holds && let Some(&tag) = conditions.split_off_first() {
                let mut value = varint::read_bytes(&mut conditions)?;
                holds = match tag {
                    AFTER => visitor.now >= i64::from_le_bytes(value.try_into().ok()?),
                    BEFORE => visitor.now < i64::from_le_bytes(value.try_into().ok()?),
                    COUNTRY => value.as_chunks().0.contains(country.get_or_insert_with(&visitor.country)),
                    DEVICE => *value.first()? & *devices.get_or_insert_with(|| devices_of(visitor.user_agent)) != 0,
                    LANGUAGE => {
                        let preferred = *language.get_or_insert_with(|| first_preference(visitor.accept_language));
                        std::iter::from_fn(|| varint::read_bytes(&mut value))
                            .any(|range| is_within(preferred, range) || accepts(visitor.accept_language, range))
                    }
                    QUERY => std::iter::from_fn(|| varint::read_bytes(&mut value))
                        .any(|wanted| has_parameter(visitor.query, wanted)),
                    _ => return None,
                };
            }
            if holds {
                return destination(to);
            }
        }

        let mut arms =
            std::iter::from_fn(move || Some((varint::read(&mut self.split)?, varint::read_bytes(&mut self.split)?)));
        let total: u64 = arms.clone().map(|arm| arm.0 & u64::from(u32::MAX)).sum();
        if total == 0 {
            return Some(None);
        }
        // The hash is scaled, and not taken modulo the total, so that a change of the weights moves as few visitors as
        // possible.
        let mut point = ((u128::from((visitor.steady_hash)()) * u128::from(total)) >> 64) as u64;
        destination(arms.find(|arm| point.checked_sub(arm.0).map(|left| point = left).is_none())?.1)
    }
}

/// Returns the devices that a user agent matches, as bits in the order of [`RULE_DEVICES`].
fn devices_of(user_agent: &[u8]) -> u8 {
    let mut devices = 0b1000;
    // One pass, which stops only at a rare letter of each word.
    for at in memchr::memchr3_iter(b'd', b'P', b'b', user_agent) {
        match user_agent.split_at(at) {
            ([.., b'A', b'n'], word) if word.starts_with(b"droid") => return 0b110,
            ([.., b'i'], [b'P', b'h', b'o', b'n', b'e', ..] | [b'P', b'a' | b'o', b'd', ..]) => devices = 0b101,
            ([.., b'M', b'o'], [b'b', b'i', ..]) => devices = devices & 1 | 0b100,
            _ => {}
        }
    }
    devices
}

/// Returns the language and the weight of an item like `pt;q=0.9` (RFC 9110, section 12.5.4).
fn weighted(item: &[u8]) -> (&[u8], f32) {
    let mut parts = item.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    let number = |weight: &[u8]| str::from_utf8(weight.get(2..)?).ok()?.parse().ok();
    (parts.next().unwrap_or_default(), parts.next().map_or(1.0, |weight| number(weight).unwrap_or(0.0)))
}

/// Returns each language of an `Accept-Language` with its weight.
pub fn accepted_languages(accept_language: &[u8]) -> impl Iterator<Item = (&[u8], f32)> {
    accept_language.split(|&byte| byte == b',').map(weighted)
}

/// Returns the first of the languages with the highest weight.
fn first_preference(accept_language: &[u8]) -> &[u8] {
    let mut best: (&[u8], f32) = (&[], 0.0);
    for (language, weight) in accepted_languages(accept_language) {
        if weight > best.1 && !matches!(language, b"" | b"*") {
            best = (language, weight);
        }
        if best.1 >= 1.0 {
            break;
        }
    }
    best.0
}

/// Whether `wanted` has a weight, and the visitor gives its language at least that.
fn accepts(accept_language: &[u8], wanted: &[u8]) -> bool {
    wanted.contains(&b';') && {
        let (range, least) = weighted(wanted);
        accepted_languages(accept_language).any(|(language, weight)| weight >= least && is_within(language, range))
    }
}

fn is_within(language: &[u8], range: &[u8]) -> bool {
    language
        .split_at_checked(range.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(range) && matches!(rest, [] | [b'-' | b'_', ..]))
}

fn has_parameter(query: &[u8], wanted: &[u8]) -> bool {
    let has_value = wanted.contains(&b'=');
    // A name that stands alone has the empty value.
    let bare_name = wanted.strip_suffix(b"=").filter(|name| !name.contains(&b'='));
    query.split(|&byte| byte == b'&').any(|pair| {
        let pair = if has_value { pair } else { pair.split(|&byte| byte == b'=').next().unwrap_or_default() };
        // A `+` is a space, and `%2B` a plus.
        let decoded =
            pair.split(|&byte| byte == b'+').flat_map(|part| [b' '].into_iter().chain(percent_decode(part))).skip(1);
        decoded.eq(bare_name.filter(|_| !pair.contains(&b'=')).unwrap_or(wanted).iter().copied())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(
        routing: &Routing,
        [user_agent, accept_language, query, country]: [&str; 4],
        now: i64,
        hash: u64,
    ) -> String {
        let (rules, split) = (routing.encode_rules(), routing.encode_split());
        let visitor = Visitor {
            user_agent: user_agent.as_bytes(),
            accept_language: accept_language.as_bytes(),
            query: query.as_bytes(),
            now,
            country: || country.as_bytes().try_into().unwrap_or_default(),
            steady_hash: || hash,
        };
        let chosen = Routes { rules: &rules, split: &split }.choose(&visitor).unwrap();
        chosen.map_or("own".into(), |(_, url)| String::from_utf8_lossy(url).into())
    }

    fn rule(url: &str, set: impl FnOnce(&mut Rule) -> &mut Vec<String>, items: &[&str]) -> Rule {
        let mut rule = Rule { url: url.into(), ..Rule::default() };
        *set(&mut rule) = items.iter().map(|item| item.to_string()).collect();
        rule
    }

    #[test]
    fn a_language_rule_follows_the_first_preference_whichever_rule_comes_first() {
        let rules = ["en", "pt-BR", "es"].map(|language| rule(language, |rule| &mut rule.language, &[language])).into();
        let routing = Routing { rules, split: Vec::new() };
        for (accepted, expected) in [
            ("es-ES,es;q=0.9,en;q=0.7", "es"),
            ("en;q=0.7, es;q=0.9", "es"),
            ("en;q=1.0, es", "en"),
            ("de,en;q=0.9", "own"),
            ("PT-br", "pt-BR"),
            ("pt", "own"),
            ("est", "own"),
            ("*, es;q=0.5", "es"),
            ("en;q=0", "own"),
            ("", "own"),
        ] {
            assert_eq!(choose(&routing, ["", accepted, "", ""], 0, 0), expected, "{accepted}");
        }
    }

    #[test]
    fn a_language_with_a_weight_takes_later_preferences_and_an_empty_value_takes_a_bare_name() {
        let rules =
            vec![rule("es", |rule| &mut rule.language, &["es;q=0.9"]), rule("empty", |rule| &mut rule.query, &["a="])];
        let routing = Routing { rules, split: Vec::new() };
        for (accepted, query, expected) in [
            ("en-US,es-MX;q=0.9", "", "es"),
            ("en, es", "", "es"),
            ("en,es;q=0.8", "", "own"),
            ("", "a", "empty"),
            ("", "b&a=", "empty"),
            ("", "a=1", "own"),
        ] {
            assert_eq!(choose(&routing, ["", accepted, query, ""], 0, 0), expected, "{accepted} {query}");
        }
    }

    #[test]
    fn all_conditions_of_a_rule_must_hold_and_the_first_rule_wins() {
        let rules = vec![
            Rule { country: vec!["SE".into(), "NO".into()], ..rule("nordic ios", |rule| &mut rule.device, &["ios"]) },
            rule("mobile", |rule| &mut rule.device, &["mobile"]),
            rule("query", |rule| &mut rule.query, &["from=a b+c", "debug"]),
            Rule { after: Some(10), before: Some(20), ..rule("sale", |rule| &mut rule.device, &["desktop"]) },
        ];
        let routing = Routing { rules, split: Vec::new() };
        for (visitor, now, expected) in [
            (["(iPad; CPU OS 18)", "", "debug", "NO"], 0, "nordic ios"),
            (["(iPhone)", "", "", "EN"], 0, "mobile"),
            (["(Linux; Android 14)", "", "", "SE"], 0, "mobile"),
            (["(X11)", "", "x=1&from=a+b%2Bc", ""], 0, "query"),
            (["(X11)", "", "debug=0", ""], 0, "query"),
            (["(X11)", "", "from=a&debugger", ""], 9, "own"),
            (["(X11)", "", "", ""], 10, "sale"),
            (["(X11)", "", "", ""], 20, "own"),
        ] {
            assert_eq!(choose(&routing, visitor, now, 0), expected, "{visitor:?}");
        }
    }

    #[test]
    fn a_split_shares_visitors_out_by_weight() {
        let split = [("a", 1), ("never", 0), ("b", 3)].map(|(url, weight)| Arm { url: url.into(), weight }).into();
        let routing = Routing { rules: Vec::new(), split };
        assert_eq!(
            [0, u64::MAX / 4, u64::MAX / 4 + 1, u64::MAX].map(|hash| choose(&routing, [""; 4], 0, hash)),
            ["a", "a", "b", "b"]
        );
    }
}
