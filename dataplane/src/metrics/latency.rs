//! How long replies take: a sketch for each core, merged over the last minute.

use std::time::Duration;

use sketches_ddsketch::{Config, DDSketch};

use super::{CoreMetrics, Metrics};
use crate::clock::Uptime;

/// Latencies are clamped to this range. Each sketch is seeded with both ends, so that adding to it never allocates.
const LATENCY_SECONDS: (f64, f64) = (1e-6, 60.0);

/// Quantiles are over the last minute, in this many steps.
const LATENCY_WINDOWS: usize = 6;
const LATENCY_WINDOW: Duration = Duration::from_secs(10);

/// A sketch that holds its two seeds and whatever was recorded.
pub struct Latencies(DDSketch);

impl Default for Latencies {
    fn default() -> Self {
        let mut sketch = DDSketch::new(Config::defaults());
        sketch.add(LATENCY_SECONDS.0);
        sketch.add(LATENCY_SECONDS.1);
        Self(sketch)
    }
}

impl Latencies {
    fn is_empty(&self) -> bool {
        self.0.count() == 2
    }
}

/// Merged sketches, and how many seeds each end of them holds.
#[derive(Clone)]
pub struct Window {
    sketch: DDSketch,
    seeds: usize,
}

impl Window {
    fn new() -> Self {
        Self { sketch: DDSketch::new(Config::defaults()), seeds: 0 }
    }

    fn merge(&mut self, sketch: &DDSketch, seeds: usize) {
        // Merging fails only between different configurations.
        if self.sketch.merge(sketch).is_ok() {
            self.seeds += seeds;
        }
    }

    /// Returns a quantile of what was recorded. The seeds hold the lowest and the highest ranks, and are skipped.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let recorded = self.sketch.count().checked_sub(2 * self.seeds + 1)?;
        let rank = self.seeds as f64 + (quantile * recorded as f64).round() + 0.25;
        self.sketch.quantile(rank / (self.sketch.count() - 1) as f64).ok()?
    }
}

impl CoreMetrics {
    #[inline]
    pub fn record_latency(&self, latencies: &mut Latencies, span_ns: u64, replies: u32) {
        let seconds = (span_ns as f64 * 1e-9).clamp(LATENCY_SECONDS.0, LATENCY_SECONDS.1);
        latencies.0.add_with_count(seconds, replies.into());
        self.latency_count.add(replies.into());
        self.latency_sum_ns.add(span_ns * u64::from(replies));
    }

    /// Swaps a core's sketch for an empty one, if that can be done without waiting.
    pub fn submit_latencies(&self, latencies: &mut Latencies) {
        if let Some(mut exchange) = self.latency_exchange.try_lock().filter(|exchange| exchange.is_empty()) {
            std::mem::swap(&mut *exchange, latencies);
        }
    }
}

impl Metrics {
    /// Collects the sketches that the cores have submitted, and leaves empty ones in their place.
    pub fn collect_latencies(&self, now: Uptime) {
        let mut windows = self.windows.lock();
        if windows.back().is_none_or(|(start, _)| now.since(*start) >= LATENCY_WINDOW) {
            windows.push_back((now, Window::new()));
        }
        if windows.len() > LATENCY_WINDOWS {
            windows.pop_front();
        }
        for core in &self.cores {
            let mut exchange = core.latency_exchange.lock();
            if let Some((_, window)) = windows.back_mut().filter(|_| !exchange.is_empty()) {
                window.merge(&std::mem::take(&mut *exchange).0, 1);
            }
        }
    }

    pub(super) fn last_minute(&self) -> Window {
        self.collect_latencies(Uptime::read());
        let mut minute = Window::new();
        self.windows.lock().iter().for_each(|(_, window)| minute.merge(&window.sketch, window.seeds));
        minute
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_merge_the_cores_and_ignore_the_seeds() {
        let metrics = Metrics::new(2);
        for (core, span_ns, replies) in [(0, 1_000_000, 9), (1, 8_000_000, 1)] {
            let mut latencies = Latencies::default();
            metrics.cores[core].record_latency(&mut latencies, span_ns, replies);
            metrics.cores[core].submit_latencies(&mut latencies);
        }
        metrics.collect_latencies(Uptime(1));
        let window = metrics.windows.lock()[0].1.clone();
        for (quantile, expected) in [(0.0, 0.001), (0.5, 0.001), (0.999, 0.008)] {
            assert!((window.quantile(quantile).unwrap() / expected - 1.0).abs() < 0.02, "{quantile}");
        }
        assert_eq!(Window::new().quantile(0.5), None);
    }
}
