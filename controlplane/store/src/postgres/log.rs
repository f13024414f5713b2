//! The rows of the change log, and the transaction that numbers new ones.
//!
//! A row of `changes` holds a run of entries, and is stored under the sequence of the last. The rows that an embedded store
//! or an earlier version has written hold one entry each.

use std::collections::HashMap;

use carom_engines::postgres::{Column, Db, Outcome, in_one_view};
use carom_engines::random::random_u64;
use carom_engines::{Progress, Result, values};
use carom_model::feed::{Changes, ChangesQuery, Log};
use carom_model::link::{Link, LinkId};
use carom_wire::{Entry, Message, Sequence};
use tokio_postgres::Row;

use super::spans::{Walk, along, within};
use super::{PostgresStore, PostgresTables, links, only, outbox};
use crate::shared::{Backlog, Contents, LogReading, Numbering, Shards, Unnumbered};
use crate::sql::damaged;
use crate::sql::rows::{self, Columns};
use crate::traits::Put;

/// The `kind` of a row whose `value` is [`Contents`] with nothing but entries. That of a trimmed row is 0.
const RUN: i64 = -1;
/// A run ends with the entry that reaches either of these.
const RUN_ENTRIES: usize = 1000;
const RUN_BYTES: usize = 256 << 10;
/// Entries that are read at a time, until a reply is full. At least one run ends among any this many.
const READ_STEP: u64 = 2 * RUN_ENTRIES as u64;

/// What [`rows::log`] reads.
const STATE: &str = "epoch, head, trimmed, site, store_state.stamp";

pub async fn state(db: &Db) -> Result<Log> {
    only(db, &format!("SELECT {STATE} FROM store_state WHERE id = 1"), &[], rows::log).await
}

pub async fn backlog(db: Db) -> Result<Backlog> {
    let sql = format!(
        "SELECT {STATE}, sealed_below, slot, unnumbered.id, contents FROM store_state LEFT JOIN unnumbered ON true
        WHERE store_state.id = 1"
    );
    let (found, webhooks) = tokio::try_join!(db.rows(&sql, &[]), outbox::listening(&db))?;
    let (first, mut commits) = (found.first().ok_or_else(damaged)?, Vec::new());
    for row in &found {
        if let Some(slot) = row.try_get(6)? {
            commits.push(Unnumbered { slot, id: row.try_get(7)?, contents: row.try_get(8)? });
        }
    }
    Ok(Backlog { log: rows::log(first)?, commits, sealed_below: LinkId(first.number(5)?), webhooks })
}

impl PostgresTables {
    pub(super) async fn commit_numbering(&self, numbering: &Numbering) -> Result<Put> {
        let Numbering { before, sealed_below, after, commits, entries, late, unsealed, additions, click_sums } =
            numbering;
        let mut transaction = self.database.transaction();
        let move_head = "UPDATE store_state SET head = $1, stamp = $2, site = $3, unsealed = unsealed + $4
            WHERE id = 1 AND epoch = $5 AND head = $6 AND stamp = $7 AND sealed_below = $8";
        let [head, stamp, site] = [after.head.sequence.0, after.head.stamp, after.site.0].map(u64::cast_signed);
        let [epoch, old_head, old_stamp] =
            [before.head.epoch, before.head.sequence.0, before.head.stamp].map(u64::cast_signed);
        let state = values![head, stamp, site, *unsealed as i64, epoch, old_head, old_stamp, sealed_below.0];
        transaction.run(move_head, state).expect(1);
        let (slots, ids): (Vec<_>, Vec<_>) = commits.iter().copied().unzip();
        let take = "DELETE FROM unnumbered WHERE slot = ANY($1) AND id = ANY($2)";
        transaction.run(take, values![slots, ids]).expect(commits.len());

        let runs = runs(entries);
        let columns = [
            Column::numbers(&runs, |(last, _)| self.shards.spread(*last, random_u64())),
            Column::numbers(&runs, |_| RUN),
            Column::numbers(&runs, |(last, _)| if *last == head { stamp } else { 0 }),
            Column::bytes(&runs, |_| Vec::new()),
            Column::Bytes(runs.into_iter().map(|(_, run)| run).collect()),
        ];
        transaction.insert("changes (sequence, kind, stamp, key, value)", columns, "");
        let columns = [Column::numbers(late, |&id| Shards::stored_id(id)), Column::numbers(late, |_| 1)];
        transaction.insert("stale_words (link_id, version)", columns, "ON CONFLICT DO NOTHING");
        self.queue(&mut transaction, additions);
        links::add_clicks(&mut transaction, click_sums);
        // Edges cannot answer a miss while a commit is unnumbered. If a failover loses the numbers, a new epoch starts.
        let outcome = self.database.commit_even_without_standby(&transaction, "UPDATE store_state SET head").await?;
        Ok(Put::stored_if(outcome == Outcome::Committed))
    }
}

/// Returns each run's last sequence, and its encoded entries.
fn runs(entries: &[Entry]) -> Vec<(i64, Vec<u8>)> {
    let (mut runs, mut run, mut size_bytes) = (Vec::new(), Contents::default(), 0);
    for (place, entry) in entries.iter().enumerate() {
        size_bytes += entry.key.len() + entry.value.len();
        run.entries.push(entry.clone());
        if run.entries.len() == RUN_ENTRIES || size_bytes >= RUN_BYTES || place + 1 == entries.len() {
            runs.push((entry.sequence.cast_signed(), std::mem::take(&mut run).encode_to_vec()));
            size_bytes = 0;
        }
    }
    runs
}

