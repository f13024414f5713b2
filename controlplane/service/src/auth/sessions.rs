//! Signing in to the dashboard and out of it. Each way to sign in returns the token of a new session.

use std::net::IpAddr;
use std::sync::Arc;

use carom_engines::Clock;
use carom_engines::random::new_token;
use carom_model::access::{Caller, Identity, Membership, Session, Teams, TokenHash, hash_token};
use carom_model::limits::{SESSION_TTL, SESSIONS_PER_IDENTITY, SIGN_IN_LINK_TTL};
use carom_model::people::{Person, check_email};
use carom_model::refusal::Refusal;
use carom_store::Sessions;

use super::{Auth, Credentials, Oidc, TeamChoice};
use crate::Result;

const SPENT_LINK: &str = "That link has been used, or has expired. `carom dashboard` prints a new one.";

/// Issues and checks the tokens of sessions and of sign-in links.
pub struct SessionTokens {
    pub store: Arc<dyn Sessions>,
    pub admin_key: TokenHash,
    /// A secret that the store lacks. The admin key may be a weak one of the operator's own, so the store gets it only
    /// mixed with this.
    pub pepper: TokenHash,
    /// While the admin key or the edge token is being changed, the other of each.
    pub old_admin_key: Option<TokenHash>,
    pub old_pepper: Option<TokenHash>,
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
        let identity = match identity {
            Identity::Key(key) if self.is_admin_key(key) => stored_admin(self.pepper, key),
            other => other,
        };
        let expires_at = now + if is_link { SIGN_IN_LINK_TTL } else { SESSION_TTL }.as_secs() as i64;
        let session = Session { identity, is_link, expires_at };
        self.store.add_session(hash_token(token.as_bytes()), session, now, SESSIONS_PER_IDENTITY).await?;
        Ok(token)
    }

    /// Who a stored session stands for, if it is of that kind and has not expired.
    fn identity_of(&self, session: Option<Session>, kind: Kind) -> Option<Identity> {
        let Session { identity, is_link, expires_at } = session?;
        let is_its = |&key: &TokenHash| {
            [self.pepper].into_iter().chain(self.old_pepper).any(|pepper| identity == stored_admin(pepper, key))
        };
        let admin_key = [self.admin_key].into_iter().chain(self.old_admin_key).find(is_its);
        let identity = admin_key.map_or(identity, Identity::Key);
        (is_link == (kind == Kind::SignInLink) && expires_at > self.clock.second()).then_some(identity)
    }

    pub(super) fn is_admin_key(&self, key: TokenHash) -> bool {
        key == self.admin_key || Some(key) == self.old_admin_key
    }
}

fn stored_admin(pepper: TokenHash, admin_key: TokenHash) -> Identity {
    Identity::Key(hash_token(&[pepper, admin_key].concat()))
}

impl Auth {
    /// `None` without a session that still holds.
    pub async fn caller_in_session(&self, credentials: &Credentials) -> Result<Option<Caller>> {
        let Some(token) = &credentials.session else { return Ok(None) };
        let session = self.sessions.store.session(hash_token(token.as_bytes())).await?;
        match self.sessions.identity_of(session, Kind::Session) {
            Some(identity) => self.caller_of(&identity, &credentials.team, credentials.address).await,
            None => Ok(None),
        }
    }

    async fn caller_of(&self, identity: &Identity, choice: &TeamChoice, address: IpAddr) -> Result<Option<Caller>> {
        let (email, teams) = match identity {
            Identity::Key(key) => return self.holder_of(*key, address).await,
            Identity::Email(email) => (email, self.roster.teams_of(email).await?),
            // Nobody has verified that the address is theirs, so what the provider says of it does not count.
            Identity::Password { email, stamp } => {
                let person = self.roster.person(email).await?.filter(|person| person.stamp == *stamp);
                (email, person.map_or_else(Teams::new, |person| person.teams))
            }
        };
        let chosen = match choice {
            TeamChoice::Required(owner) if !teams.is_empty() && !teams.contains_key(owner) => {
                return Err(Refusal::forbidden(format!("you are no longer in the team {owner}")).into());
            }
            TeamChoice::Required(owner) | TeamChoice::Preferred(owner) => teams.get_key_value(owner),
        };
        let first = || teams.get_key_value(email).or(teams.first_key_value());
        let Some((owner, &role)) = chosen.or_else(first) else { return Ok(None) };
        // No key can hold a line break, so this is no key's hash.
        let caller = Caller::new(owner, role, hash_token(format!("\n{email}").as_bytes()), address);
        let member = Some(Membership { email: email.clone(), owner: owner.clone() });
        Ok(Some(Caller { name: Some(email.clone()), member, teams, ..caller }))
    }

