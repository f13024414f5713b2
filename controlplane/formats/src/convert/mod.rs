//! Sets a link's fields from a row's cells.

mod extras;
mod rules;
mod update;

use std::fmt::Display;

use argon2::password_hash::phc::PasswordHash;
use carom_link::{Code, DomainId, MAX_CACHE_SECONDS, MAX_PREFIX_SEGMENTS, RedirectStatus, Target, TargetRules};
use carom_model::access::{ADMIN_OWNER, Caller};
use carom_model::limits::{OWNER_CHARS, REASON_CHARS, TITLE_CHARS};
use carom_model::link::{Link, LinkId, Source};
use carom_model::refusal::Refusal;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

pub use self::rules::from_shlink as rule_from_shlink;
pub use self::update::Update;
use crate::events::ImportError;
use crate::options::ImportOptions;
use crate::row::dates::{self, DateOrder};
use crate::row::{Field, Row, paths, values};

/// The most memory, in KiB, and the most passes that the hash of an imported password may ask for. Every visitor's
/// attempt costs the server that much.
const HASH_MEMORY_KIB: u32 = 64 << 10;
const HASH_PASSES: u32 = 4;

/// Why one row is rejected. The other rows of its file are imported all the same.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RowError {
    /// It was marked while the file was read, with the text of its [`Field::Fault`].
    #[error("{0}")]
    Marked(String),
    #[error(
        "'{heading:.40}' is a condition or a setting that is not imported, and without it the link would behave differently"
    )]
    Unsupported { heading: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl RowError {
    pub fn invalid(field: &str, cause: impl Display) -> Self {
        Refusal::invalid(field, cause).into()
    }
}

/// Makes links of rows, with the choices that hold for the whole file.
pub struct Converter {
    targets: TargetRules,
    pub(crate) zone: TimeZone,
    pub(crate) date_order: DateOrder,
    /// Whether a code matches in any letter case, if its row does not say.
    pub(crate) ignore_case: bool,
    /// Whether a row without a code gets one.
    pub(crate) new_codes: bool,
    /// The owner of the links whose rows name none.
    owner: String,
    /// The person who imports, or the label of their key.
    made_by: Option<String>,
    /// Whether a row may name another owner.
    takes_owners: bool,
    /// Whether a row may change a stored link.
    updates_links: bool,
    /// When the import began. It decides whether an expiry or the end of a test has passed.
    now: Timestamp,
}

impl Converter {
    /// Returns a converter that follows the options alone. The survey of a file may change some of its choices.
    pub(crate) fn new(options: &ImportOptions, targets: TargetRules, now: Timestamp) -> Result<Self, ImportError> {
        let zone = options.tz.as_deref().map_or(Ok(TimeZone::UTC), |name| DateTimeParser::new().parse_time_zone(name));
        Ok(Self {
            targets,
            zone: zone
                .map_err(|_| ImportError::Unreadable("--tz: must be a zone like Europe/Berlin or +05:30".into()))?,
            date_order: options.date_order.unwrap_or(DateOrder::Mdy),
            ignore_case: options.ignore_case.unwrap_or(false),
            new_codes: options.new_codes,
            owner: options.owner.clone().unwrap_or(ADMIN_OWNER.into()),
            made_by: None,
            takes_owners: options.owner.is_none(),
            updates_links: options.update,
            now,
        })
    }

    /// Returns the converter for an import into a server. Unless the options name an owner, the links are the caller's,
    /// and only an admin's file may name other owners. `targets` must know the domains that the import has added.
    pub fn for_server(mut self, caller: &Caller, targets: TargetRules) -> Self {
        if self.takes_owners {
            (self.owner, self.takes_owners) = (caller.owner.clone(), caller.is_admin());
        }
        Self { targets, made_by: caller.name.clone(), ..self }
    }

    /// Whether two converters with the same options agree in what a file can change.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        (self.date_order, self.ignore_case, self.new_codes) == (other.date_order, other.ignore_case, other.new_codes)
    }

    /// Returns the new link that a row describes. Without a code it has a placeholder, and without a date `created_at` is zero.
    pub fn link(&self, row: &Row, domain: DomainId) -> Result<Link, RowError> {
        if let Some(cause) = row.get(Field::Fault) {
            return Err(RowError::Marked(cause.into()));
        }
        self.refuse_what_no_link_does(row)?;
        let parse_code = |code: &str| Code::parse(undamaged(code)?).map_err(|error| error.to_string());
        let (code, source) = match cell(row, Field::Code, parse_code)? {
            Some(code) => (code, Source::Import),
            None if self.new_codes => (Code::placeholder(), Source::List),
            None => return Err(RowError::invalid("code", "is empty; --new-codes gives such rows one")),
        };
        let owner =
            row.get(Field::Owner).filter(|_| self.takes_owners).map(|owner| values::line_of(owner, OWNER_CHARS));
        let owner = owner.as_deref().filter(|owner| !owner.is_empty()).unwrap_or(&self.owner);
        let created_at = self.time(row, Field::CreatedAt)?.unwrap_or(0);
        let ignore_case = self.ignores_case(row)? && source == Source::Import;
        let mut link = Link { domain, source, ..Link::new(code, ignore_case, owner, String::new(), created_at) };
        link.provenance.made_by = self.made_by.clone().filter(|name| name != owner);
        self.apply(row, &mut link)?;
        if link.max_visits.is_some() {
            // Other shorteners count every click against the limit, so here a count that cannot be read rejects the row.
            let clicks =
                |text: &str| values::clicks(text).ok_or("must be a whole number, since it counts against max_visits");
            link.visits = match cell(row, Field::Visits, values::whole_number)? {
                Some(visits) => visits,
                None => cell(row, Field::Clicks, clicks)?.unwrap_or(0),
            };
        }
        Ok(link)
    }

    pub(crate) fn ignores_case(&self, row: &Row) -> Result<bool, RowError> {
        let ignores_case = cell(row, Field::CaseSensitive, values::switch)?.map(|is_sensitive| !is_sensitive);
        Ok(ignores_case.or(cell(row, Field::IgnoreCase, values::switch)?).unwrap_or(self.ignore_case))
    }

    fn refuse_what_no_link_does(&self, row: &Row) -> Result<(), RowError> {
        let test_ends_at = self.time(row, Field::TestCompletedAt)?;
        if let Some(heading) = row.get(Field::Unsupported) {
            Err(RowError::Unsupported { heading: heading.into() })
        } else if row.get(Field::TestVariants).is_some_and(values::is_set)
            && test_ends_at.is_some_and(|at| at > self.now.as_second())
        {
            let cause = "the A/B test is still running, and a split has no end; make the link with --split";
            Err(RowError::invalid("test_variants", cause))
        } else if row.get(Field::Url).is_some_and(paths::is_relative) {
            Err(RowError::invalid("url", "is a path on the old site; give --site URL, or write the whole address"))
        } else if cell(row, Field::KeepsSuffix, values::switch)? == Some(false)
            && cell(row, Field::ForwardPath, values::switch)? == Some(true)
        {
            Err(RowError::Unsupported { heading: "subpath_matching without its suffix".into() })
        } else {
            Ok(())
        }
    }

    /// Changes only what the file has a column for. It never brings back a link that is revoked or blocked.
    fn apply(&self, row: &Row, link: &mut Link) -> Result<(), RowError> {
        self.apply_behaviour(row, link)?;
        apply_gate(row, link)?;
        apply_status(row, link)?;
        let parse_target = |url: &str| Target::parse(undamaged(url)?, &self.targets).map_err(|error| error.to_string());
        match cell(row, Field::Url, parse_target)? {
            Some(target) => link.url = target.into_string(),
            // The link had expired so long before its export that its target was forgotten.
            None if row.has(Field::ImportedClicks)
                && link.behaviour.expires_at.is_some_and(|at| at <= self.now.as_second()) => {}
            None => return Err(RowError::invalid("url", "is empty")),
        }
        extras::apply(row, link, &self.targets)?;
        rules::apply(row, link, &self.targets)?;
        if row.has(Field::Title) {
            let title = row.get(Field::Title).map(|title| values::line_of(title, TITLE_CHARS));
            link.title = title.filter(|title| !title.is_empty());
        }
        if row.has(Field::Tags) {
            link.tags = row.get(Field::Tags).map(values::tags).unwrap_or_default();
        }
        // An export that comes back to its own server holds clicks that are counted there already.
        let is_counted_here = link.id != LinkId::NONE
            && (!link.source.is_import() || row.get(Field::ImportedClicks) == Some(&link.imported_clicks.to_string()));
        if let Some(clicks) = row.get(Field::Clicks).and_then(values::clicks).filter(|_| !is_counted_here) {
            link.imported_clicks = clicks;
        }
        link.pinned = cell(row, Field::Pinned, values::switch)?.unwrap_or(link.pinned);
        Ok(())
    }

    fn apply_behaviour(&self, row: &Row, link: &mut Link) -> Result<(), RowError> {
        let behaviour = &mut link.behaviour;
        for (field, time) in
            [(Field::StartsAt, &mut behaviour.starts_at), (Field::ExpiresAt, &mut behaviour.expires_at)]
        {
            if row.has(field) {
                *time = self.time(row, field)?;
            }
        }
        for (field, switch) in [
            (Field::ForwardQuery, &mut behaviour.forward_query),
            (Field::ForwardPath, &mut behaviour.forward_path),
            (Field::Strict, &mut behaviour.strict),
        ] {
            *switch = cell(row, field, values::switch)?.unwrap_or(*switch);
        }
        behaviour.cache_seconds = cell(row, Field::CacheSeconds, cache_seconds)?.unwrap_or(behaviour.cache_seconds);
        let by_permanence = cell(row, Field::Permanent, values::switch)?
            .and_then(|is_permanent| RedirectStatus::new(if is_permanent { 308 } else { 307 }));
        behaviour.redirect_status =
            cell(row, Field::RedirectStatus, redirect_status)?.or(by_permanence).unwrap_or(behaviour.redirect_status);
        cell(row, Field::Ttl, |_| Err::<(), _>("does not say from when it counts; write expires_at"))?;
        if behaviour.forward_path && link.code.as_str().split('/').count() > MAX_PREFIX_SEGMENTS {
            let cause = format!("needs a code of at most {MAX_PREFIX_SEGMENTS} segments");
            return Err(RowError::invalid("forward_path", cause));
        }
        Ok(())
    }

    /// Reads the time in a cell, in Unix seconds. Returns `None` if the row has none there.
    fn time(&self, row: &Row, field: Field) -> Result<Option<i64>, RowError> {
        let Some(text) = row.get(field).filter(|text| !dates::is_none(text)) else { return Ok(None) };
        let readings = dates::read(text, &self.zone);
        let cause = match (readings[self.date_order as usize], self.date_order) {
            (Some(second), _) if (0..=Timestamp::MAX.as_second()).contains(&second) => return Ok(Some(second)),
            (None, DateOrder::Dmy) if readings[1].is_some() => {
                format!("'{text}' has the month first, and --date-order is dmy")
            }
            (None, DateOrder::Mdy) if readings[0].is_some() => {
                format!("'{text}' has the day first, and --date-order is mdy")
            }
            _ => format!("'{text:.40}' is no time from 1970 on; write it like 2030-01-31 or 2030-01-31T09:00:00Z"),
        };
        Err(RowError::invalid(field.name(), cause))
    }
}

