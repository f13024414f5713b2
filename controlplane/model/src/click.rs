//! A click as the click log, its exports, the live stream and webhooks show it, and what is known of its link.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use carom_link::destination_number;
use carom_wire::{QR_PARAMETER, UTM_PARAMETERS};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::history::Revision;
use crate::limits::UTM_CHARS;
use crate::link::Link;

/// What the stats call a `utm_*` value that a click does not have.
pub const NO_UTM: &str = "none";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Click {
    /// No other click has it. Later counted clicks have ids that sort later.
    pub id: String,
    /// When the redirect was served, to the second.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub code: String,
    pub domain: String,
    pub owner: String,
    /// Those that the link had when the click was counted.
    pub tags: Vec<String>,
    pub metadata: BTreeMap<String, String>,
    /// The address that the link led to at the time, without any forwarded path or query. `null` if it is no longer kept.
    pub destination: Option<String>,
    pub bot: bool,
    /// `qr` or `link`.
    pub via: String,
    /// Two letters, or `unknown`.
    pub country: String,
    /// A site, or `direct`.
    pub referrer: String,
    pub device: String,
    pub browser: String,
    pub system: String,
    pub utm_source: Option<String>,
    pub utm_medium: Option<String>,
    pub utm_campaign: Option<String>,
    /// A short keyed hash, by which the stats count `uniques`.
    pub visitor: String,
}

/// A click's place in the order of counting. As a cursor, it stands for all clicks up to that one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClickId(pub u64);

impl fmt::Display for ClickId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for ClickId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let number = i64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        number.and_then(|number| number.try_into().ok()).map(Self).ok_or(())
    }
}

/// What a query says of how a visitor came.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Campaign {
    pub is_qr: bool,
    /// In the order of [`UTM_PARAMETERS`]. Empty if it is not given.
    pub utm: [String; 3],
}

impl Campaign {
    /// Of a parameter that is given twice, the first that has a value counts.
    pub fn of_query(query: &[u8]) -> Self {
        let mut campaign = Self::default();
        for (name, value) in url::form_urlencoded::parse(query) {
            campaign.is_qr |= name.eq_ignore_ascii_case(QR_PARAMETER);
            let place = UTM_PARAMETERS.iter().position(|known| name.eq_ignore_ascii_case(known));
            if let Some(kept) = place.map(|place| &mut campaign.utm[place]).filter(|kept| kept.is_empty()) {
                *kept = utm_value(&value);
            }
        }
        campaign
    }

    pub fn of_url(url: &str) -> Self {
        let before_fragment = url.split('#').next().unwrap_or_default();
        before_fragment.split_once('?').map(|(_, query)| Self::of_query(query.as_bytes())).unwrap_or_default()
    }
}

/// What the stats keep of a value.
pub fn utm_value(text: &str) -> String {
    let value: String = text.trim().chars().filter(|c| !c.is_control()).take(UTM_CHARS).collect();
    if value == NO_UTM { String::new() } else { value.trim_end().into() }
}

/// The addresses that a link has led to, as far as its history tells.
pub struct Destinations {
    pub link: Link,
    /// Newest first.
    pub revisions: Vec<Revision>,
}

impl Destinations {
    /// The address that has this [`destination_number`].
    pub fn numbered(&self, number: u16) -> Option<&str> {
        let mut all = self.link.destinations().chain(self.revisions.iter().flat_map(Revision::replaced_urls));
        all.find(|url| !url.is_empty() && destination_number(url) == number)
    }

    pub fn target_of_version(&self, version: u64) -> &str {
        self.target_before(|revision| revision.version > version)
    }

    pub fn target_at(&self, time: Timestamp) -> &str {
        self.target_before(|revision| !revision.is_before(time))
    }

    fn target_before(&self, is_later: impl Fn(&Revision) -> bool) -> &str {
        let later = self.revisions.iter().take_while(|revision| is_later(revision));
        later.filter_map(Revision::replaced_url).last().unwrap_or(&self.link.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::alias;

    #[test]
    fn a_campaign_is_read_as_browsers_and_people_write_it() {
        let campaign = Campaign::of_query(b"UTM_SOURCE=&utm_source=Caf%C3%A9+News%0A&utm_source=x&utm_medium=none&QR");
        assert_eq!(campaign, Campaign { is_qr: true, utm: ["Café News", "", ""].map(String::from) });
        assert_eq!(Campaign::of_url("https://a.example/?utm_campaign=a#?utm_source=b").utm, ["", "", "a"]);
    }

    #[test]
    fn each_version_has_the_target_that_it_had() {
        let (mut link, mut revisions) = (Link { url: "https://a.example/".into(), ..alias("a", "ann") }, Vec::new());
        for (second, url) in (1..).zip(["https://b.example/", "https://b.example/", "https://c.example/"]) {
            let new = Link { url: url.into(), version: link.version + 1, ..link.clone() };
            revisions.insert(0, Revision::between(&std::mem::replace(&mut link, new), &link, "ann", second));
        }
        let known = Destinations { link, revisions };
        assert_eq!([1, 2, 3, 4].map(|version| &known.target_of_version(version)[8..9]), ["a", "b", "b", "c"]);
        assert_eq!(known.target_at(Timestamp::constant(2, 0)), "https://b.example/");
        assert_eq!(known.numbered(destination_number("https://a.example/")), Some("https://a.example/"));
    }
}
