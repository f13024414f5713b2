//! Takes clicks in, passes them on to webhooks and live streams, and answers questions about them.

mod account;
mod link_cache;
mod live;
mod logs;
mod reports;
mod sink;
mod topic;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use carom_stats::{Retention, Stats};

pub use self::account::{BootAccount, BootState, DeliveryAccounts};
pub use self::live::{LiveClick, LiveStream, LiveStreams};
pub use self::logs::{LoadedLog, LogLoader};
pub use self::reports::{Group, GroupReport, LinkReport, Period, Reports};
pub use self::sink::{Sink, SinkParts};
pub use self::topic::{NotedPartitions, TopicConsumer};
use crate::jobs::Jobs;

const TEND_EVERY: Duration = Duration::from_secs(1);

/// Starts the job that rolls clicks up, and deletes those that are past their retention.
pub fn tend_stats(jobs: &Jobs, stats: &Arc<dyn Stats>, retention: Retention) {
    let clock = jobs.clock.clone();
    jobs.repeat_alone("tending the stats", TEND_EVERY, stats, move |stats| {
        let clock = clock.clone();
        async move { Ok(stats.tend(clock.millisecond(), retention).await?) }
    });
}
