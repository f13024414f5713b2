//! The routes that add, list, edit and delete domains.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use carom_link::DomainId;
use carom_model::access::Caller;
use carom_model::domains::DomainInput;
use carom_service::domains::{DomainAdmin, StoredDomain};
use carom_service::feed::Fleet;
use carom_service::site::Site;
use carom_wire::Domain;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::receipt_headers;
use crate::extract::{JsonBody, PathText};
use crate::problem::Problem;
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    OpenApiRouter::new().routes(routes!(add_domain, list_domains)).routes(routes!(
        get_domain,
        edit_domain,
        delete_domain
    ))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Domain)]
struct DomainView {
    host: String,
    /// It is the host of `--base-url`, and takes the requests for every host that is no domain.
    default: bool,
    /// The DNS record that lets a browser use HTTP/3 for its first visit. It is null unless `--base-url` has HTTPS.
    https_record: Option<String>,
    root_url: Option<String>,
    not_found_url: Option<String>,
    expired_url: Option<String>,
    robots_txt: Option<String>,
    #[schema(value_type = Option<Object>)]
    apple_app_site_association: Option<Value>,
    #[schema(value_type = Option<Vec<Object>>)]
    assetlinks: Option<Value>,
}

#[derive(Serialize, ToSchema)]
struct DomainList {
    domains: Vec<DomainView>,
}

impl DomainView {
    fn new(site: &Site, domain: Domain) -> Self {
        let parsed = |text: Option<String>| serde_json::from_str(&text?).ok();
        Self {
            default: domain.id == DomainId::DEFAULT.0,
            https_record: site.domains().https_record(&domain.host),
            host: domain.host,
            root_url: domain.root_url,
            not_found_url: domain.not_found_url,
            expired_url: domain.expired_url,
            robots_txt: domain.robots_txt,
            apple_app_site_association: parsed(domain.apple_app_site_association),
            assetlinks: parsed(domain.assetlinks),
        }
    }
}

/// Add a domain (admin)
///
/// It is a namespace of its own. The reply has a receipt.
#[utoipa::path(post, path = "/v1/domains", tag = "domains", request_body = DomainInput, responses((status = 201, description = "The domain.", body = DomainView)))]
async fn add_domain(
    State(admin): State<Arc<DomainAdmin>>,
    State(fleet): State<Arc<Fleet>>,
    caller: Caller,
    body: Result<JsonBody<DomainInput>, Problem>,
) -> Result<Response, Problem> {
    caller.require_admin()?;
    let StoredDomain { domain, position } = admin.add(body?.0).await?;
    Ok((
        StatusCode::CREATED,
        receipt_headers(fleet.receipt(position).await?),
        Json(DomainView::new(&admin.site, domain)),
    )
        .into_response())
}

/// List the domains
#[utoipa::path(get, path = "/v1/domains", tag = "domains", responses((status = 200, description = "The default one first.", body = DomainList)))]
async fn list_domains(State(admin): State<Arc<DomainAdmin>>, _: Caller) -> Json<DomainList> {
    Json(DomainList {
        domains: admin.site.domains().all.iter().map(|domain| DomainView::new(&admin.site, domain.clone())).collect(),
    })
}

/// Get a domain
#[utoipa::path(get, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)), responses((status = 200, description = "The domain.", body = DomainView)))]
async fn get_domain(
    State(admin): State<Arc<DomainAdmin>>,
    _: Caller,
    PathText(host): PathText,
) -> Result<Json<DomainView>, Problem> {
    Ok(Json(DomainView::new(&admin.site, admin.named(&host)?)))
}

/// Edit a domain (admin)
///
/// The default one can be edited, too. The reply has a receipt.
#[utoipa::path(patch, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)), request_body = DomainInput,
    responses((status = 200, description = "The domain as it is now.", body = DomainView)))]
async fn edit_domain(
    State(admin): State<Arc<DomainAdmin>>,
    State(fleet): State<Arc<Fleet>>,
    caller: Caller,
    PathText(host): PathText,
    body: Result<JsonBody<DomainInput>, Problem>,
) -> Result<Response, Problem> {
    caller.require_admin()?;
    let StoredDomain { domain, position } = admin.edit(&host, body?.0).await?;
    Ok((receipt_headers(fleet.receipt(position).await?), Json(DomainView::new(&admin.site, domain))).into_response())
}

/// Delete a domain (admin)
#[utoipa::path(delete, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)),
    responses((status = 204, description = "It is gone. One that has links, live or dead, gets 409.")))]
async fn delete_domain(
    State(admin): State<Arc<DomainAdmin>>,
    State(fleet): State<Arc<Fleet>>,
    caller: Caller,
    PathText(host): PathText,
) -> Result<Response, Problem> {
    caller.require_admin()?;
    let position = admin.delete(&host).await?;
    Ok((StatusCode::NO_CONTENT, receipt_headers(fleet.receipt(position).await?)).into_response())
}
