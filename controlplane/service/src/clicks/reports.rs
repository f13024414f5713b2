//! Answers questions about clicks: those of a link, of a group of links, of unknown codes, and of an edge.

use std::ops::Range;
use std::sync::Arc;

use carom_model::access::Caller;
use carom_model::click::Destinations;
use carom_model::link::Link;
use carom_model::time::timestamp;
use carom_stats::{
    Boot, Calendar, Dimension, Interval, MINUTE_MS, OwnerId, Question, Report, Selection, Stats, StatsKey, Subject, top,
};
use carom_store::Notes;
use serde::Serialize;
use utoipa::ToSchema;

use super::log::owner_of_rows;
use super::presenter::destinations;
use super::{ClickLog, Narrowing};
use crate::Result;
use crate::feed::{Fleet, Standing};
use crate::links::{CountedLink, LinkReader};

/// The note with the second from which a click on an edited link records the target that it went to.
const TARGETS_TOLD_APART: &str = "targets told apart since";

pub struct Reports {
    pub links: Arc<LinkReader>,
    pub log: Arc<ClickLog>,
    pub notes: Arc<dyn Notes>,
}

/// The time that a report is about, and how it is cut into a series.
pub struct Period {
    /// Minutes from 1970. An open range begins at zero, or ends at [`carom_stats::LAST_MINUTE`].
    pub minutes: Range<i64>,
    pub calendar: Calendar,
}

pub struct LinkReport {
    pub report: Report,
    pub imported_clicks: u64,
    pub destinations: Destinations,
    /// Where the clicks went that have no value in [`Dimension::Destination`].
    pub first_target: String,
}

pub struct GroupReport {
    pub report: Report,
    pub imported_clicks: u64,
    /// The most clicked first, each with its clicks within the period.
    pub top_links: Vec<CountedLink>,
}

impl Reports {
    /// Notes when the stats began to tell a link's successive targets apart, unless that has been noted.
    pub async fn note_start(&self) -> Result<()> {
        if self.notes.note(TARGETS_TOLD_APART).await?.is_none() {
            self.notes.save_json_note(TARGETS_TOLD_APART, &self.log.clock.second()).await?;
        }
        Ok(())
    }

    /// The narrowing names a link.
    pub async fn of_link(&self, caller: &Caller, narrowing: Narrowing<'_>, period: &Period) -> Result<LinkReport> {
        let mut link = self.links.visible(caller, narrowing.domain, narrowing.code.unwrap_or_default()).await?;
        self.links.archive.read(vec![&mut link]).await?;
        let selection =
            Selection { link: Some(link.key()), filters: narrowing.filters, ..Selection::all_of(owner_of_rows(&link)) };
        let imported_clicks = if selection.filters.is_empty() { link.imported_clicks } else { 0 };
        let report = self.ask(StatsKey::all_of(&link).map(Subject::Link).collect(), selection, period).await?;
        let since: i64 = if link.version > 1 { self.notes.json_note(TARGETS_TOLD_APART).await? } else { 0 };
        let destinations = destinations(&*self.links.store, link).await?;
        let first_target = destinations.target_at(timestamp(since)).into();
        Ok(LinkReport { report, imported_clicks, destinations, first_target })
    }

    /// Lists at most `limit` of the group's links.
    pub async fn of_group(
        &self,
        caller: &Caller,
        narrowing: Narrowing<'_>,
        period: &Period,
        limit: usize,
    ) -> Result<GroupReport> {
        let owner_name = caller.owner_filter(narrowing.owner).map(String::from);
        let selection = self.log.select(caller, narrowing).await?;
        let (groups, tag) = (self.groups_of(&selection).await?, selection.tag.clone());
        let domains = selection.domain.map_or_else(|| self.links.site.domains().ids(), |domain| vec![domain]);
        let in_domain = |&domain| groups.iter().cloned().map(move |(owner, tag)| Subject::Group { owner, domain, tag });
        let subjects = domains.iter().flat_map(in_domain).collect();
        let imported_clicks = match selection.filters[..] {
            [] => self.links.store.imported_clicks(owner_name, domains, tag).await?,
            _ => 0,
        };
        let report = self.ask(subjects, selection, period).await?;
        Ok(GroupReport { top_links: self.top_links(caller, &report, limit).await?, report, imported_clicks })
    }

