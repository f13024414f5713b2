//! Who is in which team: by an invitation, by a group at the OpenID provider, or by the operator's lists.

use std::sync::Arc;

use carom_engines::{Clock, Records};
use carom_model::access::{Role, Teams};
use carom_model::people::{GroupTeam, Invitation, Person, Purpose};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Oidc;
use crate::Result;
use crate::stored_list::StoredList;

pub struct Roster {
    /// By email address.
    pub(crate) people: StoredList<Person>,
    /// By the hash of their token.
    pub(crate) invitations: StoredList<Invitation>,
    pub oidc: Option<Oidc>,
    clock: Clock,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub email: String,
    pub role: Role,
    pub has_password: bool,
    /// Their role comes from a group at the OpenID provider, and must be changed there.
    pub from_provider: bool,
}

impl Roster {
    pub fn new(records: Arc<dyn Records>, oidc: Option<Oidc>, clock: Clock) -> Self {
        let (people, invitations) =
            (StoredList::new(records.clone(), "people"), StoredList::new(records, "invitations"));
        Self { people, invitations, oidc, clock }
    }

    pub async fn has_people(&self) -> Result<bool> {
        Ok(!self.people.all().await?.is_empty())
    }

    pub(crate) async fn person(&self, email: &str) -> Result<Option<Person>> {
        self.people.get(email).await
    }

    pub(crate) fn group_teams(&self) -> &[GroupTeam] {
        self.oidc.as_ref().map_or(&[], Oidc::group_teams)
    }

    /// Someone on the operator's lists has a team of their own, whose owner is their email address.
    pub(super) fn own_role(&self, email: &str) -> Option<Role> {
        self.oidc.as_ref()?.role_of(email)
    }

    pub(crate) async fn teams_of(&self, email: &str) -> Result<Teams> {
        let mut teams = self.person(email).await?.unwrap_or_default().teams_with(self.group_teams());
        teams.extend(self.own_role(email).map(|role| (email.into(), role)));
        Ok(teams)
    }

    /// In the order of their email addresses.
    pub(crate) async fn members(&self, owner: &str) -> Result<Vec<Member>> {
        let member = |(email, person): (String, Person)| {
            let role = *person.teams_with(self.group_teams()).get(owner)?;
            let from_provider = person.teams.get(owner) != Some(&role);
            Some(Member { email, role, has_password: person.password_hash.is_some(), from_provider })
        };
        Ok(self.people.all().await?.into_iter().filter_map(member).collect())
    }

    pub(crate) async fn open_invitations(&self) -> Result<impl Iterator<Item = (String, Invitation)> + use<>> {
        let now = self.clock.second();
        Ok(self.invitations.all().await?.into_iter().filter(move |(_, invitation)| invitation.expires_at > now))
    }

    /// Whether it has not expired, and its maker has not lost the right to make it.
    pub(crate) async fn holds(&self, invitation: &Invitation) -> Result<bool> {
        let is_backed = match &invitation.invited_by {
            Some(maker) => invitation.could_be_made_by(&self.teams_of(maker).await?),
            None => true,
        };
        Ok(is_backed && invitation.expires_at > self.clock.second())
    }

    /// Deletes those that a person has made and could not make now.
    pub(crate) async fn withdraw_invitations_of(&self, email: &str) -> Result<()> {
        let teams = self.teams_of(email).await?;
        self.invitations
            .remove_if(|one| one.invited_by.as_deref() == Some(email) && !one.could_be_made_by(&teams))
            .await
    }

    /// Of several callers at once, only one gets the invitation.
    pub(crate) async fn take_invitation(&self, name: &str) -> Result<Option<Invitation>> {
        let taken = self.invitations.change(name, |_| Ok(None)).await?;
        self.invitations.remove([name.to_owned()]).await.map(|()| taken)
    }

    /// The provider has verified the address, so they take up their invitations without the links. That does not hold
    /// for an account with a password, which someone else may have set. Returns the teams that they had before.
    pub(super) async fn note_verified(&self, email: &str, groups: Vec<String>) -> Result<Teams> {
        let (before, mut joined) = (self.teams_of(email).await?, Teams::new());
        if self.person(email).await?.is_none_or(|person| person.password_hash.is_none()) {
            for (name, invitation) in self.open_invitations().await? {
                if let Purpose::Join(role) = invitation.purpose
                    && invitation.email == email
                    && self.holds(&invitation).await?
                    && self.take_invitation(&name).await?.is_some()
                {
                    joined.insert(invitation.owner, role);
                }
            }
        }
        self.change(email, |person| {
            person.groups.clone_from(&groups);
            person.teams.extend(joined.clone().into_iter().filter(|_| person.password_hash.is_none()));
        })
        .await?;
        Ok(before)
    }

    /// An account ends with its last team.
    pub(crate) async fn change(&self, email: &str, change: impl Fn(&mut Person)) -> Result<()> {
        let changed = |person: Option<Person>| {
            let mut person = person.unwrap_or_default();
            change(&mut person);
            Ok(Some(person).filter(|person| !person.is_in_no_team()))
        };
        self.people.change(email, changed).await.map(drop)
    }
}
