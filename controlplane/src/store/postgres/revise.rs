//! The transactions that change links: each stores them, and adds to their history, the outbox and the log.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{damaged, labels, links, log, outbox};
use crate::engines::{Column, Db};
use crate::limits::{HISTORY_VERSIONS, TOMBSTONE_STEP};
use crate::links::{Event, Link, Revision};
use crate::store::visits::forgotten_before;
use crate::store::{Grants, Position, Result, VisitRequest};

/// Says for each whether it was stored, and gives the head.
pub async fn replace(db: &Db, links: &[Link], by: &str) -> Result<(Vec<bool>, Position)> {
    let (stored, mut seen) = (stored(db, links).await?, HashSet::new());
    let are_next: Vec<_> = stored.iter().zip(links).map(|(old, new)| new.follows(old) && seen.insert(new.id)).collect();
    // Visits may have been spent since a link was read.
    let pairs = stored.into_iter().zip(links).map(|(old, new)| (Link { visits: old.visits, ..new.clone() }, old));
    let changes: Vec<_> = pairs.zip(&are_next).filter(|pair| *pair.1).map(|((new, old), _)| (old, new)).collect();
    Ok((are_next, revise(db, changes, by).await?))
}

async fn stored(db: &Db, links: &[Link]) -> Result<Vec<Link>> {
    let stored = links::by_ids(db, &links.iter().map(|link| link.id).collect::<Vec<_>>()).await?;
    if stored.len() == links.len() { Ok(stored) } else { Err(damaged()) }
}

/// Takes each link as it is stored, and its next version.
async fn revise(db: &Db, changes: Vec<(Link, Link)>, by: &str) -> Result<Position> {
    let now = Timestamp::now().as_second();
    let revised: Vec<_> = changes.iter().map(|(old, new)| (Revision::between(old, new, by, now), new)).collect();
    links::update(db, &changes).await?;
    let columns = [
        Column::numbers(&revised, |(_, link)| link.id),
        Column::numbers(&revised, |(_, link)| link.version.cast_signed()),
        Column::texts(&revised, |(revision, _)| serde_json::json!(revision).to_string()),
    ];
    db.insert("link_history (link_id, version, revision)", &columns, "").await?;
    for (_, link) in revised.iter().filter(|(_, link)| link.version.cast_signed() > HISTORY_VERSIONS) {
        let through = link.version.cast_signed() - HISTORY_VERSIONS;
        db.run("DELETE FROM link_history WHERE link_id = $1 AND version <= $2", &[&link.id, &through]).await?;
    }
    let blocked: Vec<_> =
        revised.iter().filter(|(revision, _)| revision.event == Event::Blocked).map(|(_, link)| link.id).collect();
    if !blocked.is_empty() {
        db.run("DELETE FROM complaints WHERE link_id = ANY($1::INT8[])", &[&blocked]).await?;
    }
    let events = revised.iter().map(|(revision, link)| (revision.event, *link)).collect();
    outbox::announce(db, &outbox::listening(db).await?, events).await?;
    log::append(db, &changes.into_iter().map(|(_, new)| new).collect::<Vec<_>>()).await
}

pub async fn history(db: Db, id: i64, before_version: i64, limit: u32) -> Result<Vec<Revision>> {
    let sql = "SELECT revision FROM link_history WHERE link_id = $1 AND version < $2 ORDER BY version DESC LIMIT $3";
    let texts: Vec<String> = db.all(sql, &[&id, &before_version, &i64::from(limit)]).await?;
    texts.iter().map(|text| serde_json::from_str(text).map_err(|_| damaged())).collect()
}

pub async fn block(db: Db, found: &[(i64, String)], by: &str) -> Result<u64> {
    let (stored, mut seen) =
        (links::by_ids(&db, &found.iter().map(|found| found.0).collect::<Vec<_>>()).await?, HashSet::new());
    let open = stored
        .into_iter()
        .zip(found)
        .filter(|(link, _)| link.block_reason.is_none() && !link.is_erased() && seen.insert(link.id));
    let block = |(old, (_, reason)): (Link, &(i64, String))| {
        (old.clone(), Link { version: old.version + 1, block_reason: Some(reason.clone()), ..old })
    };
    let changes: Vec<_> = open.map(block).collect();
    let blocked = changes.len() as u64;
    revise(&db, changes, by).await.map(|_| blocked)
}

pub async fn spend_visits(db: Db, requests: &[VisitRequest], now: i64) -> Result<Vec<Option<Grants>>> {
    db.run("DELETE FROM granted_visits WHERE granted_at < $1", &[&forgotten_before(now)]).await?;
    let mut answers = Vec::new();
    for request in requests {
        answers.push(spend(&db, request, now).await?);
    }
    Ok(answers)
}

