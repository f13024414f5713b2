//! A report as the API shows it, in JSON and in CSV.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use carom_formats::spreadsheet;
use carom_model::domains::Domains;
use carom_model::refusal::Refusal;
use carom_model::time::timestamp;
use carom_service::clicks::{GroupReport, LinkReport, Period};
use carom_service::links::CountedLink;
use carom_stats::{Bucket, Dimension, LAST_MINUTE, Report, top};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Stands for all the values that are not listed.
pub const OTHER: &str = "other";

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Csv,
}

/// What a request has asked for, once its query is checked.
pub struct ReportOptions {
    pub period: Period,
    pub limit: usize,
    pub format: Format,
    /// When the request arrived. A series without an end stops here.
    pub now: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Stats)]
pub struct StatsView {
    /// Redirects of people.
    pub clicks: u64,
    /// Redirects of crawlers, previews, prefetches and scripts. Nothing else here includes them.
    pub bots: u64,
    /// Distinct pairs of address and browser, within 2%.
    pub uniques: u64,
    /// Clicks from before an import, which have no time. A link's own `clicks` includes them.
    pub imported_clicks: u64,
    /// The range that was summed, if one was given. It is wider where the finer roll-ups are no longer kept. With a
    /// filter, it begins later if earlier clicks have no rows.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub from: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub to: Option<Timestamp>,
    pub series: Vec<Point>,
    /// ISO 3166-1 codes, and `unknown`.
    pub countries: Vec<Share>,
    /// Sites, and `direct`.
    pub referrers: Vec<Share>,
    pub devices: Vec<Share>,
    pub browsers: Vec<Share>,
    pub systems: Vec<Share>,
    /// `qr` for visits whose query has `qr`, and `link` for the others.
    pub via: Vec<Share>,
    /// These three come from a visit's query, or else from that of its destination. A click without a value is `none`.
    pub utm_sources: Vec<Share>,
    pub utm_mediums: Vec<Share>,
    pub utm_campaigns: Vec<Share>,
    /// Where a link with rules, a split or an edited target has sent its visitors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destinations: Option<Vec<Share>>,
    /// The most clicked links. Only `/v1/stats` has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<Vec<TopLink>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Point {
    #[schema(value_type = String, format = DateTime)]
    pub start: Timestamp,
    pub clicks: u64,
}

/// One value of a breakdown. The most frequent come first, and `other` last.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Share {
    pub name: String,
    pub clicks: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TopLink {
    /// The short address.
    pub name: String,
    pub code: String,
    pub domain: String,
    pub url: String,
    pub title: Option<String>,
    pub clicks: u64,
}

impl StatsView {
    pub fn of_link(link: &LinkReport, options: &ReportOptions) -> Result<Self, Refusal> {
        Ok(Self {
            imported_clicks: link.imported_clicks,
            destinations: destinations(link),
            ..Self::new(&link.report, options)?
        })
    }

    pub fn of_group(group: GroupReport, domains: &Domains, options: &ReportOptions) -> Result<Self, Refusal> {
        let top_link = |CountedLink { link, clicks }| TopLink {
            name: domains.short_url(link.domain, link.code.as_str()),
            code: link.code.to_string(),
            domain: domains.host_of(link.domain),
            url: link.url,
            title: link.title,
            clicks,
        };
        let links = Some(group.top_links.into_iter().map(top_link).collect());
        Ok(Self { imported_clicks: group.imported_clicks, links, ..Self::new(&group.report, options)? })
    }

    fn new(report: &Report, options: &ReportOptions) -> Result<Self, Refusal> {
        let series = options.period.calendar.series(report, options.now.as_second() / 60)?;
        let point = |Bucket { start_minute, clicks }| Point { start: timestamp(start_minute * 60), clicks };
        let shares = |dimension| shares(report, dimension, options.limit);
        let from_second = (report.minutes.start * 60).max(report.rows_from_ms / 1000);
        Ok(Self {
            clicks: report.clicks,
            bots: report.bots,
            uniques: report.uniques.min(report.clicks),
            imported_clicks: 0,
            from: (from_second > 0).then(|| timestamp(from_second)),
            to: (report.minutes.end < LAST_MINUTE).then(|| timestamp(report.minutes.end * 60)),
            series: series.into_iter().map(point).collect(),
            countries: shares(Dimension::Country),
            referrers: shares(Dimension::Referrer),
            devices: shares(Dimension::Device),
            browsers: shares(Dimension::Browser),
            systems: shares(Dimension::System),
            via: shares(Dimension::Via),
            utm_sources: shares(Dimension::UtmSource),
            utm_mediums: shares(Dimension::UtmMedium),
            utm_campaigns: shares(Dimension::UtmCampaign),
            destinations: None,
            links: None,
        })
    }

