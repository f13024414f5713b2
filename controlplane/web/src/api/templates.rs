//! The routes of a team's templates of UTM parameters.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use carom_model::access::Caller;
use carom_model::utm::UtmTemplate;
use carom_service::utm_templates::UtmTemplates;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::extract::{JsonBody, PathText};
use crate::problem::Result;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TemplateList {
    pub templates: Vec<UtmTemplate>,
}

/// Save a template of UTM parameters
///
/// It takes the place of the team's template with the same name.
#[utoipa::path(post, path = "/v1/utm-templates", tag = "links", request_body = UtmTemplate, responses((status = 201, description = "The template.", body = UtmTemplate)))]
pub async fn save_template(
    templates: Arc<UtmTemplates>,
    caller: Caller,
    body: Result<JsonBody<UtmTemplate>>,
) -> Result<(StatusCode, Json<UtmTemplate>)> {
    caller.require_writer()?;
    Ok((StatusCode::CREATED, Json(templates.save(&caller, body?.0).await?)))
}

/// List the team's templates of UTM parameters
#[utoipa::path(get, path = "/v1/utm-templates", tag = "links", responses((status = 200, description = "By name.", body = TemplateList)))]
pub async fn list_templates(templates: Arc<UtmTemplates>, caller: Caller) -> Result<Json<TemplateList>> {
    Ok(Json(TemplateList { templates: templates.list(&caller).await? }))
}

/// Delete a template of UTM parameters
#[utoipa::path(delete, path = "/v1/utm-templates/{name}", tag = "links", params(("name" = String, Path)), responses((status = 204, description = "It is deleted.")))]
pub async fn delete_template(
    templates: Arc<UtmTemplates>,
    caller: Caller,
    PathText(name): PathText,
) -> Result<StatusCode> {
    templates.delete(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
