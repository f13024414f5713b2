//! Flags a link that suddenly gets many clicks from very few sites, as spam does.
//!
//! It asks the stats from time to time, so counting clicks costs no more for it.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::Progress;
use carom_model::complaints::ComplaintKind;
use carom_stats::{Dimension, OwnerId, Question, Stats, StatsKey, Subject, top};
use tokio::time::{Instant, sleep};

use super::reports::Reports;
use crate::Result;
use crate::jobs::Jobs;
use crate::site::Site;

const CHECK_EVERY: Duration = Duration::from_secs(10);

/// A look may make ClickHouse read millions of rows. Resting this many times as long keeps that to a tenth of the time.
const REST_FACTOR: u32 = 9;

/// A burst is the present minute and the one before, if they have more clicks than the hour before them.
const BURST_MINUTES: i64 = 2;
const CALM_MINUTES: i64 = 60;

/// In a burst, this few referrers bring this share of the clicks. Clicks without one, as from mail or print, do not count.
const FEW_REFERRERS: usize = 2;
const THEIR_PERCENT: u64 = 90;

/// The most clicked links that are looked at each time.
const CANDIDATES: usize = 50;

pub struct BurstDetector {
    pub stats: Arc<dyn Stats>,
    pub reports: Arc<Reports>,
    pub site: Arc<Site>,
    /// The clicks in two minutes from which a link can be flagged.
    pub least_clicks: u64,
}

impl BurstDetector {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone("looking for bursts", CHECK_EVERY, Arc::new(self), |detector| async move {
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
        let whole = |domain| Subject::Group { owner: OwnerId::EVERYONE, domain, tag: None };
        let all = ask(self.site.domains().ids().into_iter().map(whole).collect(), start..end).await?;
        let mut busy = top(&all, Dimension::Link, CANDIDATES);
        busy.retain(|&(_, clicks)| clicks >= self.least_clicks);
        let links = self.reports.links.by_keys(busy.iter().map(|(key, _)| key.to_vec()).collect()).await?;
        for link in links.into_iter().flatten().filter(|link| link.is_blockable()) {
            let subject = vec![Subject::Link(StatsKey::of(&link))];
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
