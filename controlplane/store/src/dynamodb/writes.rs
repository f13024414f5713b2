//! Makes and changes links. The decisions are those of every shared store; only the reads and the plan are the table's.

use std::collections::HashSet;
use std::sync::Arc;

use carom_engines::{EngineError, Result};
use carom_model::change::Change;
use carom_model::claims::{Claim, Draft};
use carom_model::link::{Link, LinkId};
use carom_model::visits::remembered_since;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::index::SLOT_BITS;
use super::intents::{Decision, Intents};
use super::items::key_of;
use super::plan::{Planner, TagSums};
use super::reads;
use crate::intents::{Effects, IntentCommit, IntentKey};
use crate::shared::ids::FIRST_MICROS;
use crate::shared::{Contents, decide, rows_for};
use crate::sql::{Batch, Grant, Update, forgets_grants_before};
use crate::traits::{Inserted, Insertion, Put, Updated};

pub struct Writer {
    pub intents: Arc<Intents>,
    /// The microsecond that the next id may have.
    pub next_micros: Mutex<i64>,
}

impl Writer {
    pub async fn insert_all(self: Arc<Self>, insertions: Arc<[Insertion]>) -> Result<Vec<Inserted>> {
        let claims = insertions.iter().flat_map(|insertion| insertion.drafts.iter()).flat_map(Draft::claim_names);
        let keys = insertions.iter().filter_map(Insertion::owner_and_key);
        let keys = keys.map(|(owner, key)| xxh3_64_with_seed(key.as_bytes(), xxh3_64(owner.as_bytes())).cast_signed());
        let names = claims.map(|name| name.0).chain(keys).collect();
        let (outcomes, writers) = self.intents.write(names, |key| self.decide_insertions(key, &insertions)).await?;
        // A link that is reused must work on every edge. Its own write need not have locked any of these names.
        if !writers.is_empty() {
            self.intents.settle(|intent| writers.contains(&intent)).await.map_err(EngineError::of_unsure_commit)?;
        }
        Ok(outcomes)
    }

    /// Beside the outcomes, it gives the intents that have last written the links which were in the way.
    async fn decide_insertions(
        &self,
        key: IntentKey,
        insertions: &[Insertion],
    ) -> Result<Option<Decision<(Vec<Inserted>, HashSet<i64>)>>> {
        let Intents { sql, table, traffic, .. } = &*self.intents;
        let drafts: Vec<_> = insertions.iter().flat_map(|insertion| insertion.drafts.iter()).collect();
        let keyed = insertions.iter().filter_map(Insertion::owner_and_key);
        let keyed = keyed.map(|(owner, key)| (owner.clone(), key.clone())).collect();
        let survey = async {
            let survey = sql.survey_for_intent(keyed).await?;
            let ids = self.take_ids(drafts.len(), survey.now_micros, key);
            // An earlier holder of the slot can have made the same ids only if the clock has gone back.
            let are_free = reads::locate(table, &ids).await?.is_empty();
            Ok(are_free.then_some((survey, ids)))
        };
        let (Some((mut survey, ids)), found) = tokio::try_join!(survey, reads::candidates(table, &drafts))? else {
            return Ok(None);
        };
        let writers = found.iter().map(|stored| stored.intent).collect();
        let outcomes = decide(insertions, &reads::links_of(found), std::mem::take(&mut survey.replies), &ids);
        let (new, contents) = rows_for(insertions, &outcomes, &survey, &ids);
        if new.links.is_empty() && new.replies.is_empty() {
            return Ok(Some(Decision { outcome: (outcomes, writers), write: None }));
        }
        let (mut traffic, mut tags) = (traffic.lock(), TagSums::default());
        let mut planner = Planner::new(key.id, &mut traffic);
        for new in &new.links {
            planner.insert(Link { id: new.id, ..new.link.clone() }, &[]);
            tags.add(new.link, 1);
        }
        let contents = Contents { made: Vec::new(), ..contents };
        let plan = planner.finish(Effects { contents, tags: tags.finish(), settled: Vec::new() })?;
        let commit = IntentCommit { replies: new.replies, ..IntentCommit::default() };
        Ok(Some(Decision { outcome: (outcomes, writers), write: Some((plan, commit)) }))
    }

    /// An id is a microsecond, followed by the slot of the intent that makes it. No two intents have one slot at a time.
    fn take_ids(&self, count: usize, now_micros: i64, IntentKey { slot, .. }: IntentKey) -> Vec<LinkId> {
        let mut next = self.next_micros.lock();
        let first = (*next).max(now_micros);
        *next = first + count as i64;
        (first..*next).map(|micros| LinkId((micros - FIRST_MICROS) << SLOT_BITS | slot)).collect()
    }

    /// Returns once the changes are in the log.
    pub async fn update(self: Arc<Self>, changes: Vec<Change>) -> Result<Updated> {
        let names = changes.iter().flat_map(|change| Claim::Code.names(&change.old)).map(|name| name.0).collect();
        let outcomes = self.intents.write(names, |key| self.decide_changes(key, &changes)).await?;
        let is_logged = |(change, &outcome): (&Change, &Put)| outcome == Put::Stored && change.is_new_version();
        let log = if changes.iter().zip(&outcomes).any(is_logged) { Some(self.intents.sql.log().await) } else { None };
        Ok(Updated { outcomes, head: log.transpose().map_err(EngineError::of_unsure_commit)?.map(|log| log.head) })
    }

    async fn decide_changes(&self, key: IntentKey, changes: &[Change]) -> Result<Option<Decision<Vec<Put>>>> {
        let Intents { sql, table, traffic, .. } = &*self.intents;
        let granted = async |change: &Change| match &change.granted_checks[..] {
            [] => Ok(HashSet::new()),
            checks => sql.granted_visits(change.old.id, checks.to_vec(), remembered_since(change.at)).await,
        };
        let (granted, keys) =
            (Vec::from_iter(changes.iter().map(granted)), changes.iter().map(|change| key_of(&change.old)));
        let (mut stored, granted) =
            tokio::try_join!(reads::by_item_keys(table, keys.collect()), try_join_all(granted))?;
        let batch = Batch::new(changes, reads::links_of(stored.clone()), &granted);
        if batch.updates.is_empty() {
            return Ok(Some(Decision { outcome: batch.outcomes, write: None }));
        }
        stored.sort_unstable_by_key(|stored| stored.link.id);
        let (mut traffic, mut tags, mut settled) = (traffic.lock(), TagSums::default(), Vec::new());
        let mut planner = Planner::new(key.id, &mut traffic);
        for update @ Update { change, before, after } in &batch.updates {
            planner.update(&stored[stored.partition_point(|stored| stored.link.id < before.id)], update);
            tags.add(before, -1);
            tags.add(after, 1);
            settled.extend(change.clears_complaints().then_some(after.id.0));
        }
        let contents = Contents::new(batch.new_versions(), &batch.notices(), batch.click_sums());
        let plan = planner.finish(Effects { contents, tags: tags.finish(), settled })?;
        let (grants, forgets_grants_before) = (Grant::all_in(&batch.updates), forgets_grants_before(changes));
        let commit = IntentCommit { grants, forgets_grants_before, ..IntentCommit::default() };
        Ok(Some(Decision { outcome: batch.outcomes, write: Some((plan, commit)) }))
    }
}
