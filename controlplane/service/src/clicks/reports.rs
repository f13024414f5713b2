//! Answers questions about the clicks of a link, of a group of links, and of unknown codes.

use std::ops::Range;
use std::sync::Arc;

use carom_model::access::Caller;
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use carom_stats::{Calendar, Dimension, Interval, OwnerId, Question, Report, StatsKey, Subject, top};

use crate::Result;
use crate::links::{CountedLink, LinkReader};

pub struct Reports {
    pub links: Arc<LinkReader>,
}

/// The time that a report is about, and how it is cut into a series.
pub struct Period {
    /// Minutes from 1970. An open range begins at zero, or ends at [`carom_stats::LAST_MINUTE`].
    pub minutes: Range<i64>,
    pub calendar: Calendar,
}

/// Narrows the links that the caller sees down to one owner, domain or tag.
pub struct Group<'a> {
    pub owner: Option<&'a str>,
    pub domain: Option<&'a str>,
    pub tag: Option<&'a str>,
}

pub struct LinkReport {
    /// With its target, even if that is archived.
    pub link: Link,
    pub report: Report,
}

pub struct GroupReport {
    pub report: Report,
    pub imported_clicks: u64,
    /// The most clicked first, each with its clicks within the period.
    pub top_links: Vec<CountedLink>,
}

impl Reports {
    pub async fn of_link(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
        period: &Period,
    ) -> Result<LinkReport> {
        let mut link = self.links.visible(caller, domain, code).await?;
        self.links.archive.read(vec![&mut link]).await?;
        Ok(LinkReport { report: self.ask(vec![Subject::Link(StatsKey::of(&link))], period).await?, link })
    }

    /// Lists at most `limit` of the group's links.
    pub async fn of_group(
        &self,
        caller: &Caller,
        group: Group<'_>,
        period: &Period,
        limit: usize,
    ) -> Result<GroupReport> {
        let (owner, tag) = (owner_in_view(caller, group.owner)?, group.tag.map(String::from));
        let domains = match group.domain {
            Some(name) => vec![self.links.site.domains().id_of(Some(name))?],
            None => self.links.site.domains().ids(),
        };
        let subjects = domains.iter().map(|&domain| Subject::Group { owner, domain, tag: tag.clone() }).collect();
        let report = self.ask(subjects, period).await?;
        let top_links = self.top_links(caller, &report, limit).await?;
        let owner = caller.owner_filter(group.owner).map(String::from);
        let imported_clicks = self.links.store.imported_clicks(owner, domains, tag).await?;
        Ok(GroupReport { report, imported_clicks, top_links })
    }

    /// The report covers all domains, since edges do not record a 404's. `domain` is only checked.
    pub async fn of_unknown_codes(&self, domain: Option<&str>, period: &Period) -> Result<Report> {
        self.links.site.domains().id_of(domain)?;
        self.ask(vec![Subject::UnknownCodes], period).await
    }

    async fn ask(&self, subjects: Vec<Subject>, period: &Period) -> Result<Report> {
        let by_minute = period.calendar.interval == Interval::Minute;
        Ok(self.links.stats.report(Question { subjects, minutes: period.minutes.clone(), by_minute }).await?)
    }

    async fn top_links(&self, caller: &Caller, report: &Report, limit: usize) -> Result<Vec<CountedLink>> {
        let (keys, counts): (Vec<_>, Vec<_>) =
            top(report, Dimension::Link, limit).into_iter().map(|(key, clicks)| (key.to_vec(), clicks)).unzip();
        let mut links = self.links.store.by_keys(keys).await?;
        self.links.archive.read(links.iter_mut().flatten().collect()).await?;
        let if_visible = |(link, clicks): (Option<Link>, u64)| {
            link.filter(|link| !link.is_erased() && caller.sees(&link.owner)).map(|link| CountedLink { link, clicks })
        };
        Ok(links.into_iter().zip(counts).filter_map(if_visible).collect())
    }
}

/// Returns whose clicks a request is about: those of the owner that it names, or else all that the caller sees.
pub fn owner_in_view(caller: &Caller, named: Option<&str>) -> Result<OwnerId, Refusal> {
    match caller.owner_filter(named) {
        Some(owner) if caller.sees(owner) => Ok(OwnerId::of(owner)),
        Some(_) => Err(Refusal::forbidden("owner: only an admin key sees another owner's stats")),
        None => Ok(OwnerId::EVERYONE),
    }
}
