//! Hashes links' passwords, and checks those that visitors type.

use std::sync::Arc;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use carom_model::input::LinkInput;
use carom_model::limits::{HASHERS, QUEUE_TIMEOUT, WRONG_PASSWORDS, WRONG_PASSWORDS_PER_LINK};
use carom_model::link::{Link, LinkId};
use carom_model::refusal::Refusal;
use carom_wire::{Ruling, VisitCheck};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::rate::Rate;

pub struct Passwords {
    hashers: Arc<Semaphore>,
    /// By link and client.
    attempts: Rate<(LinkId, u64)>,
    attempts_by_link: Rate<LinkId>,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            hashers: Arc::new(Semaphore::new(HASHERS)),
            attempts: Rate::per_minute(WRONG_PASSWORDS),
            attempts_by_link: Rate::per_minute(WRONG_PASSWORDS_PER_LINK),
        }
    }
}

impl Passwords {
    /// Gives the input the hash of the password that it sets, if it sets one.
    pub(super) async fn hash_into(&self, input: &mut LinkInput) -> Result<(), Refusal> {
        let Some(password) = input.password_to_hash()?.map(String::from) else { return Ok(()) };
        let hash =
            self.on_a_hasher(move || Some(Argon2::default().hash_password(password.as_bytes()).ok()?.to_string()));
        let hash = hash.await.flatten().ok_or_else(|| Refusal::unavailable("password: too many are being hashed"))?;
        input.set_password_hash(hash);
        Ok(())
    }

    /// An attempt is charged first and refunded if it is right, so that many at once get no further than one by one.
    pub(super) async fn check(&self, link: &Link, check: &VisitCheck) -> Ruling {
        let Some(hash) = link.password_hash.clone() else { return Ruling::Granted };
        // The edge has yet to hear that the link has a password.
        let Some(password) = check.password.clone() else { return Ruling::Unavailable };
        let attempt = (link.id, check.client);
        if self.attempts.take(attempt, 1.0).is_err() {
            return Ruling::TooManyAttempts;
        } else if self.attempts_by_link.take(link.id, 1.0).is_err() {
            self.attempts.charge(attempt, -1.0);
            return Ruling::TooManyAttempts;
        }
        let verify = move || {
            PasswordHash::new(&hash)
                .is_ok_and(|hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok())
        };
        let is_right = self.on_a_hasher(verify).await;
        if is_right != Some(false) {
            self.attempts.charge(attempt, -1.0);
            self.attempts_by_link.charge(link.id, -1.0);
        }
        is_right.map_or(Ruling::Unavailable, |is_right| if is_right { Ruling::Granted } else { Ruling::WrongPassword })
    }

    /// `None` if no hasher comes free in time.
    async fn on_a_hasher<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let permit = timeout(QUEUE_TIMEOUT, self.hashers.clone().acquire_owned()).await.ok()?;
        tokio::task::spawn_blocking(move || (work(), permit).0).await.ok()
    }
}
