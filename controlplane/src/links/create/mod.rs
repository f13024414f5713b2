//! Making links, one or many. Both routes take the same way: check, allocate, commit.

mod retry;

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use carom_link::{Code, DomainId, KeyBuf};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::retry::{Retry, Route};
use super::DomainQuery;
use super::input::{LinkInput, NewLink};
use super::view::LinkView;
use crate::analytics::OwnerId;
use crate::control::App;
use crate::domains::Site;
use crate::http::{JsonList, Problem, Query, WhenFull, count_values, parse_json, read_body};
use crate::keys::Caller;
use crate::limits::{BATCH_BODY_BYTES, BATCH_LINKS, BATCH_PASSWORDS, BATCH_VALUES, BODY_BYTES};
use crate::store::{Conflict, Created, Creation, Draft, Idempotency, Outcome};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(create_link)).routes(routes!(create_batch))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Batch<'a> {
    /// Each is checked by itself: a bad one gets its error, and the others are made.
    #[serde(borrow)]
    #[schema(value_type = Vec<NewLink>, max_items = 10000)]
    links: Vec<&'a RawValue>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a reply that is written an item at a time")]
struct BatchReply {
    results: Vec<LinkResult>,
}

/// What `POST /v1/links` would have answered.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct LinkResult {
    status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<LinkView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Problem>,
}

/// Make a link
#[utoipa::path(post, path = "/v1/links", tag = "links", request_body = NewLink,
    params(DomainQuery, ("Idempotency-Key" = Option<String>, Header, description = "For a day, the same key, domain and body get the first reply again.")),
    responses(
        (status = 201, description = "The link, which is durable and works on every edge.", body = LinkView),
        (status = 200, description = "The owner's existing plain link to this target.", body = LinkView)))]
async fn create_link(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<DomainQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    caller.require_writer()?;
    let domain = query.resolve(&app.site)?;

    let body = read_body(body, BODY_BYTES).await?;
    let (input, retry) = (parse_json::<LinkInput>(&body)?, Retry::of(&app, &headers, Route::Link, domain, &body)?);
    match create(&app, &caller, &headers, domain, vec![Ok(input)], retry).await?.pop() {
        Some(LinkResult { status, link: Some(link), .. }) => {
            let is_new = status == StatusCode::CREATED;
            let location = is_new.then(|| {
                let query = if link.domain == app.site.host_of(DomainId::DEFAULT) {
                    String::new()
                } else {
                    format!("?domain={}", link.domain)
                };
                ("location", format!("/v1/links/{}{query}", utf8_percent_encode(&link.code, NON_ALPHANUMERIC)))
            });
            let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
            Ok((status, link.etag(), AppendHeaders(location), Json(link)).into_response())
        }
        other => {
            Err(other.and_then(|result| result.error).unwrap_or_else(|| Problem::unavailable("the link was not made")))
        }
    }
}

/// Make up to 10,000 links
#[utoipa::path(post, path = "/v1/batch", tag = "links", request_body = Batch,
    params(DomainQuery, ("Idempotency-Key" = Option<String>, Header, description = "For a day, the same key, domain and body get the first reply again.")),
    responses((status = 200, description = "One result for each link, in order.", body = BatchReply)))]
async fn create_batch(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<DomainQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    caller.require_writer()?;
    let domain = query.resolve(&app.site)?;

    let _place = app.place_for_a_batch(body.size_hint().upper()).await?;
    app.replies.room.check(&caller.owner)?;
    let body = read_body(body, BATCH_BODY_BYTES).await?;
    let (inputs, retry) = tokio::task::block_in_place(|| {
        if count_values(&body) > BATCH_VALUES {
            return Err(Problem::invalid("body", format_args!("has more than {BATCH_VALUES} fields and items in all")));
        }
        let batch: Batch<'_> = parse_json(&body)?;
        if batch.links.len() > BATCH_LINKS {
            return Err(Problem::invalid("links", format_args!("has more than {BATCH_LINKS} links")));
        }
        let inputs: Vec<_> = batch.links.iter().map(|raw| parse_json::<LinkInput>(raw.get().as_bytes())).collect();
        Ok((inputs, Retry::of(&app, &headers, Route::Batch, domain, &body)?))
    })?;
    if inputs.iter().flatten().filter(|input| input.sets_a_password()).count() > BATCH_PASSWORDS {
        return Err(Problem::invalid("links", format_args!("has more than {BATCH_PASSWORDS} links with a password")));
    }
    let results = create(&app, &caller, &headers, domain, inputs, retry).await?;
    let mut reply = JsonList::begin(app.replies.room.buffer(&caller.owner, WhenFull::Keep), "results").await?;
    for result in results {
        reply.push(result).await?;
    }
    reply.end(None).await
}

