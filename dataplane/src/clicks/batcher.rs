//! Turns raw clicks into numbered batches, in which a country and a keyed hash have replaced each address.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use carom_wire::{BatchId, Click, ClickBatch, UnknownCode, VisitorKey, campaign_parameters, referrer_host};
use hashbrown::{HashMap, HashTable};

use super::ring::RawClick;
use crate::client::{BotAddresses, Countries, Geography, UNKNOWN_COUNTRY};
use crate::hasher::KeyHasher;
use crate::limits::UNKNOWN_PATHS;

/// Roughly what a click adds to an encoded batch, beyond its key.
const CLICK_BYTES: usize = 16;

/// Fills one batch after another.
pub struct Batcher {
    batch: ClickBatch,
    size_bytes: usize,
    sealed_clicks: u64,
    /// An index of the batch's texts: the hash of each, and its position in the batch.
    positions: HashTable<(u64, u32)>,
    /// For each path that got 404: the time of its first request, and the number of requests.
    unknown: HashMap<Vec<u8>, (i64, u64)>,
    hasher: KeyHasher,
    visitors: VisitorKey,
    /// It takes the place of `visitors` once there is one.
    pub fleet_key: Arc<ArcSwapOption<VisitorKey>>,
    geography: Arc<Geography>,
    /// The country database as it was at this batch's first click.
    countries: Option<Arc<Countries>>,
    bots: BotAddresses,
}

impl Batcher {
    /// Edges with the same `secret` give one visitor the same hash.
    pub fn new(edge: &str, boot: u64, secret: &str, geography: Arc<Geography>, bots: BotAddresses) -> Self {
        let mut batch = ClickBatch::default();
        batch.id = BatchId { edge: edge.to_owned(), boot, number: 1 };
        Self {
            batch,
            size_bytes: 0,
            sealed_clicks: 0,
            positions: HashTable::new(),
            unknown: HashMap::new(),
            hasher: KeyHasher::default(),
            visitors: VisitorKey::new(secret),
            fleet_key: Arc::default(),
            geography,
            countries: None,
            bots,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.unknown.is_empty()
    }

    /// Returns the number of clicks in all batches that have been sealed.
    pub fn sealed_clicks(&self) -> u64 {
        self.sealed_clicks
    }

    /// Returns the empty batch that tells the control plane that this run of the edge has started.
    pub fn announcement(&self) -> ClickBatch {
        let mut batch = ClickBatch::default();
        batch.id = BatchId { number: 0, ..self.batch.id.clone() };
        batch
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    #[inline]
    pub fn add(&mut self, click: &RawClick<'_>) {
        if click.is_unknown {
            return self.add_unknown(click.key.as_bytes(), click.time_ms);
        } else if self.batch.is_empty() {
            self.countries = self.geography.load_full();
            self.visitors = self.fleet_key.load().as_deref().copied().unwrap_or(self.visitors);
            self.bots.refresh();
        }
        let agent_hash = xxhash_rust::xxh3::xxh3_64(click.agent);
        let (host, address) = (referrer_host(click.referrer), Ipv6Addr::from(*click.address).to_canonical());
        let click = Click {
            key: click.key,
            time_ms: click.time_ms,
            visitor: self.visitors.visitor(click.address, agent_hash),
            agent: self.position_of(click.agent, self.hasher.hash(&agent_hash.to_le_bytes())),
            referrer: self.position_of(host, self.hasher.hash(host)),
            country: if click.country == UNKNOWN_COUNTRY { self.country_of(address) } else { click.country },
            prefetch: click.prefetch,
            bot_address: self.bots.contains(address),
            destination: click.served.destination,
            query: if click.query.is_empty() { None } else { self.position_of_campaign(click.query) },
            version: click.served.version,
        };
        self.size_bytes += click.key.as_bytes().len() + CLICK_BYTES;
        self.batch.push(&click);
    }

    /// Returns the batch, and starts the next.
    pub fn seal(&mut self) -> ClickBatch {
        let next = self.batch.successor();
        self.sealed_clicks += self.batch.len() as u64;
        let unknown = self.unknown.drain().map(|(path, (time_ms, requests))| UnknownCode { path, requests, time_ms });
        self.batch.unknown = unknown.collect();
        self.positions.clear();
        (self.size_bytes, self.countries) = (0, None);
        std::mem::replace(&mut self.batch, next)
    }

    #[inline]
    fn country_of(&self, address: IpAddr) -> [u8; 2] {
        self.countries.as_ref().map_or(UNKNOWN_COUNTRY, |countries| countries.of_and_remember(address))
    }

    fn position_of_campaign(&mut self, query: &[u8]) -> Option<u32> {
        let kept = campaign_parameters(query).collect::<Vec<_>>().join(&b'&');
        (!kept.is_empty()).then(|| self.position_of(&kept, self.hasher.hash(&kept)))
    }

    fn add_unknown(&mut self, path: &[u8], time_ms: i64) {
        let has_room = self.unknown.len() < UNKNOWN_PATHS || self.unknown.contains_key(path);
        self.unknown.entry_ref(if has_room { path } else { &[] }).or_insert((time_ms, 0)).1 += 1;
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

#[cfg(test)]
mod tests {
    use carom_link::Key;
    use carom_wire::Message;

    use super::*;

    #[test]
    fn a_batch_holds_hosts_and_keyed_hashes_but_no_address() {
        let click = |address, referrer: &'static str| RawClick {
            time_ms: 5,
            address,
            key: Key::from_bytes(b"\0a"),
            agent: b"curl",
            referrer: referrer.as_bytes(),
            country: UNKNOWN_COUNTRY,
            prefetch: false,
            is_unknown: false,
            query: b"email=ann@example.com&utm_source=mail",
            served: Default::default(),
        };
        let batch_with = |secret| {
            let mut batcher = Batcher::new("edge", 1, secret, Arc::default(), BotAddresses::default());
            batcher.add(&click(&[7; 16], "https://me:secret@news.example:8443/private?q"));
            batcher.add(&click(&[7; 16], "https://news.example"));
            batcher.add(&click(&[8; 16], "http://192.0.2.9./"));
            batcher.seal()
        };
        let visitors = |batch: &ClickBatch| batch.clicks().map(|click| click.unwrap().visitor).collect::<Vec<_>>();
        let batch = batch_with("one");
        assert_eq!(batch.texts, [&b"curl"[..], b"news.example", b"utm_source=mail", b""]);
        assert!(!batch.encode_to_vec().windows(4).any(|bytes| bytes == [7; 4]));
        let seen = visitors(&batch);
        assert!(seen[0] == seen[1] && seen[1] != seen[2]);
        assert_eq!(seen, visitors(&batch_with("one")));
        assert_ne!(seen, visitors(&batch_with("another")));
    }
}
