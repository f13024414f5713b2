//! What is around every page, and the page that stands in for all of them until someone has signed in.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use carom_model::access::Role;
use maud::{DOCTYPE, Markup, html};

use super::assets::FOLDER;
use super::viewer::Browser;
use super::widgets::{alert, empty, icon, options};
use super::{NO_SCRIPT, Page, Viewer};
use crate::authenticator::read_cookie;
use crate::mount::links_beneath;
use crate::own_api::encoded;
use crate::problem::Problem;

pub struct Section {
    pub path: &'static str,
    name: &'static str,
    /// The lowest role that sees it in the menu.
    role: Role,
}

pub const SECTIONS: [Section; 13] = [
    Section { path: "/", name: "Links", role: Role::Viewer },
    Section { path: "/stats", name: "Stats", role: Role::Viewer },
    Section { path: "/tags", name: "Tags", role: Role::Viewer },
    Section { path: "/import", name: "Import", role: Role::Member },
    Section { path: "/export", name: "Export", role: Role::Viewer },
    Section { path: "/people", name: "People", role: Role::Viewer },
    Section { path: "/domains", name: "Domains", role: Role::Admin },
    Section { path: "/webhooks", name: "Webhooks", role: Role::Member },
    Section { path: "/keys", name: "Keys", role: Role::Manager },
    Section { path: "/abuse", name: "Abuse", role: Role::Admin },
    Section { path: "/fleet", name: "Fleet", role: Role::Admin },
    Section { path: "/audit", name: "Audit log", role: Role::Admin },
    Section { path: "/reference", name: "API", role: Role::Viewer },
];

/// These concern all of a team's links, and so are not for a key that is confined to a tag.
const OF_WHOLE_TEAM: [&str; 3] = ["/import", "/people", "/webhooks"];

fn document(Browser { authenticator, headers }: &Browser, status: StatusCode, title: &str, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" data-theme=[read_cookie(headers, "carom-theme")] data-base=(authenticator.dashboard_path) data-csrf=(authenticator.csrf_token(headers)) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="robots" content="noindex";
                title { (title) " · Carom" }
                link rel="icon" href={ (*FOLDER) "/icon.svg" };
                @for sheet in ["base", "parts", "stats"] { link rel="stylesheet" href={ (*FOLDER) "/" (sheet) ".css" }; }
                script type="module" src={ (*FOLDER) "/main.js" } {}
            }
            body {
                (body)
                noscript { p.alert { "The dashboard needs JavaScript to change anything." } }
                div #notices role="status" {}
            }
        }
    };
    (status, Html(links_beneath(&authenticator.dashboard_path, page.into_string()))).into_response()
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src={ (*FOLDER) "/icon.svg" } alt="" width="28" height="28"; "Carom" } }
}

