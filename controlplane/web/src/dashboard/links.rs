//! The first page: making a link, and the list of them.

use std::collections::BTreeMap;

use carom_model::domains::in_its_own_script;
use carom_model::limits::COUNTED_LINKS;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::editor::{self, Settings, Surroundings};
use super::widgets::{alert, badge, bare, copy_button, counted, domain_options, empty, grouped, icon, options, pages};
use super::{NO_SCRIPT, Page, Viewer, people, routing, typed};
use crate::own_api::{address, link_route};

const FILTERS: [&str; 6] = ["q", "metadata", "tag", "status", "domain", "owner"];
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
    recent_clicks: Option<Vec<u64>>,
    #[serde(flatten)]
    pub settings: Settings,
}

impl Link {
    /// The link's route in the API. It has a query, so more parameters follow an `&`.
    pub fn route(&self, action: &str) -> String {
        link_route(&self.code, &self.domain, action)
    }

    pub fn page(&self) -> String {
        link_page(&self.code, &self.domain)
    }

    /// The short address, with its code as it was typed.
    pub fn name(&self) -> Markup {
        let parts: Vec<_> = bare(&self.short_url).split('/').collect();
        let code = self.code.strip_prefix('/').filter(|_| self.code == carom_link::ROOT_CODE).unwrap_or(&self.code);
        let base = parts[..parts.len().saturating_sub(code.split('/').count()).max(1)].join("/");
        html! { span.host { (base.replacen(&self.domain, &in_its_own_script(&self.domain), 1)) "/" } (code) }
    }

    /// `show` renders one address.
    pub fn destinations(&self, viewer: &Viewer, show: impl Fn(&str) -> Markup) -> Markup {
        routing::destinations(viewer, &self.settings.url, &self.settings.rules, &self.settings.split, show)
    }

    pub fn qr_code(&self) -> Markup {
        html! {
            figure.qr data-keep data-key=(self.route("/qr")) {
                img src={ (self.route("/qr")) "&track=true" } alt="QR code" width="132" height="132";
                figcaption { @for format in ["svg", "png"] { a href={ (self.route("/qr")) "&track=true&format=" (format) } download={ (self.code) "." (format) } { (format.to_uppercase()) } } }
            }
        }
    }
}

pub fn link_page(code: &str, domain: &str) -> String {
    address("/link", [("code", code), ("domain", domain)])
}

#[derive(Deserialize)]
struct List {
    links: Vec<Link>,
    total: u32,
    next_cursor: Option<String>,
}

pub async fn page(viewer: &Viewer, knows_countries: bool) -> Page {
    let (domains, text, tags) = (viewer.domains.hosts(), typed::search_text(viewer), typed::tags(viewer).await);
    let more_tags = tags.get(1..).unwrap_or_default().join(",");
    let meant = [("q", text.as_str()), ("tag", tags.first().map_or("", String::as_str)), ("tags", &more_tags)];
    let reference = viewer.parameter("metadata").replacen(": ", ":", 1);
    let as_given = ["status", "domain", "owner"].map(|name| (name, viewer.parameter(name)));
    let filter: BTreeMap<_, _> = meant
        .into_iter()
        .chain(as_given)
        .chain([("metadata", &reference[..])])
        .filter(|pair| !pair.1.is_empty())
        .collect();
    let counted_links = COUNTED_LINKS.to_string();
    let paging = [
        ("count", "true"),
        ("count_limit", &counted_links),
        ("recent", "true"),
        ("sort", viewer.parameter("sort")),
        ("cursor", viewer.parameter("cursor")),
    ];
    let list: List = viewer.get(&address("/v1/links", filter.clone().into_iter().chain(paging))).await?;
    let surroundings = Surroundings::of(viewer, knows_countries).await;
    let has_admin_key = viewer.caller.is_admin() && viewer.caller.member.is_none();
    let offers_account = has_admin_key && !viewer.browser.authenticator.auth.roster.has_people().await?;
    let made = match viewer.parameter("made") {
        "" => None,
        code => viewer.get::<Link>(&link_route(code, viewer.parameter("in"), "")).await.ok(),
    };
    let is_filtered = FILTERS.iter().chain(&["cursor"]).any(|name| !viewer.parameter(name).is_empty());
    let content = html! {
        h1.unseen { "Links" }
        @if viewer.may_write() { (maker(viewer, &domains, &surroundings)) }
        div #made data-region data-perishable { @if let Some(link) = &made { (result(viewer, link)) } }
        section.card.flush aria-label="Links" {
            (filter_form(viewer, &domains))
            div #results data-region data-perishable {
                @if !list.links.is_empty() { (rows(viewer, &list, &filter)) }
                @else if is_filtered { (empty("Search", "No link matches", html! { "Try fewer words, or " a href="/" { "show all links" } "." })) }
                @else if viewer.may_write() { (empty("Links", "No links yet", html! { "Paste an address above, or " a href="/import" { "bring your links over" } " from another shortener." })) }
                @else { (empty("Links", "No links yet", html! { "This key can see its owner's links, once there are some." })) }
            }
        }
        @if offers_account { (people::first_account()) }
    };
    Ok(("Links".into(), content))
}

