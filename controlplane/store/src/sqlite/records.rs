//! The table `records`.

use std::collections::HashMap;

use async_trait::async_trait;
use carom_engines::{RecordKey, Records, Result, Swap};
use rusqlite::Connection;

use super::SqliteStore;
use super::statements::Statements;
use crate::sql::rows;

#[async_trait]
impl Records for SqliteStore {
    async fn records(&self, list: &str) -> Result<HashMap<String, String>> {
        let found = self.all(format!("{} WHERE list = ?", rows::RECORDS), [list.to_owned()], rows::record).await?;
        Ok(found.into_iter().map(|(key, value)| (key.name, value)).collect())
    }

    async fn find_records(&self, keys: Vec<RecordKey>) -> Result<HashMap<RecordKey, String>> {
        self.database.quick.read(move |db| keys.iter().filter_map(|key| find(db, key).transpose()).collect()).await
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool> {
        let swap_all = move |db: &Connection| {
            for Swap { key, old, .. } in &swaps {
                if find(db, key)?.map(|(_, value)| value) != *old {
                    return Ok(false);
                }
            }
            swaps.iter().try_for_each(|swap| save(db, &swap.key, &swap.new)).map(|()| true)
        };
        self.database.write(swap_all).await
    }

    async fn append_record(&self, list: &str, at_least: u64, value: String) -> Result<()> {
        let counter = RecordKey::new(list, "");
        let append = move |db: &Connection| {
            let last: Option<u64> = find(db, &counter)?.and_then(|(_, last)| last.parse().ok());
            let name = last.map_or(at_least, |last| at_least.max(last + 1)).to_string();
            save(db, &counter, &name).and_then(|()| save(db, &RecordKey { name, ..counter.clone() }, &value))
        };
        self.database.write(append).await
    }

    async fn remove_records(&self, list: &str, names: Option<Vec<String>>) -> Result<()> {
        let Some(names) = names else {
            return self.run("DELETE FROM records WHERE list = ?", [list.to_owned()]).await.map(drop);
        };
        let (sql, list) = ("DELETE FROM records WHERE list = ? AND name = ?", list.to_owned());
        self.database.write(move |db| names.iter().try_for_each(|name| db.run(sql, (&list, name)).map(drop))).await
    }
}

fn find(db: &Connection, key: &RecordKey) -> Result<Option<(RecordKey, String)>> {
    db.one(&format!("{} WHERE list = ? AND name = ?", rows::RECORDS), (&key.list, &key.name), rows::record)
}

fn save(db: &Connection, key: &RecordKey, value: &str) -> Result<()> {
    db.run("REPLACE INTO records VALUES (?, ?, ?)", (&key.list, &key.name, value)).map(drop)
}
