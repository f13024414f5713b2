//! Reads the rows of intents and of the sums of tags, which are alike in every SQL store.

use carom_engines::Result;

use super::{Intent, IntentKey, IntentState};
use crate::sql::rows::Columns;
use crate::traits::TagCount;

pub const INTENTS: &str = "SELECT slot, id, beats, CAST(length(plan) AS INT8) FROM intents";

pub fn intent_state(row: &dyn Columns) -> Result<IntentState> {
    let key = IntentKey { slot: row.number(0)?, id: row.number(1)? };
    Ok(IntentState { key, beats: row.number(2)?, is_committed: row.number(3)? > 0 })
}

pub const PLANS: &str = "SELECT slot, id, names, plan FROM intents";

pub fn intent_with_plan(row: &dyn Columns) -> Result<(Intent, Vec<u8>)> {
    let key = IntentKey { slot: row.number(0)?, id: row.number(1)? };
    Ok((Intent::with_encoded_names(key, row.bytes(2)?), row.bytes(3)?.to_vec()))
}

/// Reads all the columns of `tag_sums`.
pub fn tag_sum(row: &dyn Columns) -> Result<TagCount> {
    Ok(TagCount { tag: String::from_utf8_lossy(row.bytes(0)?).into(), owner: row.string(1)?, links: row.unsigned(2)? })
}
