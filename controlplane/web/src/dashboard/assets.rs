//! The styles, scripts and icon, which are built into the binary.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! assets {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "base.css",
    "bulk.js",
    "dom.js",
    "errors.js",
    "fields.js",
    "forms.js",
    "icon.svg",
    "importer.js",
    "live.js",
    "logo.js",
    "main.js",
    "morph.js",
    "notices.js",
    "page.js",
    "parts.css",
    "qr.js",
    "stats.css",
    "utm.js"
];

/// Named after their content, so that a browser may keep them for ever.
pub static FOLDER: LazyLock<String> = LazyLock::new(|| {
    format!(
        "/assets/{:016x}",
        ASSETS.iter().fold(0, |seed, (_, text)| xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), seed))
    )
});

pub fn router() -> Router {
    ASSETS.iter().fold(Router::new(), |router, &(name, text)| {
        let kind = match name.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            _ => "image/svg+xml",
        };
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
        router.route(&format!("{}/{name}", *FOLDER), get(async move || (headers, text)))
    })
}
