//! The dashboard. Its pages are rendered here from the API's own replies, so it can show and do nothing that its viewer's key
//! could not. The scripts in `assets/` send changes to the API, and then fetch the page again.

mod abuse;
mod assets;
mod chart;
mod domains;
mod editor;
mod fleet;
mod keys;
mod layout;
mod link;
mod links;
mod moving;
mod reference;
mod sign_in;
mod stats;
mod viewer;
mod webhooks;
mod widgets;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use maud::Markup;

use self::layout::sign_in_page;
use self::viewer::{Dashboard, Viewer};
use crate::problem::Problem;
use crate::state::{Capabilities, Services};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Where a browser posts a form that the scripts should have sent to the API, if they have not loaded. A form that names no
/// method would put its fields, a key or a password among them, into the address, and so into histories and logs.
const NO_SCRIPT: &str = "/no-script";

/// A page's title and content.
type Page = Result<(String, Markup), Problem>;

/// `api` answers the requests that the pages make.
pub fn router(services: &Services, api: Router) -> Router {
    let Capabilities { authenticator, replies, site, clock, .. } = &*services.0;
    let dashboard = Dashboard {
        authenticator: authenticator.clone(),
        replies: replies.clone(),
        site: site.clone(),
        clock: clock.clone(),
        api,
    };
    let paths = layout::SECTIONS.iter().map(|section| section.path).chain(["/link"]);
    let pages = paths.fold(Router::new(), |router, path| router.route(path, get(show))).with_state(Arc::new(dashboard));
    pages.merge(sign_in::router(authenticator.clone())).merge(assets::router()).layer(map_response(guard))
}

async fn show(State(dashboard): State<Arc<Dashboard>>, request: Parts) -> Response {
    let authenticator = &dashboard.authenticator;
    let viewer = match authenticator.auth.caller_in_session(&authenticator.credentials(&request.headers)).await {
        Ok(Some(caller)) => Viewer::new(dashboard.clone(), caller, request),
        outcome => return sign_in_page(authenticator, &request.headers, outcome.err().map(Problem::from).as_ref()),
    };
    dashboard.replies.page(&viewer.caller.owner, render(&viewer)).await
}

async fn render(viewer: &Viewer) -> Response {
    let page = match viewer.path() {
        "/link" => link::page(viewer).await,
        "/stats" => stats::page(viewer).await,
        "/import" => moving::page(viewer).await,
        "/domains" => domains::page(viewer).await,
        "/webhooks" => webhooks::page(viewer).await,
        "/keys" => keys::page(viewer).await,
        "/abuse" => abuse::page(viewer).await,
        "/fleet" => fleet::page(viewer).await,
        "/reference" => reference::page(viewer).await,
        _ => links::page(viewer).await,
    };
    layout::frame(viewer, page)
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
