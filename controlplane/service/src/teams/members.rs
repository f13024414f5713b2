//! Listing teams and their people, changing a role, and removing someone.

use std::collections::BTreeMap;
use std::sync::Arc;

use carom_model::access::{ADMIN_OWNER, Caller, Membership, Role};
use carom_model::people::fold_email;
use carom_model::refusal::Refusal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Result;
use crate::auth::{Member, Roster};
use crate::catch_up::CatchUp;
use crate::keys::KeyAdmin;
use crate::links::LinkReader;

pub struct Members {
    pub keys: Arc<KeyAdmin>,
    pub links: Arc<LinkReader>,
    pub catch_up: Arc<CatchUp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Team {
    pub owner: String,
    /// The caller's.
    pub role: Role,
}

impl Members {
    fn roster(&self) -> &Roster {
        &self.keys.auth.roster
    }

    /// The caller's teams. For an admin, all that have a key, a member or one of the newest links.
    pub async fn teams(&self, caller: &Caller) -> Result<Vec<Team>> {
        let mut teams: BTreeMap<_, _> = caller.teams.clone();
        teams.insert(caller.owner.clone(), caller.role);
        if caller.is_admin() {
            let of_keys = self.keys.keys.keys(None).await?.into_iter().map(|key| key.owner);
            let people = self.roster().people.all().await?.into_values();
            let of_people: Vec<_> =
                people.flat_map(|person| person.teams_with(self.roster().group_teams()).into_keys()).collect();
            let of_links = self.links.newest_owners().await?;
            teams.extend(
                of_keys.chain(of_people).chain(of_links).chain([ADMIN_OWNER.into()]).map(|owner| (owner, Role::Admin)),
            );
        }
        Ok(teams.into_iter().map(|(owner, role)| Team { owner, role }).collect())
    }

    pub async fn list(&self, caller: &Caller, owner: &str) -> Result<Vec<Member>> {
        caller.require_whole_team()?;
        if !caller.sees(owner) {
            caller.require_admin()?;
        }
        self.roster().members(owner).await
    }

    pub async fn set_role(&self, caller: &Caller, owner: &str, email: &str, role: Role) -> Result<Member> {
        caller.may_grant(owner, role)?;
        let member = self.managed(caller, owner, email).await?;
        if member.from_provider {
            return Err(Refusal::conflict("role: comes from a group at the OpenID provider, so change it there").into());
        }
        self.roster()
            .change(&member.email, |person| _ = person.teams.entry(owner.into()).and_modify(|had| *had = role))
            .await?;
        self.roster().withdraw_invitations_of(&member.email).await?;
        self.keys.auth.audit.note(caller, owner, "role_changed", format!("{} to {}", member.email, role.name())).await;
        // Their keys can do no more than they can.
        self.catch_up.everywhere().await?;
        self.managed(caller, owner, email).await
    }

    /// Returns once no control plane lets them or their keys in. Their links stay with the team.
    pub async fn remove(&self, caller: &Caller, owner: &str, email: &str) -> Result<()> {
        let Member { email, .. } = self.managed(caller, owner, email).await?;
        let member = Membership { email, owner: owner.into() };
        self.take_out(&member).await?;
        self.keys.auth.audit.note(caller, owner, "removed", &member.email).await;
        self.catch_up.everywhere().await?;
        // This is for what they have made meanwhile.
        self.keys.remove_all_of(&member).await
    }

    /// The members of a team, and the teams of the person who has its owner as their address.
    pub(crate) async fn memberships(&self, owner: &str) -> Result<Vec<Membership>> {
        let members = self.roster().members(owner).await?.into_iter().map(|member| (member.email, owner.into()));
        let teams = self.roster().person(owner).await?.unwrap_or_default().teams_with(self.roster().group_teams());
        let all = members.chain(teams.into_keys().map(|team| (owner.into(), team)));
        Ok(all.map(|(email, owner)| Membership { email, owner }).collect())
    }

    /// Ends the [`memberships`](Self::memberships) of an owner who is erased.
    pub(crate) async fn dissolve(&self, owner: &str) -> Result<()> {
        self.roster().invitations.remove_if(|one| one.owner == owner || one.email == owner).await?;
        for member in self.memberships(owner).await? {
            self.take_out(&member).await?;
        }
        self.roster().people.remove(owner.contains('@').then(|| owner.to_owned())).await
    }

    async fn take_out(&self, member: &Membership) -> Result<()> {
        // They leave only after this has succeeded, so a failed removal can be repeated.
        self.keys.remove_all_of(member).await?;
        let roster = self.roster();
        roster.change(&member.email, |person| person.leave(&member.owner, roster.group_teams())).await?;
        roster.withdraw_invitations_of(&member.email).await
    }

    async fn managed(&self, caller: &Caller, owner: &str, email: &str) -> Result<Member> {
        caller.may_grant(owner, Role::Viewer)?;
        let is_named = |member: &Member| fold_email(&member.email) == fold_email(email);
        let member = self.roster().members(owner).await?.into_iter().find(is_named);
        let member = member.ok_or(Refusal::NotFound("email: is not in this team"))?;
        Ok(caller.may_grant(owner, member.role).map(|()| member)?)
    }
}
