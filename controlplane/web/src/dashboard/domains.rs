//! The page of domains.

use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use super::widgets::{action, alert, badge, heading};
use super::{NO_SCRIPT, Page, Viewer};

#[derive(Deserialize)]
struct Domains {
    domains: Vec<Domain>,
}

#[derive(Deserialize)]
struct Domain {
    host: String,
    default: bool,
    https_record: Option<String>,
    root_url: Option<String>,
    not_found_url: Option<String>,
    expired_url: Option<String>,
    robots_txt: Option<String>,
    apple_app_site_association: Option<Value>,
    assetlinks: Option<Value>,
}

pub async fn page(viewer: &Viewer) -> Page {
    viewer.caller.require_admin()?;
    let Domains { domains } = viewer.get("/v1/domains").await?;
    let content = html! {
        (heading("Domains", "Each has codes of its own. Point its DNS at the edges."))
        form.card method="post" action=(NO_SCRIPT) data-api="POST /v1/domains" data-done="Added." autocomplete="off" {
            div.line.inputs { label { "Host" input name="host" required placeholder="go.example" autocapitalize="off"; } button.primary { "Add a domain" } }
            (alert())
        }
        div #results data-region { @for domain in &domains { (card(domain, domains.len() == 1)) } }
    };
    Ok(("Domains".into(), content))
}

fn card(domain: &Domain, is_open: bool) -> Markup {
    let route = format!("/v1/domains/{}", super::viewer::encoded(&domain.host));
    let pages = [
        ("root_url", "The bare domain leads to", &domain.root_url),
        ("not_found_url", "An unknown code leads to", &domain.not_found_url),
        ("expired_url", "An expired link leads to", &domain.expired_url),
    ];
    let files = [
        ("apple_app_site_association", "apple-app-site-association, for iOS", &domain.apple_app_site_association),
        ("assetlinks", "assetlinks.json, for Android", &domain.assetlinks),
    ];
    html! {
        details.card id={ "domain-" (domain.host) } open[is_open] {
            summary { b { (domain.host) } " " @if domain.default { (badge("default")) } }
            form.stack method="post" action=(NO_SCRIPT) data-api={ "PATCH " (route) } data-done="Saved." autocomplete="off" {
                div.grid.thirds {
                    @for (name, label, url) in pages { label { (label) input name=(name) value=[url] inputmode="url" placeholder="An error page"; } }
                    label { "robots.txt" textarea name="robots_txt" rows="4" placeholder="User-agent: *\nDisallow:" { (domain.robots_txt.as_deref().unwrap_or_default()) } }
                    @for (name, label, json) in files { label { (label) textarea name=(name) data-kind="json" rows="4" spellcheck="false" { @if let Some(json) = json { (format!("{json:#}")) } } } }
                }
                (alert())
                button.primary { "Save" }
            }
            @if let Some(record) = &domain.https_record {
                label { "If visitors reach the edges directly, this DNS record lets their first visit use HTTP/3" input readonly value=(record); }
            }
            @if !domain.default { div.aside { (action("Delete", &format!("DELETE {route}"), "Deleted.", Some("Delete this domain? That works only while it has no links."))) } }
        }
    }
}
