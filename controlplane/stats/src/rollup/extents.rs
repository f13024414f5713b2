//! The three resolutions, and how far each has been rolled up and dropped. Times are minutes from 1970.

use std::ops::Range;
use std::time::Duration;

/// How long things are kept. `None` is for ever, and a finer resolution is never kept longer than a coarser one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub minutes: Option<Duration>,
    pub hours: Option<Duration>,
    pub days: Option<Duration>,
    /// From a link's expiry until it loses its target.
    pub expired_targets: Option<Duration>,
    /// Whether its tags, its metadata and its other settings go with the target.
    pub forgets_expired_tags: bool,
    pub rows: RowRetention,
}

/// How many of the rows of single clicks are kept. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowRetention {
    pub period: Option<Duration>,
    pub size_bytes: Option<u64>,
}

impl RowRetention {
    pub fn keeps_any(self) -> bool {
        self.period != Some(Duration::ZERO) && self.size_bytes != Some(0)
    }

    pub fn kept_from_ms(self, now_ms: i64) -> i64 {
        self.period.map_or(0, |period| now_ms.saturating_sub(period.as_millis().try_into().unwrap_or(i64::MAX)).max(0))
    }

    /// How long rows may stay on disk past their time, so that they can be deleted many at once.
    pub fn slack_ms(self) -> i64 {
        self.period.map_or(0, |period| (period / 10).min(Duration::from_secs(86_400)).as_millis() as i64)
    }
}

/// The first minute that is kept of each resolution, in the order of [`Resolution::ALL`].
pub type KeptFrom = [i64; 3];

/// The length of a bucket. Hours are kept by the quarter, since some time zones are 30 or 45 minutes off a whole hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Minute,
    Quarter,
    Day,
}

impl Resolution {
    pub const ALL: [Self; 3] = [Self::Minute, Self::Quarter, Self::Day];

    pub fn minutes(self) -> i64 {
        [1, 15, 1440][self as usize]
    }

    pub fn floor(self, minute: i64) -> i64 {
        minute - minute % self.minutes()
    }

    pub fn ceiling(self, minute: i64) -> i64 {
        self.floor(minute + self.minutes() - 1)
    }

    pub fn finer(self) -> Option<Self> {
        Some(Self::ALL[(self as usize).checked_sub(1)?])
    }

    pub fn coarser(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }
}

/// Which of its day's 96 quarters a minute is in.
pub fn quarter_of_day(minute: i64) -> u8 {
    (minute % Resolution::Day.minutes() / Resolution::Quarter.minutes()) as u8
}

/// The buckets of one resolution that hold all their clicks: from `kept_from` up to where rolling up has got.
pub struct Extent {
    pub kept_from: i64,
    /// The bucket that is being rolled up, and the first of its scopes that has not been.
    pub rolled_minute: i64,
    pub rolled_scope: Vec<u8>,
}

impl Extent {
    /// Returns the minute from which a scope's clicks are only in finer aggregates.
    pub fn rolled_until(&self, resolution: Resolution, scope: &[u8]) -> i64 {
        self.rolled_minute + if scope < &self.rolled_scope[..] { resolution.minutes() } else { 0 }
    }
}

/// One for each resolution.
pub struct Extents(pub [Extent; 3]);

impl Extents {
    /// The extents of stats in which every click goes into all three resolutions at once.
    pub fn rolled_up(kept_from: KeptFrom) -> Self {
        Self(kept_from.map(|kept_from| Extent { kept_from, rolled_minute: u32::MAX.into(), rolled_scope: Vec::new() }))
    }

    /// Returns what is to be kept at the minute `now`.
    pub fn to_keep(&self, now: i64, retention: Retention) -> KeptFrom {
        let (periods, mut oldest, mut kept_from) = ([retention.minutes, retention.hours, retention.days], 0, [0; 3]);
        for (resolution, period) in Resolution::ALL.into_iter().zip(periods).rev() {
            oldest = period.map_or(0, |period| now - period.as_secs() as i64 / 60).max(oldest);
            // Buckets are dropped one whole coarser bucket at a time, and only after they have been rolled up into it.
            let coarser = resolution.coarser().unwrap_or(resolution);
            // A `kept_from` in the future comes from a clock that was wrong, and would drop each click as it arrives.
            let so_far = self[resolution].kept_from.min(coarser.floor(now));
            kept_from[resolution as usize] = coarser.floor(oldest).min(self[coarser].rolled_minute).max(so_far);
        }
        kept_from
    }
}

impl std::ops::Index<Resolution> for Extents {
    type Output = Extent;

    fn index(&self, resolution: Resolution) -> &Extent {
        &self.0[resolution as usize]
    }
}

/// Moves each end outward until it falls between buckets that are still kept.
pub fn widened(Range { mut start, mut end }: Range<i64>, extents: &Extents) -> Range<i64> {
    for (finer, coarser) in [(Resolution::Minute, Resolution::Quarter), (Resolution::Quarter, Resolution::Day)] {
        if start < extents[finer].kept_from {
            start = coarser.floor(start);
        }
        if end < extents[finer].kept_from {
            end = coarser.ceiling(end);
        }
    }
    start..end
}

/// Splits a range into the coarsest parts that have been rolled up.
pub fn cover(
    resolution: Resolution,
    minutes: Range<i64>,
    scope: &[u8],
    extents: &Extents,
) -> Vec<(Resolution, Range<i64>)> {
    let extent = &extents[resolution];
    let whole =
        resolution.ceiling(minutes.start)..resolution.floor(minutes.end).min(extent.rolled_until(resolution, scope));
    let kept = (resolution, whole.start.max(extent.kept_from)..whole.end);
    match resolution.finer() {
        None => vec![kept],
        Some(finer) if whole.is_empty() => cover(finer, minutes, scope, extents),
        Some(finer) => {
            let ends = [minutes.start..whole.start, whole.end..minutes.end];
            ends.into_iter().flat_map(|end| cover(finer, end, scope, extents)).chain([kept]).collect()
        }
    }
}
