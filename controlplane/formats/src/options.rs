//! The choices that the caller of an import has.

use carom_model::access::Caller;
use carom_model::limits::OWNER_CHARS;
use carom_model::refusal::{Refusal, check_text};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::events::ImportError;
use crate::row::Field;
use crate::row::dates::DateOrder;

/// Error messages call these by the names of the flags of `carom import`.
#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct ImportOptions {
    /// Say what would happen, and change nothing.
    pub dry_run: bool,
    /// Bring changes across to links that an earlier import made.
    pub update: bool,
    /// The domain for rows whose host is no domain here, and for rows without a host.
    pub domain: Option<String>,
    /// Add the hosts that are no domains yet (admin).
    pub create_domains: bool,
    /// Whose the links are to be (admin).
    pub owner: Option<String>,
    /// Whether codes match in any letter case. Unless given, as they did in the file's source.
    pub ignore_case: Option<bool>,
    /// Generate a code for a row that has none.
    pub new_codes: bool,
    /// Which comes first in a date like 3/4/2026.
    #[param(inline)]
    pub date_order: Option<DateOrder>,
    /// The zone of times that name none: UTC unless given.
    pub tz: Option<String>,
    /// Like `windows-1251`, for a file whose encoding is guessed wrongly.
    pub encoding: Option<String>,
    /// Headings that Carom does not know, like `code=Kurz,url=Ziel`.
    pub column: Option<String>,
    /// The address that relative targets are relative to, like `https://example.com`.
    pub site: Option<String>,
    /// How many of the links to give back. Unless given, those that got a new code.
    pub list: Option<u64>,
}

impl ImportOptions {
    /// Returns the options, with `owner` trimmed, if the caller may import with them.
    pub fn authorize(mut self, caller: &Caller, members_may_import: bool) -> Result<Self, Refusal> {
        caller.require_writer().and(caller.require_whole_team())?;
        self.owner = self.owner.map(|owner| check_text("owner", &owner, OWNER_CHARS)).transpose()?;
        let is_for_another = self.owner.as_ref().is_some_and(|owner| *owner != caller.owner);
        if !members_may_import || self.create_domains || is_for_another {
            caller.require_admin()?;
        }
        Ok(self)
    }

    pub(crate) fn site_url(&self) -> Result<Option<url::Url>, ImportError> {
        let parse = |site: &String| {
            let target = carom_link::Target::parse(site, &carom_link::TargetRules::default());
            let target = target.map_err(|error| ImportError::Unreadable(format!("--site: {error}")))?;
            url::Url::parse(&target.into_string()).map_err(|error| ImportError::Unreadable(format!("--site: {error}")))
        };
        self.site.as_ref().map(parse).transpose()
    }

    /// Returns each field that `column` names, with its heading.
    pub(crate) fn named_columns(&self) -> impl Iterator<Item = Result<(Field, &str), ImportError>> {
        self.column.iter().flat_map(|all| all.split(',')).map(|pair| {
            let known = pair.split_once('=').and_then(|(name, heading)| {
                Some((*Field::ALL.iter().find(|field| field.name() == name.trim())?, heading))
            });
            let cause = || format!("--column: '{pair}' is not a link's field and a heading, like url=Ziel");
            known.ok_or_else(|| ImportError::Unreadable(cause()))
        })
    }
}
