//! Streams clicks as they are counted. The sink only leaves a sample in a bounded channel, and never waits for a stream.

use std::hash::Hash;
use std::sync::Arc;

use carom_engines::random::random_id;
use carom_model::click::Click;
use carom_model::limits::{KEY_CACHE_TTL, LIVE_BACKLOG, LIVE_EVENTS, LIVE_PERIOD, LIVE_STREAMS, RELAYED_STREAMS};
use carom_stats::{Matcher, Rows, Selection, Text};
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver, Sender};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::{Presenter, Sink};
use crate::auth::{Auth, Credentials};

/// The `data` of a `click` event.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct LiveClick {
    #[serde(flatten)]
    pub click: Click,
    /// How many clicks this one stands for. Above 1, the stream is sampled.
    pub weight: u64,
}

/// Some rows, each with the number of clicks that it stands for.
#[derive(Default)]
struct Sample {
    rows: Rows,
    weights: Vec<u64>,
}

impl Sample {
    /// Takes rows, each with its owner and its weight, and keeps at most [`LIVE_EVENTS`] of them.
    fn of(clicks: Vec<(&Rows, &carom_stats::Row, u64)>) -> Self {
        let mut sample = Self::default();
        for chunk in chunks(clicks, |&(all, row, _)| (row.domain, all.text(row, Text::Code))) {
            sample.rows.push_from(chunk[0].0, chunk[0].1);
            sample.weights.push(chunk.iter().map(|click| click.2).sum());
        }
        sample
    }
}

/// Splits the clicks into at most [`LIVE_EVENTS`] chunks. A chunk has one link's only, unless there are too many links.
fn chunks<T: Clone, K: Eq + Hash>(clicks: Vec<T>, link: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let split = |clicks: &[T], most: usize| {
        clicks.chunks(clicks.len().div_ceil(most).max(1)).map(<[T]>::to_vec).collect::<Vec<_>>()
    };
    let mut by_link: HashMap<K, Vec<T>> = HashMap::new();
    for click in &clicks {
        by_link.entry(link(click)).or_default().push(click.clone());
        if by_link.len() > LIVE_EVENTS || clicks.len() <= LIVE_EVENTS {
            return split(&clicks, LIVE_EVENTS);
        }
    }
    by_link.values().flat_map(|own| split(own, LIVE_EVENTS / by_link.len())).collect()
}

/// What comes in for a stream.
#[derive(Clone)]
enum Part {
    Counted(Arc<Sample>),
    /// From another control plane.
    Relayed(Arc<[LiveClick]>),
}

struct Channel {
    id: u64,
    matcher: Matcher,
    parts: Sender<Part>,
    /// Its listener is at another control plane.
    is_foreign: bool,
}

/// The open streams.
#[derive(Default)]
pub struct Subscribers {
    channels: Mutex<Vec<Channel>>,
    /// Wakes when a listener of this process has opened one.
    pub opened: Notify,
    /// Ends every stream.
    pub closed: CancellationToken,
}

impl Subscribers {
    pub fn publish(&self, all: &Rows) {
        for Channel { matcher, parts, .. } in self.open_channels().iter() {
            let clicks: Vec<_> = matcher.matches(all).map(|row| (all, row, 1)).collect();
            if !clicks.is_empty() {
                let _ = parts.send(Part::Counted(Arc::new(Sample::of(clicks))));
            }
        }
    }

    /// Returns `None` if as many streams of that kind are open as may be, or one that has this id.
    pub fn subscribe(&self, id: u64, matcher: Matcher, is_foreign: bool) -> Option<Subscription> {
        let (mut channels, (parts, receiver)) = (self.open_channels(), broadcast::channel(LIVE_BACKLOG));
        let others = channels.iter().filter(|channel| channel.is_foreign == is_foreign).count();
        if others >= if is_foreign { RELAYED_STREAMS } else { LIVE_STREAMS }
            || channels.iter().any(|open| open.id == id)
        {
            return None;
        }
        channels.push(Channel { id, matcher, parts, is_foreign });
        Some(Subscription { parts: receiver, due: Instant::now() })
    }

    /// The id and the matcher of each stream whose listener is here.
    pub fn own(&self) -> Vec<(u64, Matcher)> {
        self.open_channels()
            .iter()
            .filter(|open| !open.is_foreign)
            .map(|open| (open.id, open.matcher.clone()))
            .collect()
    }

