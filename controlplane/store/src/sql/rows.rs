//! Turns rows into values, for the tables that have the same columns in both engines.

use carom_engines::{RecordKey, Result};
use carom_link::DomainId;
use carom_model::access::{ApiKey, Identity, Role, Session};
use carom_model::codes::Ledger;
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::feed::{KnownEdge, Log, Position};
use carom_model::history::Revision;
use carom_model::idempotency::SavedReply;
use carom_model::link::LinkId;
use carom_model::outbox::Message;
use carom_model::time::timestamp;
use carom_model::webhooks::Webhook;
use carom_wire::{EdgeReport, Entry, Message as _, Sequence, Site};
use serde::de::DeserializeOwned;

use super::damaged;
use crate::traits::Installation;

/// One row of either engine. A text or a blob that is NULL reads as empty.
pub trait Columns {
    fn number(&self, column: usize) -> Result<i64>;
    fn text(&self, column: usize) -> Result<&str>;
    fn bytes(&self, column: usize) -> Result<&[u8]>;

    /// SQL's integers are signed, so an unsigned number is stored as the signed one with the same bits.
    fn unsigned(&self, column: usize) -> Result<u64> {
        self.number(column).map(i64::cast_unsigned)
    }

    fn switch(&self, column: usize) -> Result<bool> {
        Ok(self.number(column)? != 0)
    }

    fn string(&self, column: usize) -> Result<String> {
        self.text(column).map(String::from)
    }
}

pub type Decode<T> = fn(&dyn Columns) -> Result<T>;

fn json<T: DeserializeOwned>(row: &dyn Columns, column: usize) -> Result<T> {
    serde_json::from_str(row.text(column)?).map_err(|_| damaged())
}

fn array<const N: usize>(row: &dyn Columns, column: usize) -> Result<[u8; N]> {
    row.bytes(column)?.try_into().map_err(|_| damaged())
}

pub fn link_id(row: &dyn Columns) -> Result<LinkId> {
    row.number(0).map(LinkId)
}

pub fn revision(row: &dyn Columns) -> Result<Revision> {
    json(row, 0)
}

/// Reads `fingerprint, reply` of `idempotency_keys`.
pub fn saved_reply(row: &dyn Columns) -> Result<SavedReply> {
    Ok(SavedReply { fingerprint: array(row, 0)?, results: row.string(1)? })
}

/// Reads `origin, code_key`.
pub fn installation(row: &dyn Columns) -> Result<Installation> {
    Ok(Installation { origin: row.unsigned(0)?, code_key: array(row, 1)? })
}

/// Reads `epoch, head, trimmed, site`, and the stamp of the head.
pub fn log(row: &dyn Columns) -> Result<Log> {
    let sequence = |column| row.unsigned(column).map(Sequence);
    let head = Position { epoch: row.unsigned(0)?, sequence: sequence(1)?, stamp: row.unsigned(4)? };
    Ok(Log { head, trimmed: sequence(2)?, site: sequence(3)? })
}

pub const ENTRIES: &str = "SELECT sequence, kind, skippable, key, value, stamp FROM changes";

pub fn entry(row: &dyn Columns) -> Result<Entry> {
    Ok(Entry {
        sequence: row.unsigned(0)?,
        kind: row.number(1)? as i32,
        skippable: row.switch(2)?,
        key: row.bytes(3)?.to_vec().into(),
        value: row.bytes(4)?.to_vec().into(),
    })
}

/// Reads a row of [`ENTRIES`] in the embedded store. Only the last entry of a commit has a stamp.
pub fn stamp(row: &dyn Columns) -> Result<Option<(Sequence, u64)>> {
    Ok(Some((Sequence(row.unsigned(0)?), row.unsigned(5)?)).filter(|&(_, stamp)| stamp != 0))
}

/// Joins the values of the table `site`. Protocol Buffers that follow each other read as one message.
pub fn site(items: &[Vec<u8>], log: Log) -> Result<Site> {
    let site = Site::decode(&items.concat()[..]).map_err(|_| damaged())?;
    Ok(Site { sequence: log.site.0, ..site })
}

