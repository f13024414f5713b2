//! The first page: making a link, and the list of them.

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::editor::{self, Settings};
use super::viewer::{address, encoded};
use super::widgets::{alert, badge, bare, copy_button, empty, grouped, icon, options};
use super::{NO_SCRIPT, Page, Viewer};

const FILTERS: [&str; 5] = ["q", "tag", "status", "domain", "owner"];
const STATUSES: [(&str, &str); 7] = [
    ("", "Any status"),
    ("active", "Active"),
    ("scheduled", "Scheduled"),
    ("expired", "Expired"),
    ("exhausted", "Used up"),
    ("revoked", "Revoked"),
    ("blocked", "Blocked"),
];

#[derive(Deserialize)]
pub struct Link {
    pub code: String,
    pub domain: String,
    pub short_url: String,
    pub owner: String,
    pub status: String,
    pub version: u64,
    pub created_at: Timestamp,
    pub clicks: u64,
    pub visits: Option<u64>,
    pub block_reason: Option<String>,
    #[serde(flatten)]
    pub settings: Settings,
}

impl Link {
    /// The link's route in the API. It has a query, so more parameters follow an `&`.
    pub fn route(&self, action: &str) -> String {
        route(&self.code, &self.domain, action)
    }

    pub fn page(&self) -> String {
        link_page(&self.code, &self.domain)
    }

    /// The short address, with its code as it was typed.
    pub fn name(&self) -> Markup {
        html! { span.host { (bare(&self.short_url).split('/').next().unwrap_or_default()) "/" } (self.code) }
    }

    pub fn qr_code(&self) -> Markup {
        html! {
            figure.qr {
                img src={ (self.route("/qr")) "&track=true" } alt="QR code" width="132" height="132";
                figcaption { @for format in ["svg", "png"] { a href={ (self.route("/qr")) "&track=true&format=" (format) } download={ (self.code) "." (format) } { (format.to_uppercase()) } } }
            }
        }
    }
}

pub fn link_page(code: &str, domain: &str) -> String {
    address("/link", [("code", code), ("domain", domain)])
}

pub fn route(code: &str, domain: &str, action: &str) -> String {
    address(&format!("/v1/links/{}{action}", encoded(code)), [("domain", domain)])
}

#[derive(Deserialize)]
struct List {
    links: Vec<Link>,
    next_cursor: Option<String>,
}

pub async fn page(viewer: &Viewer) -> Page {
    let (domains, mut filters) = (viewer.domains.hosts(), FILTERS.map(|name| (name, viewer.parameter(name))));
    // Someone who pastes a whole short link into the search means its code.
    filters[0].1 = bare(filters[0].1)
        .split_once('/')
        .filter(|(host, _)| viewer.domains.find(host).is_some())
        .map_or(filters[0].1, |(_, code)| code);
    let list: List =
        viewer.get(&address("/v1/links", filters.into_iter().chain([("cursor", viewer.parameter("cursor"))]))).await?;
    let made = match viewer.parameter("made") {
        "" => None,
        code => viewer.get::<Link>(&route(code, viewer.parameter("in"), "")).await.ok(),
    };
    let is_filtered = filters.iter().any(|filter| !filter.1.is_empty());
    let content = html! {
        h1.unseen { "Links" }
        @if viewer.may_write() { (maker(viewer, &domains)) }
        div #made data-region { @if let Some(link) = &made { (result(link)) } }
        section.card.flush aria-label="Links" {
            (filter_form(viewer, &domains))
            div #results data-region {
                @if !list.links.is_empty() { (rows(viewer, &list)) }
                @else if is_filtered { (empty("Search", "No link matches", html! { "Try fewer words, or " a href="/" { "show all links" } "." })) }
                @else if viewer.may_write() { (empty("Links", "No links yet", html! { "Paste an address above, or " a href="/import" { "bring your links over" } " from another shortener." })) }
                @else { (empty("Links", "No links yet", html! { "This key can see its owner's links, once there are some." })) }
            }
        }
    };
    Ok(("Links".into(), content))
}