async fn spend(db: &Db, request: &VisitRequest, now: i64) -> Result<Option<Grants>> {
    let (link_id, ids): (_, Vec<_>) = ([request.link.id], request.ids.iter().map(|id| id.cast_signed()).collect());
    let sql = "SELECT id FROM granted_visits WHERE id = ANY($1::INT8[]) AND link_id = $2";
    let granted_ids = async { db.all::<i64>(sql, &[&ids, &link_id[0]]).await };
    let (mut found, granted_ids) = tokio::try_join!(links::by_ids(db, &link_id), granted_ids)?;
    let (link, granted_ids) = (found.pop().ok_or_else(damaged)?, granted_ids.into_iter().map(i64::cast_unsigned));
    let Some(spending) = request.decide(&link, granted_ids.collect(), now) else { return Ok(None) };
    let spent = Link { visits: link.visits + spending.visits, ..link };
    if spending.visits > 0 {
        let ids = &spending.new_ids;
        let columns =
            [Column::numbers(ids, |&id| id), Column::numbers(ids, |_| spent.id), Column::numbers(ids, |_| now)];
        let count = async {
            db.run("UPDATE links SET visits = $1 WHERE id = $2", &[&spent.visits.cast_signed(), &spent.id]).await
        };
        tokio::try_join!(count, db.insert("granted_visits (id, link_id, granted_at)", &columns, ""))?;
    }
    if spending.exhausts {
        revise(db, vec![(spent.clone(), Link { version: spent.version + 1, ..spent })], Revision::SERVER).await?;
    }
    Ok(Some(spending.grants))
}

pub async fn swap_contents(db: Db, changes: &[(Link, Link)]) -> Result<u64> {
    let stored = links::by_ids(&db, &changes.iter().map(|change| change.0.id).collect::<Vec<_>>()).await?;
    let unchanged: Vec<_> =
        changes.iter().zip(stored).filter(|(change, stored)| change.0 == *stored).map(|pair| pair.0.clone()).collect();
    links::update(&db, &unchanged).await.map(|()| unchanged.len() as u64)
}

/// False if the owner has nothing.
pub async fn begin_erasure(db: Db, owner: &str) -> Result<bool> {
    if owner.is_empty() || owner.contains('\0') {
        return Ok(false);
    }
    let keys = db.run("DELETE FROM api_keys WHERE owner = $1", &[&owner]).await?;
    outbox::erase(&db, owner).await?;
    db.run("DELETE FROM sessions WHERE email = $1", &[&owner]).await?;
    let sql =
        "(SELECT owner FROM links WHERE owner = $1 LIMIT 1) UNION ALL SELECT owner FROM erasures WHERE owner = $1";
    let is_known = keys > 0 || !db.rows(sql, &[&owner]).await?.is_empty();
    if is_known {
        db.run("INSERT INTO erasures VALUES ($1) ON CONFLICT DO NOTHING", &[&owner]).await?;
    }
    Ok(is_known)
}

pub async fn end_erasure(db: Db, owner: &str) -> Result<()> {
    // The replies that are kept for retries hold whole links.
    for table in ["idempotency_keys", "imported_clicks", "erasures"] {
        db.run(&format!("DELETE FROM {table} WHERE owner = $1"), &[&owner]).await?;
    }
    Ok(())
}

/// True if it found any.
pub async fn erase_links(db: Db, owner: &str) -> Result<bool> {
    // Another control plane may have finished the erasure, and the name may be in use again.
    if db.rows("SELECT owner FROM erasures WHERE owner = $1", &[&owner]).await?.is_empty() {
        return Ok(false);
    }
    let ids = db.all("SELECT id FROM links WHERE owner = $1 LIMIT $2", &[&owner, &TOMBSTONE_STEP]).await?;
    let erased = strip(&db, &ids, Link::erased).await?;
    outbox::announce(&db, &outbox::listening(&db).await?, erased.iter().map(|link| (Event::Revoked, link)).collect())
        .await?;
    Ok(!erased.is_empty())
}

/// Some links that expired before then, and still have their targets.
pub async fn some_expired(db: &Db, before: i64) -> Result<Vec<i64>> {
    let sql = "SELECT link_id FROM labels WHERE label >= $1 AND label < $2 LIMIT $3";
    db.all(sql, &[&labels::expiry(i64::MIN), &labels::expiry(before), &TOMBSTONE_STEP]).await
}

/// Turns links into tombstones, which it gives.
pub async fn strip(db: &Db, ids: &[i64], tombstone: fn(Link) -> Link) -> Result<Vec<Link>> {
    let changes: Vec<_> = links::by_ids(db, ids).await?.into_iter().map(|old| (old.clone(), tombstone(old))).collect();
    links::update(db, &changes).await?;
    for table in ["link_history", "complaints"] {
        db.run(&format!("DELETE FROM {table} WHERE link_id = ANY($1::INT8[])"), &[&ids]).await?;
    }
    let tombstones: Vec<_> = changes.into_iter().map(|(_, new)| new).collect();
    log::append(db, &tombstones).await.map(|_| tombstones)
}