pub async fn read(db: Db, shards: Shards, query: &ChangesQuery) -> Result<LogReading> {
    let read = async {
        let (mut reading, found) = tokio::try_join!(head(&db, shards, query), links::by_keys(&db, &query.lookups))?;
        reading.changes.fills = found.iter().map(|link| link.as_ref().map(Link::fill).unwrap_or_default()).collect();
        Ok(reading)
    };
    // Entries up to a head never change, so only look-ups need one view.
    let mut reading = if query.lookups.is_empty() { read.await } else { in_one_view(&db, read).await }?;
    add_entries(&db, shards, query, &mut reading.changes).await.map(|()| reading)
}

/// The head and the stamps come from one statement. A stamp that was trimmed in between would pass for a lost commit.
async fn head(db: &Db, shards: Shards, query: &ChangesQuery) -> Result<LogReading> {
    let sql = format!(
        "SELECT {STATE}, EXISTS (SELECT 1 FROM unnumbered), asked.sequence, asked.stamp FROM store_state
        LEFT JOIN (SELECT sequence, stamp FROM changes WHERE sequence = ANY($1)) AS asked ON true WHERE id = 1"
    );
    let in_each_shard = |sequence: i64| shards.spans(sequence..=sequence).into_iter().map(|span| *span.start());
    let asked: Vec<_> = query.commits.iter().flat_map(|commit| in_each_shard(commit.sequence.cast_signed())).collect();
    let found = db.rows(&sql, &[&asked]).await?;
    let first = found.first().ok_or_else(damaged)?;
    let log = rows::log(first)?;
    // An entry within a run has no row of its own, and ends no commit.
    let kept = query.stamped_sequences(log).into_iter().filter(|&sequence| sequence > log.trimmed);
    let mut stamps: HashMap<_, _> = kept.map(|sequence| (sequence, 0)).collect();
    for row in &found {
        if let Some(stored) = row.try_get(6)? {
            stamps.insert(Sequence(Shards::value_of(stored).cast_unsigned()), row.unsigned(7)?);
        }
    }
    let changes = Changes { log, entries: Vec::new(), fills: Vec::new(), stamps };
    Ok(LogReading { changes, has_backlog: first.try_get(5)? })
}

async fn add_entries(db: &Db, shards: Shards, query: &ChangesQuery, changes: &mut Changes) -> Result<()> {
    let Changes { log, entries, stamps, .. } = changes;
    let (mut after, mut size_bytes) = (query.after, 0);
    while log.continues(after) && query.has_room(entries.len(), size_bytes) {
        let (from, through) = (after, log.head.sequence.min(Sequence(after.0 + READ_STEP)));
        let spans = shards.spans((from.0 + 1).cast_signed()..=through.0.cast_signed());
        let found =
            db.rows(&format!("{} WHERE {} AND kind <> 0", rows::ENTRIES, within("sequence", &spans)), &[]).await?;
        let mut runs = found.iter().map(run_in).collect::<Result<Vec<_>>>()?;
        runs.sort_unstable_by_key(|(run, _)| run.last().map(|last| last.sequence));
        for (run, stamp) in runs {
            let last = run.last().map(|last| last.sequence);
            // Those that do not follow on are before the query's start, or after some that have just been trimmed.
            for entry in run {
                if entry.sequence == after.0 + 1 && query.has_room(entries.len(), size_bytes) {
                    (after, size_bytes) = (Sequence(entry.sequence), size_bytes + entry.key.len() + entry.value.len());
                    entries.push(entry);
                }
            }
            stamps.extend((last == Some(after.0) && stamp != 0).then_some((after, stamp)));
        }
        if after == from {
            break;
        }
    }
    Ok(())
}

/// Returns the entries in a row of [`rows::ENTRIES`], and its stamp.
fn run_in(row: &Row) -> Result<(Vec<Entry>, u64)> {
    let run = match row.number(1)? {
        RUN => Contents::decode(row.bytes(4)?).map_err(|_| damaged())?.entries,
        _ => vec![rows::entry(row)?],
    };
    Ok((run, row.unsigned(5)?))
}

impl PostgresStore {
    /// Trims whole runs only.
    pub(super) async fn trim_step(&self, through: Sequence) -> Result<Progress> {
        let find_last = async |db: Db| {
            let log = state(&db).await?;
            let Some(step) = log.next_trim(through) else { return Ok(None) };
            let spans = self.shards.spans((log.trimmed.0 + 1).cast_signed()..=step.0.cast_signed());
            let walk = Walk {
                select: &along("changes", "sequence"),
                values: &[],
                unspread: Shards::value_of,
                is_rising: false,
            };
            Ok(walk.first(&db, &spans, 1).await?.pop().map(|last| (log, step, last)))
        };
        let Some((log, step, last)) = self.database.quick(find_last).await? else { return Ok(Progress::Done) };
        let dropped = within("sequence", &self.shards.spans(log.trimmed.0.cast_signed()..=last - 1));
        // The last one keeps its row, for the sake of its stamp.
        let emptied = within("sequence", &self.shards.spans(last..=last));
        // The row that the numbering needs is changed last, and so is locked for the shortest time.
        let note = "UPDATE store_state SET trimmed = greatest(trimmed, $1) WHERE id = 1 AND head >= $1";
        self.commit(|transaction| {
            transaction.run(&format!("DELETE FROM changes WHERE {dropped}"), values![]);
            transaction.run(&format!("UPDATE changes SET kind = 0, key = '', value = '' WHERE {emptied}"), values![]);
            transaction.run(note, values![last]).expect(1)
        })
        .await?;
        Ok(Progress::more_if(step < through.min(log.head.sequence)))
    }
}
