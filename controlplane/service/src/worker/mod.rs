//! Keeps the most clicked links in the KV namespace of a Cloudflare Worker, and takes them out when they change.
//!
//! KV can lag and a deletion can fail, so neither is relied on. Each entry names the moment at which the Worker stops using
//! it, which is one lifetime after its link was read.

mod kv;
mod reports;
mod tokens;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::{Clock, Progress};
use carom_model::feed::{Changes, ChangesQuery, Position};
use carom_model::limits::{WORKER_CLICKS, WORKER_LINKS};
use carom_model::worker::WorkerLink;
use carom_stats::{DAY_MS, Stats};
use carom_store::{ChangeLog, LinkReads, Notes};
use carom_wire::Sequence;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

pub use self::kv::Kv;
pub use self::reports::WorkerReports;
pub use self::tokens::WorkerTokens;
use crate::Result;
use crate::busiest::{REST_FACTOR, busiest_links};
use crate::jobs::Jobs;
use crate::metrics::Metrics;
use crate::site::Site;

/// Of the entries. The Worker leaves a link with a later one to the edges.
const ENTRY_VERSION: u32 = 1;
const NOTE: &str = "links of the worker";

/// KV takes one write a second to a key.
const STEP_EVERY: Duration = Duration::from_millis(1100);
const CHOOSE_EVERY: Duration = Duration::from_secs(3);
/// A write that has failed may have been paid for, so it is not tried again at once.
const RETRY_AFTER_MS: i64 = 30_000;

#[derive(Clone)]
pub struct WorkerSettings {
    /// The namespace in Cloudflare's API, without a final slash.
    pub kv_url: String,
    pub token: String,
    /// The longest that the Worker answers for a link after a change to it.
    pub lifetime: Duration,
    /// The keys that may be written in a day, by UTC. No more than that are deleted.
    pub daily_writes: u32,
}

impl WorkerSettings {
    /// The rest of the lifetime leaves KV the time to spread the new entry.
    fn renew_after_ms(&self) -> i64 {
        self.lifetime.as_millis() as i64 * 4 / 5
    }

    /// As many links as the budget can renew all day.
    fn most_links(&self) -> usize {
        ((i64::from(self.daily_writes) * self.renew_after_ms() / DAY_MS) as usize).clamp(1, WORKER_LINKS)
    }
}

impl fmt::Display for WorkerSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kv_url)
    }
}

pub struct WorkerFiller {
    pub settings: WorkerSettings,
    pub kv: Kv,
    pub tokens: Arc<WorkerTokens>,
    pub log: Arc<dyn ChangeLog>,
    pub links: Arc<dyn LinkReads>,
    pub notes: Arc<dyn Notes>,
    pub stats: Arc<dyn Stats>,
    pub site: Arc<Site>,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
}

/// What KV may hold. It is saved before each write, so that whichever control plane does this job next can take it out.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Holdings {
    /// By their keys in KV.
    entries: BTreeMap<String, Held>,
    day: i64,
    writes_that_day: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Held {
    link_key: Vec<u8>,
    /// A hash of its [`WorkerLink`].
    fingerprint: u64,
    renew_at_ms: i64,
    until_ms: i64,
}

/// What one control plane remembers between its steps.
struct Memory {
    /// No entry's link has changed up to here without the entry being taken out.
    followed: Option<Position>,
    choose_at: Instant,
}

impl WorkerFiller {
    pub fn start(self, jobs: &Jobs) {
        let subject = Arc::new((self, Mutex::new(Memory { followed: None, choose_at: Instant::now() })));
        jobs.repeat_alone("filling the Worker's KV", STEP_EVERY, subject, |subject| async move {
            subject.0.step(&mut *subject.1.lock().await).await.map(|()| Progress::Done)
        });
    }

    async fn step(&self, memory: &mut Memory) -> Result<()> {
        let (mut holdings, now_ms): (Holdings, _) = (self.notes.json_note(NOTE).await?, self.clock.millisecond());
        holdings.entries.retain(|_, held| held.until_ms > now_ms);
        let (head, has_changes) = self.follow(memory.followed, &holdings).await?;
        let has_deleted = has_changes && self.take_out_changed(&mut holdings).await?;
        memory.followed = Some(head);
        if !has_deleted && Instant::now() >= memory.choose_at {
            let (began, busy) = (Instant::now(), self.busy_links().await?);
            memory.choose_at = Instant::now() + CHOOSE_EVERY.max(began.elapsed() * REST_FACTOR);
            self.put_in(busy, &mut holdings).await?;
        }
        self.metrics.worker_links.set(holdings.entries.len() as i64);
        Ok(())
    }

