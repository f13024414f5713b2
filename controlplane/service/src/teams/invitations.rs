//! The links by which someone joins a team or sets a new password. Whoever makes one passes it on, so no mail is sent.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::Clock;
use carom_engines::random::random_u64;
use carom_model::access::{Caller, Identity, Role, hash_token};
use carom_model::limits::{INVITATION_TTL, OWNER_CHARS, RESET_TTL};
use carom_model::people::{Invitation, Person, Purpose, check_email, check_password, fold_email, may_reset_password};
use carom_model::refusal::{Refusal, check_text};

use super::{check_room, path_token};
use crate::Result;
use crate::auth::Auth;

const SPENT: Refusal = Refusal::Gone("That link has been used, withdrawn or has expired. Ask for a new one.");

pub struct Invitations {
    pub auth: Arc<Auth>,
    pub clock: Clock,
}

pub struct IssuedLink {
    pub path: String,
    pub invitation: Invitation,
}

/// What the page of a link has to ask for.
pub struct Offer {
    pub invitation: Invitation,
    /// `None` if they have no account yet.
    pub person: Option<Person>,
}

impl Invitations {
    pub async fn invite(&self, caller: &Caller, owner: &str, email: &str, role: Role) -> Result<IssuedLink> {
        let (owner, email) = (check_text("owner", owner, OWNER_CHARS)?, check_email(email)?);
        caller.may_grant(&owner, role)?;
        let people = self.auth.roster.people.all().await?;
        if people.get(&email).is_some_and(|person| person.teams.contains_key(&owner)) {
            return Err(Refusal::conflict("email: is in this team already").into());
        }
        check_room("people", people.values().map(|person| person.teams.contains_key(&owner)))?;
        let link = self.issue(caller, &owner, &email, Purpose::Join(role), INVITATION_TTL).await?;
        self.auth.audit.note(caller, &owner, "invited", format!("{email} as {}", role.name())).await;
        Ok(link)
    }

    pub async fn reset_password(&self, caller: &Caller, owner: &str, email: &str) -> Result<IssuedLink> {
        caller.may_grant(owner, Role::Viewer)?;
        let email = fold_email(email);
        let person = self.auth.roster.person(&email).await?.filter(|person| person.teams.contains_key(owner));
        let person =
            person.ok_or(Refusal::NotFound("email: nobody with this address has been invited to this team"))?;
        may_reset_password(caller, &person.teams)?;
        let link = self.issue(caller, owner, &email, Purpose::Reset(person.teams), RESET_TTL).await?;
        self.auth.audit.note(caller, owner, "password_reset_offered", email).await;
        Ok(link)
    }

    /// It takes the place of any earlier link for that person and team.
    async fn issue(
        &self,
        caller: &Caller,
        owner: &str,
        email: &str,
        purpose: Purpose,
        ttl: Duration,
    ) -> Result<IssuedLink> {
        let (roster, now, token) = (&self.auth.roster, self.clock.second(), path_token());
        roster.invitations.remove_if(|one| one.expires_at <= now || one.owner == owner && one.email == email).await?;
        check_room("open invitations", roster.open_invitations().await?.map(|(_, one)| one.owner == owner))?;
        let invitation = Invitation {
            id: format!("{:016x}", random_u64()),
            owner: owner.into(),
            email: email.into(),
            purpose,
            expires_at: (now + ttl.as_secs() as i64).min(caller.expires_at.map_or(i64::MAX, |at| at.as_second())),
            invited_by: caller.member.as_ref().map(|member| member.email.clone()),
        };
        roster.invitations.put(&name_of(&token), &invitation).await?;
        Ok(IssuedLink { path: format!("/join/{token}"), invitation })
    }

    /// The open invitations that the caller could have made, with their roles.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<(Invitation, Role)>> {
        caller.require_manager()?;
        let with_role = |(_, one): (String, Invitation)| match one.purpose {
            Purpose::Join(role) if caller.may_grant(&one.owner, role).is_ok() => Some((one, role)),
            _ => None,
        };
        let mut open: Vec<_> = self.auth.roster.open_invitations().await?.filter_map(with_role).collect();
        open.sort_by_key(|(invitation, _)| invitation.expires_at);
        Ok(open)
    }

    pub async fn withdraw(&self, caller: &Caller, id: &str) -> Result<()> {
        let found = self.list(caller).await?.into_iter().find(|(invitation, _)| invitation.id == id);
        let (invitation, _) = found.ok_or(Refusal::NotFound("id: there is no such invitation"))?;
        self.auth.roster.invitations.remove_if(|one| one.id == id).await?;
        self.auth.audit.note(caller, &invitation.owner, "invitation_withdrawn", invitation.email).await;
        Ok(())
    }

    /// Looking at a link does not use it up.
    pub async fn offer(&self, token: &str) -> Result<Offer> {
        let invitation = self.auth.roster.invitations.get(&name_of(token)).await?.ok_or(SPENT)?;
        if !self.auth.roster.holds(&invitation).await? {
            return Err(SPENT.into());
        }
        Ok(Offer { person: self.auth.roster.person(&invitation.email).await?, invitation })
    }

    /// Returns the token of a session, and the team's owner. Whoever made an invitation has seen its link, so someone who
    /// has an account already must give the password of that.
    pub async fn accept(&self, token: &str, password: &str, address: IpAddr) -> Result<(String, String)> {
        let Offer { invitation: Invitation { owner, email, purpose, .. }, person: before } = self.offer(token).await?;
        let (event, new_hash) = match (&purpose, &before) {
            (Purpose::Join(_), Some(_)) => {
                self.auth.check_password(&email, password, address).await.map(|_| ("joined", None))?
            }
            (Purpose::Reset(teams), _) if before.as_ref().is_none_or(|person| person.teams != *teams) => {
                return Err(SPENT.into());
            }
            _ => {
                check_password(password)?;
                (
                    if before.is_some() { "password_reset" } else { "joined" },
                    Some(self.auth.hashers.hash(password.into()).await?),
                )
            }
        };
        let mut after = before.clone().unwrap_or_default();
        if new_hash.is_some() {
            (after.password_hash, after.stamp) = (new_hash, random_u64());
        }
        if let Purpose::Join(role) = purpose {
            after.teams.insert(owner.clone(), role);
        }
        self.auth.roster.take_invitation(&name_of(token)).await?.ok_or(SPENT)?;
        let if_unchanged =
            |now: Option<Person>| if now == before { Ok(Some(after.clone())) } else { Err(SPENT.into()) };
        self.auth.roster.people.change(&email, if_unchanged).await?;
        self.auth.audit.note_by(&email, &owner, event, "").await;
        let session = self.auth.begin_session(Identity::Password { email, stamp: after.stamp }, address).await?;
        Ok((session.ok_or(SPENT)?, owner))
    }
}

fn name_of(token: &str) -> String {
    hash_token(token.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect()
}
