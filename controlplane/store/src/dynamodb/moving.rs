//! Moves the links of a SQL store into a table. No control plane may run meanwhile.

use std::sync::Arc;

use carom_engines::{Address, Clock, EngineError, Result};
use carom_model::history::Revision;
use carom_model::limits::{HISTORY_VERSIONS, PEER_LEASE, SCAN_LINKS};
use carom_model::link::{Link, LinkId};
use carom_model::list::{Index, Scan};
use carom_wire::Sequence;
use parking_lot::Mutex;

use super::index::Traffic;
use super::items::key_of;
use super::plan::{Planner, TagSums};
use super::reads;
use super::setup::{Header, IfNew};
use super::table::{Table, side_by_side};
use crate::intents::{Effects, Home, SqlStore};

const KEPT: u32 = HISTORY_VERSIONS as u32;
const DIFFERS: &str = "the table differs from the store, which has been changed since the copy began; \
    stop every control plane, delete the table and run this again";
const IN_USE: &str = "the table has been in use, and this store is from before that, so the table has later links: \
    keep it, and restore a later backup of the store; or give a new table, to go on from this one";

/// Goes on where an earlier run has stopped. Returns how many links it has verified.
///
/// If the links are in another table already, this one must be a restored copy or a replica of that, and takes its place.
pub async fn move_to_table(
    sql: Arc<dyn SqlStore>,
    address: &Address,
    clock: &Clock,
    report: &dyn Fn(&str),
) -> Result<u64> {
    let (table, origin) = (Table::new(address).await?, sql.installation().await?.origin);
    require_stopped(&*sql, clock).await?;
    let home = Home::of(&*sql).await?;
    // In another region, a table with that name may be a replica, which passes every write on.
    if let Some(home) = home.as_ref().filter(|home| home.is_foreign && home.table == table.home.table) {
        home.admits(&table.home)?;
    }
    let has_home = home.is_some();
    let mut header = table.check(origin, if has_home { IfNew::Refuse } else { IfNew::Take }).await?;
    let (head, mut verified) = (sql.log().await?.head, 0);
    if has_home {
        // Edges may hold changes that a restored table lacks, even if it has its old name.
        sql.leave_epoch(head.epoch, Sequence::MAX, None).await?;
    } else if header.is_in_use {
        return Err(EngineError::other(IN_USE));
    } else {
        copy(&*sql, &table, &mut header, report).await?;
        verified = verify(&*sql, &table, report).await?;
        require_stopped(&*sql, clock).await?;
        if sql.log().await?.head != head {
            return Err(EngineError::other(DIFFERS));
        }
    }
    table.home.save(&*sql).await?;
    table.change_header(&mut header, |header| header.is_in_use = true).await?;
    sql.drop_links().await.map(|()| verified)
}

async fn require_stopped(sql: &dyn SqlStore, clock: &Clock) -> Result<()> {
    let running = async || sql.running_peers(clock.millisecond()).await.map(|peers| peers.len());
    if running().await? > 0 {
        // One that has just stopped counts as running for a moment.
        tokio::time::sleep(PEER_LEASE).await;
    }
    match running().await? {
        0 => Ok(()),
        running => Err(EngineError::other(format!("stop every control plane first; running: {running}"))),
    }
}

async fn copy(sql: &dyn SqlStore, table: &Table, header: &mut Header, report: &dyn Fn(&str)) -> Result<()> {
    let (traffic, mut copied) = (Mutex::new(Traffic::new()), 0);
    while let page @ [.., last] = &sql.scan(Scan::oldest(Index::All, header.copied_through, SCAN_LINKS)).await?[..] {
        // A link that a run has stored before it was cut short has all its entries, in the places that it names.
        let begun = reads::by_item_keys(table, page.iter().map(key_of).collect()).await?;
        let histories = histories(page, |id| sql.history(id, u64::MAX, KEPT)).await?;
        let plan = {
            let mut traffic = traffic.lock();
            let mut planner = Planner::new(0, &mut traffic);
            let is_new = |link: &Link| begun.binary_search_by_key(&link.id, |stored| stored.link.id).is_err();
            let new = page.iter().zip(histories).filter(|(link, _)| is_new(link));
            new.for_each(|(link, history)| planner.insert(link.clone(), &history));
            planner.finish(Effects::default())?
        };
        plan.carry_out(table, &traffic).await?;
        table.change_header(header, |header| header.copied_through = last.id).await?;
        copied += page.len();
        report(&format!("Copied {copied} links to the table"));
    }
    Ok(())
}

/// Reads every link back with its history, and gives the store the sums of their tags.
async fn verify(sql: &dyn SqlStore, table: &Table, report: &dyn Fn(&str)) -> Result<u64> {
    let (mut scan, mut tags, mut verified) =
        (Scan::oldest(Index::All, LinkId::NONE, SCAN_LINKS), TagSums::default(), 0);
    loop {
        let (page, copy) = tokio::try_join!(sql.scan(scan.clone()), reads::scan(table, &scan))?;
        let originals = histories(&page, |id| sql.history(id, u64::MAX, KEPT)).await?;
        let copies = histories(&page, |id| reads::history(table, id, u64::MAX, KEPT)).await?;
        if page != copy || serde_json::json!(originals) != serde_json::json!(copies) {
            return Err(EngineError::other(DIFFERS));
        }
        let Some(last) = page.last() else { return sql.replace_tag_sums(tags.finish()).await.map(|()| verified) };
        page.iter().for_each(|link| tags.add(link, 1));
        (scan.after, verified) = (last.id, verified + page.len() as u64);
        report(&format!("Compared {verified} links"));
    }
}

/// A link that has never been changed has none, and costs no read.
async fn histories<F>(links: &[Link], read: impl Fn(LinkId) -> F) -> Result<Vec<Vec<Revision>>>
where
    F: Future<Output = Result<Vec<Revision>>>,
{
    let history = async |link: &Link| if link.version > 1 { read(link.id).await } else { Ok(Vec::new()) };
    side_by_side(links.iter().map(history).collect()).await
}
