//! Sets a link's fields from a record's cells.

use std::fmt::Display;

use carom_link::{Code, DomainId, MAX_CACHE_SECONDS, MAX_PREFIX_SEGMENTS, RedirectStatus, Target, TargetRules};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use super::dates::{self, DateOrder};
use super::record::{Field, Record};
use super::{ImportError, ImportOptions, paths, rules, values};
use crate::limits::{OWNER_CHARS, REASON_CHARS, TITLE_CHARS};
use crate::links::{Link, Source, is_affordable_hash};

/// What has been settled for the whole file.
pub struct Converter {
    pub targets: TargetRules,
    pub zone: TimeZone,
    pub date_order: DateOrder,
    /// For the rows that do not say.
    pub ignore_case: bool,
    /// Whether a row without a code gets one.
    pub new_codes: bool,
    pub owner: String,
    /// Whether a row may name another owner.
    pub takes_owners: bool,
}

impl Converter {
    /// With what the options say, for a file that has nothing to add to that.
    pub fn new(options: &ImportOptions, targets: TargetRules) -> Result<Self, ImportError> {
        let zone = options.tz.as_deref().map_or(Ok(TimeZone::UTC), |name| DateTimeParser::new().parse_time_zone(name));
        Ok(Self {
            targets,
            zone: zone
                .map_err(|_| ImportError::Unreadable("--tz: must be a zone like Europe/Berlin or +05:30".into()))?,
            date_order: options.date_order.unwrap_or(DateOrder::Mdy),
            ignore_case: options.ignore_case.unwrap_or(false),
            new_codes: options.new_codes,
            owner: options.owner.clone().unwrap_or(crate::keys::ADMIN_OWNER.into()),
            takes_owners: options.owner.is_none(),
        })
    }

    /// Whether two converters with the same options agree in what a file can change.
    pub fn reads_like(&self, other: &Self) -> bool {
        (self.date_order, self.ignore_case, self.new_codes) == (other.date_order, other.ignore_case, other.new_codes)
    }

    /// A link without a code has a placeholder, and one without a date has zero.
    pub fn link(&self, record: &Record, domain: DomainId) -> Result<Link, String> {
        if let Some(cause) = record.get(Field::Fault) {
            return Err(cause.into());
        }
        self.refuse_what_no_link_does(record)?;
        let (code, source) =
            match cell(record, Field::Code, |code| Code::parse(undamaged(code)?).map_err(|error| error.to_string()))? {
                Some(code) => (code, Source::Import),
                None if !self.new_codes => {
                    return Err("code: is empty; --new-codes gives such rows one".into());
                }
                None => (Code::placeholder(), Source::List),
            };
        let owner =
            record.get(Field::Owner).filter(|_| self.takes_owners).map(|owner| values::line_of(owner, OWNER_CHARS));
        let owner = owner.as_deref().filter(|owner| !owner.is_empty()).unwrap_or(&self.owner);
        let created_at = cell(record, Field::CreatedAt, |text| self.time(text))?.flatten().unwrap_or(0);
        let mut link = Link {
            domain,
            source,
            ..Link::new(code, self.ignores_case(record)? && source == Source::Import, owner, String::new(), created_at)
        };
        self.apply(record, &mut link)?;
        if link.max_visits.is_some() {
            // Others count every visit against the limit, so here a count that cannot be read costs the link.
            let clicks =
                |text: &str| values::clicks(text).ok_or("must be a whole number, since it counts against max_visits");
            link.visits = match cell(record, Field::Visits, values::whole_number)? {
                Some(visits) => visits,
                None => cell(record, Field::Clicks, clicks)?.unwrap_or(0),
            };
        }
        Ok(link)
    }

    pub fn ignores_case(&self, record: &Record) -> Result<bool, String> {
        let ignores_case = cell(record, Field::CaseSensitive, values::switch)?.map(|is_sensitive| !is_sensitive);
        Ok(ignores_case.or(cell(record, Field::IgnoreCase, values::switch)?).unwrap_or(self.ignore_case))
    }

