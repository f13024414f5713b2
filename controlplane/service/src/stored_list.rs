//! One list of the store's records, whose values are the JSON of one type.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use carom_engines::{EngineError, RecordKey, Records, Swap};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

pub struct StoredList<T> {
    records: Arc<dyn Records>,
    name: String,
    item: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> StoredList<T> {
    pub fn new(records: Arc<dyn Records>, name: impl Into<String>) -> Self {
        Self { records, name: name.into(), item: PhantomData }
    }

    pub async fn get(&self, name: &str) -> Result<Option<T>> {
        Ok(self.text(name).await?.as_deref().map(parse).transpose()?.flatten())
    }

    pub async fn all(&self) -> Result<BTreeMap<String, T>> {
        let named = self.records.records(&self.name).await?.into_iter().filter(|(name, _)| !name.is_empty());
        named.filter_map(|(name, text)| parse(&text).transpose().map(|item| Ok((name, item?)))).collect()
    }

    /// Replaces an item with what `change` makes of it, again if another change gets in between. Returns the item as it
    /// was, so of several callers who remove it, only one gets it.
    pub async fn change(&self, name: &str, change: impl Fn(Option<T>) -> Result<Option<T>>) -> Result<Option<T>> {
        loop {
            let old = self.text(name).await?;
            let read = || old.as_deref().map_or(Ok(None), parse);
            let (new, key) = (serde_json::json!(change(read()?)?).to_string(), RecordKey::new(&self.name, name));
            let is_unchanged = old.as_deref().unwrap_or("null") == new;
            if is_unchanged || self.records.swap_records(vec![Swap { key, old: old.clone(), new }]).await? {
                return read();
            }
        }
    }

    pub async fn put(&self, name: &str, item: &T) -> Result<()>
    where
        T: Clone,
    {
        self.change(name, |_| Ok(Some(item.clone()))).await.map(drop)
    }

    /// Adds an item whose name is the list's next number, and returns about that number.
    pub async fn append(&self, item: &T) -> Result<u64> {
        self.records.append_record(&self.name, 1, serde_json::json!(item).to_string()).await?;
        let key = RecordKey::new(&self.name, "");
        Ok(self
            .records
            .find_records(vec![key.clone()])
            .await?
            .get(&key)
            .and_then(|last| last.parse().ok())
            .unwrap_or(0))
    }

    /// Unlike [`change`](Self::change), this leaves not even the names behind, and has no condition.
    pub async fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let names = Vec::from_iter(names);
        if names.is_empty() { Ok(()) } else { Ok(self.records.remove_records(&self.name, Some(names)).await?) }
    }

    pub async fn remove_if(&self, is_unwanted: impl Fn(&T) -> bool) -> Result<()> {
        let unwanted = self.all().await?.into_iter().filter(|(_, item)| is_unwanted(item));
        let names: Vec<_> = unwanted.map(|(name, _)| name).collect();
        self.remove(names).await
    }

    async fn text(&self, name: &str) -> Result<Option<String>> {
        // PostgreSQL takes no NUL.
        let keys = (!name.is_empty() && !name.contains('\0')).then(|| RecordKey::new(&self.name, name));
        Ok(self.records.find_records(Vec::from_iter(keys)).await?.into_values().next())
    }
}

/// An item that a change has removed is `null`.
fn parse<T: DeserializeOwned>(text: &str) -> Result<Option<T>> {
    Ok(serde_json::from_str(text).map_err(EngineError::other)?)
}
