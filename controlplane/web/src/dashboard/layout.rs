//! What is around every page, and the page that stands in for all of them until someone has signed in.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use carom_model::access::Role;
use maud::{DOCTYPE, Markup, html};

use super::assets::FOLDER;
use super::viewer::Browser;
use super::widgets::{alert, empty, icon};
use super::{NO_SCRIPT, Page, Viewer};
use crate::authenticator::read_cookie;
use crate::problem::Problem;

pub struct Section {
    pub path: &'static str,
    name: &'static str,
    /// The lowest role that sees it in the menu.
    role: Role,
}

pub const SECTIONS: [Section; 9] = [
    Section { path: "/", name: "Links", role: Role::Viewer },
    Section { path: "/stats", name: "Stats", role: Role::Viewer },
    Section { path: "/import", name: "Import", role: Role::Member },
    Section { path: "/domains", name: "Domains", role: Role::Admin },
    Section { path: "/webhooks", name: "Webhooks", role: Role::Member },
    Section { path: "/keys", name: "Keys", role: Role::Admin },
    Section { path: "/abuse", name: "Abuse", role: Role::Admin },
    Section { path: "/fleet", name: "Fleet", role: Role::Admin },
    Section { path: "/reference", name: "API", role: Role::Viewer },
];

fn document(Browser { authenticator, headers }: &Browser, status: StatusCode, title: &str, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" data-theme=[read_cookie(headers, "carom-theme")] data-csrf=(authenticator.csrf_token(headers)) {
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
    (status, Html(page.into_string())).into_response()
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src={ (*FOLDER) "/icon.svg" } alt="" width="28" height="28"; "Carom" } }
}

pub fn frame(viewer: &Viewer, page: Page) -> Response {
    let status = page.as_ref().map_or_else(Problem::status_code, |_| StatusCode::OK);
    let (title, content) = page.unwrap_or_else(|problem| {
        let title = if status == StatusCode::NOT_FOUND { "Not found" } else { "This page cannot be shown" };
        (title.into(), html! { div #results data-region { (empty("Abuse", title, html! { (problem.detail) ". " a href="/" { "Back to the links" } })) } })
    });
    let here = if viewer.uri.path() == "/link" { "/" } else { viewer.uri.path() };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.side {
            (brand())
            nav aria-label="Sections" {
                @for section in SECTIONS.iter().filter(|section| viewer.caller.role as u8 <= section.role as u8) {
                    a href=(section.path) aria-current=[(section.path == here).then_some("page")] { (icon(section.name)) (section.name) }
                }
            }
            div.account {
                span.who { b { (viewer.caller.owner) } small { (viewer.caller.role.name()) } }
                button.quiet type="button" data-switch-theme aria-label="Switch between light and dark" title="Light or dark" { (icon("Theme")) }
                form method="post" action=(NO_SCRIPT) data-api="POST /sign-out" data-reload { button.quiet aria-label="Sign out" title="Sign out" { (icon("Leave")) } }
            }
        }
        main #main tabindex="-1" { (content) }
    };
    document(&viewer.browser, status, &title, body)
}

pub fn sign_in_page(browser: &Browser, problem: Option<&Problem>) -> Response {
    let has_oidc = browser.authenticator.auth.oidc.is_some();
    let body = html! {
        main.door #sign-in {
            div.card {
                (brand())
                h1 { "Sign in" }
                @if let Some(problem) = problem { p.alert role="alert" { (problem.detail) } }
                @if has_oidc {
                    form method="post" action=(NO_SCRIPT) data-api="POST /oidc/start" { button.primary.wide { "Continue with single sign-on" } (alert()) }
                    p.hint { "Or use a key." }
                }
                form.stack method="post" action=(NO_SCRIPT) data-api="POST /sign-in" data-reload {
                    label { "Key" input type="password" name="key" required autofocus[!has_oidc] autocomplete="current-password" placeholder="carom_…"; }
                    (alert())
                    button.wide.primary[!has_oidc] { "Sign in" }
                }
                p.hint { "No key at hand? On the server, " code { "carom dashboard" } " prints a link that signs you in." }
            }
        }
    };
    document(browser, problem.map_or(StatusCode::OK, Problem::status_code), "Sign in", body)
}

/// The reply to a form that was sent without the scripts. Its fields are not read.
pub async fn no_script_page(browser: Browser) -> Response {
    let body = html! {
        main.door {
            div.card {
                (brand())
                h1 { "Nothing was done" }
                p { "That form needs the dashboard's scripts, and they had not loaded. Allow JavaScript for this site, and " a href="/" { "try again" } "." }
                p.hint { "To look around without scripts, sign in with the link that " code { "carom dashboard" } " prints." }
            }
        }
    };
    document(&browser, StatusCode::BAD_REQUEST, "Nothing was done", body)
}
