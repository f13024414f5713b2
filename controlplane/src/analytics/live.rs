//! Streams clicks as they are counted. The sink only leaves a sample in a ring, and never waits for a listener.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use carom_link::{Browser, Device, System};
use futures_util::stream::{self, StreamExt};
use hashbrown::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver, Sender};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::OwnerId;
use super::describe::{Described, Visit};
use super::question::owner_in_view;
use super::view::{country_name, referrer_name};
use crate::control::App;
use crate::domains::Site;
use crate::http::{Problem, Query};
use crate::keys::Caller;
use crate::limits::{KEY_CACHE_TTL, LIVE_EVENTS, LIVE_PERIOD, LIVE_STREAMS};
use crate::links::Link;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(live_clicks))
}

/// The `data` of a `click` event.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct LiveClick {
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

type Sample = Arc<[LiveClick]>;

#[derive(Default)]
pub struct Live {
    audiences: Mutex<HashMap<OwnerId, Sender<Sample>>>,
    closed: CancellationToken,
}

impl Live {
    pub(super) fn publish(&self, clicks: &Described) {
        let mut audiences = self.audiences.lock();
        audiences.retain(|_, audience| audience.receiver_count() > 0);
        if audiences.is_empty() {
            return;
        }
        let mut watched: HashMap<OwnerId, Vec<Visit<'_>>> =
            audiences.keys().map(|&owner| (owner, Vec::new())).collect();
        for visit in clicks.visits().flatten() {
            for owner in [visit.filing.owner, OwnerId::EVERYONE] {
                watched.get_mut(&owner).into_iter().for_each(|visits| visits.push(visit));
            }
        }
        for (owner, visits) in watched.iter().filter(|(_, visits)| !visits.is_empty()) {
            let sample = thinned(visits).map(|alike| LiveClick::new(&alike[0], alike.len() as u64)).collect();
            let _ = audiences[owner].send(sample);
        }
    }

    /// Ends every stream, so that a stop does not wait for them.
    pub fn close(&self) {
        self.closed.cancel();
    }

    fn subscribe(&self, owner: OwnerId) -> Option<Receiver<Sample>> {
        let mut audiences = self.audiences.lock();
        let has_room = audiences.values().map(Sender::receiver_count).sum::<usize>() < LIVE_STREAMS;
        has_room.then(|| {
            audiences.entry(owner).or_insert_with(|| broadcast::channel(crate::limits::LIVE_BACKLOG).0).subscribe()
        })
    }
}

/// At most [`LIVE_EVENTS`] stretches, each of which its first click stands for.
fn thinned<T>(clicks: &[T]) -> impl Iterator<Item = &[T]> {
    clicks.chunks(clicks.len().div_ceil(LIVE_EVENTS).max(1))
}

impl LiveClick {
    pub fn of(self, link: &Link, site: &Site) -> Self {
        Self { code: link.code.to_string(), domain: site.host_of(link.domain), ..self }
    }

    pub fn new(visit: &Visit<'_>, weight: u64) -> Self {
        Self {
            key: visit.key.as_bytes().to_vec(),
            code: String::new(),
            domain: String::new(),
            time: crate::links::timestamp(visit.time_ms / 1000),
            bot: visit.agent.is_bot,
            country: country_name(&visit.country),
            referrer: referrer_name(visit.referrer.as_bytes()),
            device: Device::name_of(visit.agent.device as u8),
            browser: Browser::name_of(visit.agent.browser as u8),
            system: System::name_of(visit.agent.system as u8),
            weight,
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct LiveQuery {
    /// Only this owner's links. An admin otherwise sees all.
    owner: Option<String>,
}

/// Follow clicks as they come
///
/// Server-sent events named `click`, at most 100 a second. Beyond that they are a sample, and `weight` says how many
/// clicks each stands for. A listener that falls behind misses some.
#[utoipa::path(get, path = "/v1/stats/live", tag = "stats", params(LiveQuery),
    responses((status = 200, description = "The stream.", content_type = "text/event-stream", body = LiveClick)))]
async fn live_clicks(
    State(app): State<App>,
    caller: Caller,
    headers: HeaderMap,
    Query(query): Query<LiveQuery>,
) -> Result<impl IntoResponse, Problem> {
    let full = || Problem::new(StatusCode::TOO_MANY_REQUESTS, format!("{LIVE_STREAMS} live streams are open already"));
    let samples = app.sink.live.subscribe(owner_in_view(&caller, query.owner.as_deref())?).ok_or_else(full)?;
    let closed = app.sink.live.closed.clone().cancelled_owned();
    let listener = Listener { app, headers, samples, due: Instant::now() };
    let events = stream::unfold(listener, async |mut listener| Some((listener.next().await?, listener)));
    let events = stream::iter([Event::default().comment("listening")]).chain(events.flat_map(stream::iter));
    let events = Sse::new(events.take_until(closed).map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new());
    // nginx would otherwise hold the events back.
    Ok(([("x-accel-buffering", "no")], events))
}

struct Listener {
    app: App,
    headers: HeaderMap,
    samples: Receiver<Sample>,
    due: Instant,
}

impl Listener {
    /// The events of one period. `None` ends the stream, as a key that has been deleted does.
    async fn next(&mut self) -> Option<Vec<Event>> {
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
        Caller::identify(&self.app, &self.headers).await.ok()?;

        let standing_for = |alike: &[LiveClick]| LiveClick {
            weight: alike.iter().map(|click| click.weight).sum(),
            ..alike[0].clone()
        };
        let clicks: Vec<_> = thinned(&clicks).map(standing_for).collect();
        if clicks.is_empty() {
            return Some(Vec::new());
        }
        let links = self.app.store.links_by_key(clicks.iter().map(|click| click.key.clone()).collect()).await.ok()?;
        let event = |(click, link): (LiveClick, Option<Link>)| {
            Event::default().event("click").json_data(click.of(&link?, &self.app.site)).ok()
        };
        Some(clicks.into_iter().zip(links).filter_map(event).collect())
    }
}
