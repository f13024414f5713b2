//! Sums a delivery's clicks by minute: for each link, and for each group that the link is in.

use std::cmp::Reverse;

use carom_link::{DomainId, Key};
use carom_model::limits::{KEPT_VALUES, UNKNOWN_PATH_BYTES, UNKNOWN_PATHS};
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::MINUTE_MS;
use super::aggregate::Aggregate;
use super::entries::Entries;
use super::scope::Scope;
use crate::enrich::{EnrichedBatch, EnrichedClick};
use crate::question::Dimension;
use crate::subject::{OwnerId, Subject};

#[derive(Default)]
struct Group<'a> {
    aggregate: Aggregate,
    links: Vec<(Reverse<u64>, Key<'a>)>,
}

pub fn of_clicks(clicks: &[EnrichedClick<'_>]) -> Entries {
    // Sorting by a hash is quicker than by the key, and a collision only costs an entry more.
    let place = |click: &EnrichedClick<'_>| {
        (xxhash_rust::xxh3::xxh3_64(click.key.as_bytes()) as u32, (click.time_ms / MINUTE_MS) as u32)
    };
    let mut order: Vec<_> = clicks.iter().map(|click| (place(click), click)).collect();
    order.sort_unstable_by_key(|(place, _)| *place);

    let mut entries = Entries::default();
    let mut groups: HashMap<(OwnerId, DomainId, &str, i64), Group<'_>> = HashMap::new();
    for alike in order.chunk_by(|a, b| a.0 == b.0 && a.1.key == b.1.key) {
        let (minute, first @ EnrichedClick { key, attribution, .. }) = (i64::from(alike[0].0.1), alike[0].1);
        let clicks = alike.iter().filter(|(_, click)| !click.agent.is_bot).count() as u64;
        let encoded = entries.push(&Scope::of_link(attribution.owner, *key), minute, clicks, |out| {
            if alike.len() == 1 && clicks == 1 && first.destination == 0 {
                return Aggregate::encode_one(first, out);
            }
            let mut aggregate = Aggregate::default();
            alike.iter().for_each(|(_, click)| aggregate.add(click));
            aggregate.encode(out);
        });
        for tag in attribution.tags.iter().map(String::as_str).chain([""]) {
            let group = groups.entry((attribution.owner, attribution.domain, tag, minute)).or_default();
            group.aggregate.merge(encoded).expect("it has just been encoded");
            group.links.push((Reverse(clicks), *key));
        }
    }

    let mut of_everyone: HashMap<_, Aggregate> = HashMap::new();
    for ((owner, domain, tag, minute), Group { mut aggregate, mut links }) in groups {
        if links.len() > KEPT_VALUES {
            links.select_nth_unstable_by_key(KEPT_VALUES, |link| link.0);
        }
        links
            .iter()
            .take(KEPT_VALUES)
            .for_each(|(clicks, key)| aggregate.count(Dimension::Link, key.as_bytes(), clicks.0));
        aggregate.trim();
        let encoded =
            entries.push(&Scope::of_group(owner, domain, tag), minute, aggregate.clicks, |out| aggregate.encode(out));
        match of_everyone.entry((domain, tag, minute)) {
            Entry::Occupied(mut sum) => _ = sum.get_mut().merge(encoded).expect("it has just been encoded"),
            Entry::Vacant(sum) => _ = sum.insert(aggregate),
        }
    }
    for ((domain, tag, minute), mut aggregate) in of_everyone {
        aggregate.trim();
        entries.push(&Scope::of_group(OwnerId::EVERYONE, domain, tag), minute, aggregate.clicks, |out| {
            aggregate.encode(out)
        });
    }
    entries
}

pub fn add_unknown_codes(entries: &mut Entries, enriched: &EnrichedBatch) {
    let mut minutes: HashMap<i64, Aggregate> = HashMap::new();
    for unknown in enriched.batch.unknown.iter().take(UNKNOWN_PATHS) {
        let aggregate = minutes.entry(enriched.clamp_time(unknown.time_ms) / MINUTE_MS).or_default();
        let path = unknown_path(unknown);
        aggregate.clicks += unknown.requests;
        if !path.is_empty() {
            aggregate.count(Dimension::Path, &path, unknown.requests);
        }
    }
    for (minute, mut aggregate) in minutes {
        entries.push(&Scope::of(&Subject::UnknownCodes), minute, aggregate.clicks, |out| aggregate.encode(out));
    }
}

pub fn unknown_path(unknown: &carom_wire::UnknownCode) -> Vec<u8> {
    percent_encoding::percent_decode(&unknown.path).take(UNKNOWN_PATH_BYTES).collect()
}
