//! Editing, revoking, restoring and blocking one link. Each commits a new version, and then waits for a receipt.

use std::sync::Arc;

use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::chains::is_extended;
use carom_model::change::Change;
use carom_model::edit::{Edit, needs_screening};
use carom_model::limits::QUEUE_TIMEOUT;
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use carom_store::LinkWrites;
use tokio::time::Instant;

use super::chains::{Chains, Pending};
use super::read::LinkReader;
use super::visit_checks::Passwords;
use crate::Result;
use crate::feed::{Fleet, Receipt};
use crate::passed_links::PassedLinks;
use crate::screening::Screen;

pub struct Editor {
    pub store: Arc<dyn LinkWrites>,
    pub reader: Arc<LinkReader>,
    pub screen: Arc<Screen>,
    pub chains: Arc<Chains>,
    pub passwords: Arc<Passwords>,
    pub passed_links: Arc<PassedLinks>,
    pub fleet: Arc<Fleet>,
    pub clock: Clock,
}

/// The link that a request wants to change, and on whose behalf.
pub struct EditRequest {
    pub caller: Caller,
    pub domain: Option<String>,
    pub code: String,
    /// The link is changed only while it has one of these versions. `None` allows any.
    pub if_versions: Option<Vec<u64>>,
}

pub struct Edited {
    pub link: Link,
    pub receipt: Receipt,
}

impl Editor {
    /// Applies the edit to the current version, and again if another change gets in between.
    pub async fn edit(&self, request: &EditRequest, mut edit: Edit) -> Result<Edited> {
        if let Edit::Set(input) = &mut edit {
            self.passwords.hash_into(input).await?;
        }
        let (EditRequest { caller, domain, code, if_versions }, started) = (request, Instant::now());
        while started.elapsed() < QUEUE_TIMEOUT {
            let mut old = self.reader.visible(caller, domain.as_deref(), code).await?;
            if if_versions.as_ref().is_some_and(|versions| !versions.contains(&old.version)) {
                return Err(Refusal::Outdated { version: old.version }.into());
            } else if !edit.only_stops() {
                self.reader.archive.recall(vec![&mut old]).await?;
            }
            let new = edit.apply(&old, caller, &self.reader.site.domains(), self.clock.now())?;
            self.screen.check_link(&new, |url| needs_screening(url, &old, &new)).await?;
            if new == old {
                // There is nothing to store, so repeating a change is how to ask for its receipt again.
                return Ok(Edited { link: new, receipt: self.fleet.receipt_for_head().await? });
            }
            let mut lock = None;
            if is_extended(&old, &new, &self.reader.site.domains()) {
                lock = Some(self.chains.lock.take().await?);
                self.chains.admit(&new, &mut Pending::default()).await??;
            }
            if new.owner != old.owner {
                self.passed_links.note(&old).await?;
            }
            let change = Change::revise(old, new, caller.author(), self.clock.now());
            let (link, updated) = (change.new.clone(), self.store.update(vec![change]).await?);
            drop(lock);
            if let Some(head) = updated.head {
                return Ok(Edited { link, receipt: self.fleet.receipt(head).await? });
            }
        }
        Err(Refusal::unavailable("the link is being changed by too many requests at once").into())
    }
}
