//! Visitors' reports and Carom's own flags, and the queue in which they wait for an admin.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::{Clock, Progress};
use carom_model::complaints::{Complaint, ComplaintKind, flags_count_since};
use carom_model::limits::{QUEUED_REPORTS, REPORTS_PER_MINUTE};
use carom_model::link::{Link, LinkId};
use carom_model::refusal::Refusal;
use carom_stats::{Dimension, Question, Stats, StatsKey, Subject, top};
use carom_store::{Complaints, Filed, LinkReads, Removal};
use carom_wire::{Ruling, VisitCheck};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::busiest::{REST_FACTOR, busiest_links};
use crate::jobs::Jobs;
use crate::rate::{Rate, Rates};
use crate::site::Site;

const LOOK_FOR_BURSTS_EVERY: Duration = Duration::from_secs(10);

/// A burst is the present minute and the one before, if they have more clicks than the hour before them.
const BURST_MINUTES: i64 = 2;
const CALM_MINUTES: i64 = 60;

/// In a burst, this few referrers bring this share of the clicks. Clicks without one, as from mail or print, do not count.
const FEW_REFERRERS: usize = 2;
const THEIR_PERCENT: u64 = 90;

/// The most clicked links that are looked at for a burst each time.
const CANDIDATES: usize = 50;

pub struct Reports {
    complaints: Arc<dyn Complaints>,
    links: Arc<dyn LinkReads>,
    by_client: Rate<u64>,
    /// The ids of the visit checks that have filed a report lately. An edge may send one twice, and so does a visitor
    /// who loads the page of thanks again.
    filed: Rate<u64>,
    /// Many visitors may report one link at once. In a queue, none has to read its entry twice.
    filing: Mutex<()>,
    clock: Clock,
}

pub struct ReportedLink {
    pub complaint: Complaint,
    pub link: Link,
}

impl Reports {
    pub fn new(complaints: Arc<dyn Complaints>, links: Arc<dyn LinkReads>, rates: &Rates, clock: Clock) -> Self {
        let (by_client, filed) = (rates.per_minute("reports", REPORTS_PER_MINUTE), Rate::once_a_day());
        Self { complaints, links, by_client, filed, filing: Mutex::default(), clock }
    }

    /// Newest first.
    pub async fn list(&self, before_id: i64, limit: u32) -> Result<Vec<ReportedLink>> {
        let complaints = self.complaints.complaints(before_id, limit).await?;
        let links = self.links.by_ids(complaints.iter().map(|complaint| complaint.link).collect()).await?;
        Ok(complaints.into_iter().zip(links).map(|(complaint, link)| ReportedLink { complaint, link }).collect())
    }

    pub async fn count(&self) -> Result<usize> {
        Ok(self.complaints.complaints(i64::MAX, QUEUED_REPORTS as u32).await?.len())
    }

    pub async fn dismiss(&self, id: i64) -> Result<()> {
        match self.complaints.dismiss(id).await? {
            Removal::Removed => Ok(()),
            Removal::NotFound => Err(Refusal::NotFound("id: there is no such report").into()),
        }
    }

    /// Takes a visitor's report. One on a link that is unknown or blocked gets the same thanks, which tells a scanner nothing.
    pub(crate) async fn take(&self, check: &VisitCheck, link: Option<&Link>, reason: &str) -> Ruling {
        if check.id != 0 && self.filed.take(check.id, 1.0).await.is_err() {
            return Ruling::Granted;
        }
        let ruling = match link.filter(|link| link.is_blockable()) {
            _ if self.by_client.take(check.client, 1.0).await.is_err() => Ruling::TooManyAttempts,
            Some(link) if !matches!(self.file(link.id, ComplaintKind::Report, reason).await, Ok(Filed::Stored)) => {
                Ruling::Unavailable
            }
            _ => return Ruling::Granted,
        };
        self.filed.charge(check.id, -1.0);
        ruling
    }

    /// Never returns [`Filed::Outdated`].
    async fn file(&self, link: LinkId, kind: ComplaintKind, reason: &str) -> Result<Filed> {
        let (_filing, now) = (self.filing.lock().await, self.clock.second());
        // Dismissed flags take up room in the queue.
        self.complaints.forget_dismissed(flags_count_since(now)).await?;
        loop {
            let stored = self.complaints.complaint(link, kind).await?.unwrap_or_else(|| Complaint::empty(link, kind));
            let Some(next) = stored.with_one_more(reason, now) else { return Ok(Filed::Stored) };
            match self.complaints.save_complaint(next, QUEUED_REPORTS).await? {
                Filed::Outdated => {}
                filed => return Ok(filed),
            }
        }
    }
}

/// Flags a link that suddenly gets many clicks from very few sites, as spam does. It asks the stats from time to time, so
/// counting clicks costs no more for it.
pub struct BurstDetector {
    pub stats: Arc<dyn Stats>,
    pub reports: Arc<Reports>,
    pub site: Arc<Site>,
    /// The clicks in two minutes from which a link can be flagged.
    pub least_clicks: u64,
}

impl BurstDetector {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone("looking for bursts", LOOK_FOR_BURSTS_EVERY, Arc::new(self), |detector| async move {
            let began = Instant::now();
            let looked = detector.look().await;
            sleep(began.elapsed() * REST_FACTOR).await;
            looked.map(|()| Progress::Done)
        });
    }

    async fn look(&self) -> Result<()> {
        let now = self.reports.clock.second();
        let (start, end) = (now / 60 + 1 - BURST_MINUTES, now / 60 + 1);
        let ask = |subjects, minutes| self.stats.report(Question { subjects, minutes, by_minute: false });
        let mut busy = busiest_links(&*self.stats, &self.site, start..end, CANDIDATES).await?;
        busy.retain(|link| link.clicks >= self.least_clicks);
        let links = self.reports.links.by_keys(busy.into_iter().map(|link| link.key).collect()).await?;
        for link in links.into_iter().flatten().filter(|link| link.is_blockable()) {
            let subject: Vec<_> = StatsKey::all_of(&link).map(Subject::Link).collect();
            let burst = ask(subject.clone(), start..end).await?;
            let referrers = top(&burst, Dimension::Referrer, FEW_REFERRERS + 1);
            let sites = referrers.into_iter().filter(|(name, _)| !name.is_empty()).take(FEW_REFERRERS);
            let (names, clicks): (Vec<_>, Vec<_>) =
                sites.map(|(name, clicks)| (String::from_utf8_lossy(name), clicks)).unzip();
            if 100 * clicks.iter().sum::<u64>() >= THEIR_PERCENT * burst.clicks
                && ask(subject, start - CALM_MINUTES..start).await?.clicks < burst.clicks
            {
                let (clicks, sites) = (burst.clicks, names.join(" and "));
                let reason = format!("{clicks} clicks within {BURST_MINUTES} minutes, nearly all from {sites}");
                self.reports.file(link.id, ComplaintKind::Flag, &reason).await?;
            }
        }
        Ok(())
    }
}
