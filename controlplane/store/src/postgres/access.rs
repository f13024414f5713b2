//! The rows of keys and sessions, and of the owners who are being erased.

use async_trait::async_trait;
use carom_engines::Result;
use carom_engines::postgres::Db;
use carom_model::access::{ApiKey, Identity, Session, TokenHash};

use super::{PostgresStore, counters, outbox, select};
use crate::sql::rows::{self, KEYS, SESSION_COLUMNS};
use crate::traits::{Erasures, Keys, Removal, Sessions};

#[async_trait]
impl Keys for PostgresStore {
    async fn add_key(&self, key: ApiKey, hash: TokenHash) -> Result<()> {
        let sql = "INSERT INTO api_keys (id, hash, owner, role, created_at, position) VALUES ($1, $2, $3, $4, $5, $6)";
        let add = async |db: Db| {
            let position = counters::add(&db, counters::POSITION, 1).await?;
            db.run(sql, &[&key.id, &&hash[..], &key.owner, &key.role.name(), &key.created_at.as_second(), &position])
                .await
        };
        self.write(add).await.map(drop)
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

    async fn remove_key(&self, id: String) -> Result<Removal> {
        Ok(Removal::removed_if(self.run("DELETE FROM api_keys WHERE id = $1", &[&id]).await? > 0))
    }
}

#[async_trait]
impl Sessions for PostgresStore {
    async fn add_session(&self, hash: TokenHash, session: Session, now: i64, kept: i64) -> Result<()> {
        let (key, email) = match &session.identity {
            Identity::Key(key) => (&key[..], ""),
            Identity::Email(email) => (&[][..], email.as_str()),
        };
        let add = async |db: Db| {
            let sql = "DELETE FROM sessions WHERE expires_at <= $1 OR hash IN
                (SELECT hash FROM sessions WHERE key = $2 AND email = $3 ORDER BY expires_at DESC OFFSET $4)";
            db.run(sql, &[&now, &key, &email, &(kept - 1)]).await?;
            let sql = "INSERT INTO sessions (hash, key, email, is_link, expires_at) VALUES ($1, $2, $3, $4, $5)";
            db.run(sql, &[&&hash[..], &key, &email, &i64::from(session.is_link), &session.expires_at]).await
        };
        self.write(add).await.map(drop)
    }

    async fn session(&self, hash: TokenHash) -> Result<Option<Session>> {
        self.one(&format!("SELECT {SESSION_COLUMNS} FROM sessions WHERE hash = $1"), &[&&hash[..]], rows::session).await
    }

    async fn take_session(&self, hash: TokenHash) -> Result<Option<Session>> {
        let sql = format!("DELETE FROM sessions WHERE hash = $1 RETURNING {SESSION_COLUMNS}");
        Ok(self.write(async |db: Db| select(&db, &sql, &[&&hash[..]], rows::session).await).await?.pop())
    }
}

#[async_trait]
impl Erasures for PostgresStore {
    async fn begin_erasure(&self, owner: String) -> Result<()> {
        self.run("INSERT INTO erasures VALUES ($1) ON CONFLICT DO NOTHING", &[&owner]).await.map(drop)
    }

    async fn erasures(&self) -> Result<Vec<String>> {
        self.all("SELECT owner FROM erasures", &[], |row| row.string(0)).await
    }

    async fn remove_access(&self, owner: String) -> Result<()> {
        let remove = async |db: Db| {
            let keys = db.all::<Vec<u8>>("DELETE FROM api_keys WHERE owner = $1 RETURNING hash", &[&owner]).await?;
            db.run("DELETE FROM sessions WHERE email = $1 OR key = ANY($2::BYTEA[])", &[&owner, &keys]).await?;
            outbox::remove_owner(&db, &owner).await
        };
        self.write(remove).await
    }

    async fn end_erasure(&self, owner: String) -> Result<()> {
        let end = async |db: Db| {
            for table in ["idempotency_keys", "imported_clicks", "erasures"] {
                db.run(&format!("DELETE FROM {table} WHERE owner = $1"), &[&owner]).await?;
            }
            Ok(())
        };
        self.write(end).await
    }
}