fn apply_gate(row: &Row, link: &mut Link) -> Result<(), RowError> {
    if row.has(Field::PasswordHash) {
        link.password_hash = cell(row, Field::PasswordHash, affordable_hash)?;
    }
    if link.password_hash.is_none() && row.get(Field::Password).is_some_and(|text| values::switch(text) != Ok(false)) {
        return Err(RowError::invalid(
            "password",
            "cannot be imported, and without it the link would be public; make it with `carom shorten --alias CODE --password -`",
        ));
    }
    if row.has(Field::MaxVisits) {
        link.max_visits = cell(row, Field::MaxVisits, values::whole_number)?.filter(|&most| most > 0);
    }
    Ok(())
}

fn affordable_hash(hash: &str) -> Result<String, &'static str> {
    let costs = PasswordHash::new(hash)
        .ok()
        .filter(|hash| hash.algorithm.as_str().starts_with("argon2") && hash.hash.is_some())
        .and_then(|hash| argon2::Params::try_from(&hash).ok());
    match costs {
        Some(costs) if costs.m_cost() <= HASH_MEMORY_KIB && costs.t_cost() <= HASH_PASSES => Ok(hash.to_owned()),
        _ => Err("must be Argon2, with at most 64 MiB and 4 passes"),
    }
}

fn apply_status(row: &Row, link: &mut Link) -> Result<(), RowError> {
    let mut is_blocked = cell(row, Field::Banned, values::switch)? == Some(true);
    link.revoked |= cell(row, Field::Revoked, values::switch)? == Some(true)
        || cell(row, Field::Enabled, values::switch)? == Some(false)
        || row.get(Field::DisabledAt).is_some_and(|time| !dates::is_none(time));
    match row.get(Field::Status).map(str::to_lowercase).as_deref().unwrap_or("active") {
        // An archived link is only hidden from its owner's list.
        "active" | "enabled" | "live" | "archived" | "hidden" | "true" => {}
        "scheduled" if link.behaviour.starts_at.is_some() => {}
        "scheduled" => return Err(RowError::invalid("status", "is scheduled, but the row has no starts_at")),
        "expired" => link.revoked |= link.behaviour.expires_at.is_none(),
        "exhausted" => link.revoked |= link.max_visits.is_none(),
        "revoked" | "deleted" | "disabled" | "inactive" | "deactivated" | "false" => link.revoked = true,
        "blocked" | "banned" | "suspended" => is_blocked = true,
        other => {
            let cause = format_args!("'{other:.40}' is not active, expired, revoked, deleted or blocked");
            link.behaviour.redirect_status = redirect_status(other).map_err(|_| RowError::invalid("status", cause))?;
        }
    }
    if is_blocked && link.block_reason.is_none() {
        let reason = row.get(Field::BlockReason).unwrap_or("it was blocked before its import");
        link.block_reason = Some(values::line_of(reason, REASON_CHARS));
    }
    Ok(())
}

fn redirect_status(text: &str) -> Result<RedirectStatus, &'static str> {
    let number = values::whole_number(text).ok().and_then(|number| number.try_into().ok());
    number.and_then(RedirectStatus::new).ok_or("must be 301, 302, 307 or 308")
}

fn cache_seconds(text: &str) -> Result<u32, &'static str> {
    let number = values::whole_number(text).ok().and_then(|number| number.try_into().ok());
    number.filter(|&seconds| seconds <= MAX_CACHE_SECONDS).ok_or("must be a whole number from 0 to 86400")
}

/// Refuses a text in which decoding has replaced some bytes.
fn undamaged(text: &str) -> Result<&str, &'static str> {
    if text.contains('\u{fffd}') {
        Err("has bytes that are no text in the file's encoding; --encoding names another")
    } else {
        Ok(text)
    }
}

/// Parses one cell, and names its field in the error. Returns `None` if the column is missing or the cell is empty.
fn cell<T, E: Display>(row: &Row, field: Field, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>, RowError> {
    row.get(field).map(parse).transpose().map_err(|cause| RowError::invalid(field.name(), cause))
}
