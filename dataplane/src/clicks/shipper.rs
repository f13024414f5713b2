//! The thread that empties the cores' ring buffers into batches, and appends each batch to the spool or the click log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use carom_wire::Message;

use super::{Batcher, ClickLog, RingReader, SpoolWriter};
use crate::clock::Uptime;
use crate::limits::{BATCH_AGE, BATCH_BYTES, CLICK_RING_BYTES, SHIPPER_PAUSE, SHIPPER_TARGET_BYTES};
use crate::links::Links;
use crate::metrics::Metrics;
use crate::worker::Signal;

/// Where batches go.
pub enum BatchOutput {
    /// The signal wakes the sender after each batch.
    Spool(SpoolWriter, Arc<Signal>),
    Log(ClickLog),
}

pub struct Shipper {
    pub rings: Vec<RingReader>,
    pub batcher: Batcher,
    pub output: BatchOutput,
    pub links: Arc<Links>,
    pub metrics: Arc<Metrics>,
}

impl Shipper {
    /// Runs until `stop`, which is raised once the cores have ended, and then ships all that is left.
    pub fn run(mut self, stop: &Signal) {
        let (mut opened, mut pause) = (Uptime::read(), SHIPPER_PAUSE.max);
        if let BatchOutput::Spool(spool, spooled) = &self.output {
            spool.tally().note(self.batcher.announcement(), false);
            spooled.raise();
        }
        loop {
            let stopping = stop.wait(pause);
            let now = Uptime::read();
            if self.batcher.is_empty() {
                opened = now;
            }
            pause = next_pause(pause, self.empty_rings(now));
            if stopping {
                self.ship(now, true);
                if let BatchOutput::Spool(spool, _) = self.output {
                    spool.finish();
                }
                return;
            } else if !self.batcher.is_empty() && now.since(opened) >= BATCH_AGE {
                self.ship(now, false);
                opened = now;
            }
        }
    }

    /// Empties every core's ring buffer. Returns how many bytes the fullest one held.
    fn empty_rings(&mut self, now: Uptime) -> usize {
        let mut fullest_bytes = 0;
        let cache = self.links.current.load().as_ref().and_then(|generation| generation.cache.clone());
        for index in 0..self.rings.len() {
            // Read at most one buffer's worth, so that a core that never pauses does not keep the shipper from the
            // others.
            let mut lap_bytes = 0;
            while lap_bytes < CLICK_RING_BYTES {
                let taken_bytes = self.rings[index].take(|click| {
                    if !click.is_unknown && cache.as_ref().is_some_and(|cache| cache.note_click(click.key)) {
                        self.metrics.cache_hits.increment();
                    }
                    self.batcher.add(&click);
                });
                if self.batcher.size_bytes() >= BATCH_BYTES {
                    self.ship(now, false);
                }
                if taken_bytes == 0 {
                    break;
                }
                lap_bytes += taken_bytes;
            }
            fullest_bytes = fullest_bytes.max(lap_bytes);
        }
        fullest_bytes
    }

    fn ship(&mut self, now: Uptime, last: bool) {
        let mut batch = self.batcher.seal();
        (batch.dropped, batch.last) = (self.metrics.clicks_dropped(), last);
        batch.served = self.batcher.sealed_clicks() + (batch.dropped - self.metrics.clicks_unspooled.get());
        // A run without any click writes no batch. Its tally is enough.
        let is_blank = batch.id.number == 1 && batch.is_empty() && batch.unknown.is_empty();
        let (written, place) = match &mut self.output {
            _ if is_blank => (Ok(()), ""),
            BatchOutput::Spool(spool, _) => (spool.append(batch.id.number, &batch.encode_to_vec(), now), "spool"),
            BatchOutput::Log(log) => (log.append(&batch), "click log"),
        };
        let is_spooled = written.is_ok() && !is_blank;
        if let Err(error) = written {
            self.metrics.clicks_unspooled.add(batch.len() as u64);
            batch.dropped += batch.len() as u64;
            if (self.metrics.spool_errors.fetch_add(1, Relaxed) + 1).is_power_of_two() {
                tracing::warn!("clicks are being dropped, as the {place} cannot be written: {error}");
            }
        }
        if let BatchOutput::Spool(spool, spooled) = &self.output {
            spool.tally().note(batch.tally(), is_spooled);
            spooled.raise();
        }
    }
}

fn next_pause(last: Duration, found_bytes: usize) -> Duration {
    last.mul_f64(SHIPPER_TARGET_BYTES as f64 / found_bytes.max(1) as f64).clamp(SHIPPER_PAUSE.min, SHIPPER_PAUSE.max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipper_comes_sooner_to_a_ring_that_fills_fast() {
        let (shortest, longest) = (SHIPPER_PAUSE.min, SHIPPER_PAUSE.max);
        assert_eq!(next_pause(longest, 2 * SHIPPER_TARGET_BYTES), longest / 2);
        assert_eq!(next_pause(longest, CLICK_RING_BYTES), shortest);
        assert_eq!(next_pause(shortest, 0), longest);
    }
}
