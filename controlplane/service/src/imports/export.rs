//! Exports links, a page at a time, so that neither memory nor a read of the store waits for a slow reader.

use std::sync::Arc;

use carom_engines::Clock;
use carom_formats::export::{self, ExportFormat};
use carom_model::access::{Caller, Role};
use carom_model::limits::{PAGE_BYTES, PAGE_LINKS};
use carom_model::link::LinkId;
use carom_model::list::Filter;
use carom_model::refusal::Refusal;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Result;
use crate::links::{CountedLink, LinkReader};

pub struct Exporter {
    pub reader: Arc<LinkReader>,
    pub clock: Clock,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    /// `csv` unless given. Only `jsonl` has the hashes of passwords, and not for a viewer.
    #[param(inline)]
    format: Option<ExportFormat>,
    owner: Option<String>,
    tag: Option<String>,
    domain: Option<String>,
}

/// How far an export has come.
pub struct ExportCursor {
    pub format: ExportFormat,
    role: Role,
    filter: Filter,
}

pub struct ExportPage {
    /// The next part of the file.
    pub bytes: Vec<u8>,
    /// `None` when the file has ended.
    pub next: Option<ExportCursor>,
}

impl Exporter {
    /// Returns the start of an export of the links that the caller sees and the query selects, oldest first.
    pub fn begin(&self, caller: &Caller, query: ExportQuery) -> Result<ExportCursor, Refusal> {
        let owner = caller.owner_filter(query.owner.as_deref()).map(String::from);
        if owner.as_ref().is_some_and(|owner| !caller.sees(owner)) {
            caller.require_admin()?;
        }
        let filter = Filter {
            owner,
            domain: query.domain.map(|name| self.reader.site.domains().id_of(Some(&name))).transpose()?,
            tag: caller.tag_filter(query.tag.as_deref())?,
            after_id: Some(LinkId::NONE),
            limit: PAGE_LINKS,
            limit_bytes: Some(PAGE_BYTES),
            ..Filter::default()
        };
        Ok(ExportCursor { format: query.format.unwrap_or_default(), role: caller.role, filter })
    }

    pub async fn page(&self, mut cursor: ExportCursor) -> Result<ExportPage> {
        let links = self.reader.counted(self.reader.list(cursor.filter.clone()).await?).await?;
        let (domains, now) = (self.reader.site.domains(), self.clock.now());
        let exported =
            |CountedLink { link, clicks }: &CountedLink| export::exported(link, *clicks, cursor.role, &domains, now);
        let mut bytes = if cursor.filter.after_id == Some(LinkId::NONE) { cursor.format.header() } else { Vec::new() };
        bytes.extend(cursor.format.lines(links.iter().map(exported)));
        cursor.filter.after_id = links.last().map(|last| last.link.id);
        Ok(ExportPage { bytes, next: (!links.is_empty()).then_some(cursor) })
    }
}
