//! The page of domains: where each leads, how its codes look, and what its visitors' pages say.

use std::collections::BTreeMap;

use carom_model::brand::PagesView;
use carom_model::limits::PAGE_TEXT_CHARS;
use carom_wire::PAGE_TEXTS;
use maud::{Markup, html};

use super::editor::{RowSet, row_set};
use super::widgets::{action, alert, badge, counted, grouped, heading, options};
use super::{NO_SCRIPT, Page, Viewer};
use crate::api::domains::{CodeSpace, DomainList, DomainView};
use crate::own_api::encoded;

const ALPHABETS: [(&str, &str); 3] = [
    ("base62", "Letters of both cases, and digits"),
    ("lowercase", "Small letters and digits"),
    ("unambiguous", "No look-alikes, for print and SMS"),
];

pub async fn page(viewer: &Viewer) -> Page {
    viewer.caller.require_admin()?;
    let DomainList { domains } = viewer.get("/v1/domains").await?;
    let content = html! {
        (heading("Domains", "Each has codes of its own. Point its DNS at the edges."))
        form.card method="post" action=(NO_SCRIPT) data-api="POST /v1/domains" data-done="Added." data-open="domain-{host}" autocomplete="off" {
            div.line.inputs { label { "Host" input name="host" required placeholder="go.example" autocapitalize="off"; } button.primary { "Add a domain" } }
            (alert())
        }
        div #results data-region { (counted(domains.len(), "domain")) @for domain in &domains { (domain_card(domain, domains.len() == 1)) } }
    };
    Ok(("Domains".into(), content))
}

fn domain_card(domain: &DomainView, is_open: bool) -> Markup {
    let route = format!("/v1/domains/{}", encoded(&domain.host));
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
            summary { b { bdi { (domain.display_host) } } " " @if domain.default { (badge("default")) } }
            form.stack method="post" action=(NO_SCRIPT) data-api={ "PATCH " (route) } data-done="Saved." autocomplete="off" {
                div.grid.thirds {
                    @for (name, label, url) in pages { label { (label) input name=(name) value=[url] inputmode="url" placeholder="An error page"; } }
                    label { "robots.txt" textarea name="robots_txt" rows="4" placeholder="User-agent: *\nDisallow:" { (domain.robots_txt.as_deref().unwrap_or_default()) } }
                    @for (name, label, json) in files { label { (label) textarea name=(name) data-kind="json" rows="4" spellcheck="false" { @if let Some(json) = json { (format!("{json:#}")) } } } }
                }
                p.hint { "In the address for an unknown code, {path} stands for the path that was asked for." }
                label.check { input type="checkbox" name="www" checked[domain.www]; "Also answer with www. before it" }
                label.check { input type="checkbox" name="cors" checked[domain.cors]; "Let scripts of other sites follow its links" }
                label.check { input type="checkbox" name="old_addresses" checked[domain.old_addresses]; "Match the addresses of a moved site: with their query, and with or without a final slash" }
                (codes(domain))
                (visitors_pages(domain.pages.as_ref().unwrap_or(&PagesView::default())))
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

fn codes(domain: &DomainView) -> Markup {
    let CodeSpace { length, possible, issued } = domain.codes;
    let large =
        |number: f64| if number < 1e15 { grouped(number as u64) } else { format!("over 10^{}", number.log10() as u32) };
    let one_in = |links: u64| large((possible / links as f64).max(1.0));
    html! {
        fieldset {
            legend { "Generated codes" }
            div.grid.thirds {
                label { "Length" input type="number" name="code_length" data-kind="number" min="4" max="16" required value=(domain.code_length); }
                label { "Characters" select name="code_alphabet" { (options(ALPHABETS, domain.code_alphabet.name())) } }
            }
            p.hint {
                @if length != domain.code_length { "That length is full. " }
                "There are " (large(possible)) " codes of " (length) " characters. "
                @if let Some(issued @ 1..) = issued { "About " (grouped(issued)) " are issued, so 1 guess in " (one_in(issued)) " finds a link. " }
                "With 100,000 links, 1 guess in " (one_in(100_000)) " would find one."
            }
        }
    }
}

fn visitors_pages(pages: &PagesView) -> Markup {
    let given = |field: &Option<Option<String>>| field.clone().flatten();
    let languages = pages.texts.iter().flatten().flatten().map(|(tag, texts)| translation(tag, texts));
    let about = "A visitor gets the language that their browser asks for. An empty text stays in English.";
    let set = RowSet { name: "pages.texts", title: "Texts", item: "Language", about, keyed_by: Some("language") };
    html! {
        fieldset {
            legend { "Pages for visitors" }
            p.hint { "These are shown for an unknown code, an expired link and a password." }
            div.grid.thirds {
                label { "Name" input name="pages.name" value=[given(&pages.name)] maxlength="128"; }
                label { "Colour" input name="pages.color" value=[given(&pages.color)] placeholder="#0a7d5c"; }
                label { "Language for everyone else" input name="pages.default_language" value=[given(&pages.default_language)] placeholder="en"; }
                label { "Logo" input type="file" accept="image/*" data-logo; input name="pages.logo" hidden; }
                @if let Some(logo) = given(&pages.logo) {
                    img.logo src=(logo) alt="The logo";
                    label.check { input type="checkbox" name="pages.logo" data-kind="remove"; "Remove the logo" }
                }
            }
        }
        (row_set(&set, languages, translation("", &BTreeMap::new())))
    }
}

fn translation(tag: &str, texts: &BTreeMap<String, Option<String>>) -> Markup {
    html! {
        label { "Language" input name="language" value=(tag) required placeholder="de, or pt-BR"; }
        @for (name, english) in PAGE_TEXTS {
            label.capital { (name.replace('_', " ")) input name=(name) value=[texts.get(name).cloned().flatten()] placeholder=(english) maxlength=(PAGE_TEXT_CHARS) dir="auto"; }
        }
    }
}
