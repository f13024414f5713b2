//! Answers questions about clicks: those of a link, of a group of links, of unknown codes, and of an edge.

use std::ops::Range;
use std::sync::Arc;

use carom_model::access::Caller;
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use carom_stats::{Boot, Calendar, Dimension, Interval, OwnerId, Question, Report, Stats, StatsKey, Subject, top};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Result;
use crate::feed::{Fleet, Standing};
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

/// Accounts for the clicks of each start of an edge: served = counted + in flight + dropped.
pub struct DeliveryAccounts {
    pub stats: Arc<dyn Stats>,
    pub fleet: Arc<Fleet>,
}

pub struct BootAccount {
    /// What the stats know, with the dropped clicks that the edge has reported since.
    pub boot: Boot,
    pub state: BootState,
    /// `None` if the boot has not ended cleanly and no longer reports.
    pub served: Option<u64>,
}

/// `unknown_loss` means that the edge went silent without sending its final counts. Either it was killed and lost its last
/// clicks, or it is cut off or stopped and they are in its spool.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BootState {
    Running,
    Ended,
    UnknownLoss,
}

impl DeliveryAccounts {
    /// Returns the accounts of the latest boots, newest first.
    pub async fn list(&self) -> Result<Vec<BootAccount>> {
        let mut boots = self.stats.boots().await?;
        let standings = self.fleet.standings(self.fleet.head().await?).await?;
        // An edge of 0.1.0, or one whose deliveries fail, may have a boot that is known only from its reports on the feed.
        for report in standings.iter().map(|standing| &standing.edge.report) {
            if !boots.iter().any(|boot| boot.boot == report.boot) {
                boots.insert(0, Boot { edge: report.name.clone(), boot: report.boot, ..Boot::default() });
            }
        }
        Ok(boots.into_iter().map(|boot| BootAccount::new(boot, &standings)).collect())
    }
}

impl BootAccount {
    fn new(mut boot: Boot, standings: &[Standing]) -> Self {
        let standing = standings.iter().find(|standing| standing.edge.report.boot == boot.boot && !boot.ended_cleanly);
        boot.dropped = standing.map_or(0, |standing| standing.edge.report.clicks_dropped).max(boot.dropped);
        let settled = boot.counted + boot.dropped;
        let (state, served) = match standing.filter(|standing| standing.connected) {
            // A batch can be counted before the report that includes it arrives.
            Some(standing) => (BootState::Running, Some(standing.edge.report.clicks_served.max(settled))),
            None if boot.ended_cleanly => (BootState::Ended, Some(settled)),
            None => (BootState::UnknownLoss, None),
        };
        Self { boot, state, served }
    }

    pub fn in_flight(&self) -> Option<u64> {
        self.served.map(|served| served - self.boot.counted - self.boot.dropped)
    }
}
