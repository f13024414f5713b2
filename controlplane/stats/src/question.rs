//! What the stats can be asked, and what they answer. Times are minutes from 1970.

use std::cmp::Reverse;
use std::ops::Range;

use carom_link::{DomainId, KeyBuf};
use carom_model::access::hash_token;
use carom_model::link::Link;

/// The end of a range that has none. It is later than any click, and is the start of a day.
pub const LAST_MINUTE: i64 = 1440 << 21;

#[derive(Clone, Debug)]
pub struct Question {
    /// Their clicks are added up, so no click may belong to two of them.
    pub subjects: Vec<Subject>,
    pub minutes: Range<i64>,
    /// Asks for [`Report::points`] by the minute, as far back as minutes are kept.
    pub by_minute: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    /// The range of the question, widened to whole buckets where the finer ones are no longer kept.
    pub minutes: Range<i64>,
    pub minutes_kept_from: i64,
    /// In a filtered report, the time from which every click has its row. It leaves earlier clicks out.
    pub rows_from_ms: i64,
    pub clicks: u64,
    pub bots: u64,
    pub uniques: u64,
    /// The first minute of each bucket and its clicks, in any order. No bucket spans two quarters of an hour, so they
    /// add up to the hours and days of every time zone.
    pub points: Vec<(i64, u64)>,
    /// Each value and its clicks. Rare values are not kept, so those of a dimension may add up to less than `clicks`.
    pub values: Vec<(Dimension, Vec<u8>, u64)>,
}

/// A hash of an owner's name. The stats never hold the name itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct OwnerId(pub(crate) u64);

impl OwnerId {
    /// Stands for the sum over all owners.
    pub const EVERYONE: Self = Self(0);

    pub fn of(owner: &str) -> Self {
        let hash = hash_token(owner.as_bytes());
        Self(u64::from_be_bytes(std::array::from_fn(|at| hash[at])).max(1))
    }
}

/// Names one link in the stats. The owner is part of it, so that an owner's clicks are stored, and erased, together.
#[derive(Clone, Debug)]
pub struct StatsKey {
    pub owner: OwnerId,
    pub key: KeyBuf,
}

impl StatsKey {
    /// One for each owner that the link has had.
    pub fn all_of(link: &Link) -> impl Iterator<Item = Self> {
        link.owners().map(|owner| Self { owner: OwnerId::of(owner), key: link.key() })
    }

    /// Takes an answer for each key of [`all_of`](Self::all_of), link after link, and gives one for each link.
    pub fn combine<T>(links: &[Link], answers: Vec<T>, combine: fn(T, T) -> T) -> Vec<T> {
        let mut answers = answers.into_iter();
        links.iter().filter_map(|link| answers.by_ref().take(link.owners().count()).reduce(combine)).collect()
    }
}

/// What clicks are summed over.
#[derive(Clone, Debug)]
pub enum Subject {
    Link(StatsKey),
    /// The links of one domain, or those of them that had the tag when they were clicked.
    Group {
        owner: OwnerId,
        domain: DomainId,
        tag: Option<String>,
    },
    /// The requests that got 404. A report about them counts each request as a click.
    UnknownCodes,
}

/// What is known of a link's clicks since it was made.
#[derive(Clone, Copy, Default)]
pub struct LinkTotal {
    /// By people.
    pub clicks: u64,
    /// The day, counted from 1970, of the last click by a person or a bot.
    pub last_day: Option<i64>,
}

impl LinkTotal {
    pub(crate) fn add(&mut self, clicks: u64, day: i64) {
        self.clicks += clicks;
        self.last_day = self.last_day.max(Some(day));
    }
}

/// What clicks can be broken down by. Each variant says what the bytes of its values are. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Dimension {
    /// Two letters, or two zeros if it is unknown.
    Country = 1,
    /// A host, or nothing.
    Referrer = 2,
    /// The number of a [`carom_link::Device`].
    Device = 3,
    Browser = 4,
    System = 5,
    /// A link's key. Only a [`Subject::Group`] has this dimension.
    Link = 6,
    /// The start of a path. Only [`Subject::UnknownCodes`] has this dimension.
    Path = 7,
    /// Two bytes of a [`carom_link::destination_number`]. Clicks that went to a link's first target have none.
    Destination = 8,
    /// A one for a QR code. For any other click, nothing or a zero.
    Via = 9,
    /// Text, or nothing.
    UtmSource = 10,
    UtmMedium = 11,
    UtmCampaign = 12,
}

impl Dimension {
    /// In the order of their numbers.
    pub(crate) const ALL: [Self; 12] = {
        use Dimension::*;
        [Country, Referrer, Device, Browser, System, Link, Path, Destination, Via, UtmSource, UtmMedium, UtmCampaign]
    };

    /// Those whose values come from a query.
    pub(crate) const MARKS: [Self; 4] = [Self::Via, Self::UtmSource, Self::UtmMedium, Self::UtmCampaign];

    pub(crate) fn numbered(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number).checked_sub(1)?).copied()
    }
}

/// Returns the most frequent values of a dimension, each with its clicks.
pub fn top(report: &Report, dimension: Dimension, limit: usize) -> Vec<(&[u8], u64)> {
    let values = report.values.iter().filter(|value| value.0 == dimension);
    let mut values: Vec<_> = values.map(|(_, value, clicks)| (value.as_slice(), *clicks)).collect();
    values.sort_unstable_by_key(|&(value, clicks)| (Reverse(clicks), value));
    values.truncate(limit);
    values
}
