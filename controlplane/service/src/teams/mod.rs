//! Teams of people: joining one, looking after its members, and showing its stats to outsiders.

mod invitations;
mod members;
mod shares;

pub use self::invitations::{Invitations, IssuedLink, Offer};
pub use self::members::{Members, Team};
pub use self::shares::{NewShare, Shares};

use carom_engines::random::new_token;
use carom_model::limits::{PEOPLE, PEOPLE_PER_TEAM};
use carom_model::refusal::Refusal;

/// For the path of a link.
fn path_token() -> String {
    new_token().replace("carom_", "")
}

/// Checks that there is room for one more. `is_of_team` has an item for each that exists.
fn check_room(what: &str, is_of_team: impl Iterator<Item = bool>) -> Result<(), Refusal> {
    match is_of_team.fold((0, 0), |(all, own), is_own| (all + 1, own + usize::from(is_own))) {
        (PEOPLE.., _) => Err(Refusal::conflict(format!("this server has {PEOPLE} {what} already"))),
        (_, PEOPLE_PER_TEAM..) => Err(Refusal::conflict(format!("this team has {PEOPLE_PER_TEAM} {what} already"))),
        _ => Ok(()),
    }
}