async fn check(
    app: &App,
    caller: &Caller,
    domain: DomainId,
    inputs: Vec<Result<LinkInput, Problem>>,
) -> Vec<Result<Draft, Problem>> {
    let mut checked = Vec::with_capacity(inputs.len());
    for input in inputs {
        let input = async { input?.with_password_hashed(&app.gatekeeper).await }.await;
        checked.push(input.and_then(|input| input.draft(&caller.owner, domain, &app.site, Timestamp::now())));
        tokio::task::consume_budget().await;
    }
    app.screen.check_drafts(&mut checked).await;
    checked
}

/// What is refused goes to the store, too: a retry must get its first reply even if its expiry has passed since, or the
/// key has reached its limit.
async fn create(
    app: &App,
    caller: &Caller,
    headers: &HeaderMap,
    domain: DomainId,
    inputs: Vec<Result<LinkInput, Problem>>,
    retry: Option<Retry>,
) -> Result<Vec<LinkResult>, Problem> {
    let (count, allowed) = (inputs.len(), app.limits.allow_creating(caller, inputs.len()));
    let checked = if allowed.is_ok() { check(app, caller, domain, inputs).await } else { Vec::new() };
    // Asked again, since the owner may have been erased while the body arrived.
    let (caller, now) = (Caller::identify(app, headers).await?, Timestamp::now().as_second());
    let refusals: Arc<[Option<Problem>]> = checked.iter().map(|draft| draft.as_ref().err().cloned()).collect();
    let mut drafts = Arc::new(checked.into_iter().flatten().collect::<Vec<_>>());
    if drafts.is_empty() && retry.is_none() {
        return allowed.map(|()| results(&app.site, &refusals, &[], now));
    }
    let mut need_codes: Vec<usize> = (0..drafts.len()).filter(|&index| !drafts[index].link.ignore_case).collect();
    let mut results = loop {
        for (index, code) in need_codes.iter().zip(generate_codes(app, need_codes.len()).await?) {
            Arc::make_mut(&mut drafts)[*index].link.code = code;
        }
        let idempotency = retry.as_ref().map(|retry| {
            let (key, fingerprint) = (retry.key.clone(), retry.fingerprint);
            let (site, refusals) = (app.site.clone(), refusals.clone());
            let remember = move |outcomes: &[Outcome]| {
                let results = results(&site, &refusals, outcomes, now);
                // A request that did nothing may be corrected and sent again under its key.
                results.iter().any(|result| result.link.is_some()).then(|| serde_json::to_string(&results).ok())?
            };
            Idempotency { owner: caller.owner.clone(), key, fingerprint, now, remember: Box::new(remember) }
        });
        match app.store.create(Creation { drafts: drafts.clone(), idempotency }).await? {
            Created::Done(outcomes) => {
                allowed?;
                app.metrics
                    .links_created
                    .inc_by(outcomes.iter().filter(|outcome| matches!(outcome, Outcome::New(_))).count() as u64);
                break results(&app.site, &refusals, &outcomes, now);
            }
            Created::Repeated(reply) => {
                app.limits.settle_creating(&caller, allowed.map_or(0.0, |()| -(count as f64)));
                break serde_json::from_str(&reply).map_err(Problem::unavailable)?;
            }
            Created::KeyMismatch => {
                let first = match &retry {
                    Some(retry) => results_kept_without_domain(app, &caller, retry, domain, now).await?,
                    None => None,
                };
                let Some(first) = first else {
                    return Err(Problem::conflict("Idempotency-Key: was used before, for a different request"));
                };
                app.limits.settle_creating(&caller, allowed.map_or(0.0, |()| -(count as f64)));
                break first;
            }
            Created::CodesTaken(indices) => need_codes = indices,
        }
    };
    add_clicks(app, OwnerId::of(&caller.owner), &mut results).await;
    Ok(results)
}