    fn refuse_what_no_link_does(&self, record: &Record) -> Result<(), String> {
        let test_ends_at = cell(record, Field::TestCompletedAt, |text| self.time(text))?.flatten();
        if let Some(heading) = record.get(Field::Unsupported) {
            Err(format!(
                "'{heading:.40}' is a condition or a setting that is not imported, and without it the link would behave differently"
            ))
        } else if record.get(Field::TestVariants).is_some_and(values::is_set)
            && test_ends_at.is_some_and(|at| at > Timestamp::now().as_second())
        {
            Err("test_variants: the A/B test is still running, and a split has no end; make the link with --split"
                .into())
        } else if record.get(Field::Url).is_some_and(paths::is_relative) {
            Err(paths::NOT_ABSOLUTE.into())
        } else {
            Ok(())
        }
    }

    /// Changes only what the file has a column for. It never brings back a link that is revoked or blocked.
    pub fn apply(&self, record: &Record, link: &mut Link) -> Result<(), String> {
        self.apply_behaviour(record, link)?;
        apply_gate(record, link)?;
        apply_status(record, link)?;
        match cell(record, Field::Url, |url| {
            Target::parse(undamaged(url)?, &self.targets).map_err(|error| error.to_string())
        })? {
            Some(target) => link.url = target.into_string(),
            // Its target had been forgotten before the export.
            None if record.has(Field::ImportedClicks)
                && link.behaviour.expires_at.is_some_and(|at| at <= Timestamp::now().as_second()) => {}
            None => return Err("url: is empty".into()),
        }
        rules::apply(record, link, &self.targets)?;
        if record.has(Field::Title) {
            link.title = record
                .get(Field::Title)
                .map(|title| values::line_of(title, TITLE_CHARS))
                .filter(|title| !title.is_empty());
        }
        if record.has(Field::Tags) {
            link.tags = record.get(Field::Tags).map(values::tags).unwrap_or_default();
        }
        // An export that comes back to its own server holds clicks that are counted there already.
        let is_back = link.id != 0
            && (link.source == Source::Api
                || record.get(Field::ImportedClicks) == Some(&link.imported_clicks.to_string()));
        if let Some(clicks) = record.get(Field::Clicks).and_then(values::clicks).filter(|_| !is_back) {
            link.imported_clicks = clicks;
        }
        link.pinned = cell(record, Field::Pinned, values::switch)?.unwrap_or(link.pinned);
        Ok(())
    }

    fn apply_behaviour(&self, record: &Record, link: &mut Link) -> Result<(), String> {
        let behaviour = &mut link.behaviour;
        for (field, time) in
            [(Field::StartsAt, &mut behaviour.starts_at), (Field::ExpiresAt, &mut behaviour.expires_at)]
        {
            if record.has(field) {
                *time = cell(record, field, |text| self.time(text))?.flatten();
            }
        }
        for (field, switch) in [
            (Field::ForwardQuery, &mut behaviour.forward_query),
            (Field::ForwardPath, &mut behaviour.forward_path),
            (Field::Strict, &mut behaviour.strict),
        ] {
            *switch = cell(record, field, values::switch)?.unwrap_or(*switch);
        }
        let seconds = |text: &str| {
            values::whole_number(text)
                .ok()
                .filter(|&seconds| seconds <= MAX_CACHE_SECONDS.into())
                .ok_or("must be a whole number from 0 to 86400")
        };
        behaviour.cache_seconds =
            cell(record, Field::CacheSeconds, seconds)?.map_or(behaviour.cache_seconds, |seconds| seconds as u32);
        let by_permanence = cell(record, Field::Permanent, values::switch)?
            .and_then(|is_permanent| RedirectStatus::new(if is_permanent { 308 } else { 307 }));
        behaviour.redirect_status = cell(record, Field::RedirectStatus, redirect_status)?
            .or(by_permanence)
            .unwrap_or(behaviour.redirect_status);
        cell(record, Field::Ttl, |_| Err::<(), _>("does not say from when it counts; write expires_at"))?;
        if behaviour.forward_path && link.code.as_str().split('/').count() > MAX_PREFIX_SEGMENTS {
            return Err(format!("forward_path: needs a code of at most {MAX_PREFIX_SEGMENTS} segments"));
        }
        Ok(())
    }

