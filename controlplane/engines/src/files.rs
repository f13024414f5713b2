//! Named files that all control planes reach: in an object store, or else in the store that they share.

use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Result;
use crate::objects::Objects;

#[async_trait]
pub trait SharedFiles: Send + Sync {
    /// Reads a small file. `None` if there is no such file.
    async fn get(&self, name: &str) -> Result<Option<Bytes>>;
    /// `None` also if it may not be read.
    async fn get_if_visible(&self, name: &str) -> Result<Option<Bytes>> {
        self.get(name).await
    }
    /// Fails if the file, which is there, may not be read.
    async fn check_readable(&self, _name: &str) -> Result<()> {
        Ok(())
    }
    /// Replaces a small file in one step.
    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()>;
    async fn upload(&self, name: &str, from: &Path) -> Result<()>;
    /// Writes a new file, and syncs it.
    async fn download(&self, name: &str, to: &Path, size_bytes: u64) -> Result<()>;
    async fn delete(&self, name: &str) -> Result<()>;
    /// An address at which anyone can fetch the file for a while. `None` if only control planes reach the files.
    async fn signed_url(&self, name: &str) -> Result<Option<String>>;
    /// Whether anyone but this process would read a file.
    async fn has_readers(&self, _now_ms: i64) -> Result<bool> {
        Ok(true)
    }
}

#[async_trait]
impl SharedFiles for Objects {
    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.get(name, None).await
    }

    async fn get_if_visible(&self, name: &str) -> Result<Option<Bytes>> {
        self.get_if_visible(name).await
    }

    async fn check_readable(&self, name: &str) -> Result<()> {
        self.get(name, Some(0..1)).await.map(drop)
    }

    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.put(name, bytes).await
    }

    async fn upload(&self, name: &str, from: &Path) -> Result<()> {
        self.upload(name, from).await
    }

    async fn download(&self, name: &str, to: &Path, size_bytes: u64) -> Result<()> {
        self.download(name, to, size_bytes).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.delete(name).await
    }

    async fn signed_url(&self, name: &str) -> Result<Option<String>> {
        self.signed_url(name).await.map(Some)
    }
}
