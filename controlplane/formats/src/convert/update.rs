//! What becomes of a row whose code or target a stored link has already, and what `--update` may change.

use carom_model::access::Caller;
use carom_model::link::{Link, Source};

use super::{Converter, RowError};
use crate::row::{Field, Row};

#[derive(Debug, PartialEq)]
pub enum Update {
    /// The stored link is what the row says.
    Unchanged,
    /// The stored link has the row's target and stays as it is, though the row has other clicks, a title or settings.
    Outdated,
    /// The stored link is to become this. The version is still the old one.
    Changed(Box<Link>),
}

impl Converter {
    /// Decides about a row that cannot become a new link. `imported` is the link that it was converted to, and `stored`
    /// the one that holds its claim.
    pub fn update(&self, row: &Row, imported: &Link, stored: &Link, caller: &Caller) -> Result<Update, RowError> {
        let conflict = |cause: &str| Err(RowError::invalid("code", cause));
        let has_same_target = stored.url == imported.url;
        let is_same_link = imported.source == Source::List && has_same_target
            || stored.code == imported.code
            || stored.ignore_case && imported.ignore_case && stored.key() == imported.key();
        if !is_same_link && caller.sees(&stored.owner) {
            return conflict(&format!("conflicts with the link '{}'", stored.code));
        } else if !is_same_link || stored.owner != imported.owner {
            return conflict("conflicts with a link of another owner");
        }

        let mut new = stored.clone();
        self.apply(row, &mut new)?;
        // A link that was made here gets another target only from a row of its own export.
        let is_own_export = row.has(Field::ImportedClicks) && stored.created_at == imported.created_at;
        let may_update = self.updates_links && (stored.source.is_import() || is_own_export || has_same_target);
        if new == *stored {
            Ok(Update::Unchanged)
        } else if !may_update && has_same_target {
            Ok(Update::Outdated)
        } else if stored.block_reason.is_some() && !caller.is_admin() {
            conflict("the link is blocked, and only an admin can change it")
        } else if may_update {
            Ok(Update::Changed(new.into()))
        } else if !stored.source.is_import() {
            conflict(&format!("conflicts with a link that was made here, to {:.200}", stored.url))
        } else {
            let url = &stored.url;
            conflict(&format!("conflicts with an earlier import, which leads to {url:.200}; --update changes that"))
        }
    }
}

#[cfg(test)]
mod tests {
    use carom_link::{Code, DomainId, TargetRules};
    use carom_model::access::Role;
    use carom_model::link::LinkId;

    use super::*;
    use crate::options::ImportOptions;
    use crate::testing::{NOW, ann};

    const OLD: &str = "https://old.example";
    const NEW: &str = "https://new.example";

    fn stored(source: Source) -> Link {
        Link { id: LinkId(1), source, ..Link::new(Code::parse("a").unwrap(), false, "ann", OLD.into(), 1_700_000_000) }
    }

    fn row(url: &str) -> Row {
        Row::new(2).with(Field::Code, "a").with(Field::Url, url)
    }

    /// Imports the row for the owner `ann`, and returns the new link's target, the name of the outcome, or the error.
    fn decide(row: &Row, stored: &Link, update: bool, role: Role) -> String {
        let options = ImportOptions { update, owner: Some("ann".into()), ..ImportOptions::default() };
        let converter = Converter::new(&options, TargetRules::default(), NOW).unwrap();
        match converter.update(row, &converter.link(row, DomainId::DEFAULT).unwrap(), stored, &ann(role)) {
            Ok(Update::Changed(link)) => link.url,
            Ok(other) => format!("{other:?}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn an_imported_link_changes_only_with_update() {
        let (link, titled) = (stored(Source::Import), row(OLD).with(Field::Title, "new"));
        assert_eq!(decide(&row(OLD), &link, true, Role::Member), "Unchanged");
        assert_eq!(decide(&titled, &link, false, Role::Member), "Outdated");
        assert!(decide(&row(NEW), &link, false, Role::Member).ends_with("--update changes that"));
        assert_eq!(decide(&row(NEW), &link, true, Role::Member), NEW);
    }

    #[test]
    fn a_link_that_was_made_here_takes_settings_from_any_file_but_a_target_only_from_its_own_export() {
        let decide = |row: Row| decide(&row, &stored(Source::Api), true, Role::Admin);
        let exported = |created_at| row(NEW).with(Field::ImportedClicks, "").with(Field::CreatedAt, created_at);
        assert_eq!(decide(row(OLD).with(Field::Title, "new")), OLD);
        assert!(decide(row(NEW)).contains("was made here"));
        assert!(decide(exported("1700000001")).contains("was made here"));
        assert_eq!(decide(exported("1700000000")), NEW);
    }

    #[test]
    fn only_an_admin_updates_a_blocked_link_and_no_row_brings_a_dead_one_back() {
        let blocked = Link { block_reason: Some("spam".into()), ..stored(Source::Import) };
        assert!(decide(&row(NEW), &blocked, true, Role::Member).contains("only an admin"));
        assert_eq!(decide(&row(NEW), &blocked, true, Role::Admin), NEW);
        let active = row(OLD).with(Field::Status, "active").with(Field::Revoked, "false");
        assert_eq!(decide(&active, &Link { revoked: true, ..blocked }, true, Role::Admin), "Unchanged");
    }

    #[test]
    fn another_owners_link_is_never_updated_and_is_named_only_to_an_admin() {
        let others = Link { owner: "bob".into(), ..stored(Source::Import) };
        assert!(decide(&row(NEW), &others, true, Role::Admin).ends_with("of another owner"));
        let in_capitals = Link { code: Code::parse("A").unwrap(), ignore_case: true, ..others };
        assert!(decide(&row(NEW), &in_capitals, true, Role::Admin).ends_with("the link 'A'"));
        assert!(decide(&row(NEW), &in_capitals, true, Role::Member).ends_with("of another owner"));
    }
}
