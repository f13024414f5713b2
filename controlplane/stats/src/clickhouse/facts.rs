//! What is summed of the clicks. The same expressions roll them up into `sums`, and answer for those that are not yet.
//!
//! A row of `sums` has a scope, an owner, a dimension, a bucket, a value and its total. The sum over all owners is not
//! stored, so erasing an owner only deletes.

use carom_model::limits::KEPT_VALUES;

use super::client::quoted;
use crate::question::{Dimension, OwnerId, StatsKey, Subject};
use crate::rollup::DAY_MS;
use crate::rollup::scope::ScopeName;
use crate::selection::{Filter, Selection};

/// The stored values of `clicks.kind`.
pub const PERSON: u64 = 0;
pub const BOT: u64 = 1;
pub const UNKNOWN: u64 = 2;
pub const COMMIT: u64 = 3;

/// The condition for the commits' own rows, in a form that uses the table's index.
pub const COMMITS: &str = "day = 0 AND owner = 0 AND kind = 3";

// The values of `sums.dimension` beside those of `Dimension`. They are stored.

/// The value is the quarter of an hour within the day.
pub const QUARTER: u8 = 0;
/// The value has three bytes: device, browser and system.
pub const AGENT: u8 = 16;
pub const BOTS: u8 = 17;
/// A link's clicks, with their kind as the value. Retention does not delete them.
pub const LIFETIME: u8 = 18;
/// These rows have the empty scope, and add up to the numbers that their roll spans.
pub const ROLLED: u8 = 19;
/// The value has a bit for each of [`Dimension::MARKS`] in which the click has a value.
pub const MARKED: u8 = 20;

/// The dimensions that may have any number of values.
const UNBOUNDED: [Dimension; 6] = [
    Dimension::Referrer,
    Dimension::Link,
    Dimension::Path,
    Dimension::UtmSource,
    Dimension::UtmMedium,
    Dimension::UtmCampaign,
];

/// One dimension, with the SQL for a click's value in it, and the condition under which a click has one.
pub struct Fact {
    pub dimension: u8,
    pub value: &'static str,
    pub only: String,
}

impl Fact {
    pub fn is_unbounded(&self) -> bool {
        UNBOUNDED.iter().any(|&dimension| dimension as u8 == self.dimension)
    }
}

/// A kind of scope.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Links,
    Groups,
    UnknownCodes,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Links, Self::Groups, Self::UnknownCodes];

    /// Returns the columns that tell its scopes apart, and the SQL that makes the scopes from those columns.
    pub fn scopes(self) -> (&'static str, &'static str) {
        match self {
            Self::Links => ("link", "concat('l', link)"),
            Self::Groups => ("domain, tags", "concat('g', toString(domain), '/', arrayJoin(arrayConcat(tags, [''])))"),
            Self::UnknownCodes => ("kind", "'u'"),
        }
    }

    pub fn facts(self, with_lifetime: bool) -> Vec<Fact> {
        let fact = |dimension, value, only| Fact { dimension, value, only };
        let (quarter, people) = ("intDiv(time_ms % 86400000, 900000)", format!("kind = {PERSON}"));
        if self == Self::UnknownCodes {
            let all = format!("kind = {UNKNOWN}");
            return vec![
                fact(QUARTER, quarter, all.clone()),
                fact(Dimension::Path as u8, "link", format!("{all} AND link != ''")),
            ];
        }
        const MARKS: &str = "qr + 2 * notEmpty(utm_source) + 4 * notEmpty(utm_medium) + 8 * notEmpty(utm_campaign)";
        let mut facts = vec![
            fact(QUARTER, quarter, people.clone()),
            fact(AGENT, "device * 65536 + browser * 256 + os", people.clone()),
            fact(BOTS, "kind", format!("kind = {BOT}")),
            fact(Dimension::Country as u8, "country", people.clone()),
            fact(Dimension::Referrer as u8, "referrer", people.clone()),
            fact(Dimension::Destination as u8, "destination", format!("{people} AND destination != 0")),
            fact(MARKED, MARKS, format!("{people} AND {MARKS} != 0")),
        ];
        for dimension in [Dimension::UtmSource, Dimension::UtmMedium, Dimension::UtmCampaign] {
            facts.push(fact(dimension as u8, column(dimension), format!("{people} AND {} != ''", column(dimension))));
        }
        if self == Self::Groups {
            facts.push(fact(Dimension::Link as u8, "link", people));
        } else if with_lifetime {
            facts.push(fact(LIFETIME, "kind", format!("kind <= {BOT}")));
        }
        facts
    }
}

