//! Adds to a batch what the edge does not know: whose each link is, and what each user agent means.

use std::sync::Arc;

use carom_link::{Agent, DomainId, Key};
use carom_wire::{ClickBatch, MalformedBatch};
use hashbrown::HashMap;

use super::OwnerId;
use crate::limits::{FUTURE_CLICKS, KNOWN_AGENTS};
use crate::links::Link;

/// The groups that a link's clicks count towards. Links that agree in this share one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Filing {
    pub owner: OwnerId,
    pub domain: DomainId,
    pub tags: Vec<String>,
}

impl Filing {
    /// `None` for a link whose owner has been erased.
    pub fn of(link: &Link) -> Option<Self> {
        (!link.is_erased()).then(|| Self {
            owner: OwnerId::of(&link.owner),
            domain: link.domain,
            tags: link.tags.clone(),
        })
    }
}

/// One click, with all that the stats want to know.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub key: Key<'a>,
    pub filing: &'a Filing,
    pub time_ms: i64,
    pub visitor: u64,
    /// Its `is_bot` also stands for a prefetch, and for an address that is listed.
    pub agent: Agent,
    pub country: [u8; 2],
    /// A host, or nothing.
    pub referrer: &'a str,
    pub destination: u16,
}

pub struct Described {
    pub batch: ClickBatch,
    /// One for each click.
    filings: Vec<Option<Arc<Filing>>>,
    /// One for each text, if it is used in that role.
    agents: Vec<Option<Agent>>,
    referrers: Vec<Option<String>>,
    latest_ms: i64,
}

impl Described {
    pub fn new(
        batch: ClickBatch,
        filings: Vec<Option<Arc<Filing>>>,
        known: &mut KnownAgents,
        now_ms: i64,
    ) -> std::result::Result<Self, MalformedBatch> {
        let (mut agents, mut referrers) = (vec![None; batch.texts.len()], vec![None; batch.texts.len()]);
        for click in batch.clicks() {
            let (agent, referrer) = click.map(|click| (click.agent as usize, click.referrer as usize))?;
            agents[agent].get_or_insert_with(|| known.classify(&batch.texts[agent]));
            referrers[referrer].get_or_insert_with(|| host_name(&batch.texts[referrer]));
        }
        Ok(Self { batch, filings, agents, referrers, latest_ms: now_ms + FUTURE_CLICKS.as_millis() as i64 })
    }

    /// One for each click: `None` if its link is unknown or erased.
    pub fn visits(&self) -> impl Iterator<Item = Option<Visit<'_>>> {
        self.batch.clicks().zip(&self.filings).map(|(click, filing)| {
            let click = click.ok()?;
            let mut agent = self.agents[click.agent as usize]?;
            agent.is_bot |= click.prefetch || click.bot_address;
            Some(Visit {
                key: click.key,
                filing: filing.as_ref()?,
                time_ms: self.plausible(click.time_ms),
                visitor: click.visitor,
                destination: click.destination,
                agent,
                country: if click.country.iter().all(u8::is_ascii_uppercase) { click.country } else { [0; 2] },
                referrer: self.referrers[click.referrer as usize].as_deref()?,
            })
        })
    }

    /// A click from an edge whose clock is far off still counts.
    pub fn plausible(&self, time_ms: i64) -> i64 {
        time_ms.clamp(0, self.latest_ms)
    }

    pub fn discarded(&self) -> usize {
        self.filings.iter().filter(|filing| filing.is_none()).count()
    }
}

/// The same few thousand agents come in every batch.
#[derive(Default)]
pub struct KnownAgents(HashMap<Vec<u8>, Agent>);

impl KnownAgents {
    fn classify(&mut self, text: &[u8]) -> Agent {
        if self.0.len() >= KNOWN_AGENTS {
            self.0.clear();
        }
        *self.0.entry_ref(text).or_insert_with(|| Agent::classify(text))
    }
}

/// Anyone can send any referrer, so what is no host counts as none, as do the two names that reports use themselves.
fn host_name(text: &[u8]) -> String {
    let host = String::from_utf8_lossy(text).trim_end_matches('.').to_ascii_lowercase();
    let is_host = host.len() <= 253 && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if is_host && !matches!(host.as_str(), "direct" | "other") { host } else { String::new() }
}