    /// Gives a stream of this process the clicks that another has counted.
    pub fn relay(&self, id: u64, clicks: Vec<LiveClick>) {
        if let Some(channel) = self.open_channels().iter().find(|open| open.id == id && !open.is_foreign) {
            let _ = channel.parts.send(Part::Relayed(clicks.into()));
        }
    }

    fn open_channels(&self) -> MutexGuard<'_, Vec<Channel>> {
        let mut channels = self.channels.lock();
        channels.retain(|channel| channel.parts.receiver_count() > 0);
        channels
    }
}

pub struct Subscription {
    parts: Receiver<Part>,
    /// When the next period may begin.
    due: Instant,
}

impl Subscription {
    /// Returns the clicks of the next period, or none after [`KEY_CACHE_TTL`]. `None` if they cannot be shown.
    pub async fn next_clicks(&mut self, presenter: &Presenter) -> Option<Vec<LiveClick>> {
        let mut parts = match timeout(KEY_CACHE_TTL, self.parts.recv()).await {
            Ok(Ok(part)) => vec![part],
            Ok(Err(RecvError::Closed)) => return None,
            Ok(Err(RecvError::Lagged(_))) | Err(_) => Vec::new(),
        };
        sleep_until(self.due).await;
        self.due = Instant::now() + LIVE_PERIOD;
        parts.extend((0..self.parts.len()).filter_map(|_| self.parts.try_recv().ok()));
        let (mut counted, mut clicks) = (Vec::new(), Vec::new());
        for part in &parts {
            match part {
                Part::Counted(one) => {
                    counted
                        .extend(one.rows.rows.iter().zip(&one.weights).map(|(row, &weight)| (&one.rows, row, weight)));
                }
                Part::Relayed(relayed) => clicks.extend_from_slice(relayed),
            }
        }
        let Sample { rows, weights } = Sample::of(counted);
        let own = presenter.present(&rows, &rows.rows).await.ok()?.into_iter().zip(weights);
        clicks.extend(own.filter_map(|(click, weight)| Some(LiveClick { click: click?, weight })));
        let standing_for =
            |chunk: Vec<LiveClick>| LiveClick { weight: chunk.iter().map(|one| one.weight).sum(), ..chunk[0].clone() };
        Some(
            chunks(clicks, |one| (one.click.domain.clone(), one.click.code.clone()))
                .into_iter()
                .map(standing_for)
                .collect(),
        )
    }
}

pub struct LiveStreams {
    pub sink: Arc<Sink>,
    pub auth: Arc<Auth>,
}

impl LiveStreams {
    /// Returns `None` if [`LIVE_STREAMS`] are open.
    pub fn open(self: &Arc<Self>, credentials: Credentials, selection: &Selection) -> Option<LiveStream> {
        let subscription = self.sink.subscribers.subscribe(random_id(), Matcher::new(selection), false)?;
        self.sink.subscribers.opened.notify_one();
        Some(LiveStream { streams: self.clone(), credentials, subscription })
    }
}

pub struct LiveStream {
    streams: Arc<LiveStreams>,
    /// They are checked again for each period, so that the stream ends soon after its key is deleted.
    credentials: Credentials,
    subscription: Subscription,
}

impl LiveStream {
    /// Returns the clicks of the next period, which may be none, or `None` once the stream has ended.
    pub async fn next_clicks(&mut self) -> Option<Vec<LiveClick>> {
        let LiveStreams { sink, auth } = &*self.streams;
        let gather = async {
            let mut clicks = self.subscription.next_clicks(&sink.parts.presenter).await?;
            let caller = auth.identify(&self.credentials).await.ok()?;
            clicks.retain(|one| caller.sees(&one.click.owner));
            Some(clicks)
        };
        sink.subscribers.closed.run_until_cancelled(gather).await?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_link_stands_for_its_own_clicks_only_and_a_sample_stays_small() {
        let found = chunks((0..1000).map(|n| if n % 400 == 0 { "quiet" } else { "busy" }).collect(), |link| *link);
        assert!(found.len() <= LIVE_EVENTS && found.concat().len() == 1000);
        assert_eq!(found.iter().filter(|chunk| chunk[0] == "quiet").map(Vec::len).sum::<usize>(), 3);
        assert_eq!(chunks((0..1000).collect(), |link| *link).len(), LIVE_EVENTS);
    }
}
