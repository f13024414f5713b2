//! Blocks many links at once.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Blocklist;
use super::advisories::take_over;
use crate::control::App;
use crate::http::{JsonBody, Problem, check_text};
use crate::keys::Caller;
use crate::limits::{REASON_CHARS, TOMBSTONE_STEP};

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(block_links))
}

/// Goes through the links that are not blocked, newest first. `object` gets a page's
/// addresses, and gives a reason for each that is not to be followed. Unless that goes `by_address`, an archived link's
/// stub stands in for them. Gives the number of links that it blocked.
pub async fn block_where<F>(
    app: &App,
    owner: Option<String>,
    by_address: bool,
    by: &str,
    object: impl Fn(Vec<String>) -> F,
) -> Result<u64, Problem>
where
    F: Future<Output = Result<HashMap<String, String>, Problem>>,
{
    let (mut page, mut blocked) = (app.store.destinations(owner.clone(), i64::MAX).await?, 0);
    // The links that are not archived are blocked even if the archive is away.
    let mut unread = Ok(());
    while let Some(&(last_id, _)) = page.last() {
        // The next page is read while this one is judged.
        let (store, owner) = (app.store.clone(), owner.clone());
        let next = tokio::spawn(async move { store.destinations(owner, last_id).await });
        if by_address && unread.is_ok() {
            unread = app.archive.spell_out(&mut page).await;
        }
        page.retain(|(_, url)| !by_address || !url.starts_with(crate::archive::MARK));
        let reasons = object(page.iter().map(|(_, url)| url.clone()).collect()).await?;
        let found: Vec<_> = page.into_iter().filter_map(|(id, url)| Some((id, reasons.get(&url)?.clone()))).collect();
        for part in found.chunks(TOMBSTONE_STEP as usize) {
            blocked += app.store.block(part.to_vec(), by.into()).await?;
        }
        page = next.await.map_err(Problem::unavailable)??;
    }
    unread.map(|()| blocked).map_err(|error| {
        Problem::unavailable(format_args!("{blocked} links are blocked, but no archived ones: {error}"))
    })
}

/// Takes `owner`, `host`, or both for the links that match both.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BulkBlock {
    owner: Option<String>,
    /// Links that can lead to this host or a subdomain of it, by a rule or a split too.
    host: Option<String>,
    #[schema(min_length = 1, max_length = 1024)]
    reason: String,
}

#[derive(Serialize, ToSchema)]
struct Blocked {
    /// Links that were not blocked before.
    blocked: u64,
}

/// Block all links of an owner, or to a host (admin)
///
/// The reply has a receipt. It does not keep new links from being made: delete the owner's keys, or list the host.
#[utoipa::path(post, path = "/v1/blocks", tag = "abuse", request_body = BulkBlock, responses((status = 200, description = "They are blocked.", body = Blocked)))]
async fn block_links(
    State(app): State<App>,
    caller: Caller,
    body: Result<JsonBody<BulkBlock>, Problem>,
) -> Result<impl IntoResponse, Problem> {
    caller.require_admin()?;
    let JsonBody(BulkBlock { owner, host, reason }) = body?;
    let reason = check_text("reason", &reason, REASON_CHARS)?;
    if owner.is_none() && host.is_none() {
        return Err(Problem::invalid("body", "needs an owner or a host"));
    }
    let list = |host: String| Blocklist::of_host(host.trim()).filter(|_| host.trim_matches('.').contains(['.', ':']));
    let list = host
        .map(|host| {
            list(host)
                .ok_or_else(|| Problem::invalid("host", "must be a name like bad.example, without https:// or a path"))
        })
        .transpose()?;
    // It goes on if the caller goes away.
    let blocking = app.clone();
    let blocked = tokio::spawn(async move {
        let object = |urls: Vec<String>| {
            let listed = urls.into_iter().filter(|url| list.as_ref().is_none_or(|list| list.lists(url)));
            std::future::ready(Ok(listed.map(|url| (url, reason.clone())).collect()))
        };
        // Before, so that none loses its block behind the pass; and after, for those that Safe Browsing has blocked meanwhile.
        take_over(&blocking, owner.as_deref(), list.as_ref(), &reason, &caller.owner).await?;
        let blocked = block_where(&blocking, owner.clone(), list.is_some(), &caller.owner, object).await?;
        take_over(&blocking, owner.as_deref(), list.as_ref(), &reason, &caller.owner).await?;
        Ok::<_, Problem>(blocked)
    });
    let blocked = blocked.await.map_err(Problem::unavailable)??;
    Ok((app.fleet.receipt(app.store.log().await?.head).await?, Json(Blocked { blocked })))
}
