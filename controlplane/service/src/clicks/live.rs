//! Streams clicks as they are counted. The sink only leaves a sample in a bounded channel, and never waits for a stream.

use std::sync::Arc;

use carom_link::{Browser, Device, System};
use carom_model::access::Caller;
use carom_model::limits::{KEY_CACHE_TTL, LIVE_BACKLOG, LIVE_EVENTS, LIVE_PERIOD, LIVE_STREAMS};
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use carom_model::time::timestamp;
use carom_stats::{EnrichedBatch, EnrichedClick, OwnerId, country_name, referrer_name};
use hashbrown::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver, Sender};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::Sink;
use super::reports::owner_in_view;
use crate::auth::{Auth, Credentials};

/// The `data` of a `click` event.
#[derive(Clone, Serialize, ToSchema)]
pub struct LiveClick {
    #[serde(skip)]
    key: Vec<u8>,
    code: String,
    domain: String,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    bot: bool,
    country: String,
    referrer: String,
    device: &'static str,
    browser: &'static str,
    system: &'static str,
    /// How many clicks this one stands for. Above 1, the stream is sampled.
    weight: u64,
}

impl LiveClick {
    /// The code and the domain stay empty until [`Sink::with_addresses`] has looked them up.
    pub(super) fn new(click: &EnrichedClick<'_>, weight: u64) -> Self {
        Self {
            key: click.key.as_bytes().to_vec(),
            code: String::new(),
            domain: String::new(),
            time: timestamp(click.time_ms / 1000),
            bot: click.agent.is_bot,
            country: country_name(&click.country),
            referrer: referrer_name(click.referrer.as_bytes()),
            device: Device::name_of(click.agent.device as u8),
            browser: Browser::name_of(click.agent.browser as u8),
            system: System::name_of(click.agent.system as u8),
            weight,
        }
    }
}

impl Sink {
    /// Fills in each click's code and domain, and leaves out those whose link is unknown.
    pub(super) async fn with_addresses(&self, clicks: Vec<LiveClick>) -> carom_engines::Result<Vec<LiveClick>> {
        let links = self.parts.links.by_keys(clicks.iter().map(|click| click.key.clone()).collect()).await?;
        let domains = self.parts.site.domains();
        let fill_in = |(click, link): (LiveClick, Option<Link>)| {
            link.map(|link| LiveClick { code: link.code.to_string(), domain: domains.host_of(link.domain), ..click })
        };
        Ok(clicks.into_iter().zip(links).filter_map(fill_in).collect())
    }
}

/// Returns the clicks of each of those owners that has any. [`OwnerId::EVERYONE`] has them all.
pub fn clicks_of_owners<'a>(
    owners: impl Iterator<Item = OwnerId>,
    batches: &[&'a EnrichedBatch],
) -> HashMap<OwnerId, Vec<EnrichedClick<'a>>> {
    let mut found: HashMap<_, _> = owners.map(|owner| (owner, Vec::new())).collect();
    if found.is_empty() {
        return found;
    }
    for click in batches.iter().flat_map(|&batch| batch.clicks()).flatten() {
        for owner in [click.attribution.owner, OwnerId::EVERYONE] {
            found.get_mut(&owner).into_iter().for_each(|clicks| clicks.push(click));
        }
    }
    found.retain(|_, clicks| !clicks.is_empty());
    found
}

/// Splits the clicks into at most [`LIVE_EVENTS`] chunks. The first click of each is shown in place of them all.
fn sampled<T>(clicks: &[T]) -> impl Iterator<Item = &[T]> {
    clicks.chunks(clicks.len().div_ceil(LIVE_EVENTS).max(1))
}

type Sample = Arc<[LiveClick]>;

/// The open streams, with one channel for each owner whose clicks are followed.
#[derive(Default)]
pub struct Subscribers {
    channels: Mutex<HashMap<OwnerId, Sender<Sample>>>,
    /// Ends every stream.
    pub closed: CancellationToken,
}

impl Subscribers {
    pub fn publish(&self, batch: &EnrichedBatch) {
        let mut channels = self.channels.lock();
        channels.retain(|_, channel| channel.receiver_count() > 0);
        for (owner, clicks) in clicks_of_owners(channels.keys().copied(), &[batch]) {
            let sample = sampled(&clicks).map(|chunk| LiveClick::new(&chunk[0], chunk.len() as u64)).collect();
            let _ = channels[&owner].send(sample);
        }
    }

    fn subscribe(&self, owner: OwnerId) -> Option<Receiver<Sample>> {
        let mut channels = self.channels.lock();
        let has_room = channels.values().map(Sender::receiver_count).sum::<usize>() < LIVE_STREAMS;
        has_room.then(|| channels.entry(owner).or_insert_with(|| broadcast::channel(LIVE_BACKLOG).0).subscribe())
    }
}

pub struct LiveStreams {
    pub sink: Arc<Sink>,
    pub auth: Arc<Auth>,
}

impl LiveStreams {
    /// Follows the named owner's clicks, or else all that the caller sees. Returns `None` if [`LIVE_STREAMS`] are open.
    pub fn open(
        self: &Arc<Self>,
        caller: &Caller,
        credentials: Credentials,
        owner: Option<&str>,
    ) -> Result<Option<LiveStream>, Refusal> {
        let samples = self.sink.subscribers.subscribe(owner_in_view(caller, owner)?);
        Ok(samples.map(|samples| LiveStream { streams: self.clone(), credentials, samples, due: Instant::now() }))
    }
}

pub struct LiveStream {
    streams: Arc<LiveStreams>,
    /// They are checked again for each period, so that the stream ends soon after its key is deleted.
    credentials: Credentials,
    samples: Receiver<Sample>,
    /// When the next period may begin.
    due: Instant,
}

impl LiveStream {
    /// Returns the clicks of the next period, which may be none, or `None` once the stream has ended.
    pub async fn next_clicks(&mut self) -> Option<Vec<LiveClick>> {
        let closed = self.streams.sink.subscribers.closed.clone();
        closed.run_until_cancelled(self.gather()).await?
    }

    async fn gather(&mut self) -> Option<Vec<LiveClick>> {
        let mut clicks = Vec::new();
        match timeout(KEY_CACHE_TTL, self.samples.recv()).await {
            Ok(Ok(sample)) => clicks.extend_from_slice(&sample),
            Ok(Err(RecvError::Closed)) => return None,
            Ok(Err(RecvError::Lagged(_))) | Err(_) => {}
        }
        sleep_until(self.due).await;
        self.due = Instant::now() + LIVE_PERIOD;
        for _ in 0..self.samples.len() {
            clicks.extend(self.samples.try_recv().iter().flat_map(|sample| sample.iter().cloned()));
        }
        self.streams.auth.identify(&self.credentials).await.ok()?;
        if clicks.is_empty() {
            return Some(clicks);
        }
        let first_of = |chunk: &[LiveClick]| LiveClick {
            weight: chunk.iter().map(|click| click.weight).sum(),
            ..chunk[0].clone()
        };
        let clicks = sampled(&clicks).map(first_of).collect();
        self.streams.sink.with_addresses(clicks).await.ok()
    }
}
