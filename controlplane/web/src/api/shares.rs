//! The routes that make, list and delete shared stats pages.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use carom_link::DomainId;
use carom_model::access::Caller;
use carom_model::people::Share;
use carom_model::time::timestamp;
use carom_service::site::Site;
use carom_service::teams::{NewShare, Shares};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::repeatable::Repeatable;
use crate::extract::PathText;
use crate::problem::Result;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = SharedStats)]
pub struct ShareView {
    pub id: String,
    /// Append it to the address of the API.
    pub path: String,
    pub owner: String,
    pub code: Option<String>,
    pub domain: Option<String>,
    pub tag: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

impl ShareView {
    fn new(site: &Site, (token, Share { id, owner, link, tag, created_at, expires_at }): (String, Share)) -> Self {
        let (domain, code) = link.map(|(domain, code)| (site.domains().host_of(DomainId(domain)), code)).unzip();
        let (path, created_at) = (format!("/shared/{token}"), timestamp(created_at));
        Self { id, path, owner, code, domain, tag, created_at, expires_at: expires_at.map(timestamp) }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ShareList {
    pub shares: Vec<ShareView>,
}

/// Share the stats of a link or a tag
///
/// The page needs no sign-in. It shows the numbers, and no target.
#[utoipa::path(post, path = "/v1/shares", tag = "teams", request_body = NewShare,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same value and body again get the same share.")),
    responses((status = 201, description = "The share.", body = ShareView)))]
pub async fn add_share(
    shares: Arc<Shares>,
    site: Arc<Site>,
    caller: Caller,
    new: Repeatable<NewShare>,
) -> Result<(StatusCode, Json<ShareView>)> {
    Ok((StatusCode::CREATED, Json(ShareView::new(&site, shares.add(&caller, new.id(&caller), new.body).await?))))
}

/// List the shares
#[utoipa::path(get, path = "/v1/shares", tag = "teams", responses((status = 200, description = "Oldest first.", body = ShareList)))]
pub async fn list_shares(shares: Arc<Shares>, site: Arc<Site>, caller: Caller) -> Result<Json<ShareList>> {
    Ok(Json(ShareList {
        shares: shares.list(&caller).await?.into_iter().map(|one| ShareView::new(&site, one)).collect(),
    }))
}

/// Delete a share
#[utoipa::path(delete, path = "/v1/shares/{id}", tag = "teams", params(("id" = String, Path)), responses((status = 204, description = "Its page is gone.")))]
pub async fn delete_share(shares: Arc<Shares>, caller: Caller, PathText(id): PathText) -> Result<StatusCode> {
    shares.delete(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
