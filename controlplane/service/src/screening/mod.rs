//! Checks destinations against the operator's blocklists and Google Safe Browsing.

mod safe_browsing;

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use carom_formats::blocklist::Blocklist;
use carom_model::limits::SCREEN_TIMEOUT;
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

pub use self::safe_browsing::{Budget, SafeBrowsing};
pub(crate) use self::safe_browsing::{Purpose, SearchError, URLS_PER_REQUEST};

const REQUESTS_AT_ONCE: usize = 8;
/// The objection to an address that is on a blocklist.
pub(crate) const LISTED: &str = "is on this server's blocklist";

/// Each address that is listed, and what is wrong with it.
pub(crate) type Objections = HashMap<String, String>;

pub struct Screen {
    pub blocklist: ArcSwap<Blocklist>,
    pub safe_browsing: Option<Arc<SafeBrowsing>>,
    /// Refuse a destination that Safe Browsing cannot be asked about.
    pub needs_safe_browsing: bool,
}

impl Screen {
    /// Takes addresses, each behind the name of its field.
    pub(crate) async fn check(&self, fields: Vec<(String, &str)>) -> Result<(), Refusal> {
        refuse(&fields, &self.objections(fields.iter().map(|field| field.1).collect()).await?)
    }

    /// Checks those of the link's addresses that `needs_it` picks.
    pub(crate) async fn check_link(&self, link: &Link, needs_it: impl Fn(&str) -> bool) -> Result<(), Refusal> {
        let fields = fields_of(link).into_iter().filter(|(_, url)| needs_it(url)).collect();
        self.check(fields).await
    }

    /// For each link, why it cannot pass. It fails as a whole if Safe Browsing must be asked, and cannot be.
    pub(crate) async fn check_links(&self, links: &[&Link]) -> Result<Vec<Option<Refusal>>, Refusal> {
        let has_sources = self.safe_browsing.is_some() || !self.blocklist.load().is_empty();
        let objections =
            self.objections(links.iter().filter(|_| has_sources).flat_map(|link| link.urls()).collect()).await?;
        let refusal =
            |link: &&Link| if objections.is_empty() { None } else { refuse(&fields_of(link), &objections).err() };
        Ok(links.iter().map(refusal).collect())
    }

    pub(crate) fn is_on_the_blocklist(&self, link: &Link) -> bool {
        let list = self.blocklist.load();
        link.urls().any(|url| list.lists(url))
    }

    pub(crate) fn on_the_blocklist<'a>(&self, urls: impl IntoIterator<Item = &'a str>) -> Objections {
        let list = self.blocklist.load();
        urls.into_iter().filter(|url| list.lists(url)).map(|url| (url.into(), LISTED.into())).collect()
    }

    async fn objections(&self, urls: Vec<&str>) -> Result<Objections, Refusal> {
        let mut objections = self.on_the_blocklist(urls.iter().copied());
        let Some(service) = self.safe_browsing.clone() else { return Ok(objections) };
        let unlisted: Vec<_> =
            urls.into_iter().filter(|url| !objections.contains_key(*url)).map(String::from).collect();
        let parts: Vec<_> = unlisted.chunks(URLS_PER_REQUEST).map(<[String]>::to_vec).collect();
        let search = move |urls: Vec<String>| {
            let service = service.clone();
            async move { service.search(urls, None).await }
        };
        let unchecked =
            |cause: &str| Refusal::unavailable(format_args!("url: cannot be checked with Safe Browsing ({cause})"));
        // Running out of time is refused even when an outage is not, or a batch that is large enough would get anything through.
        let answers = stream::iter(parts).map(search).buffered(REQUESTS_AT_ONCE);
        let answers = timeout(SCREEN_TIMEOUT, answers.collect::<Vec<_>>()).await;
        for answer in answers.map_err(|_| unchecked("it takes too long; send fewer links at once"))? {
            match answer {
                Ok(more) => objections.extend(more),
                Err(outage) if self.needs_safe_browsing => return Err(unchecked(&outage.to_string())),
                Err(_) => {}
            }
        }
        Ok(objections)
    }
}

/// The `block_reason` of a link that leads to an address with this objection.
pub(crate) fn block_reason(objection: &str) -> String {
    format!("a destination {objection}")
}

/// The link's addresses, each behind the name of its field.
fn fields_of(link: &Link) -> Vec<(String, &str)> {
    link.urls().enumerate().map(|(place, url)| (link.field_of_url(place), url)).collect()
}

fn refuse(fields: &[(String, &str)], objections: &Objections) -> Result<(), Refusal> {
    fields.iter().find_map(|(field, url)| Some(Refusal::invalid(field, objections.get(*url)?))).map_or(Ok(()), Err)
}
