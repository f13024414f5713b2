//! The routes about teams: their people, invitations to them, and the audit log.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use carom_model::access::{Caller, Role};
use carom_model::limits::{DEFAULT_PAGE_LINKS, PAGE_LINKS};
use carom_model::people::Invitation;
use carom_model::time::timestamp;
use carom_service::audit::{AuditEntry, AuditLog};
use carom_service::auth::Member;
use carom_service::teams::{Invitations, IssuedLink, Members, Team};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::extract::{JsonBody, PathText, PathTexts, Query, in_range};
use crate::problem::Result;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TeamList {
    pub owners: Vec<Team>,
}

/// List the teams
///
/// Those of the caller. An admin gets every owner that has a key, a member or one of the newest 2,000 links.
#[utoipa::path(get, path = "/v1/owners", tag = "teams", responses((status = 200, description = "By name.", body = TeamList)))]
pub async fn list_teams(members: Arc<Members>, caller: Caller) -> Result<Json<TeamList>> {
    Ok(Json(TeamList { owners: members.teams(&caller).await? }))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MemberList {
    pub members: Vec<Member>,
}

/// List a team's people
#[utoipa::path(get, path = "/v1/owners/{owner}/members", tag = "teams", params(("owner" = String, Path)),
    responses((status = 200, description = "By email address.", body = MemberList)))]
pub async fn list_members(
    members: Arc<Members>,
    caller: Caller,
    PathText(owner): PathText,
) -> Result<Json<MemberList>> {
    Ok(Json(MemberList { members: members.list(&caller, &owner).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRole {
    role: Role,
}

/// Change someone's role (manager)
#[utoipa::path(patch, path = "/v1/owners/{owner}/members/{email}", tag = "teams", request_body = NewRole,
    params(("owner" = String, Path), ("email" = String, Path)), responses((status = 200, description = "The person.", body = Member)))]
pub async fn change_role(
    members: Arc<Members>,
    caller: Caller,
    PathTexts(owner, email): PathTexts,
    body: Result<JsonBody<NewRole>>,
) -> Result<Json<Member>> {
    caller.require_manager()?;
    Ok(Json(members.set_role(&caller, &owner, &email, body?.0.role).await?))
}

/// Remove someone from a team (manager)
#[utoipa::path(delete, path = "/v1/owners/{owner}/members/{email}", tag = "teams", params(("owner" = String, Path), ("email" = String, Path)),
    responses((status = 204, description = "Their sessions, keys and webhooks there have ended, on every control plane. Their links stay.")))]
pub async fn remove_member(
    members: Arc<Members>,
    caller: Caller,
    PathTexts(owner, email): PathTexts,
) -> Result<StatusCode> {
    members.remove(&caller, &owner, &email).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Invitation)]
pub struct InvitationView {
    pub id: String,
    pub owner: String,
    pub email: String,
    /// `null` for a link that resets a password.
    pub role: Option<Role>,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// Append it to the address of the API, and pass it on. It works once, and is shown only when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

impl InvitationView {
    fn new(
        Invitation { id, owner, email, expires_at, .. }: Invitation,
        role: Option<Role>,
        path: Option<String>,
    ) -> Self {
        Self { id, owner, email, role, expires_at: timestamp(expires_at), path }
    }
}

/// Make a link that sets a new password (manager)
///
/// It works once, within a day. Only an admin can make one for someone who is in other teams too.
#[utoipa::path(post, path = "/v1/owners/{owner}/members/{email}/reset", tag = "teams", params(("owner" = String, Path), ("email" = String, Path)),
    responses((status = 201, description = "The link.", body = InvitationView)))]
pub async fn reset_password(
    invitations: Arc<Invitations>,
    caller: Caller,
    PathTexts(owner, email): PathTexts,
) -> Result<(StatusCode, Json<InvitationView>)> {
    let IssuedLink { path, invitation } = invitations.reset_password(&caller, &owner, &email).await?;
    Ok((StatusCode::CREATED, Json(InvitationView::new(invitation, None, Some(path)))))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvitation {
    /// The caller's own team, unless given.
    owner: Option<String>,
    email: String,
    /// `member` unless given. Only an admin invites an `admin`.
    role: Option<Role>,
}

/// Invite someone to a team (manager)
///
/// The link works once, within 7 days, and replaces any earlier one. No mail is sent.
#[utoipa::path(post, path = "/v1/invitations", tag = "teams", request_body = NewInvitation,
    responses((status = 201, description = "The invitation, with its link.", body = InvitationView)))]
pub async fn invite(
    invitations: Arc<Invitations>,
    caller: Caller,
    body: Result<JsonBody<NewInvitation>>,
) -> Result<(StatusCode, Json<InvitationView>)> {
    caller.require_manager()?;
    let JsonBody(NewInvitation { owner, email, role }) = body?;
    let (owner, role) = (owner.as_ref().unwrap_or(&caller.owner), role.unwrap_or(Role::Member));
    let IssuedLink { path, invitation } = invitations.invite(&caller, owner, &email, role).await?;
    Ok((StatusCode::CREATED, Json(InvitationView::new(invitation, Some(role), Some(path)))))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct InvitationList {
    pub invitations: Vec<InvitationView>,
}

/// List the open invitations (manager)
#[utoipa::path(get, path = "/v1/invitations", tag = "teams", responses((status = 200, description = "Oldest first.", body = InvitationList)))]
pub async fn list_invitations(invitations: Arc<Invitations>, caller: Caller) -> Result<Json<InvitationList>> {
    let view = |(invitation, role)| InvitationView::new(invitation, Some(role), None);
    Ok(Json(InvitationList { invitations: invitations.list(&caller).await?.into_iter().map(view).collect() }))
}

/// Withdraw an invitation (manager)
#[utoipa::path(delete, path = "/v1/invitations/{id}", tag = "teams", params(("id" = String, Path)),
    responses((status = 204, description = "Its link no longer works.")))]
pub async fn withdraw_invitation(
    invitations: Arc<Invitations>,
    caller: Caller,
    PathText(id): PathText,
) -> Result<StatusCode> {
    invitations.withdraw(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// 50 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    pub total: usize,
    /// `null` on the last page.
    pub next_cursor: Option<String>,
}

/// Read the audit log (admin)
///
/// The latest 10,000 sign-ins, invitations, and changes of roles, keys, domains and webhooks.
#[utoipa::path(get, path = "/v1/audit", tag = "teams", params(AuditQuery), responses((status = 200, description = "Newest first.", body = AuditPage)))]
pub async fn read_audit_log(
    audit: Arc<AuditLog>,
    caller: Caller,
    Query(query): Query<AuditQuery>,
) -> Result<Json<AuditPage>> {
    let mut all = audit.list(&caller).await?;
    let (total, limit) =
        (all.len(), in_range("limit", query.limit.unwrap_or(DEFAULT_PAGE_LINKS), 1..=PAGE_LINKS)? as usize);
    all.retain(|(number, _)| query.cursor.is_none_or(|cursor| *number <= cursor));
    let next_cursor = all.get(limit).map(|(number, _)| number.to_string());
    Ok(Json(AuditPage { entries: all.into_iter().take(limit).map(|(_, entry)| entry).collect(), total, next_cursor }))
}
