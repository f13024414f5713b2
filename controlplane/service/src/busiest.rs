//! Finds the links with the most clicks in some minutes, among those of all owners.

use std::ops::Range;

use carom_stats::{Dimension, OwnerId, Question, Stats, Subject, top};

use crate::Result;
use crate::site::Site;

/// The question may make ClickHouse read millions of rows. A job that repeats it rests this many times as long as it took,
/// which keeps that to a tenth of the time.
pub const REST_FACTOR: u32 = 9;

pub struct BusyLink {
    pub key: Vec<u8>,
    pub clicks: u64,
}

/// The most clicked first.
pub async fn busiest_links(stats: &dyn Stats, site: &Site, minutes: Range<i64>, limit: usize) -> Result<Vec<BusyLink>> {
    let whole = |domain| Subject::Group { owner: OwnerId::EVERYONE, domain, tag: None };
    let subjects = site.domains().ids().into_iter().map(whole).collect();
    let report = stats.report(Question { subjects, minutes, by_minute: false }).await?;
    let links = top(&report, Dimension::Link, limit).into_iter();
    Ok(links.map(|(key, clicks)| BusyLink { key: key.to_vec(), clicks }).collect())
}
