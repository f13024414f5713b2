//! Files in the table `files`. Without an object store, a snapshot gets from one control plane to the others through it.

use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use carom_engines::postgres::NOW_MICROS;
use carom_engines::{EngineError, Result, SharedFiles, values};
use carom_model::limits::FILE_PART_BYTES;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::PostgresStore;
use crate::traits::Peers;

/// An upload drops the uploads that are this much older. That clears away what a crash has left half done.
const UPLOAD_KEPT_MICROS: i64 = 3_600_000_000;

impl PostgresStore {
    async fn read_part(&self, name: &str, part: i64) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM files WHERE name = $1 AND part = $2";
        Ok(self.all_slowly(sql, &[&name, &part], |row| Ok(row.bytes(0)?.to_vec())).await?.pop())
    }

    /// `uploaded_micros` is SQL.
    async fn write_part(&self, name: &str, part: i64, bytes: Vec<u8>, uploaded_micros: &str) -> Result<()> {
        let sql = format!(
            "INSERT INTO files SELECT $1, $2, $3, {uploaded_micros} WHERE {{gate}}
            ON CONFLICT (name, part) DO UPDATE SET bytes = excluded.bytes, uploaded_micros = excluded.uploaded_micros"
        );
        self.run(&sql, values![name.to_owned(), part, bytes]).await
    }
}

#[async_trait]
impl SharedFiles for PostgresStore {
    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        Ok(self.read_part(name, 0).await?.map(Bytes::from))
    }

    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.write_part(name, 0, bytes, "NULL::INT8").await
    }

    async fn upload(&self, name: &str, from: &Path) -> Result<()> {
        let sql = format!("DELETE FROM files WHERE uploaded_micros < {NOW_MICROS} - {UPLOAD_KEPT_MICROS}");
        self.run(&sql, values![]).await?;
        let mut file = File::open(from).await.map_err(EngineError::other)?;
        for part in 0.. {
            let mut bytes = Vec::new();
            if (&mut file).take(FILE_PART_BYTES).read_to_end(&mut bytes).await.map_err(EngineError::other)? == 0 {
                break;
            }
            self.write_part(name, part, bytes, NOW_MICROS).await?;
        }
        Ok(())
    }

    async fn download(&self, name: &str, to: &Path, size_bytes: u64) -> Result<()> {
        let mut file = File::create(to).await.map_err(EngineError::other)?;
        for part in 0..size_bytes.div_ceil(FILE_PART_BYTES).cast_signed() {
            let bytes = self.read_part(name, part).await?.ok_or_else(|| EngineError::at(name, "it is not whole"))?;
            file.write_all(&bytes).await.map_err(EngineError::other)?;
        }
        file.flush().await.and(file.sync_all().await).map_err(EngineError::other)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.run("DELETE FROM files WHERE name = $1", values![name.to_owned()]).await
    }

    async fn signed_url(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn has_readers(&self, now_ms: i64) -> Result<bool> {
        Ok(self.running_peers(now_ms).await?.len() > 1)
    }
}
