//! Checks that a copy of the stats gives the answers of its original.

use std::collections::BTreeMap;

use carom_engines::{EngineError, Result};
use carom_link::DomainId;
use carom_model::link::{Link, LinkId};

use crate::question::{LAST_MINUTE, OwnerId, Question, StatsKey, Subject};
use crate::rollup::Resolution;
use crate::traits::Stats;

/// Compares the totals of `links`, which are the page that follows the id `after`. Returns the sum of their clicks.
pub async fn compare_totals(original: &dyn Stats, copy: &dyn Stats, links: &[Link], after: LinkId) -> Result<u64> {
    let keys: Vec<_> = links.iter().filter(|link| !link.is_erased()).flat_map(StatsKey::all_of).collect();
    let totals = original.totals(keys.clone()).await?;
    if totals != copy.totals(keys).await? {
        return Err(differs(&format!("the clicks of the links that follow number {}", after.0)));
    }
    Ok(totals.iter().sum())
}

/// Compares a domain's clicks, in all and by the quarter of an hour, and its bots.
pub async fn compare_domain(original: &dyn Stats, copy: &dyn Stats, domain: DomainId) -> Result<()> {
    let mut answers = Vec::new();
    for stats in [original, copy] {
        let subjects = vec![Subject::Group { owner: OwnerId::EVERYONE, domain, tag: None }];
        let report = stats.report(Question { subjects, minutes: 0..LAST_MINUTE, by_minute: false }).await?;
        let mut quarters = BTreeMap::<i64, u64>::new();
        for (minute, clicks) in report.points.into_iter().filter(|&(_, clicks)| clicks > 0) {
            *quarters.entry(Resolution::Quarter.floor(minute)).or_default() += clicks;
        }
        answers.push((report.clicks, report.bots, quarters));
    }
    if answers[0] == answers[1] { Ok(()) } else { Err(differs("a domain's clicks")) }
}

fn differs(what: &str) -> EngineError {
    EngineError::failed(format!("the copy differs from the original in {what}"))
}
