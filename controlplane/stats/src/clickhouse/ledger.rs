//! Says which of the rows in ClickHouse count. It is kept in the store, since ClickHouse has no conditional write, and a
//! cluster does not even promise that a read sees the insert before it.
//!
//! Every insert of clicks and every roll-up is an *attempt*, which takes a number here before it begins. An insert's
//! rows carry that number in the column `turn`. They count once the attempt has been *committed*, which happens together
//! with the checkpoints of its clicks, and only if those are still as it read them. The rows of any other attempt are
//! left out of every query, and are deleted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use carom_engines::random::random_u64;
use carom_engines::{RecordKey, Records, Result, Swap};
use carom_model::limits::{ABORTED_RUNS, CDN_MARK_DAYS};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::{listed, overloaded};
use crate::dedup::{self, Checkpoint};
use crate::rollup::{KeptFrom, damaged};

/// The list of the attempts, by their numbers. It also has the [`State`], so that one read gets all.
const ATTEMPTS: &str = "clickhouse attempts";
const STATE: &str = "state";

/// The lists of checkpoints. Each day of a CDN's clicks has one more, whose name is a record in [`CDN_DAYS`].
const BOOTS: &str = "clickhouse boots";
const LOGS: &str = "clickhouse logs";
const CDN_DAYS: &str = "clickhouse cdn days";