    /// Reads the log up to its head. Returns that, and whether any entry may be outdated.
    async fn follow(&self, mut followed: Option<Position>, holdings: &Holdings) -> Result<(Position, bool)> {
        let keys: HashSet<_> = holdings.entries.values().map(|held| &held.link_key[..]).collect();
        loop {
            let after = followed.filter(|_| !keys.is_empty()).map_or(Sequence::MAX, |followed| followed.sequence);
            let Changes { log, entries, .. } =
                self.log.changes(ChangesQuery { after, ..ChangesQuery::default() }).await?;
            let has_gap = followed.is_none_or(|followed| followed.epoch != log.head.epoch)
                || !(log.trimmed..=log.head.sequence).contains(&after);
            if has_gap || log.site > after || entries.iter().any(|entry| keys.contains(&entry.key[..])) {
                return Ok((log.head, !keys.is_empty()));
            }
            match entries.last().filter(|last| last.sequence < log.head.sequence.0) {
                Some(last) => followed = Some(Position { sequence: Sequence(last.sequence), ..log.head }),
                None => return Ok((log.head, false)),
            }
        }
    }

    /// Returns whether there were any.
    async fn take_out_changed(&self, holdings: &mut Holdings) -> Result<bool> {
        let current = self.read(holdings.entries.values().map(|held| held.link_key.clone()).collect()).await?;
        let is_outdated = |((_, held), link): &((&String, &Held), Option<WorkerLink>)| {
            link.as_ref().is_none_or(|link| fingerprint(link) != held.fingerprint)
        };
        let outdated: Vec<_> =
            holdings.entries.iter().zip(current).filter(is_outdated).map(|((key, _), _)| key.clone()).collect();
        if outdated.is_empty() {
            return Ok(false);
        }
        self.kv.delete(&outdated).await?;
        self.metrics.worker_writes.with_label_values(&["delete"]).inc_by(outdated.len() as u64);
        outdated.iter().for_each(|key| _ = holdings.entries.remove(key));
        self.notes.save_json_note(NOTE, holdings).await?;
        Ok(true)
    }

    /// Returns the keys of the links that have enough clicks in this minute or the last, the most clicked first.
    async fn busy_links(&self) -> Result<Vec<Vec<u8>>> {
        let (minute, mut busy) = (self.clock.second() / 60, Vec::new());
        for minute in [minute - 1, minute] {
            busy.extend(busiest_links(&*self.stats, &self.site, minute..minute + 1, WORKER_LINKS).await?);
        }
        busy.retain(|link| link.clicks > WORKER_CLICKS);
        busy.sort_by_key(|link| Reverse(link.clicks));
        let mut seen = HashSet::new();
        Ok(busy.into_iter().map(|link| link.key).filter(|key| seen.insert(key.clone())).collect())
    }

    /// Writes those of the busy links that are new or due, as far as the budget goes.
    async fn put_in(&self, mut busy: Vec<Vec<u8>>, holdings: &mut Holdings) -> Result<()> {
        let (settings, now_ms) = (&self.settings, self.clock.millisecond());
        if holdings.day != now_ms / DAY_MS {
            (holdings.day, holdings.writes_that_day) = (now_ms / DAY_MS, 0);
        }
        let not_due = holdings.entries.values().filter(|held| held.renew_at_ms > now_ms);
        let not_due: HashSet<_> = not_due.map(|held| held.link_key.clone()).collect();
        busy.retain(|key| !not_due.contains(key));
        let room = settings.most_links().saturating_sub(not_due.len());
        let room = room.min(settings.daily_writes.saturating_sub(holdings.writes_that_day) as usize);
        if room == 0 || busy.is_empty() {
            return Ok(());
        }
        let (until_ms, mut values) = (now_ms + settings.lifetime.as_millis() as i64, BTreeMap::new());
        for (link, link_key) in self.read(busy.clone()).await?.into_iter().zip(busy) {
            // Of two links whose codes differ only in case, the first keeps the key.
            let is_free =
                |link: &WorkerLink| holdings.entries.get(&link.key).is_none_or(|held| held.link_key == link_key);
            let Some(link) = link.filter(|link| values.len() < room && is_free(link)) else { continue };
            let (token, salt) = (self.tokens.for_reports(until_ms), self.tokens.for_visitors());
            let value =
                json!({ "version": ENTRY_VERSION, "until_ms": until_ms, "token": token, "salt": salt, "link": link });
            values.insert(link.key.clone(), value.to_string());
            let held =
                Held { link_key, fingerprint: fingerprint(&link), renew_at_ms: now_ms + RETRY_AFTER_MS, until_ms };
            holdings.entries.insert(link.key, held);
        }
        if values.is_empty() {
            return Ok(());
        }
        holdings.writes_that_day += values.len() as u32;
        self.notes.save_json_note(NOTE, holdings).await?;
        self.kv.put(&values, settings.lifetime).await?;
        self.metrics.worker_writes.with_label_values(&["put"]).inc_by(values.len() as u64);
        let written = holdings.entries.iter_mut().filter(|(key, _)| values.contains_key(*key));
        written.for_each(|(_, held)| held.renew_at_ms = now_ms + settings.renew_after_ms());
        Ok(self.notes.save_json_note(NOTE, holdings).await?)
    }

    async fn read(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<WorkerLink>>> {
        self.site.refresh().await?;
        let (links, domains, now) = (self.links.by_keys(keys).await?, self.site.domains(), self.clock.second());
        Ok(links.iter().map(|link| WorkerLink::of(link.as_ref()?, &domains, now)).collect())
    }
}

fn fingerprint(link: &WorkerLink) -> u64 {
    xxh3_64(json!([link.key, link]).to_string().as_bytes())
}
