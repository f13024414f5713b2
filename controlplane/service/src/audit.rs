//! The admins' log of who has signed in, and who has changed who may do what.

use std::sync::Arc;

use carom_engines::{Clock, Records};
use carom_model::access::Caller;
use carom_model::limits::AUDIT_ENTRIES;
use carom_model::time::timestamp;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Result;
use crate::stored_list::StoredList;

/// Each entry removes this many of the oldest, so that one which a failure has left behind goes with the next.
const TRIMMED_ENTRIES: u64 = 16;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The person, or the key's label, or else its owner.
    pub by: String,
    /// The team that it concerns.
    pub owner: String,
    /// Such as `signed_in`, `invited`, `role_changed` or `key_deleted`.
    pub event: String,
    pub detail: String,
}

pub struct AuditLog {
    entries: StoredList<AuditEntry>,
    clock: Clock,
}

impl AuditLog {
    pub fn new(records: Arc<dyn Records>, clock: Clock) -> Self {
        Self { entries: StoredList::new(records, "audit log"), clock }
    }

    pub async fn note(&self, caller: &Caller, owner: &str, event: &str, detail: impl Into<String>) {
        self.note_by(caller.author(), owner, event, detail).await;
    }

    /// What it notes has been done, so a failure is only logged.
    pub(crate) async fn note_by(&self, by: &str, owner: &str, event: &str, detail: impl Into<String>) {
        let at = timestamp(self.clock.second());
        let entry = AuditEntry { at, by: by.into(), owner: owner.into(), event: event.into(), detail: detail.into() };
        let append = async {
            let oldest = self.entries.append(&entry).await?.saturating_sub(AUDIT_ENTRIES);
            self.entries
                .remove((oldest.saturating_sub(TRIMMED_ENTRIES) + 1..=oldest).map(|number| number.to_string()))
                .await
        };
        if let Err(error) = append.await {
            tracing::error!(by, owner, event, "the audit log may lack an entry: {error}");
        }
    }

    /// The entries with their numbers, newest first.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<(u64, AuditEntry)>> {
        caller.require_admin()?;
        let all = self.entries.all().await?.into_iter();
        let mut numbered: Vec<_> = all.map(|(name, entry)| (name.parse().unwrap_or(0), entry)).collect();
        numbered.sort_unstable_by_key(|(number, _)| std::cmp::Reverse(*number));
        Ok(numbered)
    }

    /// Deletes what is about an erased owner, who may be a person.
    pub(crate) async fn forget(&self, owner: &str) -> Result<()> {
        let names_them = |entry: &AuditEntry| {
            owner.contains('@') && (entry.by == owner || entry.detail.split(' ').any(|word| word == owner))
        };
        self.entries.remove_if(|entry| entry.owner == owner || names_them(entry)).await
    }
}