pub struct Ledger(pub Arc<dyn Records>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Inserting,
    Rolling,
    Committed,
    Aborted,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Attempt {
    pub stage: Stage,
    /// A random number, by which its maker finds it.
    token: u64,
    pub began_ms: i64,
    pub clicks: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub kept_from: KeptFrom,
    /// Earlier clicks were counted by a version that kept too little of them for filters.
    pub rows_from_ms: i64,
    /// How far each of the two chains of rolls has got.
    pub rolled_through: [u64; 2],
    /// The first and the last number of each run of aborted attempts that no longer has its records, oldest first.
    aborted: Vec<(u64, u64)>,
}

/// The ledger at one moment.
pub struct View {
    pub state: State,
    /// As it is stored, if it is.
    stored_state: Option<String>,
    /// Those that are under way, aborted lately, or committed and not rolled up yet.
    pub attempts: BTreeMap<u64, Attempt>,
    /// The last number that has been taken. `None` if none has.
    last: Option<u64>,
}

impl View {
    pub fn is_new(&self) -> bool {
        self.stored_state.is_none()
    }

    pub fn at_stage(&self, stage: Stage) -> impl Iterator<Item = (u64, Attempt)> {
        self.attempts.iter().filter(move |(_, one)| one.stage == stage).map(|(&number, &one)| (number, one))
    }

    /// No attempt up to this one will be committed that is not already.
    pub fn settled_through(&self) -> u64 {
        self.at_stage(Stage::Inserting).next().map_or(self.last.unwrap_or(0), |(number, _)| number - 1)
    }

    /// The condition for the rows that count.
    pub fn counted(&self) -> String {
        let (single, runs): (Vec<&(u64, u64)>, Vec<_>) = self.state.aborted.iter().partition(|run| run.0 == run.1);
        let open = [Stage::Inserting, Stage::Aborted].into_iter().flat_map(|stage| self.at_stage(stage));
        let hidden = listed(open.map(|(number, _)| number).chain(single.iter().map(|run| run.0)));
        let runs: String = runs.iter().map(|(first, last)| format!(" AND (turn < {first} OR turn > {last})")).collect();
        format!("turn <= {} AND turn NOT IN {hidden}{runs}", self.last.unwrap_or(0))
    }

    /// Returns the state with these attempts among the aborted ones.
    pub fn state_with_aborted(&self, numbers: &[u64]) -> State {
        let mut runs: Vec<_> =
            self.state.aborted.iter().copied().chain(numbers.iter().map(|&one| (one, one))).collect();
        runs.sort_unstable();
        runs.dedup_by(|next, run| (next.0 <= run.1 + 1).then(|| run.1 = run.1.max(next.1)).is_some());
        State { aborted: runs.split_off(runs.len().saturating_sub(ABORTED_RUNS)), ..self.state.clone() }
    }
}

/// Checkpoints, and how they were stored when they were read.
pub struct Known {
    pub checkpoints: Vec<Checkpoint>,
    stored: HashMap<RecordKey, String>,
}

impl Known {
    pub fn swaps(&self, changed: &[Checkpoint]) -> Vec<Swap> {
        let swap = |checkpoint: &Checkpoint| {
            let key = key_of(&checkpoint.name);
            Swap { old: self.stored.get(&key).cloned(), key, new: json!(checkpoint).to_string() }
        };
        changed.iter().map(swap).collect()
    }
}

impl Ledger {
    pub async fn view(&self) -> Result<View> {
        let mut records = self.0.records(ATTEMPTS).await?;
        let (stored_state, last) = (records.remove(STATE), records.remove(""));
        let attempts =
            records.iter().map(|(number, attempt)| Ok((parse(number)?, parse(attempt)?))).collect::<Result<_>>()?;
        let state = stored_state.as_deref().map(parse).transpose()?.unwrap_or_default();
        Ok(View { state, stored_state, attempts, last: last.as_deref().map(parse).transpose()? })
    }

    /// Returns false if the state has changed since `view`.
    pub async fn save_state(&self, view: &View, state: &State) -> Result<bool> {
        let (key, old) = (RecordKey::new(ATTEMPTS, STATE), view.stored_state.clone());
        self.0.swap_records(vec![Swap { key, old, new: json!(state).to_string() }]).await
    }

    /// Returns the attempt with its number, which is `at_least` or more.
    pub async fn begin(&self, stage: Stage, at_least: u64, now_ms: i64) -> Result<(u64, Attempt)> {
        let attempt = Attempt { stage, token: random_u64(), began_ms: now_ms, clicks: 0 };
        self.0.append_record(ATTEMPTS, at_least, json!(attempt).to_string()).await?;
        let is_ours = |(_, one): &(u64, Attempt)| one.token == attempt.token && one.stage == stage;
        self.view().await?.attempts.into_iter().find(is_ours).ok_or_else(overloaded)
    }

    /// Returns false, and changes nothing, if the attempt has been aborted or a checkpoint has changed.
    pub async fn commit(&self, (number, attempt): (u64, Attempt), clicks: u64, mut swaps: Vec<Swap>) -> Result<bool> {
        self.note_cdn_days(&swaps).await?;
        swaps.push(swap(number, attempt, Attempt { stage: Stage::Committed, clicks, ..attempt }));
        self.0.swap_records(swaps).await
    }

    /// It does nothing if the attempt has been committed meanwhile.
    pub async fn abort(&self, (number, attempt): (u64, Attempt)) -> Result<()> {
        self.0.swap_records(vec![swap(number, attempt, Attempt { stage: Stage::Aborted, ..attempt })]).await.map(drop)
    }

    pub async fn forget(&self, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
        let names: Vec<_> = numbers.into_iter().map(|number| number.to_string()).collect();
        if names.is_empty() { Ok(()) } else { self.0.remove_records(ATTEMPTS, Some(names)).await }
    }

    pub async fn checkpoints(&self, names: &[String]) -> Result<Known> {
        let stored = self.0.find_records(names.iter().map(|name| key_of(name)).collect()).await?;
        Ok(Known { checkpoints: stored.values().map(|value| parse(value)).collect::<Result<_>>()?, stored })
    }

    pub async fn boots(&self) -> Result<Vec<Checkpoint>> {
        self.0.records(BOOTS).await?.values().map(|value| parse(value)).collect()
    }

    /// Stores those of the checkpoints that are not stored yet.
    pub async fn adopt(&self, checkpoints: &[Checkpoint]) -> Result<()> {
        let names: Vec<_> = checkpoints.iter().map(|checkpoint| checkpoint.name.clone()).collect();
        loop {
            let mut swaps = self.checkpoints(&names).await?.swaps(checkpoints);
            swaps.retain(|swap| swap.old.is_none());
            self.note_cdn_days(&swaps).await?;
            if swaps.is_empty() || self.0.swap_records(swaps).await? {
                return Ok(());
            }
        }
    }

    /// Drops the checkpoints of a CDN's clicks that are too old to come again.
    pub async fn forget_old_cdn_days(&self) -> Result<()> {
        let days: Vec<_> = self.0.records(CDN_DAYS).await?.into_keys().collect();
        let newest = days.iter().filter_map(|list| day_of(list)).max().unwrap_or(0);
        self.remove_cdn_days(days.into_iter().filter(|list| day_of(list) < Some(newest - CDN_MARK_DAYS))).await
    }

    pub async fn clear(&self) -> Result<()> {
        self.remove_cdn_days(self.0.records(CDN_DAYS).await?.into_keys()).await?;
        for list in [BOOTS, LOGS, ATTEMPTS] {
            self.0.remove_records(list, None).await?;
        }
        Ok(())
    }

    async fn remove_cdn_days(&self, lists: impl Iterator<Item = String>) -> Result<()> {
        for list in lists {
            self.0.remove_records(&list, None).await?;
            self.0.remove_records(CDN_DAYS, Some(vec![list])).await?;
        }
        Ok(())
    }

    async fn note_cdn_days(&self, swaps: &[Swap]) -> Result<()> {
        let mut lists: Vec<_> = swaps.iter().map(|swap| &swap.key.list).filter(|list| day_of(list).is_some()).collect();
        lists.dedup();
        for key in lists.into_iter().map(|list| RecordKey::new(CDN_DAYS, list)) {
            self.0.swap_records(vec![Swap { key, old: None, new: String::new() }]).await?;
        }
        Ok(())
    }
}

fn swap(number: u64, old: Attempt, new: Attempt) -> Swap {
    Swap { key: RecordKey::new(ATTEMPTS, number), old: Some(json!(old).to_string()), new: json!(new).to_string() }
}

fn key_of(checkpoint: &str) -> RecordKey {
    match dedup::log_of(checkpoint) {
        None => RecordKey::new(BOOTS, checkpoint),
        Some(day) if dedup::is_cdn(day) => RecordKey::new(format!("{CDN_DAYS} {day}"), checkpoint),
        Some(_) => RecordKey::new(LOGS, checkpoint),
    }
}

fn day_of(list: &str) -> Option<i64> {
    list.strip_prefix(CDN_DAYS)?.trim().parse().ok()
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| damaged())
}
