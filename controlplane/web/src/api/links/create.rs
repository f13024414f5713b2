//! The routes that make links, one or many.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use carom_link::{Code, DomainId, KeyBuf};
use carom_model::access::{Caller, TokenHash};
use carom_model::domains::Domains;
use carom_model::idempotency::{IdempotentRequest, Route};
use carom_model::input::{LinkInput, NewLink};
use carom_model::limits::{BATCH_BODY_BYTES, BATCH_LINKS, BATCH_PASSWORDS, BATCH_VALUES, BODY_BYTES};
use carom_model::link::Link;
use carom_service::auth::Credentials;
use carom_service::links::{CreateRequest, Created, Creator, LinkReader, Outcome};
use carom_stats::{OwnerId, StatsKey};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{DomainQuery, LinkView};
use crate::extract::{Query, count_values, idempotency_key, parse_json, read_body};
use crate::problem::{Problem, Result};
use crate::replies::{JsonList, Replies, WhenFull};
use crate::state::{Capabilities, Services};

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
#[derive(Serialize, Deserialize, ToSchema)]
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
pub async fn create_link(creation: Creation, body: Body) -> Result<Response> {
    let body = read_body(body, BODY_BYTES).await?;
    let (input, idempotency) = (parse_json::<LinkInput>(&body)?, creation.idempotency(Route::Link, &body)?);
    let result = creation.create(vec![Ok(input)], idempotency).await?.pop();
    let Some(LinkResult { status, link: Some(link), .. }) = result else {
        let error = result.and_then(|result| result.error);
        return Err(error.unwrap_or_else(|| Problem::unavailable("the link was not made")));
    };
    if status != StatusCode::CREATED {
        return Ok((link.etag(), Json(link)).into_response());
    }
    let mut location = format!("/v1/links/{}", utf8_percent_encode(&link.code, NON_ALPHANUMERIC));
    if link.domain != creation.creator.site.domains().host_of(DomainId::DEFAULT) {
        location += &format!("?domain={}", link.domain);
    }
    Ok((StatusCode::CREATED, link.etag(), [("location", location)], Json(link)).into_response())
}

/// Make up to 10,000 links
#[utoipa::path(post, path = "/v1/batch", tag = "links", request_body = Batch,
    params(DomainQuery, ("Idempotency-Key" = Option<String>, Header, description = "For a day, the same key, domain and body get the first reply again.")),
    responses((status = 200, description = "One result for each link, in order.", body = BatchReply)))]
pub async fn create_batch(replies: Arc<Replies>, creation: Creation, body: Body) -> Result<Response> {
    let _place = replies.place_for_a_batch(body.size_hint().upper()).await?;
    replies.room.check(&creation.caller.owner)?;
    let body = read_body(body, BATCH_BODY_BYTES).await?;
    let (inputs, idempotency) = tokio::task::block_in_place(|| {
        if count_values(&body) > BATCH_VALUES {
            return Err(Problem::invalid("body", format_args!("has more than {BATCH_VALUES} fields and items in all")));
        }
        let batch: Batch<'_> = parse_json(&body)?;
        if batch.links.len() > BATCH_LINKS {
            return Err(Problem::invalid("links", format_args!("has more than {BATCH_LINKS} links")));
        }
        let inputs: Vec<_> = batch.links.iter().map(|raw| parse_json::<LinkInput>(raw.get().as_bytes())).collect();
        Ok((inputs, creation.idempotency(Route::Batch, &body)?))
    })?;
    if inputs.iter().flatten().filter(|input| input.sets_a_password()).count() > BATCH_PASSWORDS {
        return Err(Problem::invalid("links", format_args!("has more than {BATCH_PASSWORDS} links with a password")));
    }
    let results = creation.create(inputs, idempotency).await?;
    let mut reply = JsonList::begin(replies.room.buffer(&creation.caller.owner, WhenFull::Keep), "results").await?;
    for result in results {
        reply.push(result).await?;
    }
    reply.end(None).await
}

/// What both routes take from a request, beside its body.
pub struct Creation {
    creator: Arc<Creator>,
    reader: Arc<LinkReader>,
    caller: Caller,
    credentials: Credentials,
    domain: DomainId,
    idempotency_key: Option<String>,
    /// See [`IdempotentRequest::new`].
    secret: TokenHash,
}

impl FromRequestParts<Services> for Creation {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Services) -> Result<Self> {
        let Capabilities { creator, reader, authenticator, edge_access, .. } = &*services.0;
        let caller = authenticator.caller(parts).await?;
        let Query(DomainQuery { domain }) = Query::from_request_parts(parts, services).await?;
        caller.require_writer()?;
        Ok(Self {
            creator: creator.clone(),
            reader: reader.clone(),
            caller,
            credentials: authenticator.credentials(&parts.headers),
            domain: creator.site.domains().id_of(domain.as_deref())?,
            idempotency_key: idempotency_key(&parts.headers)?.map(String::from),
            secret: edge_access.token,
        })
    }
}

impl Creation {
    fn idempotency(&self, route: Route, body: &[u8]) -> Result<Option<IdempotentRequest>> {
        let Some(key) = &self.idempotency_key else { return Ok(None) };
        Ok(Some(IdempotentRequest::new(key, route, self.domain, parse_json(body)?, &self.secret)))
    }

    async fn create(
        &self,
        inputs: Vec<Result<LinkInput>>,
        idempotency: Option<IdempotentRequest>,
    ) -> Result<Vec<LinkResult>> {
        let (domains, now) = (self.creator.site.domains(), self.creator.clock.second());
        let made = |status: StatusCode, link: &Link| LinkResult {
            status: status.as_u16(),
            link: Some(LinkView::new(link, 0, &domains, now)),
            error: None,
        };
        let present = |outcome: Outcome<'_, Problem>| match outcome {
            Outcome::New(link) => made(StatusCode::CREATED, link),
            Outcome::Reused(link) => made(StatusCode::OK, link),
            Outcome::Refused(problem) => LinkResult { status: problem.status, link: None, error: Some(problem) },
        };
        let Self { caller, credentials, domain, .. } = self;
        let request = CreateRequest { caller, credentials, domain: *domain, inputs, idempotency };
        let mut results = match self.creator.create(request, present).await? {
            Created::Done(results) => results,
            Created::Replayed(json) => serde_json::from_str(&json).map_err(Problem::unavailable)?,
        };
        self.add_clicks(&mut results, &domains).await;
        Ok(results)
    }

    /// Fills in the clicks of the links that were reused.
    async fn add_clicks(&self, results: &mut [LinkResult], domains: &Domains) {
        let reused = results.iter_mut().filter(|result| result.status == StatusCode::OK);
        let reused = reused.filter_map(|result| result.link.as_mut());
        let stats_key = |link: &LinkView| {
            let (domain, code) = (domains.id_of(Some(&link.domain)).ok()?, Code::parse(&link.code).ok()?);
            Some(StatsKey { owner: OwnerId::of(&self.caller.owner), key: KeyBuf::new(domain, &code, link.ignore_case) })
        };
        let (keys, links): (Vec<_>, Vec<_>) = reused.filter_map(|link| Some((stats_key(link)?, link))).unzip();
        if !keys.is_empty() {
            let totals = self.reader.totals_if_possible(keys).await;
            links.into_iter().zip(totals).for_each(|(link, clicks)| link.clicks = clicks);
        }
    }
}
