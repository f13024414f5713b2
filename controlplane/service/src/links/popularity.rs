//! What a list takes from the stats: its order by clicks, and each link's recent clicks.

use std::collections::BTreeSet;

use carom_model::limits::{KEPT_VALUES, PAGE_BYTES, RECENT_CLICKS_WAIT, RECENT_DAYS, SORTED_LINKS, TOMBSTONE_STEP};
use carom_model::link::{Link, LinkId};
use carom_model::list::Filter;
use carom_model::time::DAY_SECONDS;
use carom_stats::{Dimension, LAST_MINUTE, OwnerId, Question, StatsKey, Subject, top};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::LinkReader;
use crate::Result;

const QUESTIONS_AT_ONCE: usize = 2;

/// A link's clicks and its id. The greatest comes first.
pub type Rank = (u64, LinkId);

impl LinkReader {
    /// Ranks the newest [`SORTED_LINKS`] that the filter takes, and of any older ones those that are among the most clicked.
    pub async fn ranked(&self, filter: &Filter) -> Result<BTreeSet<Rank>> {
        let mut ranks = BTreeSet::new();
        let mut page =
            Filter { before_id: None, limit: TOMBSTONE_STEP as u32, limit_bytes: Some(PAGE_BYTES), ..filter.clone() };
        while ranks.len() < SORTED_LINKS as usize {
            let links = self.list(page.clone()).await?;
            ranks.extend(self.ranks(&links).await?);
            if !page.is_filled_by(&links) {
                return Ok(ranks);
            }
            page.before_id = links.last().map(|last| last.id);
        }
        let owner = filter.owner.as_deref().map_or(OwnerId::EVERYONE, OwnerId::of);
        let domains = filter.domain.map_or_else(|| self.site.domains().ids(), |domain| vec![domain]);
        let mut keys = BTreeSet::new();
        // A renamed tag has its clicks under another name, and its links may still be among their owner's most clicked.
        for tag in BTreeSet::from([None, filter.tag.clone()]) {
            let subjects = domains.iter().map(|&domain| Subject::Group { owner, domain, tag: tag.clone() }).collect();
            let report = self.stats.report(Question { subjects, minutes: 0..LAST_MINUTE, by_minute: false }).await?;
            keys.extend(top(&report, Dimension::Link, KEPT_VALUES).into_iter().map(|(key, _)| key.to_vec()));
        }
        let is_older = |link: &Link| Some(link.id) < page.before_id && filter.takes(link);
        let older: Vec<_> =
            self.store.by_keys(Vec::from_iter(keys)).await?.into_iter().flatten().filter(is_older).collect();
        ranks.extend(self.ranks(&older).await?);
        Ok(ranks)
    }

    async fn ranks(&self, links: &[Link]) -> Result<Vec<Rank>> {
        let totals = if links.is_empty() { Vec::new() } else { self.totals(links).await? };
        Ok(links.iter().zip(totals).map(|(link, clicks)| (clicks + link.imported_clicks, link.id)).collect())
    }

    /// For each link, its clicks on each of the last days of UTC, today's last. `None` if the stats take too long.
    pub async fn recent_clicks(&self, links: &[Link], now: i64) -> Option<Vec<[u64; RECENT_DAYS]>> {
        let (first_day, day_minutes) = (now / DAY_SECONDS + 1 - RECENT_DAYS as i64, DAY_SECONDS / 60);
        let days_of = async |subjects: Option<Vec<Subject>>| -> Result<[u64; RECENT_DAYS]> {
            let (mut days, Some(subjects)) = ([0; RECENT_DAYS], subjects) else { return Ok([0; RECENT_DAYS]) };
            let question = Question { subjects, minutes: first_day * day_minutes..LAST_MINUTE, by_minute: false };
            for (minute, clicks) in self.stats.report(question).await?.points {
                days[((minute / day_minutes - first_day).max(0) as usize).min(RECENT_DAYS - 1)] += clicks;
            }
            Ok(days)
        };
        let ask = async {
            let last_days = self.stats.last_days(links.iter().flat_map(StatsKey::all_of).collect()).await?;
            let mut questions = Vec::new();
            for (link, last_day) in links.iter().zip(StatsKey::combine(links, last_days, Ord::max)) {
                questions.push(days_of(
                    (last_day >= Some(first_day)).then(|| StatsKey::all_of(link).map(Subject::Link).collect()),
                ));
            }
            stream::iter(questions).buffered(QUESTIONS_AT_ONCE).try_collect().await
        };
        tokio::time::timeout(RECENT_CLICKS_WAIT, ask).await.ok()?.ok()
    }
}
