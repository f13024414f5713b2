//! Finds the links that hold the claims of many drafts, with few round trips.

use std::collections::{HashMap, HashSet};

use carom_engines::Result;
use carom_engines::postgres::{Db, NOW_MICROS, Value};
use carom_model::claims::{Claim, ClaimName, Draft, Holders};
use carom_model::history::Event;
use carom_model::link::{Link, LinkId};
use carom_model::list::{Index, Scan};
use futures_util::future::try_join_all;

use super::reads::ids_with_label;
use super::{links, select};
use crate::shared::{Replies, Shards, Survey};
use crate::sql::labels::{LabelSearch, places_to_look};
use crate::sql::rows::{self, Columns, Decode};
use crate::sql::{damaged, distinct, holders_among};
use crate::traits::Insertion;

/// Hardly any label is on more than one link. All are asked for together, unless they have this many links on average.
const LINKS_PER_LABEL: usize = 4;
/// The most links of one label that are read at a time, when there are more.
const STEP_LINKS: usize = 256;

/// The rows of `idempotency_keys` that have the owners `$1` and the keys `$2`.
const SAVED: &str = "idempotency_keys AS saved JOIN (SELECT unnest($1) AS owner, unnest($2) AS key) AS asked
    ON saved.owner = asked.owner AND saved.key = asked.key";

/// The first column of the survey's rows, which says what the other three are.
const CLOCK_AND_WEBHOOKS: i64 = 0;
const NAME_TURN_AND_LINK: i64 = 1;
const LINK_WITH_KEY: i64 = 2;
const LINK_WITH_LABEL: i64 = 3;
const SAVED_REPLY: i64 = 4;

pub async fn holders(db: Db, shards: Shards, drafts: &[Draft]) -> Result<Vec<Link>> {
    let names: Vec<_> = drafts.iter().flat_map(target_name).collect();
    let Survey { candidates, .. } = look_for(&db, shards, &drafts.iter().collect::<Vec<_>>(), &names, &[]).await?;
    Ok(holders_among(&Holders::new(drafts, &candidates), drafts, Link::clone))
}

pub async fn survey(db: Db, shards: Shards, insertions: &[Insertion], names: &[ClaimName]) -> Result<Survey> {
    let drafts: Vec<_> = insertions.iter().flat_map(|insertion| insertion.drafts.iter()).collect();
    let keyed: Vec<_> = insertions.iter().filter_map(Insertion::owner_and_key).collect();
    look_for(&db, shards, &drafts, names, &keyed).await
}

fn target_name(draft: &Draft) -> Option<ClaimName> {
    draft.claims.contains(&Claim::Target).then(|| Claim::Target.names(&draft.link).pop())?
}