pub const EDGES: &str = "SELECT report, epoch, seen_at_ms, current_at_ms FROM edges";

pub fn edge(row: &dyn Columns) -> Result<KnownEdge> {
    let report = EdgeReport::decode(row.bytes(0)?).map_err(|_| damaged())?;
    Ok(KnownEdge { report, epoch: row.unsigned(1)?, seen_at_ms: row.number(2)?, current_at_ms: row.number(3)? })
}

pub const LEDGERS: &str = "SELECT next, allowance, at_ms FROM id_ledgers";

pub fn ledger(row: &dyn Columns) -> Result<Ledger> {
    Ok(Ledger { next: row.unsigned(0)?, allowance: row.unsigned(1)?, at_ms: row.number(2)? })
}

pub const KEYS: &str = "SELECT id, owner, role, created_at, terms, used_at FROM api_keys";

pub fn key(row: &dyn Columns) -> Result<ApiKey> {
    let role = Role::named(row.text(2)?).ok_or_else(damaged)?;
    Ok(ApiKey {
        id: row.string(0)?,
        owner: row.string(1)?,
        role,
        created_at: timestamp(row.number(3)?),
        terms: json(row, 4)?,
        last_used_at: Some(row.number(5)?).filter(|&at| at > 0).map(timestamp),
    })
}

pub const SESSION_COLUMNS: &str = "key, email, is_link, expires_at";

pub fn session(row: &dyn Columns) -> Result<Session> {
    let identity = match row.text(1)? {
        "" => Identity::Key(array(row, 0)?),
        name => Identity::named(name),
    };
    Ok(Session { identity, is_link: row.switch(2)?, expires_at: row.number(3)? })
}

pub const COMPLAINTS: &str = "SELECT id, link_id, is_flag, count, reasons, updated_at FROM complaints";

pub fn complaint(row: &dyn Columns) -> Result<Complaint> {
    Ok(Complaint {
        id: row.number(0)?,
        link: LinkId(row.number(1)?),
        kind: if row.switch(2)? { ComplaintKind::Flag } else { ComplaintKind::Report },
        count: row.unsigned(3)?,
        reasons: json(row, 4)?,
        updated_at: row.number(5)?,
    })
}

pub const WEBHOOKS: &str =
    "SELECT id, owner, for_everyone, url, secret, events, created_at, disabled, queued, dropped, last_error, made_with
    FROM webhooks";

pub fn webhook(row: &dyn Columns) -> Result<Webhook> {
    Ok(Webhook {
        id: row.string(0)?,
        owner: row.string(1)?,
        for_everyone: row.switch(2)?,
        url: row.string(3)?,
        secret: row.string(4)?,
        events: json(row, 5)?,
        created_at: row.number(6)?,
        is_disabled: row.switch(7)?,
        queued: row.unsigned(8)?,
        dropped: row.unsigned(9)?,
        last_error: Some(row.string(10)?).filter(|cause| !cause.is_empty()),
        made_with: row.string(11)?,
    })
}

pub const MESSAGES: &str = "SELECT id, name, event, owner, domain, data, weight, at_ms, due_ms, attempts FROM messages";

pub fn message(row: &dyn Columns) -> Result<Message> {
    Ok(Message {
        id: row.number(0)?,
        name: row.string(1)?,
        event: json(row, 2)?,
        owner: row.string(3)?,
        domain: DomainId(row.number(4)? as u32),
        data: row.string(5)?,
        weight: row.unsigned(6)?,
        at_ms: row.number(7)?,
        due_ms: row.number(8)?,
        attempts: row.number(9)? as usize,
    })
}

pub const RECORDS: &str = "SELECT list, name, value FROM records";

pub fn record(row: &dyn Columns) -> Result<(RecordKey, String)> {
    Ok((RecordKey::new(row.text(0)?, row.text(1)?), row.string(2)?))
}
