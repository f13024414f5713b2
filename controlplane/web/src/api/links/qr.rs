//! The route that draws a link's QR code.

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use carom_model::access::Caller;
use carom_model::brand::{Color, Logo};
use carom_service::links::LinkReader;
use qrcodegen::{QrCode, QrCodeEcc};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::qr_picture::Drawing;
use crate::extract::{PathText, Query, given, in_range};
use crate::problem::{Problem, Result};

/// The light modules around a code, without which readers may not find it.
const MARGIN: i32 = 4;

/// A reader needs a dark code on a light ground. ISO/IEC 15415 gives the grade C from a difference in luminance of 0.4. Two
/// light colours can differ by that much and still fail, so the ground must also be this many times as bright.
const LEAST_DIFFERENCE: f64 = 0.4;
const LEAST_RATIO: f64 = 2.5;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QrQuery {
    /// `svg` unless given.
    #[param(inline)]
    format: Option<Picture>,
    /// The width in pixels, 512 unless given. A PNG's is rounded down to whole modules, but has two pixels for each at least.
    #[param(minimum = 64, maximum = 2048)]
    size: Option<i32>,
    /// Draws the address with `?qr`, so that the stats tell its scans from other clicks.
    track: Option<bool>,
    /// Like `0a7d5c`. Black unless given. Colours that would not scan get 422.
    color: Option<String>,
    /// White unless given.
    background: Option<String>,
    /// The blank modules around the code. Readers need 4, which is the default, unless your layout leaves that room.
    #[param(minimum = 0, maximum = 32)]
    margin: Option<i32>,
    /// Puts the domain's logo in the middle.
    logo: Option<bool>,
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
    let margin = in_range("margin", query.margin.unwrap_or(MARGIN), 0..=32)?;
    let color = given(&query.color).map_or(Ok(Color::BLACK), |text| Color::parse("color", text))?;
    let background = given(&query.background).map_or(Ok(Color::WHITE), |text| Color::parse("background", text))?;
    let (dark, light) = (color.luminance(), background.luminance());
    if light - dark < LEAST_DIFFERENCE || (light + 0.05) / (dark + 0.05) < LEAST_RATIO {
        let field = if query.color.is_some() { "color" } else { "background" };
        return Err(Problem::invalid(
            field,
            format_args!(
                "{color} on {background} would not scan; a code needs more contrast, and to be darker than its background"
            ),
        ));
    }
    let link = reader.visible(&caller, query.domain.as_deref(), &code).await?;
    let domains = reader.site.domains();
    let logo = domains.with_id(link.domain).and_then(|domain| domain.pages.as_ref()?.logo.as_deref());
    let logo = match (query.logo, logo) {
        (Some(true), Some(address)) => Some((address, Logo::decode(address)?)),
        (Some(true), None) => return Err(Problem::invalid("logo", "the link's domain has none in its pages")),
        _ => None,
    };
    let mut url = domains.short_url(link.domain, link.code.as_str());
    if query.track == Some(true) {
        url.extend(["?", carom_wire::QR_PARAMETER]);
    }
    let too_long = |_| Problem::invalid("code", "is too long for a QR code");
    let code = QrCode::encode_text(&url, if logo.is_some() { QrCodeEcc::High } else { QrCodeEcc::Medium })
        .map_err(too_long)?;
    let drawing = Drawing { code, size, margin, color, background, logo };
    Ok(match query.format.unwrap_or(Picture::Svg) {
        Picture::Svg => ([(CONTENT_TYPE, "image/svg+xml")], drawing.svg()).into_response(),
        Picture::Png => (
            [(CONTENT_TYPE, "image/png")],
            tokio::task::block_in_place(|| drawing.png()).map_err(Problem::unavailable)?,
        )
            .into_response(),
    })
}
