//! Empties the rings into numbered batches, in which a keyed hash has replaced each address.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use carom_wire::{BatchId, Click, ClickBatch, Message};
use hashbrown::HashTable;
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;

use super::ring::RawClick;
use super::{ClickLog, RingReader, SpoolWriter};
use crate::clock::Uptime;
use crate::feed::Signal;
use crate::limits::{BATCH_AGE, BATCH_BYTES, CLICK_RING_BYTES, SHIPPER_PERIOD};
use crate::links::{KeyHasher, Links};
use crate::metrics::Metrics;

/// Roughly what a click adds to an encoded batch, beyond its key.
const CLICK_BYTES: usize = 16;

/// Fills one batch after another.
pub struct Batcher {
    batch: ClickBatch,
    size_bytes: usize,
    /// Each text's hash and its position in the batch.
    positions: HashTable<(u64, u32)>,
    hasher: KeyHasher,
    visitors: SipHasher13,
}

impl Batcher {
    /// Edges with the same `secret` give one visitor the same hash.
    pub fn new(edge: &str, boot: u64, secret: &str) -> Self {
        let digest = Sha256::new().chain_update("carom visitor key\0").chain_update(secret).finalize();
        let mut batch = ClickBatch::default();
        batch.id = BatchId { edge: edge.to_owned(), boot, number: 1 };
        Self {
            batch,
            size_bytes: 0,
            positions: HashTable::new(),
            hasher: KeyHasher::default(),
            visitors: SipHasher13::new_with_key(&std::array::from_fn(|at| digest[at])),
        }
    }

    #[inline]
    pub fn add(&mut self, click: &RawClick<'_>) {
        let agent_hash = xxhash_rust::xxh3::xxh3_64(click.agent);
        let mut visitor = [0; 24];
        visitor[..16].copy_from_slice(click.address);
        visitor[16..].copy_from_slice(&agent_hash.to_le_bytes());
        let host = referrer_host(click.referrer);
        let click = Click {
            key: click.key,
            time_ms: click.time_ms,
            visitor: self.visitors.hash(&visitor),
            agent: self.position_of(click.agent, self.hasher.hash(&agent_hash.to_le_bytes())),
            referrer: self.position_of(host, self.hasher.hash(host)),
            country: [0; 2],
            prefetch: click.prefetch,
            destination: 0,
        };
        self.size_bytes += click.key.as_bytes().len() + CLICK_BYTES;
        self.batch.push(&click);
    }

    /// Gives the batch, and starts the next.
    pub fn seal(&mut self) -> ClickBatch {
        let mut next = ClickBatch::default();
        next.id = BatchId { number: self.batch.id.number + 1, ..self.batch.id.clone() };
        self.positions.clear();
        self.size_bytes = 0;
        std::mem::replace(&mut self.batch, next)
    }

    #[inline]
    fn position_of(&mut self, text: &[u8], hash: u64) -> u32 {
        let texts = &mut self.batch.texts;
        let same = |&(known, at): &(u64, u32)| known == hash && texts[at as usize] == text;
        if let Some(&(_, at)) = self.positions.find(hash, same) {
            return at;
        }
        self.positions.insert_unique(hash, (hash, texts.len() as u32), |entry| entry.0);
        self.size_bytes += text.len() + 3;
        texts.push(text.to_vec());
        texts.len() as u32 - 1
    }
}

/// Only the host is kept: the rest of a referrer can identify a person.
fn referrer_host(referrer: &[u8]) -> &[u8] {
    let Some(rest) = referrer.iter().position(|&byte| byte == b':').and_then(|at| referrer[at..].strip_prefix(b"://"))
    else {
        return &[];
    };
    let authority = rest.split(|byte| matches!(byte, b'/' | b'?' | b'#')).next().unwrap_or_default();
    let host = authority.rsplit(|&byte| byte == b'@').next().unwrap_or_default();
    host.split(|&byte| byte == b':').next().filter(|host| !host.starts_with(b"[")).unwrap_or_default()
}

/// Where batches go.
pub enum Outlet {
    /// The signal is raised after each batch.
    Spool(SpoolWriter, Arc<Signal>),
    Log(ClickLog),
}