    pub fn respond(self, options: &ReportOptions) -> Response {
        let Format::Csv = options.format else { return Json(self).into_response() };
        let totals = [
            ("clicks", self.clicks),
            ("bots", self.bots),
            ("uniques", self.uniques),
            ("imported_clicks", self.imported_clicks),
        ];
        let mut rows: Vec<_> = totals.map(|(name, count)| ("total", name.to_owned(), count)).into();
        // A spreadsheet knows no zones, so these are the times on the caller's own clock.
        let zone = &options.period.calendar.zone;
        let local = |point: &Point| zone.to_datetime(point.start).strftime("%Y-%m-%d %H:%M").to_string();
        rows.extend(self.series.iter().map(|point| ("series", local(point), point.clicks)));
        for (section, shares) in [
            ("country", self.countries),
            ("referrer", self.referrers),
            ("device", self.devices),
            ("browser", self.browsers),
            ("system", self.systems),
            ("via", self.via),
            ("utm_source", self.utm_sources),
            ("utm_medium", self.utm_mediums),
            ("utm_campaign", self.utm_campaigns),
            ("destination", self.destinations.unwrap_or_default()),
        ] {
            rows.extend(shares.into_iter().map(|share| (section, share.name, share.clicks)));
        }
        rows.extend(self.links.into_iter().flatten().map(|link| ("link", link.name, link.clicks)));
        csv(rows)
    }
}

#[derive(Serialize, ToSchema)]
pub struct UnknownCodes {
    /// All requests that got 404.
    requests: u64,
    /// The most frequent first.
    codes: Vec<UnknownCode>,
}

#[derive(Serialize, ToSchema)]
struct UnknownCode {
    /// The start of the path, without its slash.
    name: String,
    requests: u64,
}

impl UnknownCodes {
    pub fn respond(report: &Report, options: &ReportOptions) -> Response {
        let code =
            |(path, requests): (&[u8], u64)| UnknownCode { name: String::from_utf8_lossy(path).into(), requests };
        let codes: Vec<_> = top(report, Dimension::Path, options.limit).into_iter().map(code).collect();
        match options.format {
            Format::Json => Json(Self { requests: report.clicks, codes }).into_response(),
            Format::Csv => {
                let codes = codes.into_iter().map(|code| ("code", code.name, code.requests));
                csv([("total", "requests".to_owned(), report.clicks)].into_iter().chain(codes).collect())
            }
        }
    }
}

/// Returns the most frequent values of a dimension, and then the rest of the clicks as [`OTHER`].
fn shares(report: &Report, dimension: Dimension, limit: usize) -> Vec<Share> {
    let mut listed = top(report, dimension, limit);
    // A campaign may have that name itself.
    listed.retain(|(value, _)| *value != OTHER.as_bytes());
    let rest = report.clicks.saturating_sub(listed.iter().map(|value| value.1).sum());
    let listed = listed.into_iter().map(|(value, clicks)| Share { name: dimension.name_of(value), clicks });
    listed.chain((rest > 0).then(|| Share { name: OTHER.into(), clicks: rest })).collect()
}

/// Returns `None` if the link has only ever led to one address.
fn destinations(LinkReport { report, destinations, first_target, .. }: &LinkReport) -> Option<Vec<Share>> {
    let routed = top(report, Dimension::Destination, usize::MAX);
    let unrouted = report.clicks.saturating_sub(routed.iter().map(|value| value.1).sum());
    let named = routed.iter().map(|&(number, count)| {
        (number.try_into().ok().and_then(|number| destinations.numbered(u16::from_le_bytes(number))), count)
    });
    let mut clicks: BTreeMap<_, _> = destinations.link.destinations().map(|url| (url, 0)).collect();
    for (url, count) in named.chain([(Some(first_target.as_str()), unrouted)]).filter(|&(_, count)| count > 0) {
        *clicks.entry(url.unwrap_or(OTHER)).or_default() += count;
    }
    let mut shares: Vec<_> = clicks.into_iter().map(|(name, clicks)| Share { name: name.into(), clicks }).collect();
    shares.sort_by_key(|share| (share.name == OTHER, std::cmp::Reverse(share.clicks)));
    (shares.len() > 1).then_some(shares)
}

/// Each row has a section, a name and a count.
fn csv(rows: Vec<(&str, String, u64)>) -> Response {
    let rows = rows.into_iter().map(|(section, name, count)| [section.to_owned(), name, count.to_string()]);
    let body = spreadsheet::csv([["section", "name", "count"].map(String::from)].into_iter().chain(rows));
    let fields = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"stats.csv\""),
    ];
    (fields, body).into_response()
}
