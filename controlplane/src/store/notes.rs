//! Notes that hold a value as JSON, for the jobs that keep their progress in the store.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Result, Store};

impl dyn Store {
    /// The default if the note is missing or cannot be read as a `T`, so that its job starts afresh.
    pub async fn json_note<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        Ok(self.note(name).await?.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }

    pub async fn save_json_note<T: Serialize + Sync>(&self, name: &str, value: &T) -> Result<()> {
        let text = serde_json::json!(value).to_string();
        self.save_note(name, &text).await
    }
}