fn maker(viewer: &Viewer, domains: &[String], surroundings: &Surroundings) -> Markup {
    html! {
        form.card.maker method="post" action=(NO_SCRIPT) data-api="POST /v1/links" data-next="/?made={code}&in={domain}" data-focus="#made [data-copy]" data-done-unseen="Your short link is {short_url}" autocomplete="off" {
            div.line {
                input #paste name="url" required autofocus[viewer.uri.query().is_none()] inputmode="url" autocapitalize="off" spellcheck="false" aria-label="Long address" placeholder="Paste a long address";
                button.primary { "Shorten" }
            }
            (alert())
            details {
                summary { "Choose the code, and more" }
                div.grid {
                    label { "Code" input name="alias" placeholder="Generated if empty" maxlength="128" autocapitalize="off"; }
                    label { "Domain" select name="domain" { (domain_options(domains, &domains[0])) } }
                }
                (editor::fields(viewer, &Settings::default(), surroundings))
                button.primary { "Shorten with these" }
            }
        }
    }
}

fn result(viewer: &Viewer, link: &Link) -> Markup {
    html! {
        section.card.made aria-label="Your short link" {
            div {
                p.hint { "Your short link is ready" }
                a.short href=(link.short_url) target="_blank" rel="noreferrer" { (link.name()) }
                (link.destinations(viewer, |url| html! { (url) }))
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
    html! {
        form.filters role="search" action="/" data-filter autocomplete="off" {
            label.search { (icon("Search")) input #search type="search" name="q" value=(viewer.parameter("q")) aria-label="Search" placeholder="Search" maxlength="2048"; kbd { "/" } }
            input name="tag" value=(viewer.parameter("tag")) aria-label="Tag" list="tags" placeholder="Tag";
            @if viewer.caller.is_admin() { input name="owner" value=(viewer.parameter("owner")) aria-label="Owner" list="owners" placeholder="Owner"; }
            input name="metadata" value=(viewer.parameter("metadata")) aria-label="Reference, as name:value" placeholder="name:value" autocapitalize="off";
            select name="status" aria-label="Status" { (options(STATUSES, viewer.parameter("status"))) }
            @if domains.len() > 1 { select name="domain" aria-label="Domain" { option value="" { "Any domain" } (domain_options(domains, viewer.parameter("domain"))) } }
            select name="sort" aria-label="Order" { (options([("", "Newest first"), ("clicks", "Most clicked")], viewer.parameter("sort"))) }
        }
    }
}

fn rows(viewer: &Viewer, list: &List, filter: &BTreeMap<&str, &str>) -> Markup {
    let bulk =
        [("tag", "Add tag"), ("untag", "Remove tag"), ("revoke", "Revoke"), ("restore", "Restore"), ("block", "Block")];
    html! {
        @if list.total > COUNTED_LINKS { p.count { "More than " (grouped(COUNTED_LINKS.into())) " links" } } @else { (counted(list.total as usize, "link")) }
        @if viewer.may_write() {
            div.bulk data-matching=(serde_json::json!(filter)) {
                label.check { input type="checkbox" aria-label="Select all" data-select-all; span data-selected { "Select all" } }
                div.line data-bulk-actions hidden { @for (name, label) in &bulk[..4 + usize::from(viewer.caller.is_admin())] { button type="button" data-bulk=(name) { (label) } } button type="button" data-bulk="move" { "Replace host" } }
                @if list.total as usize > list.links.len() {
                    button.quiet type="button" data-select-matching hidden { "Select all " @if list.total <= COUNTED_LINKS { (grouped(list.total.into())) " " } "that match" }
                }
            }
        }
        ul.links { @for link in &list.links { (row(viewer, link)) } }
        (pages(viewer, list.next_cursor.as_deref()))
    }
}

fn row(viewer: &Viewer, link: &Link) -> Markup {
    let settings = &link.settings;
    let marks = [
        (settings.has_password, "password"),
        (!settings.rules.is_empty(), "rules"),
        (!settings.split.is_empty(), "split"),
        (settings.max_visits.is_some(), "limited"),
        (settings.card.is_some(), "card"),
    ];
    html! {
        li data-key=(link.route("")) {
            @if viewer.may_write() { input type="checkbox" data-link=(link.route("")) aria-label={ "Select " (link.code) }; }
            div.about {
                div.line {
                    a.short href=(link.page()) { (link.name()) }
                    (copy_button(&link.short_url))
                    @if link.status != "active" { (badge(&link.status)) }
                    @for (_, mark) in marks.iter().filter(|mark| mark.0) { (badge(mark)) }
                    @for tag in &settings.tags { a.tag href=(viewer.here_with("tag", tag)) { (tag) } }
                }
                p.target { @if let Some(title) = &settings.title { bdi { (title) } " · " } (bare(settings.split.first().map_or(&settings.url, |arm| &arm.url))) @if settings.split.len() > 1 { " and " (settings.split.len() - 1) " more" } }
            }
            div.figures {
                span { @if let Some(days) = &link.recent_clicks { (sparkline(days)) } b { (grouped(link.clicks)) } @if link.clicks == 1 { " click" } @else { " clicks" } }
                small { @if link.owner != viewer.caller.owner { bdi { (link.owner) } " · " } (viewer.date(link.created_at)) }
            }
        }
    }
}

/// A bar for each of the last days.
fn sparkline(days: &[u64]) -> Markup {
    let (most, about) = (
        days.iter().max().copied().unwrap_or(0),
        format!("{} in the last {} days", grouped(days.iter().sum()), days.len()),
    );
    html! {
        @if most > 0 {
            svg.spark viewBox={ "0 0 " (4 * days.len()) " 12" } role="img" aria-label=(about) {
                title { (about) }
                @for (place, clicks) in days.iter().enumerate() {
                    @let height = 1 + (11 * clicks).div_ceil(most);
                    rect x=(4 * place) y=(12 - height) width="3" height=(height) {}
                }
            }
        }
    }
}
