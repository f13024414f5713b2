//! People, the teams that they are in, and the links by which they join. A team is an owner of links.

use serde::{Deserialize, Serialize};

use crate::access::{Caller, Role, Teams};
use crate::limits::{ACCOUNT_PASSWORD_CHARS, OWNER_CHARS};
use crate::refusal::{Refusal, check_text, require};

/// The store keeps this as JSON, under the person's email address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Person {
    /// Argon2id, as a PHC string. Without one, they sign in only through the OpenID provider.
    pub password_hash: Option<String>,
    /// Random for each password. A session that a password has begun ends when this changes.
    pub stamp: u64,
    /// Those that they were invited to.
    pub teams: Teams,
    /// The groups of `--oidc-team` that the provider named at their last sign-in.
    pub groups: Vec<String>,
}

/// One item of `--oidc-team`.
#[derive(Clone, Debug)]
pub struct GroupTeam {
    pub group: String,
    pub owner: String,
    pub role: Role,
}

impl Person {
    /// All their teams. Where there are two roles in one, the higher counts.
    pub fn teams_with(&self, group_teams: &[GroupTeam]) -> Teams {
        let mut teams = self.teams.clone();
        for GroupTeam { owner, role, .. } in group_teams.iter().filter(|team| self.groups.contains(&team.group)) {
            teams.entry(owner.clone()).and_modify(|had| *had = role.higher(*had)).or_insert(*role);
        }
        teams
    }

    pub fn leave(&mut self, owner: &str, group_teams: &[GroupTeam]) {
        self.teams.remove(owner);
        self.groups.retain(|group| !group_teams.iter().any(|team| team.group == *group && team.owner == owner));
    }

    pub fn is_in_no_team(&self) -> bool {
        self.teams.is_empty() && self.groups.is_empty()
    }
}

/// A link that works once. The store keeps this as JSON, under the hash of its token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub id: String,
    pub owner: String,
    pub email: String,
    pub purpose: Purpose,
    pub expires_at: i64,
    /// The person who made it, if one did. It holds only as long as they could make it again.
    pub invited_by: Option<String>,
}

impl Invitation {
    pub fn could_be_made_by(&self, teams: &Teams) -> bool {
        let may_grant = |(owner, role): (&String, &Role)| {
            role_over(teams, owner).is_some_and(|theirs| theirs.is_at_least(role.higher(Role::Manager)))
        };
        match &self.purpose {
            Purpose::Join(role) => may_grant((&self.owner, role)),
            Purpose::Reset(opened) => opened.iter().all(may_grant),
        }
    }
}

/// What someone who is in these teams may do about that one. An admin of any team is one of all.
pub fn role_over(teams: &Teams, owner: &str) -> Option<Role> {
    teams.values().find(|&&role| role == Role::Admin).or(teams.get(owner)).copied()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Join(Role),
    /// Sets a new password, as long as the person has the teams that they had when it was made.
    Reset(Teams),
}

/// Whoever sets a person's password can enter all their teams, and so must already have as much there.
pub fn may_reset_password(caller: &Caller, teams: &Teams) -> Result<(), Refusal> {
    let is_all_theirs = teams.iter().all(|(owner, &role)| caller.may_grant(owner, role).is_ok());
    let cause = "this person is in other teams too, or is an admin, so only an admin can reset their password";
    is_all_theirs.then_some(()).ok_or_else(|| Refusal::forbidden(cause))
}

/// The address in lower case. No other letter becomes one of ASCII, as the Kelvin sign would.
pub fn fold_email(text: &str) -> String {
    let folded = |letter: char| letter.to_lowercase().next().filter(|small| small.is_ascii() == letter.is_ascii());
    text.chars().map(|letter| folded(letter).unwrap_or(letter)).collect()
}

/// Returns the address in lower case.
pub fn check_email(text: &str) -> Result<String, Refusal> {
    let email = fold_email(&check_text("email", text, OWNER_CHARS)?);
    let has_both_parts = email.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty());
    let is_one_address = !email.contains(|c: char| c.is_whitespace() || ",<>".contains(c));
    require(has_both_parts && is_one_address, "email", "must be one address, like ann@example.com").map(|()| email)
}

pub fn check_password(password: &str) -> Result<(), Refusal> {
    let (least, most) = ACCOUNT_PASSWORD_CHARS.into_inner();
    let is_valid = password.trim().chars().count() >= least && password.chars().count() <= most;
    require(is_valid, "password", format_args!("must have {least} to {most} characters"))
}

/// Lets anyone who has its token see the stats of one link or tag. The store keeps this as JSON, under that token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub id: String,
    pub owner: String,
    /// The link's domain and code.
    pub link: Option<(u32, String)>,
    pub tag: Option<String>,
    pub created_at: i64,
    pub expires_at: Option<i64>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::caller;

    #[test]
    fn an_address_is_the_same_in_any_case_but_no_sign_passes_for_a_letter() {
        assert_eq!(check_email(" JÖRG@Müller.de").unwrap(), "jörg@müller.de");
        assert_ne!(fold_email("\u{212a}im@example.com"), "kim@example.com");
    }

    #[test]
    fn a_manager_resets_only_a_password_that_opens_nothing_more() {
        let may = |role, teams: &[(&str, Role)]| {
            let teams = teams.iter().map(|&(owner, role)| (owner.to_owned(), role)).collect();
            may_reset_password(&caller("ours", role), &teams).is_ok()
        };
        assert!(may(Role::Manager, &[("ours", Role::Manager)]) && !may(Role::Member, &[("ours", Role::Viewer)]));
        assert!(!may(Role::Manager, &[("ours", Role::Admin)]));
        let both = [("ours", Role::Member), ("theirs", Role::Viewer)];
        assert!(!may(Role::Manager, &both) && may(Role::Admin, &both));
    }
}
