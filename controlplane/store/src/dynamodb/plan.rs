//! All that one write does, worked out before any of it is done. Carrying a plan out again, in part or late, does no harm.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use carom_engines::Result;
use carom_model::change::History;
use carom_model::history::Revision;
use carom_model::link::Link;
use parking_lot::Mutex;

use super::index::{Label, Place, Traffic};
use super::items::{Stored, history_item, reference};
use super::table::{Item, ItemKey, Table, side_by_side};
use crate::intents::{Effects, TagSum};
use crate::sql::Update;

/// It is stored as Protocol Buffers, in the row of its intent.
#[derive(Clone, prost::Message)]
pub struct Plan {
    #[prost(message, repeated, tag = "1")]
    links: Vec<LinkWrite>,
    #[prost(message, repeated, tag = "2")]
    markers: Vec<ItemKey>,
    /// Being required, it also keeps an encoded plan from being empty.
    #[prost(message, required, tag = "3")]
    effects: Effects,
}

#[derive(Clone, prost::Message)]
struct LinkWrite {
    #[prost(message, required, tag = "1")]
    item: Item,
    #[prost(uint64, tag = "2")]
    revision: u64,
    /// These two are its entries and its history.
    #[prost(message, repeated, tag = "3")]
    puts: Vec<Item>,
    #[prost(message, repeated, tag = "4")]
    deletes: Vec<ItemKey>,
}

pub struct Planner<'a> {
    intent: i64,
    traffic: &'a mut Traffic,
    links: Vec<LinkWrite>,
    markers: BTreeSet<ItemKey>,
}

impl<'a> Planner<'a> {
    pub fn new(intent: i64, traffic: &'a mut Traffic) -> Self {
        Self { intent, traffic, links: Vec::new(), markers: BTreeSet::new() }
    }

    /// Only a link that is moved in has a history already.
    pub fn insert(&mut self, link: Link, history: &[Revision]) {
        let history_from = history.iter().map(|revision| revision.version).min().unwrap_or(link.version + 1);
        let history = history.iter().map(|revision| history_item(link.id, revision)).collect();
        self.write(
            None,
            Stored { link, revision: 0, intent: self.intent, history_from, places: BTreeMap::new() },
            history,
        );
    }

    pub fn update(&mut self, old: &Stored, Update { change, after, .. }: &Update<'_>) {
        let (history_from, history) = match &change.history {
            History::Keep => (old.history_from, Vec::new()),
            History::Add { revision, drops_through } => {
                (old.history_from.max(drops_through + 1), vec![history_item(after.id, revision)])
            }
            History::Clear => (after.version + 1, Vec::new()),
        };
        let (link, revision) = (after.clone(), old.revision + 1);
        self.write(
            Some(old),
            Stored { link, revision, intent: self.intent, history_from, places: BTreeMap::new() },
            history,
        );
    }

    /// `new` gets its places here.
    fn write(&mut self, old: Option<&Stored>, mut new: Stored, mut puts: Vec<Item>) {
        let had: HashSet<_> = old.iter().flat_map(|old| Label::all_of(&old.link)).collect();
        for (label, position) in Label::all_of(&new.link) {
            let place = if had.contains(&(label.clone(), position)) {
                old.and_then(|old| old.places.get(&label)).copied().unwrap_or_default()
            } else {
                let place = Place { since: new.revision, is_spread: self.traffic.spreads(&label) };
                let marker = place.is_spread.then(|| label.marker(position));
                self.markers.extend(marker.filter(|marker| !self.traffic.is_marked(marker)));
                puts.push(Item { key: label.entry_key(position, place), value: reference(&new.link) });
                place
            };
            new.places.extend((place != Place::default()).then_some((label, place)));
        }
        let mut deletes = Vec::new();
        if let Some(old) = old.filter(|old| old.link != Link { visits: old.link.visits, ..new.link.clone() }) {
            let kept: HashSet<_> = new.belongings().collect();
            deletes.extend(old.belongings().filter(|key| !kept.contains(key)));
        }
        self.links.push(LinkWrite { item: new.item(), revision: new.revision, puts, deletes });
    }

