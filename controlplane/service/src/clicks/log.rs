//! The click log: every click that has a row, in the order in which they were counted.

use std::sync::Arc;

use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::click::ClickId;
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use carom_stats::{ClickPage, Filter, OwnerId, PageQuery, RowRetention, Selection};

use super::Presenter;
use crate::Result;
use crate::links::LinkReader;

/// Narrows the clicks that the caller sees down.
#[derive(Default)]
pub struct Narrowing<'a> {
    pub code: Option<&'a str>,
    pub domain: Option<&'a str>,
    pub owner: Option<&'a str>,
    pub tag: Option<&'a str>,
    pub filters: Vec<Filter>,
}

pub struct ClickLog {
    pub links: Arc<LinkReader>,
    pub presenter: Arc<Presenter>,
    pub retention: RowRetention,
    pub clock: Clock,
}

impl ClickLog {
    pub async fn select(&self, caller: &Caller, narrowing: Narrowing<'_>) -> Result<Selection> {
        let mut selection = self.narrow(caller, narrowing).await?;
        if let Some(tag) = &selection.tag {
            for (owner, names) in self.presenter.tag_names.all().await? {
                let is_selected = |_: &_| [OwnerId::EVERYONE, OwnerId::of(&owner)].contains(&selection.owner);
                selection
                    .tag_names
                    .extend(names.of(tag).filter(is_selected).map(|names| (OwnerId::of(&owner), names.to_vec())));
            }
        }
        Ok(selection)
    }

    async fn narrow(&self, caller: &Caller, narrowing: Narrowing<'_>) -> Result<Selection> {
        let Narrowing { code, domain, owner, tag, filters } = narrowing;
        let all =
            Selection { tag: caller.tag_filter(tag)?, filters, ..Selection::all_of(owner_in_view(caller, owner)?) };
        let Some(code) = code else {
            let domain = domain.map(|name| self.links.site.domains().id_of(Some(name))).transpose()?;
            return Ok(Selection { domain, ..all });
        };
        let link = self.links.visible(caller, domain, code).await?;
        let owner = if owner.is_none_or(|named| named == link.owner) { owner_of_rows(&link) } else { all.owner };
        Ok(Selection { link: Some(link.key()), owner, tag: tag.map(String::from), ..all })
    }

    pub async fn page(&self, mut selection: Selection, query: PageQuery) -> Result<ClickPage> {
        let kept_from_ms = self.kept_from_ms()?;
        let gone = Refusal::Gone("cursor: the clicks that follow it are no longer kept; start again without one");
        if let Some(cursor) = query.after
            && self.has_fallen_behind(cursor, &selection, kept_from_ms).await?
        {
            return Err(gone.into());
        }
        selection.times_ms.start = selection.times_ms.start.max(kept_from_ms);
        let page = self.links.stats.clicks(&selection, query).await?.ok_or(gone)?;
        Ok(ClickPage { rows_from_ms: page.rows_from_ms.max(kept_from_ms), ..page })
    }

    /// Whether a reader would miss clicks whose time is up, though their rows are still on disk. One who has read a click
    /// that is still kept has not fallen behind: what it misses was too old when it was counted.
    async fn has_fallen_behind(&self, cursor: ClickId, selection: &Selection, kept_from_ms: i64) -> Result<bool> {
        let finds = async |selection: Selection, query| {
            Ok(self.links.stats.clicks(&selection, query).await?.is_some_and(|page| !page.rows.rows.is_empty()))
        };
        let past = selection.times_ms.start..selection.times_ms.end.min(kept_from_ms);
        let missed = Selection { times_ms: past.clone(), ..selection.clone() };
        if past.is_empty() || !finds(missed, PageQuery::after(Some(cursor), 1)).await? {
            return Ok(false);
        }
        let kept = Selection { times_ms: kept_from_ms..i64::MAX, ..Selection::all_of(OwnerId::EVERYONE) };
        let last_read = PageQuery { through: cursor, is_newest_first: true, ..PageQuery::after(None, 1) };
        finds(kept, last_read).await.map(|is_found| !is_found)
    }

    /// Earlier rows are past their time, even if they are still on disk.
    pub(super) fn kept_from_ms(&self) -> Result<i64, Refusal> {
        let cause = "this server keeps no single clicks, which filters and the click log need; see --keep-clicks";
        self.retention
            .keeps_any()
            .then(|| self.retention.kept_from_ms(self.clock.millisecond()))
            .ok_or_else(|| Refusal::conflict(cause))
    }
}

/// The rows of a link that has been passed on have several owners.
pub(super) fn owner_of_rows(link: &Link) -> OwnerId {
    if link.owners().count() == 1 { OwnerId::of(&link.owner) } else { OwnerId::EVERYONE }
}

/// Returns whose clicks a request is about: those of the owner that it names, or else all that the caller sees.
fn owner_in_view(caller: &Caller, named: Option<&str>) -> Result<OwnerId, Refusal> {
    match caller.owner_filter(named) {
        Some(owner) if caller.sees(owner) => Ok(OwnerId::of(owner)),
        Some(_) => Err(Refusal::forbidden("owner: only an admin key sees another owner's stats")),
        None => Ok(OwnerId::EVERYONE),
    }
}