pub fn frame(viewer: &Viewer, page: Page, suggestions: Markup) -> Response {
    let (status, caller) = (page.as_ref().map_or_else(Problem::status_code, |_| StatusCode::OK), &viewer.caller);
    let (title, content) = page.unwrap_or_else(|problem| {
        let title = if status == StatusCode::NOT_FOUND { "Not found" } else { "This page cannot be shown" };
        (title.into(), html! { (empty("Abuse", title, html! { span #failure { (in_own_words(&problem)) } " " a href="/" { "Back to the links" } })) })
    });
    let here = if viewer.uri.path() == "/link" { "/" } else { viewer.uri.path() };
    let is_shown = |section: &&Section| {
        caller.role.is_at_least(section.role) && (caller.tag.is_none() || !OF_WHOLE_TEAM.contains(&section.path))
    };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.side data-team=(encoded(&caller.owner)) data-user=(caller.author()) {
            (brand())
            @if caller.teams.len() > 1 {
                select data-switch-team aria-label="Team" autocomplete="off" { (options(caller.teams.keys().map(|owner| (owner.as_str(), owner.as_str())), &caller.owner)) }
            }
            nav aria-label="Sections" {
                @for section in SECTIONS.iter().filter(is_shown) {
                    a href=(section.path) aria-current=[(section.path == here).then_some("page")] { (icon(section.name)) (section.name) }
                }
            }
            div.account {
                span.who { b title=(caller.author()) { (caller.author()) } small { (caller.role.name()) @if caller.author() != caller.owner { " in " bdi { (caller.owner) } } } }
                button.quiet type="button" data-switch-theme aria-label="Switch between light and dark" title="Light or dark" { (icon("Theme")) }
                form method="post" action=(NO_SCRIPT) data-api="POST /sign-out" data-reload { button.quiet aria-label="Sign out" title="Sign out" { (icon("Leave")) } }
            }
        }
        main #main tabindex="-1" { (content) }
        (suggestions)
    };
    document(&viewer.browser, status, &title, body)
}

/// A sentence, without the name of the API's parameter before it.
fn in_own_words(problem: &Problem) -> String {
    match (problem.status_code(), problem.detail.split_once(": ")) {
        (StatusCode::UNPROCESSABLE_ENTITY, Some(("q", cause))) => format!("The search {cause}."),
        (StatusCode::UNPROCESSABLE_ENTITY, _) => "A part of this address is mistyped, or out of date.".into(),
        (StatusCode::NOT_FOUND, Some(("code", _))) => "There is no such link in this team.".into(),
        _ => {
            let text = problem.detail.trim_end_matches('.');
            text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).chain(['.']).collect()
        }
    }
}

/// A small page for someone who may not have signed in.
pub fn door(browser: &Browser, status: StatusCode, title: &str, content: Markup) -> Response {
    document(browser, status, title, html! { main.door { div.card { (brand()) h1 { (title) } (content) } } })
}

/// A whole page without the menu.
pub fn public_page(browser: &Browser, title: &str, content: Markup) -> Response {
    document(browser, StatusCode::OK, title, html! { main #main.public { (content) } })
}

/// Nothing, on a server that has no provider.
pub fn single_sign_on(browser: &Browser) -> Markup {
    html! {
        @if browser.authenticator.auth.provider().is_ok() {
            form method="post" action=(NO_SCRIPT) data-api="POST /oidc/start" { button.primary.wide { "Continue with single sign-on" } (alert()) }
        }
    }
}

pub fn sign_in_page(browser: &Browser, problem: Option<&Problem>) -> Response {
    let content = html! {
        @if let Some(problem) = problem { p.alert #failure role="alert" { (problem.detail) } }
        (single_sign_on(browser))
        form.stack #sign-in method="post" action=(NO_SCRIPT) data-api="POST /sign-in" data-reload {
            label { "Email address" input type="email" name="email" autocomplete="username"; }
            label { "Password" input type="password" name="password" autocomplete="current-password"; }
            p.hint { "Or, in their place:" }
            label { "Key" input type="password" name="key" autocomplete="off" placeholder="carom_…"; }
            (alert())
            button.wide.primary[browser.authenticator.auth.provider().is_err()] { "Sign in" }
        }
        p.hint { "A manager of your team can make you a link for a new password. On the server, " code { "carom dashboard" } " prints a link that signs you in." }
    };
    door(browser, problem.map_or(StatusCode::OK, Problem::status_code), "Sign in", content)
}

pub fn not_found_page(browser: &Browser) -> Response {
    door(
        browser,
        StatusCode::NOT_FOUND,
        "Not found",
        html! { p { "No page has this address. " a href="/" { "Go to the links" } "." } },
    )
}

/// The reply to a form that was sent without the scripts. Its fields are not read.
pub async fn no_script_page(browser: Browser) -> Response {
    let content = html! {
        p { "That form needs the dashboard's scripts, and they had not loaded. Allow JavaScript for this site, and " a href="/" { "try again" } "." }
        p.hint { "To look around without scripts, sign in with the link that " code { "carom dashboard" } " prints." }
    };
    door(&browser, StatusCode::BAD_REQUEST, "Nothing was done", content)
}
