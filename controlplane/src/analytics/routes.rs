//! The routes that answer questions about clicks.

use axum::extract::State;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::question::{StatsQuery, given, owner_in_view};
use super::view::{StatsView, TopLink, UnknownCodes, top};
use super::{Dimension, Subject};
use crate::control::App;
use crate::http::{PathText, Problem, Query};
use crate::keys::Caller;
use crate::links::{DomainQuery, Link, visible_link};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(link_stats)).routes(routes!(all_stats)).routes(routes!(unknown_codes))
}

/// A link's clicks
#[utoipa::path(get, path = "/v1/links/{code}/stats", tag = "stats", params(("code" = String, Path), StatsQuery),
    responses((status = 200, description = "Its clicks within the range.", content((StatsView = "application/json"), (String = "text/csv")))))]
async fn link_stats(
    State(app): State<App>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<StatsQuery>,
) -> Result<Response, Problem> {
    let wishes = query.unfiltered()?.check()?;
    let mut link = visible_link(&app, &caller, &code, &DomainQuery { domain: query.domain }).await?;
    app.archive.read(vec![&mut link]).await?;
    let (owner, key) = link.stats_key();
    let report = app.stats.report(wishes.about(vec![Subject::Link(owner, key)])).await?;
    let mut view = StatsView::new(&report, &wishes)?.with_destinations(&link, &report);
    view.imported_clicks = link.imported_clicks;
    Ok(view.respond(&wishes))
}

/// The clicks of many links
///
/// Of all the links that the key sees, or of one owner, tag or domain.
#[utoipa::path(get, path = "/v1/stats", tag = "stats", params(StatsQuery),
    responses((status = 200, description = "Their clicks within the range.", content((StatsView = "application/json"), (String = "text/csv")))))]
async fn all_stats(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<StatsQuery>,
) -> Result<Response, Problem> {
    let (wishes, owner) = (query.check()?, owner_in_view(&caller, query.owner.as_deref())?);
    let domains = match given(&query.domain) {
        Some(name) => vec![app.site.domain(Some(name))?],
        None => app.site.domains(),
    };
    let group = |domain| Subject::Group { owner, domain, tag: given(&query.tag).map(String::from) };
    let report = app.stats.report(wishes.about(domains.iter().copied().map(group).collect())).await?;

    let most_clicked = top(&report, Dimension::Link, wishes.limit);
    let mut links = app.store.links_by_key(most_clicked.iter().map(|(key, _)| key.to_vec()).collect()).await?;
    app.archive.read(links.iter_mut().flatten().collect()).await?;
    let top_link = |(link, &(_, clicks)): (Option<Link>, _)| {
        let link = link.filter(|link| !link.is_erased() && caller.sees(&link.owner))?;
        let (name, domain) = (app.site.short_url(link.domain, link.code.as_str()), app.site.host_of(link.domain));
        Some(TopLink { name, domain, code: link.code.to_string(), url: link.url, title: link.title, clicks })
    };
    let mut view = StatsView::new(&report, &wishes)?;
    let owner = caller.owner_filter(query.owner.as_deref());
    view.imported_clicks =
        app.store.imported_clicks(owner.map(String::from), domains, given(&query.tag).map(String::from)).await?;
    view.links = Some(links.into_iter().zip(&most_clicked).filter_map(top_link).collect());
    Ok(view.respond(&wishes))
}

/// The unknown codes that are asked for most (admin)
///
/// They show misprinted links, and ones that a move to Carom has left behind.
#[utoipa::path(get, path = "/v1/stats/unknown", tag = "stats", params(StatsQuery),
    responses((status = 200, description = "The paths that got 404 within the range.", content((UnknownCodes = "application/json"), (String = "text/csv")))))]
async fn unknown_codes(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<StatsQuery>,
) -> Result<Response, Problem> {
    caller.require_admin()?;
    let wishes = query.unfiltered()?.check()?;
    app.site.domain(query.domain.as_deref())?;
    Ok(UnknownCodes::respond(&app.stats.report(wishes.about(vec![Subject::UnknownCodes])).await?, &wishes))
}
