//! The routes that edit, revoke, restore and block a link.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use carom_model::access::Caller;
use carom_model::edit::Edit;
use carom_model::input::{LinkEdit, LinkInput};
use carom_model::limits::{BODY_BYTES, REASON_CHARS};
use carom_model::refusal::check_text;
use carom_service::links::{CountedLink, EditRequest, Edited, Editor};
use serde::Deserialize;
use utoipa::PartialSchema;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::{HeaderBuilder, RefOr};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{DomainQuery, LinkView};
use crate::api::{operations, receipt_headers};
use crate::extract::{JsonBody, PathText, Query, parse_json, read_body};
use crate::problem::{Problem, Result};
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    let mut router = OpenApiRouter::new()
        .routes(routes!(edit_link, revoke_link))
        .routes(routes!(restore_link))
        .routes(routes!(block_link))
        .routes(routes!(unblock_link));
    operations(router.get_openapi_mut()).for_each(describe_change);
    router
}

/// What all changes share: they may be conditional, and they return a receipt.
fn describe_change(operation: &mut Operation) {
    operation.description = Some("Answers once every known edge has confirmed the change, or after 2 seconds.".into());
    let condition = ParameterBuilder::new()
        .name("If-Match")
        .parameter_in(ParameterIn::Header)
        .description(Some("The `ETag` that the change is based on. A stale one gets 412."))
        .schema(Some(String::schema()));
    operation.parameters.get_or_insert_default().push(condition.build().into());
    let receipt = [
        ("Carom-Edges-Confirmed", "Such as `2/3`."),
        ("Carom-Edges-Pending", "Edges that have not confirmed."),
        ("Carom-Worker-Until", "With a Cloudflare Worker: the time until which it may still answer as before."),
    ];
    for response in operation.responses.responses.values_mut() {
        let RefOr::T(response) = response else { continue };
        for (name, meaning) in receipt {
            response.headers.insert(name.into(), HeaderBuilder::new().description(Some(meaning)).build().into());
        }
    }
}

impl FromRequestParts<Services> for EditRequest {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Services) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, services).await?;
        caller.require_writer()?;
        let PathText(code) = PathText::from_request_parts(parts, services).await?;
        let Query(DomainQuery { domain }) = Query::from_request_parts(parts, services).await?;
        Ok(Self { caller, domain, code, if_versions: parts.headers.get(header::IF_MATCH).and_then(versions_in) })
    }
}

/// The versions that an `If-Match` names. `None` if it allows any.
fn versions_in(if_match: &HeaderValue) -> Option<Vec<u64>> {
    let tags = || if_match.to_str().unwrap_or_default().split(',').map(str::trim);
    // A compressing proxy weakens the tag, and people leave out the quotes. The number is what counts.
    let version = |tag: &str| tag.trim_start_matches("W/").trim_matches('"').parse().ok();
    tags().all(|tag| tag != "*").then(|| tags().filter_map(version).collect())
}

async fn edit_and_show(editor: &Editor, request: &EditRequest, edit: Edit) -> Result<Response> {
    let Edited { link, receipt } = editor.edit(request, edit).await?;
    let CountedLink { link, clicks } = editor.reader.counted_if_possible(link).await;
    let view = LinkView::new(&link, clicks, &editor.reader.site.domains(), editor.clock.second());
    Ok((view.etag(), receipt_headers(receipt), Json(view)).into_response())
}

/// Edit a link
#[utoipa::path(patch, path = "/v1/links/{code}", tag = "links", request_body = LinkEdit,
    params(("code" = String, Path), DomainQuery),
    responses((status = 200, description = "The link as it is now.", body = LinkView)))]
async fn edit_link(
    editor: Arc<Editor>,
    request: EditRequest,
    JsonBody(input): JsonBody<LinkInput>,
) -> Result<Response> {
    edit_and_show(&editor, &request, Edit::Set(input.into())).await
}

/// Revoke a link
#[utoipa::path(delete, path = "/v1/links/{code}", tag = "links", params(("code" = String, Path), DomainQuery),
    responses((status = 204, description = "The link answers 410, and its code stays taken.")))]
async fn revoke_link(editor: Arc<Editor>, request: EditRequest) -> Result<Response> {
    let Edited { receipt, .. } = editor.edit(&request, Edit::Revoke).await?;
    Ok((StatusCode::NO_CONTENT, receipt_headers(receipt)).into_response())
}

/// Undo a revocation
#[utoipa::path(post, path = "/v1/links/{code}/restore", tag = "links", params(("code" = String, Path), DomainQuery),
    responses((status = 200, description = "The link as it is now.", body = LinkView)))]
async fn restore_link(editor: Arc<Editor>, request: EditRequest) -> Result<Response> {
    edit_and_show(&editor, &request, Edit::Restore).await
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct Reason {
    /// For the link's owner and the log. Visitors do not see it.
    #[schema(min_length = 1, max_length = 1024)]
    reason: Option<String>,
}

impl Reason {
    async fn read(body: Body) -> Result<Option<String>> {
        let body = read_body(body, BODY_BYTES).await?;
        let reason = if body.is_empty() { None } else { parse_json::<Self>(&body)?.reason };
        Ok(reason.map(|reason| check_text("reason", &reason, REASON_CHARS)).transpose()?)
    }
}

/// Block a link (admin)
#[utoipa::path(post, path = "/v1/links/{code}/block", tag = "links", request_body = Reason,
    params(("code" = String, Path), DomainQuery),
    responses((status = 200, description = "The link, which now answers 403 with a warning.", body = LinkView)))]
async fn block_link(editor: Arc<Editor>, request: EditRequest, body: Body) -> Result<Response> {
    request.caller.require_admin()?;
    let reason = Reason::read(body).await?.ok_or_else(|| Problem::invalid("reason", "is missing"))?;
    edit_and_show(&editor, &request, Edit::Block { reason }).await
}

/// Lift a block (admin)
#[utoipa::path(post, path = "/v1/links/{code}/unblock", tag = "links", request_body = Option<Reason>,
    params(("code" = String, Path), DomainQuery),
    responses((status = 200, description = "The link, with the status that it had before.", body = LinkView)))]
async fn unblock_link(editor: Arc<Editor>, request: EditRequest, body: Body) -> Result<Response> {
    request.caller.require_admin()?;
    let reason = Reason::read(body).await?;
    let response = edit_and_show(&editor, &request, Edit::Unblock).await?;
    tracing::info!(code = request.code, by = request.caller.author(), reason, "lifted a block");
    Ok(response)
}