/// `keyed` has owners, each with an `Idempotency-Key`.
///
/// One statement looks everywhere, and returns only numbers. Most often it finds nothing, and there is no more to read.
pub async fn look_for(
    db: &Db,
    shards: Shards,
    drafts: &[&Draft],
    names: &[ClaimName],
    keyed: &[(&String, &String)],
) -> Result<Survey> {
    let ((keys, searches), names) = (places_to_look(drafts), names.iter().map(|name| name.0).collect::<Vec<_>>());
    let labels: Vec<&[u8]> = searches.iter().map(|search| &search.label[..]).collect();
    let (owners, reply_keys): (Vec<_>, Vec<_>) = keyed.iter().copied().unzip();
    let (most_labelled, created) = (labels.len() * LINKS_PER_LABEL, Event::Created.to_json());
    let mut values: Vec<&dyn Value> = vec![&names, &keys, &labels, &created];
    let mut sql = format!(
        "SELECT {CLOCK_AND_WEBHOOKS}::INT8, {NOW_MICROS},
            EXISTS (SELECT 1 FROM webhooks WHERE disabled = 0 AND strpos(events, $4) > 0)::INT::INT8, 0::INT8
        UNION ALL SELECT {NAME_TURN_AND_LINK}, name, max(turn), max(link_id) FROM claims WHERE name = ANY($1) GROUP BY name
        UNION ALL SELECT {LINK_WITH_KEY}, id, 0, 0 FROM links WHERE folded = ANY($2)
        UNION ALL (SELECT {LINK_WITH_LABEL}, link_id, 0, 0 FROM labels WHERE label = ANY($3) LIMIT {most_labelled})"
    );
    if !keyed.is_empty() {
        sql +=
            &format!(" UNION ALL SELECT {SAVED_REPLY}, 0, 0, 0 FROM {}", SAVED.replace("$1", "$5").replace("$2", "$6"));
        values.extend([&owners as &dyn Value, &reply_keys]);
    }
    let targets: HashSet<_> = drafts.iter().filter_map(|draft| target_name(draft)).collect();
    let (mut state, mut turns, mut ids, mut labelled, mut has_replies) = (None, HashMap::new(), Vec::new(), 0, false);
    for row in db.rows(&sql, &values).await? {
        match [row.number(0)?, row.number(1)?, row.number(2)?, row.number(3)?] {
            [CLOCK_AND_WEBHOOKS, now_micros, webhooks, _] => state = Some((now_micros, webhooks > 0)),
            [NAME_TURN_AND_LINK, name, turn, link] => {
                turns.insert(ClaimName(name), turn);
                ids.extend(targets.contains(&ClaimName(name)).then_some(LinkId(link)));
            }
            [kind @ (LINK_WITH_KEY | LINK_WITH_LABEL), stored, ..] => {
                labelled += usize::from(kind == LINK_WITH_LABEL);
                ids.push(Shards::id_of(stored));
            }
            _ => has_replies = true,
        }
    }
    let (now_micros, has_webhooks) = state.ok_or_else(damaged)?;
    let replies =
        async { if has_replies { saved_replies(db, &owners, &reply_keys).await } else { Ok(Replies::new()) } };
    let (mut found, replies) = tokio::try_join!(links::by_ids(db, &ids), replies)?;
    if labelled == most_labelled {
        found.extend(search_in_steps(db, shards, searches).await?);
    }
    Ok(Survey { now_micros, turns, candidates: distinct(found), replies, has_webhooks })
}

async fn saved_replies(db: &Db, owners: &[&String], keys: &[&String]) -> Result<Replies> {
    let sql = format!("SELECT fingerprint, reply, saved.owner, saved.key FROM {SAVED}");
    let decode: Decode<_> = |row| Ok(((row.string(2)?, row.string(3)?), rows::saved_reply(row)?));
    Ok(select(db, &sql, &[&owners, &keys], decode).await?.into_iter().collect())
}

/// One target may have a million links, and one owner any number of look-alikes. So each label is read only as far as
/// its first holder.
async fn search_in_steps(db: &Db, shards: Shards, mut searches: Vec<LabelSearch<'_>>) -> Result<Vec<Link>> {
    let (mut holders, mut limit) = (Vec::new(), 1);
    while !searches.is_empty() {
        let reads: Vec<_> = searches.iter().map(|search| next_ids(db, shards, search, limit)).collect();
        let pages = try_join_all(reads).await?;
        let read = distinct(links::by_ids(db, &pages.concat()).await?);
        let mut unfinished = Vec::new();
        for (search, ids) in searches.into_iter().zip(pages) {
            let mut page = ids.iter().filter_map(|id| read.get(read.binary_search_by_key(id, |link| link.id).ok()?));
            match page.find(|other| search.claim.is_held_by(search.draft, other)) {
                Some(holder) => holders.push(holder.clone()),
                None => unfinished.extend(ids.get(limit - 1).map(|&after| LabelSearch { after, ..search })),
            }
        }
        (searches, limit) = (unfinished, STEP_LINKS.min(limit * 4));
    }
    Ok(holders)
}

async fn next_ids(db: &Db, shards: Shards, search: &LabelSearch<'_>, limit: usize) -> Result<Vec<LinkId>> {
    ids_with_label(db, shards, &search.label, &Scan::oldest(Index::All, search.after, limit)).await
}
