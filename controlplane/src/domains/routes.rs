//! The routes that add, list, edit and delete domains.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use carom_link::DomainId;
use carom_wire::Domain;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::change::{DomainInput, add, store};
use super::turn::Turn;
use crate::control::App;
use crate::http::{JsonBody, PathText, Problem};
use crate::keys::Caller;

pub fn router() -> OpenApiRouter<App> {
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
    fn new(app: &App, domain: Domain) -> Self {
        let parsed = |text: Option<String>| serde_json::from_str(&text?).ok();
        Self {
            default: domain.id == DomainId::DEFAULT.0,
            https_record: app.site.https_record(&domain.host),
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

fn named(app: &App, host: &str) -> Result<Domain, Problem> {
    app.site.find(host).ok_or_else(|| Problem::not_found("host: there is no such domain"))
}

/// Add a domain (admin)
///
/// It is a namespace of its own. The reply has a receipt.
#[utoipa::path(post, path = "/v1/domains", tag = "domains", request_body = DomainInput, responses((status = 201, description = "The domain.", body = DomainView)))]
async fn add_domain(
    State(app): State<App>,
    caller: Caller,
    body: Result<JsonBody<DomainInput>, Problem>,
) -> Result<Response, Problem> {
    caller.require_admin()?;
    let (domain, position) = add(&app, body?.0).await?;
    Ok((StatusCode::CREATED, app.fleet.receipt(position).await?, Json(DomainView::new(&app, domain))).into_response())
}

/// List the domains
#[utoipa::path(get, path = "/v1/domains", tag = "domains", responses((status = 200, description = "The default one first.", body = DomainList)))]
async fn list_domains(State(app): State<App>, _: Caller) -> Json<DomainList> {
    Json(DomainList {
        domains: app.site.current().domains.iter().map(|domain| DomainView::new(&app, domain.clone())).collect(),
    })
}

/// Get a domain
#[utoipa::path(get, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)), responses((status = 200, description = "The domain.", body = DomainView)))]
async fn get_domain(State(app): State<App>, _: Caller, PathText(host): PathText) -> Result<Json<DomainView>, Problem> {
    Ok(Json(DomainView::new(&app, named(&app, &host)?)))
}

/// Edit a domain (admin)
///
/// The default one can be edited, too. The reply has a receipt.
#[utoipa::path(patch, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)), request_body = DomainInput,
    responses((status = 200, description = "The domain as it is now.", body = DomainView)))]
async fn edit_domain(
    State(app): State<App>,
    caller: Caller,
    PathText(host): PathText,
    body: Result<JsonBody<DomainInput>, Problem>,
) -> Result<Response, Problem> {
    caller.require_admin()?;
    let (JsonBody(input), turn) = (body?, Turn::take(&app).await?);
    let mut domain = named(&app, &host)?;
    if input.host.as_ref().is_some_and(|host| *host != domain.host) {
        return Err(Problem::invalid("host", "never changes, since links with it may be in print"));
    }
    input.apply(&app, &mut domain).await?;
    let position = store(&app, domain.id, Some(&domain)).await?;
    drop(turn);
    Ok((app.fleet.receipt(position).await?, Json(DomainView::new(&app, domain))).into_response())
}

/// Delete a domain (admin)
#[utoipa::path(delete, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)),
    responses((status = 204, description = "It is gone. One that has links, live or dead, gets 409.")))]
async fn delete_domain(State(app): State<App>, caller: Caller, PathText(host): PathText) -> Result<Response, Problem> {
    caller.require_admin()?;
    let (turn, id) = (Turn::take(&app).await?, named(&app, &host)?.id);
    if id == DomainId::DEFAULT.0 {
        return Err(Problem::conflict("host: is the default domain, which --base-url sets"));
    } else if app.store.has_links(DomainId(id)).await? {
        return Err(Problem::conflict("host: has links, whose codes stay taken even when they are revoked"));
    }
    let position = store(&app, id, None).await?;
    drop(turn);
    Ok((StatusCode::NO_CONTENT, app.fleet.receipt(position).await?, ()).into_response())
}
