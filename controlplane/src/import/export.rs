//! Streams links out, in forms that an import reads again.

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::control::App;
use crate::http::{Problem, Query, WhenFull};
use crate::keys::{Caller, Role};
use crate::limits::{PAGE_BYTES, PAGE_LINKS};
use crate::links::{Link, Source, timestamp};
use crate::spreadsheet;
use crate::store::Filter;

const COLUMNS: &str = "code url domain short_url title tags created_at clicks status owner ignore_case starts_at expires_at redirect_status \
    cache_seconds forward_query forward_path strict pinned rules split has_password max_visits visits revoked block_reason imported_clicks";

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(export_links))
}

/// All that it takes to make the link again. What a dry run cannot know is null.
pub fn portable(link: &Link, host: Option<&str>, clicks: u64) -> Map<String, Value> {
    let known = [
        (
            "code",
            json!(
                (link.source != Source::List || link.code != carom_link::Code::placeholder())
                    .then_some(link.code.as_str())
            ),
        ),
        ("url", Value::Null),
        ("domain", json!(host)),
        ("created_at", json!((link.created_at != 0).then(|| timestamp(link.created_at)))),
        ("clicks", json!(clicks)),
        ("status", json!(link.status(Timestamp::now().as_second()))),
        ("owner", json!(link.owner)),
        ("ignore_case", json!(link.ignore_case)),
        ("revoked", json!(link.revoked)),
        ("visits", json!(link.max_visits.map(|_| link.visits))),
        ("imported_clicks", json!((link.source != Source::Api).then_some(link.imported_clicks))),
    ];
    known.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(link.settings()).collect()
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ExportFormat {
    #[default]
    Csv,
    Jsonl,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ExportQuery {
    /// `csv` unless given. Only `jsonl` has the hashes of passwords, and not for a viewer.
    #[param(inline)]
    format: Option<ExportFormat>,
    owner: Option<String>,
    tag: Option<String>,
    domain: Option<String>,
}

/// Export links
///
/// All that the key sees, dead ones too, oldest first. A reply that breaks off lacks its last chunk.
#[utoipa::path(get, path = "/v1/export", tag = "moving", params(ExportQuery),
    responses((status = 200, description = "The links.", content((String = "text/csv"), (String = "application/x-ndjson")))))]
async fn export_links(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<ExportQuery>,
) -> Result<Response, Problem> {
    let owner = caller.owner_filter(query.owner.as_deref()).map(String::from);
    if owner.as_ref().is_some_and(|owner| !caller.sees(owner)) {
        caller.require_admin()?;
    }
    let domain = query.domain.as_deref().map(|name| app.site.domain(Some(name))).transpose()?;
    let (format, filter) = (
        query.format.unwrap_or_default(),
        Filter {
            owner,
            domain,
            tag: query.tag.filter(|tag| !tag.is_empty()),
            after_id: Some(0),
            limit: PAGE_LINKS,
            limit_bytes: Some(PAGE_BYTES),
            ..Filter::default()
        },
    );
    // So that an engine which is down gives an error, and not a reply that breaks off.
    let (first, rest) = page(&app, &caller, format, filter).await?;
    let rest = stream::try_unfold((app, caller, rest), move |(app, caller, filter)| async move {
        let Some(filter) = filter else { return Ok(None) };
        match page(&app, &caller, format, filter).await {
            Ok((body, rest)) => Ok(Some((body.into_data_stream(), (app, caller, rest)))),
            Err(problem) => {
                tracing::warn!("an export breaks off: {}", problem.detail);
                Err(axum::Error::new(problem.detail))
            }
        }
    });
    let pages = first.into_data_stream().chain(rest.try_flatten());
    let (kind, extension) = if format == ExportFormat::Csv {
        ("text/csv; charset=utf-8", "csv")
    } else {
        ("application/x-ndjson", "jsonl")
    };
    let name = format!("attachment; filename=\"carom-links.{extension}\"");
    Ok(([("content-type", kind), ("content-disposition", &name)], Body::from_stream(pages)).into_response())
}

/// The links that `filter` finds, and the filter for those that follow. Each page queues anew, so an export holds no
/// place while its reader is slow.
async fn page(
    app: &App,
    caller: &Caller,
    format: ExportFormat,
    filter: Filter,
) -> Result<(Body, Option<Filter>), Problem> {
    let _place = app.replies.reads.enter(&caller.owner).await?;
    let mut links = app.store.list(filter.clone()).await?;
    let last_id = links.last().map(|last| last.id);
    app.archive.read(links.iter_mut().collect()).await?;
    let totals = app.stats.totals(links.iter().map(Link::stats_key).collect()).await?;
    let shown = links.into_iter().zip(totals).map(|(link, clicks)| {
        let mut shown = portable(&link, Some(&app.site.host_of(link.domain)), clicks + link.imported_clicks);
        shown.insert("short_url".into(), app.site.short_url(link.domain, link.code.as_str()).into());
        shown.extend((caller.role != Role::Viewer).then(|| ("password_hash".into(), json!(link.password_hash))));
        shown
    });
    let text: Vec<u8> = match format {
        ExportFormat::Csv => csv(shown, filter.after_id == Some(0)),
        ExportFormat::Jsonl => shown.map(|link| format!("{}\n", Value::from(link))).collect::<String>().into(),
    };
    let mut buffer = app.replies.room.buffer(&caller.owner, WhenFull::Refuse);
    buffer.write(&text).await?;
    Ok((buffer.finish().await?.body, last_id.map(|id| Filter { after_id: Some(id), ..filter })))
}

fn csv(links: impl Iterator<Item = Map<String, Value>>, is_first: bool) -> Vec<u8> {
    let is_plain = |tag: &Value| tag.as_str().is_some_and(|tag| !tag.contains([',', '|', ';', '[']));
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(tags) if tags.iter().all(is_plain) => {
            tags.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    };
    let header = is_first.then(|| COLUMNS.split_whitespace().map(String::from).collect::<Vec<_>>());
    spreadsheet::csv(
        header.into_iter().chain(links.map(|link| COLUMNS.split_whitespace().map(|name| cell(&link[name])).collect())),
    )
}
