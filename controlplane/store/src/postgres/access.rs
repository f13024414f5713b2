//! The rows of keys and sessions, and of the owners who are being erased.

use async_trait::async_trait;
use carom_engines::postgres::NOW_MICROS;
use carom_engines::{Result, values};
use carom_model::access::{ApiKey, Session, TokenHash};

use super::PostgresStore;
use crate::sql::rows::{self, KEYS, SESSION_COLUMNS};
use crate::traits::{Erasures, Keys, Put, Removal, Sessions};

#[async_trait]
impl Keys for PostgresStore {
    async fn add_key(&self, key: ApiKey, hash: TokenHash) -> Result<()> {
        let sql = format!(
            "INSERT INTO api_keys (id, hash, owner, role, created_at, terms, position)
            SELECT $1, $2, $3, $4, $5, $6, {NOW_MICROS} WHERE {{gate}}"
        );
        let terms = serde_json::json!(key.terms).to_string();
        self.run(&sql, values![key.id, hash.to_vec(), key.owner, key.role.name(), key.created_at.as_second(), terms])
            .await
    }

    async fn key(&self, hash: TokenHash) -> Result<Option<ApiKey>> {
        self.one(&format!("{KEYS} WHERE hash = $1"), &[&&hash[..]], rows::key).await
    }

    async fn keys(&self, owner: Option<String>) -> Result<Vec<ApiKey>> {
        match owner {
            Some(owner) => self.all(&format!("{KEYS} WHERE owner = $1 ORDER BY position"), &[&owner], rows::key).await,
            None => self.all(&format!("{KEYS} ORDER BY position"), &[], rows::key).await,
        }
    }

    async fn note_key_use(&self, id: String, now: i64) -> Result<()> {
        self.run("UPDATE api_keys SET used_at = $1 WHERE id = $2", values![now, id]).await
    }

    async fn remove_key(&self, id: String) -> Result<Removal> {
        Ok(Removal::removed_if(self.put("DELETE FROM api_keys WHERE id = $1", values![id]).await? == Put::Stored))
    }
}

#[async_trait]
impl Sessions for PostgresStore {
    async fn add_session(&self, hash: TokenHash, session: Session, now: i64, kept: i64) -> Result<()> {
        let (key, email) = session.identity.stored();
        let (key, email) = (key.map(Vec::from).unwrap_or_default(), email.unwrap_or_default());
        let make_room = "DELETE FROM sessions WHERE (expires_at <= $1 OR hash IN
            (SELECT hash FROM sessions WHERE key = $2 AND email = $3 ORDER BY expires_at DESC OFFSET $4))";
        let add = "INSERT INTO sessions (hash, key, email, is_link, expires_at) SELECT $1, $2, $3, $4, $5 WHERE {gate}";
        let outcome = self.commit(|transaction| {
            transaction.run(make_room, values![now, key.clone(), email.clone(), kept - 1]);
            transaction.run(add, values![hash.to_vec(), key, email, i64::from(session.is_link), session.expires_at])
        });
        outcome.await.map(drop)
    }

    async fn session(&self, hash: TokenHash) -> Result<Option<Session>> {
        self.one(&format!("SELECT {SESSION_COLUMNS} FROM sessions WHERE hash = $1"), &[&&hash[..]], rows::session).await
    }

    async fn take_session(&self, hash: TokenHash) -> Result<Option<Session>> {
        let Some(session) = self.session(hash).await? else { return Ok(None) };
        let outcome = self.put("DELETE FROM sessions WHERE hash = $1", values![hash.to_vec()]).await?;
        Ok((outcome == Put::Stored).then_some(session))
    }
}

#[async_trait]
impl Erasures for PostgresStore {
    async fn begin_erasure(&self, owner: String) -> Result<()> {
        self.run("INSERT INTO erasures SELECT $1 WHERE {gate} ON CONFLICT DO NOTHING", values![owner]).await
    }

    async fn erasures(&self) -> Result<Vec<String>> {
        self.all("SELECT owner FROM erasures", &[], |row| row.string(0)).await
    }

    async fn remove_access(&self, owner: String) -> Result<()> {
        let sessions = "DELETE FROM sessions WHERE (email = $1 OR key IN (SELECT hash FROM api_keys WHERE owner = $1))";
        let keys = "DELETE FROM api_keys WHERE owner = $1";
        self.commit(|both| both.run(sessions, values![owner.clone()]).run(keys, values![owner.clone()])).await?;
        self.remove_messages_and_webhooks(&owner).await
    }

    async fn end_erasure(&self, owner: String) -> Result<()> {
        // An unnumbered commit may still add to the owner's sums, and holds the owner's targets.
        self.writer.numberer.number_all().await?;
        let outcome = self.commit(|transaction| {
            for table in ["idempotency_keys", "imported_clicks", "tag_sums", "erasures"] {
                transaction.run(&format!("DELETE FROM {table} WHERE owner = $1"), values![owner.clone()]);
            }
            transaction
        });
        outcome.await.map(drop)
    }
}
