//! Serves all routes beneath `--dashboard-path`. They still answer without it, for a proxy that takes it off.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

pub fn beneath(path: &str, router: Router) -> Router {
    if path.is_empty() {
        router
    } else {
        Router::new().fallback_service(router).layer(from_fn_with_state(path.into(), translate))
    }
}

async fn translate(State(base): State<Arc<str>>, mut request: Request, next: Next) -> Response {
    let rest = request.uri().path_and_query().and_then(|address| address.as_str().strip_prefix(&*base));
    let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
    if let Some(uri) = rest.and_then(|rest| format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse().ok()) {
        *request.uri_mut() = uri;
    }
    let mut response = next.run(request).await;
    if let Some(location) = response.headers_mut().get_mut(header::LOCATION)
        && location.as_bytes().starts_with(b"/")
        && let Ok(whole) = HeaderValue::from_bytes(&[base.as_bytes(), location.as_bytes()].concat())
    {
        *location = whole;
    }
    response
}

/// Puts the path before every address of a page that begins with a slash. In a page, only an attribute's value can follow
/// a bare quotation mark, since all text is escaped.
pub fn links_beneath(path: &str, page: String) -> String {
    let moved = |page: String, name| page.replace(&format!(" {name}=\"/"), &format!(" {name}=\"{path}/"));
    if path.is_empty() { page } else { ["href", "src", "action"].into_iter().fold(page, moved) }
}

/// Whether a route begins with this segment. The path cannot, or an address with it could not be told from one without.
pub fn is_route(segment: &str) -> bool {
    const FIRST_SEGMENTS: &str = "v1 rest feed assets link explain shared sign-in sign-out join oidc no-script healthz readyz metrics \
        openapi.json yourls-api.php stats tags import export people domains webhooks keys abuse fleet audit reference";
    FIRST_SEGMENTS.split(' ').any(|known| known == segment)
}
