//! What a caller may do to a link that exists.

use jiff::Timestamp;

use crate::access::Caller;
use crate::domains::Domains;
use crate::input::LinkInput;
use crate::link::Link;
use crate::refusal::Refusal;

pub enum Edit {
    Set(Box<LinkInput>),
    Revoke,
    Restore,
    Block { reason: String },
    Unblock,
}

impl Edit {
    /// Stopping a link needs nothing from the archive, so it works while the archive is away.
    pub fn only_stops(&self) -> bool {
        matches!(self, Self::Revoke | Self::Block { .. })
    }

    /// Returns the link as the edit leaves it, with its version unchanged.
    pub fn apply(&self, old: &Link, caller: &Caller, domains: &Domains, now: Timestamp) -> Result<Link, Refusal> {
        let blocked = || Refusal::forbidden("the link is blocked, and only an admin can lift that, with /unblock");
        let (mut link, is_blocked) = (old.clone(), old.block_reason.is_some());
        caller.require_writer()?;
        match self {
            Self::Set(_) if is_blocked && !caller.is_admin() => return Err(blocked()),
            Self::Set(input) => input.edit(&mut link, caller, domains, now)?,
            Self::Revoke => link.revoked = true,
            Self::Restore if is_blocked => return Err(blocked()),
            Self::Restore => link.revoked = false,
            Self::Block { reason } => caller.require_admin().map(|()| link.block_reason = Some(reason.clone()))?,
            Self::Unblock => caller.require_admin().map(|()| link.block_reason = None)?,
        }
        Ok(link)
    }
}

/// Whether an address of `new` must be screened: `old` did not have it, or the edit brings a revoked link back.
pub fn needs_screening(url: &str, old: &Link, new: &Link) -> bool {
    !old.urls().any(|known| known == url) || old.revoked && !new.revoked
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Role;
    use crate::testing::{NOW, alias, caller, domains};

    #[test]
    fn a_member_can_revoke_a_blocked_link_and_do_nothing_else_to_it() {
        let link = Link { block_reason: Some("spam".into()), ..alias("a", "ann") };
        let edits = [Edit::Set(serde_json::from_str("{}").unwrap()), Edit::Revoke, Edit::Restore, Edit::Unblock];
        let allowed =
            |role| edits.each_ref().map(|edit| edit.apply(&link, &caller("ann", role), &domains(), NOW).is_ok());
        assert_eq!(allowed(Role::Viewer), [false; 4]);
        assert_eq!(allowed(Role::Member), [false, true, false, false]);
        assert_eq!(allowed(Role::Admin), [true, true, false, true]);
    }
}