    /// `None` if the identity no longer lets anyone in.
    pub(crate) async fn begin_session(&self, identity: Identity, address: IpAddr) -> Result<Option<String>> {
        let anywhere = TeamChoice::Preferred(String::new());
        let Some(caller) = self.caller_of(&identity, &anywhere, address).await? else { return Ok(None) };
        let way = match identity {
            Identity::Key(_) => "with a key",
            Identity::Email(_) => "through the provider",
            Identity::Password { .. } => "with a password",
        };
        let token = self.sessions.issue(identity, Kind::Session).await?;
        self.audit.note(&caller, &caller.owner, "signed_in", way).await;
        Ok(Some(token))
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
        let deleted = || Refusal::Unauthenticated("key: has just been deleted".into()).into();
        self.begin_session(Identity::Key(caller.key), address).await?.ok_or_else(deleted)
    }

    pub async fn sign_in_with_link(&self, token: &str, address: IpAddr) -> Result<String> {
        let (sessions, hash) = (&self.sessions, hash_token(token.as_bytes()));
        let spent = || Refusal::Unauthenticated(SPENT_LINK.into());
        // It is read first, so that guessing writes nothing.
        sessions.identity_of(sessions.store.session(hash).await?, Kind::SignInLink).ok_or_else(spent)?;
        let identity =
            sessions.identity_of(sessions.store.take_session(hash).await?, Kind::SignInLink).ok_or_else(spent)?;
        Ok(self.begin_session(identity, address).await?.ok_or_else(spent)?)
    }

    pub async fn sign_in_with_password(&self, email: &str, password: &str, address: IpAddr) -> Result<String> {
        let email = check_email(email)?;
        let stamp = self.check_password(&email, password, address).await?.stamp;
        let in_no_team = || Refusal::forbidden("email: is in no team; ask a manager for an invitation").into();
        self.begin_session(Identity::Password { email, stamp }, address).await?.ok_or_else(in_no_team)
    }

    /// An attempt is charged first and refunded if it is right, so that many at once get no further than one by one. One
    /// for an unknown address takes as long, and gets the same answer.
    pub(crate) async fn check_password(&self, email: &str, password: &str, address: IpAddr) -> Result<Person> {
        self.allow_signing_in(address, None).await?;
        let too_many = "too many wrong passwords have been tried for this email address";
        self.wrong_passwords.take(email.into(), 1.0).await.map_err(|wait| wait.because(too_many))?;
        self.failed_sign_ins.charge(address, 1.0);
        let person = self.roster.person(email).await?.unwrap_or_default();
        let is_right = match person.password_hash.clone() {
            Some(hash) => self.hashers.verify(password.into(), hash).await?,
            None => self.hashers.hash(password.into()).await.map(|_| false)?,
        };
        if !is_right {
            return Err(Refusal::Unauthenticated("password: is not the one for this email address".into()).into());
        }
        self.wrong_passwords.charge(email.into(), -1.0);
        self.failed_sign_ins.charge(address, -1.0);
        Ok(person)
    }

    /// Takes what [`Oidc::finish`] takes.
    pub async fn sign_in_with_provider(
        &self,
        callback: &str,
        cookie: &str,
        query: &str,
        from: IpAddr,
    ) -> Result<String> {
        self.allow_signing_in(from, None).await?;
        let account = self.provider()?.finish(callback, cookie, query).await;
        let (email, groups) = account.inspect_err(|_| self.failed_sign_ins.charge(from, 1.0))?;
        let before = self.roster.note_verified(&email, groups).await?;
        let after = self.roster.teams_of(&email).await?;
        for (owner, role) in after.iter().filter(|&(owner, role)| before.get(owner) != Some(role)) {
            let event = if before.contains_key(owner) { "role_changed" } else { "joined" };
            self.audit.note_by(&email, owner, event, format!("as {}, through the provider", role.name())).await;
        }
        for owner in before.keys().filter(|&owner| !after.contains_key(owner)) {
            self.audit.note_by(&email, owner, "left", "through the provider").await;
        }
        let session = self.begin_session(Identity::Email(email.clone()), from).await?;
        Ok(session.ok_or_else(|| {
            self.failed_sign_ins.charge(from, 1.0);
            let advice = "A manager can invite it, or the operator can add it to --oidc-members.";
            Refusal::forbidden(format!("{email} may not sign in here. {advice}"))
        })?)
    }

    pub fn provider(&self) -> Result<&Oidc, Refusal> {
        self.roster.oidc.as_ref().ok_or(Refusal::NotFound("this server has no --oidc-issuer"))
    }

    pub async fn sign_out(&self, token: &str) -> Result<()> {
        let (store, hash) = (&self.sessions.store, hash_token(token.as_bytes()));
        if store.session(hash).await?.is_some() {
            store.take_session(hash).await?;
        }
        Ok(())
    }
}
