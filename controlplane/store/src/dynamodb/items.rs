//! How a link and its history are laid out in the table. `docs/formats.md` describes the same.
//!
//! Links whose codes differ only in letter case share a partition, so one query answers a visitor and finds any rival
//! for a code.

use std::collections::BTreeMap;

use carom_engines::Result;
use carom_link::{Code, DomainId, Key, KeyBuf};
use carom_model::history::Revision;
use carom_model::link::{Link, LinkId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::index::{Label, Place, Position};
use super::table::{Item, ItemKey};
use crate::sql::details::{Details, details};
use crate::sql::{damaged, folded_key};

/// A link as its item has it.
#[derive(Clone)]
pub struct Stored {
    pub link: Link,
    /// Counts the writes of the item, from zero. Unlike the link's version, it also rises with a visit.
    pub revision: u64,
    /// The id of the intent that has last written it.
    pub intent: i64,
    /// The lowest version that its history may have.
    pub history_from: u64,
    /// Those of its entries that are not in the default place.
    pub places: BTreeMap<Label, Place>,
}

/// The value of a link's item, as JSON.
#[derive(Serialize, Deserialize)]
struct Body<D> {
    id: LinkId,
    domain: u32,
    owner: String,
    url: String,
    visits: u64,
    details: D,
    revision: u64,
    intent: i64,
    history_from: u64,
    places: BTreeMap<Label, Place>,
}

impl Stored {
    pub fn from_item(ItemKey { sort: code, .. }: &ItemKey, value: &str) -> Result<Self> {
        let Body::<Details> { id, domain, owner, url, visits, details, revision, intent, history_from, places } =
            serde_json::from_str(value).map_err(|_| damaged())?;
        let link = Link { id, domain: DomainId(domain), visits, ..details.into_link(code, owner, url)? };
        Ok(Self { link, revision, intent, history_from, places })
    }

    pub fn item(&self) -> Item {
        let Self { link, revision, intent, history_from, places } = self.clone();
        let (key, details) = (key_of(&link), details(&link));
        let Link { id, domain: DomainId(domain), owner, url, visits, .. } = link;
        let body: Body<Value> =
            Body { id, domain, owner, url, visits, details, revision, intent, history_from, places };
        Item { key, value: json!(body).to_string() }
    }

    pub fn entry_key(&self, label: &Label, position: Position) -> ItemKey {
        label.entry_key(position, self.places.get(label).copied().unwrap_or_default())
    }

    /// The keys of all other items that it may have: its entries and its history.
    pub fn belongings(&self) -> impl Iterator<Item = ItemKey> {
        let entries = Label::all_of(&self.link).into_iter().map(|(label, position)| self.entry_key(&label, position));
        entries.chain((self.history_from..=self.link.version).map(|version| history_key(self.link.id, version)))
    }
}

pub fn key_of(link: &Link) -> ItemKey {
    ItemKey { partition: link_partition(&folded_key(link)).unwrap_or_default(), sort: link.code.to_string() }
}

/// `None` for bytes that are no key.
pub fn link_partition(folded_key: &[u8]) -> Option<String> {
    Key::from_bytes(folded_key).parts().map(|(DomainId(domain), code, _)| format!("link#{domain}#{code}"))
}

/// The value of the link's entries.
pub fn reference(link: &Link) -> String {
    format!("{}#{}", link.domain.0, link.code)
}

pub fn link_key(reference: &str) -> Result<ItemKey> {
    let key = || {
        let (domain, code) = reference.split_once('#')?;
        let folded = KeyBuf::new(DomainId(domain.parse().ok()?), &Code::parse(code).ok()?, true);
        Some(ItemKey { partition: link_partition(&folded.into_bytes())?, sort: code.into() })
    };
    key().ok_or_else(damaged)
}

pub fn history_key(LinkId(id): LinkId, version: u64) -> ItemKey {
    ItemKey { partition: format!("history#{id}"), sort: format!("{version:016x}") }
}

pub fn history_item(id: LinkId, revision: &Revision) -> Item {
    Item { key: history_key(id, revision.version), value: json!(revision).to_string() }
}