    fn time(&self, text: &str) -> Result<Option<i64>, String> {
        if dates::is_none(text) {
            return Ok(None);
        }
        let readings = dates::read(text, &self.zone);
        match (readings[self.date_order as usize], self.date_order) {
            (Some(second), _) if (0..=Timestamp::MAX.as_second()).contains(&second) => Ok(Some(second)),
            (None, DateOrder::Dmy) if readings[1].is_some() => {
                Err(format!("'{text}' has the month first, and --date-order is dmy"))
            }
            (None, DateOrder::Mdy) if readings[0].is_some() => {
                Err(format!("'{text}' has the day first, and --date-order is mdy"))
            }
            _ => Err(format!("'{text:.40}' is no time from 1970 on; write it like 2030-01-31 or 2030-01-31T09:00:00Z")),
        }
    }
}

fn apply_gate(record: &Record, link: &mut Link) -> Result<(), String> {
    let hash = |hash: &str| {
        is_affordable_hash(hash).then(|| hash.to_owned()).ok_or("must be Argon2, with at most 64 MiB and 4 passes")
    };
    if record.has(Field::PasswordHash) {
        link.password_hash = cell(record, Field::PasswordHash, hash)?;
    }
    if link.password_hash.is_none() && record.get(Field::Password).is_some_and(|text| values::switch(text) != Ok(false))
    {
        return Err("password: cannot be imported, and without it the link would be public; make it with `carom shorten --alias CODE --password -`".into());
    }
    if record.has(Field::MaxVisits) {
        link.max_visits = cell(record, Field::MaxVisits, values::whole_number)?.filter(|&most| most > 0);
    }
    Ok(())
}

fn apply_status(record: &Record, link: &mut Link) -> Result<(), String> {
    let mut is_blocked = cell(record, Field::Banned, values::switch)? == Some(true);
    link.revoked |= cell(record, Field::Revoked, values::switch)? == Some(true)
        || cell(record, Field::Enabled, values::switch)? == Some(false)
        || record.get(Field::DisabledAt).is_some_and(|time| !dates::is_none(time));
    match record.get(Field::Status).map(str::to_lowercase).as_deref().unwrap_or("active") {
        // An archived link is only hidden from its owner's list.
        "active" | "enabled" | "live" | "archived" | "hidden" | "true" => {}
        "scheduled" if link.behaviour.starts_at.is_some() => {}
        "scheduled" => return Err("status: is scheduled, but the row has no starts_at".into()),
        "expired" => link.revoked |= link.behaviour.expires_at.is_none(),
        "exhausted" => link.revoked |= link.max_visits.is_none(),
        "revoked" | "deleted" | "disabled" | "inactive" | "deactivated" | "false" => link.revoked = true,
        "blocked" | "banned" | "suspended" => is_blocked = true,
        other => {
            link.behaviour.redirect_status = redirect_status(other)
                .map_err(|_| format!("status: '{other:.40}' is not active, expired, revoked, deleted or blocked"))?
        }
    }
    if is_blocked && link.block_reason.is_none() {
        link.block_reason = Some(values::line_of(
            record.get(Field::BlockReason).unwrap_or("it was blocked before its import"),
            REASON_CHARS,
        ));
    }
    Ok(())
}

fn redirect_status(text: &str) -> Result<RedirectStatus, &'static str> {
    values::whole_number(text)
        .ok()
        .and_then(|status| RedirectStatus::new(status.try_into().ok()?))
        .ok_or("must be 301, 302, 307 or 308")
}

fn undamaged(text: &str) -> Result<&str, &'static str> {
    if text.contains('\u{fffd}') {
        Err("has bytes that are no text in the file's encoding; --encoding names another")
    } else {
        Ok(text)
    }
}

/// `None` if the column is missing or the cell is empty.
pub fn cell<T, E: Display>(
    record: &Record,
    field: Field,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    record.get(field).map(parse).transpose().map_err(|cause| format!("{}: {cause}", field.name()))
}
