//! The pages of a team's people, and of the audit log.

use carom_model::access::Role;
use carom_service::auth::Member;
use maud::{Markup, html};

use super::widgets::{action, alert, badge, counted, empty, heading, options, pages, table};
use super::{NO_SCRIPT, Page, Viewer};
use crate::api::people::{AuditPage, InvitationList, InvitationView, MemberList};
use crate::own_api::{address, path_segment};

const ROLES: [(&str, &str); 4] = [
    ("member", "Member: makes and changes links"),
    ("viewer", "Viewer: only reads"),
    ("manager", "Manager: also people and keys"),
    ("admin", "Admin: everything, in all teams"),
];

/// The roles that the viewer may give.
pub fn role_options(viewer: &Viewer, chosen: &str) -> Markup {
    options(ROLES.into_iter().filter(|role| role.0 != "admin" || viewer.caller.is_admin()), chosen)
}

pub async fn page(viewer: &Viewer) -> Page {
    let owner = Some(viewer.parameter("owner")).filter(|owner| !owner.is_empty()).unwrap_or(&viewer.caller.owner);
    let route = format!("/v1/owners/{}/members", path_segment(owner));
    let MemberList { members } = viewer.get(&route).await?;
    let is_manager = viewer.caller.require_manager().is_ok();
    let mut open =
        if is_manager { viewer.get::<InvitationList>("/v1/invitations").await?.invitations } else { Vec::new() };
    open.retain(|invitation| invitation.owner == owner);
    let invitation_row = |one: &InvitationView| {
        let withdraw = action("Withdraw", &format!("DELETE /v1/invitations/{}", one.id), "Withdrawn.", None);
        [html! { b { (one.email) } }, badge(one.role.map_or("", Role::name)), viewer.time(one.expires_at), withdraw]
    };
    let content = html! {
        div.between {
            (heading("People", &format!("Those in the team {owner}. Links belong to the team, and stay when someone leaves.")))
            @if viewer.caller.is_admin() {
                form.line.heading action="/people" autocomplete="off" {
                    input name="owner" value=(owner) aria-label="Team" list="owners" required maxlength="128";
                    button { "Show or start a team" }
                }
            }
        }
        @if is_manager {
            form.card.stack method="post" action=(NO_SCRIPT) data-api="POST /v1/invitations" data-reveal="path" data-reveal-as="invitation link" autocomplete="off" {
                input type="hidden" name="owner" value=(owner);
                div.line.inputs {
                    label { "Email address" input type="email" name="email" required maxlength="128"; }
                    label { "Role" select name="role" { (role_options(viewer, "member")) } }
                    button.primary { "Invite" }
                }
                p.hint { "No mail is sent. You get a link to pass on, which works once within 7 days." }
                (alert())
            }
        }
        div #results data-region {
            section.card.flush {
                @if members.is_empty() { (empty("People", "Nobody has joined yet", html! { "The team's keys work all the same." })) }
                @else { (counted(members.len(), "member")) (table(["Person", "Role", ""], members.iter().map(|one| member_row(viewer, owner, &route, one)))) }
            }
            @if !open.is_empty() {
                section.card.flush { (counted(open.len(), "open invitation")) (table(["Invited", "Role", "Until", ""], open.iter().map(invitation_row))) }
            }
        }
    };
    Ok(("People".into(), content))
}

fn member_row(viewer: &Viewer, owner: &str, route: &str, member: &Member) -> [Markup; 3] {
    let (route, may_manage) =
        (format!("{route}/{}", path_segment(&member.email)), viewer.caller.may_grant(owner, member.role).is_ok());
    let is_own = viewer.caller.member.as_ref().is_some_and(|own| own.email == member.email && own.owner == owner);
    let question = format!(
        "Remove {}? Their sessions, keys and webhooks in this team end at once. Their links stay.",
        member.email
    );
    [
        html! { b { (member.email) } @if member.from_provider { p.hint { "By a group at the sign-on provider" } } },
        html! {
            @if may_manage && !member.from_provider {
                form.line method="post" action=(NO_SCRIPT) data-api={ "PATCH " (route) } data-done="Saved." data-reload[is_own] data-confirm=[is_own.then_some("Change your own role? Only someone else may be able to change it back.")] {
                    select name="role" data-always aria-label={ "Role of " (member.email) } { (role_options(viewer, member.role.name())) }
                    button { "Save" }
                }
            } @else { (badge(member.role.name())) }
        },
        html! {
            @if may_manage {
                div.line {
                    @if !member.from_provider {
                        form method="post" action=(NO_SCRIPT) data-api={ "POST " (route) "/reset" } data-reveal="path" data-reveal-as="link for a new password" { button { "Reset password" } }
                    }
                    (action("Remove", &format!("DELETE {route}"), "Removed.", Some(&question)))
                }
            }
        },
    ]
}

/// Offers an account to whoever has come in with the admin key, on a server where nobody has one.
pub fn first_account() -> Markup {
    html! {
        details.card #first-account {
            summary { "Make the first account, to sign in with a password and invite others" }
            form method="post" action=(NO_SCRIPT) data-api="POST /v1/invitations" data-go="path" autocomplete="off" {
                input type="hidden" name="role" value="admin";
                div.line.inputs { label { "Your email address" input type="email" name="email" required maxlength="128"; } button.primary { "Choose a password" } }
                (alert())
            }
        }
    }
}

pub async fn audit_log(viewer: &Viewer) -> Page {
    let page: AuditPage = viewer.get(&address("/v1/audit", [("cursor", viewer.parameter("cursor"))])).await?;
    let rows = page.entries.iter().map(|entry| {
        let what = html! { (entry.event.replace('_', " ")) " " bdi.hint { (entry.detail) } };
        [viewer.time(entry.at), html! { bdi { (entry.by) } }, html! { bdi { (entry.owner) } }, what]
    });
    let content = html! {
        (heading("Audit log", "Sign-ins, invitations, and changes of roles, keys, domains and webhooks."))
        div.card.flush #results data-region {
            (counted(page.total, "event"))
            (table(["When", "Who", "Team", "What"], rows))
            (pages(viewer, page.next_cursor.as_deref()))
        }
    };
    Ok(("Audit log".into(), content))
}