/// Returns the clause that keeps only the most frequent values of the unbounded dimensions, for each distinct `keys`.
pub fn most_frequent(keys: &str, total: &str) -> String {
    let open = UNBOUNDED.map(|dimension| (dimension as u8).to_string()).join(", ");
    format!("ORDER BY {total} DESC LIMIT {KEPT_VALUES} BY {keys}, dimension, if(dimension IN ({open}), '', value)")
}

/// For a dimension that can be filtered by.
fn column(dimension: Dimension) -> &'static str {
    match dimension {
        Dimension::System => "os",
        Dimension::Via => "qr",
        _ => Dimension::FILTERS.iter().find(|filter| filter.1 == dimension).map_or("link", |filter| filter.0),
    }
}

/// The condition for the rows that a selection takes.
pub fn selected(Selection { owner, link, domain, tag, tag_names, times_ms, is_bot, filters }: &Selection) -> String {
    let (start, end) = (times_ms.start.max(0), times_ms.end.max(0));
    let mut all = vec![
        is_bot.map_or(format!("kind <= {BOT}"), |is_bot| format!("kind = {}", u8::from(is_bot))),
        format!("day >= {} AND day <= {}", start / DAY_MS, (end / DAY_MS).min(u32::MAX.into())),
        format!("time_ms >= {start} AND time_ms < {end}"),
    ];
    all.extend((*owner != OwnerId::EVERYONE).then(|| format!("owner = {}", owner.0)));
    all.extend(link.as_ref().map(|key| format!("link = {}", quoted(key.as_key().as_bytes()))));
    all.extend(domain.map(|domain| format!("domain = {}", domain.0)));
    if let Some(tag) = tag {
        let has = |name: &String| format!("has(tags, {})", quoted(name.as_bytes()));
        let renamed = tag_names
            .iter()
            .flat_map(|(owner, names)| names.iter().map(move |name| format!("owner = {} AND {}", owner.0, has(name))));
        let as_it_is = tag_names.iter().fold(has(tag), |sql, (owner, _)| format!("{sql} AND owner != {}", owner.0));
        all.push(format!("({})", renamed.chain([as_it_is]).collect::<Vec<_>>().join(" OR ")));
    }
    for Filter { dimension, value } in filters {
        let value = match (dimension, &value[..]) {
            (Dimension::Device | Dimension::Browser | Dimension::System | Dimension::Via, [number]) => {
                number.to_string()
            }
            (Dimension::Country, [0, 0]) => "''".into(),
            _ => quoted(value),
        };
        all.push(format!("{} = {value}", column(*dimension)));
    }
    all.join(" AND ")
}

pub fn scope(named: &ScopeName<'_>) -> Vec<u8> {
    match named {
        ScopeName::Link(key) => [b"l", *key].concat(),
        ScopeName::Group(domain, tag) => [format!("g{}/", domain.0).as_bytes(), tag].concat(),
        ScopeName::UnknownCodes => b"u".into(),
    }
}

/// The conditions that find some subjects among the roll-ups and among the clicks. The subjects must be of one level.
pub struct Conditions {
    pub level: Level,
    pub of_roll_ups: String,
    pub of_clicks: String,
}

impl Conditions {
    pub fn new(subjects: &[Subject]) -> Self {
        let (mut level, mut of_roll_ups, mut of_clicks) = (Level::Links, Vec::new(), Vec::new());
        for subject in subjects {
            let (owner, named, rows);
            (level, owner, named, rows) = match subject {
                Subject::Link(StatsKey { owner, key }) => {
                    let key = key.as_key().as_bytes();
                    (Level::Links, *owner, ScopeName::Link(key), format!("link = {}", quoted(key)))
                }
                Subject::Group { owner, domain, tag } => {
                    let tag = tag.as_deref().unwrap_or_default().as_bytes();
                    let tagged =
                        if tag.is_empty() { String::new() } else { format!(" AND has(tags, {})", quoted(tag)) };
                    (Level::Groups, *owner, ScopeName::Group(*domain, tag), format!("domain = {}{tagged}", domain.0))
                }
                Subject::UnknownCodes => {
                    (Level::UnknownCodes, OwnerId::EVERYONE, ScopeName::UnknownCodes, "owner = 0".into())
                }
            };
            let whose = if owner == OwnerId::EVERYONE { String::new() } else { format!(" AND owner = {}", owner.0) };
            of_roll_ups.push(format!("(scope = {}{whose})", quoted(&scope(&named))));
            of_clicks.push(format!("({rows}{whose})"));
        }
        let any = |conditions: Vec<String>| {
            if conditions.is_empty() { "owner != owner".into() } else { format!("({})", conditions.join(" OR ")) }
        };
        Self { level, of_roll_ups: any(of_roll_ups), of_clicks: any(of_clicks) }
    }
}
