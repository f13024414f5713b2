//! The rows of keys and sessions, and of the owners who are being erased.

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::access::{ApiKey, Session, TokenHash};
use rusqlite::Connection;

use super::SqliteStore;
use super::statements::Statements;
use crate::sql::rows::{self, KEYS, SESSION_COLUMNS};
use crate::traits::{Erasures, Keys, Removal, Sessions};

#[async_trait]
impl Keys for SqliteStore {
    async fn add_key(&self, key: ApiKey, hash: TokenHash) -> Result<()> {
        let sql = "INSERT INTO api_keys (id, hash, owner, role, created_at, terms) VALUES (?, ?, ?, ?, ?, ?)";
        let terms = serde_json::json!(key.terms).to_string();
        self.run(sql, (key.id, hash, key.owner, key.role.name(), key.created_at.as_second(), terms)).await.map(drop)
    }

    async fn key(&self, hash: TokenHash) -> Result<Option<ApiKey>> {
        self.one(format!("{KEYS} WHERE hash = ?"), [hash], rows::key).await
    }

    async fn keys(&self, owner: Option<String>) -> Result<Vec<ApiKey>> {
        match owner {
            Some(owner) => self.all(format!("{KEYS} WHERE owner = ? ORDER BY rowid"), [owner], rows::key).await,
            None => self.database.slow.read(|db| db.all(&format!("{KEYS} ORDER BY rowid"), (), rows::key)).await,
        }
    }

    async fn note_key_use(&self, id: String, now: i64) -> Result<()> {
        self.run("UPDATE api_keys SET used_at = ? WHERE id = ?", (now, id)).await.map(drop)
    }

    async fn remove_key(&self, id: String) -> Result<Removal> {
        Ok(Removal::removed_if(self.run("DELETE FROM api_keys WHERE id = ?", [id]).await? > 0))
    }
}

#[async_trait]
impl Sessions for SqliteStore {
    async fn add_session(&self, hash: TokenHash, session: Session, now: i64, kept: i64) -> Result<()> {
        let add = move |db: &Connection| {
            let (key, email) = &session.identity.stored();
            let sql = "DELETE FROM sessions WHERE expires_at <= ? OR hash IN
                (SELECT hash FROM sessions WHERE key IS ? AND email IS ? ORDER BY expires_at DESC LIMIT -1 OFFSET ?)";
            db.run(sql, (now, key, email, kept - 1))?;
            let sql = "INSERT INTO sessions (hash, key, email, is_link, expires_at) VALUES (?, ?, ?, ?, ?)";
            db.run(sql, (hash, key, email, session.is_link, session.expires_at)).map(drop)
        };
        self.database.write(add).await
    }

    async fn session(&self, hash: TokenHash) -> Result<Option<Session>> {
        self.one(format!("SELECT {SESSION_COLUMNS} FROM sessions WHERE hash = ?"), [hash], rows::session).await
    }

    async fn take_session(&self, hash: TokenHash) -> Result<Option<Session>> {
        let sql = format!("DELETE FROM sessions WHERE hash = ? RETURNING {SESSION_COLUMNS}");
        self.database.write(move |db| db.one(&sql, [hash], rows::session)).await
    }
}

#[async_trait]
impl Erasures for SqliteStore {
    async fn begin_erasure(&self, owner: String) -> Result<()> {
        self.run("INSERT OR IGNORE INTO erasures (owner) VALUES (?)", [owner]).await.map(drop)
    }

    async fn erasures(&self) -> Result<Vec<String>> {
        self.all("SELECT owner FROM erasures", (), |row| row.string(0)).await
    }

    async fn remove_access(&self, owner: String) -> Result<()> {
        let statements = &[
            "DELETE FROM sessions WHERE email = ?1 OR key IN (SELECT hash FROM api_keys WHERE owner = ?1)",
            "DELETE FROM api_keys WHERE owner = ?",
            "DELETE FROM messages WHERE owner = ?1 OR webhook IN (SELECT id FROM webhooks WHERE owner = ?1)",
            "DELETE FROM webhooks WHERE owner = ?",
        ];
        self.run_each(statements, owner).await
    }

    async fn end_erasure(&self, owner: String) -> Result<()> {
        let statements = &[
            "DELETE FROM idempotency_keys WHERE owner = ?",
            "DELETE FROM imported_clicks WHERE owner = ?",
            "DELETE FROM tag_sums WHERE owner = ?",
            "DELETE FROM erasures WHERE owner = ?",
        ];
        self.database.write(|db| super::reuse::drop_retired(db, 0)).await?;
        self.run_each(statements, owner).await?;
        self.database.empty_log().await
    }
}
