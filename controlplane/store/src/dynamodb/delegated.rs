//! The traits that the SQL store beside the table answers, wholly or nearly so.

use std::collections::HashMap;

use async_trait::async_trait;
use carom_engines::{Progress, RecordKey, Records, Result, Swap};
use carom_model::access::{ApiKey, Session, TokenHash};
use carom_model::codes::Ledger;
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::feed::{Changes, ChangesQuery, KnownEdge, Log, Position, SiteChange};
use carom_model::history::Event;
use carom_model::link::{Link, LinkId};
use carom_model::list::words::{Blobs, StaleBlock};
use carom_model::outbox::{Clicks, Message, Settlement};
use carom_model::webhooks::Webhook;
use carom_wire::{Sequence, Site};
use jiff::Timestamp;
use tokio::sync::watch;

use super::{DynamoStore, reads};
use crate::traits::*;

#[async_trait]
impl ChangeLog for DynamoStore {
    async fn installation(&self) -> Result<Installation> {
        self.sql().installation().await
    }

    async fn log(&self) -> Result<Log> {
        self.sql().log().await
    }

    async fn settled_log(&self) -> Result<Log> {
        self.intents.settle(|_| true).await?;
        self.log().await
    }

    async fn changes(&self, mut query: ChangesQuery) -> Result<Changes> {
        let lookups = std::mem::take(&mut query.lookups);
        // The head is read first, so that no fill is older.
        let changes = self.sql().changes(query).await?;
        let found = reads::by_keys(self.table(), &lookups).await?;
        Ok(Changes {
            fills: found.iter().map(|link| link.as_ref().map(Link::fill).unwrap_or_default()).collect(),
            ..changes
        })
    }

    fn hints(&self) -> watch::Receiver<()> {
        self.sql().hints()
    }

    async fn trim(&self, through: Sequence) -> Result<Progress> {
        self.sql().trim(through).await
    }

    async fn leave_epoch(&self, epoch: u64, head_below: Sequence, rewound_at_ms: Option<i64>) -> Result<Put> {
        self.sql().leave_epoch(epoch, head_below, rewound_at_ms).await
    }
}

#[async_trait]
impl Erasures for DynamoStore {
    async fn begin_erasure(&self, owner: String) -> Result<()> {
        self.sql().begin_erasure(owner).await
    }

    async fn erasures(&self) -> Result<Vec<String>> {
        self.sql().erasures().await
    }

    async fn remove_access(&self, owner: String) -> Result<()> {
        // A control plane that has died may have left a link of the owner's half written, which the erasure would miss.
        self.intents.settle(|_| true).await?;
        self.sql().remove_access(owner).await
    }

    async fn end_erasure(&self, owner: String) -> Result<()> {
        self.sql().end_erasure(owner).await
    }
}

/// The table has no index of words.
#[async_trait]
impl WordIndex for DynamoStore {
    async fn stale_block(&self) -> Result<Option<StaleBlock>> {
        Ok(None)
    }

    async fn save_block(&self, _: StaleBlock, _: Blobs) -> Result<()> {
        Ok(())
    }
}

macro_rules! delegate {
    ($($name:ident { $(fn $method:ident($($argument:ident: $kind:ty),*) -> $output:ty;)* })*) => {$(
        #[async_trait]
        impl $name for DynamoStore {$(
            async fn $method(&self, $($argument: $kind),*) -> Result<$output> {
                self.sql().$method($($argument),*).await
            }
        )*}
    )*};
}

delegate! {
    SiteItems {
        fn site() -> Site;
        fn change_site(change: SiteChange) -> Position;
        fn next_domain_id() -> u32;
        fn acme_account(name: String) -> Option<String>;
        fn save_acme_account(name: String, credentials: String) -> ();
    }
    Edges {
        fn edges() -> Vec<KnownEdge>;
        fn register_edge(edge: KnownEdge) -> ();
        fn update_edge(edge: KnownEdge) -> Put;
        fn remove_edge(name: String) -> Removal;
    }
    Keys {
        fn add_key(key: ApiKey, hash: TokenHash) -> ();
        fn key(hash: TokenHash) -> Option<ApiKey>;
        fn keys(owner: Option<String>) -> Vec<ApiKey>;
        fn note_key_use(id: String, now: i64) -> ();
        fn remove_key(id: String) -> Removal;
    }
    Sessions {
        fn add_session(hash: TokenHash, session: Session, now: i64, kept: i64) -> ();
        fn session(hash: TokenHash) -> Option<Session>;
        fn take_session(hash: TokenHash) -> Option<Session>;
    }
    Complaints {
        fn complaint(link: LinkId, kind: ComplaintKind) -> Option<Complaint>;
        fn save_complaint(complaint: Complaint, capacity: i64) -> Filed;
        fn complaints(before_id: i64, limit: u32) -> Vec<Complaint>;
        fn dismiss(id: i64) -> Removal;
        fn forget_dismissed(before: i64) -> ();
    }
    Outbox {
        fn add_webhook(webhook: Webhook) -> ();
        fn webhooks() -> Vec<Webhook>;
        fn remove_webhook(id: String) -> ();
        fn queue_clicks(clicks: Vec<(String, Clicks)>, now: Timestamp) -> ();
        fn announce(event: Event, links: Vec<Link>, now: Timestamp) -> ();
        fn due_webhooks(now_ms: i64) -> Vec<Webhook>;
        fn due_messages(webhook: String, now_ms: i64, limit: u32) -> Vec<Message>;
        fn is_queued(message: i64) -> bool;
        fn settle(webhook: String, messages: Vec<i64>, settlement: Settlement) -> ();
    }
    Ledgers {
        fn ledger(region: u8) -> Ledger;
        fn swap_ledger(region: u8, old: Ledger, new: Ledger) -> Put;
    }
    JobLeases {
        fn take_job(job: &str, holder: u64, now_ms: i64, until_ms: i64) -> Put;
        fn release_job(job: &str, holder: u64) -> ();
    }
    Peers {
        fn request_catch_up() -> CatchUpNumber;
        fn last_catch_up() -> CatchUpNumber;
        fn acknowledge(peer: u64, caught_up: CatchUpNumber, until_ms: i64) -> ();
        fn peers_behind(request: CatchUpNumber, now_ms: i64) -> Vec<u64>;
    }
    Notes {
        fn note(name: &str) -> Option<String>;
        fn save_note(name: &str, value: &str) -> ();
    }
    Records {
        fn records(list: &str) -> HashMap<String, String>;
        fn find_records(keys: Vec<RecordKey>) -> HashMap<RecordKey, String>;
        fn swap_records(swaps: Vec<Swap>) -> bool;
        fn append_record(list: &str, at_least: u64, value: String) -> ();
        fn remove_records(list: &str, names: Option<Vec<String>>) -> ();
    }
}
