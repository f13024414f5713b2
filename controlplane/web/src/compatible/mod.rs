//! The APIs of YOURLS and Shlink, for the clients that speak them. Each request becomes requests to Carom's own API, with
//! the same key, so it has the same rights, limits and checks. `docs/clients.md` lists what differs.

mod native;
mod shlink;
mod yourls;

use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Router};

use crate::state::Services;

pub fn router(services: Services, api: Router) -> Router {
    let yourls = get(yourls::answer).post(yourls::answer);
    let routes = Router::new().route("/yourls-api.php", yourls).route("/rest/{*rest}", any(shlink::answer));
    routes.with_state(services).layer(Extension(api)).layer(from_fn(allow_any_origin))
}

/// Web clients and extensions call from other origins. That is safe, since no cookie counts here.
async fn allow_any_origin(request: axum::extract::Request, next: Next) -> Response {
    let is_preflight = request.method() == Method::OPTIONS;
    let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let mut response = if is_preflight { StatusCode::NO_CONTENT.into_response() } else { next.run(request).await };
    let headers = response.headers_mut();
    for (name, value) in [
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET,POST,PUT,PATCH,DELETE"),
        (header::ACCESS_CONTROL_MAX_AGE, "3600"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
    response
}
