//! The live stream of clicks, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use carom_model::access::Caller;
use carom_model::limits::LIVE_STREAMS;
use carom_service::auth::Credentials;
use carom_service::clicks::{LiveClick, LiveStream, LiveStreams};
use futures_util::stream::{self, StreamExt};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::Query;
use crate::problem::Problem;
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    OpenApiRouter::new().routes(routes!(live_clicks))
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
    State(streams): State<Arc<LiveStreams>>,
    caller: Caller,
    credentials: Credentials,
    Query(query): Query<LiveQuery>,
) -> Result<impl IntoResponse, Problem> {
    let full = || Problem::new(StatusCode::TOO_MANY_REQUESTS, format!("{LIVE_STREAMS} live streams are open already"));
    let live = streams.open(&caller, credentials, query.owner.as_deref())?.ok_or_else(full)?;
    let events =
        stream::unfold(live, async |mut live: LiveStream| Some((click_events(live.next_clicks().await?), live)));
    let events = stream::iter([Event::default().comment("listening")]).chain(events.flat_map(stream::iter));
    let events = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new());
    // nginx would otherwise hold the events back.
    Ok(([("x-accel-buffering", "no")], events))
}

fn click_events(clicks: Vec<LiveClick>) -> Vec<Event> {
    clicks.into_iter().filter_map(|click| Event::default().event("click").json_data(click).ok()).collect()
}
