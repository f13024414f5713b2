//! Lets a live stream show the clicks that other control planes count.
//!
//! Each control plane tells the others, through the cache, what its streams want. They send it samples of just those
//! clicks, so nothing is sent while nobody listens.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::Cache;
use carom_stats::Matcher;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::live::Subscription;
use super::{LiveClick, Sink};
use crate::jobs::Jobs;

const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);
/// A stream that has not been announced for this long has ended.
const FORGET_AFTER: Duration = Duration::from_secs(4);

/// It is sent as JSON. One that cannot be read is from another version, and is ignored.
#[derive(Serialize, Deserialize)]
enum Message {
    /// The id and the matcher of each of the sender's streams.
    Wanted(Vec<(u64, Matcher)>),
    Clicks(u64, Vec<LiveClick>),
}

impl Sink {
    pub fn share_live_streams(self: &Arc<Self>, cache: Arc<Cache>, jobs: &Jobs) {
        jobs.spawn(announce(self.clone(), cache.clone()));
        jobs.spawn(listen(self.clone(), cache));
    }
}

async fn announce(sink: Arc<Sink>, cache: Arc<Cache>) {
    loop {
        let _ = timeout(ANNOUNCE_EVERY, sink.subscribers.opened.notified()).await;
        let own = sink.subscribers.own();
        if !own.is_empty() {
            send(&cache, &Message::Wanted(own)).await;
        }
    }
}

async fn listen(sink: Arc<Sink>, cache: Arc<Cache>) {
    // For each stream of another's, the task that serves it and when it was last announced.
    let mut foreign: HashMap<u64, (AbortOnDropHandle<()>, Instant)> = HashMap::new();
    let mut messages = cache.messages();
    loop {
        let message = timeout(FORGET_AFTER, messages.recv()).await.ok().and_then(Result::ok).unwrap_or_default();
        foreign.retain(|_, (task, announced)| !task.is_finished() && announced.elapsed() < FORGET_AFTER);
        match serde_json::from_slice(&message) {
            Ok(Message::Clicks(id, clicks)) => sink.subscribers.relay(id, clicks),
            Ok(Message::Wanted(streams)) => {
                for (id, matcher) in streams {
                    if let Some((_, announced)) = foreign.get_mut(&id) {
                        *announced = Instant::now();
                    } else if let Some(subscription) = sink.subscribers.subscribe(id, matcher, true) {
                        let task = tokio::spawn(forward(sink.clone(), cache.clone(), id, subscription));
                        foreign.insert(id, (AbortOnDropHandle::new(task), Instant::now()));
                    }
                }
            }
            Err(_) => {}
        }
    }
}

async fn forward(sink: Arc<Sink>, cache: Arc<Cache>, id: u64, mut subscription: Subscription) {
    while let Some(clicks) = subscription.next_clicks(&sink.parts.presenter).await {
        if !clicks.is_empty() {
            send(&cache, &Message::Clicks(id, clicks)).await;
        }
    }
}

async fn send(cache: &Cache, message: &Message) {
    cache.publish(serde_json::to_vec(message).unwrap_or_default()).await;
}