/// The first reply, if Carom 0.1.0 stored the key for this very request. Its fingerprints lack the domain, so the links
/// in the reply must show that it was the same one.
async fn results_kept_without_domain(
    app: &App,
    caller: &Caller,
    retry: &Retry,
    domain: DomainId,
    now: i64,
) -> Result<Option<Vec<LinkResult>>, Problem> {
    let idempotency = Some(Idempotency {
        owner: caller.owner.clone(),
        key: retry.key.clone(),
        fingerprint: retry.fingerprint_without_domain,
        now,
        remember: Box::new(|_| None),
    });
    let Created::Repeated(reply) = app.store.create(Creation { drafts: Arc::default(), idempotency }).await? else {
        return Ok(None);
    };
    let results: Vec<LinkResult> = serde_json::from_str(&reply).map_err(Problem::unavailable)?;
    // A domain with links cannot be deleted, so an unknown host is one that the default domain used to have.
    let is_in_domain = |link: &LinkView| app.site.domain(Some(&link.domain)).unwrap_or(DomainId::DEFAULT) == domain;
    let is_same = results
        .iter()
        .zip(&retry.follows_query)
        .all(|(result, &follows_query)| !follows_query || result.link.as_ref().is_none_or(is_in_domain));
    Ok(is_same.then_some(results))
}

pub async fn generate_codes(app: &App, count: usize) -> Result<Vec<Code>, Problem> {
    let mut codes = Vec::with_capacity(count);
    while codes.len() < count {
        let fresh = app.allocator.codes(count - codes.len()).await?;
        codes.extend(fresh.into_iter().filter(|code| app.site.words.allow_generated(code.as_str())));
    }
    Ok(codes)
}

/// Merges the store's outcomes with the refusals that came before it, in the order of the request.
fn results(site: &Site, refusals: &[Option<Problem>], outcomes: &[Outcome], now: i64) -> Vec<LinkResult> {
    let failed = |problem: Problem| LinkResult { status: problem.status, link: None, error: Some(problem) };
    let made = |status, link| LinkResult { status, link: Some(site.view(link, 0, now)), error: None };
    let mut outcomes = outcomes.iter().map(|outcome| match outcome {
        Outcome::New(link) => made(201, link),
        Outcome::Reused(link) => made(200, link),
        Outcome::Refused(conflict) => failed(Problem::conflict(match conflict {
            Conflict::Taken => "alias: is taken, in this or another letter case; the code of a dead link stays taken",
            Conflict::LooksAlike => "alias: looks too much like another owner's code",
            Conflict::BeneathAnotherOwner => "alias: lies beneath another owner's link that forwards its path",
        })),
    });
    refusals.iter().filter_map(|refusal| refusal.clone().map(failed).or_else(|| outcomes.next())).collect()
}

/// A reused link has clicks already. The links are durable by now, so trouble with the stats must not fail the request.
async fn add_clicks(app: &App, owner: OwnerId, results: &mut [LinkResult]) {
    let reused =
        results.iter_mut().filter(|result| result.status == StatusCode::OK).filter_map(|result| result.link.as_mut());
    let keyed = |link: &LinkView| {
        Some(KeyBuf::new(app.site.domain(Some(&link.domain)).ok()?, &Code::parse(&link.code).ok()?, link.ignore_case))
    };
    let (keys, links): (Vec<_>, Vec<_>) = reused.filter_map(|link| Some(((owner, keyed(link)?), link))).unzip();
    if !keys.is_empty() {
        let totals = app.stats.totals(keys).await.unwrap_or_default();
        links.into_iter().zip(totals).for_each(|(link, clicks)| link.clicks = clicks);
    }
}