    /// The owners and the stats names under which the roll-ups have the selection's clicks.
    async fn groups_of(
        &self,
        Selection { owner, tag, tag_names, .. }: &Selection,
    ) -> Result<Vec<(OwnerId, Option<String>)>> {
        if tag_names.is_empty() {
            return Ok(vec![(*owner, tag.clone())]);
        }
        let mut groups = Vec::new();
        for (owner, names) in tag_names {
            groups.extend(names.iter().map(|name| (*owner, Some(name.clone()))));
        }
        // The sum over all owners would have the clicks of those for whom this name has since come to mean another tag.
        if *owner == OwnerId::EVERYONE {
            let owners = self
                .links
                .store
                .tag_counts(None, tag.clone())
                .await?
                .into_iter()
                .map(|count| OwnerId::of(&count.owner));
            groups.extend(
                owners
                    .filter(|owner| tag_names.iter().all(|known| known.0 != *owner))
                    .map(|owner| (owner, tag.clone())),
            );
        }
        Ok(groups)
    }

    /// The report covers all domains, since edges do not record a 404's. `domain` is only checked.
    pub async fn of_unknown_codes(&self, domain: Option<&str>, period: &Period) -> Result<Report> {
        self.links.site.domains().id_of(domain)?;
        self.ask(vec![Subject::UnknownCodes], Selection::all_of(OwnerId::EVERYONE), period).await
    }

    /// The roll-ups of the subjects answer, unless the selection of the same clicks has a filter.
    async fn ask(&self, subjects: Vec<Subject>, selection: Selection, period: &Period) -> Result<Report> {
        let (stats, by_minute) = (&self.links.stats, period.calendar.interval == Interval::Minute);
        let Range { start, end } = period.minutes.clone();
        if selection.filters.is_empty() {
            return Ok(stats.report(Question { subjects, minutes: start..end, by_minute }).await?);
        }
        let kept_from_ms = self.log.kept_from_ms()?;
        let times_ms = kept_from_ms.max(start * MINUTE_MS)..end * MINUTE_MS;
        let report = stats.filtered_report(&Selection { times_ms, ..selection }, by_minute).await?;
        // The range stays as it was asked for, unless that has clicks without rows.
        let rows_from_ms = report.rows_from_ms.max(kept_from_ms);
        let without_rows = start..end.min((rows_from_ms + MINUTE_MS - 1) / MINUTE_MS);
        let is_whole = without_rows.is_empty() || {
            let earlier = stats.report(Question { subjects, minutes: without_rows, by_minute: false }).await?;
            earlier.clicks + earlier.bots == 0
        };
        let (start, rows_from_ms) =
            if is_whole { (start, 0) } else { (end.min(rows_from_ms / MINUTE_MS), rows_from_ms) };
        Ok(Report { minutes: start..end, rows_from_ms, ..report })
    }

    async fn top_links(&self, caller: &Caller, report: &Report, limit: usize) -> Result<Vec<CountedLink>> {
        let (keys, counts): (Vec<_>, Vec<_>) =
            top(report, Dimension::Link, limit).into_iter().map(|(key, clicks)| (key.to_vec(), clicks)).unzip();
        let mut links = self.links.store.by_keys(keys).await?;
        self.links.archive.read(links.iter_mut().flatten().collect()).await?;
        let if_visible = |(link, clicks): (Option<Link>, u64)| {
            link.filter(|link| caller.sees_link(link)).map(|link| CountedLink { link, clicks })
        };
        Ok(links.into_iter().zip(counts).filter_map(if_visible).collect())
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
