//! Moves the links of a SQL store into a table. No control plane may run meanwhile.

use std::sync::Arc;

use carom_engines::{Address, EngineError, Result};
use carom_model::history::Revision;
use carom_model::limits::{HISTORY_VERSIONS, SCAN_LINKS};
use carom_model::link::{Link, LinkId};
use carom_model::list::{Index, Scan};
use carom_wire::Sequence;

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

/// Goes on where an earlier run has stopped. Returns how many links it has verified.
///
/// If the links are in another table already, this one must be a restored copy or a replica of that, and takes its place.
pub async fn move_to_table(sql: Arc<dyn SqlStore>, address: &Address, report: &dyn Fn(&str)) -> Result<u64> {
    let (table, origin) = (Table::new(address).await?, sql.installation().await?.origin);
    let mut verified = 0;
    if let Some(home) = Home::of(&*sql).await? {
        table.check(origin, IfNew::Refuse).await?;
        if (&home.table, &home.region) != (&table.home.table, &table.home.region) {
            // Edges may hold changes that the copy lacks.
            sql.leave_epoch(sql.log().await?.head.epoch, Sequence::MAX, None).await?;
            table.home.save(&*sql).await?;
        }
    } else {
        let (header, head) = (table.check(origin, IfNew::Take).await?, sql.log().await?.head);
        copy(&*sql, &table, header, report).await?;
        verified = verify(&*sql, &table, report).await?;
        if sql.log().await?.head != head {
            return Err(EngineError::other(DIFFERS));
        }
        table.home.save(&*sql).await?;
    }
    sql.drop_links().await.map(|()| verified)
}

async fn copy(sql: &dyn SqlStore, table: &Table, mut header: Header, report: &dyn Fn(&str)) -> Result<()> {
    let (mut traffic, mut copied) = (Traffic::new(), 0);
    while let page @ [.., last] = &sql.scan(Scan::oldest(Index::All, header.copied_through, SCAN_LINKS)).await?[..] {
        // A link that a run has stored before it was cut short has all its entries, in the places that it names.
        let begun = reads::by_item_keys(table, page.iter().map(key_of).collect()).await?;
        let mut planner = Planner::new(0, &mut traffic);
        for (link, history) in page.iter().zip(histories(page, |id| sql.history(id, u64::MAX, KEPT)).await?) {
            if begun.binary_search_by_key(&link.id, |stored| stored.link.id).is_err() {
                planner.insert(link.clone(), &history);
            }
        }
        let markers = planner.finish(Effects::default())?.carry_out(table).await?;
        traffic.note_marked(markers);
        table.note_copied(&mut header, last.id).await?;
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
