//! A link's QR code, as SVG or PNG.

use std::fmt::Write;
use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use carom_model::access::Caller;
use carom_service::links::LinkReader;
use qrcodegen::{QrCode, QrCodeEcc};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::extract::{PathText, Query, in_range};
use crate::problem::{Problem, Result};

/// The light modules around a code, without which readers may not find it.
const MARGIN: i32 = 4;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QrQuery {
    /// `svg` unless given.
    #[param(inline)]
    format: Option<Picture>,
    /// The width in pixels, 512 unless given. A PNG's is rounded down to whole modules.
    #[param(minimum = 64, maximum = 2048)]
    size: Option<i32>,
    /// Draws the address with `?qr`, so that the stats tell its scans from other clicks.
    track: Option<bool>,
    domain: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Picture {
    Svg,
    Png,
}

/// A link's QR code
#[utoipa::path(get, path = "/v1/links/{code}/qr", tag = "links", params(("code" = String, Path), QrQuery),
    responses((status = 200, description = "It encodes the short address.", content((String = "image/svg+xml"), (String = "image/png")))))]
pub async fn link_qr(
    reader: Arc<LinkReader>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<QrQuery>,
) -> Result<Response> {
    let size = in_range("size", query.size.unwrap_or(512), 64..=2048)?;
    let link = reader.visible(&caller, query.domain.as_deref(), &code).await?;
    let mut url = reader.site.domains().short_url(link.domain, link.code.as_str());
    if query.track == Some(true) {
        url.extend(["?", carom_wire::QR_PARAMETER]);
    }
    let too_long = |_| Problem::invalid("code", "is too long for a QR code");
    let code = QrCode::encode_text(&url, QrCodeEcc::Medium).map_err(too_long)?;
    Ok(match query.format.unwrap_or(Picture::Svg) {
        Picture::Svg => ([(CONTENT_TYPE, "image/svg+xml")], svg(&code, size)).into_response(),
        Picture::Png => {
            ([(CONTENT_TYPE, "image/png")], png(&code, size).map_err(Problem::unavailable)?).into_response()
        }
    })
}

fn svg(code: &QrCode, size: i32) -> String {
    let (modules, mut path) = (code.size() + 2 * MARGIN, String::new());
    let places = (0..code.size()).flat_map(|y| (0..code.size()).map(move |x| (x, y)));
    for (x, y) in places.filter(|&(x, y)| code.get_module(x, y)) {
        let _ = write!(path, "M{} {}h1v1h-1z", x + MARGIN, y + MARGIN);
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{size}\" height=\"{size}\" viewBox=\"0 0 {modules} {modules}\" \
         shape-rendering=\"crispEdges\"><rect width=\"{modules}\" height=\"{modules}\" fill=\"#fff\"/><path d=\"{path}\"/></svg>\n"
    )
}

fn png(code: &QrCode, size: i32) -> Result<Vec<u8>, png::EncodingError> {
    let modules = code.size() + 2 * MARGIN;
    let scale = (size / modules).max(2);
    let (width, mut file) = (modules * scale, Vec::new());
    let is_light = |x: i32, y: i32| !code.get_module(x / scale - MARGIN, y / scale - MARGIN);
    let eight_pixels = |x: i32, y| (x..x + 8).fold(0, |byte, x| byte << 1 | u8::from(is_light(x, y)));
    let pixels: Vec<u8> = (0..width).flat_map(|y| (0..width).step_by(8).map(move |x| eight_pixels(x, y))).collect();
    let mut encoder = png::Encoder::new(&mut file, width.cast_unsigned(), width.cast_unsigned());
    encoder.set_depth(png::BitDepth::One);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(file)
}
