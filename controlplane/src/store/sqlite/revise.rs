//! The transactions that make a link's next version: each stores it, and adds to its history, the outbox and the log.

use std::collections::HashSet;

use jiff::Timestamp;
use rusqlite::Connection;

use super::{links, log, outbox};
use crate::limits::HISTORY_VERSIONS;
use crate::links::{Event, Link, Revision};
use crate::store::visits::forgotten_before;
use crate::store::{Grants, Position, Result, StoreError, VisitRequest};

/// `None` if the stored link is not the version before this one.
pub fn replace(db: &Connection, link: &Link, by: &str) -> Result<Option<Position>> {
    let Some(old) = links::update(db, link)? else { return Ok(None) };
    // Visits may have been spent since the link was read.
    let link = &Link { visits: old.visits, ..link.clone() };
    let revision = Revision::between(&old, link, by, Timestamp::now().as_second());
    let version = link.version.cast_signed();
    db.prepare_cached("INSERT INTO link_history (link_id, version, revision) VALUES (?, ?, ?)")?.execute((
        link.id,
        version,
        serde_json::json!(revision).to_string(),
    ))?;
    db.prepare_cached("DELETE FROM link_history WHERE link_id = ? AND version <= ?")?
        .execute([link.id, version - HISTORY_VERSIONS])?;
    if revision.event == Event::Blocked {
        db.prepare_cached("DELETE FROM complaints WHERE link_id = ?")?.execute([link.id])?;
    }
    outbox::announce(db, revision.event, link)?;
    log::append(db, [link]).map(Some)
}

pub fn history(db: &Connection, id: i64, before_version: i64, limit: u32) -> Result<Vec<Revision>> {
    let mut statement = db.prepare_cached(
        "SELECT revision FROM link_history WHERE link_id = ? AND version < ? ORDER BY version DESC LIMIT ?",
    )?;
    let parse = |text: rusqlite::Result<String>| {
        serde_json::from_str(&text?).map_err(|error| StoreError::Failed(error.to_string()))
    };
    statement.query_map((id, before_version, limit), |row| row.get(0))?.map(parse).collect()
}

pub fn block(db: &Connection, found: &[(i64, String)], by: &str) -> Result<u64> {
    let mut blocked = 0;
    for (id, reason) in found {
        let link = links::by_id(db, *id)?;
        if link.block_reason.is_none() && !link.is_erased() {
            replace(db, &Link { version: link.version + 1, block_reason: Some(reason.clone()), ..link }, by)?;
            blocked += 1;
        }
    }
    Ok(blocked)
}

pub fn spend_visits(db: &Connection, requests: &[VisitRequest], now: i64) -> Result<Vec<Option<Grants>>> {
    db.prepare_cached("DELETE FROM granted_visits WHERE granted_at < ?")?.execute([forgotten_before(now)])?;
    requests.iter().map(|request| spend(db, request, now)).collect()
}

fn spend(db: &Connection, request: &VisitRequest, now: i64) -> Result<Option<Grants>> {
    let (link, mut granted_ids) = (links::by_id(db, request.link.id)?, HashSet::new());
    for &id in &request.ids {
        let mut statement = db.prepare_cached("SELECT 1 FROM granted_visits WHERE id = ? AND link_id = ?")?;
        granted_ids.extend(statement.exists([id.cast_signed(), link.id])?.then_some(id));
    }
    let Some(spending) = request.decide(&link, granted_ids, now) else { return Ok(None) };
    for id in spending.new_ids {
        db.prepare_cached("INSERT INTO granted_visits VALUES (?, ?, ?)")?.execute([id, link.id, now])?;
    }
    if spending.visits > 0 {
        db.prepare_cached("UPDATE links SET visits = visits + ? WHERE id = ?")?
            .execute([spending.visits.cast_signed(), link.id])?;
    }
    if spending.exhausts {
        replace(db, &Link { version: link.version + 1, ..link }, Revision::SERVER)?;
    }
    Ok(Some(spending.grants))
}
