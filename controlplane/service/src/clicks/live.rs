//! Streams clicks as they are counted. The sink only leaves a sample in a bounded channel, and never waits for a stream.

use std::hash::Hash;
use std::sync::Arc;

use carom_model::click::Click;
use carom_model::limits::{KEY_CACHE_TTL, LIVE_BACKLOG, LIVE_EVENTS, LIVE_PERIOD, LIVE_STREAMS};
use carom_stats::{Matcher, Rows, Selection, Text};
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver, Sender};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::Sink;
use crate::auth::{Auth, Credentials};

/// The `data` of a `click` event.
#[derive(Clone, Serialize, ToSchema)]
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

/// The open streams.
#[derive(Default)]
pub struct Subscribers {
    channels: Mutex<Vec<(Matcher, Sender<Arc<Sample>>)>>,
    /// Ends every stream.
    pub closed: CancellationToken,
}

impl Subscribers {
    pub fn publish(&self, all: &Rows) {
        for (matcher, channel) in self.channels.lock().iter().filter(|(_, channel)| channel.receiver_count() > 0) {
            let clicks: Vec<_> = matcher.matches(all).map(|row| (all, row, 1)).collect();
            if !clicks.is_empty() {
                let _ = channel.send(Arc::new(Sample::of(clicks)));
            }
        }
    }

    fn subscribe(&self, selection: &Selection) -> Option<Receiver<Arc<Sample>>> {
        let (mut channels, (sender, receiver)) = (self.channels.lock(), broadcast::channel(LIVE_BACKLOG));
        channels.retain(|(_, channel)| channel.receiver_count() > 0);
        (channels.len() < LIVE_STREAMS).then(|| channels.push((Matcher::new(selection), sender))).map(|()| receiver)
    }
}

pub struct LiveStreams {
    pub sink: Arc<Sink>,
    pub auth: Arc<Auth>,
}

impl LiveStreams {
    /// Returns `None` if [`LIVE_STREAMS`] are open.
    pub fn open(self: &Arc<Self>, credentials: Credentials, selection: &Selection) -> Option<LiveStream> {
        let samples = self.sink.subscribers.subscribe(selection)?;
        Some(LiveStream { streams: self.clone(), credentials, samples, due: Instant::now() })
    }
}

pub struct LiveStream {
    streams: Arc<LiveStreams>,
    /// They are checked again for each period, so that the stream ends soon after its key is deleted.
    credentials: Credentials,
    samples: Receiver<Arc<Sample>>,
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
        let mut samples = match timeout(KEY_CACHE_TTL, self.samples.recv()).await {
            Ok(Ok(sample)) => vec![sample],
            Ok(Err(RecvError::Closed)) => return None,
            Ok(Err(RecvError::Lagged(_))) | Err(_) => Vec::new(),
        };
        sleep_until(self.due).await;
        self.due = Instant::now() + LIVE_PERIOD;
        samples.extend((0..self.samples.len()).filter_map(|_| self.samples.try_recv().ok()));
        let caller = self.streams.auth.identify(&self.credentials).await.ok()?;
        let weighted = samples
            .iter()
            .flat_map(|one| one.rows.rows.iter().zip(&one.weights).map(|(row, &weight)| (&one.rows, row, weight)));
        let Sample { rows, weights } = Sample::of(weighted.collect());
        let clicks = self.streams.sink.parts.presenter.present(&rows, &rows.rows).await.ok()?;
        Some(
            clicks
                .into_iter()
                .zip(weights)
                .filter_map(|(click, weight)| {
                    Some(LiveClick { click: click.filter(|click| caller.sees(&click.owner))?, weight })
                })
                .collect(),
        )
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
