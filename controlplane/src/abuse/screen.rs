//! Checks destinations against the blocklists and Safe Browsing.

use std::collections::HashMap;

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::rescreen::{Stamps, stamps};
use super::safe_browsing::{SafeBrowsing, URLS_PER_REQUEST};
use super::{AbuseSettings, Blocklist};

use crate::http::Problem;
use crate::limits::SCREEN_TIMEOUT;
use crate::links::Link;
use crate::store::Draft;

const REQUESTS_AT_ONCE: usize = 8;
const LISTED: &str = "is on this server's blocklist";

pub struct Screen {
    pub(super) blocklist: ArcSwap<Blocklist>,
    /// Of the files, from before they were read.
    pub(super) first_stamps: Stamps,
    pub(super) safe_browsing: Option<Arc<SafeBrowsing>>,
    needs_safe_browsing: bool,
}

/// Each address that is listed, and what is wrong with it.
pub type Objections = HashMap<String, String>;

impl Screen {
    pub fn new(settings: &AbuseSettings) -> Result<Self, String> {
        Ok(Self {
            first_stamps: stamps(&settings.blocklists),
            blocklist: ArcSwap::from_pointee(Blocklist::read(&settings.blocklists)?),
            safe_browsing: settings.safe_browsing_key.as_ref().map(|key| {
                Arc::new(SafeBrowsing::new(&settings.safe_browsing_url, key, settings.safe_browsing_max_age))
            }),
            needs_safe_browsing: settings.needs_safe_browsing,
        })
    }

    /// Takes addresses, each with the name of its field.
    pub async fn check(&self, fields: Vec<(String, &str)>) -> Result<(), Problem> {
        refuse(&fields, &self.object(fields.iter().map(|field| field.1).collect()).await?)
    }

    pub async fn check_link(&self, link: &Link, is_new: impl Fn(&str) -> bool) -> Result<(), Problem> {
        let fields = fields_of(link).into_iter().filter(|(_, url)| is_new(url)).collect();
        self.check(fields).await
    }

    /// For each link, why it cannot pass.
    pub async fn check_links(&self, links: &[&Link]) -> Result<Vec<Option<Problem>>, Problem> {
        let has_sources = self.safe_browsing.is_some() || !self.blocklist.load().is_empty();
        let objections =
            self.object(links.iter().filter(|_| has_sources).flat_map(|link| link.urls()).collect()).await?;
        Ok(links
            .iter()
            .map(|link| if objections.is_empty() { None } else { refuse(&fields_of(link), &objections).err() })
            .collect())
    }

    /// Turns the drafts that cannot pass into their problems.
    pub async fn check_drafts(&self, drafts: &mut [Result<Draft, Problem>]) {
        let links: Vec<_> = drafts.iter().flatten().map(|draft| &draft.link).collect();
        let refusals = self.check_links(&links).await.unwrap_or_else(|problem| vec![Some(problem); links.len()]);
        for (draft, refusal) in drafts.iter_mut().filter(|draft| draft.is_ok()).zip(refusals) {
            refusal.into_iter().for_each(|problem| *draft = Err(problem));
        }
    }

    async fn object(&self, urls: Vec<&str>) -> Result<Objections, Problem> {
        let mut objections = self.on_the_blocklist(&urls);
        let unlisted = urls
            .into_iter()
            .filter(|url| self.safe_browsing.is_some() && !objections.contains_key(*url))
            .map(String::from)
            .collect();
        let unchecked =
            |cause: &str| Problem::unavailable(format_args!("url: cannot be checked with Safe Browsing ({cause})"));
        // Running out of time is no outage, or a batch that is large enough would get anything through.
        let asked = timeout(SCREEN_TIMEOUT, self.ask_safe_browsing(unlisted)).await;
        let (more, outage) = asked.map_err(|_| unchecked("it takes too long; send fewer links at once"))?;
        objections.extend(more);
        outage.filter(|_| self.needs_safe_browsing).map_or(Ok(objections), |cause| Err(unchecked(&cause)))
    }

    pub(super) fn on_the_blocklist(&self, urls: &[&str]) -> Objections {
        let list = self.blocklist.load();
        urls.iter().filter(|url| list.lists(url)).map(|url| (url.to_string(), LISTED.into())).collect()
    }

    /// Also gives the cause, if it could not ask about all.
    async fn ask_safe_browsing(&self, urls: Vec<String>) -> (Objections, Option<String>) {
        let Some(service) = self.safe_browsing.clone() else { return Default::default() };
        let search = move |urls: Vec<String>| {
            let service = service.clone();
            async move { service.search(urls, None).await }
        };
        let parts: Vec<_> = urls.chunks(URLS_PER_REQUEST).map(<[String]>::to_vec).collect();
        let answers: Vec<_> = stream::iter(parts).map(search).buffered(REQUESTS_AT_ONCE).collect().await;
        let outage = answers.iter().find_map(|answer| answer.as_ref().err().map(ToString::to_string));
        (answers.into_iter().flatten().flatten().collect(), outage)
    }
}

fn fields_of(link: &Link) -> Vec<(String, &str)> {
    let indexed = |name: &'static str, count| (0..count).map(move |index| format!("{name}[{index}].url"));
    let names = ["url".to_owned()]
        .into_iter()
        .chain(indexed("rules", link.routing.rules.len()))
        .chain(indexed("split", link.routing.split.len()));
    names.zip(link.urls()).collect()
}

fn refuse(fields: &[(String, &str)], objections: &Objections) -> Result<(), Problem> {
    fields.iter().find_map(|(field, url)| Some(Problem::invalid(field, objections.get(*url)?))).map_or(Ok(()), Err)
}
