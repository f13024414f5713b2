//! Which clicks a question or a page of the click log is about, and the names by which the API knows their traits.

use std::ops::Range;

use carom_link::{Browser, Device, DomainId, KeyBuf, System};
use carom_model::click::{NO_UTM, utm_value};
use carom_model::referrers::site_named;
use carom_model::refusal::Refusal;

use crate::question::{Dimension, OwnerId};

#[derive(Clone, Debug)]
pub struct Selection {
    pub owner: OwnerId,
    pub link: Option<KeyBuf>,
    pub domain: Option<DomainId>,
    /// One that the link had when the click was counted.
    pub tag: Option<String>,
    /// For these owners' clicks, any of these names stands in place of `tag`.
    pub tag_names: Vec<(OwnerId, Vec<String>)>,
    pub times_ms: Range<i64>,
    /// `None` takes both people and bots.
    pub is_bot: Option<bool>,
    pub filters: Vec<Filter>,
}

impl Selection {
    pub fn all_of(owner: OwnerId) -> Self {
        Self {
            owner,
            link: None,
            domain: None,
            tag: None,
            tag_names: Vec::new(),
            times_ms: 0..i64::MAX,
            is_bot: None,
            filters: Vec::new(),
        }
    }
}

/// Takes the clicks that have one value.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub dimension: Dimension,
    /// As [`Dimension`] describes it.
    pub value: Vec<u8>,
}

impl Dimension {
    /// Those that can be filtered by, each under its name in the API.
    pub const FILTERS: [(&str, Self); 9] = [
        ("country", Self::Country),
        ("referrer", Self::Referrer),
        ("device", Self::Device),
        ("browser", Self::Browser),
        ("system", Self::System),
        ("via", Self::Via),
        ("utm_source", Self::UtmSource),
        ("utm_medium", Self::UtmMedium),
        ("utm_campaign", Self::UtmCampaign),
    ];

    /// How one of its values is shown.
    pub fn name_of(self, value: &[u8]) -> String {
        let number = value.first().copied().unwrap_or(0);
        match self {
            Self::Country if number == 0 => "unknown",
            Self::Referrer if value.is_empty() => "direct",
            Self::UtmSource | Self::UtmMedium | Self::UtmCampaign if value.is_empty() => NO_UTM,
            Self::Device => Device::name_of(number),
            Self::Browser => Browser::name_of(number),
            Self::System => System::name_of(number),
            Self::Via => ["link", "qr"][usize::from(number == 1)],
            _ => return String::from_utf8_lossy(value).into(),
        }
        .into()
    }

    /// The value that has this name. Only the `utm_*` values depend on letter case.
    pub fn filter(self, field: &str, name: &str) -> Result<Filter, Refusal> {
        let (lower, refuse) = (name.trim().to_ascii_lowercase(), |cause: &str| Err(Refusal::invalid(field, cause)));
        let value = match self {
            Self::UtmSource | Self::UtmMedium | Self::UtmCampaign => utm_value(name).into_bytes(),
            _ if lower == "other" => return refuse("`other` is the sum of what is not listed; name one value"),
            Self::Country if lower == "unknown" => vec![0; 2],
            Self::Country if lower.len() == 2 && lower.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                lower.to_ascii_uppercase().into_bytes()
            }
            Self::Country => return refuse("must be two letters like DE, or unknown"),
            Self::Referrer if lower == "direct" => Vec::new(),
            Self::Referrer => {
                let address = lower.split_once("://").map_or(&lower[..], |(_, rest)| rest);
                let host = address.split(['/', ':', '?']).next().unwrap_or_default().trim_end_matches('.');
                if !is_host(host) {
                    return refuse("must be a site like instagram.com, or direct");
                }
                site_named(host).into()
            }
            _ => {
                let mut names: Vec<_> = (0..=u8::MAX).map(|number| self.name_of(&[number])).collect();
                names.truncate(names.iter().skip(1).position(|name| *name == names[0]).map_or(0, |last| last + 1));
                match names.iter().position(|known| known.eq_ignore_ascii_case(&lower)) {
                    Some(number) => vec![number as u8],
                    None => return refuse(&format!("must be one of {}", names.join(", "))),
                }
            }
        };
        Ok(Filter { dimension: self, value })
    }
}

pub(crate) fn is_host(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_takes_what_people_type_and_names_what_it_would_take() {
        let shown =
            |dimension: Dimension, name| dimension.filter("f", name).map(|found| dimension.name_of(&found.value));
        for (dimension, typed, name) in [
            (Dimension::Country, " de", "DE"),
            (Dimension::Country, "Unknown", "unknown"),
            (Dimension::Referrer, "https://L.Instagram.com/?u=1", "instagram.com"),
            (Dimension::Referrer, "Direct", "direct"),
            (Dimension::Browser, "samsung internet", "Samsung Internet"),
            (Dimension::Via, "QR", "qr"),
            (Dimension::UtmMedium, "other", "other"),
            (Dimension::UtmSource, "none", "none"),
        ] {
            assert_eq!(shown(dimension, typed).unwrap(), name);
        }
        let refusal = |dimension, name| shown(dimension, name).unwrap_err().to_string();
        assert_eq!(refusal(Dimension::Device, "phone"), "f: must be one of unknown, desktop, mobile, tablet, tv");
        assert_eq!(refusal(Dimension::Via, "sms"), "f: must be one of link, qr");
        assert!(refusal(Dimension::Country, "Germany").contains("two letters"));
    }
}
