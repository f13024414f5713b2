//! Adds to a batch what the edge does not know: whose each link is, and what each user agent means.

use std::sync::Arc;

use carom_link::{Agent, DomainId, Key, destination_number};
use carom_model::click::{Campaign, Destinations};
use carom_model::limits::{FUTURE_CLICKS, KNOWN_AGENTS, UNKNOWN_PATH_BYTES, UNKNOWN_PATHS};
use carom_model::referrers::site_of;
use carom_wire::{ClickBatch, MalformedBatch, UnknownCode};
use hashbrown::HashMap;

use crate::question::OwnerId;
use crate::selection::is_host;

/// What a link's clicks count towards.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Attribution {
    pub owner: OwnerId,
    pub domain: DomainId,
    pub tags: Vec<String>,
    /// That of the address which the click went to.
    pub campaign: Campaign,
    /// The [`destination_number`] of the link's own target, or zero if the link had never been edited.
    pub own_target: u16,
}

impl Attribution {
    /// For a click with this [`version`](carom_wire::Click::version) and destination. Returns `None` for a link whose
    /// owner has been erased.
    pub fn of(known: &Destinations, version: u32, destination: u16) -> Option<Self> {
        let link = &known.link;
        let version = if version == 0 { link.version } else { version.into() };
        let target = known.target_of_version(version);
        let address = if destination == 0 { target } else { known.numbered(destination).unwrap_or_default() };
        (!link.is_erased()).then(|| Self {
            owner: OwnerId::of(&link.owner),
            domain: link.domain,
            tags: link.tags.clone(),
            campaign: Campaign::of_url(address),
            own_target: if version > 1 { destination_number(target) } else { 0 },
        })
    }
}

/// One click, with all that the stats record about it.
#[derive(Clone, Copy)]
pub struct EnrichedClick<'a> {
    pub key: Key<'a>,
    pub attribution: &'a Attribution,
    pub time_ms: i64,
    pub visitor: u64,
    /// Its `is_bot` is also set for a prefetch, and for an address in `--bot-ranges`.
    pub agent: Agent,
    pub country: [u8; 2],
    /// A site, or nothing.
    pub referrer: &'a str,
    pub destination: u16,
    pub is_qr: bool,
    /// As in [`Campaign::utm`].
    pub utm: [&'a str; 3],
}

impl EnrichedClick<'_> {
    #[inline]
    pub fn is_marked(&self) -> bool {
        self.is_qr || self.utm.iter().any(|value| !value.is_empty())
    }
}

pub struct EnrichedBatch {
    pub batch: ClickBatch,
    /// One for each click.
    attributions: Vec<Option<Arc<Attribution>>>,
    /// These two have an item for each of the batch's texts, which is set if a click uses the text in that role.
    agents: Vec<Option<Agent>>,
    referrers: Vec<Option<String>>,
    /// By the position of a query among the texts.
    campaigns: HashMap<u32, Campaign>,
    latest_ms: i64,
}

impl EnrichedBatch {
    /// `attributions` has one item for each click, which is `None` if its link is unknown or erased.
    pub fn new(
        batch: ClickBatch,
        attributions: Vec<Option<Arc<Attribution>>>,
        known: &mut AgentCache,
        now_ms: i64,
    ) -> Result<Self, MalformedBatch> {
        let (mut agents, mut referrers) = (vec![None; batch.texts.len()], vec![None; batch.texts.len()]);
        let mut campaigns = HashMap::new();
        for click in batch.clicks() {
            let (agent, referrer, query) =
                click.map(|click| (click.agent as usize, click.referrer as usize, click.query))?;
            if let Some(query) = query.filter(|&query| !batch.texts[query as usize].is_empty()) {
                campaigns.entry(query).or_insert_with(|| Campaign::of_query(&batch.texts[query as usize]));
            }
            agents[agent].get_or_insert_with(|| known.classify(&batch.texts[agent]));
            referrers[referrer].get_or_insert_with(|| host_name(&batch.texts[referrer]));
        }
        Ok(Self {
            batch,
            attributions,
            agents,
            referrers,
            campaigns,
            latest_ms: now_ms + FUTURE_CLICKS.as_millis() as i64,
        })
    }

    /// Yields one item for each click, which is `None` if its link is unknown or erased.
    pub fn clicks(&self) -> impl Iterator<Item = Option<EnrichedClick<'_>>> {
        self.batch.clicks().zip(&self.attributions).map(|(click, attribution)| {
            let click = click.ok()?;
            let mut agent = self.agents[click.agent as usize]?;
            agent.is_bot |= click.prefetch || click.bot_address;
            let (attribution, of_visit) =
                (attribution.as_ref()?, click.query.and_then(|query| self.campaigns.get(&query)));
            let utm = |place: usize| {
                let given = of_visit.map(|campaign| &campaign.utm[place]).filter(|value| !value.is_empty());
                given.unwrap_or(&attribution.campaign.utm[place]).as_str()
            };
            Some(EnrichedClick {
                key: click.key,
                attribution,
                is_qr: of_visit.is_some_and(|campaign| campaign.is_qr),
                utm: [utm(0), utm(1), utm(2)],
                time_ms: self.clamp_time(click.time_ms),
                visitor: click.visitor,
                destination: if click.destination == 0 { attribution.own_target } else { click.destination },
                agent,
                country: if click.country.iter().all(u8::is_ascii_uppercase) { click.country } else { [0; 2] },
                referrer: self.referrers[click.referrer as usize].as_deref()?,
            })
        })
    }

    /// Yields the requests that got 404, within the limits on their number and on the length of a path.
    pub(crate) fn unknown_codes(&self) -> impl Iterator<Item = UnknownCode> {
        self.batch.unknown.iter().take(UNKNOWN_PATHS).map(|unknown| UnknownCode {
            path: percent_encoding::percent_decode(&unknown.path).take(UNKNOWN_PATH_BYTES).collect(),
            requests: unknown.requests,
            time_ms: self.clamp_time(unknown.time_ms),
        })
    }

    /// Limits a time to what is possible, so that a click from an edge whose clock is far off still counts.
    fn clamp_time(&self, time_ms: i64) -> i64 {
        time_ms.clamp(0, self.latest_ms)
    }

    /// Returns how many clicks are not counted, because their link is unknown or erased.
    pub fn discarded(&self) -> usize {
        self.attributions.iter().filter(|attribution| attribution.is_none()).count()
    }
}

/// Remembers what user agents mean, since the same few thousand come in every batch.
#[derive(Default)]
pub struct AgentCache(HashMap<Vec<u8>, Agent>);

impl AgentCache {
    fn classify(&mut self, text: &[u8]) -> Agent {
        if self.0.len() >= KNOWN_AGENTS {
            self.0.clear();
        }
        *self.0.entry_ref(text).or_insert_with(|| Agent::classify(text))
    }
}

/// Anyone can send any referrer. Text that is not a host name counts as no referrer, and so do `direct` and `other`,
/// which reports use as names of their own.
fn host_name(text: &[u8]) -> String {
    let host = String::from_utf8_lossy(text).trim_end_matches('.').to_ascii_lowercase();
    if is_host(&host) && !matches!(host.as_str(), "direct" | "other") { site_of(&host).into() } else { String::new() }
}