pub struct Shipper {
    pub rings: Vec<RingReader>,
    pub batcher: Batcher,
    pub outlet: Outlet,
    pub links: Arc<Links>,
    pub metrics: Arc<Metrics>,
}

impl Shipper {
    /// Runs until `stop`, which is raised once the cores have ended, and then ships all that is left.
    pub fn run(mut self, stop: &Signal) {
        let mut opened = Uptime::read();
        loop {
            let stopping = stop.wait(SHIPPER_PERIOD);
            let now = Uptime::read();
            if self.batcher.batch.is_empty() {
                opened = now;
            }
            self.empty_rings(now);
            if stopping {
                // A run without clicks leaves nothing behind.
                if !self.batcher.batch.is_empty() || self.batcher.batch.id.number > 1 {
                    self.ship(now, true);
                }
                if let Outlet::Spool(spool, _) = self.outlet {
                    spool.finish();
                }
                return;
            } else if !self.batcher.batch.is_empty() && now.since(opened) >= BATCH_AGE {
                self.ship(now, false);
                opened = now;
            }
        }
    }

    fn empty_rings(&mut self, now: Uptime) {
        let cache = self.links.current.load().as_ref().and_then(|generation| generation.cache.clone());
        for index in 0..self.rings.len() {
            // One lap at most, so that a core that never pauses does not keep the shipper from the others.
            let mut lap_bytes = 0;
            while lap_bytes < CLICK_RING_BYTES {
                let taken_bytes = self.rings[index].take(|click| {
                    if cache.as_ref().is_some_and(|cache| cache.note_click(click.key)) {
                        self.metrics.cache_hits.increment();
                    }
                    self.batcher.add(&click);
                });
                if self.batcher.size_bytes >= BATCH_BYTES {
                    self.ship(now, false);
                }
                lap_bytes += if taken_bytes == 0 { CLICK_RING_BYTES } else { taken_bytes };
            }
        }
    }

    fn ship(&mut self, now: Uptime, last: bool) {
        let mut batch = self.batcher.seal();
        (batch.dropped, batch.last) = (self.metrics.clicks_dropped(), last);
        let (written, place) = match &mut self.outlet {
            Outlet::Spool(spool, spooled) => {
                let written = spool.append(batch.id.number, &batch.encode_to_vec(), now);
                spooled.raise();
                (written, "spool")
            }
            Outlet::Log(log) => (log.append(&batch), "click log"),
        };
        if let Err(error) = written {
            self.metrics.clicks_unspooled.add(batch.len() as u64);
            if (self.metrics.spool_errors.fetch_add(1, Relaxed) + 1).is_power_of_two() {
                tracing::warn!("clicks are being dropped, as the {place} cannot be written: {error}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use carom_link::Key;

    use super::*;

    #[test]
    fn a_batch_holds_hosts_and_keyed_hashes_but_no_address() {
        let click = |address, referrer: &'static str| RawClick {
            time_ms: 5,
            address,
            key: Key::from_bytes(b"\0a"),
            agent: b"curl",
            referrer: referrer.as_bytes(),
            prefetch: false,
        };
        let batch_with = |secret| {
            let mut batcher = Batcher::new("edge", 1, secret);
            batcher.add(&click(&[7; 16], "https://me:secret@news.example:8443/private?q"));
            batcher.add(&click(&[7; 16], "https://news.example"));
            batcher.add(&click(&[8; 16], "nonsense"));
            batcher.seal()
        };
        let visitors = |batch: &ClickBatch| batch.clicks().map(|click| click.unwrap().visitor).collect::<Vec<_>>();
        let batch = batch_with("one");
        assert_eq!(batch.texts, [&b"curl"[..], b"news.example", b""]);
        assert!(!batch.encode_to_vec().windows(4).any(|bytes| bytes == [7; 4]));
        let seen = visitors(&batch);
        assert!(seen[0] == seen[1] && seen[1] != seen[2]);
        assert_eq!(seen, visitors(&batch_with("one")));
        assert_ne!(seen, visitors(&batch_with("another")));
    }
}