fn maker(viewer: &Viewer, domains: &[String]) -> Markup {
    html! {
        form.card.maker method="post" action=(NO_SCRIPT) data-api="POST /v1/links" data-next="/?made={code}&in={domain}" data-focus="#made [data-copy]" autocomplete="off" {
            div.line {
                input #paste name="url" required autofocus[viewer.uri.query().is_none()] inputmode="url" autocapitalize="off" spellcheck="false" aria-label="Long address" placeholder="Paste a long address";
                button.primary { "Shorten" }
            }
            (alert())
            details {
                summary { "Choose the code, and more" }
                div.grid {
                    label { "Code" input name="alias" placeholder="Generated if empty" maxlength="128" autocapitalize="off"; }
                    label { "Domain" select name="domain" { (options(domains.iter().map(|host| (host.as_str(), host.as_str())), &domains[0])) } }
                }
                (editor::fields(viewer, &Settings::default()))
                button.primary { "Shorten with these" }
            }
        }
    }
}

fn result(link: &Link) -> Markup {
    html! {
        section.card.made aria-label="Your short link" {
            div {
                p.hint { "Your short link is ready" }
                a.short href=(link.short_url) target="_blank" rel="noreferrer" { (link.name()) }
                p.target { (link.settings.url) }
                div.line {
                    button.primary type="button" data-copy=(link.short_url) { (icon("Copy")) "Copy" }
                    a.button href=(link.page()) { "Edit and see clicks" }
                }
            }
            (link.qr_code())
        }
    }
}

fn filter_form(viewer: &Viewer, domains: &[String]) -> Markup {
    let domains = domains.iter().map(|host| (host.as_str(), host.as_str()));
    html! {
        form.filters role="search" action="/" data-filter autocomplete="off" {
            label.search { (icon("Search")) input #search type="search" name="q" value=(viewer.parameter("q")) aria-label="Search" placeholder="Search" maxlength="2048"; kbd { "/" } }
            input name="tag" value=(viewer.parameter("tag")) aria-label="Tag" placeholder="Tag";
            @if viewer.caller.is_admin() { input name="owner" value=(viewer.parameter("owner")) aria-label="Owner" placeholder="Owner"; }
            select name="status" aria-label="Status" { (options(STATUSES, viewer.parameter("status"))) }
            @if domains.len() > 1 { select name="domain" aria-label="Domain" { (options([("", "Any domain")].into_iter().chain(domains), viewer.parameter("domain"))) } }
        }
    }
}

fn rows(viewer: &Viewer, list: &List) -> Markup {
    let bulk =
        [("tag", "Add tag"), ("untag", "Remove tag"), ("revoke", "Revoke"), ("restore", "Restore"), ("block", "Block")];
    html! {
        @if viewer.may_write() {
            div.bulk {
                label.check { input type="checkbox" data-select-all; span data-selected { "Select all" } }
                div.line data-bulk-actions hidden { @for (name, label) in &bulk[..4 + usize::from(viewer.caller.is_admin())] { button type="button" data-bulk=(name) { (label) } } }
            }
        }
        ul.links { @for link in &list.links { (row(viewer, link)) } }
        @if list.next_cursor.is_some() || !viewer.parameter("cursor").is_empty() {
            nav.pages aria-label="Pages" {
                @if !viewer.parameter("cursor").is_empty() { a.button href=(viewer.here_with("cursor", "")) { "Newest" } }
                @if let Some(cursor) = &list.next_cursor { a.button href=(viewer.here_with("cursor", cursor)) { "Older" } }
            }
        }
    }
}

fn row(viewer: &Viewer, link: &Link) -> Markup {
    let settings = &link.settings;
    let marks = [
        (settings.has_password, "password"),
        (!settings.rules.is_empty(), "rules"),
        (!settings.split.is_empty(), "split"),
        (settings.max_visits.is_some(), "limited"),
    ];
    html! {
        li {
            @if viewer.may_write() { input type="checkbox" data-link=(link.route("")) aria-label={ "Select " (link.code) }; }
            div.about {
                div.line {
                    a.short href=(link.page()) { (link.name()) }
                    (copy_button(&link.short_url))
                    @if link.status != "active" { (badge(&link.status)) }
                    @for (_, mark) in marks.iter().filter(|mark| mark.0) { (badge(mark)) }
                    @for tag in &settings.tags { a.tag href=(viewer.here_with("tag", tag)) { (tag) } }
                }
                p.target { @if let Some(title) = &settings.title { bdi { (title) } " · " } (bare(&settings.url)) }
            }
            div.figures {
                span { b { (grouped(link.clicks)) } @if link.clicks == 1 { " click" } @else { " clicks" } }
                small { @if link.owner != viewer.caller.owner { bdi { (link.owner) } " · " } (viewer.date(link.created_at)) }
            }
        }
    }
}
