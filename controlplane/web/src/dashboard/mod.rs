//! The dashboard. Its pages are rendered here from the API's own replies, so it can show and do nothing that its viewer's key
//! could not. The scripts in `assets/` send changes to the API, and then fetch the page again.

mod abuse;
mod assets;
mod domains;
mod editor;
mod explain;
mod fleet;
mod history;
mod joining;
mod layout;
mod link;
mod links;
mod moving;
mod people;
mod reference;
mod routing;
mod settings;
mod sharing;
mod sign_in;
mod stats;
mod tags;
mod typed;
mod viewer;
mod widgets;

use std::sync::Arc;

use axum::http::{HeaderValue, Uri, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use carom_engines::Clock;
use carom_service::feed::Fleet;
use carom_service::site::Site;
use maud::Markup;

use self::layout::sign_in_page;
use self::viewer::{Browser, Viewer};
use crate::problem::{Problem, Result};
use crate::replies::Replies;
use crate::state::Services;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Where a browser posts a form that the scripts should have sent to the API, if they have not loaded. A form that names no
/// method would put its fields, a key or a password among them, into the address, and so into histories and logs.
const NO_SCRIPT: &str = "/no-script";

/// A page's title and content.
type Page = Result<(String, Markup)>;

/// `api` answers the requests that the pages make.
pub fn router(services: Services, api: Router) -> Router {
    let paths = layout::SECTIONS.iter().map(|section| section.path).chain(["/link", "/explain"]);
    let pages = paths.fold(Router::new(), |router, path| router.route(path, get(show)));
    let pages = pages.route("/shared/{token}", get(sharing::show)).layer(Extension(api));
    pages.merge(sign_in::router()).with_state(services).merge(assets::router()).layer(map_response(guard))
}

async fn show(
    Extension(api): Extension<Router>,
    replies: Arc<Replies>,
    fleet: Arc<Fleet>,
    site: Arc<Site>,
    clock: Clock,
    browser: Browser,
    uri: Uri,
) -> Result<Response> {
    let Browser { authenticator, headers } = &browser;
    let caller = match authenticator.auth.caller_in_session(&authenticator.credentials(headers)).await {
        Ok(Some(caller)) => caller,
        outcome => return Ok(sign_in_page(&browser, outcome.err().map(Problem::from).as_ref())),
    };
    let knows_countries = fleet.knows_countries().await.unwrap_or(true);
    let viewer = Viewer::new(browser, caller, uri, clock.now(), site.domains(), api);
    replies.queued(&replies.pages, &viewer.caller.owner, render(&viewer, knows_countries)).await
}

async fn render(viewer: &Viewer, knows_countries: bool) -> Response {
    let page = match viewer.uri.path() {
        "/link" => link::page(viewer, knows_countries).await,
        "/explain" => explain::page(viewer).await,
        "/stats" => stats::page(viewer).await,
        "/tags" => tags::page(viewer).await,
        "/import" => moving::page(viewer).await,
        "/export" => Ok(moving::export(viewer)),
        "/people" => people::page(viewer).await,
        "/audit" => people::audit_log(viewer).await,
        "/domains" => domains::page(viewer).await,
        "/webhooks" => settings::webhooks(viewer).await,
        "/keys" => settings::keys(viewer).await,
        "/abuse" => abuse::page(viewer).await,
        "/fleet" => fleet::page(viewer).await,
        "/reference" => reference::page(viewer).await,
        _ => links::page(viewer, knows_countries).await,
    };
    let suggests =
        ["/", "/link", "/stats", "/people", "/keys", "/abuse", "/import", "/export"].contains(&viewer.uri.path());
    // A page that fetches itself again keeps the suggestions that it has.
    let is_first_load = !viewer.browser.headers.contains_key("carom-team");
    layout::frame(
        viewer,
        page,
        if suggests && is_first_load { typed::suggestions(viewer).await } else { Markup::default() },
    )
}

/// A browser gets a page, and any other client a problem.
pub async fn no_such_route(browser: Browser, uri: Uri) -> Response {
    let takes_html = |accept: &HeaderValue| accept.as_bytes().starts_with(b"text/html");
    if browser.headers.get(header::ACCEPT).is_some_and(takes_html) {
        return guard(layout::not_found_page(&browser)).await;
    }
    Problem::not_found(format!("there is no route {}; a '/' within a code is written %2F", uri.path())).into_response()
}

/// Sets the headers that keep other sites, and scripts that are not ours, away from the pages.
async fn guard(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}
