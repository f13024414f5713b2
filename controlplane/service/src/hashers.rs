//! Hashes and checks passwords with Argon2id, a few at a time.

use std::sync::Arc;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use carom_model::limits::{HASHERS, QUEUE_TIMEOUT};
use carom_model::refusal::Refusal;
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub struct Hashers(Arc<Semaphore>);

impl Default for Hashers {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(HASHERS)))
    }
}

impl Hashers {
    /// Returns a PHC string.
    pub(crate) async fn hash(&self, password: String) -> Result<String, Refusal> {
        self.run(move || Some(Argon2::default().hash_password(password.as_bytes()).ok()?.to_string())).await
    }

    pub(crate) async fn verify(&self, password: String, hash: String) -> Result<bool, Refusal> {
        let is_right = move |hash: PasswordHash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok();
        self.run(move || Some(PasswordHash::new(&hash).is_ok_and(is_right))).await
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Option<T> + Send + 'static) -> Result<T, Refusal> {
        let in_turn = async {
            let permit = timeout(QUEUE_TIMEOUT, self.0.clone().acquire_owned()).await.ok()?;
            tokio::task::spawn_blocking(move || (work(), permit).0).await.ok()?
        };
        in_turn.await.ok_or_else(|| Refusal::unavailable("password: too many are being hashed"))
    }
}
