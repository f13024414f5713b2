//! The queue in which visitors' reports and Carom's own flags wait for an admin.

use std::sync::Arc;

use carom_engines::Clock;
use carom_model::complaints::{Complaint, ComplaintKind, flags_count_since};
use carom_model::limits::{QUEUED_REPORTS, REPORTS_PER_MINUTE};
use carom_model::link::{Link, LinkId};
use carom_model::refusal::Refusal;
use carom_store::{Complaints, Filed, LinkReads, Removal};
use carom_wire::{Ruling, VisitCheck};
use tokio::sync::Mutex;

use crate::Result;
use crate::rate::Rate;

pub struct Reports {
    complaints: Arc<dyn Complaints>,
    pub(super) links: Arc<dyn LinkReads>,
    by_client: Rate<u64>,
    /// The ids of the visit checks that have filed a report in the last minute, since an edge may send one twice.
    filed: Rate<u64>,
    /// Many visitors may report one link at once. In a queue, none has to read its entry twice.
    filing: Mutex<()>,
    pub(super) clock: Clock,
}

pub struct ReportedLink {
    pub complaint: Complaint,
    pub link: Link,
}

impl Reports {
    pub fn new(complaints: Arc<dyn Complaints>, links: Arc<dyn LinkReads>, clock: Clock) -> Self {
        let (by_client, filed) = (Rate::per_minute(REPORTS_PER_MINUTE), Rate::per_minute(1));
        Self { complaints, links, by_client, filed, filing: Mutex::default(), clock }
    }

    /// Newest first.
    pub async fn list(&self, before_id: i64, limit: u32) -> Result<Vec<ReportedLink>> {
        let complaints = self.complaints.complaints(before_id, limit).await?;
        let links = self.links.by_ids(complaints.iter().map(|complaint| complaint.link).collect()).await?;
        Ok(complaints.into_iter().zip(links).map(|(complaint, link)| ReportedLink { complaint, link }).collect())
    }

    pub async fn dismiss(&self, id: i64) -> Result<()> {
        match self.complaints.dismiss(id).await? {
            Removal::Removed => Ok(()),
            Removal::NotFound => Err(Refusal::NotFound("id: there is no such report").into()),
        }
    }

    /// Takes a visitor's report. One on a link that is unknown or blocked gets the same thanks, which tells a scanner nothing.
    pub(crate) async fn take(&self, check: &VisitCheck, link: Option<&Link>, reason: &str) -> Ruling {
        if check.id != 0 && self.filed.take(check.id, 1.0).is_err() {
            return Ruling::Granted;
        }
        let ruling = match link.filter(|link| link.is_blockable()) {
            _ if self.by_client.take(check.client, 1.0).is_err() => Ruling::TooManyAttempts,
            Some(link) if !matches!(self.file(link.id, ComplaintKind::Report, reason).await, Ok(Filed::Stored)) => {
                Ruling::Unavailable
            }
            _ => return Ruling::Granted,
        };
        self.filed.charge(check.id, -1.0);
        ruling
    }

    /// Never returns [`Filed::Outdated`].
    pub(super) async fn file(&self, link: LinkId, kind: ComplaintKind, reason: &str) -> Result<Filed> {
        let (_filing, now) = (self.filing.lock().await, self.clock.second());
        if kind == ComplaintKind::Flag {
            self.complaints.forget_dismissed(flags_count_since(now)).await?;
        }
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
