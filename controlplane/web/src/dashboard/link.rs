//! One link: its clicks, its settings and its history.

use carom_model::access::Role;
use carom_model::refusal::Refusal;
use maud::{Markup, html};

use super::editor::{self, NO_COUNTRIES, Surroundings, label};
use super::links::Link;
use super::widgets::{action, alert, badge, copy_button};
use super::{NO_SCRIPT, Page, Viewer, history, sharing, stats};
use crate::own_api::link_route;

pub async fn page(viewer: &Viewer, knows_countries: bool) -> Page {
    let code = Some(viewer.parameter("code")).filter(|code| !code.is_empty());
    let code = code.ok_or(Refusal::NotFound("code: there is no such link"))?;
    let link: Link = viewer.get(&link_route(code, viewer.parameter("domain"), "")).await?;
    let tabs = [("", "Clicks"), ("edit", if viewer.may_write() { "Edit" } else { "Settings" }), ("history", "History")];
    let chosen = Some(viewer.parameter("tab")).filter(|&chosen| tabs.iter().any(|tab| tab.0 == chosen)).unwrap_or("");
    let panel = match chosen {
        "edit" => html! {},
        "history" => history::tab(viewer, &link).await?,
        _ => html! { (stats::report(viewer, Some(&link), &[]).await) (sharing::card(viewer, Some(&link), &[]).await) },
    };
    let surroundings = Surroundings::of(viewer, knows_countries).await;
    // The editor is on the page under every tab, so that it keeps what has been typed.
    let content = html! {
        div #summary data-region { (summary(viewer, &link, knows_countries)) }
        (qr_style(viewer, &link))
        nav.tabs #tabs data-region aria-label="About this link" {
            @for (name, label) in tabs { a data-tab href=(viewer.here_with("tab", name)) aria-current=[(chosen == name).then_some("page")] { (label) } }
        }
        div #panel data-region { (panel) }
        div #editing data-region hidden[chosen != "edit"] { (edit(viewer, &link, &surroundings)) }
    };
    Ok((link.code, content))
}

fn summary(viewer: &Viewer, link: &Link, knows_countries: bool) -> Markup {
    let (call, settings) = (|method: &str, action| format!("{method} {}", link.route(action)), &link.settings);
    let target = |url: &str| html! { @if url.starts_with("http") && link.block_reason.is_none() { a href=(url) target="_blank" rel="noreferrer" { (url) } } @else { (url) } };
    let is_cached =
        !settings.strict && !settings.has_password && settings.rules.is_empty() && settings.split.is_empty();
    let kept_seconds = settings.cache_seconds.filter(|&seconds| seconds > 0 && is_cached);
    html! {
        section.card.made {
            div {
                div.line { h1.short { (link.name()) } (copy_button(&link.short_url)) (badge(&link.status)) }
                @if let Some(title) = &settings.title { p { (title) } }
                (link.destinations(viewer, target))
                @if let Some(url) = &settings.expired_url { p.target { span.whom { "Once it has expired: " } (target(url)) } }
                @if !knows_countries && settings.rules.iter().any(|rule| !rule.conditions.country.is_empty()) { p.note { (NO_COUNTRIES) } }
                p.hint {
                    "Of " bdi { (link.owner) } ", made on " (viewer.date(link.created_at))
                    @if let Some(start) = settings.starts_at { @if start > viewer.now { " · Starts " } @else { " · Started " } (viewer.time(start)) }
                    @if let Some(end) = settings.expires_at { @if end > viewer.now { " · Expires " } @else { " · Expired " } (viewer.time(end)) }
                    @for (name, value) in &settings.metadata { " · " bdi { (name) ": " (value) } }
                    @if let Some((visits, most)) = link.visits.zip(settings.max_visits) { " · " (visits) " of " (most) " visits spent" }
                }
                @if let Some(reason) = &link.block_reason { p.alert { "Blocked: " (reason) } }
                div.line {
                    a.button href=(link.short_url) target="_blank" rel="noreferrer" { "Open" }
                    a.button href=(crate::own_api::address("/explain", [("url", link.short_url.as_str())])) { "Try a visit" }
                    @if viewer.may_write() && link.status == "revoked" {
                        form method="post" action=(NO_SCRIPT) data-api=(call("POST", "/restore")) data-done="Restored. It is {status}." data-saves-first="#editor" { button { "Restore" } }
                    } @else if viewer.may_write() { (action("Revoke", &call("DELETE", ""), "Revoked.", Some("Revoke this link? It stops everywhere, and you can restore it."))) }
                    @if viewer.caller.is_admin() && link.block_reason.is_some() {
                        form method="post" action=(NO_SCRIPT) data-api=(call("POST", "/unblock")) data-done="Unblocked. It is {status}." data-saves-first="#editor" { button { "Unblock" } }
                    } @else if viewer.caller.is_admin() { (block_button(link)) }
                }
                @if settings.max_visits.is_some() { p.hint { @if settings.confirm_visit { "Open asks before it spends a visit." } @else { "Open spends one of its visits." } } }
                @else if let Some(seconds) = kept_seconds {
                    p.hint { "A browser that has opened it, yours too, keeps the redirect for " (seconds) " seconds. Until then it sees no change, and makes no new click." }
                }
            }
            (link.qr_code())
        }
    }
}

/// `assets/qr.js` redraws the QR code as these inputs say.
fn qr_style(viewer: &Viewer, link: &Link) -> Markup {
    let pages = viewer.domains.find(&link.domain).and_then(|domain| domain.pages.clone()).unwrap_or_default();
    html! {
        details.card {
            summary { "Print the QR code in colour, or with a logo" }
            form.stack method="post" action=(NO_SCRIPT) data-qr-style=(link.route("/qr")) {
                div.grid.thirds {
                    label { "Colour of the code" input name="color" list="brand-color" placeholder=(pages.color.as_deref().map_or("#000000".into(), |own| format!("#000000, or your {own}"))); }
                    label { "Background" input name="background" placeholder="#ffffff"; }
                    label { "Margin" input type="number" name="margin" min="0" max="32" placeholder="4"; }
                    @if pages.logo.is_some() { label.check { input type="checkbox" name="logo" value="true"; "With the domain's logo" } }
                    @else { p.hint { "An admin can give this domain a logo, on the Domains page." } }
                }
                datalist #brand-color { @if let Some(own) = &pages.color { option value=(own) {} } }
                (alert())
            }
        }
    }
}

pub fn block_button(link: &Link) -> Markup {
    html! {
        form method="post" action=(NO_SCRIPT) data-api={ "POST " (link.route("/block")) } data-done="Blocked." data-confirm="Block this link? Visitors get a warning, and its owner sees your reason." data-ask="reason" {
            button.danger { "Block" }
        }
    }
}

fn edit(viewer: &Viewer, link: &Link, surroundings: &Surroundings) -> Markup {
    let may_pass_on = viewer.caller.is_admin()
        || viewer.caller.teams.values().filter(|role| role.is_at_least(Role::Member)).count() > 1;
    html! {
        form.card #editor method="post" action=(NO_SCRIPT) data-api={ "PATCH " (link.route("")) } data-version=(link.version) data-done="Saved." autocomplete="off" {
            fieldset.stack disabled[!viewer.may_write()] {
                label { (label("url")) input name="url" value=(link.settings.url) required inputmode="url"; }
                (editor::fields(viewer, &link.settings, surroundings))
                @if may_pass_on { label { (label("owner")) input name="owner" value=(link.owner) list="owners" required maxlength="128"; } }
                (alert())
                @if viewer.may_write() { button.primary #save { "Save" } }
            }
        }
    }
}
