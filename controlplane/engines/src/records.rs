//! Small texts in named lists, which the control planes that share a store change on a condition.

use std::collections::HashMap;

use async_trait::async_trait;

use crate::Result;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordKey {
    pub list: String,
    pub name: String,
}

impl RecordKey {
    pub fn new(list: impl Into<String>, name: impl ToString) -> Self {
        Self { list: list.into(), name: name.to_string() }
    }
}

#[derive(Clone)]
pub struct Swap {
    pub key: RecordKey,
    /// `None` if there must be no such record yet.
    pub old: Option<String>,
    pub new: String,
}

#[async_trait]
pub trait Records: Send + Sync {
    /// The name and the value of each record in the list, as of one moment.
    async fn records(&self, list: &str) -> Result<HashMap<String, String>>;
    /// Leaves out the keys that no record has.
    async fn find_records(&self, keys: Vec<RecordKey>) -> Result<HashMap<RecordKey, String>>;
    /// Makes all the swaps if each record has its old value, and otherwise none. Returns whether it has made them.
    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool>;
    /// Adds a record whose name is the list's next number, which is `at_least` or more. The record with the empty name
    /// holds the last number.
    async fn append_record(&self, list: &str, at_least: u64, value: String) -> Result<()>;
    /// `None` removes the whole list.
    async fn remove_records(&self, list: &str, names: Option<Vec<String>>) -> Result<()>;
}
