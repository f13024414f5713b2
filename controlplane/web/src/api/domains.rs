//! The routes that add, list, edit and delete domains.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use carom_link::DomainId;
use carom_model::access::Caller;
use carom_model::brand::PagesView;
use carom_model::code_style::{Alphabet, CodeStyle};
use carom_model::domains::{DomainInput, in_its_own_script};
use carom_service::audit::AuditLog;
use carom_service::code_source::{CodeSource, CodeUsage};
use carom_service::domains::{DomainAdmin, StoredDomain};
use carom_service::feed::Fleet;
use carom_service::site::Site;
use carom_wire::Domain;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::receipt_headers;
use crate::extract::{JsonBody, PathText};
use crate::problem::Result;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Domain)]
pub struct DomainView {
    pub host: String,
    /// An international host in its own script, and otherwise the same as `host`.
    pub display_host: String,
    /// True for the host of `--base-url`, which also takes the requests for every unknown host.
    pub default: bool,
    /// The DNS record that lets a browser use HTTP/3 for its first visit. It is null unless `--base-url` has HTTPS.
    pub https_record: Option<String>,
    pub root_url: Option<String>,
    pub not_found_url: Option<String>,
    pub expired_url: Option<String>,
    pub robots_txt: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub apple_app_site_association: Option<Value>,
    #[schema(value_type = Option<Vec<Object>>)]
    pub assetlinks: Option<Value>,
    pub code_length: u32,
    pub code_alphabet: Alphabet,
    pub codes: CodeSpace,
    pub pages: Option<PagesView>,
    /// The path that its links live beneath, like `/s`, or empty. It comes from `--base-url`.
    pub base_path: String,
    pub www: bool,
    pub cors: bool,
    pub old_addresses: bool,
}

/// How easily the domain's generated codes can be guessed: one guess in `possible` / `issued` finds a link.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct CodeSpace {
    /// Of the next code. It is more than `code_length` once that has filled up.
    pub length: u32,
    /// How many codes of that length there are.
    pub possible: f64,
    /// About how many of them have been issued. It is null for the standard codes, which are not counted by domain.
    pub issued: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DomainList {
    pub domains: Vec<DomainView>,
}

impl DomainView {
    async fn new(site: &Site, codes: &CodeSource, domain: Domain) -> Result<Self> {
        let wanted = CodeStyle::of(&domain);
        let CodeUsage { style, issued } = codes.usage(DomainId(domain.id), wanted).await?;
        let parsed = |text: Option<String>| serde_json::from_str(&text?).ok();
        Ok(Self {
            default: domain.id == DomainId::DEFAULT.0,
            https_record: site.domains().https_record(&domain.host),
            display_host: in_its_own_script(&domain.host),
            base_path: domain.base_path,
            www: domain.www,
            cors: domain.cors,
            old_addresses: domain.old_addresses,
            host: domain.host,
            root_url: domain.root_url,
            not_found_url: domain.not_found_url,
            expired_url: domain.expired_url,
            robots_txt: domain.robots_txt,
            apple_app_site_association: parsed(domain.apple_app_site_association),
            assetlinks: parsed(domain.assetlinks),
            code_length: wanted.length,
            code_alphabet: wanted.alphabet,
            codes: CodeSpace { length: style.length, possible: style.capacity() as f64, issued },
            pages: domain.pages.map(PagesView::from),
        })
    }
}

/// Add a domain (admin)
///
/// It is a namespace of its own. The reply has a receipt.
#[utoipa::path(post, path = "/v1/domains", tag = "domains", request_body = DomainInput, responses((status = 201, description = "The domain.", body = DomainView)))]
pub async fn add_domain(
    admin: Arc<DomainAdmin>,
    codes: Arc<CodeSource>,
    fleet: Arc<Fleet>,
    audit: Arc<AuditLog>,
    caller: Caller,
    body: Result<JsonBody<DomainInput>>,
) -> Result<Response> {
    caller.require_admin()?;
    let StoredDomain { domain, position } = admin.add(body?.0).await?;
    audit.note(&caller, &caller.owner, "domain_added", &domain.host).await;
    let receipt = receipt_headers(fleet.receipt(position).await?);
    Ok((StatusCode::CREATED, receipt, Json(DomainView::new(&admin.site, &codes, domain).await?)).into_response())
}

/// List the domains
#[utoipa::path(get, path = "/v1/domains", tag = "domains", responses((status = 200, description = "The default one first.", body = DomainList)))]
pub async fn list_domains(site: Arc<Site>, codes: Arc<CodeSource>, _: Caller) -> Result<Json<DomainList>> {
    let mut domains = Vec::new();
    for domain in &site.domains().all {
        domains.push(DomainView::new(&site, &codes, domain.clone()).await?);
    }
    Ok(Json(DomainList { domains }))
}

/// Get a domain
#[utoipa::path(get, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)), responses((status = 200, description = "The domain.", body = DomainView)))]
pub async fn get_domain(
    admin: Arc<DomainAdmin>,
    codes: Arc<CodeSource>,
    _: Caller,
    PathText(host): PathText,
) -> Result<Json<DomainView>> {
    Ok(Json(DomainView::new(&admin.site, &codes, admin.named(&host)?).await?))
}

/// Edit a domain (admin)
///
/// The default one can be edited, too. The reply has a receipt.
#[utoipa::path(patch, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)), request_body = DomainInput,
    responses((status = 200, description = "The domain as it is now.", body = DomainView)))]
pub async fn edit_domain(
    admin: Arc<DomainAdmin>,
    codes: Arc<CodeSource>,
    fleet: Arc<Fleet>,
    audit: Arc<AuditLog>,
    caller: Caller,
    PathText(host): PathText,
    body: Result<JsonBody<DomainInput>>,
) -> Result<Response> {
    caller.require_admin()?;
    let StoredDomain { domain, position } = admin.edit(&host, body?.0).await?;
    audit.note(&caller, &caller.owner, "domain_changed", &domain.host).await;
    Ok((receipt_headers(fleet.receipt(position).await?), Json(DomainView::new(&admin.site, &codes, domain).await?))
        .into_response())
}

/// Delete a domain (admin)
#[utoipa::path(delete, path = "/v1/domains/{host}", tag = "domains", params(("host" = String, Path)),
    responses((status = 204, description = "It is gone. One that has links, live or dead, gets 409.")))]
pub async fn delete_domain(
    admin: Arc<DomainAdmin>,
    fleet: Arc<Fleet>,
    audit: Arc<AuditLog>,
    caller: Caller,
    PathText(host): PathText,
) -> Result<Response> {
    caller.require_admin()?;
    let position = admin.delete(&host).await?;
    audit.note(&caller, &caller.owner, "domain_deleted", host).await;
    Ok((StatusCode::NO_CONTENT, receipt_headers(fleet.receipt(position).await?)).into_response())
}
