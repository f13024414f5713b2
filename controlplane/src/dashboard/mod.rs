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
mod stats;
mod viewer;
mod webhooks;
mod widgets;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use maud::Markup;

pub use self::layout::sign_in_page;
use self::viewer::Viewer;
use crate::control::App;
use crate::http::Problem;
use crate::sessions;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Where a browser posts a form that the scripts should have sent to the API, if they have not loaded. A form that names no
/// method would put its fields, a key or a password among them, into the address, and so into histories and logs.
const NO_SCRIPT: &str = "/no-script";

/// A title, and what stands beneath it.
type Page = Result<(String, Markup), Problem>;

pub fn router(app: App, api: Router) -> Router {
    let page = |path: &str| {
        let (app, api) = (app.clone(), api.clone());
        Router::new().route(path, get(async move |request: Request| show(app, api, request).await))
    };
    let paths = layout::SECTIONS.iter().map(|section| section.path).chain(["/link"]);
    let signing_in = sessions::page_router()
        .route("/sign-in", get(async || axum::response::Redirect::to("/")))
        .route(NO_SCRIPT, get(async || axum::response::Redirect::to("/")).post(layout::no_script_page))
        .with_state(app.clone());
    paths.map(page).fold(signing_in.merge(assets::router()), Router::merge).layer(map_response(guard))
}

async fn show(app: App, api: Router, request: Request) -> Response {
    let (parts, _) = request.into_parts();
    let viewer = match sessions::caller(&app, &parts.headers).await {
        Ok(Some(caller)) => Viewer::new(app, api, caller, parts),
        outcome => return sign_in_page(&app, &parts.headers, outcome.err().as_ref()),
    };
    viewer.app.replies.page(&viewer.caller.owner, render(&viewer)).await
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
