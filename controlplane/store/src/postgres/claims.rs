//! Finds the links that hold the claims of many drafts, with few round trips.

use std::collections::{HashMap, HashSet};

use carom_engines::Result;
use carom_engines::postgres::Db;
use carom_link::{Alias, KeyBuf};
use carom_model::claims::{Claim, Draft, Holders, prefixes};
use carom_model::link::{Link, LinkId};
use futures_util::future::try_join_all;

use super::labels::Label;
use super::{labels, links, select};
use crate::sql::{distinct, rows};

/// Hardly any label is on more than one link. All are asked for together, unless they have this many links on average.
const LINKS_PER_LABEL: usize = 4;
/// The most links of one label that are read at a time, when there are more.
const STEP_LINKS: usize = 256;

pub async fn holders(db: Db, drafts: &[Draft]) -> Result<Vec<Link>> {
    let candidates = candidates(&db, &drafts.iter().collect::<Vec<_>>()).await?;
    Ok(among(&Holders::new(drafts, &candidates), drafts))
}

/// Returns one link for each claim that is held.
pub fn among(candidates: &Holders<'_>, drafts: &[Draft]) -> Vec<Link> {
    distinct(drafts.iter().flat_map(|draft| candidates.of(draft)).cloned().collect())
}

/// Returns links that may be in the drafts' way, oldest first. Each claim that is held has a holder among them.
pub async fn candidates(db: &Db, drafts: &[&Draft]) -> Result<Vec<Link>> {
    let (keys, searches) = places_to_look(drafts);
    let (mut found, labelled) = tokio::try_join!(links::by_folded(db, &keys), by_labels(db, searches))?;
    found.extend(labelled);
    Ok(distinct(found))
}

/// Looks among the links with one label for the oldest that holds a claim.
struct LabelSearch<'a> {
    label: Label,
    claim: Claim,
    draft: &'a Link,
    /// The links up to this one do not hold it.
    after: LinkId,
}

/// Returns the folded keys and the labels under which holders of the drafts' claims are stored.
fn places_to_look<'a>(drafts: &[&'a Draft]) -> (Vec<Vec<u8>>, Vec<LabelSearch<'a>>) {
    let (mut keys, mut searches) = (HashSet::new(), HashMap::new());
    for Draft { link, claims } in drafts {
        let key = |code: &str| KeyBuf::folded(link.domain, code).into_bytes();
        for &claim in *claims {
            let mut search = |label: Label| {
                let search = LabelSearch { label: label.clone(), claim, draft: link, after: LinkId::NONE };
                searches.insert((label, link.domain, &link.owner), search);
            };
            match claim {
                Claim::Target => labels::reuse(link).into_iter().for_each(&mut search),
                Claim::Code => _ = keys.insert(key(link.code.as_str())),
                Claim::Path => keys.extend(prefixes(link.code.as_str()).map(key)),
                Claim::Shape => {
                    labels::shapes(link).for_each(&mut search);
                    // Generated codes have no labels for their shapes, so those that would look alike are spelled out.
                    let codes = Alias::generated_look_alikes(&link.code, true);
                    keys.extend(codes.iter().map(|code| key(code)));
                }
            }
        }
    }
    (keys.into_iter().collect(), searches.into_values().collect())
}

async fn by_labels(db: &Db, searches: Vec<LabelSearch<'_>>) -> Result<Vec<Link>> {
    if searches.is_empty() {
        return Ok(Vec::new());
    }
    let labels: Vec<&[u8]> = searches.iter().map(|search| &search.label[..]).collect();
    let (sql, most) =
        ("SELECT link_id FROM labels WHERE label = ANY($1::BYTEA[]) LIMIT $2", labels.len() * LINKS_PER_LABEL);
    let ids = select(db, sql, &[&labels, &(most as i64)], rows::link_id).await?;
    if ids.len() < most { links::by_ids(db, &ids).await } else { search_in_steps(db, searches).await }
}

/// One target may have a million links, and one owner any number of look-alikes. So each label is read only as far as
/// its first holder.
async fn search_in_steps(db: &Db, mut searches: Vec<LabelSearch<'_>>) -> Result<Vec<Link>> {
    let (mut holders, mut limit) = (Vec::new(), 1);
    while !searches.is_empty() {
        let reads: Vec<_> = searches.iter().map(|search| next_ids(db, search, limit)).collect();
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

async fn next_ids(db: &Db, search: &LabelSearch<'_>, limit: usize) -> Result<Vec<LinkId>> {
    let sql = "SELECT link_id FROM labels WHERE label = $1 AND link_id > $2 ORDER BY link_id LIMIT $3";
    select(db, sql, &[&search.label, &search.after.0, &(limit as i64)], rows::link_id).await
}