    pub fn finish(self, effects: Effects) -> Result<Plan> {
        self.links.iter().flat_map(|link| link.puts.iter().chain([&link.item])).try_for_each(Item::check_size)?;
        Ok(Plan { links: self.links, markers: self.markers.into_iter().collect(), effects })
    }
}

impl Plan {
    /// Returns what is left to store in the SQL store.
    pub async fn carry_out(mut self, table: &Table, traffic: &Mutex<Traffic>) -> Result<Effects> {
        let markers = self.markers.iter().map(|key| Item { key: key.clone(), value: "+".into() });
        let puts = self.links.iter().flat_map(|link| link.puts.clone()).chain(markers).collect();
        // The entries go first. Nobody reads a link that its id does not lead to, or that is missing from a list.
        table.write(puts, Vec::new()).await?;
        let links = self.links.iter().map(|link| table.put_if_newer(link.item.clone(), link.revision)).collect();
        let was_first = table.guard(side_by_side(links)).await?;
        table.write(Vec::new(), self.links.iter().flat_map(|link| link.deletes.clone()).collect()).await?;
        if was_first.contains(&false) {
            self.yield_to_later_writes(table).await?;
        }
        traffic.lock().note_marked(self.markers);
        Ok(self.effects)
    }

    /// A plan comes late if its writer was frozen, or if a backup of the SQL store has brought it back. Then this deletes
    /// what it has stored and later writes have given up, and keeps its outdated versions out of the log.
    async fn yield_to_later_writes(&mut self, table: &Table) -> Result<()> {
        let mut stored = table.get(self.links.iter().map(|link| link.item.key.clone()).collect()).await?;
        let (mut stale, mut outdated) = (Vec::new(), HashSet::new());
        for LinkWrite { item, revision, puts, .. } in &self.links {
            let now = stored.remove(&item.key).map(|value| Stored::from_item(&item.key, &value)).transpose()?;
            let Some(now) = now.filter(|now| now.revision > *revision) else { continue };
            let kept: HashSet<_> = now.belongings().collect();
            stale.extend(puts.iter().map(|put| put.key.clone()).filter(|key| !kept.contains(key)));
            outdated.insert(now.link.key().into_bytes());
        }
        self.effects.contents.entries.retain(|entry| !outdated.contains(&entry.key[..]));
        table.write(Vec::new(), stale).await
    }
}

/// Adds up how many links each owner has with each tag.
#[derive(Default)]
pub struct TagSums(BTreeMap<(String, String), i64>);

impl TagSums {
    /// `sign` is 1 for a link that comes, and -1 for one that goes.
    pub fn add(&mut self, link: &Link, sign: i64) {
        link.tags.iter().for_each(|tag| *self.0.entry((tag.clone(), link.owner.clone())).or_default() += sign);
    }

    pub fn finish(self) -> Vec<TagSum> {
        let changed = self.0.into_iter().filter(|&(_, links)| links != 0);
        changed.map(|((tag, owner), links)| TagSum { tag, owner, links }).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use carom_link::Code;
    use carom_model::link::LinkId;

    use super::*;

    #[test]
    fn five_thousand_links_of_one_owner_to_one_target_put_less_than_a_thousand_writes_on_any_partition() {
        let (mut traffic, mut writes) = (Traffic::new(), HashMap::<String, usize>::new());
        let mut planner = Planner::new(1, &mut traffic);
        for number in 0..5000 {
            let link =
                Link::new(Code::parse(&format!("c{number:06}")).unwrap(), false, "ann", "https://a.example/".into(), 1);
            planner.insert(Link { id: LinkId((1 << 55) + (number << 11) + 7), ..link }, &[]);
        }
        let plan = planner.finish(Effects::default()).unwrap();
        assert!(plan.links.iter().all(|link| link.puts.len() == 3) && plan.markers.len() == 3 * 16);
        let keys = plan.links.iter().flat_map(|link| link.puts.iter().chain([&link.item])).map(|item| &item.key);
        keys.chain(&plan.markers).for_each(|key| *writes.entry(key.partition.clone()).or_default() += 1);
        assert!(writes.values().max() < Some(&400), "{:?}", writes.values().max());
    }
}
