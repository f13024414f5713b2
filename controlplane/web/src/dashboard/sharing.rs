//! Shared stats: the page that an outsider sees, and the card on which a team makes and deletes such pages.

use std::sync::Arc;

use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::{Extension, Router};
use carom_engines::Clock;
use carom_link::DomainId;
use carom_model::access::{Caller, Role};
use carom_service::site::Site;
use carom_service::teams::Shares;
use maud::{Markup, html};
use serde_json::Value;

use super::layout::{door, public_page};
use super::links::Link;
use super::viewer::Browser;
use super::widgets::{action, alert};
use super::{NO_SCRIPT, Viewer, stats};
use crate::api::shares::ShareList;
use crate::extract::PathText;
use crate::own_api::{address, link_route};
use crate::problem::{Problem, Result};
use crate::replies::Replies;

/// All that an outsider may choose. A filter would let them test guesses at what the page leaves out.
const CHOICES: [&str; 5] = ["range", "from", "to", "step", "compare"];

/// It is rendered as for a viewer of the share's team, of whose replies only the numbers are shown.
pub async fn show(
    Extension(api): Extension<Router>,
    (shares, replies, site, clock): (Arc<Shares>, Arc<Replies>, Arc<Site>, Clock),
    browser: Browser,
    PathText(token): PathText,
    uri: Uri,
) -> Result<Response> {
    let refuse = |browser: &Browser, problem: Problem| {
        let words = if problem.status_code() == StatusCode::NOT_FOUND {
            "These stats are no longer shared"
        } else {
            "Please try again later"
        };
        door(browser, problem.status_code(), words, html! {})
    };
    let share = match shares.open(&token).await {
        Ok(share) => share,
        Err(error) => return Ok(refuse(&browser, error.into())),
    };
    let given: Vec<_> = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let chosen = given.iter().map(|(name, value)| (&**name, &**value)).filter(|(name, _)| CHOICES.contains(name));
    let uri = address(uri.path(), chosen).parse().map_err(Problem::bad_request)?;
    let from = browser.authenticator.address(&browser.headers);
    let caller = Caller { tag: share.tag.clone(), ..Caller::new(&share.owner, Role::Viewer, [0; 32], from) };
    let viewer = Viewer::new(browser, caller, uri, clock.now(), site.domains(), api);
    let page = async {
        let link: Option<Link> = match &share.link {
            Some((domain, code)) => {
                match viewer.get(&link_route(code, &viewer.domains.host_of(DomainId(*domain)), "")).await {
                    Ok(link) => Some(link),
                    Err(problem) => return refuse(&viewer.browser, problem),
                }
            }
            None => None,
        };
        let name = link
            .as_ref()
            .map_or_else(|| html! { "links tagged " bdi { (share.tag.as_deref().unwrap_or_default()) } }, Link::name);
        public_page(
            &viewer.browser,
            "Stats",
            html! { header.heading { h1 { "Clicks on " (name) } } (stats::numbers(&viewer, link.as_ref()).await) },
        )
    };
    // No owner's name has a line break.
    replies.queued(&replies.pages, "\nshares", page).await
}

/// An admin's page sums a tag over all teams unless it names one, but a share is of one team.
async fn is_of_other_teams_too(viewer: &Viewer, tag: &str) -> bool {
    let total = async |owner: &str| {
        let route = address("/v1/links", [("tag", tag), ("owner", owner), ("count", "true"), ("limit", "1")]);
        viewer.get::<Value>(&route).await.ok().and_then(|page| page["total"].as_u64())
    };
    viewer.caller.is_admin()
        && viewer.parameter("owner").is_empty()
        && total("").await != total(&viewer.caller.owner).await
}

/// For a link, or else for the tag that the page is filtered by. Without either, it lists all shares.
pub async fn card(viewer: &Viewer, link: Option<&Link>, tags: &[String]) -> Markup {
    let Ok(ShareList { mut shares }) = viewer.get("/v1/shares").await else { return html! {} };
    let tag = tags.first().filter(|_| tags.len() == 1).map(String::as_str);
    shares.retain(|share| match link {
        Some(link) => (share.code.as_ref(), share.domain.as_ref()) == (Some(&link.code), Some(&link.domain)),
        None => tag.is_none() || share.tag.as_deref() == tag,
    });
    let lacks_owner = match tag {
        Some(tag) => is_of_other_teams_too(viewer, tag).await,
        None => false,
    };
    let of_tag = tag.filter(|_| !lacks_owner).map(|tag| [("tag", tag), ("owner", viewer.parameter("owner"))]);
    let subject = link.map(|link| [("code", link.code.as_str()), ("domain", &link.domain)]).or(of_tag);
    html! {
        section.card.stack #sharing data-region {
            h2 { "Share these stats" }
            p.hint { "Anyone who has the address sees the numbers, and no target. " @if subject.is_none() { @if lacks_owner { "Choose the tag's owner above." } @else { "Choose a tag above, or open a link." } } }
            @for share in &shares {
                div.between data-key=(share.id) {
                    span {
                        a href=(share.path) { @if let Some(tag) = &share.tag { "Tag " bdi { (tag) } " of " bdi { (share.owner) } } @else { "/" (share.code.as_deref().unwrap_or_default()) } }
                        span.hint { " made " (viewer.date(share.created_at)) @if let Some(end) = share.expires_at { ", until " (viewer.time(end)) } }
                    }
                    div.line {
                        button type="button" data-copy=(share.path) { "Copy the address" }
                        (action("Stop sharing", &format!("DELETE /v1/shares/{}", share.id), "It is no longer shared.", None))
                    }
                }
            }
            @if let Some(subject) = subject {
                form method="post" action=(NO_SCRIPT) data-api="POST /v1/shares" data-done="It is shared." autocomplete="off" {
                    @for (name, value) in subject.iter().filter(|pair| !pair.1.is_empty()) { input type="hidden" name=(name) value=(value); }
                    div.line.inputs { label { "Shared until, if it is to end" input type="datetime-local" name="expires_at" data-kind="time"; } button { "Share" } }
                    (alert())
                }
            }
        }
    }
}
