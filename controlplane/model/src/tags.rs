//! Lets a tag keep its clicks when it is renamed, although the stats never change what they have counted.
//!
//! The stats count a tag under a *stats name*, which at first is the tag itself. A renamed tag takes its stats names along.
//! Its old name gets a stats name that has never been used, so a later tag of that name starts with no clicks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::limits::{MERGED_TAGS, RENAMED_TAGS};
use crate::refusal::Refusal;

/// Parts a tag from the number that makes a stats name new. No tag holds a control character.
const MARK: char = '\u{1f}';

/// One team's stats names, for each tag that does not only have its own. The store keeps this as JSON.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StatsNames(BTreeMap<String, Vec<String>>);

impl StatsNames {
    /// Those under which the tag's clicks are. New clicks get the first. `None` if that is only the tag itself.
    pub fn of(&self, tag: &str) -> Option<&[String]> {
        self.0.get(tag).map(Vec::as_slice)
    }

    /// Replaces each tag of a link with the name under which its new clicks are counted.
    pub fn translate(&self, tags: &mut Vec<String>) {
        let mut names: Vec<String> = Vec::new();
        for tag in tags.drain(..) {
            let name = self.of(&tag).and_then(<[String]>::first).cloned().unwrap_or(tag);
            names.extend((!names.contains(&name)).then_some(name));
        }
        *tags = names;
    }

    /// The tag that has this stats name now.
    pub fn tag_with<'a>(&'a self, name: &'a str) -> &'a str {
        let holder = self.0.iter().find(|(_, names)| names.iter().any(|known| known == name));
        holder.map_or_else(|| name.split(MARK).next().unwrap_or(name), |(tag, _)| tag)
    }

    /// The first step of a renaming, before any link changes. It can be repeated.
    pub fn share(&mut self, old: &str, new: &str) -> Result<(), Refusal> {
        let [mut names, own] =
            [old, new].map(|tag| self.of(tag).map_or_else(|| vec![tag.to_owned()], <[String]>::to_vec));
        names.extend(own.into_iter().filter(|name| !names.contains(name)).collect::<Vec<_>>());
        if names.len() > MERGED_TAGS {
            return Err(Refusal::conflict(format!("name: this tag has had {MERGED_TAGS} names already")));
        } else if self.0.len() >= RENAMED_TAGS && self.of(new).is_none() {
            return Err(Refusal::conflict(format!("name: this team has renamed {} tags already", RENAMED_TAGS / 2)));
        }
        self.0.insert(new.into(), names);
        Ok(())
    }

    /// The last step, once no link has the old name. `number` has not been used for another renaming.
    pub fn release(&mut self, old: &str, number: u64) {
        self.0.insert(old.into(), vec![format!("{old}{MARK}{number:x}")]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_tag_keeps_its_clicks_and_its_old_name_starts_again() {
        let mut names = StatsNames::default();
        for (number, (old, new)) in (1..).zip([("now", "2026"), ("now", "2027")]) {
            [(); 2].into_iter().for_each(|()| names.share(old, new).unwrap());
            names.release(old, number);
        }
        let mut tags = ["2026", "2027", "now", "other"].map(String::from).to_vec();
        names.translate(&mut tags);
        assert_eq!(tags, ["now", "now\u{1f}1", "now\u{1f}2", "other"]);
        assert!(tags.iter().map(|name| names.tag_with(name)).eq(["2026", "2027", "now", "other"]));
    }
}
