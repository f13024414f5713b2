//! Signing in to the dashboard and out of it. Each way to sign in returns the token of a new session.

use std::net::IpAddr;
use std::sync::Arc;

use carom_engines::Clock;
use carom_engines::random::new_token;
use carom_model::access::{Caller, Identity, Session, TokenHash, hash_token};
use carom_model::limits::{SESSION_TTL, SESSIONS_PER_IDENTITY, SIGN_IN_LINK_TTL};
use carom_model::refusal::Refusal;
use carom_store::Sessions;

use super::{Auth, Credentials, Oidc};
use crate::Result;

const SPENT_LINK: &str = "That link has been used, or has expired. `carom dashboard` prints a new one.";

/// Issues and checks the tokens of sessions and of sign-in links.
pub struct SessionTokens {
    pub store: Arc<dyn Sessions>,
    pub admin_key: TokenHash,
    /// A secret that the store lacks. The admin key may be a weak one of the operator's own, so the store gets it only
    /// mixed with this.
    pub pepper: TokenHash,
    pub clock: Clock,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Session,
    SignInLink,
}

impl SessionTokens {
    async fn issue(&self, identity: Identity, kind: Kind) -> Result<String> {
        let (token, now, is_link) = (new_token().replace("carom_", ""), self.clock.second(), kind == Kind::SignInLink);
        let identity = if identity == Identity::Key(self.admin_key) { self.stored_admin() } else { identity };
        let expires_at = now + if is_link { SIGN_IN_LINK_TTL } else { SESSION_TTL }.as_secs() as i64;
        let session = Session { identity, is_link, expires_at };
        self.store.add_session(hash_token(token.as_bytes()), session, now, SESSIONS_PER_IDENTITY).await?;
        Ok(token)
    }

    /// Who a stored session stands for, if it is of that kind and has not expired.
    fn identity_of(&self, session: Option<Session>, kind: Kind) -> Option<Identity> {
        let Session { identity, is_link, expires_at } = session?;
        let identity = if identity == self.stored_admin() { Identity::Key(self.admin_key) } else { identity };
        (is_link == (kind == Kind::SignInLink) && expires_at > self.clock.second()).then_some(identity)
    }

    fn stored_admin(&self) -> Identity {
        Identity::Key(hash_token(&[self.pepper, self.admin_key].concat()))
    }
}

impl Auth {
    /// `None` without a session that still holds.
    pub async fn caller_in_session(&self, credentials: &Credentials) -> Result<Option<Caller>> {
        let &Credentials { session: Some(ref token), address, .. } = credentials else { return Ok(None) };
        let session = self.sessions.store.session(hash_token(token.as_bytes())).await?;
        match self.sessions.identity_of(session, Kind::Session) {
            None => Ok(None),
            Some(Identity::Key(key)) => self.holder_of(key, address).await,
            Some(Identity::Email(email)) => {
                // No key can hold a line break, so this is no key's hash.
                let key = hash_token(format!("\n{email}").as_bytes());
                let role = self.oidc.as_ref().and_then(|oidc| oidc.role_of(&email));
                Ok(role.map(|role| Caller { owner: email, role, key, address }))
            }
        }
    }

    /// The path of a link that signs in once, with the key that has this hash.
    pub async fn sign_in_path(&self, key: TokenHash) -> Result<String> {
        Ok(format!("/sign-in/{}", self.sessions.issue(Identity::Key(key), Kind::SignInLink).await?))
    }

    pub async fn admin_sign_in_path(&self) -> Result<String> {
        self.sign_in_path(self.sessions.admin_key).await
    }

    pub async fn sign_in_with_key(&self, key: &str, address: IpAddr) -> Result<String> {
        let caller = self.caller_with_key(hash_token(key.trim().as_bytes()), address, "key").await?;
        self.sessions.issue(Identity::Key(caller.key), Kind::Session).await
    }

    pub async fn sign_in_with_link(&self, token: &str) -> Result<String> {
        let (sessions, hash) = (&self.sessions, hash_token(token.as_bytes()));
        let spent = || Refusal::Unauthenticated(SPENT_LINK.into());
        // It is read first, so that guessing writes nothing.
        sessions.identity_of(sessions.store.session(hash).await?, Kind::SignInLink).ok_or_else(spent)?;
        let identity =
            sessions.identity_of(sessions.store.take_session(hash).await?, Kind::SignInLink).ok_or_else(spent)?;
        sessions.issue(identity, Kind::Session).await
    }

    /// Takes what [`Oidc::finish`] takes.
    pub async fn sign_in_with_provider(
        &self,
        callback: &str,
        cookie: &str,
        query: &str,
        from: IpAddr,
    ) -> Result<String> {
        self.allow_signing_in(from, None)?;
        let email = self.provider()?.finish(callback, cookie, query).await;
        let email = email.inspect_err(|_| self.failed_sign_ins.charge(from, 1.0))?;
        self.sessions.issue(Identity::Email(email), Kind::Session).await
    }

    pub fn provider(&self) -> Result<&Oidc, Refusal> {
        self.oidc.as_ref().ok_or(Refusal::NotFound("this server has no --oidc-issuer"))
    }

    pub async fn sign_out(&self, token: &str) -> Result<()> {
        let (store, hash) = (&self.sessions.store, hash_token(token.as_bytes()));
        if store.session(hash).await?.is_some() {
            store.take_session(hash).await?;
        }
        Ok(())
    }
}
