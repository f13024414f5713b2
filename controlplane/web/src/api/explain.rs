//! The route that says why a request gets its answer.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Json;
use carom_model::access::Caller;
use carom_model::link::Status;
use carom_service::links::{Explained, Explainer, Question};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::extract::{Query, given};
use crate::problem::{Problem, Result};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    /// A short address with its query, or a path on the default domain.
    url: String,
    /// `GET` unless given.
    method: Option<String>,
    user_agent: Option<String>,
    accept_language: Option<String>,
    /// Two letters. It is not looked up from `address`.
    country: Option<String>,
    /// The visitor's. With the user agent, it chooses the side of a split.
    address: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub status: u16,
    pub location: Option<String>,
    /// A word, as the access log has it.
    pub reason: String,
    /// The same in a sentence.
    pub why: String,
    pub domain: String,
    /// Of the link that the address finds.
    pub code: Option<String>,
    /// The rule that holds, counted from 1.
    pub rule: Option<usize>,
    /// Whether a real request would use up one of the link's visits.
    pub spends_a_visit: bool,
}

/// Explain a request
///
/// Says what an edge that is up to date would answer, and why. It counts no click, and spends no visit.
#[utoipa::path(get, path = "/v1/explain", tag = "links", params(ExplainQuery), responses((status = 200, description = "The answer and its reason.", body = Explanation)))]
pub async fn explain(
    explainer: Arc<Explainer>,
    caller: Caller,
    Query(query): Query<ExplainQuery>,
) -> Result<Json<Explanation>> {
    let country = given(&query.country).map(|country| <[u8; 2]>::try_from(country.trim().to_uppercase().as_bytes()));
    let client = given(&query.address).map_or(Ok(IpAddr::from([0; 4])), |address| address.trim().parse());
    let question = Question {
        method: given(&query.method).unwrap_or("GET").to_uppercase(),
        country: country.transpose().map_err(|_| Problem::invalid("country", "must be two letters, like DE"))?,
        client: client.map_err(|_| Problem::invalid("address", "must be an IP address"))?,
        url: query.url,
        user_agent: query.user_agent.unwrap_or_default(),
        accept_language: query.accept_language.unwrap_or_default(),
    };
    let explained = explainer.explain(&caller, question).await?;
    let why = why(&explained, explainer.clock.second());
    let Explained { outcome, host, link, rule } = explained;
    Ok(Json(Explanation {
        status: outcome.status,
        location: outcome.location,
        reason: outcome.reason,
        why,
        domain: host,
        code: link.map(|link| link.code.to_string()),
        rule: rule.map(|place| place + 1),
        spends_a_visit: outcome.spends_a_visit,
    }))
}

fn why(Explained { outcome, link, rule, .. }: &Explained, now: i64) -> String {
    let Some(link) = link else {
        return match (outcome.reason.as_str(), &outcome.location) {
            ("fallback", _) => "This is the domain's root, so its root_url answers.",
            ("file" | "report_form", _) => "The domain has a page of its own at this address.",
            (_, Some(_)) => "No link has this address, so the domain's not_found_url answers.",
            (_, None) => "No link has this address.",
        }
        .into();
    };
    let cause = match (link.status(now), outcome.reason.as_str(), rule) {
        (Status::Revoked, ..) => "has been revoked",
        (Status::Blocked, ..) => "has been blocked",
        (Status::Expired, ..) => "has expired",
        (Status::Exhausted, ..) => "has no visits left",
        (Status::Scheduled, ..) => "has not started yet",
        (_, "routed", Some(place)) => &format!("answers by its rule {}", place + 1),
        (_, "routed", None) => "answers by its split",
        (_, "link", _) if link.routing.is_empty() => "answers with its target",
        (_, "link", _) => "answers with its own target, since none of its rules holds",
        (_, "password_form" | "wrong_password", _) => "asks for its password",
        (_, "confirmation", _) => "asks before it spends a visit",
        (_, "preview" | "no_preview", _) => "shows its preview or its card",
        (_, "withheld", _) => "has a visit limit, and so does not answer a request that is no visit",
        (_, "method_not_allowed", _) => "takes other methods only with the status 307 or 308",
        _ => "does not pass on a path that could leave its target",
    };
    format!("The link {} {cause}.", link.code)
}
