//! The table `records`.

use std::collections::HashMap;

use async_trait::async_trait;
use carom_engines::postgres::Column;
use carom_engines::{RecordKey, Records, Result, Swap, values};

use super::PostgresStore;
use crate::sql::rows;
use crate::traits::Put;

#[async_trait]
impl Records for PostgresStore {
    async fn records(&self, list: &str) -> Result<HashMap<String, String>> {
        let found = self.all(&format!("{} WHERE list = $1", rows::RECORDS), &[&list], rows::record).await?;
        Ok(found.into_iter().map(|(key, value)| (key.name, value)).collect())
    }

    async fn find_records(&self, keys: Vec<RecordKey>) -> Result<HashMap<RecordKey, String>> {
        let (lists, names): (Vec<_>, Vec<_>) = keys.into_iter().map(|key| (key.list, key.name)).unzip();
        let asked = "(SELECT unnest($1) AS in_list, unnest($2) AS named) AS asked";
        let sql = format!("{} JOIN {asked} ON list = in_list AND name = named", rows::RECORDS);
        Ok(self.all(&sql, &[&lists, &names], rows::record).await?.into_iter().collect())
    }

    async fn swap_records(&self, mut swaps: Vec<Swap>) -> Result<bool> {
        // Transactions that lock their rows in the same order do not deadlock.
        swaps.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let (changed, added): (Vec<_>, Vec<_>) = swaps.into_iter().partition(|swap| swap.old.is_some());
        let columns = |swaps: &[Swap]| {
            let parts: [fn(&Swap) -> String; 3] =
                [|one| one.key.list.clone(), |one| one.key.name.clone(), |one| one.new.clone()];
            Vec::from(parts.map(|part| Column::texts(swaps, part)))
        };
        let sql = "UPDATE records SET value = swap.new
            FROM (SELECT unnest($1) AS list, unnest($2) AS name, unnest($3) AS new, unnest($4) AS old) AS swap
            WHERE records.list = swap.list AND records.name = swap.name AND records.value = swap.old";
        let outcome = self.commit(|transaction| {
            if !changed.is_empty() {
                let mut values = columns(&changed);
                values.push(Column::texts(&changed, |swap| swap.old.clone().unwrap_or_default()));
                transaction.run(sql, Column::into_values(values)).expect(changed.len());
            }
            transaction.insert("records (list, name, value)", columns(&added), "")
        });
        Ok(outcome.await? == Put::Stored)
    }

    async fn append_record(&self, list: &str, at_least: u64, value: String) -> Result<()> {
        let count = "INSERT INTO records SELECT $1, '', $2::INT8::TEXT WHERE {gate}
            ON CONFLICT (list, name) DO UPDATE SET value = greatest(records.value::INT8 + 1, $2::INT8)::TEXT";
        let add = "INSERT INTO records SELECT $1, value, $2 FROM part0 WHERE {gate}";
        let appended = self.commit(|transaction| {
            transaction.run(count, values![list.to_owned(), at_least.cast_signed()]).returning("value");
            transaction.run(add, values![list.to_owned(), value])
        });
        appended.await.map(drop)
    }

    async fn remove_records(&self, list: &str, names: Option<Vec<String>>) -> Result<()> {
        match names {
            Some(names) => {
                self.run("DELETE FROM records WHERE list = $1 AND name = ANY($2)", values![list.to_owned(), names])
                    .await
            }
            None => self.run("DELETE FROM records WHERE list = $1", values![list.to_owned()]).await,
        }
    }
}
